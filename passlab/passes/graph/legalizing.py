"""What the passes that remove a family of types share."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from passlab.core.ir import Node
from passlab.core.op import OPS
from passlab.core.rebuild import Rebuilder
from passlab.core.types import Type


def handles_whole_buffers(name: str) -> bool:
    """Whether an op passes arrays on without looking at their elements, so that any type will do."""
    op = OPS[name]
    return name == "constant" or bool(op.regions) or op.declared or op.effect or op.reads_state


def nodes_that_touch(rebuilder: Rebuilder, is_illegal: Callable[[Type], bool]) -> Iterator[Node]:
    """The nodes that would read or write elements of such a type."""
    source = rebuilder.source
    illegal = set(filter(is_illegal, source.body.types))
    ops = [name for name in source.body.ops if not handles_whole_buffers(name)] if illegal else []
    # With no op named, the walk would offer every node. A launch is past the point where types are legalised.
    for node in rebuilder.nodes(*ops or [""], enter=lambda instruction: instruction.op != "launch"):
        if any(value.type in illegal for value in node.operands + node.results):
            yield node
