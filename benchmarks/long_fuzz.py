"""The programs of `pl.fuzz` on the stock pipeline, in several processes, going on after a find.

Program `3/17` is number 17 of seed 3. Anything but a check that is right at every step is reported, so a refusal and an
unchecked step are too. A program that ends its process, or never ends, is a find.
"""

import gc
import multiprocessing
import signal
import time
from collections import Counter
from multiprocessing.connection import wait

from passlab.compiler import Options
from passlab.debugger.fuzz.hints import Hints
from passlab.debugger.fuzz.programs import random_program
from passlab.debugger.isolation import already_isolated
from passlab.debugger.progress import silent
from passlab.debugger.recording import Recording

BATCH = 1000  # programs for one process
PROGRAM_SECONDS = 300
OPTIONS = Options(threads=2)


def recorded(name):
    program = random_program(name, Hints())
    return Recording.of(program.module, program.inputs, OPTIONS)


def outcome(name):
    """Whether the program is right, refused, unchecked or wrong, and why."""
    recording = recorded(name)
    checked, failure = recording.check(progress=silent), recording.steps[-1].error
    if checked.ok:
        return "right", ""
    if failure and failure.is_refusal and checked.first_wrong is checked.steps[-1]:
        return "refused", failure.message
    return "wrong" if checked.first_wrong else "unchecked", checked.headline()


def serve(names, sender):
    gc.freeze()
    gc.set_threshold(100_000)  # a check makes many small objects and few cycles
    with already_isolated():
        for name in names:
            signal.alarm(PROGRAM_SECONDS)  # which ends the process, even in native code
            sender.send(outcome(name))


def outcomes(names, jobs):
    """Each program's name and outcome, as they come in."""
    batches = [names[at : at + BATCH] for at in range(0, len(names), BATCH)]
    workers = {}
    while batches or workers:
        while batches and len(workers) < jobs:
            batch, (receiver, sender) = batches.pop(0), multiprocessing.Pipe(duplex=False)
            with sender:
                process = multiprocessing.Process(target=serve, args=(batch, sender), daemon=True)
                process.start()
            workers[receiver] = process, batch
        for receiver in wait(workers):
            process, left = workers[receiver]
            try:
                answer = receiver.recv()
            except EOFError:
                process.join()
                del workers[receiver]
                if not left:
                    continue
                answer = "wrong", f"its process ended with exit code {process.exitcode}"
                batches[:0] = [left[1:]] if left[1:] else []
            yield left.pop(0), *answer


def run(seed, start, programs, jobs):
    """Whether every program was right."""
    tally, began = Counter(), time.monotonic()
    names = [f"{seed}/{number}" for number in range(start, start + programs)]
    for name, verdict, reason in outcomes(names, jobs):
        tally[verdict] += 1
        if verdict != "right":
            print(f"program {name} is {verdict}: {reason}", flush=True)
        if tally.total() % BATCH == 0 or tally.total() == programs:
            counts = ", ".join(f"{tally[each]:,} {each}" for each in ("right", "wrong", "refused", "unchecked"))
            print(
                f"{tally.total():,} of {programs:,} programs in {time.monotonic() - began:.0f} s: {counts}", flush=True
            )
    return tally["right"] == programs
