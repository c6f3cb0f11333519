"""The ufuncs that are composites: each is a formula of the elementwise primitives."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from passlab.core.composite import composite
from passlab.core.graph import full
from passlab.core.numerics import accumulator_dtype, float_info
from passlab.core.op import require
from passlab.core.ops import meanings
from passlab.core.ops.elementwise import bitcast, imag, make_complex, real, scale2, where
from passlab.core.ops.promotion import convert, kind_of
from passlab.core.types import is_narrow_float
from passlab.core.value import Value

Formula = Callable[..., Any]


def exact(formula: Formula) -> Formula:
    """A composite whose meaning is its formula."""
    composite(formula, elementwise=True)
    return formula


def in_working_precision(formula: Formula) -> Formula:
    """The formula, made to work on narrow floats in float32 and to round once."""

    @functools.wraps(formula)
    def expansion(*operands: Value) -> Value:
        require(all(kind_of(operand.dtype) == "f" for operand in operands), "it takes float operands")
        working = [convert(operand, accumulator_dtype(operand.dtype)) for operand in operands]
        return convert(formula(*working), operands[0].dtype)

    return expansion


def rounded(formula: Formula) -> Formula:
    """A composite whose meaning is that of NumPy's ufunc of the same name."""
    meaning = meanings.wide(getattr(np, formula.__name__))
    composite(in_working_precision(formula), elementwise=True, arithmetic=True, meaning=meaning)
    return formula


def _filled(like: Value, scalar: Any, dtype: Any = None) -> Value:
    return full(like.shape, scalar, dtype or like.dtype)


def _bits(x: Value) -> Value:
    return bitcast(x, f"i{x.itemsize}")


@exact
def positive(x: Value) -> Value:
    return x


@exact
def fabs(x: Value) -> Value:
    return abs(x)


@exact
def square(x: Value) -> Value:
    return x * x


@exact
def reciprocal(x: Value) -> Value:
    return where(abs(x) == 1, x, 0) if x.dtype.kind in "iu" else 1 / x


@exact
def sign(x: Value) -> Value:
    if x.dtype.kind == "c":
        size, on_axis = abs(x), isinf(real(x)) ^ isinf(imag(x))  # one infinite part decides the direction
        parts = (where(on_axis, where(isinf(part), sign(part), 0), part / size) for part in (real(x), imag(x)))
        return where(x == 0, 0, make_complex(*parts))
    if x.dtype.kind in "iu":
        return convert(x > 0, x.dtype) - convert(x < 0, x.dtype)
    return where(x > 0, 1, where(x < 0, -1, abs(x)))


@exact
def signbit(x: Value) -> Value:
    return _bits(x) < 0


@exact
def isnan(x: Value) -> Any:
    return np.not_equal(x, x)


@exact
def isinf(x: Value) -> Any:
    if x.dtype.kind == "c":
        return isinf(real(x)) | isinf(imag(x))
    return abs(x) == math.inf if kind_of(x.dtype) == "f" else _filled(x, False, bool)


@exact
def isfinite(x: Value) -> Any:
    if x.dtype.kind == "c":
        return isfinite(real(x)) & isfinite(imag(x))
    return abs(x) < math.inf if kind_of(x.dtype) == "f" else _filled(x, True, bool)


@exact
def fmax(a: Value, b: Value) -> Value:
    return where((a >= b) | isnan(b), a, b)


@exact
def fmin(a: Value, b: Value) -> Value:
    return where((a <= b) | isnan(b), a, b)


@exact
def heaviside(x: Value, at_zero: Value) -> Value:
    return where(x == 0, at_zero, where(x < 0, 0, sign(x)))


@rounded
def deg2rad(x: Value) -> Value:
    return x * (math.pi / 180)


@rounded
def rad2deg(x: Value) -> Value:
    return x * (180 / math.pi)


@rounded
def radians(x: Value) -> Any:
    return deg2rad(x)


@rounded
def degrees(x: Value) -> Any:
    return rad2deg(x)


@rounded
def logaddexp(a: Value, b: Value) -> Any:
    # Equal infinities have no difference.
    return np.maximum(a, b) + np.log1p(np.exp(where(a == b, 0, -abs(a - b))))


@rounded
def logaddexp2(a: Value, b: Value) -> Any:
    return np.maximum(a, b) + np.log1p(np.exp2(where(a == b, 0, -abs(a - b)))) * (1 / math.log(2))


def _past_zero(rest: Value, divisor: Value) -> Any:
    """Where C's remainder has the other sign than Python's."""
    return (rest != 0) & ((rest < 0) != (divisor < 0))


