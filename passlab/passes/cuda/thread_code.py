"""One thread's program for the statements of a stage.

A thread may be at several points at once. Each statement is written for all of them before the next, so the loads
come first and lie side by side. Where a whole team is at the same point, its first member makes the stores, and a
barrier goes between any two statements that touch one buffer, if either writes it.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from passlab.core import Graph, Instruction
from passlab.core.bounds import Guard
from passlab.core.index import Index, unravelled
from passlab.core.op import OPS
from passlab.core.ops.kernel import NESTS, Guards
from passlab.passes.cuda.memory import Address, Memory
from passlab.passes.cuda.nest_code import NestCode, fits_registers
from passlab.passes.cuda.teams import Team
from passlab.passes.kernel.nests import Statements, accesses, body_of
from passlab.passes.loops import accumulators
from passlab.passes.loops.accumulators import FLOAT64, INT64
from passlab.passes.loops.analysis import Analysis
from passlab.passes.loops.builder import Builder, Tile

BLOCK, THREAD = Index.of("block"), Index.of("thread")


class Slice(NamedTuple):
    """One point's share of a buffer: its element `at` is at `start + step * at`."""

    buffer: Tile
    start: Index
    step: int


@dataclass
class Point:
    """One of the points that a thread is at."""

    axes: Mapping[str, Index] = field(default_factory=dict)
    live: tuple[tuple[frozenset[str], Guard], ...] = ()  # for axes that it may be past the end of
    values: dict[int, Tile] = field(default_factory=dict)
    scratch: dict[int, Slice | dict[Index, Tile]] = field(default_factory=dict)  # in memory, or in registers


