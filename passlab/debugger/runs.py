"""Evaluate one snapshot after another on the same inputs, computing only what each step changed."""

from __future__ import annotations

import hashlib
import math
import operator
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from passlab.core.buffers import IN, OUT
from passlab.core.errors import Error
from passlab.core.evaluate import Arrays, Machine
from passlab.core.ir import Instruction, Module, Region
from passlab.core.literal import Opaque
from passlab.core.numerics import same_bits
from passlab.core.op import OPS
from passlab.core.ops.effects import live_object
from passlab.core.ops.kernel import KERNELS, SCHEDULE
from passlab.core.ops.loops import LOOP_OPS, is_lowered
from passlab.debugger.snapshot import same_instruction, same_region
from passlab.debugger.values import Constant, Entry, Values, array_of

Entries = tuple[Entry, ...]
Hook = Callable[[Values], None]

# A loop is taken to be endless once it has run this many times as long as it did before, and MIN_TURNS more.
TURNS_FACTOR = 10
MIN_TURNS = 2_000
QUICK_LOOP_WORK, MOST_LOOP_WORK = 3_000, 1_000_000  # nodes that the evaluator runs in explicit loops
CALLBACKS = ("callback", "invoke")


class EndlessError(Error):
    """A loop ran far longer than it did in the snapshot before."""


class Call(NamedTuple):
    """One call of a callback."""

    function: Opaque
    operands: Arrays
    results: Any


@dataclass(eq=False)
class Run:
    """One evaluation of a module."""

    module: Module
    inputs: Sequence[np.ndarray]
    values: Values = field(default_factory=Values)  # the top-level ones
    observed: dict[str, np.ndarray] = field(default_factory=dict)  # all that a caller can see, by description
    calls: list[Call] = field(default_factory=list)
    turns: int = 0  # how often a loop's or a branch's region ran
    error: Exception | None = None
    graph: Run | None = None  # the latest run at the graph level, without its inner values
    memory: dict[int, tuple[Instruction, Entries, Entries]] = field(default_factory=dict)  # by first result
    launches: dict[bytes, tuple[Region, Arrays]] = field(default_factory=dict)  # by what they read: what they wrote

    @property
    def turn_limit(self) -> int:
        return TURNS_FACTOR * self.turns + MIN_TURNS

    def without_memory(self) -> Run:
        return replace(self, values=Values(), memory={}, launches={})

    def remember(self, instruction: Instruction, values: Values, results: Entries) -> None:
        if instruction.results:
            self.memory[instruction.results[0]] = (
                instruction,
                tuple(map(values.entries.__getitem__, instruction.uses)),
                results,
            )

    def recall(self, instruction: Instruction, values: Values) -> Entries | None:
        """The results of a pure node, if it was computed from the very same operands."""
        if not instruction.results or instruction.results[0] not in self.memory:
            return None
        known, operands, results = self.memory[instruction.results[0]]
        uses = instruction.uses
        if len(uses) != len(operands) or not all(map(operator.is_, map(values.entries.get, uses), operands)):
            return None
        return results if same_instruction(known._replace(args=instruction.args), instruction, SCHEDULE) else None


