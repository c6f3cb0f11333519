"""The remainder of a division of floats, on which `%` and `//` rest. It is exact."""

from __future__ import annotations

import numpy as np

from passlab.core import Value, fma, patch, where

from .floats import Format, approximation, copysign


@approximation("fmod", ulps=0)
def fmod_by_division(x: Value, y: Value, fmt: Format) -> Value:
    """x - trunc(x / y) * y in one FMA. The C library takes a quotient too large to count, and an extreme y."""
    size, divisor = abs(x), abs(y)
    ratio = size / divisor
    rest = fma(-ratio.operate(np.trunc, ratio), divisor, size)
    rest = where(rest < 0, rest + divisor, rest)  # the ratio was rounded up to a whole number
    least = 2.0 ** (fmt.fraction_bits + 1 - fmt.bias)  # with a smaller divisor, the rest could be denormal
    usual = (ratio < 2.0**fmt.fraction_bits) & (divisor >= least) & (divisor < np.inf)
    return patch(copysign(rest, x), ~usual, x, y, function="fmod")
