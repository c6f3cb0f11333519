"""Take a mean from the variance of the same data, which computes it anyway.

    divide(sum(x, axes), count); moments(x, axes)  ->  moments(x, axes)

A batch norm that is written as `x.mean(axes)` and `x.var(axes)` then reads x once for its statistics, not twice.
"""

from __future__ import annotations

import math

from passlab.core import Module, Node, Rebuilder, ops
from passlab.core.ops.statistics import block_plan
from passlab.core.types import Shape
from passlab.passes.graph.patterns import beneath, made_by, splat_of


def share_moments(module: Module) -> Module:
    # Only at the top level is it certain that both nodes run. For little data, the two already begin with one sum.
    wanted = {
        (each.args[0], each.attrs["axes"]): each.attrs
        for each in module.body.body
        if each.op == "moments" and block_plan(module.value(each.args[0]).shape, each.attrs["axes"])
    }
    if not wanted:
        return module
    made: dict[tuple[int, Shape], Node] = {}
    with Rebuilder(module) as rebuilder:
        for node in rebuilder.nodes("divide", "moments", enter=lambda _: False):
            source = node if node.op == "moments" else _sum_within_mean(node)
            if source is None or (key := (source.instruction.args[0], source.attrs["axes"])) not in wanted:
                continue
            if node.op == "divide":
                x = source.operands[0]
                mean, _ = made[key].results if key in made else rebuilder.add("moments", [x], wanted[key])
                if rebuilder.replace(node, ops.reshape(mean, node.result.shape), "reuse_mean", kind="reassociating"):
                    made[key] = rebuilder.value(rebuilder.id_of(mean)).producer
            elif key not in made:
                made[key] = node
            elif made[key].attrs == node.attrs:
                rebuilder.replace(node, made[key].results, "reuse_moments")
    return rebuilder.finish()


def _sum_within_mean(division: Node) -> Node | None:
    total, count = division.operands
    node = made_by(beneath(total, "reshape"), "reduce")
    if node is None or node.attrs["combiner"] != "add" or splat_of(node.operands[1]) != 0:
        return None
    terms = math.prod(node.operands[0].shape[axis] for axis in node.attrs["axes"])
    return node if splat_of(count) == terms else None
