"""Sorting by any comparator, and top-k."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from passlab.core import ops
from passlab.core.op import require
from passlab.core.ops.control import scan
from passlab.frontends.hlo.opcodes.elementwise import total_order
from passlab.frontends.hlo.opcodes.table import Call, Tensor, Tree, custom_call, one_or_tuple, opcode
from passlab.frontends.hlo.scalars import ScalarFunction


def _network_order(before: ScalarFunction, rows: Sequence[Tensor]) -> Tensor:
    """The stable order, by a bitonic network. At each stage, position i meets position i ^ mask, if there is one."""
    shape, length = rows[0].shape, rows[0].shape[-1]
    levels = range((length - 1).bit_length())
    masks = [mask for level in levels for mask in ((2 << level) - 1, *(1 << bit for bit in reversed(range(level))))]
    here = ops.iota(shape, len(shape) - 1)

    def stage(state: Sequence[Tensor], items: Sequence[Tensor]) -> Tree:
        (order,), (mask,) = state, items
        there: Tensor = np.where(here ^ mask < length, here ^ mask, here)
        other = ops.take_along_last(order, there)
        first: Tensor = np.minimum(order, other)
        second: Tensor = np.maximum(order, other)
        # Both positions ask the same question, so they agree even if the comparator is not a strict order.
        (swaps,) = before(*(ops.take_along_last(row, each) for row in rows for each in (second, first)))
        return [np.where(swaps == (here < there), second, first)], ()

    return scan(stage, [here], [ops.constant(masks, np.int64)])[0][0]


def _sorted(before: ScalarFunction, xs: Sequence[Tensor], axis: int, count: int | None = None) -> list[Tensor]:
    require(len({x.shape for x in xs}) == 1, "its arrays must have one shape")
    rows = [np.moveaxis(x, axis, -1) for x in xs]
    if not rows[0].size:
        return list(xs)
    key = before.sort_key(rows)
    order = ops.rank(key[0], count, key[1]) if key else _network_order(before, rows)[..., :count]
    ordered: list[Tensor] = [ops.take_along_last(row, order) for row in rows]
    return [np.moveaxis(row, -1, axis) for row in ordered]


@opcode("sort")
def sort(call: Call, *xs: Tensor) -> Tree:
    (axis,) = call.integers("dimensions", required=True)
    return one_or_tuple(_sorted(call.function(), xs, axis))


@opcode("topk")
@custom_call("TopK", "__gpu$TopK")
def top_k(call: Call, x: Tensor) -> Tree:
    count = call.integer("k") if call.has("k") else call.type.shape[-1]
    order = ops.rank(total_order(x), count, call.flag("largest", default=True))
    return ops.take_along_last(x, order), order.astype(np.int32)


@custom_call("ApproxTopK")
def approximate_top_k(call: Call, x: Tensor, positions: Tensor, *inits: Tensor) -> Tree:
    """The exact answer is one that it may give."""
    axis = call.config()["reduction_dim"]
    return tuple(_sorted(call.function("called_computations"), [x, positions], axis, call.type.shape[axis]))
