"""Time passlab beside its peers, and print its speed-up over the fastest of them.

    python benchmarks/compare.py classic            # or sweep, products, networks, or the names of programs
    python benchmarks/compare.py sweep --one-thread

Each engine runs in a process of its own, and they take turns. A figure is the best of several rounds' medians. An
engine that is not installed, fails, or gives another result than the first peer does is left out of that row.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import logging
import multiprocessing
import os
import statistics
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path
from typing import Any

import classic
import networks
import numpy as np
import peers
import products
import sweep
from program import Program

SUITES = {each.__name__: each.PROGRAMS for each in (classic, sweep, products, networks)}
PROGRAMS = {program.name: program for suite in SUITES.values() for program in suite}
ROUND_SECONDS = 0.06
PAUSE_SECONDS = 0.05  # for the last engine's threads to stop spinning
SAMPLE = 100_000  # elements of each result that are compared

_ready: dict[str, peers.Call] = {}  # in an engine's process


def _start_engine() -> None:
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)


def _first_call(engine: str, name: str) -> tuple[float, list[np.ndarray]]:
    _ready.clear()
    arrays = PROGRAMS[name].arrays()
    start = time.perf_counter()
    _ready["call"] = peers.ENGINES[engine](PROGRAMS[name], arrays)
    given = _ready["call"]()
    seconds = time.perf_counter() - start
    results = [np.asarray(each).ravel() for each in (given if isinstance(given, tuple | list) else [given])]
    return seconds, [each[:: 1 + each.size // SAMPLE].astype(np.float64) for each in results]


def _round() -> float:
    times, end = [], time.perf_counter() + ROUND_SECONDS
    while not times or time.perf_counter() < end:
        start = time.perf_counter()
        _ready["call"]()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def _close(results: list[np.ndarray], wanted: list[np.ndarray], tolerance: float) -> bool:
    if [each.shape for each in results] != [each.shape for each in wanted]:
        return False
    return all(np.abs(a - b).max() <= tolerance * np.abs(b).max() for a, b in zip(results, wanted, strict=True))


def _new_process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _start_engine)


def measure(program: Program, processes: dict[str, ProcessPoolExecutor], rounds: int) -> dict[str, Any]:
    first, left_out, wanted = {}, {}, None
    for engine in sorted(processes, key="passlab".__eq__):
        if not peers.takes_part(engine, program):
            continue
        try:
            seconds, results = processes[engine].submit(_first_call, engine, program.name).result()
        except Exception as error:
            left_out[engine] = type(error).__name__
            if isinstance(error, BrokenProcessPool):
                processes[engine] = _new_process()
            continue
        wanted = wanted or results
        if _close(results, wanted, program.tolerance):
            first[engine] = seconds
        else:
            left_out[engine] = "differs"
    best = dict.fromkeys(first, np.inf)
    for _ in range(rounds):
        for engine in best:
            time.sleep(PAUSE_SECONDS)
            best[engine] = min(best[engine], processes[engine].submit(_round).result())
    others = [seconds for engine, seconds in best.items() if engine != "passlab"]
    speedup = min(others) / best["passlab"] if others and "passlab" in best else None
    return {"name": program.name, "seconds": best, "first": first, "left_out": left_out, "speedup": speedup}


def summary(rows: list[dict[str, Any]]) -> str:
    timed = [row for row in rows if row["speedup"]]
    if not timed:
        return "nothing was compared"
    worst = min(timed, key=lambda row: row["speedup"])
    mean = statistics.geometric_mean(row["speedup"] for row in timed)
    text = f"{len(timed)} of {len(rows)} programs: {mean:.2f}x the fastest peer, "
    text += f"worst {worst['speedup']:.2f}x ({worst['name']})"
    if both := [row["first"] for row in timed if "jax" in row["first"]]:
        ours, theirs = (1e3 * statistics.median(each[engine] for each in both) for engine in ("passlab", "jax"))
        text += f"\nmedian time to the first result: {ours:.0f} ms, and {theirs:.0f} ms for jax.jit"
    return text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", nargs="+", choices=[*SUITES, *PROGRAMS], metavar="SUITE_OR_PROGRAM")
    parser.add_argument("--engines", default=",".join(peers.ENGINES))
    parser.add_argument("--one-thread", action="store_true", help="hold every engine to one core (Linux)")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--json", type=Path, help="write every figure here too")
    options = parser.parse_args()
    if options.one_thread:
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    processes = {engine: _new_process() for engine in options.engines.split(",")}
    print(f"{'µs':26}", *(f"{engine:>11}" for engine in processes), "  speed-up")
    rows = []
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as cleanup:
        os.environ.setdefault("BENCHMARK_FOLDER", folder)
        cleanup.callback(lambda: [process.shutdown() for process in processes.values()])
        for program in (program for name in options.what for program in SUITES.get(name) or [PROGRAMS[name]]):
            rows.append(row := measure(program, processes, options.rounds))
            cells = (
                f"{1e6 * row['seconds'][each]:11.1f}" if each in row["seconds"] else f"{'-':>11}" for each in processes
            )
            speedup = f"{row['speedup']:9.2f}x" if row["speedup"] else ""
            print(f"{program.name:26}", *cells, speedup, row["left_out"] or "", flush=True)
    print(summary(rows))
    if options.json:
        options.json.write_text(json.dumps(rows, indent=1))


if __name__ == "__main__":
    main()
