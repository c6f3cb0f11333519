"""`Recording.benchmark`: what each pass did to the run time, where that time goes, and which rewrite cost most."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from passlab.compiler import runner
from passlab.core import buffers
from passlab.core.errors import Error
from passlab.core.events import Listener
from passlab.core.ir import NOWHERE, Location, Module
from passlab.debugger import roofline
from passlab.debugger.blame import Culprit
from passlab.debugger.progress import Progress, shown
from passlab.debugger.report import Report, Table, duration, size
from passlab.debugger.snapshot import same_region
from passlab.debugger.step import Step
from passlab.debugger.timing import Call, Speed, Timing, call_of, race

if TYPE_CHECKING:
    from passlab.debugger.recording import Recording

PROFILE_RUNS = 20
SLOWEST_IN_PYTHON = 0.01  # seconds of compiled code; the same loops may take Python 500 times as long


@dataclass(frozen=True)
class StepTime:
    """The program after a step, finished with the required passes alone."""

    name: str
    seconds: float
    noise: float
    verdict: Speed  # beside the program before the step
    ratio: float  # its time over that program's, in the same rounds
    compile_seconds: float | None


@dataclass(frozen=True)
class KernelTime:
    name: str
    location: Location
    seconds: float
    bytes: int
    flops: int
    roofline: float  # the least time that this machine needs for its bytes or its FLOPs, over the time that it took
    bandwidth: float  # that machine's bytes a second, for a kernel of this size


@dataclass(repr=False)
class Slowdown(Culprit):
    """The rewrite without which the finished program gains most."""

    seconds: float
    seconds_without: float


@dataclass(repr=False)
class Benchmark(Report):
    seconds: float  # of the finished program
    first_seconds: float  # with the required passes alone
    steps: list[StepTime]
    kernels: list[KernelTime]
    peak_flops: float
    peak_bytes: int  # of memory in one call: the arena and the results
    origin: str | None  # what else can run the source, such as NumPy
    origin_seconds: float | None
    race_seconds: float = field(repr=False)
    recording: Any = field(default=None, repr=False)

    def blame(self, *, progress: Progress | None = None) -> Slowdown | None:
        """The rewrite that cost most, or None if the program is no faster without any one pass."""
        with shown(progress, "blame") as report:
            result = self.recording.results["slowdown"] = _Ablation(self.recording, self.race_seconds, report).culprit()
        return result

    def headline(self) -> str:
        beside = f", {self.origin} {duration(self.origin_seconds)}" if self.origin_seconds else ""
        if not self.steps and not self.peak_bytes:
            return f"Runs in {duration(self.seconds)}{beside}."
        memory = f"It needs {size(self.peak_bytes)} of memory."
        return f"Runs in {duration(self.seconds)} (unoptimised {duration(self.first_seconds)}{beside}). {memory}"

    def tables(self) -> list[Table]:
        steps = [
            (each.name, duration(each.seconds), duration(each.noise), each.verdict, duration(each.compile_seconds))
            for each in self.steps
        ]
        kernels = [
            (
                each.name,
                duration(each.seconds),
                size(each.bytes),
                f"{each.flops:,}",
                f"{each.roofline:.0%}",
                str(each.location),
            )
            for each in self.kernels
        ]
        return [
            Table(("after", "run time", "noise", "verdict", "compile time"), steps),
            Table(("kernel", "run time", "bytes", "FLOPs", "of roofline", "from"), kernels),
        ]


def benchmark(recording: Recording, seconds: float, progress: Progress) -> Benchmark:
    if recording.machine_code:
        return _benchmark_of_another(recording.machine_code.prepare(recording.args), recording, seconds)
    final = call_of(recording.executable, recording.args)
    total = len(recording.steps) + 1
    progress(0, total, "the program before any pass")
    timed = list(_step_times(recording, seconds, progress))
    progress(total - 1, total, "kernels")
    with np.errstate(all="ignore"):
        finished, *others = race([final, *_origin_call(recording)], seconds)
    lowered = recording.executable.module
    memory = buffers.arena_bytes(lowered) + sum(type.nbytes for type in lowered.body.output_types)
    first_seconds = timed[0].seconds / timed[0].ratio if timed else finished.seconds
    origin, its_time = (recording.origin.name, others[0].seconds) if recording.origin and others else (None, None)
    peak = getattr(recording.executable, "peak_flops", None) or roofline.peak_flops(recording.options.threads)
    kernels = _kernel_times(recording, min(PROFILE_RUNS, int(seconds / finished.seconds) + 1), peak)
    return Benchmark(
        finished.seconds, first_seconds, timed, kernels, peak, memory, origin, its_time, seconds, recording
    )


def _benchmark_of_another(call: Call, recording: Recording, seconds: float) -> Benchmark:
    """Only another compiler's finished program can be run. Python is left out where it would take minutes."""
    call()  # numba compiles at the first call
    (finished,) = race([call], seconds)
    others = race(_origin_call(recording), seconds) if recording.origin and finished.seconds < SLOWEST_IN_PYTHON else []
    origin, its_time = (recording.origin.name, others[0].seconds) if recording.origin and others else (None, None)
    return Benchmark(finished.seconds, finished.seconds, [], [], 0.0, 0, origin, its_time, seconds, recording)


