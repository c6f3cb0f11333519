"""erf, from one polynomial near zero and another in the tails."""

from __future__ import annotations

from passlab.core import Value, fma, where

from .coefficients import ERF, ERFC
from .floats import Format, approximation, at_most, copysign, polynomial

ROUNDS_TO_ONE = {"float32": 4.0, "float64": 6.0}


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
