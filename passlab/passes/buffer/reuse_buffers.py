"""Let a kernel write its result over an input that nothing reads afterwards.

    %y = alloc;  launch(in %t, out %y);  dealloc(%t)   ->   launch(inout %t)

The input's cache lines are loaded already, so the result needs no others. The kernel must be done with
each element before it overwrites it, which `t + 1` is and `t + t[::-1]` is not.
"""

from __future__ import annotations

from passlab.core.buffers import IN, OUT
from passlab.core.ir import Instruction, Module, Node
from passlab.core.rebuild import Rebuilder
from passlab.passes.buffer.sharing import Sharing, Timeline
from passlab.passes.regions import regions


def reuse_buffers(module: Module) -> Module:
    buffers, events = Sharing(module), Rebuilder(module)
    for region in regions(module.body):
        timeline = Timeline(buffers, region)
        for step in region.body:
            if step.op == "launch":
                _reuse_inputs(step, timeline, events)
    return buffers.finish()


def _reuse_inputs(launch: Instruction, timeline: Timeline, events: Rebuilder) -> None:
    buffers, node = timeline.buffers, Node(events.source, launch)
    operands = list(zip(launch.args, launch.attrs["modes"], strict=True))
    unclaimed = [id for id, mode in operands if mode == IN and buffers.kind(id) == "alloc"]
    for result in (id for id, mode in operands if mode == OUT):
        for source in unclaimed:
            if buffers.spans[source].bytes != buffers.spans[result].bytes:
                continue
            if reason := timeline.why_apart(source, result):
                events.decline(node, reason, other=source)
            elif events.choose(node, "reuse-buffers", f"{buffers.name(result)} overwrites {buffers.name(source)}"):
                timeline.merge(source, result)
                unclaimed = [id for id in unclaimed if buffers.root(id) != buffers.root(result)]
                break
