"""`Recording.check`: a verdict for every step, for the source before them and for the native code after them."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from passlab.core.errors import Error, VerifyError
from passlab.core.ir import Module
from passlab.core.verify import verify
from passlab.debugger.edges import edge_inputs
from passlab.debugger.findings import SAME, Finding, compare
from passlab.debugger.judge import SEVERITY, Difference, Verdict
from passlab.debugger.native import check_native
from passlab.debugger.origin import against_expected, against_origin
from passlab.debugger.progress import Progress
from passlab.debugger.report import Report, Table, count
from passlab.debugger.runs import Run, evaluate
from passlab.debugger.snapshot import Snapshot
from passlab.debugger.step import Step

if TYPE_CHECKING:
    from passlab.debugger.recording import Recording

GIVEN = "the given inputs"


@dataclass(repr=False)
class StepCheck(Report):
    """One step's verdict, from the inputs on which it did worst."""

    name: str
    verdict: Verdict
    error: float  # in ULPs. It is infinite for a crash, and for a NaN or an infinity that came or went.
    message: str
    difference: Difference | None
    on: str  # which inputs those were
    finding: Finding = field(repr=False)
    inputs: Sequence[np.ndarray] = field(repr=False)

    @classmethod
    def of(cls, name: str, finding: Finding, on: str, inputs: Sequence[np.ndarray]) -> StepCheck:
        difference = finding.difference
        error = difference.error if difference else np.inf if finding.verdict == "wrong" else 0.0
        message = finding.problem or str(difference or "")
        message += f", on inputs with {on}" if message and on != GIVEN else ""
        return cls(name, finding.verdict, error, message, difference, on, finding, inputs)

    def headline(self) -> str:
        return f"{self.name}: {self.verdict}{f': {self.message}' if self.message else ''}"


@dataclass(repr=False)
class Check(Report):
    steps: list[StepCheck]
    source: StepCheck | None = None  # the first snapshot against the source and `expected=`, where there is either
    native: StepCheck | None = None  # the machine code against the last snapshot, where there is any

    def __iter__(self) -> Iterator[StepCheck]:
        return (each for each in (self.source, *self.steps, self.native) if each)

    @property
    def ok(self) -> bool:
        return all(each.verdict in ("same", "rounding") for each in self)

    def __bool__(self) -> bool:
        return self.ok

    @property
    def first_wrong(self) -> StepCheck | None:
        return next((each for each in self if each.verdict == "wrong"), None)

    def headline(self) -> str:
        if wrong := self.first_wrong:
            place = "before the first pass" if wrong is self.source else "after the last pass, in the native code"
            return f"Wrong {place if wrong in (self.source, self.native) else f'in {wrong.name}'}: {wrong.message}"
        verdicts = [each.verdict for each in self.steps]
        tally = ", ".join(f"{verdicts.count(each)} {each}" for each in SEVERITY if each in verdicts)
        unchecked = next((each for each in self if each.verdict == "unchecked"), None)
        opening = f"Not fully checked ({unchecked.name}: {unchecked.message})" if unchecked else "Right"
        return f"{opening}: {count(len(verdicts), 'step')}{f', {tally}' if tally else ''}"

    def tables(self) -> list[Table]:
        rows = [(each.name, each.verdict, f"{each.error:.3g}" if each.error else "", each.message) for each in self]
        return [Table(("step", "verdict", "ULPs", "worst value"), rows)]

    def to_json(self) -> Any:
        return {"ok": self.ok, **super().to_json()}


