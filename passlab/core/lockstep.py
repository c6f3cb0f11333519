"""The threads of a GPU grid, run in lock step on NumPy arrays, with every access watched.

A value has a row for each block and a column for each thread. Lock step is only one of the orders in which a GPU may
run the threads, but if no two accesses race, every order gives the same result. So each element remembers who last
wrote it and who has read it, and a race is an error even where this order happens to give the right numbers.
The evaluator runs the thread-level IR on this, and the simulator runs the generated source on it.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from passlab.core.errors import KernelFault
from passlab.core.numerics import rubbish
from passlab.core.types import Type

WARP = 32
WAVE = 1 << 15  # threads that run at once, which bounds the memory that their values take

# A stamp says who made an access and when: the block, the barriers that it had passed, and the thread.
_THREAD_BITS, _PHASE_BITS = 10, 22
_THREAD, _PHASE = (1 << _THREAD_BITS) - 1, (1 << _PHASE_BITS) - 1 << _THREAD_BITS
_BLOCK_SHIFT = _THREAD_BITS + _PHASE_BITS
_NOBODY, _NO_READER = -1, np.iinfo(np.int64).max


class Memory:
    """A buffer as one grid sees it. Shared memory has a row of `size` elements for each block."""

    def __init__(self, name: str, array: np.ndarray, is_written: bool, is_shared: bool = False) -> None:
        self.name, self.flat, self.is_written, self.is_shared = name, array.reshape(-1), is_written, is_shared
        self.size = array.shape[-1] if is_shared else array.size
        count = array.size if is_written else 0
        self.writer = np.full(count, _NOBODY, np.int64)
        # If any reader races with a write, then one of two does: the highest stamp, or the lowest among the latest.
        self.highest_reader = np.full(count, _NOBODY, np.int64)
        self.lowest_reader = np.full(count, _NO_READER, np.int64)


class Wave:
    """Some whole blocks of a grid. `active` says which threads take part in an operation."""

    def __init__(self, first: int, blocks: int, threads: int) -> None:
        self.shape = blocks, threads
        self.row = np.arange(blocks)[:, None]
        self.block, self.thread = self.row + first, np.arange(threads)
        self.stamps = self.block << _BLOCK_SHIFT | self.thread

    def shared(self, name: str, type: Type) -> Memory:
        return Memory(name, rubbish((self.shape[0], type.size), type.dtype), is_written=True, is_shared=True)

    def load(self, memory: Memory, at: Any, count: int, active: Any) -> list[np.ndarray]:
        """`count` neighbouring elements, which are 0 for a thread that takes no part."""
        if not np.any(active):
            return [np.zeros((), memory.flat.dtype)] * count
        first, values = self._checked(memory, at, count, active, "reads"), []
        for lane in range(count):
            if memory.is_written:
                places, stamps = self._of(active, first + lane, self.stamps)
                self._refuse_race(memory, places, stamps, "reads", memory.writer[places], "wrote")
                np.maximum.at(memory.highest_reader, places, stamps)
                np.minimum.at(memory.lowest_reader, places, stamps ^ _PHASE)
            value = memory.flat.take(first + lane, mode="clip")
            values.append(value if np.all(active) else np.where(active, value, np.zeros((), value.dtype)))
        return values

    def store(self, memory: Memory, at: Any, values: Sequence[Any], active: Any) -> None:
        first = self._checked(memory, at, len(values), active, "writes")
        for lane, value in enumerate(values):
            places, stamps, new = self._of(active, first + lane, self.stamps, value)
            lowest = memory.lowest_reader[places]
            for reader in memory.highest_reader[places], np.where(lowest == _NO_READER, _NOBODY, lowest ^ _PHASE):
                self._refuse_race(memory, places, stamps, "writes", reader, "read")
            self._refuse_race(memory, places, stamps, "writes", memory.writer[places], "wrote")
            memory.flat[places], memory.writer[places] = new, stamps
            # Threads that write the same bits at the same step do no harm.
            bits = f"u{new.itemsize}"
            rivals = np.where(memory.flat[places].view(bits) == new.view(bits), _NOBODY, memory.writer[places])
            self._refuse_race(memory, places, stamps, "writes", rivals, "wrote")

    def barrier(self, active: Any) -> None:
        arrived = self.together(active, self.shape[1], "divergent barrier", "block")[:, :1]
        self.stamps = self.stamps + arrived * (1 << _THREAD_BITS)

    def shuffle(self, value: Any, distance: int, active: Any) -> np.ndarray:
        """The value of the thread whose number differs in the bits of `distance`."""
        self.together(active, WARP, "divergent shuffle", "warp")
        return np.broadcast_to(value, self.shape)[:, self.thread ^ distance]

    def together(self, active: Any, size: int, fault: str, unit: str) -> np.ndarray:
        groups = np.broadcast_to(active, self.shape).reshape(-1, size)
        if (missing := ~groups & groups.any(axis=1, keepdims=True)).any():
            absent = _who(self.stamps.flat[missing.argmax()])
            raise KernelFault(f"{fault}: {absent} does not reach it, but others of its {unit} do")
        return groups

    def _of(self, active: Any, *values: Any) -> list[np.ndarray]:
        """Each value as a list, for the threads that take part."""
        chosen = np.broadcast_to(active, self.shape)
        return [np.broadcast_to(value, self.shape)[chosen] for value in values]

    def _checked(self, memory: Memory, at: Any, count: int, active: Any, verb: str) -> np.ndarray:
        """Where each thread's first element is in the flat array."""
        at, width = np.asarray(at, np.int64), count * memory.flat.itemsize
        outside = (at < 0) | (at > memory.size - count)
        start = 0 if memory.is_shared or count == 1 else memory.flat.ctypes.data
        unaligned = (at * memory.flat.itemsize + start) % width != 0
        for fault, bad in (("access out of bounds", outside), ("misaligned access", unaligned)):
            if np.any(bad & active):
                places, stamps = self._of(bad & active, at, self.stamps)
                where = f"{width} bytes at element {places[0]} of {memory.name}, which has {memory.size}"
                raise KernelFault(f"{fault}: {_who(stamps[0])} {verb} {where}")
        return at + self.row * memory.size if memory.is_shared else at

    def _refuse_race(
        self, memory: Memory, places: np.ndarray, stamps: np.ndarray, verb: str, others: np.ndarray, past: str
    ) -> None:
        """Only a barrier orders two threads of a block, and nothing orders two blocks."""
        differing = stamps ^ others
        races = (others != _NOBODY) & ((differing >> _BLOCK_SHIFT != 0) | ((differing > 0) & (differing <= _THREAD)))
        if races.any():
            at = races.argmax()
            element = f"element {places[at] % memory.size} of {memory.name}"
            raise KernelFault(
                f"data race: {_who(stamps[at])} {verb} {element}, which {_who(others[at])} {past}, "
                "with no barrier in between"
            )


def _who(stamp: Any) -> str:
    return f"thread {stamp & _THREAD} of block {stamp >> _BLOCK_SHIFT}"


def waves(blocks: int, threads: int) -> Iterator[Wave]:
    step = WAVE // threads
    return (Wave(first, min(step, blocks - first), threads) for first in range(0, blocks, step))
