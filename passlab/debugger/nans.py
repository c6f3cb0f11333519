"""`Recording.first_nan`: where the NaN or the infinity in a program's outputs is first made."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from passlab.core.evaluate import Arrays
from passlab.core.ir import Instruction, Location, Module, Node
from passlab.core.numerics import is_inexact
from passlab.core.op import OPS
from passlab.debugger.report import Report
from passlab.debugger.runs import QUICK_LOOP_WORK, Rehearsal, Run, evaluate, loop_work
from passlab.debugger.step import Step

if TYPE_CHECKING:
    from passlab.debugger.recording import Recording


@dataclass(repr=False)
class FirstNan(Report):
    op: str
    node: Node
    location: Location
    value: str  # "nan", "inf" or "-inf"
    index: tuple[int, ...]
    operands: tuple[str, ...]  # at that element, for an elementwise op
    step: Step | None = None  # the pass that brought it in, if the program had none before

    def headline(self) -> str:
        at = f" at {list(self.index)}" if self.index else ""
        if self.op in ("parameter", "constant", "external"):
            return f"The {self.op} {self.node} from {self.location} already holds {self.value}{at}"
        call = f"{self.op}({', '.join(self.operands)})" if self.operands else self.op
        when = f", after {self.step.name}" if self.step else ""
        return f"{call} from {self.location} makes the first {self.value}{at}{when}"


def first_nan(recording: Recording) -> FirstNan | None:
    run: Run | None = None
    for step in [None, *(each for each in recording.steps if each.changed)]:
        module = (step.new if step else recording.first).module
        if module is not None and loop_work(module.body) <= QUICK_LOOP_WORK:
            run = evaluate(module, recording.args, run)
            if not all(map(_is_finite, run.observed.values())):
                return _trace_back(module, run, step)
    return None


def _is_finite(array: np.ndarray) -> bool:
    return not is_inexact(array.dtype) or bool(np.isfinite(array).all())


def _trace_back(module: Module, run: Run, step: Step | None) -> FirstNan | None:
    """A NaN that `where` drops, or a mask of -inf that exp turns to 0, is not the one in the outputs."""
    tainted: set[int] = set()
    made: dict[int, FirstNan] = {}  # in the order of time

    def observe(instruction: Instruction, operands: Arrays, results: Arrays) -> None:
        for id, result in zip(instruction.results, results, strict=True):
            if _is_finite(result):
                continue
            tainted.add(id)
            new = None if id in made or instruction.regions else _new_at(instruction, operands, result)
            if new is not None:
                index = tuple(map(int, np.unravel_index(np.argmax(new), new.shape)))
                shown = operands if OPS[instruction.op].elementwise else ()
                there = tuple(str(np.broadcast_to(each, new.shape)[index]) for each in shown)
                node = Node(module, instruction)
                made[id] = FirstNan(node.op, node, node.location, str(result[index]), index, there, step)

    for parameter, array in zip(module.body.parameters, run.inputs, strict=True):
        observe(parameter, (), (array,))
    machine = Rehearsal(module, run)
    machine.observer = observe
    machine.observe(run.inputs)
    reaching = _reaching(module, tainted) if module.level == "graph" else tainted
    causes = [each for id, each in made.items() if id in reaching] or list(made.values())
    return min(causes, key=lambda each: each.op == "constant", default=None)


def _new_at(instruction: Instruction, operands: Arrays, result: np.ndarray) -> np.ndarray | None:
    """Where a node makes a NaN from no NaN, or an infinity from finite numbers. None if it only passes them on."""
    elementwise, floats = OPS[instruction.op].elementwise, [each for each in operands if is_inexact(each.dtype)]
    if instruction.op == "reduce":
        floats = floats[:1]  # the maximum starts from -inf
    new = np.zeros(result.shape, bool)
    for is_bad in (np.isnan, lambda array: ~np.isfinite(array)):
        own = is_bad(result)
        for operand in floats:
            own = own & ~(is_bad(operand) if elementwise else is_bad(operand).any())
        new |= own
    return new if new.any() else None


def _reaching(module: Module, tainted: set[int]) -> set[int]:
    """The values from which a chain of tainted ones leads to an output or an effect."""
    sources: defaultdict[int, list[int]] = defaultdict(list)
    pending = list(module.body.outputs)
    for instruction in module.body.walk():
        carried = [*instruction.args, *(id for region in instruction.regions for id in region.outputs)]
        parameters = [id for region in instruction.regions for id in region.parameter_ids]
        tainted = tainted.union(parameters) if parameters else tainted
        for id in (*instruction.results, *parameters):
            sources[id] += carried
        pending += instruction.args if OPS[instruction.op].effect else ()
    reached: set[int] = set()
    while pending:
        if (id := pending.pop()) in tainted and id not in reached:
            reached.add(id)
            pending += sources[id]
    return reached
