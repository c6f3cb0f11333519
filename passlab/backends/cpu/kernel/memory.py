"""`read` and `write`. The lanes' addresses decide between whole vectors, shuffles of them, and one lane at a time."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

from passlab.backends.cpu.abi import ALIGNMENT, KERNEL_PREFIX
from passlab.backends.cpu.kernel.conversions import convert
from passlab.backends.cpu.kernel.function import (
    BOOL,
    I32,
    I64,
    POINTER,
    Operand,
    constant,
    llvm_type,
    mangled,
    unsigned,
    vector_constant,
)
from passlab.backends.cpu.kernel.indices import Condition, Indexer
from passlab.backends.cpu.kernel.shuffles import Pieces, pick
from passlab.core.bounds import Guard
from passlab.core.index import Index
from passlab.core.types import Type


class Buffer(NamedTuple):
    pointer: Operand
    type: Type


class Access:
    """One tile's worth of one buffer."""

    def __init__(self, indexer: Indexer, buffer: Buffer, at: Index, guards: Sequence[Guard]) -> None:
        self.indexer, self.f, self.width, self.buffer = indexer, indexer.f, indexer.width, buffer
        self.dtype = unsigned(1) if buffer.type.dtype == BOOL else buffer.type.dtype  # as it is in memory
        self.at, self.parts = at, indexer.parts(at)
        self.conditions = indexer.conditions(indexer.facts.needed(at, buffer.type.size, guards))
        self.base = functools.reduce(self._advanced, indexer.by_loop(self.parts.base), buffer.pointer)

    def read(self) -> list[Operand]:
        return [convert(self.f, self._read(piece), self.buffer.type.dtype) for piece in range(len(self.conditions))]

    def _read(self, piece: int) -> Operand:
        condition, zero = self.conditions[piece], constant(0, self.dtype, self.width)
        live = self._live(piece)
        if not live:
            return zero
        if self.width == 1 and self.parts.irregular.terms:
            return self._load(self._pointers(piece), 1, condition.uniform)
        start = self._contiguous_start(live)
        if start is not None and self.width > 1 and self._takes_a_mask(condition):
            return self._masked("load", self._pointer(start), self.indexer.mask(condition), zero)
        if start is not None and len(live) == self.width:
            return self._load(self._pointer(start), self.width, condition.uniform)
        if not self.parts.irregular.terms and not condition.varying and (vector := self._shuffled(live, condition)):
            return self.f.select(vector_constant(condition.known, BOOL), vector, zero)
        return self._masked("gather", self._pointers(piece), self.indexer.mask(condition), zero)

    def prefetch(self) -> None:
        for_reading, into_l2, data = (constant(each, I32) for each in (0, 2, 1))
        self.f.write(self.f.call("llvm.prefetch.p0", "void", self._pointers(0), for_reading, into_l2, data))

    def _takes_a_mask(self, condition: Condition) -> bool:
        target, is_partial = self.f.target, not all(condition.known)
        if target.has_avx512:
            return bool(is_partial or condition.uniform or condition.varying)
        return bool(condition.varying or (is_partial and "avx2" in target.features and self.dtype.itemsize >= 4))

    def _shuffled(self, live: dict[int, int], condition: Condition) -> Operand | None:
        """Load the few vectors that cover the lanes' elements. What lies between two elements is in the buffer too."""
        first, last = min(live.values()), max(live.values())
        length = min(self.width, last + 1 - first)
        windows = {offset: min(offset - (offset - first) % length, last + 1 - length) for offset in live.values()}
        starts = sorted(set(windows.values()))
        registers = self.width * self.dtype.itemsize // self.f.target.vector_bytes  # several, among narrower elements
        if len(starts) > max(2, self.width // max(2, registers)):
            return None
        sources = [-1] * self.width
        for lane, offset in live.items():
            sources[lane] = starts.index(windows[offset]) * length + offset - windows[offset]
        return pick(self.f, [self._load(self._pointer(start), length, condition.uniform) for start in starts], sources)

    def _load(self, pointer: Operand, lanes: int, when: Operand | None) -> Operand:
        if when:  # reading zeros from elsewhere needs neither a branch nor a mask
            size = lanes * self.dtype.itemsize
            zeros = f"{KERNEL_PREFIX}.zeros{size}"
            self.f.unit.definitions[zeros] = (
                f"{zeros} = internal constant [{size} x i8] zeroinitializer, align {ALIGNMENT}"
            )
            pointer = self.f.select(when, pointer, Operand(zeros, POINTER))
        return self.f.read(
            self.dtype, lanes, f"load {llvm_type(self.dtype, lanes)}, {pointer}, align {self.dtype.itemsize}"
        )

    def write(self, tile: Pieces) -> None:
        """The pieces that share a uniform condition share a branch."""
        pieces = [convert(self.f, piece, self.dtype) for piece in tile]
        groups: dict[Operand | None, list[int]] = {}
        for piece, condition in enumerate(self.conditions):
            if any(condition.known):
                groups.setdefault(condition.uniform, []).append(piece)
        for when, group in groups.items():
            if when:
                self.f.branch(when, lambda group=group: self._write(pieces, group), tuple)  # type: ignore[misc]
            else:
                self._write(pieces, group)

    def _write(self, pieces: Pieces, group: list[int]) -> Pieces:
        sources: dict[int, int] = {}  # for each offset, the position in the tile of the last element that goes there
        for piece in group:
            condition, live = self.conditions[piece]._replace(uniform=None), self._live(piece)
            start = self._contiguous_start(live)
            if not condition.varying and not self.parts.irregular.terms:
                sources.update({offset: piece * self.width + lane for lane, offset in live.items()})
            elif self.width == 1:
                self._store(pieces[piece], self._pointers(piece))
            elif start is not None:
                self._masked("store", pieces[piece], self._pointer(start), self.indexer.mask(condition))
            else:
                self._masked("scatter", pieces[piece], self._pointers(piece), self.indexer.mask(condition))
        self._write_in_memory_order(pieces, sources)
        return ()

    def _write_in_memory_order(self, pieces: Pieces, sources: dict[int, int]) -> None:
        """Only AVX-512 has masked stores that are fast on every maker's CPUs. Elsewhere a store has no holes."""
        while sources:
            start = min(sources)
            window = [sources.get(start + lane, -1) for lane in range(self.width)]
            run = window.index(-1) if -1 in window else self.width
            masked = self.f.target.has_avx512 and run < self.width and window.count(-1) < self.width - 2
            if masked and (run & (run - 1) or max(window[run:]) >= 0):
                mask = vector_constant([source >= 0 for source in window], BOOL)
                if self.dtype.itemsize == 1:  # LLVM can loop for ever on bytes that are spread among undefined lanes
                    window = [source if source >= 0 else window[0] for source in window]
                self._masked("store", pick(self.f, pieces, window), self._pointer(start), mask)
                run = self.width
            else:
                self._store(pick(self.f, pieces, window[:run]), self._pointer(start))
            for offset in range(start, start + run):
                sources.pop(offset, None)

    def _store(self, value: Operand, pointer: Operand) -> None:
        self.f.write(f"store {value}, {pointer}, align {self.dtype.itemsize}")

    def _live(self, piece: int) -> dict[int, int]:
        """The offset of each lane that may pass its guards."""
        known = self.conditions[piece].known
        return {lane: offset for lane, offset in enumerate(self.parts.offsets[piece]) if known[lane]}

    def _contiguous_start(self, live: dict[int, int]) -> int | None:
        starts = {offset - lane for lane, offset in live.items()}
        return starts.pop() if len(starts) == 1 and not self.parts.irregular.terms else None

    def _advanced(self, pointer: Operand, steps: Operand) -> Operand:
        if steps.value == 0 and steps.lanes == 1:
            return pointer
        return self.f.pure(
            POINTER, steps.lanes, f"getelementptr {llvm_type(self.dtype)}, {pointer}, {steps}", pointer, steps
        )

    def _pointer(self, offset: int) -> Operand:
        return self._advanced(self.base, constant(offset, I64))

    def _pointers(self, piece: int) -> Operand:
        dtype = self.indexer.narrowest(self.at - self.parts.base)
        return self._advanced(self.base, self.indexer.vector(self.parts._replace(base=Index()), piece, dtype))

    def _masked(self, kind: str, *operands: Operand) -> Operand:
        """One of LLVM's masked accesses, which it takes apart for a target that has no such instruction."""
        place = 1 + next(place for place, operand in enumerate(operands) if operand.dtype == POINTER)
        name = f"llvm.masked.{kind}.{mangled(self.dtype, self.width)}.{mangled(POINTER, operands[place - 1].lanes)}"
        arguments = [*operands[:place], constant(self.dtype.itemsize, I32), *operands[place:]]
        if kind in ("load", "gather"):
            return self.f.read(self.dtype, self.width, self.f.call(name, operands[-1].type, *arguments))
        self.f.write(self.f.call(name, "void", *arguments))
        return operands[0]