def check(
    recording: Recording, edges: bool, expected: Any, progress: Progress, until_wrong: bool = False, native: bool = True
) -> Check:
    """With `until_wrong`, the steps after the first wrong one are left out."""
    steps, result = recording.steps, Check([])
    verified: dict[Snapshot, Module | Finding] = {}
    sets = [(GIVEN, recording.args), *(edge_inputs(recording.args) if edges else ())]
    last_runs: list[tuple[str, Run]] = []
    given: Run | None = None
    for number, (on, inputs) in enumerate(sets):
        position = [number * (len(steps) + 1), len(sets) * (len(steps) + 1) + 1, "source"]

        def tick(position: Any = position) -> None:
            progress(*position)

        first = _module_of(recording.first, verified)
        run = (
            evaluate(first, inputs, given and _without_memory(given), tick=tick) if isinstance(first, Module) else None
        )
        if on == GIVEN:
            given, result.source = run, _check_source(recording, run, expected)
            if until_wrong and result.first_wrong:
                return result
        elif run is None or run.error:
            continue  # the program itself does not accept these inputs
        for at, step in enumerate(steps):
            position[0], position[2] = number * (len(steps) + 1) + at + 1, step.name
            finding, run = _check_step(step, run, inputs, verified, tick)
            result.steps[at : at + 1] = [
                _worse(*result.steps[at : at + 1], StepCheck.of(step.name, finding, on, inputs))
            ]
            if until_wrong and result.steps[at].verdict == "wrong":
                del result.steps[at + 1 :]
                break
        if run:
            last_runs.append((on, _without_memory(run)))
    if native and recording.lowered and last_runs and not (until_wrong and result.first_wrong):
        findings = check_native(recording.lowered, [run for _, run in last_runs], recording.options, progress)
        checks = (
            StepCheck.of("native", each, on, run.inputs) for each, (on, run) in zip(findings, last_runs, strict=True)
        )
        result.native = _worse(*checks)
    return result


def _without_memory(run: Run) -> Run:
    return dataclasses.replace(run, values={}, memory={}, launches={})


def _check_source(recording: Recording, run: Run | None, expected: Any) -> StepCheck | None:
    findings: list[tuple[str, Finding | None]] = []
    if run is None or run.error:
        if expected is not None:
            findings.append(("expected=", Finding("unchecked", problem="the first snapshot does not run")))
    else:
        if expected is not None:
            findings.append(("expected=", against_expected(run, expected, recording.origin)))
        if recording.origin:
            findings.append((recording.origin.name, against_origin(run, recording.origin)))
    checks = []
    for name, finding in findings:
        if finding:
            checks.append(StepCheck.of("source", finding, GIVEN, recording.args))
            checks[-1].message = f"against {name}{f', {checks[-1].message}' if checks[-1].message else ''}"
    return _worse(*checks) if checks else None


def _check_step(
    step: Step,
    run: Run | None,
    inputs: Sequence[np.ndarray],
    verified: dict[Snapshot, Module | Finding],
    tick: Callable[[], None],
) -> tuple[Finding, Run | None]:
    if step.error:
        return Finding("wrong", problem=step.error.message), None
    after = _module_of(step.new, verified)
    if isinstance(after, Finding):
        return (after if step.changed else dataclasses.replace(after, verdict="unchecked")), None
    if run is None:
        return Finding("unchecked", problem="its input cannot be run"), evaluate(after, inputs, tick=tick)
    if after is run.module and not run.error:
        return SAME, run
    return compare(run, after, step.rewrites, tick)


def _module_of(snapshot: Snapshot, verified: dict[Snapshot, Module | Finding]) -> Module | Finding:
    """A snapshot's module, or why there is none to run."""
    if snapshot not in verified:
        try:
            module = snapshot.module
        except Error as error:
            module, reason = None, str(error)
        else:
            reason = f"{snapshot.language} cannot be run"
        verified[snapshot] = verify_or_say(module) if module else Finding("unchecked", problem=reason)
    return verified[snapshot]


def verify_or_say(module: Module) -> Module | Finding:
    try:
        verify(module)
    except VerifyError as error:
        return Finding("wrong", problem=f"its result does not verify: {error}", node=error.node)
    return module


def _worse(*checks: StepCheck) -> StepCheck:
    """Of wrong ones, the one with the earliest rewrite, and then the first."""

    def badness(each: StepCheck) -> tuple[int, float]:
        first = min((rewrite.number for rewrite in each.finding.suspects), default=0)
        return SEVERITY.index(each.verdict), -first if each.verdict == "wrong" else each.error

    return max(checks, key=badness)
