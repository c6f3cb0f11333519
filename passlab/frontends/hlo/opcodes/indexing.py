"""Gather, scatter and dynamic slices.

XLA's gather and scatter move one window of the operand for each index vector. passlab's index the leading axes with one
array each. So the axes that a window does not cover whole go first, and get the index `start + position in the window`.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from passlab.core import ops
from passlab.core.op import require
from passlab.core.ops.control import scan
from passlab.core.types import MAX_RANK, Shape
from passlab.frontends.hlo.opcodes.elementwise import of_one_dtype
from passlab.frontends.hlo.opcodes.table import Call, Tensor, Tree, one_or_tuple, opcode
from passlab.frontends.hlo.scalars import ScalarFunction

_GATHER_KEYS = "start_index_map", "operand_batching_dims", "start_indices_batching_dims"
_SCATTER_KEYS = "scatter_dims_to_operand_dims", "input_batching_dims", "scatter_indices_batching_dims"


def _as_index(x: Tensor) -> Tensor:
    require(x.dtype.kind in "iu", "indices must be integers")
    return (np.minimum(x, np.iinfo(np.int64).max) if x.dtype == np.uint64 else x).astype(np.int64)


class _Windows:
    """Where the windows lie. They form an array with the batch's axes, and then the operand's in `order`."""

    def __init__(self, call: Call, keys: Sequence[str], shape: Shape, indices: Tensor, sizes: Shape) -> None:
        mapped, batching, paired = map(call.integers, keys)
        vector_axis = call.integer("index_vector_dim")
        vectors = np.moveaxis(indices if vector_axis < indices.ndim else indices[..., None], vector_axis, -1)
        require(vectors.shape[-1] == len(mapped), f"{keys[0]}= must place each part of an index vector")
        require(
            all(size <= limit for size, limit in zip(sizes, shape, strict=True)), "a window is larger than its array"
        )
        self.shape, self.sizes, self.batch = shape, sizes, vectors.shape[:-1]
        self.starts = {axis: _as_index(vectors[..., at]) for at, axis in enumerate(mapped)}
        self.counters = {
            axis: ops.iota(self.batch, twin - (twin > vector_axis)) for axis, twin in zip(batching, paired, strict=True)
        }
        placed = {*self.starts, *self.counters}
        require(len(placed) == len(mapped + batching) and placed <= set(range(len(shape))), "its axes do not fit")
        self.leading = [axis for axis, size in enumerate(shape) if axis in placed or sizes[axis] < size] or [0]
        self.order = self.leading + [axis for axis in range(len(shape)) if axis not in self.leading]
        self.result_shape = (*self.batch, *(sizes[axis] for axis in self.order))

    def last_start(self, axis: int) -> int:
        return self.shape[axis] - self.sizes[axis]

    def indices(self, starts: dict[int, Tensor]) -> list[Tensor]:
        shape = self.result_shape[: len(self.batch) + len(self.leading)]
        starts, found = starts | self.counters, []
        for at, axis in enumerate(self.leading, len(self.batch)):
            terms = [ops.iota(shape, at)] if shape[at] != 1 or axis not in starts else []
            if axis in starts:
                terms.append(ops.broadcast(ops.reshape(starts[axis], self.batch + (1,) * len(self.leading)), shape))
            found.append(sum(terms[1:], terms[0]))
        return found

    def axes_in(self, window_dims: Shape, dropped: Shape) -> list[int]:
        """For each of the windows' axes that XLA's array of them has, which of that array's it is."""
        kept = [axis for axis in range(len(self.shape)) if axis not in dropped]
        places = dict(zip(kept, window_dims, strict=True))
        batch_axes = [axis for axis in range(len(self.batch) + len(kept)) if axis not in window_dims]
        return batch_axes + [places[axis] for axis in self.order if axis in places]


@opcode("gather")
def gather(call: Call, x: Tensor, indices: Tensor) -> Tensor:
    """A window that would stray is moved back inside."""
    if not x.shape or 0 in call.integers("slice_sizes"):
        return ops.broadcast(x, call.type.shape) if not x.shape else ops.full(call.type.shape, 0, x.dtype)
    windows = _Windows(call, _GATHER_KEYS, x.shape, indices, call.integers("slice_sizes", required=True))
    starts = {axis: np.clip(start, 0, windows.last_start(axis)) for axis, start in windows.starts.items()}
    taken = ops.gather(ops.transpose(x, windows.order), *windows.indices(starts), mode="clip")
    dropped = call.integers("collapsed_slice_dims") + call.integers("operand_batching_dims")
    kept = [windows.sizes[axis] for axis in windows.order if axis not in dropped]
    axes = windows.axes_in(call.integers("offset_dims"), dropped)
    return ops.transpose(ops.reshape(taken, (*windows.batch, *kept)), np.argsort(axes))


