"""Move a transpose or a reshape down through elementwise work, to meet a later one and cancel.

    transpose(maximum(transpose(x, p), 0), inverse of p)  ->  maximum(x, 0)

Models that were converted from another layout are full of such pairs. One with no partner below it stays where it is.
"""

from __future__ import annotations

import numpy as np

from passlab.core import Decline, Module, Node, Value, decline, ops, rule
from passlab.core.op import OPS
from passlab.core.rewrite import apply_rules
from passlab.passes.graph.patterns import beneath, made_by, splat_like, splat_of, with_operands
from passlab.passes.graph.simplify.movement import merge_reshapes, merge_transposes

Partners = dict[int, str]  # for a value, the op that its chain of elementwise users ends in


def sink_transposes(module: Module) -> Module:
    if module.body.ops.isdisjoint(("transpose", "reshape")):
        return module
    return apply_rules(module, [sink, merge_transposes, merge_reshapes], partners=_partners(module))


def _partners(module: Module) -> Partners:
    """The results of elementwise nodes, all of whose uses lead to the same kind of view."""
    ends = dict.fromkeys((*module.body.outputs, *module.keep), "")
    partners = {}
    for each in reversed(list(module.body.walk())):
        end = each.op if each.op in ("transpose", "reshape") else ""
        if OPS[each.op].elementwise and (end := ends.get(each.results[0], "")):
            partners[each.results[0]] = end
        for used in each.uses:
            ends[used] = end if ends.get(used, end) == end else ""
    return partners


@rule(kind="exact")
def sink(node: Node, *, partners: Partners) -> Value | Decline | None:
    """Do elementwise work before the view of its operands, not after."""
    op = partners.get(node.instruction.results[0]) if node.instruction.results else None
    view = op and next(filter(None, (made_by(operand, op) for operand in node.operands)), None)
    if not view:
        return None
    sources = [source for operand in node.operands if (source := _before(view, operand)) is not None]
    if len(sources) < len(node.operands):
        return decline(f"another operand would need a {op} of its own")
    return with_operands(view, [with_operands(node, sources)])


def _before(view: Node, operand: Value) -> Value | None:
    """The value of which `operand` is the same view, if that costs nothing."""
    shape, producer = view.operands[0].shape, operand.producer
    if producer.op == view.op and producer.attrs == view.attrs and producer.operands[0].shape == shape:
        return producer.operands[0]
    if splat_of(operand) is not None:
        return splat_like(operand, shape)
    if view.op == "transpose" and producer.op in ("broadcast", "constant"):
        small = beneath(operand, "broadcast")
        small = ops.reshape(small, (1,) * (operand.ndim - small.ndim) + small.shape)
        return ops.broadcast(ops.transpose(small, np.argsort(view.attrs["permutation"])), shape)
    return None
