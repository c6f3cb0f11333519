"""`Recording.blame`: from the first wrong step to the one rewrite that made it wrong."""

from __future__ import annotations

import bisect
import linecache
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from passlab.core.events import Listener, Rewrite
from passlab.core.ir import NOWHERE, Location, Module, Node
from passlab.core.ops.loops import is_lowered
from passlab.core.text.printer import Printer
from passlab.debugger.check import Check, StepCheck, verify_or_say
from passlab.debugger.findings import Finding, compare
from passlab.debugger.judge import Difference
from passlab.debugger.progress import Progress
from passlab.debugger.raised import explained_with_place
from passlab.debugger.report import Report, Table
from passlab.debugger.runs import evaluate
from passlab.debugger.snapshot import Line, ModuleSnapshot, Snapshot, same_region
from passlab.debugger.step import Step
from passlab.debugger.unseen import NativeTrials, is_unseen

if TYPE_CHECKING:
    from passlab.debugger.recording import Recording

Judge = Callable[[Module, Sequence[Rewrite]], Finding]  # of a step's result after only these of its rewrites

LOOKS_LIKE_ROUNDING = 100  # ULPs
UNSEEN = "The machine code is right before this rewrite, so it is not allowed here, or is not translated right"


@dataclass(repr=False)
class Culprit(Report):
    """A rewrite, or a whole pass where it reported none."""

    step: Step
    rule: str
    node: Node | None  # as it was before the rewrite
    location: Location
    message: str
    rewrite: Rewrite | None = field(repr=False)

    def headline(self) -> str:
        return self.message

    @property
    def shown_line(self) -> Line | None:
        """In another compiler's program, the node's own line."""
        lines = () if isinstance(self.step.old, ModuleSnapshot) else self.step.old.lines
        return next((each for each in lines if each.key.lstrip("%") == self.location.name), None)

    @property
    def node_text(self) -> str:
        """With its attributes, which are often what a rule got wrong."""
        if self.shown_line:
            return self.shown_line.text.strip()
        return Printer().nodes((self.node.instruction,))[0].text.removesuffix(" {") if self.node else ""

    def facts(self) -> list[tuple[str, str]]:
        file, line, _ = self.location
        return [
            ("step", self.step.name if self.step.index is None else f"{self.step.index}: {self.step.name}"),
            ("rule", self.rule + (f" ({self.rewrite.kind})" if self.rewrite else "")),
            ("node", self.node_text),
            ("from", str(self.location) if self.location != NOWHERE else ""),
            ("line", linecache.getline(file, line).strip() if file and line and self.step.live else ""),
        ]

    def tables(self) -> list[Table]:
        return [Table(("", ""), [fact for fact in self.facts() if fact[1]])]


@dataclass(repr=False)
class Blame(Culprit):
    """The first wrong rewrite. Its step is named "source" or "native" for a fault before or after the passes."""

    error: float  # in ULPs; infinite for a crash
    difference: Difference | None
    inputs: Sequence[np.ndarray] = field(repr=False)  # on which it is wrong

    def facts(self) -> list[tuple[str, str]]:
        is_measured = self.difference and self.difference.is_in_ulps
        return [*super().facts(), ("error", f"{self.error:.3g} ULP" if is_measured else "")]


def blame(recording: Recording, checked: Check, progress: Progress) -> Blame | None:
    wrong = checked.first_wrong
    if wrong is None:
        return None
    if wrong is checked.source:
        return _blame_outside(recording.first, checked)
    if wrong is checked.native:
        return _blame_unseen(recording, len(recording.steps), wrong, progress) or _blame_outside(
            recording.last, checked
        )
    at = next(at for at, each in enumerate(checked.steps) if each is wrong)
    step = recording.steps[at]
    makes_loops = step.required and not step.error and is_lowered(step.after.body)
    if makes_loops and (found := _blame_unseen(recording, at, wrong, progress)):
        return found
    return _blame_step(step, wrong, progress)


def _blame_outside(snapshot: Snapshot, checked: Check) -> Blame:
    wrong = checked.first_wrong
    assert wrong
    found = _blame(Step(wrong.name, snapshot, snapshot), wrong.name, wrong.finding.node, None, wrong)
    return replace(found, message=checked.headline())


