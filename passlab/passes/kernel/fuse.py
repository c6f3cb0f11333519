"""Group the primitives into fusions, each of which will be one kernel.

    a = subtract(x, m); b = exp(a); s = reduce(b)  ->  s = fusion(x, m) { subtract; exp; reduce }

Only a fusion's result reaches memory. Views such as transposes and slices become index arithmetic, and cheap work
is repeated in each fusion that needs it. A value that stays in memory is declined, with the reason; `merge-kernels`
may yet put it in the same loop as its users. With `keep_narrow`, as for CUDA, each user widens 16-bit floats.
"""

from __future__ import annotations

from passlab.core import Module, Node, Rebuilder, Value
from passlab.core.ir import Instruction
from passlab.passes.regions import holds_graph

from .placement import Placement, is_splat, place


def fuse(module: Module, *, keep_narrow: bool = False) -> Module:
    placement = place(module, keep_narrow)
    order = {id: position for position, id in enumerate(module.definitions)}
    with Rebuilder(module) as rebuilder:
        # A kept value is protected from being fused into its users, not from ending a fusion.
        kept, rebuilder.keep = rebuilder.keep, set()
        for node in rebuilder.nodes(enter=holds_graph):
            name = next(iter(node.instruction.results), None)
            if name in placement.reasons:
                reason, user = placement.reasons[name]
                rebuilder.decline(node, f"it stays in memory: {reason}", other=user)
            if name in placement.roots:
                members = sorted(_members(node, module, placement), key=lambda each: order[each.results[0]])
                note = " ".join(each.op for each in members if each.op != "constant")
                rebuilder.replace(node, _fusion(rebuilder, members, placement), note=note)
        rebuilder.keep = kept
    return rebuilder.finish()


def _members(root: Node, module: Module, placement: Placement) -> list[Instruction]:
    root_id = root.instruction.results[0]
    members, pending = {root_id: root.instruction}, list(root.instruction.args)
    while pending:
        producer = module.definition(pending.pop())
        name = producer.results[0]
        if name not in members and (root_id in placement.inlined.get(name, ()) or is_splat(producer)):
            members[name] = producer
            pending += producer.args
    return list(members.values())


def _fusion(rebuilder: Rebuilder, members: list[Instruction], placement: Placement) -> tuple[Value, ...]:
    """A member that moves here keeps its id, and a copy of one that others need too gets a new one."""
    root = members[-1]
    inner = {result for member in members for result in member.results}
    inputs = [
        rebuilder.value(id) for id in dict.fromkeys(arg for each in members for arg in each.args) if id not in inner
    ]

    def build(*parameters: Value) -> tuple[Value, ...]:
        ids = {value.id: parameter.id for value, parameter in zip(inputs, parameters, strict=True)}
        for member in members:
            moves = placement.inlined.get(member.results[0]) == {root.results[0]} and not is_splat(member)
            results = member.results if moves else rebuilder.new_ids(len(member.results))
            ids.update(zip(member.results, results, strict=True))
            rebuilder.body.append(member._replace(args=tuple(ids[arg] for arg in member.args), results=results))
        return tuple(Value(rebuilder, id, type) for id, type in zip(results, root.types, strict=True))

    return rebuilder.add("fusion", inputs, regions=(rebuilder.region([each.type for each in inputs], build),))
