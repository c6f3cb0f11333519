"""Run the passes that `jit` would run, and keep what each one did."""

from __future__ import annotations

import time
import traceback
from collections.abc import Iterable

from passlab.core.errors import UnsupportedError
from passlab.core.events import PASS_SECONDS, Listener, Surroundings
from passlab.core.ir import Module, Node
from passlab.core.pipeline import Pass
from passlab.core.rebuild import Rebuilder
from passlab.debugger.raised import explained_with_place
from passlab.debugger.snapshot import ModuleSnapshot
from passlab.debugger.step import Failure, Step


def record(first: ModuleSnapshot, passes: Iterable[Pass], seconds: float | None = PASS_SECONDS) -> list[Step]:
    """One step for each pass, up to and with the first that fails."""
    steps: list[Step] = []
    old = first
    for each in passes:
        listener, failure, start = Listener(seconds=seconds), None, time.perf_counter()
        try:
            module = each.run(old.module, listener)
        except Exception as error:
            module, failure = old.module, _failure(error, listener, old.module)
        elapsed = time.perf_counter() - start
        new = old if module is old.module else ModuleSnapshot(module, old.printer)
        options = {**each.defaults, **each.options}
        step = Step(each.name, old, new, len(steps), each.doc, elapsed, options, each.required, failure, live=each)
        step.rewrites, step.declines = listener.rewrites, listener.declines
        steps.append(step)
        if failure:
            break
        old = new
    return steps


def _failure(error: Exception, listener: Listener, module: Module) -> Failure:
    rule, node = listener.current or (None, getattr(error, "node", None))
    if isinstance(node, Node):  # it is a view of a rebuilder that will never finish
        producers = (node.graph.definition(arg) for arg in node.instruction.args if isinstance(node.graph, Rebuilder))
        node = Node(Surroundings(module, (node.instruction, *producers)), node.instruction)
    stack = "".join(traceback.format_exception(error, limit=-8))
    node = node if isinstance(node, Node) else None
    return Failure(explained_with_place(error), rule, node, stack, is_refusal=isinstance(error, UnsupportedError))
