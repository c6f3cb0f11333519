"""What passlab costs besides its kernels: importing, compiling, calling, and memory in a long session.

python benchmarks/overheads.py [imports] [first] [calls] [scaling] [growth]
"""

from __future__ import annotations

import gc
import importlib.util
import resource
import statistics
import subprocess
import sys
import time
import timeit
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

import passlab as pl

FIRST_RESULT = """
import time, numpy as np, {library}
xp, jit = {tools}
def softmax(x):
    e = xp.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)
for x in np.ones((64, 1000), np.float32), np.ones((65, 999), np.float32):
    start = time.perf_counter()
    np.asarray(jit(softmax)(x))
    print(time.perf_counter() - start)
"""


def in_new_processes(code: str, count: int = 5) -> list[float]:
    """The median of each number that the code prints."""
    runs = [subprocess.check_output([sys.executable, "-c", code], text=True).split() for _ in range(count)]
    return [statistics.median(map(float, column)) for column in zip(*runs, strict=True)]


def best_seconds(call: Callable[[], Any], number: int) -> float:
    call()
    return min(timeit.repeat(call, number=number, repeat=15)) / number


def imports() -> None:
    code = "import time, numpy; start = time.perf_counter(); import passlab; print(time.perf_counter() - start)"
    print(f"import passlab, after NumPy: {in_new_processes(code)[0] * 1e3:.0f} ms")


def first() -> None:
    for library, tools in (("passlab", "np, passlab.jit"), ("jax", "jax.numpy, jax.jit")):
        if importlib.util.find_spec(library):
            cold, warm = in_new_processes(FIRST_RESULT.format(library=library, tools=tools))
            print(
                f"{library}, to softmax's first result: {cold * 1e3:.0f} ms in a new process, then {warm * 1e3:.0f} ms"
            )


def calls() -> None:
    small, large = np.ones(8, np.float32), np.ones((1024, 1024), np.float32)
    cases: dict[str, tuple[Any, ...]] = {
        "8 elements": (lambda x: x + 1, small),
        "an array and a float": (lambda x, rate: x * rate, small, 0.5),
        "a captured array": (lambda x: x + small, small),
        "a dict in, a tuple out": (lambda d: (d["a"] + d["b"], -d["a"]), {"a": small, "b": small}),
        "a scalar result": (lambda x: x.sum(), small),
        "4 MB": (lambda x: x * 2 + 1, large),
        "4 MB, transposed": (lambda x: x * 2 + 1, large.T),
        "2 MB, every other column": (lambda x: x * 2 + 1, large[:, ::2]),
    }
    print(f"{'microseconds a call':28}{'passlab':>10}{'NumPy':>10}")
    for name, (function, *args) in cases.items():
        number = 5 if "MB" in name else 2000
        times = (best_seconds(partial(each, *args), number) * 1e6 for each in (pl.jit(function), function))
        print(f"{name:28}" + "".join(f"{each:10.2f}" for each in times))


def scaling() -> None:
    def chain(x: Any, rounds: int) -> Any:
        for step in range(rounds):
            x = (x - x.max()) * (1 + step / 64) + np.abs(x[::-1])
        return x

    x = np.ones(64, np.float32)
    pl.jit(chain)(x, 1)
    for rounds in (22, 220, 2200):
        start = time.perf_counter()
        pl.jit(chain)(x, rounds)
        seconds, nodes = time.perf_counter() - start, len(pl.trace(chain, x, rounds).nodes)
        print(f"compile {nodes:6,} nodes: {seconds:6.2f} s, {seconds / nodes * 1e6:.0f} microseconds a node")


def growth() -> None:
    for count in range(1, 2001):
        pl.jit(lambda x, count=count: (x * count + 1).sum())(np.ones(count, np.float32))
        if count % 500 == 0:
            gc.collect()
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
            print(f"after {count} programs: {peak:.0f} MiB at most")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (imports, first, calls, scaling, growth)}
    for name in sys.argv[1:] or parts:
        parts[name]()
