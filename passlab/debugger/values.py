"""The values of an evaluation. Large ones that follow from constants alone are computed again whenever they are read.

A model's weights are scaled, transformed and packed on their way to its kernels. Keeping each of those forms would
take several times the model's size.
"""

from __future__ import annotations

from collections.abc import Iterator, MutableMapping
from typing import Any

import numpy as np

from passlab.core.evaluate import Machine
from passlab.core.ir import Instruction
from passlab.core.types import Type

LEAST_DEFERRED_BYTES = 1 << 17
MAX_DEPTH = 10  # of deferred values that wait for each other


class Constant:
    """The one result of a node whose operands are all constants."""

    def __init__(self, instruction: Instruction, machine: Machine, operands: dict[int, Constant]) -> None:
        self.instruction, self.operands, self.flush_denormals = instruction, operands, machine.flush_denormals
        self.depth: int = 1 + max((each.depth for each in operands.values()), default=0)
        self._kept: np.ndarray | None = None
        if self.type.nbytes < LEAST_DEFERRED_BYTES or self.depth > MAX_DEPTH:
            self._kept, self.operands, self.depth = self.array(), {}, 0

    @property
    def type(self) -> Type:
        return self.instruction.types[0]

    def array(self) -> np.ndarray:
        if self._kept is not None:
            return self._kept
        machine = Machine(self.flush_denormals)
        for id, operand in self.operands.items():
            machine.values[id], machine.types[id] = operand.array(), operand.type
        with np.errstate(all="ignore"):
            return machine.execute(self.instruction)[0]


Entry = np.ndarray | Constant  # two that are the same object have the same bits


def array_of(entry: Entry) -> np.ndarray:
    return entry.array() if isinstance(entry, Constant) else entry


class Values(MutableMapping[int, np.ndarray]):
    """Arrays by id."""

    def __init__(self, entries: Any = ()) -> None:
        self.entries: dict[int, Entry] = dict(entries)

    def __getitem__(self, id: int) -> np.ndarray:
        return array_of(self.entries[id])

    def __setitem__(self, id: int, entry: Entry) -> None:
        self.entries[id] = entry

    def __delitem__(self, id: int) -> None:
        del self.entries[id]

    def __contains__(self, id: object) -> bool:
        return id in self.entries

    def __iter__(self) -> Iterator[int]:
        return iter(self.entries)

    def __len__(self) -> int:
        return len(self.entries)

    def as_constant(self, instruction: Instruction, machine: Machine) -> Constant | None:
        """The node's result, if it follows from constants alone. A loop does not count, as it may be endless."""
        operands: dict[int, Any] = {id: self.entries[id] for id in instruction.uses}
        is_plain = len(instruction.results) == 1 and instruction.is_pure and not _has_loop(instruction)
        is_constant = is_plain and all(isinstance(each, Constant) for each in operands.values())
        return Constant(instruction, machine, operands) if is_constant else None


def _has_loop(instruction: Instruction) -> bool:
    return instruction.op == "while" or any("while" in region.ops for region in instruction.regions)
