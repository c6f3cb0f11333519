"""Keep two buffers for a loop's state, and swap them after each turn in place of a copy.

    while { %t = alloc;  launch(in %u, out %t);  copy(%t, %u) }
    ->  %t = alloc;  while { launch(in %u, out %t);  swap(%t, %u) }

It is for state that cannot be updated in place, as in a stencil. A swap exchanges two addresses.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from passlab.core.buffers import steps
from passlab.core.ir import Instruction, Module, Node
from passlab.core.rebuild import Rebuilder
from passlab.passes.buffer.editing import edited
from passlab.passes.buffer.sharing import Sharing, Timeline


def swap_loop_buffers(module: Module, *, least_bytes: int = 256) -> Module:
    if "while" not in module.body.ops:
        return module
    buffers, events = Sharing(module), Rebuilder(module)
    groups: dict[int, frozenset[int]] = {}  # the buffers whose memory each may come to hold
    swaps: set[int] = set()
    for loop in (each for each in steps(module.body) if each.op == "while"):
        timeline = Timeline(buffers, loop.regions[1])
        for position, step in enumerate(timeline.body):
            if step.op != "copy":
                continue
            group = frozenset().union(*(groups.get(root, {root}) for root in map(buffers.root, step.args)))
            if reason := _why_not(timeline, position, group, least_bytes):
                events.decline(Node(module, step), reason)
            elif events.choose(Node(module, step), "swap-loop-buffers"):
                groups.update(dict.fromkeys(group, group))
                swaps.add(id(step))

    # Buffers that swap are allocated together, where the first of them was.
    together = defaultdict(list)
    for root in sorted(groups, key=buffers.order.__getitem__):
        together[min(groups[root], key=buffers.order.__getitem__)].append(buffers.definitions[root])

    def edit(step: Instruction) -> Iterator[Instruction]:
        if step.op == "alloc" and step.results[0] in groups:
            yield from together[step.results[0]]
        else:
            yield step._replace(op="swap") if id(step) in swaps else step

    return edited(module, edit) if swaps else module


def _why_not(timeline: Timeline, position: int, group: frozenset[int], least_bytes: int) -> str | None:
    buffers, sides = timeline.buffers, timeline.body[position].args
    if buffers.spans[sides[0]].bytes < least_bytes:
        return f"a copy of under {least_bytes} bytes costs no more than a swap"
    if not all(buffers.kind(id) == "alloc" and buffers.is_whole(id) for id in sides):
        return "only whole allocated buffers can swap"
    if timeline.is_live_after(buffers.root(sides[0]), position):
        return f"{buffers.name(sides[0])} is still to be read"
    if len(group & buffers.results) > 1:
        return "two outputs cannot trade their memory"
    if not buffers.swapped.isdisjoint(group):
        return "one of them swaps with a third buffer"
    return next(filter(None, map(buffers.why_fixed, group)), None)
