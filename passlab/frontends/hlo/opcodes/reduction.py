"""Reductions over axes and over windows, and batch norm."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from passlab import nn
from passlab.core import ops
from passlab.core.op import require
from passlab.core.types import Shape
from passlab.frontends.hlo.opcodes.indexing import scattered
from passlab.frontends.hlo.opcodes.table import Call, Tensor, Tree, Window, one_or_tuple, opcode
from passlab.frontends.hlo.scalars import ScalarFunction

# XLA leaves the order open. On the CPU it takes up to this many elements one after another, and so does passlab.
IN_ORDER_UP_TO = 32

Tensors = Sequence[Tensor]


def fold(merge: Callable[..., Tensors], xs: Tensors, inits: Tensors, axes: Sequence[int]) -> Tensors:
    """A reduction by any function of arrays. Neighbours in a long row are merged in pairs, which keeps their order."""
    kept = [axis for axis in range(xs[0].ndim) if axis not in axes]
    shape, length = [xs[0].shape[axis] for axis in kept], math.prod(xs[0].shape[axis] for axis in axes)
    rows: Tensors = [ops.reshape(ops.transpose(x, [*kept, *sorted(axes)]), (*shape, length)) for x in xs]
    tails: list[Tensors] = []
    is_long = length > IN_ORDER_UP_TO
    while is_long and length > 1:
        if length % 2:
            tails.append([row[..., -1] for row in rows])
        length //= 2
        rows = merge(*(row[..., first : 2 * length : 2] for first in (0, 1) for row in rows))
    totals: Tensors = [ops.broadcast(init, shape) for init in inits]
    for items in (*([row[..., at] for row in rows] for at in range(length)), *reversed(tails)):
        totals = merge(*totals, *items)
    return totals


def _reduced(merge: ScalarFunction, xs: Tensors, inits: Tensors, axes: Sequence[int]) -> Tensors:
    if merge.combiners and all(merge.combiners):
        return [ops.reduce(*each, axes) for each in zip(xs, inits, merge.combiners, strict=True)]
    if merge.arg_combiner:
        starts = inits[0], inits[1].astype(np.int64)
        best, position = ops.reduce((xs[0], xs[1].astype(np.int64)), starts, merge.arg_combiner, axes)
        return best, position.astype(xs[1].dtype)
    return fold(merge, xs, inits, axes)


def _arrays_and_inits(merge: ScalarFunction, operands: Tensors) -> tuple[Tensors, Tensors]:
    count = len(operands) // 2
    require(count and len(operands) == len(merge.dtypes) == 2 * count, "it takes arrays, and an initial value for each")
    require(len({x.shape for x in operands[:count]}) == 1, "its arrays must have one shape")
    dtypes = merge.dtypes[:count] * 2
    converted = [ops.convert(each, dtype) for each, dtype in zip(operands, dtypes, strict=True)]
    return converted[:count], converted[count:]


@opcode("reduce")
def reduce(call: Call, *operands: Tensor) -> Tree:
    merge, axes = call.function(), call.integers("dimensions", required=True)
    xs, inits = _arrays_and_inits(merge, operands)
    if all(xs[0].shape[axis] == 1 for axis in axes):  # XLA takes the initial value for an identity, and drops it here
        return one_or_tuple(np.squeeze(x, axes) for x in xs)
    return one_or_tuple(_reduced(merge, xs, inits, axes))


def _windows(x: Tensor, fill: Tensor, window: Window) -> Tensor:
    padded = ops.pad(x, fill, window.low, window.high, window.interior)
    return ops.windows(padded, window.sizes, window.strides, window.dilations)


def _running_axis(shape: Shape, window: Window) -> int | None:
    """JAX writes a cumulative sum as a window of the whole axis, with padding on one side."""
    axes = [axis for axis, size in enumerate(window.sizes) if size > 1 or window.low[axis] or window.high[axis]]
    if len(axes) != 1 or {*window.strides, *window.dilations, *window.base_dilations} != {1}:
        return None
    (axis,) = axes
    is_running = sorted((window.low[axis], window.high[axis])) == [0, shape[axis] - 1]
    return axis if is_running and window.sizes[axis] == shape[axis] else None


@opcode("reduce-window")
def reduce_window(call: Call, *operands: Tensor) -> Tree:
    merge = call.function()
    xs, inits = _arrays_and_inits(merge, operands)
    rank = xs[0].ndim
    window, combiners = call.window(rank), merge.combiners or [None] * len(xs)
    if all(combiners) and (axis := _running_axis(xs[0].shape, window)) is not None:
        flipped = (axis,) if window.high[axis] else ()
        pairs = zip(xs, combiners, strict=True)
        totals: Tensors = [np.flip(ops.cumulative(np.flip(x, flipped), each, axis), flipped) for x, each in pairs]
        return one_or_tuple(merge(*inits, *totals))
    # XLA skips the padding, so it must change nothing, even where the initial value would.
    identities = [each and each.identity(x.dtype) for x, each in zip(xs, combiners, strict=True)]
    fills = [init if identity is None else identity for init, identity in zip(inits, identities, strict=True)]
    views = [_windows(x, fill, window) for x, fill in zip(xs, fills, strict=True)]
    return one_or_tuple(_reduced(merge, views, inits, range(rank, 2 * rank)))


@opcode("select-and-scatter")
def select_and_scatter(call: Call, x: Tensor, source: Tensor, init: Tensor) -> Tensor:
    """Pooling's gradient: each window picks one of its elements, which gets that window's element of the source."""
    window, keeps = call.window(x.ndim), call.function("select")

    def pick(best: Tensor, position: Tensor, other: Tensor, other_position: Tensor) -> Tensors:
        stays = (other_position < 0) | ((position >= 0) & keeps(best, other)[0])
        return np.where(stays, best, other), np.where(stays, position, other_position)

    nothing = ops.constant(0, x.dtype), ops.constant(-1, np.int64)
    candidates = x, ops.reshape(ops.iota((x.size,)), x.shape)
    views = [_windows(each, fill, window) for each, fill in zip(candidates, nothing, strict=True)]
    _, positions = fold(pick, views, nothing, range(x.ndim, 2 * x.ndim))
    require(source.shape == positions.shape, f"its source must have the shape {positions.shape}")
    (result,) = scattered(call.function("scatter"), [ops.broadcast(init, (x.size,))], [source], [positions], x.ndim)
    return ops.reshape(result, x.shape)


@opcode("batch-norm-training", "batch-norm-inference", "batch-norm-grad")
def batch_norm(call: Call, *operands: Tensor) -> Tree:
    function = getattr(nn, call.instruction.opcode.replace("-", "_"))
    return function(*operands, epsilon=float(call.text("epsilon")), feature_index=call.integer("feature_index"))
