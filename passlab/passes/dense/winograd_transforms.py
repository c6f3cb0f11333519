"""The arithmetic of Winograd's method: the transforms of a patch, of a filter and of their products."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

from passlab.core import Region, Type, Value, current_graph, fma

Line = Sequence[Value]

# These points magnify rounding errors a fifth as much as 1 and 2 do, and every constant made from them is exact.
A, B = 11 / 16, 23 / 16


def image_line(d: Line) -> Line:
    """Toom-Cook at the points 0, ±A, ±B and infinity, or 0, ±1 and infinity. Opposite points share their parts."""
    if len(d) == 4:
        return d[0] - d[2], d[1] + d[2], d[2] - d[1], d[3] - d[1]
    even1, odd1, even2, odd2 = (fma(d[at], -(other**2), d[at + 2]) for other in (B, A) for at in (2, 1))
    first, last = (fma(d[at], (A * B) ** 2, fma(d[at + 2], -(A**2 + B**2), d[at + 4])) for at in (0, 1))
    return first, fma(odd1, A, even1), fma(odd1, -A, even1), fma(odd2, B, even2), fma(odd2, -B, even2), last


def filter_line(g: Line, side: int) -> Line:
    """The filter as a polynomial at those points, each divided by the product of its distances from the others."""

    def at_both(point: float, divisor: float) -> tuple[Value, Value]:
        even, odd = (functools.reduce(lambda a, b: a * point**2 + b, part[::-1]) for part in (g[::2], g[1::2]))
        return (even + odd * point) / divisor, (even - odd * point) / divisor

    if side == 4:
        return g[0], *at_both(1, 2), g[-1]
    return g[0] / (A * B) ** 2, *at_both(A, 2 * A**2 * (A**2 - B**2)), *at_both(B, 2 * B**2 * (B**2 - A**2)), g[-1]


def result_line(m: Line, step: int) -> Line:
    """Result j is the sum of each product times its point to the power j. Infinity counts only in the last."""
    even1, odd1 = m[1] + m[2], m[1] - m[2]
    if len(m) == 4:
        return m[0] + even1, odd1 + m[3]
    even2, odd2 = m[3] + m[4], m[3] - m[4]
    first, last = m[0] + even1 + even2, fma(odd1, A ** (step - 1), fma(odd2, B ** (step - 1), m[5]))
    return (first, last) if step == 2 else (first, fma(odd1, A, odd2 * B), fma(even1, A**2, even2 * B**2), last)


def both_ways(transform: Callable[[Line], Line], side: int, element: Callable[[int, int], Value]) -> list[Value]:
    """A square transformed along its rows and then its columns, in row-major order."""
    graph = current_graph()

    @functools.cache
    def traced(type: Type) -> Region:
        """Copying its nodes is quicker than tracing them for each line."""
        return graph.region([type] * side, lambda *line: transform(line))

    def apply(line: Line) -> Line:
        return graph.inline(traced(line[0].type), line)

    rows = [apply([element(y, x) for x in range(side)]) for y in range(side)]
    columns = [apply(column) for column in zip(*rows, strict=True)]
    return [value for row in zip(*columns, strict=True) for value in row]
