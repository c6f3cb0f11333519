"""Fourier transforms, computed in float64. A complex signal has a last axis of 2, a real one of 1."""

from __future__ import annotations

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.lib.stride_tricks import sliding_window_view

from passlab.core import ops
from passlab.frontends.onnx.operators.table import Known, Tensor, operator, part
from passlab.frontends.onnx.tensors import dtype_of


@operator("DFT")
def dft(
    x: Tensor, length: int | None = None, axis: int | None = None, *, inverse: int = 0, onesided: int = 0, opset: int
) -> Tensor:
    axis = normalize_axis_index((-2 if opset >= 20 else 1) if axis is None else axis, x.ndim)
    wide = x.astype(np.float64)
    signal = ops.make_complex(wide[..., 0], wide[..., 1]) if x.shape[-1] == 2 else np.squeeze(wide, -1)
    if inverse and onesided:
        return np.fft.irfft(signal, length, axis)[..., None].astype(x.dtype)
    spectrum = (np.fft.ifft if inverse else np.fft.fft)(signal, length, axis)
    if onesided:
        spectrum = part(spectrum, axis, 0, spectrum.shape[axis] // 2 + 1)
    return np.stack([spectrum.real, spectrum.imag], axis=-1).astype(x.dtype)


@operator("STFT")
def stft(
    signal: Tensor, step: int, window: Tensor | None = None, length: int | None = None, *, onesided: int = 1
) -> Tensor:
    if window is not None:
        length = window.shape[0]
    elif length is None:
        raise ValueError("it needs a window or a frame length")
    samples = signal.astype(np.float64).reshape(*signal.shape[:2], -1)
    frames = np.swapaxes(sliding_window_view(samples, length, axis=1)[:, ::step], -1, -2)
    if window is not None:
        frames = frames * window.astype(np.float64)[:, None]
    return dft(frames, onesided=onesided, opset=20).astype(signal.dtype)


@operator("MelWeightMatrix")
def mel_weights(bands: int, length: int, rate: int, low: float, high: float, *, output_datatype: int = 1) -> Known:
    """A triangle for each band, with its corners at whole bins that are evenly spaced in mels."""
    mels = np.linspace(np.log1p(low / 700), np.log1p(high / 700), bands + 2, endpoint=False)
    corners = (length + 1) * 700 * np.expm1(mels) // rate
    left, peak, right = corners[:-2], corners[1:-1], corners[2:]
    bins = np.arange(length // 2 + 1)[:, None]
    slopes = np.where(bins < peak, (bins - left) / (peak - left), (right - bins) / (right - peak))
    return np.where(bins == peak, 1, np.maximum(slopes, 0)).astype(dtype_of(output_datatype))
