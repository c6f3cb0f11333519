"""What the debugger costs, and how well it finds planted faults.

python benchmarks/debugger.py [overhead] [blame] [slowdown] [noise] [planted] [alarms]   (the default: all of these)
python benchmarks/debugger.py stock --programs 100000 --jobs 2   random programs on the stock pipeline
python benchmarks/debugger.py find --name 0/17                   one of those, with its fault reduced
python benchmarks/debugger.py reader --seconds 600               damaged .passlab files
python benchmarks/debugger.py model --model resnet50.onnx
"""

import argparse
import random
import sys
import tempfile
import time
import warnings
from pathlib import Path

import long_fuzz
import numpy as np

import passlab as pl
from passlab.compiler import Options, runner
from passlab.debugger.recording import Recording

sys.path.append(str(Path(__file__).parents[1] / "tests" / "debugger"))

from damaged_recordings import damaged, read_through
from ill_conditioned import ill_conditioned_program
from planted_faults import FAULTS, X, is_all

warnings.filterwarnings("ignore", "this line made")  # the long chain is unrolled on purpose

LARGE = np.random.default_rng(0).standard_normal((256, 1000)).astype(np.float32)


def timed(function):
    start = time.perf_counter()
    result = function()
    return time.perf_counter() - start, result


def softmax(x):
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def chain(x):
    for k in range(667):
        x = np.sin(x * (k + 2))
    return x


def overhead(args):
    for function, x in ((softmax, LARGE), (chain, X)):
        module = pl.trace(function, x)
        plain, recorded = np.min(
            [
                (
                    timed(lambda module=module: runner.prepare(module, Options())[1].run(module))[0],
                    timed(lambda module=module, x=x: Recording.of(module, [x], Options()))[0],
                )
                for _ in range(15 if function is softmax else 3)
            ],
            axis=0,
        )
        times = f"the passes take {recorded * 1e3:.1f} ms, and {plain * 1e3:.1f} ms without"
        print(f"recording {function.__name__}: {times} ({recorded / plain - 1:+.0%})")


def blame(args):
    @pl.rule("multiply")
    def one_wrong(node):
        x, factor = node.operands
        return (factor + 0.1) * x if is_all(factor, 600) else factor * x

    recording = pl.debug(chain, X, pipeline=pl.pipeline("cpu").insert(one_wrong, before="fold-constants"))
    seconds, found = timed(recording.blame)
    rewrites = len(found.step.rewrites)
    print(f"blame on {len(recording.module.nodes):,} nodes: {seconds:.2f} s for one of {rewrites} rewrites")


def slowdown(args):
    @pl.rule("subtract")
    def roundabout(node):
        a, b = node.operands
        return a - b + 0 * np.sin(np.tanh(np.sin(a)))

    recording = pl.debug(softmax, LARGE, pipeline=pl.pipeline("cpu").insert(roundabout, before="fold-constants"))
    print(f"planted slowdown: {(found := recording.benchmark().blame()) and found.message}")


def noise(args):
    verdicts = [pl.debug(softmax, LARGE).compare(pl.debug(softmax, LARGE)).verdict for _ in range(20)]
    print(
        f"a pipeline against itself: {sum(each != 'within noise' for each in verdicts)} of 20 are called a difference"
    )


def planted(args):
    times = {}
    for name, fault in FAULTS.items():
        seconds, found = timed(lambda fault=fault: pl.fuzz(fault.pipeline, seed=args.seed, seconds=60))
        step = found.results["blame"].step.name if found else "nothing"
        print(f"  {name}: {step} in {seconds:.1f} s", flush=True)
        if step == name:
            times[name] = seconds
    quick = sum(each <= 60 for each in times.values())
    print(f"pl.fuzz finds and reduces {quick} of {len(FAULTS)} planted faults within a minute each")


def stock(args):
    if not long_fuzz.run(args.seed, args.start, args.programs, args.jobs):
        sys.exit("To see a program and reduce its fault: python benchmarks/debugger.py find --name SEED/NUMBER")


def find(args):
    recording = long_fuzz.recorded(args.name)
    print(recording.module, checked := recording.check(), sep="\n")
    if checked.first_wrong:
        reduced = recording.reduce(seconds=args.seconds)
        print(reduced.module, *map(repr, reduced.args), reduced.blame(), sep="\n")


def alarms(args):
    programs = map(ill_conditioned_program, range(args.seed, args.seed + args.programs))
    alarming = [text for program, text, arrays in programs if not pl.debug(program, *arrays).check().ok]
    print(
        f"{len(alarming)} of {args.programs} ill-conditioned NumPy programs are not called right", *alarming, sep="\n"
    )


def reader(args):
    recording = FAULTS["naive_expm1"].record()
    recording.check(), recording.blame()
    choices, outcomes, end = random.Random(args.seed), [], time.monotonic() + args.seconds
    with tempfile.TemporaryDirectory() as folder:
        path = recording.save(Path(folder) / "damaged.passlab")
        data = path.read_bytes()
        while time.monotonic() < end:
            path.write_bytes(damaged(data, choices))
            outcomes.append(read_through(path))
    print(f"{len(outcomes):,} damaged files: {sum(outcomes):,} opened, and the others gave a pl.Error")


def model(args):
    seconds, checked = timed(pl.debug(args.model).check)
    print(f"check on {Path(args.model).name}: {seconds:.0f} s. {checked.headline()}")


if __name__ == "__main__":
    usual = [overhead, blame, slowdown, noise, planted, alarms]
    parts = {each.__name__: each for each in (*usual, stock, find, reader, model)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=[each.__name__ for each in usual])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--programs", type=int, default=500)
    parser.add_argument("--start", type=int, default=0, help="the number of the first program")
    parser.add_argument("--jobs", type=int, default=1, help="processes")
    parser.add_argument("--name")
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--model")
    arguments = parser.parse_args()
    for part in arguments.parts:
        parts[part](arguments)
