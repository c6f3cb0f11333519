"""The elementwise functions of complex numbers, written on their real and imaginary parts.

The formulas avoid overflow and cancellation where the result has neither, and take NumPy's side of each branch cut,
which the sign of a zero decides. The inverse functions are Kahan's, from the square roots of 1 - z and 1 + z.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from passlab.core.graph import full
from passlab.core.ops import derived
from passlab.core.ops.derived import isfinite, isinf, isnan
from passlab.core.ops.elementwise import where as select


@dataclass(frozen=True)
class Parts:
    """A complex array as two real ones."""

    real: Any
    imag: Any

    def map(self, function: Callable[[Any], Any]) -> Parts:
        return Parts(function(self.real), function(self.imag))

    def filled(self, real: float, imag: float = 0.0) -> Parts:
        return Parts(real, imag).map(lambda number: full(self.real.shape, number, self.real.dtype))

    def __add__(self, other: Parts) -> Parts:
        return Parts(self.real + other.real, self.imag + other.imag)

    def __sub__(self, other: Parts) -> Parts:
        return Parts(self.real - other.real, self.imag - other.imag)

    def __neg__(self) -> Parts:
        return Parts(-self.real, -self.imag)

    def __mul__(self, other: Parts) -> Parts:
        return bilinear(np.multiply, self, other)


FORMULAS: dict[str, Callable[..., Any]] = {
    "add": Parts.__add__,
    "subtract": Parts.__sub__,
    "negative": Parts.__neg__,
    "multiply": Parts.__mul__,
    "real": lambda z: z.real,
    "imag": lambda z: z.imag,
    "conjugate": lambda z: Parts(z.real, -z.imag),
    "absolute": lambda z: np.hypot(z.real, z.imag),
    "rint": lambda z: z.map(np.rint),
    "not_equal": lambda z, w: ~equal(z, w),
    "greater": lambda z, w: less(w, z),
    "greater_equal": lambda z, w: less_equal(w, z),
    "maximum": lambda z, w: where(less_equal(w, z) | ~equal(z, z), z, w),
    "minimum": lambda z, w: where(less_equal(z, w) | ~equal(z, z), z, w),
    "exp2": lambda z: exp(z.map(lambda part: part * math.log(2))),
    "log2": lambda z: log(z).map(lambda part: part / math.log(2)),
    "log10": lambda z: log(z).map(lambda part: part / math.log(10)),
    "sin": lambda z: over_i(sinh(times_i(z))),
    "cos": lambda z: cosh(times_i(z)),
    "tan": lambda z: over_i(tanh(times_i(z))),
    "arcsinh": lambda z: over_i(arcsin(times_i(z))),
    "arctan": lambda z: over_i(arctanh(times_i(z))),
}


def formula(function: Callable[..., Any]) -> Callable[..., Any]:
    """Enter a function in the table, under its own name."""
    FORMULAS[function.__name__] = function
    return function


def bilinear(product: Callable[[Any, Any], Any], z: Parts, w: Parts) -> Parts:
    """A complex product of any kind (elementwise, matrix, convolution) from four real ones."""
    return Parts(product(z.real, w.real) - product(z.imag, w.imag), product(z.real, w.imag) + product(z.imag, w.real))


def times_i(z: Parts) -> Parts:
    return Parts(-z.imag, z.real)


def over_i(z: Parts) -> Parts:
    return Parts(z.imag, -z.real)


def scaled(factor: Any, wave: Any) -> Any:
    """factor * wave, but zero where `wave` is, even if `factor` is infinite or NaN."""
    return select(wave == 0, select(factor < 0, -wave, wave), factor * wave)


@formula
def where(condition: Any, z: Parts, w: Parts) -> Parts:
    return Parts(select(condition, z.real, w.real), select(condition, z.imag, w.imag))


@formula
def equal(z: Parts, w: Parts) -> Any:
    return (z.real == w.real) & (z.imag == w.imag)


@formula
def less(z: Parts, w: Parts) -> Any:
    """NumPy orders complex numbers by their real parts first, and a NaN in any part leaves them unordered."""
    return select(z.real == w.real, z.imag < w.imag, (z.real < w.real) & ~isnan(z.imag) & ~isnan(w.imag))


@formula
def less_equal(z: Parts, w: Parts) -> Any:
    return less(z, w) | equal(z, w)


def _rescaled(z: Parts) -> tuple[Parts, Any]:
    """z times a power of two that takes it away from overflow and from the denormals, and that power."""
    info, size = np.finfo(z.real.dtype), np.maximum(abs(z.real), abs(z.imag))
    small = info.smallest_normal / info.eps
    scale = select(size > info.max / 4, info.dtype.type(0.25), select(size < small, 1 / info.eps**2, 1.0))
    return z.map(lambda part: part * scale), scale


@formula
def divide(z: Parts, w: Parts) -> Parts:
    """Smith's method: divide through by the larger part of w, so that |w|**2 is never formed."""
    flat = abs(w.real) >= abs(w.imag)
    (top, top_scale), (bottom, bottom_scale) = (_rescaled(where(flat, each, over_i(each))) for each in (z, w))
    slope = bottom.imag / bottom.real
    size, scale = bottom.real + bottom.imag * slope, bottom_scale / top_scale
    quotient = Parts(top.real + top.imag * slope, top.imag - top.real * slope).map(lambda part: part / size * scale)
    return where(flat & (w.real == 0), z.map(lambda part: part * np.inf), quotient)


