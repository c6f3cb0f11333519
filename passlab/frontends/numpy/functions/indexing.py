"""`x[key]`, `x[key] = value` and the functions that are written with them."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from passlab.core.graph import full
from passlab.core.ops import shape as ops
from passlab.core.ops.indexing import dynamic_update, gather, scatter
from passlab.core.ops.promotion import WEAK_TYPES, fitted, promoted
from passlab.core.types import Shape
from passlab.core.value import Value

from .keys import Key, Span, parse
from .shapes import broadcast_to, flip, moveaxis
from .table import along, array, as_shape, flat_unless_axis, implements, lying_along, only, static


def _positions(span: Span) -> Any:
    counts = ops.iota((span.length,))
    steps = counts if span.step == 1 else counts * span.step
    return steps if type(span.start) is int and not span.start else steps + array(span.start, np.int64)


def _static_spans(x: Any, key: Key) -> list[Span]:
    """What can be cut out before the program runs: a known slice or int, and the whole of any other axis."""
    spans = [Span(part, 1, 1) if type(part) is int else part for part in key.parts]
    known = [isinstance(span, Span) and type(span.start) is int for span in spans]
    return [span if ok else Span(0, 1, size) for span, ok, size in zip(spans, known, x.shape, strict=True)]


@implements(operator.getitem)
def getitem(x: Any, index: Any) -> Any:
    key = parse(x.shape, index)
    if 0 in key.shape:
        return full(key.shape, 0, x.dtype)
    if key.parts:
        x = ops.slice(x, *zip(*_static_spans(x, key), strict=True))
    for axis, part in enumerate(key.parts):
        if isinstance(part, Span) and type(part.start) is not int:
            x = take(x, _positions(part), axis)
    arrays = {axis: part for axis, part in enumerate(key.parts) if not isinstance(part, Span | int)}
    if arrays:
        x = gather(moveaxis(x, list(arrays), range(len(arrays))), *arrays.values())
        count = len(key.picked)
        x = x.reshape(*key.picked, *[part.length for part in key.parts if isinstance(part, Span)])
        x = moveaxis(x, range(count), range(key.place, key.place + count))
    return ops.reshape(x, key.shape)


def assignable(value: Any, dtype: Any, shape: Shape) -> Any:
    """The right side of an assignment, in the dtype and the shape of the left."""
    if type(value) in WEAK_TYPES:
        return fitted(value, dtype, shape)
    value = array(value, dtype)
    while value.ndim > len(shape) and value.shape[0] == 1:
        value = value.reshape(value.shape[1:])
    try:
        return broadcast_to(value, shape)
    except ValueError:
        raise ValueError(f"could not broadcast input array from shape {value.shape} into shape {shape}") from None


@implements(operator.setitem, in_place=True)
def setitem(x: Any, index: Any, value: Any, combiner: str | None = None) -> Any:
    key = parse(x.shape, index)
    value = assignable(value, x.dtype, key.shape)
    if 0 in key.shape:
        return x
    if key.is_static and combiner is None:
        return _with_block(x, _static_spans(x, key), value)
    if not key.parts:
        return setitem(x[None], 0, value.reshape(()), combiner)[0]
    return scatter(x, value.reshape(key.bare_shape), *_index_arrays(x, key), combiner=combiner)


def _with_block(x: Any, spans: list[Span], value: Any) -> Any:
    value = value.reshape([span.length for span in spans])
    value = flip(value, [axis for axis, span in enumerate(spans) if span.step < 0])
    if value.shape == x.shape:
        return value
    starts = [min(start, start + step * (length - 1)) for start, step, length in spans]
    gaps = [abs(step) - 1 if length > 1 else 0 for _, step, length in spans]
    if not any(gaps):
        return dynamic_update(x, value, starts)
    axes = zip(x.shape, starts, gaps, value.shape, strict=True)
    after = [size - start - (length - 1) * (gap + 1) - 1 for size, start, gap, length in axes]
    written = ops.pad(full(value.shape, True, bool), False, starts, after, gaps)
    return np.where(written, ops.pad(value, 0, starts, after, gaps), x)


def _index_arrays(x: Any, key: Key) -> list[Any]:
    """One for each axis, but for the last axes where they are taken whole. A transposed `x` could not be reused."""
    parts, ndim = list(key.parts), len(key.bare_shape)
    while len(parts) > 1 and _is_whole(parts[-1], x.shape[len(parts) - 1]) and ndim > key.place + len(key.picked):
        parts, ndim = parts[:-1], ndim - 1
    span_axes = (axis for axis in range(ndim) if not key.place <= axis < key.place + len(key.picked))
    after = (None,) * (ndim - key.place - len(key.picked))
    return [
        lying_along(next(span_axes), ndim, _positions(part)) if isinstance(part, Span) else array(part)[(..., *after)]
        for part in parts
    ]


def _is_whole(part: Any, size: int) -> bool:
    return isinstance(part, Span) and type(part.start) is int and part == (0, 1, size)


def _limited(indices: Any, size: int, mode: str) -> Any:
    only("mode", mode, ("raise", "wrap", "clip"))
    if mode == "raise":
        return indices
    indices = array(indices, np.int64)
    return indices % size if mode == "wrap" else indices.clip(0, size - 1)


@implements(np.take)
def take(a: Any, indices: Any, axis: Any = None, *, mode: str = "raise") -> Any:
    (a, axis), indices = flat_unless_axis(a, axis), array(indices)
    if indices.dtype.kind == "b" or not indices.size:
        indices = indices.astype(np.int64)
    if mode != "clip":
        return a[along(axis, _limited(indices, a.shape[axis], mode))]
    taken = gather(moveaxis(a, axis, 0), indices, mode="clip")
    return moveaxis(taken, range(indices.ndim), range(axis, axis + indices.ndim))


def _key_along_axis(a: Any, indices: Any, axis: int) -> tuple[Any, ...]:
    axis, indices = normalize_axis_index(axis, a.ndim), array(indices)
    if indices.ndim != a.ndim:
        raise ValueError("`indices` and `arr` must have the same number of dimensions")
    shape = [size if each == axis else a.shape[each] for each, size in enumerate(indices.shape)]
    return tuple(indices if each == axis else ops.iota(shape, each) for each in range(a.ndim))


@implements(np.take_along_axis)
def take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> Any:
    arr, axis = flat_unless_axis(arr, axis)
    return arr[_key_along_axis(arr, indices, axis)]


@implements(np.put_along_axis, in_place=True)
def put_along_axis(arr: Any, indices: Any, values: Any, axis: Any) -> Any:
    if axis is None:
        return put_along_axis(arr.ravel(), indices, values, 0).reshape(arr.shape)
    return setitem(arr, _key_along_axis(arr, indices, axis), values)


@implements(np.put, np.ndarray.put, in_place=True)
def put(a: Any, ind: Any, v: Any, mode: str = "raise") -> Any:
    indices = array(ind).ravel()
    return setitem(a.ravel(), _limited(indices, a.size, mode), np.resize(array(v), indices.size)).reshape(a.shape)


@implements(np.copyto, in_place=True)
def copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> Any:
    if type(src) not in WEAK_TYPES:
        src = array(src).astype(dst.dtype, casting=casting)
    src = assignable(src, dst.dtype, dst.shape)
    return src if where is True else np.where(broadcast_to(where, dst.shape), src, dst)


implements(np.ndarray.fill, in_place=True)(lambda a, value: assignable(value, a.dtype, a.shape))


@implements(np.putmask, in_place=True)
def putmask(a: Any, mask: Any, values: Any) -> Any:
    return np.where(array(mask).reshape(a.shape), np.resize(array(values, a.dtype), a.shape), a)


@implements(np.place, in_place=True)
def place(arr: Any, mask: Any, vals: Any) -> Any:
    mask, vals = array(mask, bool).reshape(arr.shape), array(vals, arr.dtype)
    return np.where(mask, take(vals, mask.cumsum() - 1, mode="wrap").reshape(arr.shape), arr)


@implements(np.fill_diagonal, in_place=True)
def fill_diagonal(a: Any, val: Any) -> Any:
    if a.ndim != 2:
        return setitem(a, (np.arange(min(a.shape)),) * a.ndim, np.resize(array(val), min(a.shape)))
    row = np.resize(array(val, a.dtype), a.shape[1])
    return np.where(ops.iota(a.shape, 0) == ops.iota(a.shape, 1), row, a)


@implements(np.ix_)
def ix_(*args: Any) -> tuple[Any, ...]:
    vectors = [np.flatnonzero(static(each, "a mask")) if array(each).dtype.kind == "b" else each for each in args]
    return tuple(lying_along(axis, len(args), array(vector)) for axis, vector in enumerate(vectors))


@implements(np.compress)
def compress(condition: Any, a: Any, axis: Any = None) -> Any:
    return take(a, np.flatnonzero(static(condition, "condition")), axis)


@implements(np.choose)
def choose(a: Any, choices: Any, *, mode: str = "raise") -> Any:
    a, *options = np.broadcast_arrays(array(a), *promoted(*choices))
    index = _limited(a.astype(np.int64), len(options), mode)
    return take_along_axis(np.stack(options), np.where(index < 0, len(options), index)[None], 0)[0]


def _in_range(index: Any, size: int) -> Any:
    """`index`, which is an IndexError at run time unless it is from 0 to `size` - 1."""
    return gather(ops.iota((size,)), np.where(index < 0, size, index))


@implements(np.unravel_index)
def unravel_index(indices: Any, shape: Any) -> tuple[Any, ...]:
    shape = as_shape(shape)
    flat = _in_range(array(indices, np.int64), math.prod(shape))
    return tuple(flat // math.prod(shape[axis + 1 :]) % size for axis, size in enumerate(shape))


@implements(np.ravel_multi_index)
def ravel_multi_index(multi_index: Any, dims: Any, mode: str = "raise") -> Any:
    flat: Value | int = 0
    for index, size in zip(multi_index, as_shape(dims), strict=True):
        flat = flat * size + _in_range(_limited(array(index, np.int64), size, mode), size)
    return flat
