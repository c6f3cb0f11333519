"""Remove a copy by making its two buffers one.

    launch(in %x, out %t);  copy(%t, %x)   ->   launch(inout %x)

That is right if neither buffer is written while the other is still to be read. It is how a loop comes
to update its state in place, and how `y[i] = v` comes to touch one element and not all of `y`.
"""

from __future__ import annotations

from passlab.core.ir import Module, Node
from passlab.core.rebuild import Rebuilder
from passlab.passes.buffer.sharing import Sharing, Timeline
from passlab.passes.regions import regions


def remove_copies(module: Module) -> Module:
    if "copy" not in module.body.ops:
        return module
    buffers, events = Sharing(module), Rebuilder(module)
    refusals = []
    for region in regions(module.body):
        timeline = Timeline(buffers, region)
        for step in region.body:
            if step.op != "copy" or buffers.is_self_copy(step):
                continue
            source, target = step.args
            note = f"{buffers.name(source)} and {buffers.name(target)} are one buffer"
            if reason := timeline.why_apart(source, target):
                refusals.append((step, reason))
            elif events.choose(Node(module, step), "remove-copies", note):
                timeline.merge(source, target)
    for step, reason in refusals:
        if not buffers.is_self_copy(step):  # a later merge may have removed it after all
            events.decline(Node(module, step), reason)
    return buffers.finish()
