"""Ops that move elements and compute nothing. Each builder gives back its operand where there is nothing to do."""

from __future__ import annotations

import builtins
import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from passlab.core.composite import as_value
from passlab.core.graph import constant, emit
from passlab.core.op import define, require
from passlab.core.ops.checks import check_axis, check_dtype, check_ints, check_same_elements, check_scalar_of
from passlab.core.types import DType, Shape, Type, tensor

if TYPE_CHECKING:
    from passlab.core.value import Value


def ints(values: Iterable[Any]) -> tuple[int, ...]:
    """As an attribute: a tuple of Python ints."""
    return tuple(map(int, values))


def scalar_for(x: Value, scalar: Any) -> Value:
    """A traced value as it is, and a number as a constant of `x`'s dtype."""
    return as_value(scalar) if hasattr(scalar, "producer") else constant(scalar, x.dtype)


def _iota_type(*, shape: Shape, axis: int, dtype: DType) -> Type:
    check_ints("shape", shape)
    check_axis(axis, len(shape))
    check_dtype(dtype)
    require(dtype.kind != "b", "it cannot count in bool")
    return tensor(dtype, shape)


def _iota(*, shape: Shape, axis: int, dtype: DType) -> np.ndarray:
    counts = np.arange(shape[axis]).astype(dtype)
    return np.broadcast_to(counts.reshape(shape[axis], *[1] * (len(shape) - axis - 1)), shape)


define("iota", _iota_type, _iota, doc="Each element is its own position along `axis`.")


def iota(shape: Iterable[int], axis: int = 0, dtype: Any = np.int64) -> Value:
    return emit("iota", shape=ints(shape), axis=int(axis), dtype=np.dtype(dtype))


def _reshape_type(x: Type, *, shape: Shape) -> Type:
    check_ints("shape", shape)
    require(math.prod(shape) == x.size, f"{x.size} elements do not fill the shape {shape}")
    return x.with_shape(shape)


define("reshape", _reshape_type, lambda x, *, shape: x.reshape(shape), doc="The same elements, in row-major order.")


def reshape(x: Value, shape: Iterable[int]) -> Value:
    x, shape = as_value(x), ints(shape)
    return x if shape == x.shape else emit("reshape", x, shape=shape)


def _transpose_type(x: Type, *, permutation: Shape) -> Type:
    check_ints("permutation", permutation, x.ndim)
    require(sorted(permutation) == list(range(x.ndim)), f"{permutation} does not name each axis once")
    return x.with_shape(x.shape[axis] for axis in permutation)


define(
    "transpose",
    _transpose_type,
    lambda x, *, permutation: x.transpose(permutation),
    doc="Axis k of the result is axis `permutation[k]` of the operand.",
)


def transpose(x: Value, permutation: Iterable[int]) -> Value:
    x, permutation = as_value(x), ints(permutation)
    return x if permutation == tuple(range(len(x.shape))) else emit("transpose", x, permutation=permutation)


def _broadcast_type(x: Type, *, shape: Shape) -> Type:
    check_ints("shape", shape)
    fits = all(size in (1, wanted) for size, wanted in zip(x.shape[::-1], shape[::-1], strict=False))
    require(fits and x.ndim <= len(shape), f"it does not broadcast to {shape}")
    return x.with_shape(shape)


define(
    "broadcast",
    _broadcast_type,
    lambda x, *, shape: np.broadcast_to(x, shape),
    doc="Repeats along new leading axes and axes of size 1, as NumPy does.",
)


def broadcast(x: Value, shape: Iterable[int]) -> Value:
    x, shape = as_value(x), ints(shape)
    return x if shape == x.shape else emit("broadcast", x, shape=shape)


def _slice_type(x: Type, *, starts: Shape, steps: Shape, shape: Shape) -> Type:
    check_ints("starts", starts, x.ndim, least=None)
    check_ints("steps", steps, x.ndim, least=None)
    check_ints("shape", shape, x.ndim)
    require(all(steps), "a step is 0")
    for axis, (size, start, step, count) in enumerate(zip(x.shape, starts, steps, shape, strict=True)):
        last = start + (count - 1) * step
        inside = count == 0 or (0 <= start < size and 0 <= last < size)
        require(inside, f"positions {start} to {last} are not all within axis {axis}")
    return x.with_shape(shape)


def slice_view(x: np.ndarray, *, starts: Shape, steps: Shape, shape: Shape) -> np.ndarray:
    onward: list[Any] = [builtins.slice(start, None, step) for start, step in zip(starts, steps, strict=True)]
    counted: list[Any] = [builtins.slice(count) for count in shape]
    return x[*onward, ...][*counted, ...]


define("slice", _slice_type, slice_view, doc="Along each axis, the positions start, start + step, ...")


def slice(x: Value, starts: Iterable[int], steps: Iterable[int], shape: Iterable[int]) -> Value:
    x, starts, steps, shape = as_value(x), ints(starts), ints(steps), ints(shape)
    whole = shape == x.shape and not any(starts) and steps == (1,) * len(shape)
    return x if whole else emit("slice", x, starts=starts, steps=steps, shape=shape)


