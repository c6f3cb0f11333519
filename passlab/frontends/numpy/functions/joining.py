"""Joining, padding and repeating arrays."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from passlab.core.ops import shape as ops
from passlab.core.ops.promotion import common_dtype
from passlab.core.value import Value

from .indexing import take
from .shapes import broadcast_to, expand_dims, moveaxis
from .table import along, array, as_shape, flat_unless_axis, implements, only, static

MAX_RUNS = 6  # past this many slices, one gather is the better program


@implements(np.concatenate)
def concatenate(arrays: Any, axis: Any = 0, *, dtype: Any = None) -> Any:
    parts = [array(part) for part in arrays]
    if not parts:
        raise ValueError("need at least one array to concatenate")
    if axis is None:
        parts, axis = [part.ravel() for part in parts], 0
    axis = normalize_axis_index(axis, parts[0].ndim)
    if len({(part.ndim, part.shape[:axis], part.shape[axis + 1 :]) for part in parts}) > 1:
        raise ValueError(f"arrays of shapes {[part.shape for part in parts]} cannot be joined along axis {axis}")
    dtype = common_dtype(*{part.dtype: part for part in parts}.values()) if dtype is None else dtype
    return ops.concatenate([part.astype(dtype) for part in [each for each in parts if each.shape[axis]] or parts], axis)


@implements(np.stack)
def stack(arrays: Any, axis: int = 0, *, dtype: Any = None) -> Any:
    parts = [array(part) for part in arrays]
    if len({part.shape for part in parts}) > 1:
        raise ValueError("all input arrays must have the same shape")
    return concatenate([expand_dims(part, axis) for part in parts], axis, dtype=dtype)


@implements(np.vstack)
def vstack(tup: Any, *, dtype: Any = None) -> Any:
    return concatenate([np.atleast_2d(array(part)) for part in tup], 0, dtype=dtype)


@implements(np.hstack)
def hstack(tup: Any, *, dtype: Any = None) -> Any:
    parts = [np.atleast_1d(array(part)) for part in tup]
    return concatenate(parts, 1 if parts and parts[0].ndim > 1 else 0, dtype=dtype)


@implements(np.dstack)
def dstack(tup: Any) -> Any:
    return concatenate([np.atleast_3d(array(part)) for part in tup], 2)


@implements(np.column_stack)
def column_stack(tup: Any) -> Any:
    return concatenate([part if part.ndim > 1 else part.reshape(-1, 1) for part in map(array, tup)], 1)


@implements(np.block)
def block(arrays: Any) -> Any:
    def build(item: Any) -> tuple[Any, int]:
        if not isinstance(item, list):
            return array(item), 0
        parts, depths = zip(*map(build, item), strict=True)
        ndim = max(depths[0] + 1, *(part.ndim for part in parts))
        return concatenate([part[(None,) * (ndim - part.ndim)] for part in parts], -depths[0] - 1), depths[0] + 1

    return build(arrays)[0]


@implements(np.append)
def append(arr: Any, values: Any, axis: Any = None) -> Any:
    return concatenate((arr, values), axis)


def rearranged(a: Any, positions: np.ndarray, axis: int) -> Any:
    """`take` at known positions. A few runs of them become slices, which fuse and vectorise better than a gather."""
    pieces: list[tuple[int, int, int]] = []
    rest = positions
    while rest.size and len(pieces) < MAX_RUNS:
        steps = np.diff(rest)
        step = int(steps[0]) if steps.size and abs(steps[0]) <= 1 else 1
        count = int(np.argmin(np.append(steps == step, False))) + 1
        pieces.append((int(rest[0]), step, count))
        rest = rest[count:]
    if rest.size or not pieces:
        return take(a, positions, axis)
    return concatenate([_run(a, axis, *piece) for piece in pieces], axis)


def _run(a: Any, axis: int, first: int, step: int, count: int) -> Any:
    stop = first + step * count if step else first + 1
    piece = a[along(axis, slice(first, None if stop < 0 else stop, step or 1))]
    return broadcast_to(piece, (*a.shape[:axis], count, *a.shape[axis + 1 :]))


@implements(np.delete)
def delete(arr: Any, obj: Any, axis: Any = None) -> Any:
    arr, axis = flat_unless_axis(arr, axis)
    if isinstance(obj, Value) and not obj.ndim and obj.dtype.kind in "iu":
        places = ops.iota((arr.shape[axis],))
        return take(arr, places[:-1] + (places[:-1] >= places[obj]), axis, mode="clip")
    return rearranged(arr, np.delete(np.arange(arr.shape[axis]), static(obj, "obj")), axis)


@implements(np.insert)
def insert(arr: Any, obj: Any, values: Any, axis: Any = None) -> Any:
    (arr, axis), obj = flat_unless_axis(arr, axis), static(obj, "obj")
    values, length = array(values, arr.dtype), arr.shape[axis]
    values = values[(None,) * (arr.ndim - values.ndim)]
    if not isinstance(obj, slice) and np.ndim(obj) == 0:
        values = moveaxis(values, 0, axis)
    places = len(range(length)[obj]) if isinstance(obj, slice) else np.size(obj)
    count = values.shape[axis] if places == 1 else places
    values = broadcast_to(values, (*arr.shape[:axis], count, *arr.shape[axis + 1 :]))
    positions = np.insert(np.arange(length), obj, np.arange(length, length + count))
    return rearranged(concatenate((arr, values), axis), positions, axis)


@implements(np.roll)
def roll(a: Any, shift: Any, axis: Any = None) -> Any:
    a = array(a)
    if axis is None:
        return roll(a.ravel(), shift, 0).reshape(a.shape)
    shifts = list(shift) if isinstance(shift, Sequence) or np.ndim(shift) else [shift]
    for which, each in np.broadcast(np.arange(len(shifts)), axis):
        each = normalize_axis_index(each, a.ndim)
        length, amount = a.shape[each], shifts[which]
        if length and isinstance(amount, int | np.number):
            cut = -int(amount) % length
            a = concatenate((a[along(each, slice(cut, None))], a[along(each, slice(cut))]), each)
        elif length:
            a = take(a, (ops.iota((length,)) - array(amount, np.int64)) % length, each, mode="clip")
    return a


@implements(np.tile)
def tile(A: Any, reps: Any) -> Any:
    a, reps = array(A), as_shape(reps)
    pairs = list(zip((1,) * (a.ndim - len(reps)) + reps, (1,) * (len(reps) - a.ndim) + a.shape, strict=True))
    spaced = a.reshape([size for _, length in pairs for size in (1, length)])
    return broadcast_to(spaced, [size for pair in pairs for size in pair]).reshape(list(map(math.prod, pairs)))


@implements(np.repeat)
def repeat(a: Any, repeats: Any, axis: Any = None) -> Any:
    (a, axis), repeats = flat_unless_axis(a, axis), np.asarray(static(repeats, "repeats"))
    if repeats.size != 1:
        return rearranged(a, np.repeat(np.arange(a.shape[axis]), repeats), axis)
    before, length, after, count = a.shape[:axis], a.shape[axis], a.shape[axis + 1 :], repeats.item()
    copies = broadcast_to(expand_dims(a, axis + 1), (*before, length, count, *after))
    return copies.reshape(*before, length * count, *after)


@implements(np.resize)
def resize(a: Any, new_shape: Any) -> Any:
    a, shape = array(a).ravel(), as_shape(new_shape)
    size = math.prod(shape)
    return (tile(a, -(-size // a.size))[:size] if a.size else ops.pad(a, 0, [0], [size])).reshape(shape)


@implements(np.pad)
def pad(a: Any, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0) -> Any:
    summaries: dict[str, Any] = {"maximum": np.max, "minimum": np.min, "mean": np.mean, "median": np.median}
    only("mode", mode, ("constant", "edge", "reflect", "symmetric", "wrap", *summaries))
    a = array(a)
    widths = np.broadcast_to(static(pad_width, "pad_width"), (a.ndim, 2))
    if widths.dtype.kind not in "iu" or (widths < 0).any():
        raise ValueError("`pad_width` must hold integers that are not negative")
    if mode == "constant":
        if np.isscalar(constant_values):
            constant_values = np.asarray(constant_values).astype(a.dtype)
        fills = array(constant_values, a.dtype)
        if fills.size == 1:
            return ops.pad(a, fills.reshape(()), widths[:, 0], widths[:, 1])
        fills = broadcast_to(fills, (a.ndim, 2))
    for axis, (low, high) in enumerate(widths):
        if mode == "constant":
            unit = np.arange(a.ndim) == axis
            a = ops.pad(ops.pad(a, fills[axis, 0], low * unit, 0 * unit), fills[axis, 1], 0 * unit, high * unit)
        elif mode in summaries:
            summary = summaries[mode](a, axis, keepdims=True)
            summary = (np.round(summary) if a.dtype.kind in "iu" else summary).astype(a.dtype)
            a = concatenate((repeat(summary, low, axis), a, repeat(summary, high, axis)), axis)
        elif low or high:
            positions, length = np.pad(np.arange(a.shape[axis]), (low, high), mode), a.shape[axis]  # type: ignore[call-overload]
            sides = rearranged(a, positions[:low], axis), rearranged(a, positions[low + length :], axis)
            a = concatenate((sides[0], a, sides[1]), axis)
    return a
