"""Operators that rearrange elements without computing."""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from passlab.frontends.onnx.operators.arithmetic import same_dtype
from passlab.frontends.onnx.operators.table import Ints, Tensor, choose, one_of, operator, part, positions


@operator("Identity")
def identity(x: Any) -> Any:
    return x


@operator("Reshape", folds=True)
def reshape(data: Tensor, shape: Ints, *, allowzero: int = 0) -> Tensor:
    return data.reshape([data.shape[axis] if size == 0 and not allowzero else size for axis, size in enumerate(shape)])


@operator("Flatten", folds=True)
def flatten(x: Tensor, *, axis: int = 1) -> Tensor:
    axis = axis if axis == x.ndim else normalize_axis_index(axis, x.ndim)
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


@operator("Squeeze", folds=True)
def squeeze(data: Tensor, axes: Ints | None = None) -> Tensor:
    return np.squeeze(data, None if axes is None else tuple(axes))


@operator("Unsqueeze", folds=True)
def unsqueeze(data: Tensor, axes: Ints) -> Tensor:
    return np.expand_dims(data, tuple(axes))


@operator("Transpose", folds=True)
def transpose(data: Tensor, *, perm: Ints | None = None) -> Tensor:
    return np.transpose(data, perm)


@operator("Expand", folds=True)
def expand(x: Tensor, shape: Ints) -> Tensor:
    return np.broadcast_to(x, np.broadcast_shapes(x.shape, tuple(shape)))


@operator("Tile")
def tile(x: Tensor, repeats: Ints) -> Tensor:
    if len(repeats) != x.ndim:
        raise ValueError(f"it has {len(repeats)} repeats for {x.ndim} axes")
    return np.tile(x, repeats)


@operator("Concat", folds=True)
def concat(*xs: Tensor, axis: int) -> Tensor:
    # Exporters write an empty input with any rank, and runtimes accept that.
    return np.concatenate([x for x in same_dtype(*xs) if x.size] or xs, axis)


@operator("Split", folds=True)
def split(
    x: Tensor, split: Ints | None = None, *, axis: int = 0, num_outputs: int = 0, outputs: int
) -> tuple[Tensor, ...]:
    length, count = x.shape[axis], num_outputs or outputs
    if split and (sum(split) != length or min(split) < 0):
        raise ValueError(f"the parts {split} do not add up to {length}")
    edges = itertools.accumulate(split or [-(-length // count)] * count, initial=0)
    return tuple(part(x, axis, start, stop) for start, stop in itertools.pairwise(edges))


@operator("Slice", folds=True)
def take_slice(data: Tensor, starts: Ints, ends: Ints, axes: Ints | None = None, steps: Ints | None = None) -> Tensor:
    index = [slice(None)] * data.ndim
    axes, steps = axes or list(range(len(starts))), steps or [1] * len(starts)
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        # Going backwards from before the start, Python takes nothing and ONNX takes the first element.
        index[axis] = slice(max(start, -data.shape[axis]), end, step)
    return data[tuple(index)]


@operator("Pad")
def pad(
    data: Tensor, pads: Ints, value: Tensor | None = None, axes: Ints | None = None, *, mode: str = "constant"
) -> Tensor:
    one_of("mode", mode, "constant", "reflect", "edge", "wrap")
    chosen = range(data.ndim) if axes is None else axes
    widths = [(0, 0)] * data.ndim
    for axis, low, high in zip(chosen, pads[: len(chosen)], pads[len(chosen) :], strict=True):
        widths[axis] = low, high
    if value is None or isinstance(value, float):  # before opset 11 it is an attribute
        value = data.dtype.type(value or 0)
    fill = value.reshape(()) if value.size else data.dtype.type(0)
    return pad_or_crop(data, widths, mode, fill)


def pad_or_crop(x: Tensor, widths: list[tuple[int, int]], mode: Any = "constant", fill: Tensor = 0) -> Tensor:
    """`np.pad`, where a negative width removes elements. What the other modes repeat is what remains."""
    kept = tuple(slice(max(-low, 0), min(high, 0) or None) for low, high in widths)
    added = [(max(low, 0), max(high, 0)) for low, high in widths]
    if not any(map(any, added)):
        return x[kept]
    if mode == "constant":
        return np.pad(x, added, constant_values=fill)[kept]
    return np.pad(x[kept], added, mode)


@operator("Trilu", folds=True)
def triangle(x: Tensor, k: Tensor = 0, *, upper: int = 1) -> Tensor:
    diagonal = positions(x.shape, -1) - positions(x.shape, -2)
    return np.where(diagonal >= k if upper else diagonal <= k, x, x.dtype.type(0))


# Where the two block axes and the channel axis go, in [batch, channel, height, block, width, block].
_DEPTH_ORDERS = {"DCR": (0, 3, 5, 1, 2, 4), "CRD": (0, 1, 3, 5, 2, 4)}


@operator("SpaceToDepth")
def space_to_depth(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    batch, channels, height, width = x.shape
    blocks = x.reshape(batch, channels, height // blocksize, blocksize, width // blocksize, blocksize)
    deep = blocks.transpose(choose("mode", mode, _DEPTH_ORDERS))
    return deep.reshape(batch, channels * blocksize**2, *deep.shape[-2:])


@operator("DepthToSpace")
def depth_to_space(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    batch, depth, height, width = x.shape
    order, channels = choose("mode", mode, _DEPTH_ORDERS), depth // blocksize**2
    sizes = batch, channels, height, blocksize, width, blocksize
    blocks = x.reshape([sizes[axis] for axis in order]).transpose(np.argsort(order).tolist())
    return blocks.reshape(batch, channels, height * blocksize, width * blocksize)
