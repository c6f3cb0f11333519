"""Turn each high-level step of a hand-built buffer program into graph ops, which the other passes then compile.

    apply(in %x, out %y) { max_pool }   ->   %v = read_buffer(%x);  %r = max_pool(%v);  copy(%r, %y)

`remove-copies` later takes away the copies that this adds.
"""

from __future__ import annotations

from passlab.core.buffers import IN, OUT
from passlab.core.graph import emit
from passlab.core.ir import Module
from passlab.core.ops.buffers import copy
from passlab.core.rebuild import Rebuilder
from passlab.core.value import Value


def open_applies(module: Module) -> Module:
    if "apply" not in module.body.ops:
        return module
    with Rebuilder(module) as rebuilder:
        for node in rebuilder.nodes("apply"):
            operands = list(zip(node.operands, node.attrs["modes"], strict=True))
            values = [_contents(buffer) for buffer, mode in operands if mode != OUT]
            targets = [buffer for buffer, mode in operands if mode != IN]
            for result, target in zip(rebuilder.inline(node.regions[0], values), targets, strict=True):
                copy(result, target)
            rebuilder.replace(node, None)
    return rebuilder.finish(level="graph")


def _contents(buffer: Value) -> Value:
    """What a buffer holds now. An input or a constant never changes, so it serves as it is."""
    return buffer if buffer.producer.op in ("parameter", "constant") else emit("read_buffer", buffer)
