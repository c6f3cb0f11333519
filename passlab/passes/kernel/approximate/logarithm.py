"""The logarithms. Each writes x = 2**e * (1 + f), with 1 + f between sqrt(1/2) and sqrt(2).

    log(x) = e * log(2) + 2 * atanh(s),  where s = f / (2 + f)

The division is worth its price: the series of atanh needs a third of the terms that log(1 + f) does.
"""

from __future__ import annotations

import math

import numpy as np

from passlab.core import Value, fma, where

from .coefficients import LOG, LOG10_2
from .floats import LOG2_E, Format, approximation, copysign, polynomial, sqrt


def centred_bits(x: Value, fmt: Format) -> Value:
    """The bits of x, moved so that the exponent field steps at sqrt(2) rather than at 2."""
    return x.view(fmt.unsigned) + (fmt.bits(1.0) - fmt.bits(math.sqrt(0.5)))


def exponent(centred: Value, fmt: Format) -> Value:
    """e, as a float. The magic number converts it: AVX2 has no instruction that does so for 64 bits."""
    return ((centred >> fmt.fraction_bits) | fmt.bits(fmt.magic)).view(fmt.dtype) - (fmt.magic + fmt.bias)


def fraction(centred: Value, fmt: Format) -> Value:
    """f, which is exact."""
    return ((centred & (2**fmt.fraction_bits - 1)) + fmt.bits(math.sqrt(0.5))).view(fmt.dtype) - 1


def log_near_one(f: Value, fmt: Format) -> Value:
    """log(1 + f). Since 2 * s = f - s * f, the rounded quotient only enters a correction to the exact f."""
    s = f / (f + 2)
    square = s * s
    return fma(s, fma(square, polynomial(square, fmt[LOG]), -f), f)


def split_logarithm(x: Value, fmt: Format) -> tuple[Value, Value]:
    """e and log(1 + f), for a positive finite x."""
    denormal = x < 2.0 ** (1 - fmt.bias)
    centred = centred_bits(where(denormal, x * 2.0**fmt.fraction_bits, x), fmt)
    e = exponent(centred, fmt)
    return where(denormal, e - fmt.fraction_bits, e), log_near_one(fraction(centred, fmt), fmt)


def with_limits(logarithm: Value, x: Value, fmt: Format) -> Value:
    """`logarithm`, but -inf where x is 0, inf where it is inf, and NaN where it is negative or NaN."""
    outside = where(x == 0, fmt.dtype.type(-np.inf), np.nan)
    return where(x > 0, where(x < np.inf, logarithm, x), outside)


@approximation("log")
def approximate_log(x: Value, fmt: Format) -> Value:
    """log(x) = e * log(2) + log(1 + f)."""
    e, rest = split_logarithm(x, fmt)
    return with_limits(fma(e, math.log(2), rest), x, fmt)


@approximation("log2")
def approximate_log2(x: Value, fmt: Format) -> Value:
    """log2(x) = e + log(1 + f) / log(2), which is exact for a power of two."""
    e, rest = split_logarithm(x, fmt)
    return with_limits(fma(rest, LOG2_E, e), x, fmt)


@approximation("log10")
def approximate_log10(x: Value, fmt: Format) -> Value:
    """log10(x) = e * log10(2) + log(1 + f) / log(10). With log10(2) in two parts, log10(1000) is exactly 3."""
    e, rest = split_logarithm(x, fmt)
    high, low = fmt[LOG10_2]
    return with_limits(fma(e, high, fma(rest, 1 / math.log(10), e * low)), x, fmt)


def split_log1p(x: Value, fmt: Format) -> tuple[Value, Value]:
    """Only e comes from the rounded 1 + x. f = x * 2**-e + (2**-e - 1) keeps all the digits of x."""
    e = exponent(centred_bits(x + 1, fmt), fmt)
    scale = fmt.power_of_two((fmt.magic + fmt.bias + 2) - e)  # 4 * 2**-e, which is normal for every e
    return e, log_near_one(fma(x, scale, scale - 4) * 0.25, fmt)


@approximation("log1p")
def approximate_log1p(x: Value, fmt: Format) -> Value:
    """log1p(x) = e * log(2) + log(1 + f), where 1 + x = 2**e * (1 + f) and f keeps all the digits of x."""
    e, rest = split_log1p(x, fmt)
    return with_limits(copysign(fma(e, math.log(2), rest), x), x + 1, fmt)


def inverse_hyperbolic(size: Value, excess: Value, fmt: Format) -> Value:
    """log1p(excess). For a huge size, where `excess` may have overflowed, that is log(size) + log(2)."""
    huge = size > 2.0 ** (fmt.bias // 2)
    e, rest = split_log1p(where(huge, size, excess), fmt)
    return where(size < np.inf, fma(where(huge, e + 1, e), math.log(2), rest), size)


@approximation("arcsinh")
def approximate_arcsinh(x: Value, fmt: Format) -> Value:
    """arcsinh(x) = log1p(x + x**2 / (1 + sqrt(1 + x**2))), in which nothing cancels for a positive x."""
    size = abs(x)
    return copysign(inverse_hyperbolic(size, fma(size, size / (1 + sqrt(fma(x, x, 1.0))), size), fmt), x)


@approximation("arccosh")
def approximate_arccosh(x: Value, fmt: Format) -> Value:
    """arccosh(1 + t) = log1p(t + sqrt(t**2 + 2 * t))."""
    t = x - 1
    return where(x < 1, np.nan, inverse_hyperbolic(x, t + sqrt(fma(t, t, t + t)), fmt))


@approximation("arctanh")
def approximate_arctanh(x: Value, fmt: Format) -> Value:
    """arctanh(x) = log1p(2 * x / (1 - x)) / 2."""
    size = abs(x)
    excess = (size + size) / (1 - size)
    e, rest = split_log1p(excess, fmt)
    return copysign(with_limits(fma(e, math.log(2), rest) * 0.5, excess + 1, fmt), x)
