"""What the approximations share: the layout of a float, polynomials, and rounding by a magic number."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from passlab.core import Decline, Node, Rule, Value, decline, fma, rule, where
from passlab.core.numerics import ELEMENTARY_ULPS
from passlab.core.rewrite import rewriting
from passlab.core.target import cpu_target

LOG2_E = 1 / math.log(2)
LONGEST_CHAIN = 11  # dependent FMAs; past this, the CPU runs out of other work to overlap with them


@dataclass(frozen=True)
class Format:
    """An IEEE binary format: a sign bit, an exponent stored plus `bias`, and a fraction."""

    dtype: np.dtype[Any]
    unsigned: np.dtype[Any]
    fraction_bits: int
    bias: int

    @property
    def magic(self) -> float:
        """Floats near this one are exactly 1 apart, so adding it rounds to a whole number, left in the low bits."""
        return 1.5 * 2.0**self.fraction_bits

    @property
    def exp_overflow(self) -> float:
        """An x just past where exp(x) rounds to infinity."""
        return (self.bias + 1.25) * math.log(2)

    @property
    def exp_underflow(self) -> float:
        """An x just past where exp(x) rounds to zero."""
        return -(self.bias + self.fraction_bits + 2) * math.log(2)

    @property
    def exp_saturation(self) -> float:
        """An x just past where 1 + exp(-x) rounds to 1."""
        return (self.fraction_bits + 3) * math.log(2)

    def __getitem__(self, table: Mapping[str, tuple[float, ...]]) -> tuple[float, ...]:
        """This format's row of a table of coefficients."""
        return table[self.dtype.name]

    def bits(self, number: float) -> int:
        return int(self.dtype.type(number).view(self.unsigned))

    def power_of_two(self, exponent_field: Value) -> Value:
        """The float whose exponent field is the low bits of these bits: a shift does what a conversion would."""
        return (exponent_field.view(self.unsigned) << self.fraction_bits).view(self.dtype)


FORMATS = {
    np.dtype(np.float32): Format(np.dtype(np.float32), np.dtype(np.uint32), 23, 127),
    np.dtype(np.float64): Format(np.dtype(np.float64), np.dtype(np.uint64), 52, 1023),
}


def approximation(op: str, ulps: float = ELEMENTARY_ULPS) -> Callable[[Callable[..., Any]], Rule]:
    """Make a rule for `op` from a function of its operands and their `Format`."""

    def declare(function: Callable[..., Any]) -> Rule:
        @functools.wraps(function)
        def rewrite(node: Node) -> Value | Decline | None:
            dtype = node.operands[0].dtype
            if dtype not in FORMATS:
                return decline(f"{dtype} is neither float32 nor float64")
            if rewriting().source.target != "cuda" and not cpu_target().has_fma:
                return decline("this CPU has no fused multiply-add, so the C library is faster")
            return function(*node.operands, FORMATS[dtype])

        return rule(op, kind="approximate", ulps=ulps)(rewrite)

    return declare


def copysign(size: Value, sign: Value) -> Value:
    return size.operate(np.copysign, size, sign)


def sqrt(x: Value) -> Value:
    return x.operate(np.sqrt, x)


def at_most(x: Value, limit: float) -> Value:
    """min(x, limit), and NaN for NaN: in this form it is one instruction on x86."""
    return where(x > limit, limit, x)


def clamp(x: Value, low: float, high: float) -> Value:
    return at_most(where(x < low, low, x), high)


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """c0 + c1 x + c2 x**2 + ..., by Horner's rule."""
    *low, total = coefficients
    value: Any = total
    if len(low) > LONGEST_CHAIN:
        # The high terms hardly affect the rounding, so their even and odd halves can run side by side.
        low, high, square = low[:3], coefficients[3:], x * x
        value = fma(polynomial(square, high[1::2]), x, polynomial(square, high[::2]))
    for coefficient in reversed(low):
        value = fma(value, x, coefficient)
    return value


def odd_polynomial(x: Value, square: Value, coefficients: Sequence[float]) -> Value:
    """x + x**3 * P(x**2). The leading term is added last and is exact, so little rounding error reaches the sum."""
    return fma(x * square, polynomial(square, coefficients), x)


def nearest_whole(x: Value, factor: float, magic: float) -> tuple[Value, Value]:
    """rint(x * factor), and that plus `magic`, whose low bits hold it as an integer."""
    shifted = fma(x, factor, magic)
    return shifted - magic, shifted


def remainder(x: Value, n: Value, parts: Sequence[float]) -> Value:
    """x - n * sum(parts), without the rounding error of one product (Cody and Waite's reduction)."""
    for part in parts:
        x = fma(n, -part, x)
    return x
