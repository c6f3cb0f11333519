"""Compute float16 and bfloat16 in float32, and round after each op, as NumPy does.

    add(a: f16, b: f16)  ->  convert(add(convert(a, f32), convert(b, f32)), f16)

float32 has more than twice the digits of either, so for + - * / and sqrt the second rounding changes nothing.
A sum or a matrix product accumulates in float32, and rounds once at the end. What only moves elements stays narrow.
"""

from __future__ import annotations

import numpy as np

from passlab.core.graph import current_graph
from passlab.core.ir import Module, Node
from passlab.core.op import OPS
from passlab.core.ops.promotion import convert
from passlab.core.rebuild import Rebuilder
from passlab.core.types import is_narrow_float
from passlab.core.value import Value
from passlab.passes.graph.legalizing import nodes_that_touch

NATIVE = ("where", "convert", "bitcast")  # the elementwise ops that back ends have for narrow floats
WIDE = np.dtype(np.float32)


def legalize_narrow_floats(module: Module) -> Module:
    with Rebuilder(module) as rebuilder:
        for node in nodes_that_touch(rebuilder, lambda type: is_narrow_float(type.dtype)):
            if computes(node):
                rounds_twice = node.op in ("fma", "scatter") or not OPS[node.op].correctly_rounded
                kind = "approximate" if rounds_twice else "exact"
                rebuilder.replace(node, in_float32(node), "compute_in_float32", kind=kind, function=in_float32)
    return rebuilder.finish()


def computes(node: Node) -> bool:
    op = OPS[node.op]
    combines = node.attrs.get("combiner") is not None
    return node.op not in NATIVE and (op.elementwise or op.arithmetic or combines or node.op in ("iota", "rank"))


def in_float32(node: Node) -> list[Value]:
    operands = [convert(each, WIDE) if is_narrow_float(each.dtype) else each for each in node.operands]
    attrs = {**node.attrs, "dtype": WIDE} if node.op == "iota" else node.attrs
    results = current_graph().add(node.op, operands, attrs)
    return [convert(new, old.dtype) for new, old in zip(results, node.results, strict=True)]
