"""exp and what is built on it. Each writes x = n * log(2) + r, with n whole and |r| <= log(2) / 2.

    exp(x) = 2**n * exp(r)

exp(r) is a short polynomial. Arguments are clamped to where the result stops changing, which also takes care of
the infinities, and NaN flows through the arithmetic. So no special value needs a test of its own.
"""

from __future__ import annotations

import math

from passlab.core import Value, fma, scale2
from passlab.core.numerics import EXP_ULPS

from .coefficients import EXP, EXP2, EXPM1, LN2, TANH
from .floats import LOG2_E, Format, approximation, at_most, clamp, copysign, nearest_whole, polynomial, remainder


@approximation("exp", ulps=EXP_ULPS)
def approximate_exp(x: Value, fmt: Format) -> Value:
    """exp(x) = 2**n * P(r). The scaling rounds once, through the denormals down to 0 and up to infinity."""
    x = clamp(x, fmt.exp_underflow, fmt.exp_overflow)
    n, _ = nearest_whole(x, LOG2_E, fmt.magic)
    r = remainder(x, n, fmt[LN2])
    return scale2(polynomial(r, (1, 1, *fmt[EXP])), n)


@approximation("exp2")
def approximate_exp2(x: Value, fmt: Format) -> Value:
    """2**x = 2**n * P(x - n)."""
    x = clamp(x, fmt.exp_underflow * LOG2_E, fmt.exp_overflow * LOG2_E)
    n = (x + fmt.magic) - fmt.magic
    return scale2(polynomial(x - n, (1, *fmt[EXP2])), n)


@approximation("expm1")
def approximate_expm1(x: Value, fmt: Format) -> Value:
    """expm1(x) = 2**n * (expm1(r) + (1 - 2**-n)), in which nothing cancels near zero, where n is 0."""
    x = clamp(x, -fmt.exp_saturation, fmt.exp_overflow)
    magic = fmt.magic + fmt.bias + 1  # gives 2**(1 - n): 2**-n has no exponent field for the largest n
    shifted = fma(x, -LOG2_E, magic)
    n = magic - shifted
    r = remainder(x, n, fmt[LN2])
    shortfall = fma(fmt.power_of_two(shifted), 0.5, -1.0)  # taken away, not added, so that -0.0 keeps its sign
    return scale2(fma(r, polynomial(r, (1, *fmt[EXPM1])), -shortfall), n)


@approximation("tanh")
def approximate_tanh(x: Value, fmt: Format) -> Value:
    """With tanh(r) = r / c, tanh(r + n * log(2) / 2) = (r + k) / (c + k), where k = (2**n - 1) / 2 * (c + r).

    c = r * coth(r) needs half the terms that exp does, and its division is the one that tanh needs anyway.
    """
    size = at_most(abs(x), fmt.exp_saturation / 2 + 1)
    n, shifted = nearest_whole(size, 2 * LOG2_E, fmt.magic + fmt.bias - 1)
    r = fma(n, -math.log(2) / 2, size)  # one part is enough: tanh flattens faster than the error grows
    c = polynomial(r * r, (1, *fmt[TANH]))
    growth, total = fmt.power_of_two(shifted) - 0.5, c + r
    return copysign(fma(growth, total, r) / fma(growth, total, c), x)


@approximation("sigmoid")
def approximate_sigmoid(x: Value, fmt: Format) -> Value:
    """With exp(r) = (c + r) / (c - r), sigmoid(x) = e / (e + c - r), where e = 2**n * (c + r).

    Unlike 1 / (1 + exp(-x)), this keeps the denormal results on the left.
    """
    x = clamp(x, fmt.exp_underflow - 1, fmt.exp_saturation + 1)
    n, _ = nearest_whole(x, LOG2_E, fmt.magic)
    r = remainder(x, n, fmt[LN2])
    c = polynomial(r * r, [2 * term / 4**k for k, term in enumerate((1, *fmt[TANH]))])  # r * coth(r / 2)
    rising = scale2(c + r, n)
    return rising / (rising + (c - r))


def hyperbolic(size: Value, sign: int, fmt: Format) -> Value:
    """(exp(size) + sign * exp(-size)) / 2, from the even and the odd terms of one polynomial."""
    size = at_most(size, fmt.exp_overflow + 1)
    n, _ = nearest_whole(size, LOG2_E, fmt.magic)
    r = remainder(size, n, fmt[LN2])
    square, terms = r * r, fmt[EXPM1]
    cosh_less_one = square * polynomial(square, terms[::2])
    sinh = fma(r * square, polynomial(square, terms[1::2]), r)
    falling = scale2(fmt.dtype.type(sign), -2 * at_most(n, fmt.fraction_bits))
    even, odd = 1 + falling, 1 - falling
    return scale2(fma(odd, sinh, fma(even, cosh_less_one, even)), n - 1)


@approximation("sinh")
def approximate_sinh(x: Value, fmt: Format) -> Value:
    """sinh(x) = 2**(n - 1) * ((1 - 4**-n) * cosh(r) + (1 + 4**-n) * sinh(r))."""
    return copysign(hyperbolic(abs(x), -1, fmt), x)


@approximation("cosh")
def approximate_cosh(x: Value, fmt: Format) -> Value:
    """cosh(x) = 2**(n - 1) * ((1 + 4**-n) * cosh(r) + (1 - 4**-n) * sinh(r))."""
    return hyperbolic(abs(x), 1, fmt)
