"""Check one random program after another, until one shows a fault."""

from __future__ import annotations

import itertools
import time

from passlab.compiler import Options, runner
from passlab.core.errors import Error
from passlab.debugger.blame import Blame, blame
from passlab.debugger.check import check
from passlab.debugger.fuzz.hints import Hints
from passlab.debugger.fuzz.programs import random_program
from passlab.debugger.progress import Progress, shown, silent
from passlab.debugger.recording import Recording
from passlab.debugger.shrinking import Program

PASS_SECONDS = 3.0  # the programs are tiny
REDUCE_SECONDS = 20.0
EDGES_EVERY = 3  # of the programs that a user's pass changes, these are also checked on edge inputs
WHOLE_EVERY = 8  # and these go on through the stock passes to native code
MAX_EDGE_ELEMENTS = 5_000


def search(
    options: Options, seed: int, seconds: float, programs: int | None, native: bool, progress: Progress | None
) -> Recording | None:
    if not (isinstance(seconds, int | float) and seconds >= 0) or not (programs is None or isinstance(programs, int)):
        raise Error("seconds is a number from 0, and programs a whole number")
    hints = Hints.of(runner.passes_for(random_program("", Hints()).module, options))
    start = time.monotonic()
    with shown(progress, "fuzz") as report:
        for number in itertools.count() if programs is None else range(programs):
            if (elapsed := time.monotonic() - start) >= seconds:
                break
            report(
                *((int(elapsed), int(min(seconds, 1e9))) if programs is None else (number, programs)),
                f"program {number}",
            )
            recording = examine(random_program(f"{seed}/{number}", hints), options, number, native)
            if recording:
                return recording.reduce(seconds=REDUCE_SECONDS, progress=report)
    return None


def examine(program: Program, options: Options, number: int = 0, native: bool = True) -> Recording | None:
    """The program's recording, if it shows a fault. Most of the time goes to the user's own passes, if any."""
    module, pipeline = runner.prepare(program.module, options)
    own = [at for at, each in enumerate(pipeline) if not each.stock]
    is_small = sum(each.size for each in program.inputs) <= MAX_EDGE_ELEMENTS
    if own:
        front = pipeline.with_passes(pipeline.passes[: own[-1] + 1])
        recording = Recording.of(module, program.inputs, options, pipeline=front, pass_seconds=PASS_SECONDS)
        touched = [step for step in recording.steps if step.index in own and (step.changed or step.error)]
        if touched and _blame(recording, is_small and number % EDGES_EVERY == 0, False):
            recording.pipeline = pipeline
            return recording
        # A schedule or a buffer's place means nothing to the evaluator, so only native code shows a fault there.
        if not any(step.level != "graph" for step in touched) and number % WHOLE_EVERY:
            return None
    recording = Recording.of(module, program.inputs, options, pipeline=pipeline, pass_seconds=PASS_SECONDS)
    return recording if _blame(recording, False, native) else None


def _blame(recording: Recording, edges: bool, native: bool) -> Blame | None:
    found = blame(recording, check(recording, edges, None, silent, until_wrong=True, native=native), silent)
    if found and found.step.error and found.step.error.is_refusal and found.step.live and found.step.live.stock:
        return None  # passlab says that it cannot compile this, which is no fault
    recording.results["blame"] = found
    return found