@formula
def sqrt(z: Parts) -> Parts:
    """One part is sqrt((|z| + |real|) / 2), in which nothing cancels. The other is imag over twice that."""
    info = np.finfo(z.real.dtype)
    size = np.maximum(abs(z.real), abs(z.imag))
    scale = select(size > 1, info.dtype.type(0.5), select(size < info.eps, 1 / info.eps, 1.0))
    real, imag = abs(z.real) * (scale * scale), abs(z.imag) * (scale * scale)
    large = np.sqrt((np.hypot(real, imag) + real) * 0.5) / scale
    small = select(size == 0, 0, abs(z.imag) / (2 * large))
    root = where(z.real >= 0, Parts(large, small), Parts(small, large))
    root = where(isinf(z.imag), z.filled(np.inf, np.inf), root)
    return Parts(root.real, np.copysign(root.imag, z.imag))


@formula
def exp(z: Parts) -> Parts:
    """exp(real) * (cos(imag) + i sin(imag)). Where exp(real) alone would overflow, it is applied in two halves."""
    halved = z.real > math.log(np.finfo(z.real.dtype).max) - 1
    growth = np.exp(select(halved, z.real * 0.5, z.real))
    value = Parts(np.cos(z.imag), np.sin(z.imag)).map(lambda wave: scaled(growth, wave))
    value = where(halved, value.map(lambda part: scaled(growth, part)), value)
    limit = where(z.real > 0, z.filled(np.inf, np.nan), z.filled(0))
    return where(isinf(z.real) & ~isfinite(z.imag), limit, value)


@formula
def expm1(z: Parts) -> Parts:
    half_sine = np.sin(z.imag * 0.5)
    return Parts(np.expm1(z.real) * np.cos(z.imag) - 2 * half_sine * half_sine, scaled(np.exp(z.real), np.sin(z.imag)))


@formula
def log(z: Parts) -> Parts:
    """log|z| + i arg(z). |z| itself might overflow, or round away its distance from 1."""
    large, small = np.maximum(abs(z.real), abs(z.imag)), np.minimum(abs(z.real), abs(z.imag))
    slope = select(large == small, 1, small / large)
    near_one = (large > 0.5) & (large < 2)
    excess = select(near_one, (large - 1) * (large + 1) + small * small, slope * slope)
    size = select(near_one, 0, np.log(large)) + np.log1p(excess) * 0.5
    return Parts(select(isinf(z.real) | isinf(z.imag), np.inf, size), np.arctan2(z.imag, z.real))


@formula
def log1p(z: Parts) -> Parts:
    far = log(Parts(z.real + 1, z.imag))
    near = np.log1p(z.real * (z.real + 2) + z.imag * z.imag) * 0.5
    return Parts(select((abs(z.real) < 0.5) & (abs(z.imag) < 0.5), near, far.real), far.imag)


