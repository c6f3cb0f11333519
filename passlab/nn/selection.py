"""Ops that pick elements out: the largest, the k largest, and those that labels name."""

from __future__ import annotations

from typing import Any

import numpy as np

from passlab.core import ops
from passlab.core.composite import composite
from passlab.core.graph import emit
from passlab.core.op import require
from passlab.core.types import DType
from passlab.nn.arguments import Tensor, axis_of, index_dtype_of, operands, whole_number, working


@operands("x")
def argmax(x: Tensor, axis: int = -1, *, keepdims: bool = False, index_dtype: Any = np.int64) -> Tensor:
    """The position of the largest element along an axis. NaN wins, and so does the first of equals."""
    axis = axis_of(x, axis)
    require(x.shape[axis] > 0, f"axis {axis} of {x.type} is empty, so it has no largest element")
    positions = ops.arg_reduce(x, "argmax", [axis])[1].astype(index_dtype_of(index_dtype, x.shape[axis] - 1))
    return ops.reshape(positions, ops.keepdims_shape(x.shape, [axis])) if keepdims else positions


@composite(name="top_k")
def _top_k(x: Tensor, *, k: int, axis: int, largest: bool, index_dtype: DType) -> tuple[Tensor, Tensor]:
    """The k largest (or smallest) elements along an axis, in order, and their positions."""
    require(0 <= k <= x.shape[axis], f"k is {k}, but axis {axis} has {x.shape[axis]} elements")
    swap = list(range(x.ndim))
    swap[axis], swap[-1] = swap[-1], swap[axis]
    rows = ops.transpose(x, swap)
    positions = ops.rank(rows, k, descending=largest)
    return ops.transpose(ops.take_along_last(rows, positions), swap), ops.transpose(positions.astype(index_dtype), swap)


@operands("x")
def top_k(
    x: Tensor, k: int, *, axis: int = -1, largest: bool = True, index_dtype: Any = np.int64
) -> tuple[Tensor, Tensor]:
    """The `k` largest elements along an axis, in order, and their positions. Among equals, the first comes first."""
    axis = axis_of(x, axis)
    index_dtype = index_dtype_of(index_dtype, x.shape[axis] - 1)
    return _top_k(x, k=whole_number("k", k), axis=axis, largest=bool(largest), index_dtype=index_dtype)


@composite(name="cross_entropy")
def _cross_entropy(probabilities: Tensor, labels: Tensor) -> Tensor:
    """The sum of -log(probabilities[n, labels[n]]) over the batch."""
    require(probabilities.ndim == 2, "the probabilities must be a matrix, with a row for each example")
    batch = probabilities.shape[0]
    require(labels.dtype.kind in "iu", "the labels must be integers")
    require(labels.shape in ((batch,), (batch, 1)), f"there must be one label for each of the {batch} examples")
    # The builder `gather` would let a negative label count from the end.
    chosen = emit("gather", probabilities, ops.iota((batch,)), ops.reshape(labels.astype(np.int64), (batch,)))
    return ops.reshape(ops.reduce(-np.log(working(chosen)), None, "add", [0]).astype(np.float32), (1,))


@operands("probabilities", "labels")
def cross_entropy(probabilities: Tensor, labels: Tensor) -> Tensor:
    """The sum of -log(probabilities[n, labels[n]]), as a float32[1]. A label out of range is an `IndexError`."""
    return _cross_entropy(probabilities, labels)
