"""The discrete Fourier transform as matrix products, for the front ends whose formats have it as an op."""

from __future__ import annotations

import math

import numpy as np

from passlab.core.errors import LimitError
from passlab.core.types import DType
from passlab.nn.arguments import Tensor

DIRECT_LENGTH = 256  # a longer transform is split in two, if its length has a factor
MAX_ROOTS = 1 << 25  # in one table

Complex = tuple[Tensor, Tensor]


def _roots(rows: int, columns: int, length: int, sign: int, dtype: DType) -> Complex:
    """exp(sign * 2 pi i * row * column / length), exact where the angle is a multiple of a quarter turn."""
    if rows * columns > MAX_ROOTS:
        raise LimitError(f"a transform of length {length:,} would need a table of more than {MAX_ROOTS:,} factors")
    turns = np.outer(np.arange(rows), np.arange(columns)) % length
    angles = sign * math.tau * turns / length
    real, imaginary = (np.where(4 * turns % length, f(angles), np.rint(f(angles))) for f in (np.cos, np.sin))
    return real.astype(dtype), imaginary.astype(dtype)


def _product(multiply: np.ufunc, a: Complex, b: Complex) -> Complex:
    return multiply(a[0], b[0]) - multiply(a[1], b[1]), multiply(a[0], b[1]) + multiply(a[1], b[0])


def transform(signal: Complex, sign: int) -> Complex:
    """The transform along the last axis, by Cooley and Tukey's split into columns and rows."""
    *batch, length = signal[0].shape
    rows = max(factor for factor in range(1, math.isqrt(min(length, MAX_ROOTS)) + 1) if length % factor == 0)
    if length <= DIRECT_LENGTH or rows == 1:
        return _product(np.matmul, signal, _roots(length, length, length, sign, signal[0].dtype))

    def regroup(parts: Complex, *shape: int) -> Complex:
        real, imaginary = (np.swapaxes(each.reshape(*batch, *shape), -1, -2) for each in parts)
        return real, imaginary

    columns = length // rows
    turned = _product(
        np.multiply,
        transform(regroup(signal, rows, columns), sign),
        _roots(columns, rows, length, sign, signal[0].dtype),
    )
    real, imaginary = regroup(transform(regroup(turned, columns, rows), sign), rows, columns)
    return real.reshape(*batch, length), imaginary.reshape(*batch, length)
