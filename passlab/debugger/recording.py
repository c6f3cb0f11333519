"""A recorded compilation, and the questions that it answers. Each answer is worked out in a file of its own."""

from __future__ import annotations

import linecache
import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from passlab import pipelines
from passlab.backends.executable import Executable
from passlab.compiler import Options, runner
from passlab.core.errors import Error
from passlab.core.events import PASS_SECONDS
from passlab.core.float_mode import standard_floats
from passlab.core.ir import Module
from passlab.core.pipeline import Pipeline
from passlab.core.text.parser import parse
from passlab.debugger.benchmark import Benchmark, benchmark
from passlab.debugger.blame import Blame, blame
from passlab.debugger.check import Check, check
from passlab.debugger.comparison import Comparison, compare_recordings
from passlab.debugger.follow import Trail, follow
from passlab.debugger.nans import FirstNan, first_nan
from passlab.debugger.native import target_of
from passlab.debugger.origin import Origin
from passlab.debugger.progress import Progress, shown
from passlab.debugger.record import record
from passlab.debugger.reduce import reduce
from passlab.debugger.report import Report, Table, count, duration
from passlab.debugger.snapshot import ModuleSnapshot, Snapshot
from passlab.debugger.step import Step
from passlab.debugger.testfile import as_pytest
from passlab.debugger.why_not import WhyNot, why_not

StepLike = Step | int | str


