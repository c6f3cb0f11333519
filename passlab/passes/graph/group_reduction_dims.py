"""Merge the neighbouring axes of a reduction into one.

    sum(x[32, 28, 28, 64], axes=(0, 1, 2))  ->  sum(reshape(x, [25088, 64]), axes=(0,))

One long loop vectorises better than a nest of short ones, and `split-reductions` then sees how scattered the axes
really are. The reshape costs nothing, unless the axes come from a view in which they are not neighbours in memory.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from passlab.core import Decline, Node, Value, decline, ops, rule, rule_pass
from passlab.core.op import OPS
from passlab.core.types import Shape

MAX_SEARCH = 64  # producers of the operand that are looked at


@rule("reduce", kind="exact")
def group_axes(node: Node) -> Value | tuple[Value, ...] | Decline | None:
    combiner, axes = node.attrs["combiner"], node.attrs["axes"]
    xs, inits = node.operands[: combiner.arity], node.operands[combiner.arity :]
    if len(axes) < 2:
        return None
    # A reduced axis joins the run of the one before it, and a kept axis stands alone.
    runs = [[*run] for _, run in itertools.groupby(range(xs[0].ndim), lambda axis: -1 if axis in axes else axis)]
    if len(runs) == xs[0].ndim:
        return decline("no two of its axes are neighbours")
    if view := _view_that_parts(xs, [run for run in runs if len(run) > 1]):
        return decline(f"a {view} keeps its axes apart in memory, so merging them would cost a division per element")
    shape = [math.prod(xs[0].shape[axis] for axis in run) for run in runs]
    merged = [position for position, run in enumerate(runs) if run[0] in axes]
    return ops.reduce([ops.reshape(x, shape) for x in xs], inits, combiner, merged)


def _view_that_parts(values: Sequence[Value], runs: list[list[int]]) -> str | None:
    """The op of a view, among the work that will be fused into the reduction, that breaks up one of the runs."""
    pending = list(values)
    seen: set[Node] = set()
    while pending and len(seen) < MAX_SEARCH:
        value = pending.pop()
        node = value.producer
        if node in seen:
            continue
        seen.add(node)
        if OPS[node.op].elementwise:
            pending += node.operands
        elif not all(_keeps_together(node, [axis for axis in run if value.shape[axis] > 1]) for run in runs):
            return node.op
    return None


def _keeps_together(node: Node, run: list[int]) -> bool:
    if len(run) < 2:
        return True
    if node.op == "transpose":
        sources = [node.attrs["permutation"][axis] for axis in run]
        return sources == list(range(sources[0], sources[0] + len(run)))
    if node.op in ("broadcast", "slice", "pad"):
        shape: Shape = node.result.shape
        source = (1,) * (len(shape) - node.operands[0].ndim) + node.operands[0].shape
        whole = all(source[axis] == shape[axis] for axis in run)
        forwards = node.op != "slice" or all(node.attrs["steps"][axis] == 1 for axis in run)
        return (whole and forwards) or (node.op == "broadcast" and all(source[axis] == 1 for axis in run))
    return node.op != "windows" and not (node.op == "iota" and node.attrs["axis"] in run)


group_reduction_dims = rule_pass("group_reduction_dims", [group_axes], __doc__)
