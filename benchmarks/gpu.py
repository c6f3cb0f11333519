"""Time passlab on a GPU, beside torch.compile and eager PyTorch.

    python benchmarks/gpu.py [--tests] [group or name ...]

The groups are ops and fused, which are the default, dense, small, other, and model, which needs `transformers`.

Every engine gets the same tensors, which are on the GPU already. A time is the least, over several rounds, of the mean
of a run of calls between two CUDA events. Each result is first held against eager PyTorch's.
"""

from __future__ import annotations

import argparse
import functools
import statistics
import subprocess
import sys
from pathlib import Path

from gpu_programs import PROGRAMS

import passlab as pl
from passlab.backends.cuda.gpu import gpu
from passlab.backends.cuda.toolchain import why_no_gpu

WARM_UPS, ROUNDS, CALLS = 10, 5, 50
TOLERANCE = 1e-3  # of the largest element; it finds a wrong program, and the tests hold passlab to its own bounds
TIES = 0.01  # of the positions in a top-k or an argmax; PyTorch may break a tie either way


def as_tuple(results):
    return tuple(results) if isinstance(results, tuple | list) else (results,)


def seconds(call):
    def run(count):
        for _ in range(count):
            call()

    run(WARM_UPS)
    return min(gpu().stopwatch(functools.partial(run, CALLS))() for _ in range(ROUNDS)) / CALLS


def agrees(torch, ours, theirs):
    ours = torch.from_dlpack(ours).reshape(theirs.shape)
    if not theirs.is_floating_point():
        return (ours != theirs).float().mean() < TIES
    return (ours - theirs).abs().max() <= max(TOLERANCE, 16 * torch.finfo(theirs.dtype).eps) * theirs.abs().max()


def measure(torch, program):
    """The seconds of each engine, and the least bytes that a call must move."""
    torch.manual_seed(0)
    torch.compiler.reset()
    source, eager, inputs = program.prepared(torch)
    engines = pl.jit(source, target="cuda"), torch.compile(eager, dynamic=False), eager
    wanted = as_tuple(eager(*inputs))
    if not all(agrees(torch, *pair) for pair in zip(as_tuple(engines[0](*inputs)), wanted, strict=True)):
        raise pl.Error("its results differ from PyTorch's")
    return [seconds(functools.partial(each, *inputs)) for each in engines], sum(x.nbytes for x in (*inputs, *wanted))


def race(programs):
    import torch

    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    peak, ratios, failures = gpu().peak_bandwidth(), {}, 0
    print(f"{torch.cuda.get_device_name()}, {peak / 1e9:,.0f} GB/s, PyTorch {torch.__version__}\n")
    print("| program | passlab, µs | torch.compile | eager | torch.compile / passlab | of bandwidth |")
    print("|---" * 6 + "|")
    for program in programs:
        try:
            with torch.no_grad():
                times, moved = measure(torch, program)
        except pl.Error as error:
            print(f"| {program.name} | failed: {error} |")
            failures += 1
            continue
        ratios.setdefault(program.group, []).append(times[1] / times[0])
        cells = [
            *(f"{each * 1e6:,.1f}" for each in times),
            f"{times[1] / times[0]:.2f}",
            f"{moved / times[0] / peak:.0%}",
        ]
        print(f"| {program.name} | {' | '.join(cells)} |", flush=True)
    for group, each in ratios.items():
        print(f"\n{group}: {statistics.geometric_mean(each):.2f} times torch.compile's speed, as a geometric mean")
    return failures


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "names", nargs="*", default=["ops", "fused"], help="groups (ops, fused, dense, small, other, model) or programs"
    )
    parser.add_argument("--tests", action="store_true", help="run tests/cuda first")
    args = parser.parse_args()
    if unknown := set(args.names) - {name for each in PROGRAMS for name in (each.name, each.group)}:
        parser.error(f"there is no group or program {', '.join(sorted(unknown))}")
    tests = [sys.executable, "-m", "pytest", "-q", str(Path(__file__).parents[1] / "tests" / "cuda")]
    status = subprocess.run(tests, check=False).returncode if args.tests else 0
    if reason := why_no_gpu():
        print(f"Nothing was timed: {reason}.")
        return status or int(not args.tests)
    return race([each for each in PROGRAMS if {each.name, each.group} & set(args.names)]) or status


if __name__ == "__main__":
    sys.exit(main())