class Recording(Report):
    """The steps of one compilation. In a notebook it shows as the debugger.

    Each long call takes `progress=`, a function of (done, total, label) that may raise to cancel it.
    """

    def __init__(
        self,
        name: str,
        first: Snapshot,
        steps: Sequence[Step],
        args: Sequence[np.ndarray] = (),
        *,
        options: Options | None = None,
        pipeline: Pipeline | None = None,
        origin: Origin | None = None,
    ) -> None:
        self.name, self.first, self.steps, self.args = name, first, list(steps), tuple(args)
        self.options = options or Options()
        self.pipeline = pipeline  # every pass that it was to run. None if they cannot be run again.
        self.origin = origin
        self.machine_code: Origin | None = None  # what another compiler made in the end, if it can be run
        self.results: dict[str, Any] = {}  # the latest answer to each question, by the name of its method

    @classmethod
    def of(
        cls,
        module: Module,
        args: Sequence[np.ndarray],
        options: Options,
        origin: Origin | None = None,
        pipeline: Pipeline | None = None,
        pass_seconds: float | None = PASS_SECONDS,
    ) -> Recording:
        """Compile a module as `jit` would, or run just the passes of `pipeline`."""
        if pipeline is None:
            module, pipeline = runner.prepare(module, options)
        first = ModuleSnapshot(module)
        steps = record(first, pipeline, pass_seconds)
        return cls(module.name, first, steps, args, options=options, pipeline=pipeline, origin=origin)

    @property
    def module(self) -> Any:
        """The program before the first pass: a `Module`, or the `Snapshot` of another compiler's."""
        return self.first.program

    @property
    def last(self) -> Snapshot:
        return self.steps[-1].new if self.steps else self.first

    @cached_property
    def lowered(self) -> Module | None:
        """What the back end gets, unless a pass failed or the passes were another compiler's."""
        last = self.last
        if not isinstance(last, ModuleSnapshot) or last.level != "buffer" or any(step.error for step in self.steps):
            return None
        # A recording of a few chosen passes may stop among the buffers.
        usual, done = pipelines.pipeline(target_of(last.module, self.options)), {step.name for step in self.steps}
        missing = (each for each in usual if each.required and each.level == "buffer" and each.name not in done)
        return usual.with_passes(missing).run(last.module)

    @cached_property
    def executable(self) -> Executable:
        """The compiled program, with its kernels and their code."""
        if self.lowered is None:
            failed = next((step for step in self.steps if step.error), None)
            raise Error(
                f"there is no compiled program: {failed.headline() if failed else 'the passes were not passlab’s'}"
            )
        return runner.build(self.lowered, target_of(self.lowered, self.options), self.options)

    @cached_property
    def sources(self) -> dict[str, str]:
        """The text of each Python file or cell that a node came from."""
        files = {line.location.file for line in self.first.lines if line.location.line}
        texts = {file: "".join(linecache.getlines(file)) for file in files if file and _is_python(file)}
        return {file: text for file, text in sorted(texts.items()) if text}

    @property
    def remarks(self) -> list[str]:
        """What LLVM's vectorisers said, in a recording of LLVM's or numba's passes."""
        return [remark for step in self.steps for remark in step.remarks]

    def step(self, which: StepLike) -> Step:
        """A step by its position or its name. Of several with one name, the first."""
        if isinstance(which, int | np.integer) and -len(self.steps) <= which < len(self.steps):
            return self.steps[which]
        for step in self.steps:
            if step is which or step.name == which:
                return step
        raise Error(f"there is no step {which!r}: the steps are {', '.join(step.name for step in self.steps)}")

    def live_pipeline(self, purpose: str) -> Pipeline:
        if self.pipeline is None:
            raise Error(
                f"{purpose} needs to run the passes again: for a saved recording, use pl.open(path, pipeline=...), "
                "or --load on the command line"
            )
        return self.pipeline

    @standard_floats()
    def check(self, edges: bool = False, expected: Any = None, *, progress: Progress | None = None) -> Check:
        """A verdict for each step: "same", "rounding", "wrong" or "unchecked".

        `edges` adds inputs with NaNs, infinities, signed zeros and tiny and huge numbers. `expected` is the outputs,
        or a dict from the names of values to what they should hold.
        """
        with shown(progress, "check") as report:
            result = self.results["check"] = check(self, edges, expected, report)
        return result

    @standard_floats()
    def blame(self, edges: bool = False, expected: Any = None, *, progress: Progress | None = None) -> Blame | None:
        """The first wrong rewrite, or None if `check` would find nothing wrong."""
        with shown(progress, "blame") as report:
            result = self.results["blame"] = blame(self, check(self, edges, expected, report, until_wrong=True), report)
        return result

    @standard_floats()
    def reduce(self, edges: bool = False, *, seconds: float = 60, progress: Progress | None = None) -> Recording:
        """The recording of a minimal program and input on which the same rule is to blame.

        It starts from the latest `blame`, or else looks for a fault on the given inputs and then on edge inputs.
        """
        self.live_pipeline("reduce")
        found = None if edges else self.results.get("blame") or self.blame(progress=progress)
        found = found or self.blame(edges=True, progress=progress)
        if found is None:
            raise Error("there is nothing to reduce: no step is wrong")
        with shown(progress, "reduce") as report:
            return reduce(self, found, seconds, report)

    def to_test(self, *, progress: Progress | None = None) -> str:
        """The text of a pytest file that fails now, and passes once the rule to blame is mended."""
        return as_pytest(self.reduce(progress=progress))

    def benchmark(self, *, seconds: float = 0.25, progress: Progress | None = None) -> Benchmark:
        """The run time after each step and of each kernel. Each comparison takes about `seconds`."""
        with shown(progress, "benchmark") as report:
            result = self.results["benchmark"] = benchmark(self, seconds, report)
        return result

    @standard_floats()
    def first_nan(self) -> FirstNan | None:
        """Where the NaN or infinity in the outputs is first made, or None if they have none."""
        result = self.results["first_nan"] = first_nan(self)
        return result

    def why_not(self, node: Any, other: Any = None) -> WhyNot:
        """Each rule that was offered a node and its reason to decline; for two nodes, why they did not fuse."""
        return why_not(self, node, other)

    @standard_floats()
    def follow(self, value: Any) -> Trail:
        """A value at each step from its Python line to its kernel, given as a value, a node, an id or a name."""
        return follow(self, value)

    def compare(self, other: Recording) -> Comparison:
        """Two recordings side by side, step by step."""
        if not isinstance(other, Recording):
            raise Error(f"compare takes another Recording, not {type(other).__name__}")
        return compare_recordings(self, other)

    def resume(self, step: StepLike, text: str) -> Recording:
        """A recording that starts from this text in place of the step's result, and runs the passes after it."""
        done, pipeline = self.step(step), self.live_pipeline("resume")
        module = parse(text, like=done.after)
        if module.body.parameter_types != done.after.body.parameter_types:
            raise Error(f"the edited module must keep the inputs {list(done.after.body.parameter_types)}")
        rest = pipeline.passes[self.steps.index(done) + 1 :]
        if module.level != done.after.level:
            rest = pipeline.with_passes(rest).completed(module.level).passes
        return Recording.of(module, self.args, self.options, pipeline=pipeline.with_passes(rest))

    def rerun(self, pipeline: Any = None, **options: Any) -> Recording:
        """A recording of the same program and inputs, with another pipeline or other options."""
        if self.first.module is None:
            raise Error(f"passlab cannot compile {self.first.language}")
        chosen = self.options.pipeline if pipeline is None else pipeline
        changed = Options.of({**vars(self.options), "pipeline": chosen, **options})
        return Recording.of(self.first.module, self.args, changed, self.origin)

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write a `.passlab` file for `pl.open`, with the inputs and the answers so far."""
        from passlab.debugger.storage import save

        return save(self, Path(path))

    def to_html(self, path: str | os.PathLike[str]) -> Path:
        """Write the debugger as one page that works offline."""
        from passlab.viz.export import write_html

        return write_html(self, path)

    def headline(self) -> str:
        changed = sum(step.changed for step in self.steps)
        failure = "".join(f". {step.headline()}" for step in self.steps if step.error)
        return f"Recording of {self.name}: {count(len(self.steps), 'step')}, {changed} of which changed it{failure}"

    def tables(self) -> list[Table]:
        rows = [
            (
                str(at),
                step.name,
                step.level,
                f"{len(step.rewrites):,}",
                f"{step.new.node_count:,}",
                duration(step.seconds),
            )
            for at, step in enumerate(self.steps)
            if step.changed or step.error
        ]
        return [Table(("", "step", "level", "rewrites", "nodes", "time"), rows), self.remark_table()]

    def remark_table(self) -> Table:
        rows = [(str(step.index), step.name, remark) for step in self.steps for remark in step.remarks]
        return Table(("", "step", "remark"), rows)

    def to_json(self) -> Any:
        return {"summary": self.headline(), "name": self.name, "steps": [step.to_json() for step in self.steps]}

    def _ipython_display_(self) -> None:
        from passlab.viz.display import show

        show(self)


def _is_python(file: str) -> bool:
    """A location may come from a text that someone else wrote, so it must not name just any file to read."""
    return file.endswith(".py") or file in linecache.cache
