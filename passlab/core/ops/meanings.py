"""The meanings of the elementwise ops that NumPy lacks, or leaves to the platform."""

from __future__ import annotations

import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np

from passlab.core.numerics import is_inexact, round_to, widen
from passlab.core.types import DType, is_narrow_float

SPLITTER = 2.0**27 + 1  # cuts a float64 into two halves whose products are exact
SAFE_SIZES = (2.0**-400, 2.0**400)  # no step of an emulated fma overflows or underflows on such operands


def wide(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compute in a wider dtype, so that the evaluator's rounding is the only one that matters."""
    return lambda *operands: function(*map(widen, operands))


def from_math(function: Callable[[float], float]) -> Callable[[np.ndarray], np.ndarray]:
    return lambda x: np.asarray(np.frompyfunc(function, 1, 1)(x.astype(np.float64)), np.float64)


def erfc(x: np.ndarray) -> np.ndarray:
    """The C library's is some ULPs off in float64, so that is computed in long doubles where they are wider."""
    x = widen(x)
    if np.finfo(x.dtype).nmant <= np.finfo(np.float64).nmant:
        return from_math(math.erfc)(x)
    size = np.minimum(abs(x), 30)
    near, far = np.minimum(size, 1.75), np.maximum(size, 1.75)
    series, fraction = np.ones_like(size), far
    for n in range(90, 0, -1):  # erf's series of positive terms, and Laplace's continued fraction
        series, fraction = 1 + series * (near * near) / (n + 0.5), far + n / 2 / fraction
    short = size.astype(np.float32).astype(x.dtype)  # its square is exact
    gaussian = np.exp(-short * short) * np.exp((short - size) * (short + size)) / np.sqrt(np.arccos(x.dtype.type(-1)))
    tail = np.where(size < far, 1 - 2 * near * series * gaussian, gaussian / fraction)
    return np.where(x < 0, 2 - tail, tail)


def multiply(a: np.ndarray, b: np.ndarray) -> Any:
    """A complex product rounds each of its four terms. NumPy fuses some of them, on some CPUs and strides."""
    if a.dtype.kind != "c":
        return a * b
    return make_complex(a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real)


def divide(a: np.ndarray, b: np.ndarray) -> Any:
    """NumPy's complex quotient overflows on the way for a denormal divisor, so that one is computed wide."""
    return widen(a) / widen(b) if a.dtype.kind == "c" else a / b


def log1p(x: np.ndarray) -> Any:
    """NumPy adds 1 to a complex number first, and so loses the digits of a small one."""
    if x.dtype.kind != "c":
        return np.log1p(x)
    real = np.log1p(x.real * (2 + x.real) + x.imag * x.imag) / 2
    return np.where(np.abs(x) < 0.5, make_complex(real, np.arctan2(x.imag, 1 + x.real)), np.log1p(x))


def sigmoid(x: np.ndarray) -> Any:
    small = np.exp(-np.abs(x))
    return np.where(x < 0, small, 1) / (1 + small)


def power(x: np.ndarray, y: np.ndarray) -> Any:
    if x.dtype.kind in "iu":  # a negative exponent gives the true power, truncated
        return np.where((y < 0) & (abs(x) != 1), 0, np.power(x, np.where(y < 0, y & 1, y)))
    result = np.power(widen(x), widen(y))
    if x.dtype.kind == "c":  # NumPy multiplies out a whole exponent, and may overflow on its way to 0
        vanishes = (abs(x) > 1) & ~np.isnan(x) & np.isfinite(y) & (y.real < 0) & (y.imag == 0)
        result = np.where(np.isnan(result) & vanishes, 0, result)
    # A square is one multiply, as it is in NumPy, so the rewrite of one into the other is exact.
    return np.where(y == 2, multiply(x, x), result)


def extremum(ufunc: np.ufunc) -> Callable[[np.ndarray, np.ndarray], Any]:
    """NaN wins, and of two zeros the second does. NumPy leaves the zeros to the CPU."""
    return lambda a, b: np.where(a == b, b, ufunc(a, b))


def truncate_divide(a: np.ndarray, b: np.ndarray) -> Any:
    return np.floor_divide(np.subtract(a, np.fmod(a, b)), b)


def scale2(x: np.ndarray, n: np.ndarray) -> Any:
    exponent = np.clip(np.nan_to_num(widen(n)), -5000, 5000).astype(np.int32)
    return np.where(np.isnan(n), n, np.ldexp(widen(x), exponent))


def make_complex(real: np.ndarray, imag: np.ndarray) -> np.ndarray:
    real, imag = np.broadcast_arrays(real, imag)
    result = np.empty(real.shape, np.result_type(real.dtype, np.complex64))
    result.real, result.imag = real, imag
    return result


def converted(x: np.ndarray, *, dtype: DType) -> np.ndarray:
    """`astype`, but a float past an integer dtype's range gives the nearest end, and NaN gives 0."""
    if x.dtype.kind == "c" and dtype.kind not in "cb":
        x = x.real
    if dtype.kind not in "iu" or not is_inexact(x.dtype):
        return round_to(x, dtype)
    limits = np.iinfo(dtype)
    whole = np.trunc(x.astype(np.float64) if x.itemsize < 8 else x)
    too_high = whole >= float(limits.max + 1)
    inside = np.where(too_high | np.isnan(whole), 0, np.maximum(whole, limits.min)).astype(dtype)
    return np.where(too_high, dtype.type(limits.max), inside)


def fma(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> Any:
    """a * b + c with one rounding, by error-free sums and products and a rounding to odd (Boldo and Melquiond)."""
    if a.itemsize > 8:
        return a * b + c
    if a.itemsize < 8:
        terms = widen(a) * widen(b), widen(c)
        total = np.asarray(terms[0] + terms[1])
        doubtful = total.view(np.int64) & (1 << 28) - 1 == 0  # only such a sum can be mistaken for a tie
        if doubtful.any():
            total[doubtful] = _add_to_odd(*(np.broadcast_to(each, total.shape)[doubtful] for each in terms))
        return round_to(total, a.dtype) if is_narrow_float(a.dtype) else total
    a, b, c = np.broadcast_arrays(a, b, c)
    product, product_error = _two_product(a, b)
    total, total_error = _two_sum(c, product)
    errors = _add_to_odd(total_error, product_error)
    result = np.where(errors == 0, total, total + errors)
    safe = [(abs(each) > SAFE_SIZES[0]) & (abs(each) < SAFE_SIZES[1]) for each in (a, b, c)]
    inexact_product = np.isfinite(a) & np.isfinite(b) & (a != 0) & (b != 0)
    result = np.where(inexact_product, np.where(np.isfinite(c), result, c), product + c)
    extreme = inexact_product & np.isfinite(c) & ~(safe[0] & safe[1] & (safe[2] | (c == 0)))
    result[extreme] = list(map(_rational_fma, a[extreme], b[extreme], c[extreme]))
    return result


def _rational_fma(a: float, b: float, c: float) -> float:
    exact = Fraction(a) * Fraction(b) + Fraction(c)
    try:
        return float(exact)
    except OverflowError:
        return math.inf if exact > 0 else -math.inf


def _two_sum(a: Any, b: Any) -> tuple[Any, Any]:
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)


def _two_product(a: Any, b: Any) -> tuple[Any, Any]:
    a_high, b_high = (each * SPLITTER - (each * SPLITTER - each) for each in (a, b))
    a_low, b_low, product = a - a_high, b - b_high, a * b
    return product, a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low


def _add_to_odd(a: Any, b: Any) -> Any:
    """An inexact sum gets an odd last bit, which a later rounding cannot mistake for a tie."""
    total, error = _two_sum(a, b)
    move = (np.asarray(total).view(np.int64) & 1 == 0) & (abs(error) > 0)
    return np.where(move, np.nextafter(total, np.copysign(np.inf, error)), total)
