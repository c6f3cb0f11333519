"""The operators of the domain com.microsoft that ONNX Runtime's quantiser puts into int8 models.

All but QGemm are a float operator between a dequantisation and a quantisation.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from passlab.frontends.onnx.operators import activation, pooling
from passlab.frontends.onnx.operators.quantization import dequantize, integer_matmul, quantize
from passlab.frontends.onnx.operators.table import Tensor, operator


def _like(x: Tensor, real: Tensor, scale: Tensor, zero: Tensor | None) -> Tensor:
    return quantize(real, scale, np.zeros((), x.dtype) if zero is None else zero)


def _unary(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def apply(
        x: Tensor,
        x_scale: Tensor,
        x_zero: Tensor | None = None,
        scale: Tensor | None = None,
        zero: Tensor | None = None,
        *,
        channels_last: int = 0,
        **options: Any,
    ) -> Tensor:
        real = dequantize(x, x_scale, x_zero)
        if channels_last:
            return _like(x, np.moveaxis(function(np.moveaxis(real, -1, 1), **options), 1, -1), scale, zero)
        return _like(x, function(real, **options), scale, zero)

    return apply


def _binary(ufunc: np.ufunc) -> Callable[..., Tensor]:
    def apply(
        a: Tensor,
        a_scale: Tensor,
        a_zero: Tensor | None = None,
        b: Tensor | None = None,
        b_scale: Tensor | None = None,
        b_zero: Tensor | None = None,
        scale: Tensor | None = None,
        zero: Tensor | None = None,
    ) -> Tensor:
        return _like(a, ufunc(dequantize(a, a_scale, a_zero), dequantize(b, b_scale, b_zero)), scale, zero)

    return apply


operator("com.microsoft.QLinearAdd")(_binary(np.add))
operator("com.microsoft.QLinearMul")(_binary(np.multiply))
operator("com.microsoft.QLinearSigmoid")(_unary(activation.sigmoid))
operator("com.microsoft.QLinearSoftmax")(_unary(activation.softmax))
operator("com.microsoft.QLinearLeakyRelu")(_unary(activation.leaky_relu))
operator("com.microsoft.QLinearAveragePool")(_unary(pooling.average_pool))
operator("com.microsoft.QLinearGlobalAveragePool")(_unary(pooling.global_average_pool))


@operator("com.microsoft.QLinearConcat")
def concat(scale: Tensor, zero: Tensor, *triples: Tensor, axis: int) -> Tensor:
    parts = [dequantize(*triples[at : at + 3]) for at in range(0, len(triples), 3)]
    return quantize(np.concatenate(parts, axis), scale, zero)


@operator("com.microsoft.QLinearWhere")
def where(condition: Tensor, *grids: Tensor) -> Tensor:
    """After the condition come two tensors, each with its scale and zero point, and then those of the result."""
    return quantize(np.where(condition, dequantize(*grids[:3]), dequantize(*grids[3:6])), *grids[6:])


@operator("com.microsoft.QGemm")
def gemm(
    a: Tensor,
    a_scale: Tensor,
    a_zero: Tensor,
    b: Tensor,
    b_scale: Tensor,
    b_zero: Tensor,
    bias: Tensor | None = None,
    scale: Tensor | None = None,
    zero: Tensor | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    total = integer_matmul(a.T if transA else a, b.T if transB else b, a_zero, b_zero)
    real = (total if bias is None else total + bias).astype(np.float32) * (alpha * a_scale * b_scale)
    return real if scale is None else _like(a, real, scale, zero)
