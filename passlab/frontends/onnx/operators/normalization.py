"""Normalisations. ONNX's own bodies for these take the variance as E[x^2] - E[x]^2, which a large mean ruins."""

from __future__ import annotations

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from passlab import nn
from passlab.core.numerics import accumulator_dtype
from passlab.frontends.onnx.operators.table import Ints, Tensor, along, operator
from passlab.frontends.onnx.tensors import dtype_of


def _widened(x: Tensor) -> Tensor:
    return x.astype(accumulator_dtype(x.dtype))


def _from(axis: int, x: Tensor) -> tuple[int, ...]:
    return tuple(range(normalize_axis_index(axis, x.ndim), x.ndim))


@operator("BatchNormalization")
def batch_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
    spatial: int = 1,
    outputs: int,
) -> Tensor:
    """The input, the scale and bias, and the statistics may each have a type of their own."""
    # Without `spatial`, every position has statistics of its own, like a channel.
    data = _widened(x if spatial and x.ndim > 1 else x.reshape(x.shape[0], -1))

    def normalized(*statistics: Tensor) -> Tensor:
        vectors = (each.reshape(-1).astype(data.dtype) for each in (scale, bias, *statistics))
        return nn.batch_norm_inference(data, *vectors, epsilon=epsilon).reshape(x.shape).astype(x.dtype)

    def running(old: Tensor, new: Tensor) -> Tensor:
        return (_widened(old) * momentum + new * (1 - momentum)).astype(old.dtype)

    if not training_mode and outputs == 1:
        return normalized(mean, variance)
    found = nn.moments(data, (0, *range(2, data.ndim)))
    return normalized(*found), *map(running, (mean, variance), found)


@operator("LayerNormalization")
def layer_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
    outputs: int,
) -> Tensor:
    result = nn.layer_norm(x, scale, bias, axes=_from(axis, x), epsilon=epsilon)
    if outputs == 1:
        return result
    mean, variance = nn.moments(_widened(x), _from(axis, x), keepdims=True)
    return result, *(each.astype(dtype_of(stash_type)) for each in (mean, 1 / np.sqrt(variance + epsilon)))


@operator("RMSNormalization", "SimplifiedLayerNormalization")
def rms_norm(x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1) -> Tensor:
    return nn.rms_norm(x, scale, axes=_from(axis, x), epsilon=epsilon).astype(scale.dtype)


@operator("InstanceNormalization", wide=True)
def instance_norm(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5) -> Tensor:
    return nn.layer_norm(x, along(scale, 1, x.ndim), along(bias, 1, x.ndim), axes=_from(2, x), epsilon=epsilon)


@operator("GroupNormalization", wide=True)
def group_norm(
    x: Tensor, scale: Tensor, bias: Tensor, *, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    """The scale and bias have an element for each channel, or in opset 18 for each group."""
    groups = x.reshape(x.shape[0], num_groups, x.shape[1] // num_groups, -1)
    scale, bias = scale.reshape(num_groups, -1, 1), bias.reshape(num_groups, -1, 1)
    return nn.layer_norm(groups, scale, bias, axes=(2, 3), epsilon=epsilon).reshape(x.shape)


@operator("MeanVarianceNormalization", wide=True)
def standardize(x: Tensor, *, axes: Ints | None = None, epsilon: float = 1e-9) -> Tensor:
    mean, variance = nn.moments(x, (0, 2, 3) if axes is None else tuple(axes or range(x.ndim)), keepdims=True)
    return (x - mean) / (np.sqrt(variance) + epsilon)


@operator("LpNormalization", wide=True)
def unit_norm(x: Tensor, *, axis: int = -1, p: int = 2) -> Tensor:
    # Scaled by the largest element first, so that the powers neither overflow nor vanish.
    peak = np.max(np.absolute(x), axis=axis, keepdims=True, initial=0)
    scaled = x / np.where((peak > 0) & np.isfinite(peak), peak, 1)
    norm = (np.absolute(scaled) ** p).sum(axis=axis, keepdims=True) ** (1 / p)
    return scaled / np.where(norm == 0, 1, norm)


@operator("LRN", wide=True)
def local_response_norm(x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0) -> Tensor:
    return nn.lrn(x, size=size, alpha=alpha, beta=beta, k=bias)