def slice_axis(x: Value, axis: int, start: int | None, stop: int | None, step: int = 1) -> Value:
    """Python's `start:stop:step` along one axis."""
    kept = [range(size) for size in x.shape]
    kept[axis] = kept[axis][start:stop:step]
    return slice(x, (each.start for each in kept), (each.step for each in kept), map(len, kept))


def _concatenate_type(*parts: Type, axis: int) -> Type:
    require(parts, "there is nothing to concatenate")
    first = parts[0]
    check_axis(axis, first.ndim)
    before, after = first.shape[:axis], first.shape[axis + 1 :]
    for part in parts:
        check_same_elements("an operand", part, first)
        fits = part.ndim == first.ndim and (part.shape[:axis], part.shape[axis + 1 :]) == (before, after)
        require(fits, f"the shapes may differ only along axis {axis}")
    return first.with_shape((*before, sum(part.shape[axis] for part in parts), *after))


define(
    "concatenate",
    _concatenate_type,
    lambda *parts, axis: np.concatenate(parts, axis),
    doc="The operands, one after another along `axis`.",
)


def concatenate(parts: Sequence[Value], axis: int = 0) -> Value:
    parts = [as_value(part) for part in parts]
    return parts[0] if len(parts) == 1 else emit("concatenate", *parts, axis=int(axis))


def _padded_shape(shape: Shape, low: Shape, high: Shape, interior: Shape) -> Shape:
    axes = zip(shape, low, high, interior, strict=True)
    return tuple(before + size + max(size - 1, 0) * between + after for size, before, after, between in axes)


def _pad_type(x: Type, fill: Type, *, low: Shape, high: Shape, interior: Shape) -> Type:
    check_scalar_of("the fill", fill, x)
    for name, amounts in (("low", low), ("high", high), ("interior", interior)):
        check_ints(name, amounts, x.ndim)
    return x.with_shape(_padded_shape(x.shape, low, high, interior))


def _pad(x: np.ndarray, fill: np.ndarray, *, low: Shape, high: Shape, interior: Shape) -> np.ndarray:
    padded = np.full(_padded_shape(x.shape, low, high, interior), fill, x.dtype)
    slice_view(padded, starts=low, steps=tuple(between + 1 for between in interior), shape=x.shape)[...] = x
    return padded


define("pad", _pad_type, _pad, doc="Puts the fill before, after and between the elements of each axis.")


def pad(x: Value, fill: Any, low: Iterable[int], high: Iterable[int], interior: Iterable[int] | None = None) -> Value:
    """As the op, but a negative `low` or `high` crops."""
    x, low, high = as_value(x), ints(low), ints(high)
    interior = (0,) * len(x.shape) if interior is None else ints(interior)
    before, after = (tuple(max(amount, 0) for amount in side) for side in (low, high))
    padded = x
    if any(before + after + interior):
        padded = emit("pad", x, scalar_for(x, fill), low=before, high=after, interior=interior)
    starts = (max(-amount, 0) for amount in low)
    return slice(padded, starts, (1,) * len(low), _padded_shape(x.shape, low, high, interior))


def window_counts(shape: Shape, sizes: Shape, strides: Shape, dilations: Shape) -> Shape:
    """How many whole windows fit along each axis."""
    axes = zip(shape, sizes, strides, dilations, strict=True)
    return tuple(max((length - (size - 1) * dilation - 1) // stride + 1, 0) for length, size, stride, dilation in axes)


def _windows_type(x: Type, *, sizes: Shape, strides: Shape, dilations: Shape) -> Type:
    for name, amounts in (("sizes", sizes), ("strides", strides), ("dilations", dilations)):
        check_ints(name, amounts, x.ndim, least=1)
    return x.with_shape(window_counts(x.shape, sizes, strides, dilations) + sizes)


def window_view(x: np.ndarray, *, sizes: Shape, strides: Shape, dilations: Shape) -> np.ndarray:
    shape = window_counts(x.shape, sizes, strides, dilations) + sizes
    steps = [stride * factor for stride, factor in zip(x.strides * 2, strides + dilations, strict=True)]
    # as_strided goes through the array interface, which has no spelling for bfloat16.
    return np.lib.stride_tricks.as_strided(x.view(f"V{x.itemsize}"), shape, steps, writeable=False).view(x.dtype)


define(
    "windows",
    _windows_type,
    window_view,
    doc="Every window that fits: result[p..., k...] is x[p * strides + k * dilations].",
)


def windows(
    x: Value, sizes: Iterable[int], strides: Iterable[int] | None = None, dilations: Iterable[int] | None = None
) -> Value:
    x = as_value(x)
    strides, dilations = ((1,) * len(x.shape) if each is None else ints(each) for each in (strides, dilations))
    return emit("windows", x, sizes=ints(sizes), strides=strides, dilations=dilations)
