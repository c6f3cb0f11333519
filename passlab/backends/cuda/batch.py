"""Many kernels to PTX at once. numba is written in Python and takes about a second for each, so processes help."""

from __future__ import annotations

import contextlib
import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from passlab.backends.cpu.runtime.system import available_cores
from passlab.backends.cuda import toolchain
from passlab.backends.cuda.source import Source

WORKER_LINES = 1500  # of source, which take as long as it does to start a process
MOST_WORKERS = 16


def compile_ahead(sources: Sequence[Source], architecture: str) -> None:
    """Put their PTX in the toolchain's cache. What a worker fails at is left out, to fail again where it is needed."""
    pending = [each for each in dict.fromkeys(sources) if (each, architecture) not in toolchain.COMPILED]
    pending.sort(key=_lines, reverse=True)
    count = min(available_cores(), MOST_WORKERS, len(pending), sum(map(_lines, pending)) // WORKER_LINES)
    if count < 2:
        return
    shares: list[list[Source]] = [[] for _ in range(count)]
    for source in pending:
        min(shares, key=lambda share: sum(map(_lines, share))).append(source)
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        workers = []
        for number, share in enumerate(shares[1:]):
            path = Path(folder, str(number))
            path.write_bytes(pickle.dumps((share, architecture)))
            workers.append((path, share, stack.enter_context(_start(path))))
            stack.callback(workers[-1][-1].kill)
        for source in shares[0]:
            toolchain.ptx(source, architecture)
        for path, share, worker in workers:
            if worker.wait() == 0:
                for source, text in zip(share, pickle.loads(path.read_bytes()), strict=True):
                    toolchain.remember(source, architecture, text)


def _lines(source: Source) -> int:
    return source.function.count("\n")


def _start(path: Path) -> subprocess.Popen[bytes]:
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    command = [sys.executable, "-P", "-m", __name__, str(path)]  # -P: import nothing from the current folder
    return subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def _serve(path: Path) -> None:
    sources, architecture = pickle.loads(path.read_bytes())
    path.write_bytes(pickle.dumps([toolchain.ptx(each, architecture) for each in sources]))


if __name__ == "__main__":
    _serve(Path(sys.argv[1]))
