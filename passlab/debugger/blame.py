"""`Recording.blame`: from the first wrong step to the one rewrite that made it wrong."""

from __future__ import annotations

import bisect
import linecache
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from passlab.core.events import Listener, Rewrite
from passlab.core.ir import NOWHERE, Location, Node
from passlab.debugger.check import Check, StepCheck, verify_or_say
from passlab.debugger.findings import Finding, compare
from passlab.debugger.judge import Difference
from passlab.debugger.progress import Progress
from passlab.debugger.report import Report, Table
from passlab.debugger.runs import Run, evaluate
from passlab.debugger.snapshot import Line, ModuleSnapshot, same_region
from passlab.debugger.step import Step

if TYPE_CHECKING:
    from passlab.debugger.recording import Recording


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

    def facts(self) -> list[tuple[str, str]]:
        file, line, _ = self.location
        return [
            ("step", self.step.name if self.step.index is None else f"{self.step.index}: {self.step.name}"),
            ("rule", self.rule + (f" ({self.rewrite.kind})" if self.rewrite else "")),
            ("node", self.shown_line.text.strip() if self.shown_line else str(self.node or "")),
            ("from", str(self.location) if self.location != NOWHERE else ""),
            ("line", linecache.getline(file, line).strip() if file and line and self.step.live else ""),
        ]

    def tables(self) -> list[Table]:
        first, *rest = [fact for fact in self.facts() if fact[1]]
        return [Table(first, rest)]


@dataclass(repr=False)
class Blame(Culprit):
    """The first wrong rewrite. Its step is named "source" or "native" for a fault before or after the passes."""

    error: float  # in ULPs; infinite for a crash
    difference: Difference | None
    inputs: Sequence[np.ndarray] = field(repr=False)  # on which it is wrong

    def facts(self) -> list[tuple[str, str]]:
        return [*super().facts(), ("error", f"{self.error:.3g} ULP")]


def blame(recording: Recording, checked: Check, progress: Progress) -> Blame | None:
    wrong = checked.first_wrong
    if wrong is None:
        return None
    if wrong is checked.source or wrong is checked.native:
        snapshot = recording.first if wrong is checked.source else recording.last
        step = Step(wrong.name, snapshot, snapshot)
        return _blame(step, wrong.name, wrong.finding.node, None, wrong, checked.headline())
    step = recording.steps[next(at for at, each in enumerate(checked.steps) if each is wrong)]
    if step.error and step.error.rule:
        return _blame(step, step.error.rule, step.error.node, None, wrong)
    suspects = wrong.finding.suspects or (step.rewrites if wrong.difference is None else ())
    rewrite = suspects[0] if len(suspects) == 1 else None
    if len(suspects) > 1:
        rewrite, finding = _bisect(step, suspects, wrong, progress)
        wrong = StepCheck.of(step.name, finding, wrong.on, wrong.inputs)
    if rewrite:
        return _blame(step, rewrite.rule, rewrite.node, rewrite, wrong)
    return _blame(step, step.name, step.error.node if step.error else wrong.finding.node, None, wrong)


def _blame(
    step: Step, rule: str, node: Node | None, rewrite: Rewrite | None, wrong: StepCheck, message: str = ""
) -> Blame:
    location = node.location if node else NOWHERE
    place = (f" on {node.op}" if node else "") + (f" from {location}" if location != NOWHERE else "")
    promise = (
        ". It is declared exact, so it must keep every bit"
        if rewrite and rewrite.kind == "exact" and wrong.error < 100
        else ""
    )
    message = message or f"{rule} {'failed' if step.error else 'is wrong'}{place}: {wrong.message}{promise}"
    return Blame(step, rule, node, location, message, rewrite, wrong.error, wrong.difference, wrong.inputs)


def _bisect(step: Step, suspects: Sequence[Rewrite], wrong: StepCheck, progress: Progress) -> tuple[Rewrite, Finding]:
    """The first of the suspects after which the step is wrong, found by running the pass again up to one of them."""
    if _can_replay(step):
        run = evaluate(step.before, wrong.inputs)
        findings: dict[Rewrite, Finding] = {}

        def is_wrong_after(rewrite: Rewrite) -> bool:
            progress(len(findings), len(suspects).bit_length(), f"{step.name} up to rewrite {rewrite.number}")
            findings[rewrite] = _replayed(step, run, rewrite.number + 1)
            return findings[rewrite].verdict == "wrong"

        rewrite = suspects[bisect.bisect_left(suspects, True, hi=len(suspects) - 1, key=is_wrong_after)]
        return rewrite, findings.get(rewrite, wrong.finding)
    nearest = (each for each in suspects if each.node == wrong.finding.node)
    return next(nearest, suspects[-1]), wrong.finding


def _can_replay(step: Step) -> bool:
    """A pass that keeps a count or draws random numbers does something else each time."""
    if step.live is None:
        return False
    try:
        return same_region(step.live.run(step.before).body, step.after.body)
    except Exception:
        return step.error is not None


def _replayed(step: Step, run: Run, limit: int) -> Finding:
    assert step.live
    listener = Listener(limit=limit)
    try:
        partial: Any = verify_or_say(step.live.run(step.before, listener))
    except Exception as error:
        return Finding("wrong", problem=str(error))
    return partial if isinstance(partial, Finding) else compare(run, partial, listener.rewrites)[0]
