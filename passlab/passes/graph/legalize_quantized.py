"""Run the ops that move or compare quantised numbers on their stored integers.

    transpose(q: i8<0.5, 3>)  ->  reinterpret(transpose(reinterpret(q): i8)): i8<0.5, 3>

A scale is positive, so the integers have the order of the numbers that they stand for. All other arithmetic is
already a `dequantize`, an op on floats and a `quantize`. Between two ops the reinterpretations cancel.
"""

from __future__ import annotations

from passlab.core.graph import constant, current_graph
from passlab.core.ir import Module, Node
from passlab.core.literal import Literal
from passlab.core.ops.encoding import reinterpret, storage_type
from passlab.core.rebuild import Rebuilder
from passlab.core.rewrite import apply_rules, rule
from passlab.core.value import Value
from passlab.passes.graph.legalizing import nodes_that_touch


def legalize_quantized(module: Module) -> Module:
    with Rebuilder(module) as rebuilder:
        for node in nodes_that_touch(rebuilder, lambda type: type.quant is not None):
            rebuilder.replace(node, on_stored_integers(node), "on_stored_integers", function=on_stored_integers)
    return apply_rules(rebuilder.finish(), [cancel_reinterpretations])


def stored(value: Value) -> Value:
    if value.type.quant is None:
        return value
    plain = storage_type(value.type)
    if value.producer.op == "constant":
        return constant(Literal(value.producer.attrs["value"].array, plain))
    return reinterpret(value, plain)


def on_stored_integers(node: Node) -> list[Value]:
    results = current_graph().add(node.op, [stored(each) for each in node.operands], node.attrs)
    return [reinterpret(new, old.type) for new, old in zip(results, node.results, strict=True)]


@rule("reinterpret", kind="exact")
def cancel_reinterpretations(node: Node) -> Value | None:
    """Two in a row are one, or none."""
    (x,) = node.operands
    return reinterpret(x, node.result.type) if x.producer.op == "reinterpret" else None
