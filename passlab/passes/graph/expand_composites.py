"""Replace each composite op by the primitives that define it.

    softplus(x)  ->  add(maximum(x, 0), log1p(exp(negative(absolute(x)))))

`%` and `//` on floats and `**` on integers go the same way, as no processor has them.
No back end knows a composite, so this pass is required. Fusion then puts the pieces back into one loop.
"""

from __future__ import annotations

from collections.abc import Collection

from passlab.core import LimitError, Module, Rebuilder
from passlab.core.op import OPS
from passlab.core.ops.derived import EXPANDED_KINDS
from passlab.core.ops.promotion import kind_of

MAX_DEPTH = 64  # of composites that are defined by other composites


def expand_composites(module: Module) -> Module:
    composites = [name for name, op in OPS.items() if op.expansion]
    return expand(_expand_kinds(expand(module, composites)), composites)


def _expand_kinds(module: Module) -> Module:
    if module.body.ops.isdisjoint(EXPANDED_KINDS):
        return module
    with Rebuilder(module) as rebuilder:
        for node in rebuilder.nodes(*EXPANDED_KINDS):
            kinds, formula = EXPANDED_KINDS[node.op]
            if kind_of(node.result.dtype) in kinds:
                kind = "approximate" if kinds == "f" else "exact"
                rebuilder.replace(node, formula(*node.operands), f"expand_{node.op}", kind=kind, function=formula)
    return rebuilder.finish()


def expand(module: Module, composites: Collection[str]) -> Module:
    """Expand the nodes of these ops, and those that their expansions hold in turn."""
    for _ in range(MAX_DEPTH):
        present = module.body.ops.intersection(composites)
        expanded = _expand_once(module, present) if present else module
        if expanded is module:
            return module
        module = expanded
    raise LimitError(f"composites are nested more than {MAX_DEPTH} deep: {', '.join(sorted(present))}")


def _expand_once(module: Module, composites: Collection[str]) -> Module:
    with Rebuilder(module) as rebuilder:
        for node in rebuilder.nodes(*composites):
            op = OPS[node.op]
            assert op.expansion is not None
            # Most composites mean just what their expansion does. The others have a more exact meaning of their own.
            kind = "exact" if op.uses_machine else "approximate"
            pieces = op.expansion(*node.operands, **node.attrs)
            rebuilder.replace(node, pieces, f"expand_{node.op}", kind=kind, function=op.expansion)
    return rebuilder.finish()
