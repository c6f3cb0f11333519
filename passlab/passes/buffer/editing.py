"""Edits of several steps at once: a choice about a buffer moves its alloc, its uses and its dealloc together."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable

from passlab.core.buffers import Buffers
from passlab.core.ir import Instruction, Module, Region
from passlab.passes.regions import map_regions

Edit = Callable[[Instruction], Iterable[Instruction]]


def edited(module: Module, edit: Edit) -> Module:
    """With each step replaced by what `edit` gives for it, and the deallocs set right afterwards."""
    body = map_regions(module.body, lambda region: [new for old in region.body for new in edit(old)])
    return with_deallocs(module if body is module.body else module.replace(body=body))


def with_deallocs(module: Module) -> Module:
    """With one dealloc for each buffer that is no output. One that is missing or too early goes after the last use."""
    buffers = Buffers(module.body)

    def place(region: Region) -> list[Instruction]:
        last_use: dict[int, int] = {}
        for position, instruction in enumerate(region.body):
            if instruction.op == "alloc":
                last_use[instruction.results[0]] = position
            elif instruction.op != "dealloc":
                last_use.update((root, position) for root in map(buffers.root, instruction.uses) if root in last_use)
        for output in region.outputs:
            last_use.pop(buffers.root(output), None)
        staying = {
            each.args[0]: position
            for position, each in enumerate(region.body)
            if each.op == "dealloc" and position > last_use.get(each.args[0], position)
        }
        added = defaultdict(list)
        for id, position in last_use.items():
            if id not in staying:
                added[position].append(Instruction("dealloc", (id,), (), (), location=buffers.definitions[id].location))
        body = []
        for position, instruction in enumerate(region.body):
            if instruction.op != "dealloc" or staying.get(instruction.args[0]) == position:
                body += [instruction, *added.get(position, ())]
        return body

    body = map_regions(module.body, place)
    return module if body is module.body else module.replace(body=body)
