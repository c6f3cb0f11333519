"""Each kind of oversized input is refused, in a process whose memory and processor time are capped."""

import os
import subprocess
import sys

import numpy as np
import pytest

import passlab as pl

CAPPED = """
import resource, sys
resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
import numpy as np, passlab as pl

x, long = np.ones(4, np.float32), np.ones(1 << 16, np.float32)
outer = lambda v: v[:, None] * v
nest = lambda x: pl.cond(x[0] > 0, nest, np.negative, x)
huge = np.broadcast_to(x[0], 10**12)
iota = pl.parse("%c = iota(shape=(1000000000000,), axis=0, dtype=i64)\\nreturn %c")
weight = pl.parse("weight w = f32[1000000000000](0.0)\\n%x = parameter : f32[4]\\nreturn %x")
loop = []
loop.append(loop)
with open("large.plir", "wb") as file:
    file.truncate(5 << 30)

for expression in sys.argv[1:]:
    try:
        print("gave", repr(eval(expression)))
    except pl.Error as error:
        print(type(error).__name__, " ".join(str(error).split()))
"""

OUTCOMES = {
    "pl.jit(outer)(long)": "16.0 GiB of results",
    "pl.jit(lambda x: x[:2])(huge)": "3,725.3 GiB of inputs",
    "pl.debug(lambda x: x[:2], huge)": "MemoryLimitError the recording",
    "pl.evaluate(pl.trace(outer, long), long)": "evaluating multiply",
    "pl.evaluate(iota)": "MemoryLimitError",
    "pl.compile(iota)": "MemoryLimitError",
    "pl.compile(weight)": "GiB of weights",
    "pl.evaluate(weight, x)": "MemoryLimitError",
    "pl.jit(lambda x: np.ones((10**6, 10**6)) + x[0])(x)": "too little memory to trace",
    "pl.jit(lambda x: np.broadcast_to(x, (2**30, 2**30, 4)).sum())(x)": "2**48 elements",
    "pl.jit(nest)(x)": "nested 64 deep",
    "pl.jit(lambda loop: 0)(loop)": "contains itself",
    "pl.load('large.plir')": "4 GiB for a text file",
    "pl.debug(lambda v: outer(v).sum(), long).check().steps[0].verdict": "gave 'unchecked'",
    "pl.pipeline('cpu').run(pl.trace(lambda: outer(pl.constant(long.cumsum())).sum())).level": "gave 'buffer'",
    "pl.jit(np.sum)(long).item()": "gave 65536.0",
}


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    if sys.platform != "linux":
        pytest.skip("only Linux enforces the cap on memory")
    folder = tmp_path_factory.mktemp("limits")
    few_threads = {"OPENBLAS_NUM_THREADS": "1", "MALLOC_ARENA_MAX": "1"}  # each thread reserves address space
    command = [sys.executable, "-c", CAPPED, *OUTCOMES]
    done = subprocess.run(command, cwd=folder, env=os.environ | few_threads, capture_output=True, text=True)
    (folder / "large.plir").unlink()
    assert done.returncode == 0, done.stderr
    return dict(zip(OUTCOMES, done.stdout.splitlines(), strict=True))


@pytest.mark.parametrize("expression", OUTCOMES)
def test_oversized_work_is_refused_and_the_process_goes_on(outcomes, expression):
    assert OUTCOMES[expression] in outcomes[expression]


def test_an_endless_python_loop_ends_at_the_limit_on_nodes(monkeypatch):
    def endless(x):
        while True:
            x = x + 1

    monkeypatch.setattr(sys.modules["passlab.core.verify"], "MAX_NODES", 500)
    with pytest.raises(pl.LimitError, match="500 nodes"):
        pl.jit(endless)(np.ones(3))
