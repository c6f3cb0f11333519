"""Remove the nodes whose results nothing uses.

A node with a side effect stays, and so does a value that `keep=` names.
"""

from __future__ import annotations

from passlab.core import Module, Rebuilder
from passlab.passes.regions import holds_graph


def dead_code(module: Module) -> Module:
    used = set(module.body.all_uses())
    ends = {each.op for each in module.body.walk() if used.isdisjoint(each.results)} - {"parameter"}
    if not ends:
        return module
    with Rebuilder(module) as rebuilder:
        # Only the last node of a dead chain is erased. What fed it goes with it, so the module is never half cut.
        for node in rebuilder.nodes(*ends, enter=holds_graph):
            if not used.isdisjoint(node.instruction.results):
                continue
            if node.instruction.has_effect:
                rebuilder.decline(node, "it has a side effect")
            else:
                rebuilder.erase(node)
    return rebuilder.finish()
