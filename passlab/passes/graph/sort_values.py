"""Sort the elements themselves, where a ranking only serves to gather them in order.

    gather(x, iota, rank(x))  ->  sort(x)

A ranking carries a position beside each key, so a vector holds half as many, and the gather jumps about in memory.
"""

from __future__ import annotations

from passlab.core import Decline, Node, Value, decline, emit, rule, rule_pass
from passlab.passes.graph.patterns import has_one_use, made_by

SHORTEST = 5  # elements; fewer are ranked by a handful of comparisons


@rule("gather", kind="exact")
def sort_without_positions(node: Node) -> Value | Decline | None:
    x, *rows, positions = node.operands
    ranking = made_by(positions, "rank")
    if ranking is None or not len(rows) + 1 == positions.ndim == x.ndim:
        return None
    if not all(_counts_along(indices, axis) for axis, indices in enumerate(rows)):
        return None
    keys = ranking.operands[0]
    widening = made_by(keys, "convert") if x.dtype.itemsize == 2 and keys.dtype == "float32" else None
    if x.id not in (keys.id, widening and widening.operands[0].id):
        return None
    if positions.shape != x.shape:
        return decline("only the first places are wanted, and a ranking finds those without sorting")
    if not has_one_use(positions):
        return decline("the positions have another use")
    if x.shape[-1] < SHORTEST or x.dtype == bool or x.type.quant:
        return decline(f"it is for rows of at least {SHORTEST} plain numbers")
    ordered: Value = emit("sort", x, descending=ranking.attrs["descending"])
    return ordered


def _counts_along(indices: Value, axis: int) -> bool:
    iota = made_by(indices, "iota")
    if iota is None:
        return indices.constant is not None and indices.shape[axis] == 1 and not indices.constant.any()
    return bool(iota.attrs["axis"] == axis and indices.dtype == "int64")


sort_values = rule_pass("sort_values", [sort_without_positions], __doc__)