def float_remainder(a: Value, b: Value) -> Value:
    """`%` on floats: the result has the divisor's sign."""
    rest: Any = np.fmod(a, b)
    return where(_past_zero(rest, b), rest + b, np.copysign(rest, b))


def float_floor_divide(a: Value, b: Value) -> Value:
    """`//` on floats. It agrees with `%`, which floor(a / b) does not: 1 // 0.1 is 9."""
    rest: Any = np.fmod(a, b)
    nearly = (a - rest) / b - convert(_past_zero(rest, b), a.dtype)
    below: Any = np.floor(nearly)
    whole = where(nearly - below > 0.5, below + 1, below)
    return where(b == 0, a / b, where(nearly == 0, np.copysign(0, a / b), whole))


def repeated_product(x: Value, count: int) -> Value:
    """x**count by squaring."""
    if count <= 1:
        return x if count else _filled(x, 1)
    half = repeated_product(x, count // 2)
    return half * half * x if count % 2 else half * half


def integer_power(x: Value, exponent: Value) -> Value:
    """x**exponent on integers, which wraps. A negative exponent gives the true power, truncated."""
    known = exponent.constant
    if known is not None and known.size and not any(known.strides) and known.flat[0] >= 0:
        return repeated_product(x, int(known.flat[0]))
    result, factor = _filled(x, 1), x
    # Higher bits change nothing for an odd x, whose powers repeat, and an even x has wrapped to 0 by then.
    for bit in range(8 * x.itemsize - 1):
        result, factor = where((exponent >> bit) & 1 == 1, result * factor, result), factor * factor
    result = where((x & 1 == 0) & (exponent >= 8 * x.itemsize), 0, result)
    return where((exponent < 0) & (abs(x) != 1), 0, result)


# These ops are primitives for some kinds of dtype, and are expanded like composites for the kinds named here.
EXPANDED_KINDS: dict[str, tuple[str, Formula]] = {
    "remainder": ("f", in_working_precision(float_remainder)),
    "floor_divide": ("f", in_working_precision(float_floor_divide)),
    "power": ("iu", integer_power),
}


@exact
def gcd(a: Value, b: Value) -> Value:
    unsigned = f"u{a.itemsize}"
    x, y = convert(abs(a), unsigned), convert(abs(b), unsigned)
    for _ in range(12 * a.itemsize):  # Euclid's algorithm takes under 1.45 steps for each bit
        x, y = where(y == 0, x, y), x % y
    return convert(x, a.dtype)


@exact
def lcm(a: Value, b: Value) -> Any:
    return abs(a) // np.gcd(a, b) * abs(b)


@exact
def nextafter(x: Value, towards: Value) -> Value:
    step = where((x < towards) == (x > 0), _bits(x) + 1, _bits(x) - 1)
    smallest = np.copysign(_filled(x, float_info(x.dtype).smallest_subnormal), towards)
    moved = where(x == 0, smallest, bitcast(step, x.dtype))
    return where(isnan(x) | isnan(towards), x + towards, where(x == towards, towards, moved))


@exact
def spacing(x: Value) -> Any:
    away = math.inf if is_narrow_float(x.dtype) else where(x < 0, -math.inf, _filled(x, math.inf))
    return where(isinf(x), math.nan, np.nextafter(x, away) - x)


@exact
def ldexp(x: Value, exponent: Value) -> Value:
    require(kind_of(x.dtype) == "f" and exponent.dtype.kind in "iu", "it takes a float and an integer")
    if x.itemsize < 8:
        return convert(ldexp(convert(x, np.float64), np.maximum(np.minimum(exponent, 400), -400)), x.dtype)
    # In steps that `scale2` can take. The remainder goes first, so that a denormal result rounds once.
    n = convert(exponent, np.float64)
    parts = []
    for _ in range(3):
        parts.append(np.maximum(np.minimum(n, 1000), -1000))
        n = n - parts[-1]
    return functools.reduce(scale2, reversed(parts), x)


def modf(x: Value) -> tuple[Any, Any]:
    whole = np.trunc(x)
    return np.copysign(where(isinf(x), 0, x - whole), x), whole


def frexp(x: Value) -> tuple[Value, Value]:
    info = float_info(x.dtype)
    denormal = abs(x) < float(info.smallest_normal)
    bits = _bits(where(denormal, x * 2.0**info.nmant, x))
    field = (1 << info.nexp) - 1
    exponent = convert((bits >> info.nmant) & field, np.int32) + info.minexp - convert(denormal, np.int32) * info.nmant
    fraction = bitcast((bits & ~(field << info.nmant)) | (-info.minexp << info.nmant), x.dtype)
    ordinary = isfinite(x) & (x != 0)
    return where(ordinary, fraction, x), where(ordinary, exponent, 0)
