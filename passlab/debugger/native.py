"""Hold the machine code against the evaluator, in a child process."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from passlab import pipelines
from passlab.compiler import Options, jit, runner
from passlab.core.errors import Error, KernelFault, LimitError, UnsupportedError
from passlab.core.ir import Module, Node, Region
from passlab.core.numerics import CONTRACTION_TOLERANCE, is_inexact, widen
from passlab.core.op import OPS
from passlab.debugger.findings import SAME, Finding, compare_whole
from passlab.debugger.isolation import NATIVE_SECONDS, ChildError, isolated
from passlab.debugger.progress import Progress
from passlab.debugger.runs import CALLBACKS, Rehearsal, Run, evaluate, observations
from passlab.debugger.shaking import CONTRACTION_ULPS, Shake
from passlab.debugger.shrinking import Program

# Compiled code keeps every bit of the evaluator's, but for its sums and its calls of the C library.
_NATIVE = Shake(
    running_ulps=CONTRACTION_ULPS,
    moves_in_kernel=lambda instruction: not OPS[instruction.op].correctly_rounded,
)
DEEP = 12  # kernels, from which on the bound of a whole program may be loose
FAR = 10 * CONTRACTION_TOLERANCE  # of an output's largest element

Outcome = dict[str, np.ndarray] | IndexError


def check_native(
    lowered: Module, references: Sequence[Run], options: Options, progress: Progress, staged: Module | None = None
) -> list[Finding]:
    """What the code does on the inputs of each run. The runs are of `lowered`, or of a snapshot shortly before it.

    The bound of a deep program may excuse much. Then each kernel of `staged`, its last form as kernels, is tried alone.
    """
    try:
        if target_of(lowered, options) == "cuda":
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
    findings = []
    for reference, outcome in zip(references, outcomes, strict=True):
        finding = _judged(reference, outcome)
        if staged and finding.verdict == "rounding" and _is_far(reference.observed, outcome):
            finding = _first_wrong_kernel(Program(staged, reference.inputs, reference), options, progress) or finding
        findings.append(finding)
    return findings


def finished(snapshot: Module, options: Options) -> Module:
    """After the required passes alone."""
    return pipelines.pipeline(target_of(snapshot, options)).required_only().run(snapshot)


def target_of(module: Module, options: Options) -> str:
    return module.target or options.target or "cpu"


def is_simulated(lowered: Module, options: Options) -> bool:
    """Whether a check runs this code on the simulator, as it does for CUDA where there is no GPU."""
    if target_of(lowered, options) != "cuda":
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


def _is_far(want: dict[str, np.ndarray], got: Any) -> bool:
    with np.errstate(all="ignore"):
        pairs = ((widen(each), widen(got[label])) for label, each in want.items() if is_inexact(each.dtype))
        finite = ((a[np.isfinite(a)], b[np.isfinite(a)]) for a, b in pairs)
        return not all((np.abs(b - a) <= FAR * np.abs(a).max(initial=0)).all() for a, b in finite)


def _first_wrong_kernel(program: Program, options: Options, progress: Progress) -> Finding | None:
    """Each runs on the operands that the evaluator gave it, so no error grows through the kernels before it."""
    kernels = {at: each for at, each in enumerate(program.nodes) if each.op == "kernel"}
    if len(kernels) < DEEP or program.run.error:
        return None
    for done, (at, kernel) in enumerate(kernels.items()):
        progress(done, len(kernels), "each kernel alone")
        alone = program.only([at])
        reference = evaluate(alone.module, alone.inputs)  # afresh, so that the whole graph's bound is left behind
        (finding,) = check_native(finished(alone.module, options), [reference], options, progress)
        if finding.verdict == "wrong":
            problem = f"in the kernel {kernel.attrs['name']}, {finding.problem or finding.difference}"
            return dataclasses.replace(finding, problem=problem, node=Node(program.module, kernel))
    return None


def _outcomes(lowered: Module, references: Sequence[Run], options: Options) -> list[Outcome]:
    rehearsal = Rehearsal(lowered)
    weights: dict[str, np.ndarray] = {}
    module = lowered.replace(body=_rehearsed(lowered.body, rehearsal))
    executable = runner.build(module, target_of(lowered, options), options, weights)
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
