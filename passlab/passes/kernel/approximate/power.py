"""x**y = exp(y * log(x)), or a few products and roots where y is a suitable constant; and hypot and cbrt.

exp turns an absolute error in y * log(x), which may be in the hundreds, into a relative one. So the logarithm is
carried as a sum of two floats, a high part and a low one. That also makes 10**2 exactly 100.
"""

from __future__ import annotations

import math

import numpy as np

from passlab.core import Value, fma, patch, scale2, where
from passlab.passes.graph.patterns import splat_of
from passlab.passes.graph.simplify.strength import POWERS

from .coefficients import EXP, LN2, LONG_LOG, TWO_THIRDS
from .floats import LOG2_E, Format, approximation, copysign, nearest_whole, polynomial, sqrt
from .logarithm import centred_bits, exponent, fraction, split_logarithm

Pair = tuple[Value, Value]


@approximation("power")
def power_by_products_and_roots(x: Value, y: Value, fmt: Format) -> Value | None:
    """x**3 = x * x * x, x**0.75 = sqrt(x) * sqrt(sqrt(x)), and so on, where `simplify` has not done that."""
    formula = POWERS.get(splat_of(y))
    return None if formula is None else formula(x)


@approximation("hypot")
def approximate_hypot(x: Value, y: Value, fmt: Format) -> Value:
    """sqrt(x**2 + y**2), with both scaled by a power of two where a square would overflow or underflow."""
    width, height = abs(x), abs(y)
    limit, shift = 2.0 ** (fmt.bias // 3), 2.0 ** (3 * fmt.bias // 4)
    size = width + height
    scale = where(size > limit, fmt.dtype.type(1 / shift), where(size < 1 / limit, fmt.dtype.type(shift), 1.0))
    a, b = width * scale, height * scale
    infinite = (width == np.inf) | (height == np.inf)  # even beside a NaN
    return where(infinite, np.inf, sqrt(fma(a, a, b * b)) / scale)


def exact_sum(large: Value | float, small: Value) -> Pair:
    """The rounded sum and its rounding error."""
    total = large + small
    return total, (large - total) + small


def exact_product(a: Value, b: Value) -> Pair:
    """The rounded product and its rounding error."""
    product = a * b
    return product, fma(a, b, -product)


@approximation("cbrt")
def approximate_cbrt(x: Value, fmt: Format) -> Value:
    """cbrt(8**n * m) = 2**n * exp(log(m) / 3), and one step of Newton's method, which makes exact roots exact."""
    size = abs(x)
    e, rest = split_logarithm(size, fmt)
    n, _ = nearest_whole(e, 1 / 3, fmt.magic)
    r = fma(fma(n, -3, e), math.log(2), rest) * (1 / 3)
    guess = fma(r * r, polynomial(r, fmt[EXP]), 1 + r)
    square, square_low = exact_product(guess, guess)
    shortfall = fma(-square_low, guess, fma(-square, guess, scale2(size, n * -3)))
    root = scale2(guess + shortfall / (square * 3), n)
    return where((size > 0) & (size < np.inf), copysign(root, x), x + x)


def long_log(x: Value, fmt: Format) -> Pair:
    """log(x) for a positive normal x, to about ten bits more than one float holds."""
    centred = centred_bits(x, fmt)
    e, f = exponent(centred, fmt), fraction(centred, fmt)
    s = f / (f + 2)
    square, square_low = exact_product(s, s)
    cube, cube_low = exact_product(s, square)
    two_thirds, two_thirds_low = fmt[TWO_THIRDS]

    twice = s + s
    series = fma(cube, two_thirds, twice)
    low = fma(cube, two_thirds, twice - series)
    residue = fma(-s, f, f - twice)  # what the division left over; it counts divided by 1 + s
    low = fma(fma(-residue, s, residue), 1 + square, low)
    low = fma(fma(s, square_low, cube_low), two_thirds, low)
    low = fma(cube, polynomial(square, (two_thirds_low, *fmt[LONG_LOG])), low)

    ln2, ln2_low = fmt[LN2]
    whole = e * ln2
    high, carry = exact_sum(whole, series)
    return exact_sum(high, low + (carry + fma(e, ln2_low, fma(e, ln2, -whole))))


def long_exp(high: Value, low: Value, fmt: Format) -> Value:
    """exp(high + low), with little error but that of the last rounding."""
    ln2, ln2_low = fmt[LN2]
    n, _ = nearest_whole(high, LOG2_E, fmt.magic)
    r, r_low = exact_sum(fma(n, -ln2, high), fma(n, -ln2_low, low))
    linear, linear_low = exact_sum(1.0, r)
    return scale2(linear + fma(r * r, polynomial(r, fmt[EXP]), fma(r_low, linear, linear_low)), n)


@approximation("power")
def approximate_power(x: Value, y: Value, fmt: Format) -> Value:
    """exp(y * log(x)) for a positive normal x and a result in range. The C library has the many other cases."""
    known = splat_of(y)
    whole = known is not None and known.is_integer()
    base = abs(x) if whole else x
    log, log_low = long_log(base, fmt)
    product, product_low = exact_product(y, log)
    value = long_exp(product, fma(y, log_low, product_low), fmt)
    usual = (base >= 2.0 ** (1 - fmt.bias)) & (base < np.inf) & (abs(product) < -fmt.exp_underflow)

    vanishes = (base.view(fmt.unsigned) == 0) & (y > 0)  # too common in real data to leave to the slow path
    value = where(vanishes, 0.0, value)
    if whole and known % 2 == 1:
        value = copysign(value, x)
    return patch(value, ~(usual | vanishes), x, y, function="power")
