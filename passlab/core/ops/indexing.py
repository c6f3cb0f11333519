"""Ops that read and write at positions which are known only at run time."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from passlab.core.combiners import Combiner, as_combiner
from passlab.core.composite import as_value
from passlab.core.graph import constant, emit
from passlab.core.numerics import flush_denormals
from passlab.core.op import define, require
from passlab.core.ops.checks import check_combiner, check_ints, check_same_elements
from passlab.core.ops.promotion import kind_of
from passlab.core.ops.shape import broadcast, ints, iota, slice_view
from passlab.core.types import Shape, Type

if TYPE_CHECKING:
    from passlab.core.value import Value

_LARGEST_INDEX = np.iinfo(np.int64).max


def _selection_type(x: Type, indices: Sequence[Type], mode: str, modes: tuple[str, ...]) -> Type:
    """The type of what the index arrays pick out of `x`."""
    require(mode in modes, f"the mode must be one of {', '.join(modes)}, not {mode!r}")
    require(0 < len(indices) <= x.ndim, f"it takes from 1 to {x.ndim} index arrays, not {len(indices)}")
    require(all(each.dtype.kind in "iu" and not each.quant for each in indices), "indices must be integers")
    require(all(each.shape == indices[0].shape for each in indices), "the index arrays must have one shape")
    can_clip = all(x.shape[: len(indices)]) or indices[0].size == 0
    require(mode != "clip" or can_clip, "an index cannot be clipped into an empty axis")
    return x.with_shape(indices[0].shape + x.shape[len(indices) :])


def _resolve(shape: Shape, indices: Sequence[np.ndarray], mode: str) -> tuple[tuple[np.ndarray, ...], np.ndarray]:
    """The indices clipped into `shape`, and where all of them were inside it already."""
    inside, clipped = np.ones(indices[0].shape, bool), []
    for axis, (index, size) in enumerate(zip(indices, shape, strict=False)):
        valid = (index >= 0) & (index < size)
        if mode == "raise" and not valid.all():
            raise IndexError(f"index {index[~valid].flat[0]} is out of bounds for axis {axis} with size {size}")
        inside &= valid
        clipped.append(np.where(valid, index.astype(np.int64), np.where(index < 0, 0, size - 1)))
    return tuple(clipped), inside


def _index_operands(shape: Shape, indices: Sequence[Any], mode: str) -> list[Value]:
    """int64 indices of one shape. With "raise", a negative index counts from the end, as in NumPy."""
    operands = []
    for axis, given in enumerate(indices):
        index = _as_int64(as_value(given))
        known = index.constant
        may_be_negative = index.producer.op != "iota" if known is None else (known < 0).any()
        if mode == "raise" and may_be_negative and axis < len(shape):
            index = np.where(index < 0, index + shape[axis], index)
        operands.append(index)
    common = np.broadcast_shapes(*(index.shape for index in operands))
    return [broadcast(index, common) for index in operands]


def _as_int64(index: Any) -> Any:
    if index.dtype == np.uint64:
        index = np.minimum(index, _LARGEST_INDEX)
    return index.astype(np.int64) if index.dtype.kind in "iu" and index.dtype != np.int64 else index


define(
    "gather",
    lambda x, *indices, mode: _selection_type(x, indices, mode, ("raise", "clip")),
    lambda x, *indices, mode: x[_resolve(x.shape, indices, mode)[0]],
    defaults={"mode": "raise"},
    doc="x[indices], with one index array for each leading axis. One out of range is an IndexError, or is clipped.",
)


def gather(x: Value, *indices: Any, mode: str = "raise") -> Value:
    x = as_value(x)
    return emit("gather", x, *_index_operands(x.shape, indices, mode), mode=mode)


def take_along_last(x: Value, positions: Value) -> Value:
    """`np.take_along_axis(x, positions, -1)`, for positions that are known to be in range."""
    rows = [iota(positions.shape, axis) for axis in range(len(x.shape) - 1)]
    return gather(x, *rows, positions, mode="clip")


def _scatter_type(x: Type, updates: Type, *indices: Type, combiner: Combiner | None, mode: str) -> Type:
    wanted = _selection_type(x, indices, mode, ("raise", "clip", "drop"))
    require(updates == wanted, "the updates must be {}", wanted)
    if combiner is not None:
        check_combiner(combiner, x, arity=1)
    return x


def _scatter(
    x: np.ndarray, updates: np.ndarray, *indices: np.ndarray, combiner: Combiner | None, mode: str
) -> np.ndarray:
    positions, inside = _resolve(x.shape, indices, mode)
    if mode == "drop":
        positions, updates = tuple(index[inside] for index in positions), updates[inside]
    result = x.copy()
    if combiner is None:
        result[positions] = updates
    else:
        combiner.ufunc.at(result, positions, updates)
        if combiner.op in ("maximum", "minimum") and kind_of(x.dtype) == "f":
            # Of two zeros the later wins, which NumPy leaves to the dtype and the CPU.
            places, ties = np.arange(x.size).reshape(x.shape)[positions], updates == result[positions]
            result.flat[places[ties]] = updates[ties]
    return result


def _flushed_scatter(x: np.ndarray, updates: np.ndarray, *indices: np.ndarray, combiner: Any, mode: str) -> np.ndarray:
    """Only the elements that are combined with an update lose their denormals. The others are just copied."""
    if combiner is None:
        return _scatter(x, updates, *indices, combiner=None, mode=mode)
    combined = _scatter(flush_denormals(x), flush_denormals(updates), *indices, combiner=combiner, mode=mode)
    touched = _scatter(np.zeros(x.shape, bool), np.ones(updates.shape, bool), *indices, combiner=None, mode=mode)
    return np.where(touched, flush_denormals(combined), x)


define(
    "scatter",
    _scatter_type,
    _scatter,
    flushed_meaning=_flushed_scatter,
    defaults={"combiner": None, "mode": "raise"},
    doc="A copy of x with the updates written at x[indices], or combined into it, one after another.",
)


def scatter(x: Value, updates: Value, *indices: Any, combiner: Any = None, mode: str = "raise") -> Value:
    """As the op, but the updates broadcast."""
    x = as_value(x)
    operands = _index_operands(x.shape, indices, mode)
    if operands:
        updates = broadcast(updates, operands[0].shape + x.shape[len(operands) :])
    return emit("scatter", x, updates, *operands, combiner=combiner and as_combiner(combiner), mode=mode)


def _block_type(x: Type, *starts: Type, shape: Shape) -> Type:
    check_ints("shape", shape, x.ndim)
    require(len(starts) == x.ndim, f"it takes a start for each of the {x.ndim} axes")
    require(all(each.dtype.kind in "iu" and not each.shape for each in starts), "each start must be one integer")
    require(all(size <= limit for size, limit in zip(shape, x.shape, strict=True)), f"a block {shape} does not fit")
    return x.with_shape(shape)


def _block(x: np.ndarray, *starts: np.ndarray, shape: Shape) -> np.ndarray:
    axes = zip(starts, shape, x.shape, strict=True)
    firsts = tuple(min(max(int(start), 0), limit - size) for start, size, limit in axes)
    return slice_view(x, starts=firsts, steps=(1,) * x.ndim, shape=shape)


def _start_operands(starts: Iterable[Any]) -> list[Value]:
    return [constant(start, np.int64) if isinstance(start, int) else _as_int64(as_value(start)) for start in starts]


define("dynamic_slice", _block_type, _block, doc="A block of x. Its starts are clamped so that it lies inside.")


def dynamic_slice(x: Value, starts: Iterable[Any], shape: Iterable[int]) -> Value:
    return emit("dynamic_slice", as_value(x), *_start_operands(starts), shape=ints(shape))


def _dynamic_update_type(x: Type, update: Type, *starts: Type) -> Type:
    check_same_elements("the update", update, _block_type(x, *starts, shape=update.shape))
    return x


def _dynamic_update(x: np.ndarray, update: np.ndarray, *starts: np.ndarray) -> np.ndarray:
    result = x.copy()
    _block(result, *starts, shape=update.shape)[...] = update
    return result


define(
    "dynamic_update",
    _dynamic_update_type,
    _dynamic_update,
    doc="A copy of x with a block replaced. Its starts are clamped so that it lies inside.",
)


def dynamic_update(x: Value, update: Value, starts: Iterable[Any]) -> Value:
    return emit("dynamic_update", as_value(x), as_value(update), *_start_operands(starts))
