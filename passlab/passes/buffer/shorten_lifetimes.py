"""Allocate each buffer just before its first use, and free it just after its last.

Buffers that are never alive together can share a place in the arena. One that nothing uses is removed.
"""

from __future__ import annotations

from passlab.core.ir import Instruction, Module, Node, Region
from passlab.core.rebuild import Rebuilder
from passlab.passes.buffer.editing import with_deallocs
from passlab.passes.buffer.sharing import Sharing
from passlab.passes.regions import map_regions

_BOOKKEEPING = ("alloc", "dealloc", "view", "constant", "external", "weight")


def shorten_lifetimes(module: Module) -> Module:
    buffers, events = Sharing(module), Rebuilder(module)
    body = map_regions(module.body, lambda region: _shortened(region, buffers, events))
    return module if body is module.body else with_deallocs(module.replace(body=body))


def _shortened(region: Region, buffers: Sharing, events: Rebuilder) -> list[Instruction]:
    # Time counts only the steps that do some work.
    times, clock = [], 0
    first_use: dict[int, int] = {}
    last_use: dict[int, int] = {}
    for step in region.body:
        times.append(clock)
        if step.op not in _BOOKKEEPING:
            for root in map(buffers.root, step.uses):
                first_use.setdefault(root, clock)
                last_use[root] = clock
            clock += 1
    outputs = list(map(buffers.root, region.outputs))
    for root in outputs:
        first_use.setdefault(root, clock)

    def chosen(step: Instruction, root: int, note: str) -> bool:
        movable = root not in buffers.swapped and not buffers.why_fixed(root)
        return movable and events.choose(Node(events.source, step), "shorten-lifetimes", f"{buffers.name(root)} {note}")

    body: list[Instruction] = []
    waiting: dict[int, list[Instruction]] = {}  # an alloc and its views, until their first use
    for step, time in zip(region.body, times, strict=True):
        root = buffers.root((step.args or step.results)[0]) if step.op in _BOOKKEEPING else -1
        if step.op == "alloc" and first_use.get(root) != time:
            note = f"is allocated {first_use[root] - time} steps later" if root in first_use else "is unused"
            if chosen(step, root, note):
                waiting[root] = []
        if root in waiting:
            waiting[root].append(step)
        elif step.op == "dealloc" and (early := time - last_use.get(root, time) - 1) > 0:
            if not chosen(step, root, f"is freed {early} steps earlier"):
                body.append(step)
        else:
            body += [each for used in step.uses for each in waiting.pop(buffers.root(used), ())]
            body.append(step)
    return body + [each for root in outputs for each in waiting.pop(root, ())]
