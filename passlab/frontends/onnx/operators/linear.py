"""Matrix products and determinants."""

from __future__ import annotations

import numpy as np

from passlab.frontends.onnx.operators.arithmetic import same_dtype
from passlab.frontends.onnx.operators.table import Tensor, is_integer, operator


@operator("MatMul")
def matmul(a: Tensor, b: Tensor) -> Tensor:
    return np.matmul(*same_dtype(a, b)).astype(a.dtype)  # NumPy gives float32 for bfloat16


@operator("Gemm", wide=True)
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    product = matmul(np.swapaxes(a, -1, -2) if transA else a, np.swapaxes(b, -1, -2) if transB else b)
    result = _scaled(product, alpha)
    if c is not None and beta != 0:
        result = result + np.broadcast_to(_scaled(c, beta), result.shape)
    return result.astype(a.dtype)


def _scaled(x: Tensor, factor: float) -> Tensor:
    return x if factor == 1 else x * (int(factor) if is_integer(x) and factor.is_integer() else factor)


@operator("Einsum")
def einsum(*xs: Tensor, equation: str) -> Tensor:
    return np.einsum(equation.replace(" ", ""), *same_dtype(*xs)).astype(xs[0].dtype)


@operator("Det", wide=True)
def determinant(x: Tensor) -> Tensor:
    """Gaussian elimination: bring the largest entry of the first column to the top, and clear the rest."""
    if x.shape[-1] != x.shape[-2]:
        raise ValueError(f"its matrices must be square, but are {x.shape[-2]} by {x.shape[-1]}")
    result = np.ones(x.shape[:-2], x.dtype)
    while size := x.shape[-1]:
        best = np.argmax(np.absolute(x[..., :1]), axis=-2, keepdims=True)
        top = np.take_along_axis(x, best, axis=-2)
        rest = np.where(best == np.arange(size)[:, None], x[..., :1, :], x)[..., 1:, :]
        pivot = top[..., :1]
        result = result * np.where(best == 0, pivot, -pivot)[..., 0, 0]
        x = rest[..., 1:] - rest[..., :1] / np.where(pivot == 0, 1, pivot) * top[..., 1:]
    return result
