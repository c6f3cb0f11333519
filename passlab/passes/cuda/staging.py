"""One factor of a product on its way through shared memory: `length` by `depth` elements for each turn."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from passlab.core.index import Index
from passlab.core.ops.threads import VECTOR_BYTES
from passlab.core.types import DType
from passlab.passes.cuda.memory import Address, aligned_run
from passlab.passes.cuda.thread_code import THREAD, Point, ThreadCode
from passlab.passes.dense.writer import Code
from passlab.passes.kernel.nests import accesses
from passlab.passes.loops.builder import Tile

Sizes = Mapping[str, int]


class Factor(NamedTuple):
    code: Code
    dtype: DType
    own: Sizes  # the product's rows, or its columns
    inner: Sizes


class Fetched(NamedTuple):
    points: list[Point]
    places: list[Index]  # in shared memory


class Staged:
    """In shared memory, neighbours differ along the own axes. With `keeps_order`, they are those of global memory."""

    def __init__(
        self, code: ThreadCode, factor: Factor, number: Index, length: int, depth: int, keeps_order: bool
    ) -> None:
        self.code, self.factor, self.first, self.length, self.depth = code, factor, number * length, length, depth
        self.along_inner = self._jump(factor.inner) < self._jump(factor.own)
        self.rows_are_inner = keeps_order and self.along_inner
        # The padding spreads a column over the memory's banks.
        self.pitch = (depth if self.rows_are_inner else length) + VECTOR_BYTES // factor.dtype.itemsize
        self.size = self.pitch * (length if self.rows_are_inner else depth)
        self.nbytes = self.size * factor.dtype.itemsize

    def allocate(self, copies: int) -> None:
        self.shared = self.code.memory.shared(self.factor.dtype, copies * self.size)

    def place(self, own: Index, step: Index) -> Index:
        return own * self.pitch + step if self.rows_are_inner else step * self.pitch + own

    def points(self, outer: Point, places: Sequence[Index], lanes: int) -> list[Point]:
        """At these places along the own axes, which come in aligned runs."""
        return _runs(self.code, outer, self.factor.own, [self.first + each for each in places], lanes)

    def fetch(self, batch: Point, turn: Index) -> Fetched:
        """Start to load this thread's share of a turn. Neighbouring threads lie along the factor's memory."""
        code, inner, threads, found = self.code, self.factor.inner, self.code.ranges["thread"], Fetched([], [])
        minor, count = self.depth if self.along_inner else self.length, self.depth * self.length
        lanes = math.gcd(self._vector(), count // threads)
        for first in range(0, count, threads * lanes):
            start = THREAD * lanes + first
            slow, fast = start.divided(minor, code.ranges), start.modulo(minor, code.ranges)
            run = [fast + lane for lane in range(lanes)]
            if self.along_inner:
                (row,) = self.points(batch, [slow], 1)
                found.points.extend(_runs(code, row, inner, [turn * self.depth + each for each in run], lanes))
                found.places.extend(self.place(slow, each) for each in run)
            else:
                (step,) = code.moved(batch, inner, turn * self.depth + slow)
                found.points.extend(self.points(step, run, lanes))
                found.places.extend(self.place(each, slow) for each in run)
        loads = [each for each in self.factor.code.statements if each.op == "load" and len(each.args) == 1]
        code.statements(loads, found.points, None)
        return found

    def put(self, fetched: Fetched, copy: Index) -> None:
        """Only this waits for the loads."""
        self.code.statements(self.factor.code.statements, fetched.points, None)
        addresses = [Address(copy * self.size + each) for each in fetched.places]
        self.code.memory.store(self.shared, addresses, [self._value(point) for point in fetched.points])

    def _value(self, point: Point) -> Tile:
        """Past the end of the inner axis it is 0, whatever the factor's formula makes of that."""
        b, (formula, _, _, inner) = self.code.b, self.factor
        value = point.values[formula.output or 0]
        guards = tuple(guard for axes, guard in point.live if axes == inner.keys())
        if not guards or (formula.only_load and not formula.variables.isdisjoint(inner)):
            return value
        return b.apply("where", b.mask(guards, ()), value, b.constant(0, value.dtype))

    def _vector(self) -> int:
        """How many neighbours one access can load."""
        sizes = self.factor.inner if self.along_inner else self.factor.own
        runs = (aligned_run(each.instruction, sizes) for each in accesses(self.factor.code.statements, {}))
        return math.gcd(VECTOR_BYTES // self.factor.dtype.itemsize, *runs)

    def _jump(self, sizes: Sizes) -> float:
        last, found = next(reversed(list(sizes)), ""), accesses(self.factor.code.statements, {})
        return min((abs(each.at.stride(last) or math.inf) for each in found), default=0)


def _runs(code: ThreadCode, outer: Point, sizes: Sizes, positions: Sequence[Index], lanes: int) -> list[Point]:
    """The points at positions that come in aligned runs. A run has one guard, if the axes cannot end inside it."""
    lanes = math.gcd(lanes, math.prod(sizes.values()))
    vectors = (each.divided(lanes, code.ranges) for each in positions[::lanes])
    return [point for vector in vectors for point in code.moved(outer, sizes, vector, lanes)]
