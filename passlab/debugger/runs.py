"""Evaluate one snapshot after another on the same inputs, computing only what each step changed."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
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
from passlab.debugger.snapshot import same_instruction, same_region

Values = dict[int, np.ndarray]
Hook = Callable[[Values], None]

# A loop is taken to be endless once it has run this many times as long as it did before, and MIN_TURNS more.
TURNS_FACTOR = 10
MIN_TURNS = 2_000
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
    values: Values = field(default_factory=dict)  # the top-level ones
    observed: dict[str, np.ndarray] = field(default_factory=dict)  # all that a caller can see, by description
    calls: list[Call] = field(default_factory=list)
    turns: int = 0  # how often a loop's or a branch's region ran
    error: Exception | None = None
    memory: dict[int, tuple[Instruction, Arrays, Arrays]] = field(default_factory=dict)  # by first result
    launches: dict[bytes, tuple[Region, Arrays]] = field(default_factory=dict)  # by what they read: what they wrote

    @property
    def turn_limit(self) -> int:
        return TURNS_FACTOR * self.turns + MIN_TURNS

    def remember(self, instruction: Instruction, values: Mapping[int, np.ndarray], results: Arrays) -> None:
        if instruction.results:
            self.memory[instruction.results[0]] = instruction, tuple(values[id] for id in instruction.uses), results

    def recall(self, instruction: Instruction, values: Mapping[int, np.ndarray]) -> Arrays | None:
        """The results of a pure node, if it was computed from the very same arrays."""
        if not instruction.results or instruction.results[0] not in self.memory:
            return None
        known, operands, results = self.memory[instruction.results[0]]
        uses = instruction.uses
        if len(uses) != len(operands) or any(values[id] is not each for id, each in zip(uses, operands, strict=True)):
            return None
        return results if same_instruction(known._replace(args=instruction.args), instruction, SCHEDULE) else None


class Rehearsal(Machine):
    """A machine that can run a module many times: the random draws are fixed, and callbacks answer from memory."""

    def __init__(self, module: Module, earlier: Run | None = None) -> None:
        super().__init__(module.flush_denormals, module.weights)
        self.module, self.earlier = module, earlier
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
        values, earlier = self.result.values, self.earlier
        # A buffer changes under its name, so at that level a value says nothing about what it holds.
        reusable = instruction.is_pure and self.module.level != "buffer"
        results = None
        if earlier and reusable and self.hooks.keys().isdisjoint(instruction.regions):
            results = earlier.recall(instruction, values)
        if results is None:
            is_launch = instruction.op == "launch" and self.hooks.keys().isdisjoint(instruction.regions)
            results = (self._launch if is_launch else self.compute)(
                instruction, [values[arg] for arg in instruction.args]
            )
            if earlier and self.module.level != "buffer":
                # Handing on the earlier array is what lets the nodes after this one be recalled.
                olds = map(earlier.values.get, instruction.results)
                results = tuple(
                    new if old is None or not same_bits(old, new) else old
                    for old, new in zip(olds, results, strict=True)
                )
            for region in instruction.regions:
                for id in (*region.parameter_ids, *region.outputs):
                    if id not in values:
                        self.values.pop(id, None)
        self.bind(instruction, results)
        values.update(zip(instruction.results, results, strict=True))
        if reusable:
            self.result.remember(instruction, values, results)
        self.tick()

    def _launch(self, launch: Instruction, buffers: Sequence[np.ndarray]) -> Arrays:
        """Buffers change in place, so a launch is recalled by a digest of what it reads."""
        (region,), modes = launch.regions, launch.attrs["modes"]
        written = [buffer for buffer, mode in zip(buffers, modes, strict=True) if mode != IN]
        overlaps = [
            a.ctypes.data - b.ctypes.data if np.may_share_memory(a, b) else None for a in written for b in buffers
        ]
        digest = hashlib.sha1(repr((region.parameter_ids, modes, overlaps)).encode(), usedforsecurity=False)
        for buffer, mode in zip(buffers, modes, strict=True):
            if mode != OUT:
                digest.update(np.ascontiguousarray(buffer).reshape(-1).view(np.uint8).data)
        known = self.earlier.launches.get(digest.digest()) if self.earlier else None
        if known and same_region(known[0], region, SCHEDULE):
            for buffer, content in zip(written, known[1], strict=True):
                buffer[...] = content.reshape(buffer.shape)
        else:
            self.compute(launch, buffers)
            known = region, tuple(map(np.copy, written))
        self.result.launches[digest.digest()] = known
        return ()


def evaluate(
    module: Module,
    inputs: Sequence[np.ndarray],
    earlier: Run | None = None,
    hooks: Mapping[Region, Hook] | None = None,
    tick: Callable[[], None] = lambda: None,
) -> Run:
    """Run a module, and keep an error instead of raising it. A hook sees the values each time that its region ends."""
    run = Run(module, inputs, dict(zip(module.body.parameter_ids, inputs, strict=True)))
    machine = _Remembering(run, earlier, hooks or {}, tick)
    try:
        with np.errstate(all="ignore"):
            run.observed = machine.observe(inputs)
    except (Error, IndexError, MemoryError) as error:
        run.error = error
    # A loop that was recalled did not turn.
    run.calls, run.turns = machine.calls, max(machine.turns, earlier.turns if earlier and not run.error else 0)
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
