"""Rules that replace a power or a division by cheaper arithmetic."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from passlab.core import Decline, Node, Value, decline, ops, rewriting, rule, where
from passlab.core.numerics import ELEMENTARY_ULPS, float_info
from passlab.core.types import is_float
from passlab.passes.graph.patterns import beneath, made_by, splat_of

MIN_REPEATS = 4  # how often a reciprocal must be used to pay for itself


def _root(x: Value) -> Any:
    """x ** 0.5. Unlike sqrt, it gives 0.0 for -0.0 and infinity for -infinity."""
    return np.sqrt(where(x == -math.inf, math.inf, x + 0.0))


def _squared(x: Any) -> Any:
    return x * x


def _root_times_its_root(root: Any) -> Any:
    return root * np.sqrt(root)


# The roundings of each stay within the bound of `power`, and no step overflows unless the result does.
POWERS: dict[float, Callable[[Value], Any]] = {
    -3: lambda x: 1 / x / (x * x),
    -2: lambda x: _squared(1 / x),
    -1.5: lambda x: 1 / abs(x) / _root(x),
    -1: lambda x: 1 / x,
    -0.75: lambda x: 1 / _root_times_its_root(_root(x)),
    -0.5: lambda x: 1 / _root(x),
    -0.25: lambda x: 1 / np.sqrt(_root(x)),
    0.25: lambda x: np.sqrt(_root(x)),
    0.5: _root,
    0.75: lambda x: _root_times_its_root(_root(x)),
    1: lambda x: x * 1,  # which flushes a denormal where `power` would
    1.5: lambda x: _root(x) * abs(x),
    2: _squared,
    2.5: lambda x: x * x * _root(x),
    3: lambda x: x * x * x,
    4: lambda x: _squared(x * x),
}


@rule("power", kind="exact")
def square(node: Node) -> Value | None:
    """x ** 2 is x * x."""
    x, exponent = node.operands
    return x * x if splat_of(exponent) == 2 else None


@rule("power", kind="approximate", ulps=ELEMENTARY_ULPS)
def expand_power(node: Node) -> Any:
    """A small power is a few multiplies and square roots."""
    x, exponent = node.operands
    formula = POWERS.get(splat_of(exponent)) if x.dtype in (np.float32, np.float64) else None
    return formula and formula(x)


@rule("divide", kind="exact")
def divide_by_power_of_two(node: Node) -> Value | None:
    """x / 4 is x * 0.25. Only a power of two has an exact reciprocal."""
    x, divisor = node.operands
    known = splat_of(divisor)
    if known is None or not is_float(x.dtype) or abs(math.frexp(known)[0]) != 0.5:
        return None
    smallest = float(float_info(x.dtype).smallest_normal)
    return x * (1 / float(known)) if smallest <= abs(float(known)) <= 1 / smallest else None


def _is_regularised_root(divisor: Value) -> bool:
    """sqrt(variance + epsilon)."""
    root = made_by(beneath(divisor, "reshape"), "sqrt")
    total = root and made_by(root.operands[0], "add")
    epsilons = [splat_of(term) for term in total.operands] if total else []
    return any(epsilon is not None and 0 < epsilon < 0.01 for epsilon in epsilons)


def _reduction_to(value: Value, combiner: str) -> Node | None:
    """The reduction of which this is the result, spread back over the axes that it reduced."""
    small = beneath(value, "broadcast")
    node = made_by(beneath(small, "reshape"), "reduce")
    if node is None or node.attrs["combiner"] != combiner or node.operands[0].shape != value.shape:
        return None
    spread = (1,) * (value.ndim - small.ndim) + small.shape
    return node if spread == ops.keepdims_shape(value.shape, node.attrs["axes"]) else None


def _is_softmax_total(divisor: Value) -> bool:
    """sum(exp(x - max(x))), which is at least 1."""
    total = _reduction_to(divisor, "add")
    powers = total and made_by(total.operands[0], "exp")
    shift = powers and made_by(powers.operands[0], "subtract")
    largest = shift and _reduction_to(shift.operands[1], "maximum")
    if not (total and shift and largest):
        return False
    starts = splat_of(total.operands[1]), splat_of(largest.operands[1])
    return (
        largest.operands[0].id == shift.operands[0].id
        and largest.attrs["axes"] == total.attrs["axes"]
        and starts == (0, -math.inf)
    )


@rule("divide", kind="approximate", ulps=2)
def multiply_by_reciprocal(node: Node) -> Value | Decline | None:
    """Divide once, and multiply many times.

    In general that spoils exact quotients, as in floor(x / 41), and overflows for a tiny divisor. Neither is at stake
    in a normalisation or a softmax, whose divisors are rounded already and have a known range.
    """
    x, divisor = node.operands
    known, small = splat_of(divisor), beneath(divisor, "broadcast")
    if x.dtype not in (np.float32, np.float64) or x.size < MIN_REPEATS * (small.size if known is None else 1):
        return None
    if not x.size or (known is not None and splat_of(x) is not None):
        return None  # it is for `fold-constants`, and is what this rule makes of a constant divisor
    if rewriting().source.fast_math or _is_regularised_root(small) or _is_softmax_total(divisor):
        return x * (1 / small)
    return decline("multiplying by the reciprocal would spoil an exact quotient: fast_math=True allows that")


RULES = [square, expand_power, divide_by_power_of_two, multiply_by_reciprocal]
