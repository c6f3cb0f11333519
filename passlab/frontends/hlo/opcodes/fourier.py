"""Fourier transforms over the last few axes."""

from __future__ import annotations

import math

import numpy as np

from passlab.core import ops
from passlab.core.op import require
from passlab.frontends.hlo.opcodes.table import Call, Tensor, opcode
from passlab.nn.fourier import Complex, transform

_SIGNS = {"FFT": -1, "RFFT": -1, "IFFT": 1, "IRFFT": 1}


def _along(signal: Complex, axis: int, sign: int) -> Complex:
    real, imaginary = transform((np.swapaxes(signal[0], axis, -1), np.swapaxes(signal[1], axis, -1)), sign)
    return np.swapaxes(real, axis, -1), np.swapaxes(imaginary, axis, -1)


def _whole_spectrum(half: Complex, length: int) -> Complex:
    """The upper half of a real signal's spectrum is the lower, mirrored and conjugated."""
    real, imaginary = (each[..., 1 : (length + 1) // 2][..., ::-1] for each in half)
    return np.concatenate([half[0], real], -1), np.concatenate([half[1], -imaginary], -1)


@opcode("fft")
def fft(call: Call, x: Tensor) -> Tensor:
    kind, sign = call.text("fft_type").upper(), call.choice("fft_type", _SIGNS)
    lengths = call.integers("fft_length", required=True)
    require(0 < len(lengths) <= x.ndim, "fft_length= must name some of the operand's axes")
    last = lengths[-1] // 2 + 1 if kind == "IRFFT" else lengths[-1]
    if not x.size:
        return ops.full(call.type.shape, 0, call.type.dtype)
    require(x.shape[-len(lengths) :] == (*lengths[:-1], last), "fft_length= does not match the operand")
    signal = np.real(x), np.imag(x)
    for axis in range(-len(lengths), -1):
        signal = _along(signal, axis, sign)
    signal = transform(_whole_spectrum(signal, lengths[-1]) if kind == "IRFFT" else signal, sign)
    parts = [each / math.prod(lengths) if sign > 0 else each for each in signal]
    if kind == "IRFFT":
        return parts[0]
    return ops.make_complex(*parts)[..., : last // 2 + 1 if kind == "RFFT" else last]
