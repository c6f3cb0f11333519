"""sin, cos and tan, which take a multiple of pi away from x, and their inverses, which reflect x towards zero."""

from __future__ import annotations

import math

from passlab.core import Value, fma, patch, where

from .coefficients import ARCSIN, ARCTAN, PI, SIN, TAN
from .floats import Format, approximation, clamp, copysign, nearest_whole, odd_polynomial, polynomial, remainder, sqrt

# Past this size, three floats of pi do not give r to full precision, and the C library takes over.
LARGEST_REDUCED = {"float32": 2.0**17, "float64": 2.0**36}


def patch_huge(value: Value, x: Value, function: str) -> Value:
    return patch(value, abs(x) > LARGEST_REDUCED[x.dtype.name], x, function=function)


def signed_sine(r: Value, shifted: Value, fmt: Format) -> Value:
    """sin(r) for |r| <= pi / 2, negated where the lowest bit of `shifted` is set."""
    sign = shifted.view(fmt.unsigned) << (8 * fmt.dtype.itemsize - 1)
    r = (r.view(fmt.unsigned) ^ sign).view(fmt.dtype)
    # Rounding could carry the peak past 1, and arcsin(sin(x)) or sqrt(1 - sin(x)**2) would then be NaN.
    return clamp(r * polynomial(r * r, (1, *fmt[SIN])), -1.0, 1.0)


@approximation("sin")
def approximate_sin(x: Value, fmt: Format) -> Value:
    """sin(n * pi + r) = (-1)**n * sin(r)."""
    n, shifted = nearest_whole(x, 1 / math.pi, fmt.magic)
    return patch_huge(signed_sine(remainder(x, n, fmt[PI]), shifted, fmt), x, "sin")


@approximation("cos")
def approximate_cos(x: Value, fmt: Format) -> Value:
    """cos((n - 1/2) * pi + r) = (-1)**n * sin(r)."""
    shifted = fma(abs(x), 1 / math.pi, 0.5) + fmt.magic
    r = remainder(abs(x), (shifted - fmt.magic) - 0.5, fmt[PI])
    return patch_huge(signed_sine(r, shifted, fmt), x, "cos")


@approximation("tan")
def approximate_tan(x: Value, fmt: Format) -> Value:
    """With tan(r) = r / c, tan(n * pi / 2 + r) is r / c for an even n and -c / r for an odd one."""
    n, shifted = nearest_whole(x, 2 / math.pi, fmt.magic)
    r = remainder(x, n, [part / 2 for part in fmt[PI]])
    c = polynomial(r * r, (1, *fmt[TAN]))
    even = (shifted.view(fmt.unsigned) & 1) == 0
    return patch_huge(where(even, r, -c) / where(even, c, r), x, "tan")


def first_quadrant_angle(ratio: Value, steep: Value, fmt: Format) -> Value:
    """arctan(ratio) for a ratio between 0 and 1, or arctan(1 / ratio) where `steep`."""
    angle = odd_polynomial(ratio, ratio * ratio, fmt[ARCTAN])
    return where(steep, math.pi / 2 - angle, angle)


@approximation("arctan")
def approximate_arctan(x: Value, fmt: Format) -> Value:
    """arctan(x) = pi / 2 - arctan(1 / x) past 1."""
    size = abs(x)
    steep = size > 1
    return copysign(first_quadrant_angle(where(steep, 1 / size, size), steep, fmt), x)


@approximation("arctan2")
def approximate_arctan2(y: Value, x: Value, fmt: Format) -> Value:
    """Divide the shorter side by the longer, and reflect the angle into the octant of (x, y)."""
    height, width = abs(y), abs(x)
    steep = height > width
    ratio = where(steep, width, height) / where(steep, height, width)
    diagonal = where(height > 0, fmt.dtype.type(1), 0.0)  # inf / inf counts as 1, and 0 / 0 as 0
    angle = first_quadrant_angle(where(height == width, diagonal, ratio), steep, fmt)
    left = x.view(fmt.unsigned) >= fmt.bits(-0.0)
    return copysign(where(left, math.pi - angle, angle), y)


def reflected_arcsin(x: Value, fmt: Format) -> tuple[Value, Value]:
    """Whether |x| > 1/2, and there arcsin(sqrt((1 - |x|) / 2)), which is half of arccos(|x|); else arcsin(|x|)."""
    size = abs(x)
    far = size > 0.5
    square = where(far, fma(size, -0.5, 0.5), x * x)
    return far, odd_polynomial(where(far, sqrt(square), size), square, fmt[ARCSIN])


@approximation("arcsin")
def approximate_arcsin(x: Value, fmt: Format) -> Value:
    """arcsin(x) = pi / 2 - 2 * arcsin(sqrt((1 - x) / 2)) past 1/2."""
    far, angle = reflected_arcsin(x, fmt)
    return copysign(where(far, fma(angle, -2.0, math.pi / 2), angle), x)


@approximation("arccos")
def approximate_arccos(x: Value, fmt: Format) -> Value:
    """arccos(x) = 2 * arcsin(sqrt((1 - x) / 2)) past 1/2, pi - arccos(-x) below -1/2, and else pi / 2 - arcsin(x)."""
    far, angle = reflected_arcsin(x, fmt)
    angle = copysign(angle, x)
    return where(far, fma(angle, 2.0, where(x < 0, fmt.dtype.type(math.pi), 0.0)), math.pi / 2 - angle)
