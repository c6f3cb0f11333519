"""erf, from one polynomial near zero and another in the tails, and erfc, which keeps the tails' small digits."""

from __future__ import annotations

import math

from passlab.core import Value, fma, scale2, where

from .coefficients import ERF, ERFC, ERFC_TAIL, EXPM1, LN2
from .floats import LOG2_E, Format, approximation, at_most, copysign, nearest_whole, polynomial, remainder

ROUNDS_TO_ONE = {"float32": 4.0, "float64": 6.0}
TAIL_CENTRE = {"float32": 2.0, "float64": 4.0}  # as in the fit of ERFC_TAIL


@approximation("erf")
def approximate_erf(x: Value, fmt: Format) -> Value:
    """erf(x) = x + x * P(x**2) below 1, and 1 - Q(x - 1)**4 above.

    The fourth root of erfc falls gently enough for a polynomial to follow it, so no exp is needed.
    """
    size = at_most(abs(x), ROUNDS_TO_ONE[fmt.dtype.name])
    near = fma(size, polynomial(size * size, fmt[ERF]), size)
    fourth_root = polynomial(size - 1, fmt[ERFC])
    root = fourth_root * fourth_root
    return copysign(where(size < 1, near, fma(-root, root, 1.0)), x)


@approximation("erfc")
def approximate_erfc(x: Value, fmt: Format) -> Value:
    """erfc(x) = exp(-x**2) * (1 + P(t)) / (1 + 2 * x), where t = (x - c) / (x + c) brings infinity to 1.

    The roundings of the square and of the quotient would each cost too much, so an FMA recovers them.
    """
    size = at_most(abs(x), math.sqrt(-fmt.exp_underflow))
    excess = polynomial(fma(size / (size + TAIL_CENTRE[fmt.dtype.name]), 2.0, -1.0), fmt[ERFC_TAIL])
    inverse = 1 / fma(size, 2.0, 1.0)
    quotient = fma(excess, inverse, inverse)
    quotient_error = (fma(quotient * -2, size, 1.0) - quotient + excess) * inverse
    square = size * size
    n, _ = nearest_whole(-square, LOG2_E, fmt.magic)
    r = remainder(-square, n, fmt[LN2]) - fma(size, size, -square)
    expm1_r = fma(r * r, polynomial(r, fmt[EXPM1]), r)
    tail = scale2(quotient + fma(quotient, expm1_r, quotient_error), n)
    return where(x < 0, 2 - tail, tail)