@opcode("scatter")
def scatter(call: Call, *operands: Tensor) -> Tree:
    """A window that would stray is skipped whole."""
    count = len(operands) // 2
    require(count and len(operands) % 2, "it takes arrays, indices, and updates for each array")
    xs, indices, updates = operands[:count], operands[count], operands[count + 1 :]
    shape, window_dims = xs[0].shape, call.integers("update_window_dims")
    dropped = call.integers("inserted_window_dims") + call.integers("input_batching_dims")
    if not shape:  # a scalar is the one element of a vector
        xs, dropped = tuple(x[None] for x in xs), (0,)
    if not (xs[0].size and updates[0].size):
        return one_or_tuple(xs)
    kept = [axis for axis in range(xs[0].ndim) if axis not in dropped]
    extents = {axis: updates[0].shape[own] for axis, own in zip(kept, window_dims, strict=True)}
    sizes = tuple(extents.get(axis, 1) for axis in range(xs[0].ndim))
    windows = _Windows(call, _SCATTER_KEYS, xs[0].shape, indices, sizes)
    starts = dict(windows.starts)
    for axis in (axis for axis in starts if sizes[axis] > 1):
        is_inside = (starts[axis] >= 0) & (starts[axis] <= windows.last_start(axis))
        starts[axis] = np.where(is_inside, starts[axis], windows.shape[axis])
    axes = windows.axes_in(window_dims, dropped)
    results = scattered(
        call.function(),
        [ops.transpose(x, windows.order) for x in xs],
        [ops.reshape(ops.transpose(each, axes), windows.result_shape) for each in updates],
        windows.indices(starts),
        0 if call.flag("unique_indices") else len(windows.batch),
    )
    return one_or_tuple(ops.reshape(ops.transpose(each, np.argsort(windows.order)), shape) for each in results)


def scattered(
    merge: ScalarFunction, xs: Sequence[Tensor], updates: Sequence[Tensor], indices: Sequence[Tensor], clashing: int
) -> Sequence[Tensor]:
    """Merge updates into arrays. Indices can be equal only where they differ in their first `clashing` axes."""
    updates = [of_one_dtype(x, new)[1].astype(x.dtype) for x, new in zip(xs, updates, strict=True)]
    if merge.combiners:
        triples = zip(xs, updates, merge.combiners, strict=True)
        return [ops.scatter(x, new, *indices, combiner=combiner, mode="drop") for x, new, combiner in triples]

    def merge_once(state: Sequence[Tensor], items: Sequence[Tensor]) -> Tree:
        news, where = items[: len(xs)], items[len(xs) :]
        merged = merge(*(ops.gather(x, *where, mode="clip") for x in state), *news)
        pairs = zip(state, merged, strict=True)
        return [ops.scatter(x, new.astype(x.dtype), *where, mode="drop") for x, new in pairs], ()

    turns = math.prod(indices[0].shape[:clashing])
    items = [ops.reshape(each, (turns, *each.shape[clashing:])) for each in (*updates, *indices)]
    return merge_once(xs, items)[0] if turns == 1 else scan(merge_once, xs, items)[0]


def _starts(starts: Sequence[Tensor]) -> list[Tensor]:
    """Older texts give one vector in place of a scalar for each axis."""
    return list(starts[0]) if len(starts) == 1 and starts[0].ndim == 1 and starts[0].size <= MAX_RANK else list(starts)


@opcode("dynamic-slice")
def dynamic_slice(call: Call, x: Tensor, *starts: Tensor) -> Tensor:
    return ops.dynamic_slice(x, _starts(starts), call.integers("dynamic_slice_sizes", required=True))


@opcode("dynamic-update-slice")
def dynamic_update_slice(call: Call, x: Tensor, update: Tensor, *starts: Tensor) -> Tensor:
    x, update = of_one_dtype(x, update)
    return ops.dynamic_update(x, update, _starts(starts))