def _origin_call(recording: Recording) -> list[Call]:
    try:
        calls = [recording.origin.prepare(recording.args)] if recording.origin else []
        with np.errstate(all="ignore"):
            for call in calls:
                call()
    except Exception:
        return []  # the other library cannot run it
    return calls


def _step_times(recording: Recording, seconds: float, progress: Progress) -> Iterator[StepTime]:
    """Only two programs are held at a time, as each has its own copy of the weights."""
    if not recording.steps:
        return
    options = dataclasses.replace(recording.options, pipeline=None, target=recording.executable.module.target)
    before = runner.finish(recording.module, options)
    timing: Timing | None = None
    for at, step in enumerate(recording.steps):
        progress(at, len(recording.steps) + 1, step.name)
        after = runner.finish(step.after, options) if step.changed else before
        if same_region(before.module.body, after.module.body):  # the same code
            base = timing = timing or race([call_of(before, recording.args)], seconds)[0]
        else:
            base, timing = race([call_of(each, recording.args) for each in (before, after)], seconds)
        yield StepTime(
            step.name, timing.seconds, timing.noise, timing.against(base), timing.seconds / base.seconds, step.seconds
        )
        before = after


def _kernel_times(recording: Recording, runs: int, peak_flops: float) -> list[KernelTime]:
    executable: Any = recording.executable
    if not hasattr(executable, "profile"):
        return []
    times = np.min([executable.profile(*recording.args) for _ in range(runs)], axis=0)
    # FLOPs are counted on stages, before the loops are made explicit.
    staged = next(
        (step.before for step in reversed(recording.steps) if "stage" in step.before.body.ops), executable.module
    )
    launches = [each for each in buffers.steps(staged.body) if each.op == "launch"]
    by_ids = {each.regions[0].parameter_ids: each for each in launches}
    kernels = []
    for kernel, seconds in zip(executable.kernels, times.tolist(), strict=True):
        launch = by_ids.get(kernel.instruction.regions[0].parameter_ids, kernel.instruction)
        moved, flops = roofline.bytes_moved(launch), roofline.flops(launch.regions[0])
        bandwidth = getattr(executable, "peak_bandwidth", None) or roofline.peak_bandwidth(
            moved, recording.options.threads
        )
        share = min(1.0, max(moved / bandwidth, flops / peak_flops) / max(seconds, 1e-9))
        kernels.append(KernelTime(kernel.name, kernel.location, seconds, moved, flops, share, bandwidth))
    return kernels


class _Ablation:
    """Leaves rewrites out of the whole pipeline. A step that looks harmless alone may stop a later fusion."""

    def __init__(self, recording: Recording, seconds: float, progress: Progress) -> None:
        self.recording, self.seconds, self.progress = recording, seconds, progress
        self.pipeline = recording.live_pipeline("blaming a slowdown")
        self.whole = call_of(recording.executable, recording.args)

    def culprit(self) -> Slowdown | None:
        steps = [step for step in self.recording.steps if step.changed and not step.required]
        gains: dict[Step, float] = {}
        for done, step in enumerate(steps):
            self.progress(done, len(steps), f"without {step.name}")
            if call := self._without(step, None):
                whole, without = race([self.whole, call], self.seconds)
                if without.against(whole) == "faster":
                    gains[step] = whole.seconds / without.seconds
        if not gains:
            return None
        step = max(gains, key=gains.__getitem__)
        rewrites = list(step.rewrites)
        while len(rewrites) > 1:
            self.progress(0, len(rewrites), f"among {len(rewrites)} rewrites of {step.name}")
            halves = rewrites[: len(rewrites) // 2], rewrites[len(rewrites) // 2 :]
            calls = [self._without(step, [each.number for each in half]) or self.whole for half in halves]
            first, second = race(calls, self.seconds)
            rewrites = halves[first.seconds > second.seconds]
        rewrite = rewrites[0] if rewrites else None
        whole, without = race(
            [self.whole, self._without(step, [rewrite.number] if rewrite else None) or self.whole], self.seconds
        )
        rule, node, location = (rewrite.rule, rewrite.node, rewrite.location) if rewrite else (step.name, None, NOWHERE)
        place = f" on {node.op} from {location}" if node else ""
        message = f"{rule}{place} slows the program from {duration(without.seconds)} to {duration(whole.seconds)}"
        return Slowdown(step, rule, node, location, message, rewrite, whole.seconds, without.seconds)

    def _without(self, step: Step, numbers: Collection[int] | None) -> Call | None:
        """The program without these rewrites of a step, or without all of it. None if that cannot be compiled."""
        assert step.live and step.index is not None
        try:
            module: Module = (
                step.before if numbers is None else step.live.run(step.before, Listener(False, skip=frozenset(numbers)))
            )
            lowered = self.pipeline.with_passes(self.pipeline.passes[step.index + 1 :]).run(module)
            return call_of(runner.build(lowered, self.pipeline.target, self.recording.options), self.recording.args)
        except Error:
            return None
