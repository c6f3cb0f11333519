"""Quantised operators. ONNX keeps the integers, their scale and their zero point as separate tensors."""

from __future__ import annotations

from typing import Any

import numpy as np

from passlab import nn
from passlab.core.composite import as_value
from passlab.core.errors import UnsupportedError
from passlab.core.types import DTYPES, SHORT_NAMES
from passlab.frontends.onnx.operators.table import Ints, Tensor, along, is_integer, operator, part
from passlab.frontends.onnx.operators.window import Window
from passlab.frontends.onnx.tensors import dtype_of


def _spread(parameter: Tensor, x: Tensor, axis: int, block_size: int = 0) -> Tensor:
    """A scale or a zero point, shaped to broadcast: it is for all of x, for each slice, or for each block."""
    if parameter.size == 1:
        return parameter.reshape(())
    if block_size:
        return part(np.repeat(parameter, block_size, axis), axis, 0, x.shape[axis])
    return along(parameter, axis, x.ndim)


def _saturated(x: Tensor, zero: Tensor) -> Tensor:
    """Round, shift by the zero point, and clamp to its type."""
    if not is_integer(zero):
        raise UnsupportedError(f"quantising to {zero.dtype} is not supported")
    limits, real = np.iinfo(zero.dtype), np.promote_types(np.float32, zero.dtype)
    return np.clip(np.rint(x).astype(real) + zero.astype(real), limits.min, limits.max).astype(zero.dtype)


def _stored(x: Any) -> Tensor:
    """Weights may have a type of 8 bits or fewer that no traced value has. The next wider type holds them exactly."""
    if x.dtype not in SHORT_NAMES:
        x = x.astype(np.int8 if "int" in x.dtype.name else DTYPES["bf16"])
    return as_value(x)


@operator("QuantizeLinear")
def quantize(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Tensor:
    real = dtype_of(precision) if precision else np.float32 if is_integer(scale) or x.dtype != scale.dtype else x.dtype
    if zero is None:
        zero = as_value(np.zeros((), dtype_of(output_dtype) if output_dtype else np.uint8))
    steps = x.astype(real) / _spread(scale, x, axis, block_size).astype(real)
    return _saturated(steps, _spread(zero, x, axis, block_size))


@operator("DequantizeLinear")
def dequantize(
    x: Any, scale: Tensor, zero: Any = None, *, axis: int = 1, block_size: int = 0, output_dtype: int = 0
) -> Tensor:
    steps = _stored(x).astype(np.float32)
    if zero is not None:
        steps = steps - _spread(_stored(zero), x, axis, block_size).astype(np.float32)
    real = steps * _spread(scale, x, axis, block_size).astype(np.float32)
    return real.astype(dtype_of(output_dtype) if output_dtype else scale.dtype)


@operator("DynamicQuantizeLinear")
def quantize_dynamically(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Spread the range of x, which always includes 0, over the 256 steps of a uint8."""
    low, high = np.min(x, initial=0), np.max(x, initial=0)
    scale = np.where(high == low, 1, (high - low) / 255)
    zero = _saturated(-low / scale, np.uint8(0))
    return _saturated(x / scale, zero), scale, zero


def _per_row(parameter: Tensor) -> Tensor:
    return parameter.reshape(()) if parameter.size == 1 else parameter[:, None] if parameter.ndim == 1 else parameter


def _per_column(parameter: Tensor) -> Tensor:
    return parameter.reshape(()) if parameter.size == 1 else parameter


def _or_zero(zero: Tensor | None, x: Tensor) -> Tensor:
    return np.zeros((), x.dtype) if zero is None else zero


@operator("MatMulInteger")
def integer_matmul(a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None) -> Tensor:
    return nn.integer_matmul(a, b, _per_row(_or_zero(a_zero, a)), _per_column(_or_zero(b_zero, b)))


@operator("QLinearMatMul")
def quantized_matmul(
    a: Tensor, a_scale: Tensor, a_zero: Tensor, b: Tensor, b_scale: Tensor, b_zero: Tensor, scale: Tensor, zero: Tensor
) -> Tensor:
    factor = _per_row(a_scale).astype(np.float32) * _per_column(b_scale).astype(np.float32) / scale.astype(np.float32)
    total = integer_matmul(a, b, a_zero, b_zero)
    return _saturated(total.astype(np.float32) * _per_column(factor), _per_column(zero))


@operator("ConvInteger")
def integer_conv(
    x: Tensor,
    w: Tensor,
    x_zero: Tensor | None = None,
    w_zero: Tensor | None = None,
    *,
    auto_pad: str = "NOTSET",
    group: int = 1,
    dilations: Ints | None = None,
    strides: Ints | None = None,
    pads: Ints | None = None,
    kernel_shape: Ints | None = None,
) -> Tensor:
    window = Window.of(w.shape[2:], strides, dilations, pads).over(x.shape[2:], auto_pad)
    w_zero = _or_zero(w_zero, w)
    zeros = _or_zero(x_zero, x).reshape(()), w_zero.reshape(()) if w_zero.size == 1 else along(w_zero, 0, w.ndim - 1)
    return nn.integer_conv(x, w, *zeros, groups=group, **window.options)


@operator("QLinearConv")
def quantized_conv(
    x: Tensor,
    x_scale: Tensor,
    x_zero: Tensor,
    w: Tensor,
    w_scale: Tensor,
    w_zero: Tensor,
    scale: Tensor,
    zero: Tensor,
    bias: Tensor | None = None,
    **options: Any,
) -> Tensor:
    total = integer_conv(x, w, x_zero, w_zero, **options)
    if bias is not None:
        total = total + along(bias, 1, x.ndim)
    return _saturated(total.astype(np.float32) * _spread(x_scale * w_scale / scale, total, 1), zero.reshape(()))