class Rehearsal(Machine):
    """A machine that can run a module many times: the random draws are fixed, and callbacks answer from memory."""

    def __init__(self, module: Module, earlier: Run | None = None) -> None:
        super().__init__(module.flush_denormals, module.weights)
        self.module, self.earlier = module, earlier
        self.values: Any = Values()
        self.calls: list[Call] = []
        self.turns, self.turn_limit = 0, earlier.turn_limit if earlier else math.inf
        self.within: list[Instruction] = []  # the nodes whose regions are running

    def observe(self, inputs: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
        return observations(self.run(self.module.body, *inputs), self.weights, self.calls)

    def run(self, region: Region, *arrays: np.ndarray) -> Arrays:
        self.count_turn()
        return super().run(region, *arrays)

    def count_turn(self) -> None:
        if self.within and not any(OPS[each.op].isolated for each in self.within):
            self.turns += 1
            if self.turns > self.turn_limit:
                raise EndlessError(f"the loop from {self.within[0].location} seems endless")

    @property
    def in_kernel(self) -> bool:
        return any(each.op in KERNELS for each in self.within)

    def compute(self, instruction: Instruction, operands: Sequence[np.ndarray]) -> Arrays:
        if instruction.op in CALLBACKS:
            instruction = self.rehearsed(instruction)
        if not instruction.regions:
            return super().compute(instruction, operands)
        self.within.append(instruction)
        try:
            return super().compute(instruction, operands)
        finally:
            self.within.pop()

    def results_like(self, instruction: Instruction, olds: Values) -> Entries:
        """A node's results. One with its old value's bits is that very object, so that its users can be recalled."""
        constant = self.values.as_constant(instruction, self)
        results = (constant,) if constant else self.compute(instruction, [self.values[arg] for arg in instruction.args])
        pairs = zip(map(olds.entries.get, instruction.results), results, strict=True)
        return tuple(old if old is not None and same_bits(array_of(old), array_of(new)) else new for old, new in pairs)

    def rehearsed(self, callback: Instruction) -> Instruction:
        """The same callback node, with a function that notes its calls.

        A function without results only prints or logs, which nobody wants once for each snapshot.
        """
        function = callback.attrs["function"]
        has_results = bool(callback.results) or OUT in callback.attrs.get("modes", ())

        def call(*operands: np.ndarray) -> Any:
            calls, number = self.earlier.calls if self.earlier else (), len(self.calls)
            known = calls[number] if number < len(calls) else None
            if known and known.function == function and all_same(known.operands, operands):
                results = known.results
            else:
                results = live_object(function)(*map(np.copy, operands)) if has_results else None
            self.calls.append(Call(function, operands, results))
            return results

        return callback._replace(attrs={**callback.attrs, "function": Opaque(call, function.label)})


class _Remembering(Rehearsal):
    """Keeps every top-level value, and takes what it can from an earlier run."""

    def __init__(
        self, result: Run, earlier: Run | None, hooks: Mapping[Region, Hook], tick: Callable[[], None]
    ) -> None:
        super().__init__(result.module, earlier)
        self.result, self.hooks, self.tick = result, hooks, tick
        self.values = result.values

    def run(self, region: Region, *arrays: np.ndarray) -> Arrays:
        self.tick()
        is_top = region is self.module.body
        if not is_top and region not in self.hooks:
            return super().run(region, *arrays)
        self.count_turn()
        for parameter, array in zip(region.parameters, arrays, strict=True):
            self.bind(parameter, (array,))
        for instruction in region.body:
            (self._execute_top if is_top else self.execute)(instruction)
        outputs = tuple(self.values[output] for output in region.outputs)
        if not is_top:
            self.hooks[region](self.values)
            for instruction in region.body:
                for id in instruction.results:
                    del self.values[id]
        return outputs

    def _execute_top(self, instruction: Instruction) -> None:
        # A buffer changes under its name, so at that level a value says nothing about what it holds.
        earlier = None if self.module.level == "buffer" else self.earlier
        results: Entries | None
        if self.hooks and _holds_any(instruction, self.hooks):
            results = self.compute(instruction, [self.values[arg] for arg in instruction.args])
        elif instruction.op == "launch":
            results = self._launch(instruction)
        else:
            results = earlier.recall(instruction, self.values) if earlier else None
        if results is None:
            results = self.results_like(instruction, earlier.values if earlier else Values())
        for region in instruction.regions:
            for id in {*region.parameter_ids, *region.outputs}.difference(region.captures):
                self.values.entries.pop(id, None)
        self.bind(instruction, results)  # type: ignore[arg-type]
        if instruction.is_pure:
            self.result.remember(instruction, self.values, results)
        self.tick()

    def _launch(self, launch: Instruction) -> Arrays:
        """Buffers change in place, so a launch is recalled by a digest of what it reads."""
        (region,), modes = launch.regions, launch.attrs["modes"]
        operands = [self.values.entries[arg] for arg in launch.args]
        written = [each for each, mode in zip(operands, modes, strict=True) if mode != IN]
        digest = hashlib.sha1(repr((region.parameter_ids, modes)).encode(), usedforsecurity=False)
        for each, mode in zip(operands, modes, strict=True):
            if isinstance(each, Constant) and each.instruction.op == "constant":
                digest.update(b"%d" % id(each.instruction.attrs["value"]))  # the recording keeps the literal alive
                continue
            buffer = array_of(each)
            overlaps = [
                other.ctypes.data - buffer.ctypes.data if np.may_share_memory(other, buffer) else None
                for other in written
            ]
            digest.update(repr(overlaps).encode())
            digest.update(b"" if mode == OUT else np.ascontiguousarray(buffer).reshape(-1).view(np.uint8).data)
        known = self.earlier.launches.get(digest.digest()) if self.earlier else None
        if known and same_region(known[0], region, SCHEDULE):
            for buffer, content in zip(written, known[1], strict=True):
                buffer[...] = content.reshape(buffer.shape)
        else:
            self.compute(launch, list(map(array_of, operands)))
            known = region, tuple(map(np.copy, written))
        self.result.launches[digest.digest()] = known
        return ()


def _holds_any(instruction: Instruction, regions: Collection[Region]) -> bool:
    return any(own in regions or any(_holds_any(each, regions) for each in own.body) for own in instruction.regions)


def evaluate(
    module: Module,
    inputs: Sequence[np.ndarray],
    earlier: Run | None = None,
    hooks: Mapping[Region, Hook] | None = None,
    tick: Callable[[], None] = lambda: None,
) -> Run:
    """Run a module, and keep an error instead of raising it. A hook sees the values each time that its region ends."""
    run = Run(module, inputs, Values(zip(module.body.parameter_ids, inputs, strict=True)))
    machine = _Remembering(run, earlier, hooks or {}, tick)
    try:
        with np.errstate(all="ignore"):
            run.observed = machine.observe(inputs)
    except Exception as error:
        run.error = error
    # A loop that was recalled did not turn.
    run.calls, run.turns = machine.calls, max(machine.turns, earlier.turns if earlier and not run.error else 0)
    run.graph = run.without_memory() if module.level == "graph" else earlier and earlier.graph
    return run


def observations(
    outputs: Sequence[np.ndarray], weights: Mapping[str, np.ndarray], calls: Sequence[Call]
) -> dict[str, np.ndarray]:
    observed = {f"output {position}": output for position, output in enumerate(outputs)}
    observed |= {f"the weight {name}": weight for name, weight in weights.items()}
    for number, call in enumerate(calls):
        observed |= {f"argument {at} of callback call {number}": each for at, each in enumerate(call.operands)}
    return observed


def all_same(first: Sequence[np.ndarray], second: Sequence[np.ndarray]) -> bool:
    return len(first) == len(second) and all(a is b or same_bits(a, b) for a, b in zip(first, second, strict=True))


def loop_work(region: Region, in_loops: bool = False) -> int:
    """About how many nodes run in explicit loops, which the evaluator must take one turn at a time."""
    if not in_loops and not is_lowered(region):
        return 0
    work = 0
    for each in (each for each in region.body if each.op != "grid"):  # a grid's threads all take a turn at once
        turns = min(each.attrs.get("count") or math.inf, max(each.attrs["stop"], 0)) if "stop" in each.attrs else 1
        work += in_loops + int(turns) * max(
            (loop_work(inner, in_loops or each.op in LOOP_OPS) for inner in each.regions), default=0
        )
    return work
