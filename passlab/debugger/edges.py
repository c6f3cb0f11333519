"""Inputs at the edges of their dtypes, made from the ones that the user gave."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from passlab.core.numerics import float_info, is_inexact

Inputs = Sequence[np.ndarray]

# Each kind gets inputs of its own, because one NaN in a row would hide the rest from whatever reduces it.
_FLOAT_EDGES: dict[str, Callable[[Any], list[float]]] = {
    "signed zeros": lambda info: [-0.0, 0.0, 1.0, -1.0],
    "tiny numbers": lambda info: _both_signs(
        info.smallest_subnormal, float(info.smallest_normal) ** 0.5 / 4, info.eps / 4
    ),
    "large numbers": lambda info: _both_signs(
        np.log(float(info.max)) * 1.2, np.log(float(info.max)) * 0.6, 4 / info.eps
    ),
    "huge numbers": lambda info: _both_signs(info.max, float(info.max) / 3, float(info.max) ** 0.5 * 4),
    "infinities": lambda info: [np.inf, -np.inf, 0.0],
    "NaNs": lambda info: [np.nan],
}
_INTEGER_EDGES: dict[str, Callable[[Any], list[int]]] = {
    "extreme integers": lambda info: [info.min, info.max, 0, max(-1, info.min), 1, info.bits],
}


def _both_signs(*sizes: Any) -> list[float]:
    return [sign * float(size) for size in sizes for sign in (1, -1)]


def edge_values(dtype: np.dtype[Any], kind: str | None = None) -> np.ndarray:
    """Those of one kind, or of all. There are none of a kind that does not suit the dtype."""
    if dtype.kind == "b":
        return np.empty(0, dtype)
    table, info = (_FLOAT_EDGES, float_info(dtype)) if is_inexact(dtype) else (_INTEGER_EDGES, np.iinfo(dtype))
    return np.array([value for name, values in table.items() if kind in (name, None) for value in values(info)], dtype)


def edge_inputs(inputs: Inputs) -> Iterator[tuple[str, Inputs]]:
    """Each set of inputs, with its description."""
    random = np.random.default_rng(0)
    for kind in (*_FLOAT_EDGES, *_INTEGER_EDGES):
        edges = [edge_values(each.dtype, kind) for each in inputs]
        touched = [
            (each.size, values.size) for each, values in zip(inputs, edges, strict=True) if each.size and values.size
        ]
        # Small arrays hold few values and few pairs of them, so they get several turns.
        for turn in range(max((count + 1 if size < count * count else 1 for size, count in touched), default=0)):
            yield kind, [_sprinkled(each, values, turn, random) for each, values in zip(inputs, edges, strict=True)]
    if any(is_inexact(each.dtype) for each in inputs):
        yield "negative zeros", [np.full_like(each, -0.0) if is_inexact(each.dtype) else each for each in inputs]


def _sprinkled(array: np.ndarray, values: np.ndarray, turn: int, random: np.random.Generator) -> np.ndarray:
    """A copy with each value at least once if there is room, and random ones in half of the first half's places."""
    if not (array.size and values.size):
        return array
    flat = array.flatten()
    places = random.permutation(flat.size if flat.size < 4 * values.size**2 else flat.size // 2)
    places = places[: max(places.size // 2, values.size)]
    flat[places] = np.resize(np.roll(values, -turn), places.size)
    return flat.reshape(array.shape)
