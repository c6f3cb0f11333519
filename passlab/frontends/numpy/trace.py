"""The graph of one traced call. It knows the user's line, the live arrays, and which values can be had at once."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterable, Iterator
from types import FrameType
from typing import Any

import numpy as np

from passlab.core.evaluate import Machine
from passlab.core.graph import CURRENT, Graph, constant, full
from passlab.core.ir import NOWHERE, Instruction, Location, Region
from passlab.core.ops.effects import external
from passlab.core.types import Type
from passlab.core.value import Value
from passlab.core.verify import check_size

from .libraries import Owner, owner_of_module
from .watch import Watch


class Trace(Graph):
    def __init__(self) -> None:
        super().__init__()
        self.watch = Watch()
        self.scopes: list[object] = [object()]  # one for each open region
        self.in_library = False  # arrays that passlab's own code makes are constants, and all others are live
        self.arrays: dict[int, tuple[np.ndarray, Any]] = {}  # each real array that was met, and its stand-in
        self.functions: dict[Any, Any] = {}  # each of the user's functions that was called, and its hooked copy
        # The node for each real array that the function made, by the id of its stand-in and its version.
        self.constants: dict[tuple[int, int], tuple[Any, Value]] = {}
        self.variables: dict[str, int] = {}  # the value that each local variable had last
        self.inputs: dict[int, np.ndarray] = {}  # the arguments of the call that is being traced
        self.floats: dict[int, int] = {}  # for each input that is a Python float, its place among the leaves
        self.pinned: set[int] = set()
        # For a loop's parameter: the value that it starts from, and the index into that.
        self.first_values: dict[int, tuple[int, Any]] = {}
        self.examples: dict[int, np.ndarray] = {}  # what each callback gave while it was traced
        self._top = self.body
        self._unknowable: set[int] = set()

    def here(self) -> Location:
        frame: FrameType | None = sys._getframe(1)
        while frame and owner_of_module(frame.f_globals.get("__name__", "")) is not Owner.USER:
            frame = frame.f_back
        return Location(frame.f_code.co_filename, frame.f_lineno) if frame else NOWHERE

    def locate_inputs(self, location: Location) -> None:
        """They are made before the function runs, when the stack shows only its caller."""
        self.parameters[:] = [each._replace(location=location) for each in self.parameters]
        self.definitions.update({each.results[0]: each for each in self.parameters})

    def append(self, instruction: Instruction) -> tuple[Value, ...]:
        check_size(self.next_id, len(self.scopes) - 1)  # so that an endless Python loop or recursion ends too
        return super().append(instruction)

    def region(self, types: Iterable[Type], build: Callable[..., Any]) -> Region:
        self.scopes.append(object())
        try:
            return super().region(types, build)
        finally:
            self.scopes.pop()

    def lift(self, array: Any) -> Value:
        return self.live(array) if isinstance(array, np.ndarray) and not self.in_library else constant(array)

    def live(self, array: np.ndarray) -> Value:
        return self._at_top(lambda: external(array))

    def frozen(self, array: np.ndarray) -> Value:
        if array.size > 1 and array.flags.c_contiguous and not array.view(np.uint8).any():
            return self._at_top(lambda: full(array.shape, 0, array.dtype))  # and a large one is never copied
        return self._at_top(lambda: constant(array))

    def _at_top(self, build: Callable[[], Value]) -> Value:
        """Outside every open loop and branch, so that the value can be used after them too."""
        inner, self.body = self.body, self._top
        try:
            return build()
        finally:
            self.body = inner

    def is_knowable(self, value: Value) -> bool:
        return self._sources(value, strict=True) is not None

    def pin(self, value: Value, guard: bool = True) -> np.ndarray | None:
        """The elements of a value that depends on no array argument. The program then holds only while they do."""
        steps = self._sources(value, strict=True)
        if steps is None:
            return None
        for step in steps if guard else ():
            if step.op == "external":
                self.watch.elements(step.attrs["array"].target)
            elif step.op == "parameter":
                self.pinned.add(self.floats[step.results[0]])
        return self._evaluated(steps, value)

    def example(self, value: Value) -> np.ndarray:
        """The elements of any value in the call that is being traced. In a loop, those of its first round."""
        return self._evaluated(self._sources(value, strict=False) or [], value)

    def _sources(self, value: Value, strict: bool) -> list[Instruction] | None:
        """The nodes that a value depends on, in order. With `strict`, None if one of them can change unguarded."""
        found: dict[int, Instruction] = {}
        pending = [self.id_of(value)]
        while pending:
            id = pending.pop()
            step = self.definitions[id]
            if strict and (id in self._unknowable or not (step.op == "external" or self._is_fixed(step))):
                self._unknowable.add(value.id)
                return None
            if step.results[0] not in found:
                found[step.results[0]] = step
                pending += self.first_values[id][:1] if id in self.first_values else ()
                pending += () if id in self.examples else step.uses
        return [found[id] for id in sorted(found)]

    def _is_fixed(self, step: Instruction) -> bool:
        return step.results[0] in self.floats if step.op == "parameter" else step.is_pure

    def _evaluated(self, steps: list[Instruction], value: Value) -> np.ndarray:
        machine = Machine(weights=self.weights)
        with untraced(), np.errstate(all="ignore"):
            for step in steps:
                id = step.results[0]
                if id in self.first_values:
                    source, index = self.first_values[id]
                    machine.bind(step, [np.asarray(machine.values[source][index])])
                elif step.op == "parameter" or id in self.examples:
                    machine.bind(step, [self.inputs.get(each, self.examples.get(each)) for each in step.results])  # type: ignore[misc]
                else:
                    machine.execute(step)
        return np.array(machine.values[value.id])


def active() -> Trace | None:
    graph = CURRENT.get()
    return graph if isinstance(graph, Trace) else None


@contextlib.contextmanager
def untraced() -> Iterator[None]:
    token = CURRENT.set(None)
    try:
        yield
    finally:
        CURRENT.reset(token)


@contextlib.contextmanager
def in_library(inside: bool = True) -> Iterator[None]:
    """While passlab's own code runs, or with False, the user's code that it calls."""
    trace = active()
    if trace is None:
        yield
        return
    before, trace.in_library = trace.in_library, inside
    try:
        yield
    finally:
        trace.in_library = before
