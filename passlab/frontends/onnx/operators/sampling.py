"""Operators that read an image between its pixels, at places that are data."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from passlab.frontends.onnx.operators.convolution import window_positions
from passlab.frontends.onnx.operators.resize import cubic_weight, linear_weight
from passlab.frontends.onnx.operators.table import Ints, Tensor, along, choose, is_integer, one_of, operator, positions
from passlab.frontends.onnx.operators.window import Window

if TYPE_CHECKING:
    from passlab.frontends.onnx.scope import Scope

Tap = tuple[Tensor, Tensor]  # a whole position, as a float, and its weight


def _taps(at: Tensor, mode: str = "linear") -> list[Tap]:
    if mode == "nearest":
        return [(np.rint(at), np.ones_like(at))]
    weight, radius = (cubic_weight, 2) if mode == "cubic" else (linear_weight, 1)
    below = np.floor(at)
    return [(below + step, weight(np.absolute(at - below - step))) for step in range(1 - radius, radius + 1)]


def _terms(planes: Tensor, which: Tensor, axes: Sequence[list[Tap]]) -> Iterator[Tensor]:
    """Each corner's weighted pixel from `planes[which, ..., channel]`. Outside the image it is zero."""
    for corner in itertools.product(*axes):
        inside, index = [], []
        for (at, _), length in zip(corner, planes.shape[1:-1], strict=True):
            inside.append((at >= 0) & (at < length))
            index.append(np.where(inside[-1], at, 0).astype(np.int64))
        weight = functools.reduce(np.multiply, (weight for _, weight in corner))
        is_inside = functools.reduce(np.logical_and, inside)
        yield np.where(is_inside[..., None], planes[which, *index] * weight[..., None], 0)


def _reflect(at: Tensor, low: float, high: float) -> Tensor:
    span = high - low
    return high - np.absolute(np.remainder(at - low, 2 * span) - span) if span else np.zeros_like(at)


@operator("GridSample", wide=True)
def grid_sample(
    x: Tensor, grid: Tensor, *, align_corners: int = 0, mode: str = "linear", padding_mode: str = "zeros"
) -> Tensor:
    one_of("mode", mode := mode.removeprefix("bi"), "nearest", "linear", "cubic")
    margin = 0 if align_corners else 0.5
    paddings: dict[str, Callable[[Tensor, int], Tensor]] = {
        "zeros": lambda at, last: at,
        "border": lambda at, last: np.clip(at, 0, last),
        "reflection": lambda at, last: np.clip(_reflect(at, -margin, last + margin), 0, last),
    }
    confine = choose("padding_mode", padding_mode, paddings)
    image = np.moveaxis(x, 1, -1).astype(np.float64 if is_integer(x) else x.dtype)
    axes = []
    for axis, length in enumerate(x.shape[2:]):  # the grid lists the last axis first
        at = (grid[..., -1 - axis].astype(image.dtype) + 1) / 2 * (length - 1 + 2 * margin) - margin
        centre = at if mode == "cubic" else confine(at, length - 1)
        axes.append([(confine(tap, length - 1), weight) for tap, weight in _taps(centre, mode)])
    total = functools.reduce(np.add, _terms(image, positions(grid.shape[:-1], 0), axes))
    return np.moveaxis(total, -1, 1).astype(x.dtype)


@operator("RoiAlign", wide=True)
def roi_align(
    x: Tensor,
    rois: Tensor,
    images: Tensor,
    *,
    output_height: int = 1,
    output_width: int = 1,
    mode: str = "avg",
    coordinate_transformation_mode: str = "",
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
    opset: int,
    scope: Scope,
) -> Tensor:
    """Pool a grid of samples in each bin of each box. The work is [box, row, column, sample, sample, channel]."""
    one_of("mode", mode, "avg", "max")
    transformation = coordinate_transformation_mode or ("half_pixel" if opset >= 16 else "output_half_pixel")
    shift = choose("coordinate_transformation_mode", transformation, {"half_pixel": 0.5, "output_half_pixel": 0})
    corners = rois * spatial_scale - shift
    axes, used = [], []
    for axis, bins in enumerate((output_height, output_width)):
        start, end, length = along(corners[:, 1 - axis], 0, 5), along(corners[:, 3 - axis], 0, 5), x.shape[2 + axis]
        size = (end - start if shift else np.maximum(end - start, 1)) / bins
        count = np.full_like(size, sampling_ratio) if sampling_ratio > 0 else np.ceil(size)
        most = sampling_ratio if sampling_ratio > 0 else int(scope.builder.known(np.max(count, initial=1)))
        row, sample = (along(np.arange(n, dtype=x.dtype), axis + at, 5) for n, at in ((bins, 1), (most, 3)))
        at = start + row * size + (sample + 0.5) * size / count
        # A sample up to one pixel outside the image takes the edge's value. Any other is sent far enough to miss.
        axes.append(_taps(np.where((at >= -1) & (at <= length), np.clip(at, 0, length - 1), -2)))
        used.append(sample < count)
    live = (used[0] & used[1])[..., None]
    count = live.sum(axis=(3, 4))
    terms = _terms(np.moveaxis(x, 1, -1), along(images, 0, 5), axes)
    if mode == "max":
        pooled = np.where(count > 0, np.where(live, functools.reduce(np.maximum, terms), -np.inf).max(axis=(3, 4)), 0)
    else:
        total = np.where(live, functools.reduce(np.add, terms), 0).sum(axis=(3, 4))
        pooled = total / np.maximum(count, 1).astype(x.dtype)
    return np.moveaxis(pooled, -1, 1)


@operator("DeformConv", wide=True)
def deformable_conv(
    x: Tensor,
    w: Tensor,
    offset: Tensor,
    bias: Tensor | None = None,
    mask: Tensor | None = None,
    *,
    offset_group: int = 1,
    pads: Ints | None = None,
    group: int = 1,
    dilations: Ints | None = None,
    kernel_shape: Ints | None = None,
    strides: Ints | None = None,
) -> Tensor:
    """Sample the input at each displaced tap, and multiply the samples by the weights as a matrix."""
    window = Window.of(w.shape[2:], strides, dilations, pads)
    batch, counts, taps = x.shape[0], window.counts(x.shape[2:]), math.prod(window.sizes)
    planes = np.moveaxis(x.reshape(batch * offset_group, -1, *x.shape[2:]), 1, -1)
    shifts = offset.reshape(batch * offset_group, taps, len(counts), -1)
    axes = [
        _taps(shifts[:, :, axis] + (at - low).reshape(taps, -1).astype(x.dtype))
        for axis, (at, (low, _)) in enumerate(zip(window_positions(window, counts), window.pads, strict=True))
    ]
    samples = functools.reduce(np.add, _terms(planes, np.arange(batch * offset_group)[:, None, None], axes))
    if mask is not None:
        samples = samples * mask.reshape(*samples.shape[:-1], 1)
    columns = np.moveaxis(samples, -1, 1).reshape(batch, group, -1, math.prod(counts))
    result = (w.reshape(group, w.shape[0] // group, -1) @ columns).reshape(batch, w.shape[0], *counts)
    return result if bias is None else result + along(bias, 1, x.ndim)