def _blame_step(step: Step, wrong: StepCheck, progress: Progress) -> Blame:
    if step.error and step.error.rule:
        return _blame(step, step.error.rule, step.error.node, None, wrong)
    run = cache(lambda: evaluate(step.before, wrong.inputs))

    def judge(module: Module, made: Sequence[Rewrite]) -> Finding:
        return compare(run(), module, made)[0]

    suspects = wrong.finding.suspects or (step.rewrites if wrong.difference is None else ())
    may_retry = suspects and step.live and step.error and not step.error.is_overdue
    if may_retry and _replayed(step, 0, judge).problem == wrong.finding.problem:
        suspects = ()  # it fails in the same way with none of its rewrites
    return _blame_among(step, suspects, wrong, judge, progress)


def _blame_unseen(recording: Recording, end: int, wrong: StepCheck, progress: Progress) -> Blame | None:
    """The schedule or the buffer rewrite, in the steps up to `end`, before which the machine code is right."""
    if not (steps := list(filter(is_unseen, recording.steps[:end]))):
        return None
    trials = NativeTrials(recording, wrong.inputs, progress)
    if not (broken := trials.first_to_break(steps)):
        return None
    step, finding = broken
    wrong = StepCheck.of(step.name, finding, wrong.on, wrong.inputs)
    found = _blame_among(step, step.rewrites, wrong, lambda module, made: trials.finding(module), progress)
    return replace(found, message=f"{found.message}. {UNSEEN}")


def _blame_among(step: Step, suspects: Sequence[Rewrite], wrong: StepCheck, judge: Judge, progress: Progress) -> Blame:
    if len(suspects) > 1 and _can_replay(step):
        rewrite, finding = _bisect(step, suspects, judge, progress)
        wrong = StepCheck.of(step.name, finding or wrong.finding, wrong.on, wrong.inputs)
    elif suspects and (len(suspects) == 1 or wrong.finding.node):
        rewrite = next((each for each in suspects if each.node == wrong.finding.node), suspects[-1])
    else:
        return _blame(step, step.name, step.error.node if step.error else wrong.finding.node, None, wrong)
    return _blame(step, rewrite.rule, rewrite.node, rewrite, wrong)


def _blame(step: Step, rule: str, node: Node | None, rewrite: Rewrite | None, wrong: StepCheck) -> Blame:
    location = node.location if node else NOWHERE
    place = (f" on {node.op}" if node else "") + (f" from {location}" if location != NOWHERE else "")
    message = f"{rule} {'failed' if step.error else 'is wrong'}{place}: {wrong.message}"
    looks_like_rounding = wrong.difference and wrong.difference.is_in_ulps and wrong.error < LOOKS_LIKE_ROUNDING
    if rewrite and rewrite.kind == "exact" and looks_like_rounding:
        message += ". It is declared exact, so it must keep every bit"
    return Blame(step, rule, node, location, message, rewrite, wrong.error, wrong.difference, wrong.inputs)


def _bisect(
    step: Step, suspects: Sequence[Rewrite], judge: Judge, progress: Progress
) -> tuple[Rewrite, Finding | None]:
    """The first of the suspects after which the step is wrong, found by running the pass again up to one of them."""
    findings: dict[Rewrite, Finding] = {}

    def is_wrong_after(rewrite: Rewrite) -> bool:
        progress(len(findings), len(suspects).bit_length(), f"{step.name} up to rewrite {rewrite.number}")
        findings[rewrite] = _replayed(step, rewrite.number + 1, judge)
        return findings[rewrite].verdict == "wrong"

    rewrite = suspects[bisect.bisect_left(suspects, True, hi=len(suspects) - 1, key=is_wrong_after)]
    return rewrite, findings.get(rewrite)


def _can_replay(step: Step) -> bool:
    """A pass that keeps a count or draws random numbers does something else each time."""
    if step.live is None:
        return False
    try:
        return same_region(step.live.run(step.before).body, step.after.body)
    except Exception:
        return step.error is not None


def _replayed(step: Step, limit: int, judge: Judge) -> Finding:
    assert step.live
    listener = Listener(limit=limit)
    try:
        partial = verify_or_say(step.live.run(step.before, listener))
    except Exception as error:
        return Finding("wrong", problem=explained_with_place(error))
    return partial if isinstance(partial, Finding) else judge(partial, listener.rewrites)
