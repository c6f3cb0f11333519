"""Judge a step in parts, where its rewrites build on each other.

A pass may look through a value that it has just replaced, as `legalize-complex` does. The later rewrite is then held
against an expression that includes the earlier one, and a harmless rounding there may look like a fault here. Run up
to the rewrite before, the pass shows the operands that this one really got.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from passlab.core.events import Listener, Rewrite
from passlab.core.ir import Module
from passlab.debugger.findings import Finding, compare, worst_finding
from passlab.debugger.runs import Run
from passlab.debugger.step import Step


def compare_in_parts(
    step: Step, old: Run, after: Module, rewrites: Sequence[Rewrite], tick: Callable[[], None]
) -> tuple[Finding, Run]:
    """As `compare`, for consecutive rewrites of a step. Only a stock pass is sure to do the same when run again."""
    finding, new = compare(old, after, rewrites, tick)
    suspects = finding.suspects
    is_compound = len(suspects) > 1 and any(each.kind != "exact" for each in suspects)
    if not (finding.verdict == "wrong" and finding.difference and is_compound and step.live and step.live.stock):
        return finding, new
    limit = suspects[len(suspects) // 2].number
    halfway = step.live.run(step.before, Listener(limit=limit))
    first, middle = compare_in_parts(step, old, halfway, [each for each in rewrites if each.number < limit], tick)
    if first.verdict in ("wrong", "unchecked"):
        return first, new
    second, _ = compare_in_parts(step, middle, after, [each for each in rewrites if each.number >= limit], tick)
    return second if second.verdict == "unchecked" else worst_finding([first, second]), new
