"""Random numbers. A node with a `seed` attribute draws the same ones at each call, and any other draws new ones."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from passlab import nn
from passlab.core.numerics import accumulator_dtype
from passlab.frontends.onnx.operators.table import Ints, Tensor, operator
from passlab.frontends.onnx.tensors import dtype_of


def _key(seed: float | None) -> int | None:
    """ONNX's seeds are floats."""
    return None if seed is None else int(np.float32(seed).view(np.uint32))


def _fractions(shape: Sequence[int], dtype: Any, seed: float | None) -> Tensor:
    return nn.random_uniform(shape, accumulator_dtype(np.dtype(dtype)), seed=_key(seed))


@operator("RandomUniform")
def random_uniform(
    *, shape: Ints, dtype: int = 1, low: float = 0.0, high: float = 1.0, seed: float | None = None
) -> Tensor:
    return nn.random_uniform(shape, dtype_of(dtype), low=low, high=high, seed=_key(seed))


@operator("RandomUniformLike")
def random_uniform_like(
    x: Any, *, dtype: int = 0, low: float = 0.0, high: float = 1.0, seed: float | None = None
) -> Tensor:
    return nn.random_uniform(x.shape, dtype_of(dtype) if dtype else x.dtype, low=low, high=high, seed=_key(seed))


@operator("RandomNormal")
def random_normal(
    *, shape: Ints, dtype: int = 1, mean: float = 0.0, scale: float = 1.0, seed: float | None = None
) -> Tensor:
    return nn.random_normal(shape, dtype_of(dtype), mean=mean, std=scale, seed=_key(seed))


@operator("RandomNormalLike")
def random_normal_like(
    x: Any, *, dtype: int = 0, mean: float = 0.0, scale: float = 1.0, seed: float | None = None
) -> Tensor:
    return nn.random_normal(x.shape, dtype_of(dtype) if dtype else x.dtype, mean=mean, std=scale, seed=_key(seed))


@operator("Bernoulli")
def bernoulli(chance: Tensor, *, dtype: int = 0, seed: float | None = None) -> Tensor:
    return (_fractions(chance.shape, chance.dtype, seed) < chance).astype(dtype_of(dtype) if dtype else chance.dtype)


@operator("Multinomial", wide=True)
def multinomial(logits: Tensor, *, dtype: int = 6, sample_size: int = 1, seed: float | None = None) -> Tensor:
    """A sample's class is the number of cumulative probabilities that its draw has passed."""
    limits = np.cumsum(nn.softmax(logits, axis=1), axis=1)[:, None, :-1]
    draws = _fractions((logits.shape[0], sample_size, 1), logits.dtype, seed)
    return (draws >= limits).sum(axis=2).astype(dtype_of(dtype))


@operator("Dropout")
def dropout(
    data: Tensor, ratio: float = 0.5, training_mode: int = 0, *, seed: int | None = None, opset: int
) -> tuple[Tensor, Tensor]:
    mask_dtype = bool if opset >= 10 else data.dtype
    if not training_mode or ratio == 0:
        return data, np.broadcast_to(np.ones((), mask_dtype), data.shape)
    mask = _fractions(data.shape, np.float32, seed) >= ratio
    return data * mask.astype(data.dtype) * data.dtype.type(1 / (1 - ratio)), mask
