"""`Recording.reduce`: shrink a program and its inputs for as long as the same rule is to blame."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from passlab.core.errors import Error
from passlab.core.ir import Location, Module
from passlab.core.numerics import same_bits
from passlab.core.pipeline import Pipeline
from passlab.core.verify import verify
from passlab.debugger.blame import Blame, blame
from passlab.debugger.check import check
from passlab.debugger.progress import Progress, silent
from passlab.debugger.runs import EndlessError
from passlab.debugger.shrinking import Program
from passlab.debugger.unseen import is_unseen
from passlab.debugger.whereabouts import ids_in

if TYPE_CHECKING:
    from passlab.debugger.recording import Recording

Move = Callable[[], Program]

WINDOW_DEPTHS = (0, 1, 2, 4, 16, np.inf)
TRIAL_PASS_SECONDS = 1.0  # a pass that spins on the whole program must not take half a minute over every trial


def reduce(recording: Recording, found: Blame, seconds: float, progress: Progress) -> Recording:
    if found.step.name == "source" and found.step.index is None:
        raise Error(f"there is no pass to blame, so there is nothing to reduce. {found.message}")
    reducer = _Reducer(recording, found, seconds, progress)
    reducer.run()
    reduced = reducer.record(reducer.best, reducer.pipeline)
    # A rule that counts its calls, or draws random numbers, may be right this time.
    return reduced if reduced.blame(progress=silent) else recording


class _Reducer:
    def __init__(self, recording: Recording, found: Blame, seconds: float, progress: Progress) -> None:
        self.recording, self.found, self.progress = recording, found, progress
        self.pipeline = recording.live_pipeline("reduce")
        self.best = Program(recording.module, found.inputs)
        self.seconds, self.end = seconds, time.monotonic() + seconds
        spins = found.step.error and found.step.error.is_overdue
        self.pass_seconds = TRIAL_PASS_SECONDS if spins else max(TRIAL_PASS_SECONDS, seconds)
        self.needs_native = found.step.index is None or is_unseen(found.step)
        self.trial_passes = self.pipeline
        if found.step.index is not None and not self.needs_native:
            self.trial_passes = self.pipeline.with_passes(self.pipeline.passes[: found.step.index + 1])

    def record(self, program: Program, passes: Pipeline) -> Recording:
        options = self.recording.options
        return self.recording.of(
            program.module, program.inputs, options, pipeline=passes, pass_seconds=self.pass_seconds
        )

    def run(self) -> None:
        if self.best.module.level != "buffer":  # buffers have no values to make inputs of
            self._take_first(self._windows())
            while self._take_first(self._openings()) | self._drop_nodes() | self._cut_shapes():
                pass
        for position in range(len(self.best.inputs)):
            for edit in self.best.plainer(position):
                old = self.best.inputs[position]
                new = np.asarray(edit(old))
                is_plain = same_bits(old, new) or self._take(partial(self.best.with_input, position, new))
                if is_plain and np.all(new == new.flat[:1]) and (new.size > 1 or edit in (np.ones_like, np.zeros_like)):
                    break

    def _windows(self) -> Iterator[Move]:
        """The nodes just before the blamed one, in the program that its step got and in the first."""
        node, step = self.found.node, self.found.step
        if node is None:
            return
        graphs = [each.before for each in self.recording.steps[: (step.index or 0) + 1] if each.level == "graph"]
        programs = [Program(module, self.found.inputs) for module in dict.fromkeys([self.best.module, *graphs[-1:]])]
        for depth in WINDOW_DEPTHS:
            for program in programs:
                for ids in _near(program.module, node.instruction.results, node.location):
                    yield partial(program.only, program.ancestors(ids, depth))

    def _openings(self) -> Iterator[Move]:
        for position, node in enumerate(self.best.nodes):
            for region in node.regions if self.best.module.level == "graph" else ():
                yield partial(self.best.opened, position, region)

    def _drop_nodes(self) -> bool:
        """Try to do without each half of the nodes, then each quarter, and so on down to each one."""
        before, chunk = len(self.best.nodes), len(self.best.nodes) // 2
        while chunk:
            end = len(self.best.nodes)
            while end > 0:
                kept = [at for at in range(len(self.best.nodes)) if not end - chunk <= at < end]
                if kept:
                    self._take(partial(self.best.only, kept))
                end -= chunk
            chunk //= 2
        return len(self.best.nodes) < before

    def _cut_shapes(self) -> bool:
        shrunk = False
        while self._take_first(partial(self.best.cut, cut) for cut in self.best.cuts()):
            shrunk = True
        return shrunk

    def _take_first(self, moves: Iterator[Move]) -> bool:
        return any(map(self._take, moves))

    def _take(self, move: Move) -> bool:
        """Make the move if the same rule is still to blame."""
        if (left := self.end - time.monotonic()) <= 0:
            return False
        self.progress(int(self.seconds - left), int(self.seconds), f"down to {len(self.best.nodes)} nodes")
        try:
            program = move()
            verify(program.module)
        except (Error, KeyError, ValueError):
            return False  # an op refuses its new operands, or a value was never computed
        if "while" in program.module.body.ops and isinstance(program.run.error, EndlessError):
            return False
        trial = self.record(program, self.trial_passes)
        again = blame(trial, check(trial, False, None, silent, until_wrong=True, native=self.needs_native), silent)
        if again is None or _identity(again) != _identity(self.found):
            return False
        self.best = program
        return True


def _identity(found: Blame) -> tuple[object, ...]:
    """What must stay the same: a wrong number may not turn into a crash."""
    return found.rule, found.step.name, found.step.error is None, found.difference is None


def _near(module: Module, ids: tuple[int, ...], location: Location) -> Iterator[list[int]]:
    """The top-level values that are or hold the blamed node, and else those from its line."""
    holders = [each for each in module.body.body if not ids_in(each).isdisjoint(ids)]
    for nodes in (holders, [each for each in module.body.body if each.location == location]):
        if nodes:
            yield [id for each in nodes for id in each.results]
