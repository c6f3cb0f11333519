"""`np.fft` in O(n log n) steps. ONNX's `DFT` and HLO's `fft` come here too.

A short transform is a product with a matrix of roots of unity. A longer one splits into shorter ones, and one of
prime length, which cannot, becomes a convolution of a length that can.
"""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from passlab.core.errors import LimitError
from passlab.core.numerics import accumulator_dtype
from passlab.core.ops.elementwise import make_complex
from passlab.core.ops.shape import pad

from .joining import concatenate, roll
from .shapes import moveaxis, swapaxes
from .table import array, as_axes, as_inexact, as_shape, implements, only, static

FORWARD, INVERSE = -1, 1  # the sign of the exponent
MAX_DIRECT = 64  # a longer transform is split in two, if its length has a factor
MAX_DIRECT_PRIME = 512  # up to here, the matrix costs less than the convolution
MAX_LENGTH = 1 << 25  # the program holds tables about as long as the transform

Complex = tuple[Any, Any]  # the real and the imaginary parts


def _roots(powers: np.ndarray, order: int, sign: int) -> np.ndarray:
    """exp(sign * 2 pi i * powers / order), exact at each quarter turn."""
    powers = powers % order
    roots = np.exp(1j * (sign * math.tau * powers / order))
    return np.where(4 * powers % order, roots, np.rint(roots))


def _times(product: np.ufunc, signal: Complex, table: np.ndarray) -> Complex:
    real, imaginary = signal
    cosines, sines = table.real.astype(real.dtype), table.imag.astype(real.dtype)
    return product(real, cosines) - product(imaginary, sines), product(real, sines) + product(imaginary, cosines)


def _resized(x: Any, length: int) -> Any:
    """The last axis, cut or filled up with zeros."""
    if length <= x.shape[-1]:
        return x[..., :length]
    return pad(x, 0, [0] * x.ndim, [0] * (x.ndim - 1) + [length - x.shape[-1]])


