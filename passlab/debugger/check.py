"""`Recording.check`: a verdict for every step, for the source before them and for the native code after them."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from passlab.core.errors import Error, VerifyError
from passlab.core.ir import Module
from passlab.core.verify import verify
from passlab.debugger.edges import edge_inputs
from passlab.debugger.findings import SAME, Finding
from passlab.debugger.judge import SEVERITY, Difference, Verdict
from passlab.debugger.native import check_native, is_simulated
from passlab.debugger.origin import Origin, against_expected, against_origin
from passlab.debugger.progress import Progress
from passlab.debugger.report import Report, Table, count
from passlab.debugger.runs import MOST_LOOP_WORK, QUICK_LOOP_WORK, Run, evaluate, loop_work
from passlab.debugger.snapshot import Snapshot
from passlab.debugger.step import Step
from passlab.debugger.substeps import compare_in_parts

if TYPE_CHECKING:
    from passlab.debugger.recording import Recording

GIVEN = "the given inputs"
SIMULATED = ". The CUDA code ran on the simulator, not on a GPU."
TOO_LONG = Finding("unchecked", problem="its loops are too long for the evaluator")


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
    simulated: bool = False  # whether the simulator stood in for a GPU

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
            if wrong is self.native:
                return f"Wrong after the last pass, in the native code: {wrong.message}" + SIMULATED * self.simulated
            return f"Wrong {'before the first pass' if wrong is self.source else f'in {wrong.name}'}: {wrong.message}"
        verdicts = [each.verdict for each in self.steps]
        tally = ", ".join(f"{verdicts.count(each)} {each}" for each in SEVERITY if each in verdicts)
        unchecked = next((each for each in self if each.verdict == "unchecked"), None)
        opening = f"Not fully checked ({unchecked.name}: {unchecked.message})" if unchecked else "Right"
        return f"{opening}: {count(len(verdicts), 'step')}{f', {tally}' if tally else ''}" + SIMULATED * self.simulated

    def tables(self) -> list[Table]:
        rows = [(each.name, each.verdict, f"{each.error:.3g}" if each.error else "", each.message) for each in self]
        return [Table(("step", "verdict", "ULPs", "worst value"), rows)]

    def to_json(self) -> Any:
        return {"ok": self.ok, **super().to_json()}


def check(
    recording: Recording, edges: bool, expected: Any, progress: Progress, until_wrong: bool = False, native: bool = True
) -> Check:
    """With `until_wrong`, the steps after the first wrong one are left out."""
    sets = [(GIVEN, recording.args), *(edge_inputs(recording.args) if edges else ())]
    checker = _Checker(recording, until_wrong, progress, len(sets))
    for on, inputs in sets:
        checker.evaluate_steps(on, inputs, expected)
    if native and checker.last_runs and not (until_wrong and checker.result.first_wrong):
        if recording.lowered:
            checker.run_natively(recording.lowered)
        elif recording.machine_code:
            checker.result.native = _check_machine_code(recording.machine_code, *checker.last_runs[0])
    return checker.result


class _Checker:
    def __init__(self, recording: Recording, until_wrong: bool, progress: Progress, sets: int) -> None:
        self.recording, self.until_wrong, self.progress = recording, until_wrong, progress
        self.result = Check([])
        self.steps = recording.steps
        self.modules: dict[Snapshot, Module | Finding] = {}
        self.given: Run | None = None  # of the first snapshot, which says how long its loops may run
        self.last_runs: list[tuple[str, Run]] = []  # for each set of inputs, of the last snapshot that was evaluated
        self.too_long: dict[int, Step] = {}  # the steps whose explicit loops would take the evaluator too long
        self.done, self.total, self.label = 0, sets * len(self.steps) + 1, "source"

    def tick(self) -> None:
        self.progress(self.done, self.total, self.label)

    def evaluate_steps(self, on: str, inputs: Sequence[np.ndarray], expected: Any) -> None:
        first = self.module_of(self.recording.first)
        run = evaluate(first, inputs, self.given, tick=self.tick) if isinstance(first, Module) else None
        if on == GIVEN:
            self.given, self.result.source = run and run.without_memory(), _check_source(self.recording, run, expected)
        elif run is None or run.error:
            return  # the program itself does not accept these inputs
        if self.until_wrong and self.result.source and self.result.source.verdict == "wrong":
            return
        for at, step in enumerate(self.steps):
            self.done, self.label = self.done + 1, step.name
            after = self.module_of(step.new)
            if run and not step.error and isinstance(after, Module) and loop_work(after.body) > QUICK_LOOP_WORK:
                self.too_long[at], finding = step, TOO_LONG
            else:
                finding, run = self.check_step(step, run, inputs)
            checks = self.result.steps
            checks[at : at + 1] = [_worse(*checks[at : at + 1], StepCheck.of(step.name, finding, on, inputs))]
            if self.until_wrong and checks[at].verdict == "wrong":
                self.steps, checks[at + 1 :] = self.steps[: at + 1], []
                break
        if run:
            self.last_runs.append((on, run.without_memory()))

    def check_step(self, step: Step, run: Run | None, inputs: Sequence[np.ndarray]) -> tuple[Finding, Run | None]:
        if step.error:
            return Finding("wrong", problem=step.error.message), None
        after = self.module_of(step.new)
        if isinstance(after, Finding):
            return (after if step.changed else dataclasses.replace(after, verdict="unchecked")), None
        if run is None:
            return Finding("unchecked", problem="its input cannot be run"), evaluate(after, inputs, tick=self.tick)
        if after is run.module and not run.error:
            return SAME, run
        return compare_in_parts(step, run, after, step.rewrites, self.tick)

    def run_natively(self, lowered: Module) -> None:
        """Native code also stands in for the evaluator on steps with long loops."""
        latest: StepCheck | None = None
        for at, step in self.too_long.items():
            is_inherited = latest is not None and (not step.changed or latest.verdict == "wrong")
            latest = self.native_check(step.after) if step.changed or latest is None else latest
            self.result.steps[at] = self.from_native(step, latest, is_inherited)
        self.result.simulated = is_simulated(lowered, self.recording.options)
        self.result.native = latest or self.native_check(lowered)

    def native_check(self, module: Module) -> StepCheck:
        staged = next((step.before for step in reversed(self.steps) if step.level == "kernel"), None)
        runs = [run for _, run in self.last_runs]
        findings = check_native(module, runs, self.recording.options, self.progress, staged)
        pairs = zip(findings, self.last_runs, strict=True)
        return _worse(*(StepCheck.of("native", finding, on, run.inputs) for finding, (on, run) in pairs))

    def from_native(self, step: Step, native: StepCheck, is_inherited: bool) -> StepCheck:
        """Wrong native code may be the step's fault or the emitter's. Only the evaluator can tell, however slowly."""
        finding = native.finding
        if is_inherited:
            finding = Finding("unchecked", problem="its input is already wrong natively") if step.changed else SAME
        elif native.verdict == "wrong" and loop_work(step.after.body) <= MOST_LOOP_WORK:
            finding = self.check_step(step, evaluate(step.before, native.inputs, tick=self.tick), native.inputs)[0]
        elif native.verdict == "wrong" and step.live and step.live.stock:
            finding = TOO_LONG
        return StepCheck.of(step.name, finding, native.on, native.inputs)

    def module_of(self, snapshot: Snapshot) -> Module | Finding:
        """A snapshot's module, or why there is none to run."""
        if snapshot not in self.modules:
            try:
                module, reason = snapshot.module, f"{snapshot.language} cannot be run"
            except Error as error:
                module, reason = None, str(error)
            self.modules[snapshot] = verify_or_say(module) if module else Finding("unchecked", problem=reason)
        return self.modules[snapshot]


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


def _check_machine_code(code: Origin, on: str, run: Run) -> StepCheck | None:
    """Another compiler's own result against its last snapshot. XLA's code flushes denormals."""
    again = evaluate(run.module.replace(flush_denormals=True), run.inputs, run)
    finding = None if again.error else against_origin(again, code)
    if finding and finding.difference:
        finding = dataclasses.replace(finding, difference=finding.difference.reversed())
    return StepCheck.of("native", finding, on, run.inputs) if finding else None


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