def whole_power(z: Parts, count: int) -> Parts:
    """z**count, by repeated squaring."""
    if count == 0:
        return z.filled(1)
    if count < 0:
        return whole_power(divide(z.filled(1), z), -count)  # z**-count might overflow on the way to a small result
    result = z
    for bit in f"{count:b}"[1:]:
        result = result * result * z if bit == "1" else result * result
    return result


@formula
def power(z: Parts, w: Parts) -> Parts:
    zero = z.filled(0)
    of_zero = where(w.real > 0, zero, z.filled(np.nan, np.nan))
    exponent = w * log(z)
    vanishes = (np.exp(exponent.real) == 0) & isinf(exponent.imag)  # so an angle that overflowed does not matter
    value = where(vanishes, zero, exp(exponent))
    return where(equal(w, zero), z.filled(1), where(equal(z, zero), of_zero, value))


@formula
def sinh(z: Parts) -> Parts:
    return Parts(scaled(np.cos(z.imag), np.sinh(z.real)), scaled(np.cosh(z.real), np.sin(z.imag)))


@formula
def cosh(z: Parts) -> Parts:
    sine, growth = np.sin(z.imag), np.sinh(z.real)
    return Parts(np.cosh(z.real) * np.cos(z.imag), select(growth == 0, scaled(sine, growth), scaled(growth, sine)))


@formula
def tanh(z: Parts) -> Parts:
    growth, cosine = np.sinh(z.real), np.cos(z.imag)
    wave = np.sin(z.imag) * cosine
    size = growth * growth + cosine * cosine
    near = Parts(growth * np.cosh(z.real) / size, scaled(1 / size, wave))
    far = Parts(derived.sign(z.real), 4 * wave * np.exp(-2 * abs(z.real)))
    far = where(
        isfinite(z.imag), far, Parts(far.real, z.filled(0).real).map(lambda part: select(isinf(z.real), part, np.nan))
    )
    return where(abs(z.real) > -math.log(np.finfo(z.real.dtype).eps), far, near)


def is_huge(z: Parts) -> Any:
    """Whether 1 is lost beside z. There the inverse functions take their limits, in which nothing overflows."""
    limit = 1 / np.finfo(z.real.dtype).eps
    return (abs(z.real) > limit) | (abs(z.imag) > limit)


def log_of_twice(z: Parts) -> Any:
    """log|2z|, with the sign of z's imaginary part."""
    return np.copysign(log(z).real + math.log(2), z.imag)


@formula
def arcsin(z: Parts) -> Parts:
    below, above = sqrt(Parts(1 - z.real, -z.imag)), sqrt(Parts(1 + z.real, z.imag))
    near = Parts(
        np.arctan2(z.real, (below * above).real), np.arcsinh(below.real * above.imag - below.imag * above.real)
    )
    return where(is_huge(z), Parts(np.arctan2(z.real, abs(z.imag)), log_of_twice(z)), near)


@formula
def arccos(z: Parts) -> Parts:
    below, above = sqrt(Parts(1 - z.real, -z.imag)), sqrt(Parts(1 + z.real, z.imag))
    near = Parts(2 * np.arctan2(below.real, above.real), np.arcsinh(above.real * below.imag - above.imag * below.real))
    return where(is_huge(z), Parts(np.arctan2(abs(z.imag), z.real), -log_of_twice(z)), near)


@formula
def arccosh(z: Parts) -> Parts:
    angle = arccos(z)
    return Parts(abs(angle.imag), np.copysign(angle.real, z.imag))


@formula
def arctanh(z: Parts) -> Parts:
    real = select(isinf(z.real) | isinf(z.imag), np.copysign(0, z.real), divide(z.filled(1), z).real)
    far = Parts(real, select(isnan(z.imag), z.imag, np.copysign(math.pi / 2, z.imag)))
    return where(is_huge(z), far, (log1p(z) - log1p(-z)).map(lambda part: part * 0.5))
