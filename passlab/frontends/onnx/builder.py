"""The graph that an import builds. It can work out a value that decides a shape, before the graph is finished."""

from __future__ import annotations

import secrets
from typing import Any

import numpy as np

from passlab.core import ops
from passlab.core.errors import UnsupportedError
from passlab.core.evaluate import Machine
from passlab.core.graph import Graph, constant
from passlab.core.ir import Instruction, Region
from passlab.core.literal import Literal
from passlab.core.value import Value

REMEMBERED_BYTES = 1 << 20  # a larger intermediate value is computed again if another shape needs it


class UnknownValueError(UnsupportedError):
    """A shape depends on a value that only the running program has."""


class Builder(Graph):
    def __init__(self) -> None:
        super().__init__()
        self.arguments: dict[int, np.ndarray] = {}  # the arrays of this call, by the id of their parameter
        self.pinned: set[int] = set()  # the parameters whose values decided a shape
        self.froze_random = False
        self._machine = Machine()
        self._lifted: dict[tuple[int, int], tuple[Any, Any, Value]] = {}

    def lift(self, value: Any) -> Value:
        """A traced value for an array, which is not copied. One region has one node for each array."""
        if isinstance(value, Value):
            return value
        if not isinstance(value, np.ndarray | np.generic):
            raise TypeError(f"expected a tensor, but got {'a sequence' if isinstance(value, list) else value}")
        key = id(self.body), id(value)
        if key not in self._lifted:
            self._lifted[key] = self.body, value, _constant(np.asarray(value))  # held, so that the ids stay theirs
        return self._lifted[key][2]

    def is_constant(self, value: Any) -> bool:
        """Whether it is the same at every call."""
        if not isinstance(value, Value):
            return True
        return all(each.op != "parameter" and each.is_pure for each in self._ancestors(value.id, ()))

    def known(self, value: Any) -> np.ndarray:
        """A value, computed now on the evaluator. The inputs that it depends on become pinned."""
        if not isinstance(value, Value):
            return np.asarray(value)
        machine, body = self._machine, []
        for instruction in self._ancestors(value.id, machine.values):
            if instruction.op == "parameter":
                machine.bind(instruction, [self._pin(instruction.results[0])])
            elif instruction.is_pure or "fixed" in instruction.attrs:
                body.append(instruction)
            else:
                body.append(self._freeze(instruction))
        results = [pair for each in body for pair in zip(each.results, each.types, strict=True)]
        kept = {id: type for id, type in results if type.nbytes <= REMEMBERED_BYTES} | {value.id: value.type}
        machine.run(Region((), tuple(body), tuple(kept), tuple(kept.values())))
        return machine.values[value.id]

    def _ancestors(self, id: int, done: Any) -> list[Instruction]:
        """The nodes that a value comes from, in order, back to the values that are `done`."""
        found: dict[int, Instruction] = {}
        pending = [id]
        while pending:
            instruction = self.definitions[wanted := pending.pop()]
            if wanted not in done and instruction.results[0] not in found:
                found[instruction.results[0]] = instruction
                pending += instruction.uses
        return [found[first] for first in sorted(found)]

    def _pin(self, id: int) -> np.ndarray:
        if id not in self.arguments:
            cause = f"the input {self.names[id]!r}: give the arguments" if id in self.names else "a loop's state"
            raise UnknownValueError(f"a shape depends on the values of {cause}")
        self.pinned.add(id)
        return self.arguments[id]

    def _freeze(self, instruction: Instruction) -> Instruction:
        """Random numbers that decide a shape are drawn now, so that the program agrees with that shape."""
        at = next((at for at, each in enumerate(self.body) if each is instruction), None)
        if instruction.op != "seed" or at is None:
            raise UnknownValueError("a shape depends on random numbers, across a loop or a branch")
        literal = Literal(np.array(secrets.randbits(64), np.uint64))
        frozen = instruction._replace(op="constant", attrs={"value": literal})
        self.body[at] = self.definitions[frozen.results[0]] = frozen
        self.froze_random = True
        return frozen


def _constant(array: np.ndarray) -> Value:
    """An array that repeats along some axes stays a broadcast of the part that it stores."""
    stored = array[(..., *(slice(None if stride else 1) for stride in array.strides))]
    if stored.size <= 1:
        return constant(Literal(array))
    value = constant(Literal(np.ascontiguousarray(stored)))
    return value if stored.shape == array.shape else ops.broadcast(value, array.shape)
