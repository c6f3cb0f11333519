"""Compute once what the program computes twice.

    a = exp(x); b = exp(x); add(a, b)  ->  a = exp(x); add(a, a)

Two nodes are the same when their ops, operands and attributes are. Constants must agree in dtype and in every bit,
so 0.0 is not -0.0 and 1 is not 1.0. A node in a branch or a loop can reuse one from outside, but never the reverse.
"""

from __future__ import annotations

from collections.abc import Hashable

from passlab.core import Instruction, Module, Node, Rebuilder, Region
from passlab.core.op import OPS
from passlab.passes.regions import holds_graph, regions_around


def common_subexpressions(module: Module) -> Module:
    scopes = regions_around(module.body)
    first: dict[tuple[Region, Hashable], Node] = {}
    with Rebuilder(module) as rebuilder:
        for node in rebuilder.nodes(enter=holds_graph):
            if node.regions or not node.instruction.results:
                continue
            key, around = _key(node.instruction), scopes[node.instruction.results[0]]
            twin = next((first[region, key] for region in around if (region, key) in first), None)
            if twin is None:
                first[around[-1], key] = node
            elif not node.instruction.is_pure:
                rebuilder.decline(node, "it may give another result each time", other=twin.result.id)
            else:
                rebuilder.replace(node, twin.results, note=f"the same as %{twin.result.id}")
    return rebuilder.finish()


def _key(instruction: Instruction) -> Hashable:
    op, args, attrs = OPS[instruction.op], instruction.args, sorted(instruction.attrs.items())
    # Python finds 0.0, -0.0 and False equal. Only a composite has such attributes, and their text tells them apart.
    spelling = repr(attrs) if op.expansion else ""
    return op.name, tuple(sorted(args)) if op.commutative else args, instruction.types, tuple(attrs), spelling
