"""Batch normalisation: each feature is shifted and scaled by statistics taken over all the other axes.

The three expansions here are what the pass `expand-batch-norm` puts in place of the nodes.
"""

from __future__ import annotations

import math

import numpy as np

from passlab.core.composite import composite
from passlab.core.op import require
from passlab.core.ops import moments, reduce
from passlab.core.types import Shape
from passlab.nn.arguments import Tensor, along, axis_of, operands, working


def _other_axes(x: Tensor, feature_index: int) -> Shape:
    return tuple(axis for axis in range(x.ndim) if axis != feature_index)


@composite(name="batch_norm_inference")
def _inference(
    x: Tensor, scale: Tensor, offset: Tensor, mean: Tensor, variance: Tensor, *, epsilon: float, feature_index: int
) -> Tensor:
    """(x - mean) / sqrt(variance + epsilon) * scale + offset, with one of each for every feature."""
    wide = working(x)
    scale, offset, mean, variance = (along(each, feature_index, wide) for each in (scale, offset, mean, variance))
    # Subtract first: x * factor - mean * factor would cancel where the mean dwarfs the spread.
    return ((wide - mean) * (scale / np.sqrt(variance + epsilon)) + offset).astype(x.dtype)


@composite(name="batch_norm_training")
def _training(x: Tensor, scale: Tensor, offset: Tensor, *, epsilon: float, feature_index: int) -> tuple[Tensor, ...]:
    """Batch norm by the batch's own mean and variance. Gives the output and those two."""
    wide = working(x)
    mean, variance = moments(wide, _other_axes(x, feature_index))
    output = _inference(x, scale, offset, mean, variance, epsilon=epsilon, feature_index=feature_index)
    return output, mean.astype(x.dtype), variance.astype(x.dtype)


@composite(name="batch_norm_grad")
def _grad(
    x: Tensor, scale: Tensor, mean: Tensor, variance: Tensor, grad: Tensor, *, epsilon: float, feature_index: int
) -> tuple[Tensor, ...]:
    """The gradients of batch norm in training for x, scale and offset, given that of its output."""
    require(grad.shape == x.shape, f"the output's gradient is {grad.type}, but must have the shape of x")
    wide, axes = working(x), _other_axes(x, feature_index)
    count = math.prod(x.shape[axis] for axis in axes)
    scale, mean, variance = (along(each, feature_index, wide) for each in (scale, mean, variance))
    grad, inverse = grad.astype(wide.dtype), 1 / np.sqrt(variance + epsilon)
    normal = (wide - mean) * inverse
    for_offset, for_scale = reduce(grad, None, "add", axes), reduce(grad * normal, None, "add", axes)
    # Moving one element also moves the mean and the variance, and through them every other output.
    through_mean, through_variance = (along(each / count, feature_index, wide) for each in (for_offset, for_scale))
    for_x = (grad - through_mean - normal * through_variance) * (scale * inverse)
    return tuple(each.astype(x.dtype) for each in (for_x, for_scale, for_offset))


@operands("x", "scale", "offset")
def batch_norm_training(
    x: Tensor, scale: Tensor, offset: Tensor, *, epsilon: float = 1e-5, feature_index: int = 1
) -> tuple[Tensor, Tensor, Tensor]:
    """The output, and the batch's mean and (biased) variance."""
    return _training(x, scale, offset, epsilon=float(epsilon), feature_index=axis_of(x, feature_index))


@operands("x", "scale", "offset", "mean", "variance")
def batch_norm_inference(
    x: Tensor,
    scale: Tensor,
    offset: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    feature_index: int = 1,
) -> Tensor:
    """The output for a given mean and variance."""
    feature_index = axis_of(x, feature_index)
    return _inference(x, scale, offset, mean, variance, epsilon=float(epsilon), feature_index=feature_index)


@operands("x", "scale", "mean", "variance", "grad")
def batch_norm_grad(
    x: Tensor,
    scale: Tensor,
    mean: Tensor,
    variance: Tensor,
    grad: Tensor,
    *,
    epsilon: float = 1e-5,
    feature_index: int = 1,
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients for x, scale and offset, from `batch_norm_training`'s statistics and its output's gradient."""
    return _grad(x, scale, mean, variance, grad, epsilon=float(epsilon), feature_index=axis_of(x, feature_index))
