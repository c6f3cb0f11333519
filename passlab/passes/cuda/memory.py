"""A thread's loads and stores. Neighbours become one wide access, and what was loaded once is not loaded again."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from passlab.core import Instruction, tensor
from passlab.core.bounds import Facts, Guard
from passlab.core.index import Index
from passlab.core.ops.loops import Guards
from passlab.core.ops.threads import VECTOR_BYTES
from passlab.core.types import DType
from passlab.passes.loops.builder import Builder, Tile


class Address(NamedTuple):
    at: Index
    guards: Guards = ()
    dynamic: tuple[Tile, ...] = ()


def aligned_run(access: Instruction, sizes: Mapping[str, int]) -> int:
    """How many neighbouring points of these axes one wide access can serve."""
    at, guards, names = access.attrs["at"], access.attrs["guards"], list(sizes)
    joined: list[str] = []
    length = 1
    while names and at.stride(names[-1]) == length and not (joined and guards):  # it goes on where the last one ends
        joined.append(names.pop())
        length *= sizes[joined[-1]]
    run = math.gcd(8, length)
    for index, size in [(at, 0), *(guard for guard in guards if not guard[0].variables.isdisjoint(joined))]:
        others = (factor for atom, factor in index.terms.items() if atom not in joined)
        run = math.gcd(run, size, index.constant, *others) if joined and index.stride(joined[0]) == 1 else 1
    return run


def _shared_by_neighbours(guard: Guard) -> Guard:
    """`4*i + 1 < 12` is `i < 3`, as it is for the other points of its vector."""
    index, size = guard
    step = math.gcd(8, size, *index.terms.values())
    return Index({atom: factor // step for atom, factor in index.terms.items()}, index.constant // step), size // step


class Memory:
    def __init__(self, b: Builder, ranges: dict[str, int], offsets: dict[int, int], written: Collection[int]) -> None:
        self.b, self.ranges = b, ranges
        self.offsets = offsets  # of each buffer from an aligned address, in bytes
        self.written = set(written)  # the buffers that may change while the grid runs
        self.versions: Counter[int] = Counter()  # a load of an older version of its buffer is stale
        self.scratch: list[Instruction] = []

    def needed(self, guards: Iterable[Guard]) -> Guards:
        simple = (_shared_by_neighbours((index.simplified(self.ranges), size)) for index, size in guards)
        return Facts(self.ranges).unproved(simple)

    def shared(self, dtype: DType, size: int) -> Tile:
        (id,) = self.b.add("shared", (), [tensor(dtype, (size,))], {}, depth=0)
        self.written.add(id)
        return Tile(id, dtype)

    def allocate(self, dtype: DType, size: int) -> Tile:
        """Global memory, for as long as the launch runs."""
        ids = self.b.graph.new_ids(1)
        self.scratch.append(Instruction("scratch", (), ids, (tensor(dtype, (size,)),), location=self.b.location))
        self.written.update(ids)
        return Tile(ids[0], dtype)

    def forget(self, buffers: Iterable[int] | None = None) -> None:
        self.versions.update(self.written if buffers is None else buffers)

    def barrier(self) -> None:
        self.b.add("barrier", (), (), {})

    def load(self, buffer: Tile, addresses: Sequence[Address]) -> list[Tile]:
        b, version = self.b, self.versions[buffer.id]
        addresses = [self._simplified(each) for each in addresses]
        missing = [each for each in addresses if (buffer.id, version, each) not in b.known]
        for first, count in self._runs(buffer, missing):
            indices = [first.at, *(index for index, _ in first.guards)]
            depth = b.depth if buffer.id in self.written else b.outermost(first.dynamic, indices)
            attrs = {"at": first.at, "guards": first.guards, "count": count}
            ids = b.add("ld", [buffer, *first.dynamic], [tensor(buffer.dtype)] * count, attrs, depth=depth)
            for lane, id in enumerate(ids):
                key = buffer.id, version, first._replace(at=first.at + lane)
                b.known[key] = Tile(id, buffer.dtype, (), depth)
                b.blocks[depth].keys.append(key)
        return [b.known[buffer.id, version, each] for each in addresses]

    def store(self, buffer: Tile, addresses: Sequence[Address], values: Sequence[Tile]) -> None:
        stored = dict(zip(map(self._simplified, addresses), values, strict=True))
        for first, count in self._runs(buffer, stored):
            lanes = [stored[first._replace(at=first.at + lane)] for lane in range(count)]
            attrs = {"at": first.at, "guards": first.guards, "count": count}
            self.b.add("st", [buffer, *lanes, *first.dynamic], (), attrs)
        self.forget([buffer.id])

    def _simplified(self, address: Address) -> Address:
        return Address(address.at.simplified(self.ranges), self.needed(address.guards), address.dynamic)

    def _runs(self, buffer: Tile, addresses: Iterable[Address]) -> Iterator[tuple[Address, int]]:
        """The longest aligned runs among the addresses: the first of each, and its length."""
        constants: dict[Address, set[int]] = defaultdict(set)
        for each in addresses:
            constants[each._replace(at=Index(each.at.terms))].add(each.at.constant)
        size = buffer.dtype.itemsize
        for base, left in constants.items():
            while left:
                first = min(left)
                count = math.gcd(
                    8, VECTOR_BYTES // size, self.offsets.get(buffer.id, 0) // size, first, *base.at.terms.values()
                )
                while not left.issuperset(range(first, first + count)):
                    count //= 2
                left.difference_update(range(first, first + count))
                yield base._replace(at=base.at + first), count
