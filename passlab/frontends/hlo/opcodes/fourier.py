"""Fourier transforms over the last few axes."""

from __future__ import annotations

import numpy as np

from passlab.core import ops
from passlab.core.op import require
from passlab.frontends.hlo.opcodes.table import Call, Tensor, opcode

_TRANSFORMS = {"FFT": np.fft.fftn, "IFFT": np.fft.ifftn, "RFFT": np.fft.rfftn, "IRFFT": np.fft.irfftn}


@opcode("fft")
def fft(call: Call, x: Tensor) -> Tensor:
    transform, lengths = call.choice("fft_type", _TRANSFORMS), call.integers("fft_length", required=True)
    require(0 < len(lengths) <= x.ndim, "fft_length= must name some of the operand's axes")
    if not x.size:
        return ops.full(call.type.shape, 0, call.type.dtype)
    last = lengths[-1] // 2 + 1 if transform is np.fft.irfftn else lengths[-1]
    require(x.shape[-len(lengths) :] == (*lengths[:-1], last), "fft_length= does not match the operand")
    return transform(x, lengths, range(-len(lengths), 0))