def _transform(signal: Complex, sign: int) -> Complex:
    """Along the last axis, unscaled."""
    length = signal[0].shape[-1]
    rows = max(factor for factor in range(1, math.isqrt(length) + 1) if length % factor == 0)
    if length > MAX_DIRECT and rows > 1:
        return _by_splitting(signal, sign, rows, length // rows)
    if length > MAX_DIRECT_PRIME:
        return _by_convolution(signal, sign)
    return _times(np.matmul, signal, _roots(np.outer(np.arange(length), np.arange(length)), length, sign))


def _by_splitting(signal: Complex, sign: int, rows: int, columns: int) -> Complex:
    """Cooley and Tukey's way: lay the signal out as a table, transform its columns, turn them, transform its rows."""
    batch = signal[0].shape[:-1]

    def transposed(parts: Complex, *table: int) -> Complex:
        real, imaginary = (swapaxes(each.reshape(*batch, *table), -1, -2) for each in parts)
        return real, imaginary

    turns = _roots(np.outer(np.arange(columns), np.arange(rows)), rows * columns, sign)
    turned = _times(np.multiply, _transform(transposed(signal, rows, columns), sign), turns)
    real, imaginary = transposed(_transform(transposed(turned, columns, rows), sign), rows, columns)
    return real.reshape(*batch, rows * columns), imaginary.reshape(*batch, rows * columns)


def _by_convolution(signal: Complex, sign: int) -> Complex:
    """Bluestein's way. As 2jk = j^2 + k^2 - (k - j)^2, the sum over j is a convolution with a chirp."""
    length = signal[0].shape[-1]
    padded = 1 << (2 * length - 2).bit_length()
    chirp = _roots(np.arange(length) ** 2, 2 * length, sign)
    taps = np.concatenate([chirp, np.zeros(padded - 2 * length + 1), chirp[:0:-1]]).conj()
    real, imaginary = (_resized(each, padded) for each in _times(np.multiply, signal, chirp))
    spectrum = _times(np.multiply, _transform((real, imaginary), FORWARD), np.fft.fft(taps) / padded)
    real, imaginary = (each[..., :length] for each in _transform(spectrum, INVERSE))
    return _times(np.multiply, (real, imaginary), chirp)


def _scaled_transform(signal: Complex, sign: int, norm: str | None) -> Complex:
    only("norm", norm, (None, "backward", "ortho", "forward"))
    length = signal[0].shape[-1]
    real, imaginary = _transform(signal, sign)
    if norm != "ortho" and (norm == "forward") == (sign == INVERSE):
        return real, imaginary
    divisor = math.sqrt(length) if norm == "ortho" else length
    return real / divisor, imaginary / divisor


def _length(n: Any, default: int) -> int:
    length: int = default if n is None else static(n, "n").__index__()
    if length < 1:
        raise ValueError(f"Invalid number of FFT data points ({length}) specified.")
    if length > MAX_LENGTH:
        raise LimitError(f"a Fourier transform may have {MAX_LENGTH:,} points, but this one has {length:,}")
    return length


def _parts(rows: Any, length: int) -> Complex:
    rows = as_inexact(rows)
    real, imaginary = (_resized(each.astype(accumulator_dtype(each.dtype)), length) for each in (rows.real, rows.imag))
    return real, imaginary


def _complex(sign: int, a: Any, n: Any = None, axis: int = -1, norm: str | None = None) -> Any:
    rows = moveaxis(array(a), axis, -1)
    spectrum = _scaled_transform(_parts(rows, _length(n, rows.shape[-1])), sign, norm)
    return moveaxis(make_complex(*spectrum), -1, axis)


def _from_real(sign: int, a: Any, n: Any = None, axis: int = -1, norm: str | None = None) -> Any:
    rows = moveaxis(array(a), axis, -1)
    if rows.dtype.kind == "c":
        raise TypeError(f"a transform of real numbers cannot take {rows.dtype}")
    length = _length(n, rows.shape[-1])
    half = (each[..., : length // 2 + 1] for each in _scaled_transform(_parts(rows, length), sign, norm))
    return moveaxis(make_complex(*half), -1, axis)


def _to_real(sign: int, a: Any, n: Any = None, axis: int = -1, norm: str | None = None) -> Any:
    """The upper half of a real signal's spectrum is the lower, mirrored and conjugated."""
    rows = moveaxis(as_inexact(a), axis, -1)
    length = _length(n, 2 * (rows.shape[-1] - 1))
    real, imaginary = _parts(rows, length // 2 + 1)
    paired = slice(1, (length + 1) // 2)  # the frequencies that are not their own mirror images
    whole_real = concatenate([real, real[..., paired][..., ::-1]], -1)
    lower = pad(imaginary[..., paired], 0, [0] * (rows.ndim - 1) + [1], [0] * (rows.ndim - 1) + [1 - length % 2])
    whole_imaginary = concatenate([lower, -imaginary[..., paired][..., ::-1]], -1)
    signal, _ = _scaled_transform((whole_real, whole_imaginary), sign, norm)
    return moveaxis(signal.astype(rows.real.dtype), -1, axis)


fft = implements(np.fft.fft)(functools.partial(_complex, FORWARD))
ifft = implements(np.fft.ifft)(functools.partial(_complex, INVERSE))
rfft = implements(np.fft.rfft)(functools.partial(_from_real, FORWARD))
irfft = implements(np.fft.irfft)(functools.partial(_to_real, INVERSE))


def _over_axes(last: Any, others: Any, a: Any, s: Any = None, axes: Any = None, norm: str | None = None) -> Any:
    """`last` transforms the last of the axes, and `others` the rest, which they do while the numbers are complex."""
    a, lengths = array(a), None if s is None else as_shape(s)
    if axes is None:
        axes = range(-(a.ndim if lengths is None else len(lengths)), 0)
    steps = [
        (last if at == len(axes) - 1 else others, a.shape[axis] if length == -1 else length, axis)
        for at, (length, axis) in enumerate(zip(lengths or [None] * len(axes), axes, strict=True))
    ]
    for transform, length, axis in steps if last is irfft else reversed(steps):
        a = transform(a, length, axis, norm)
    return a


def _over_two_axes(last: Any, others: Any, a: Any, s: Any = None, axes: Any = (-2, -1), norm: Any = None) -> Any:
    return _over_axes(last, others, a, s, axes, norm)


for _name, _pair in {"fft": (fft, fft), "ifft": (ifft, ifft), "rfft": (rfft, fft), "irfft": (irfft, ifft)}.items():
    implements(getattr(np.fft, f"{_name}n"))(functools.partial(_over_axes, *_pair))
    implements(getattr(np.fft, f"{_name}2"))(functools.partial(_over_two_axes, *_pair))


def _shifted(sign: int, x: Any, axes: Any = None) -> Any:
    x = array(x)
    axes = as_axes(axes, x.ndim)
    return roll(x, [sign * (x.shape[axis] // 2) for axis in axes], axes)


implements(np.fft.fftshift)(functools.partial(_shifted, 1))
implements(np.fft.ifftshift)(functools.partial(_shifted, -1))
