"""Normalisation within one example: over some of its axes, or over neighbouring channels."""

from __future__ import annotations

import math

import numpy as np

from passlab.core import ops
from passlab.core.composite import composite
from passlab.core.op import require
from passlab.core.ops.checks import check_axis
from passlab.core.ops.reduction import reduce_keeping_axes
from passlab.core.types import Shape
from passlab.nn.arguments import Ints, Tensor, axes_of, axis_of, operands, whole_number, working


def _fitted(parameter: Tensor, x: Tensor) -> Tensor:
    return ops.broadcast(parameter.astype(x.dtype), x.shape)


def _or_neutral(parameter: Tensor | None, neutral: float, x: Tensor) -> Tensor:
    """A missing scale or offset is one that changes nothing, which `simplify` removes."""
    return ops.constant(neutral, x.dtype) if parameter is None else parameter


@operands("x")
def moments(x: Tensor, axes: Ints, *, keepdims: bool = False) -> tuple[Tensor, Tensor]:
    """The mean and the (biased) variance over the axes, in one trip through memory."""
    axes = axes_of(x, axes)
    mean, variance = ops.moments(x, axes)
    shape = ops.keepdims_shape(x.shape, axes) if keepdims else mean.shape
    return ops.reshape(mean, shape), ops.reshape(variance, shape)


@composite(name="layer_norm")
def _layer_norm(x: Tensor, scale: Tensor, offset: Tensor, *, axes: Shape, epsilon: float) -> Tensor:
    """(x - mean) / sqrt(variance + epsilon) * scale + offset, with the statistics taken over `axes`."""
    wide = working(x)
    mean, variance = moments(wide, axes, keepdims=True)
    normal = (wide - mean) * (1 / np.sqrt(variance + epsilon))
    return (normal * _fitted(scale, wide) + _fitted(offset, wide)).astype(x.dtype)


@operands("x", "scale", "offset")
def layer_norm(
    x: Tensor, scale: Tensor | None = None, offset: Tensor | None = None, *, axes: Ints = -1, epsilon: float = 1e-5
) -> Tensor:
    """Gives `x` a mean of 0 and a variance of 1 over the axes. Then the scale and the offset broadcast against it."""
    scale, offset = _or_neutral(scale, 1.0, x), _or_neutral(offset, -0.0, x)
    return _layer_norm(x, scale, offset, axes=axes_of(x, axes), epsilon=float(epsilon))


@composite(name="rms_norm")
def _rms_norm(x: Tensor, scale: Tensor, *, axes: Shape, epsilon: float) -> Tensor:
    """x / sqrt(mean(x * x) + epsilon) * scale, with the mean taken over `axes`."""
    wide = working(x)
    mean_square = reduce_keeping_axes(wide * wide, "add", axes) / math.prod(x.shape[axis] for axis in axes)
    return (wide * (1 / np.sqrt(mean_square + epsilon)) * _fitted(scale, wide)).astype(x.dtype)


@operands("x", "scale")
def rms_norm(x: Tensor, scale: Tensor | None = None, *, axes: Ints = -1, epsilon: float = 1e-5) -> Tensor:
    """Gives `x` a root mean square of 1 over the axes. Then the scale broadcasts against it."""
    return _rms_norm(x, _or_neutral(scale, 1.0, x), axes=axes_of(x, axes), epsilon=float(epsilon))


@composite(name="lrn_scale")
def _lrn_scale(x: Tensor, *, size: int, alpha: float, k: float, axis: int) -> Tensor:
    """k + alpha / size * the sum of x * x over a window of `size` channels."""
    check_axis(axis, x.ndim)
    require(size > 0, f"the window must have at least one channel, not {size}")

    def on_channels(amount: int, otherwise: int) -> list[int]:
        return [amount if each == axis else otherwise for each in range(x.ndim)]

    wide = working(x)
    padded = ops.pad(wide, 0, on_channels((size - 1) // 2, 0), on_channels(size // 2, 0))
    neighbours = ops.windows(padded, on_channels(size, 1))
    sums = ops.reduce(neighbours * neighbours, None, "add", range(x.ndim, 2 * x.ndim))
    return (sums * (alpha / size) + k).astype(x.dtype)


@composite(name="lrn")
def _lrn(x: Tensor, *, size: int, alpha: float, beta: float, k: float, axis: int) -> Tensor:
    """Local response normalisation: x / lrn_scale(x) ** beta."""
    wide = working(x)
    return (wide / _lrn_scale(wide, size=size, alpha=alpha, k=k, axis=axis) ** beta).astype(x.dtype)


def _window_size(half_window: int, size: int | None) -> int:
    return 2 * whole_number("half_window", half_window) + 1 if size is None else whole_number("size", size)


@operands("x")
def lrn(
    x: Tensor,
    half_window: int = 2,
    *,
    alpha: float = 1e-4,
    beta: float = 0.75,
    k: float = 1.0,
    axis: int = 1,
    size: int | None = None,
) -> Tensor:
    """x / lrn_scale(x) ** beta. A `size` states the whole window, whose longer half comes after the channel."""
    size = _window_size(half_window, size)
    return _lrn(x, size=size, alpha=float(alpha), beta=float(beta), k=float(k), axis=axis_of(x, axis))


@operands("x")
def lrn_scale(
    x: Tensor, half_window: int = 2, *, alpha: float = 1e-4, k: float = 1.0, axis: int = 1, size: int | None = None
) -> Tensor:
    """k + alpha * the mean of x * x over each channel and `half_window` more on each side. Missing ones count as 0."""
    return _lrn_scale(x, size=_window_size(half_window, size), alpha=float(alpha), k=float(k), axis=axis_of(x, axis))
