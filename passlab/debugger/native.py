"""Hold the machine code against the evaluator, in a child process."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np

from passlab.compiler import Options, jit, runner
from passlab.core.errors import Error, KernelFault, LimitError, UnsupportedError
from passlab.core.ir import Module, Region
from passlab.core.op import OPS
from passlab.debugger.findings import SAME, Finding, compare_whole
from passlab.debugger.isolation import NATIVE_SECONDS, ChildError, isolated
from passlab.debugger.progress import Progress
from passlab.debugger.runs import CALLBACKS, Rehearsal, Run, observations
from passlab.debugger.shaking import CONTRACTION_ULPS, Shake

# Compiled code keeps every bit of the evaluator's, but for its sums and its calls of the C library.
_NATIVE = Shake(
    running_ulps=CONTRACTION_ULPS,
    moves_in_kernel=lambda instruction: not OPS[instruction.op].correctly_rounded,
)

Outcome = dict[str, np.ndarray] | IndexError


def check_native(lowered: Module, references: Sequence[Run], options: Options, progress: Progress) -> list[Finding]:
    """What the code does on the inputs of each run. The runs are of `lowered`, or of a snapshot shortly before it."""
    try:
        if (lowered.target or options.target) == "cuda":
            # CUDA does not survive a fork, and code whose threads the evaluator faults must not reach a GPU.
            simulate = is_simulated(lowered, options) or any(isinstance(run.error, KernelFault) for run in references)
            outcomes = _outcomes(lowered, references, dataclasses.replace(options, simulate=simulate))
        else:
            _warm_up()
            outcomes = isolated(_outcomes, lowered, references, options, seconds=NATIVE_SECONDS, progress=progress)
    except KernelFault as error:
        return [Finding("wrong", problem=str(error))] * len(references)
    except ChildError as error:
        return [Finding("wrong", problem=f"the native code {error}")] * len(references)
    except (UnsupportedError, LimitError) as error:
        return [Finding("unchecked", problem=str(error))] * len(references)
    except Error as error:
        return [Finding("wrong", problem=f"the back end failed: {error}")] * len(references)
    return [_judged(reference, outcome) for reference, outcome in zip(references, outcomes, strict=True)]


def is_simulated(lowered: Module, options: Options) -> bool:
    """Whether a check runs this code on the simulator, as it does for CUDA where there is no GPU."""
    if (lowered.target or options.target) != "cuda":
        return False
    from passlab.backends.cuda import has_gpu

    return bool(options.simulate) or not has_gpu()


@functools.cache
def _warm_up() -> None:
    """Load the back end and compile its runtime once here, and not again in every child."""
    jit(np.negative).executable(np.zeros(1, np.float32))


def _judged(reference: Run, outcome: Outcome) -> Finding:
    if isinstance(reference.error, IndexError):
        return (
            SAME if isinstance(outcome, IndexError) else Finding("wrong", problem=f"it misses that {reference.error}")
        )
    if reference.error:
        return Finding("unchecked", problem=f"the evaluator cannot run the program: {reference.error}")
    if isinstance(outcome, IndexError):
        return Finding("wrong", problem=f"it fails when it runs: {outcome}")
    return compare_whole(reference, outcome, (), _NATIVE)


def _outcomes(lowered: Module, references: Sequence[Run], options: Options) -> list[Outcome]:
    rehearsal = Rehearsal(lowered)
    weights: dict[str, np.ndarray] = {}
    module = lowered.replace(body=_rehearsed(lowered.body, rehearsal))
    executable = runner.build(module, lowered.target or options.target or "cpu", options, weights)
    outcomes: list[Outcome] = []
    for reference in references:
        rehearsal.earlier, rehearsal.calls = reference, []
        for name, start in lowered.weights.items():
            weights[name][...] = start
        try:
            outputs = executable.run(*reference.inputs, seed=rehearsal.seed)
            outcomes.append(
                observations(outputs, {name: each.copy() for name, each in weights.items()}, rehearsal.calls)
            )
        except IndexError as error:
            outcomes.append(IndexError(str(error)))
    return outcomes


def _rehearsed(region: Region, rehearsal: Rehearsal) -> Region:
    if region.ops.isdisjoint(CALLBACKS):
        return region
    return region.with_body(
        rehearsal.rehearsed(each)
        if each.op in CALLBACKS
        else each._replace(regions=tuple(_rehearsed(inner, rehearsal) for inner in each.regions))
        for each in region.body
    )
