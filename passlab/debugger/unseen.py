"""Faults that the evaluator cannot see, and the step that makes them show in the machine code.

The evaluator runs a stage on whole arrays, whatever its schedule, and reads all of a buffer before it writes any. So a
race between threads, or a result that overwrites what is still to be read, leaves every snapshot right until the loops
are explicit. To place one, each snapshot is finished with the required passes alone, and run natively.
"""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any

from passlab.core.errors import Error
from passlab.core.ir import Module
from passlab.core.ops.kernel import SCHEDULE
from passlab.debugger.findings import Finding, worst_finding
from passlab.debugger.native import check_native, finished
from passlab.debugger.progress import Progress
from passlab.debugger.runs import QUICK_LOOP_WORK, evaluate, loop_work
from passlab.debugger.step import Step

if TYPE_CHECKING:
    from passlab.debugger.recording import Recording

REPEATS = 3  # of each native run, as a race may be lost only now and then


def is_unseen(step: Step) -> bool:
    """Whether it is an optional step that changed a schedule or the buffers."""
    if step.required or not step.changed or not isinstance(step.before, Module) or not isinstance(step.after, Module):
        return False
    return step.level == "buffer" or _schedules(step.before) != _schedules(step.after)


def _schedules(module: Module) -> list[tuple[str, Any]]:
    return [(key, each.attrs[key]) for each in module.body.walk() for key in SCHEDULE if each.attrs.get(key)]


class NativeTrials:
    """Holds the machine code of one snapshot after another against the evaluator, on one set of inputs."""

    def __init__(self, recording: Recording, inputs: Any, progress: Progress) -> None:
        self.options, self.progress = recording.options, progress
        graphs = [step.before for step in recording.steps if step.level == "graph"]
        self.run = evaluate(graphs[-1] if graphs else recording.module, inputs)

    def finding(self, snapshot: Module, threads: int | None = None) -> Finding:
        options = replace(self.options, threads=threads or self.options.threads)
        if loop_work(snapshot.body) <= QUICK_LOOP_WORK:
            self.run = evaluate(snapshot, self.run.inputs, self.run)
        try:
            lowered = finished(snapshot, options)
        except Error as error:
            return Finding("unchecked", problem=str(error))
        return worst_finding(check_native(lowered, [self.run] * REPEATS, options, self.progress))

    def first_to_break(self, steps: list[Step]) -> tuple[Step, Finding] | None:
        """The first of these after which the code is wrong, unless the fault lies elsewhere."""
        for step in steps:
            if (finding := self.finding(step.after)).verdict == "wrong":
                is_cause = not self._only_exposes(step) and self.finding(step.before).verdict != "wrong"
                return (step, finding) if is_cause else None
        return None

    def _only_exposes(self, step: Step) -> bool:
        """A stock schedule is the way to most of the back end's code, so it answers only for races."""
        return step.level != "buffer" and not step.is_own and self.finding(step.after, threads=1).verdict == "wrong"