class ThreadCode:
    def __init__(self, graph: Graph, analysis: Analysis, offsets: dict[int, int], written: set[int]) -> None:
        self.b, self.analysis = Builder(graph), analysis
        self.ranges: dict[str, int] = {}
        self.memory = Memory(self.b, self.ranges, offsets, written)
        self.touched: set[tuple[int, bool]] = set()  # by a team since its last barrier: a buffer, and if it was written
        self.scans: list[NestCode] = []

    def begin(self, blocks: int, threads: int) -> None:
        self.ranges.update(block=blocks, thread=threads)

    def moved(self, point: Point, sizes: Mapping[str, int], vector: Index, lanes: int = 1) -> list[Point]:
        """The points of the `vector`-th run of `lanes`, in the row-major order of these further axes."""
        guards = self.memory.needed([(vector, math.prod(sizes.values()) // lanes)])
        live, found = (*point.live, *((frozenset(sizes), guard) for guard in guards)), []
        for lane in range(lanes):
            indices = unravelled(vector * lanes + lane, list(sizes.values()), self.ranges)
            axes = {**point.axes, **dict(zip(sizes, indices, strict=True))}
            found.append(Point(axes, live, dict(point.values), dict(point.scratch)))
        return found

    def statements(self, body: Statements, points: Sequence[Point], team: Team | None) -> None:
        """`team` is at the same points, in unison. Without one, the thread is alone at them."""
        for statement in body:
            self.b.location = statement.location
            if statement.results and statement.results[0] in points[0].values:
                continue  # it came through shared memory
            if statement.op in NESTS:
                NestCode(self, statement, points, team).lower()
            elif statement.op == "scratch":
                self._scratch(statement, points, team, fits_registers(statement, body, self.analysis, team))
            elif statement.op in ("load", "store", "when", "running"):
                self.order(statement, points, team)
                getattr(self, f"_{statement.op}")(statement, points, team)
            elif statement.op != "prefetch":
                for point in points:
                    self._scalar(statement, point)

    def order(self, statement: Instruction, points: Sequence[Point], team: Team | None) -> None:
        """Put a barrier before a team's statement if it needs one."""
        if team is None:
            return
        found = {(each.buffer, each.writes) for each in accesses([statement], {})}
        found = {each for each in found if not isinstance(points[0].scratch.get(each[0]), dict)}
        if any(
            (buffer, True) in self.touched or (writes and (buffer, False) in self.touched) for buffer, writes in found
        ):
            self.settle()
        self.touched |= found

    def settle(self) -> None:
        self.memory.barrier()
        self.touched.clear()

    def _scalar(self, statement: Instruction, point: Point) -> None:
        b, op, attrs = self.b, statement.op, statement.attrs
        operands = [point.values[id] for id in statement.args]
        if op == "check":
            if live := tuple(guard for _, guard in point.live):
                operands = [b.apply("logical_or", b.apply("logical_not", b.mask(live, ())), *operands)]
            b.add("check", operands, (), {})
            return
        if op == "constant":
            value = b.constant(attrs["value"].array.reshape(()), statement.types[0].dtype)
        elif op == "index":
            value = b.indices(attrs["at"].substitute(point.axes, self.ranges), (), INT64, operands)
        elif op == "inside":
            value = b.mask(self._guards(attrs["guards"], point), (), operands)
        elif op == "patch":
            usual, rare, *inputs = operands
            (value,) = b.branch((), [rare], lambda: [self._library(attrs["function"], inputs)], lambda: [usual])
        elif OPS[op].correctly_rounded:
            value = b.pure(op, operands, statement.types[0].dtype, (), attrs)
        else:
            value = self._library(op, operands)
        point.values[statement.results[0]] = value

    def _library(self, function: str, operands: Sequence[Tile]) -> Tile:
        """Some of libdevice's float32 functions are further off than passlab allows, so the float64 ones serve."""
        b = self.b
        return b.convert(b.apply(function, *(b.convert(each, FLOAT64) for each in operands)), operands[0].dtype)

    def _guards(self, guards: Guards, point: Point) -> Guards:
        return self.memory.needed((index.substitute(point.axes, self.ranges), size) for index, size in guards)

    def _addresses(
        self, access: Instruction, points: Sequence[Point], leader: Guards = ()
    ) -> tuple[Tile, list[Address]]:
        id, is_store = access.args[0], access.op == "store"
        buffer, addresses = Tile(id, self.analysis.types[id].dtype), []
        guards, touched = self.analysis.guards(access), self.analysis.touched(access)
        may_race = id in self.memory.written  # or else a point that is past the end may load what a live one does
        for point in points:
            at = access.attrs["at"].substitute(point.axes, self.ranges)
            if isinstance(share := point.scratch.get(id), Slice):
                buffer, at = share.buffer, share.start + at * share.step
            live = (guard for axes, guard in point.live if may_race or not axes.isdisjoint(touched))
            dynamic = tuple(point.values[each] for each in access.args[1 + is_store :])
            addresses.append(Address(at, (*self._guards(guards, point), *live, *leader), dynamic))
        return buffer, addresses

    def _load(self, load: Instruction, points: Sequence[Point], team: Team | None) -> None:
        buffer, addresses = self._addresses(load, points)
        shares = [point.scratch.get(load.args[0]) for point in points]
        kept = [share[each.at] for share, each in zip(shares, addresses, strict=True) if isinstance(share, dict)]
        for point, value in zip(points, kept or self.memory.load(buffer, addresses), strict=True):
            point.values[load.results[0]] = value

    def _store(self, store: Instruction, points: Sequence[Point], team: Team | None) -> None:
        buffer, addresses = self._addresses(store, points, ((team.member, 1),) if team else ())
        values = [point.values[store.args[1]] for point in points]
        if combiner := store.attrs["combiner"]:
            pairs = zip(self.memory.load(buffer, addresses), values, strict=True)
            values = [accumulators.merged(self.b, combiner, *pair) for pair in pairs]
        for point, address, value in zip(points, addresses, values, strict=True):
            if isinstance(share := point.scratch.get(store.args[0]), dict):
                share[address.at] = value
        if not isinstance(share, dict):
            self.memory.store(buffer, addresses, values)

    def _when(self, when: Instruction, points: Sequence[Point], team: Team | None) -> None:
        for point in points:

            def then(point: Point = point) -> tuple[()]:
                self.statements(body_of(when), [point], None)
                return ()

            self.b.branch(((team.member, 1),) if team else (), [point.values[when.args[0]]], then, tuple)

    def _running(self, running: Instruction, points: Sequence[Point], team: Team | None) -> None:
        self.scans[-1].running(running, points)

    def _scratch(self, scratch: Instruction, points: Sequence[Point], team: Team | None, in_registers: bool) -> None:
        """The shares interleave, unless a team's members lie side by side along each."""
        (id,), (type,) = scratch.results, scratch.types
        if in_registers:
            for point in points:
                point.scratch[id] = {}
            return
        in_block, number = (team.count, team.number) if team else (self.ranges["thread"], THREAD)
        owners, row = self.ranges["block"] * in_block * len(points), type.size + -type.size % 8
        buffer = self.memory.allocate(type.dtype, owners * row)
        for copy, point in enumerate(points):
            owner = (BLOCK * in_block + number) * len(points) + copy
            point.scratch[id] = (
                Slice(buffer, owner * row, 1) if team and team.stride == 1 else Slice(buffer, owner, owners)
            )
