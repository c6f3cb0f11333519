"""One thread's program for an inner nest: its loop, its partial results, and how its team combines those."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from passlab.core import Instruction, UnsupportedError
from passlab.core.combiners import COMBINERS
from passlab.core.index import Index, linear
from passlab.core.ops.kernel import NESTS
from passlab.core.ops.points import grouped
from passlab.passes.cuda.spread import Spread, is_free
from passlab.passes.cuda.teams import Merge, Team, in_pairs
from passlab.passes.kernel.nests import Statements, accesses, body_of
from passlab.passes.kernel.nests import points as count_points
from passlab.passes.loops.accumulators import (
    FLOAT64,
    Accumulator,
    BestPosition,
    CompensatedPrefix,
    Prefix,
    ProductSum,
    is_float_sum,
    running_dtype,
)
from passlab.passes.loops.analysis import Analysis, is_free_scan
from passlab.passes.loops.builder import State, Tile
from passlab.passes.loops.loop_nest import PRODUCT_CHAIN, SUM_CHAIN

if TYPE_CHECKING:
    from passlab.passes.cuda.thread_code import Point, ThreadCode

MOST_COPIES = 256  # of a body, in one thread


def usable_spread(nest: Instruction, analysis: Analysis, team: Team | None) -> Spread:
    """A schedule changes no value, so any part of one that would is left out."""
    spread, unordered = Spread.of(nest), is_free(nest, analysis)
    if not (unordered or is_free_scan(nest)) or spread.vector * spread.batch > MOST_COPIES:
        return Spread()
    threads = team.size if team and spread.threads > 1 else 1
    vector = math.gcd(spread.vector, count_points(nest))
    return Spread(threads, vector, spread.batch if unordered or threads == 1 else 1)


def turns_of(nest: Instruction, spread: Spread) -> int:
    return -(-count_points(nest) // (spread.threads * spread.vector * spread.batch))


def fits_registers(scratch: Instruction, body: Statements, analysis: Analysis, team: Team | None) -> bool:
    """Whether each element is only ever touched by one thread, in code that has no loop round it."""
    (id,), kinds, is_written = scratch.results, set(), False
    for nest in (each for each in body if id in each.uses):
        if nest.op not in NESTS:
            return False
        spread, axes = usable_spread(nest, analysis, team), dict(nest.attrs["axes"])
        own = linear([Index.of(name) for name in axes], list(axes.values()), {})
        kinds.add((spread, *axes.values()))
        for access in (each for each in accesses([nest], {}) if each.buffer == id):
            is_written |= access.writes
            is_plain = not analysis.guards(access.instruction) and not access.instruction.attrs.get("combiner")
            if not (
                is_written
                and is_plain
                and access.at == own
                and any(each is access.instruction for each in body_of(nest))
            ):
                return False
        if turns_of(nest, spread) != 1:
            return False
    return len(kinds) <= 1


def in_blocks(
    code: ThreadCode,
    name: str,
    turns: int,
    chain: int,
    start: State,
    merge: Merge,
    step: Callable[[Index, State], State],
) -> State:
    """Loops that take `step` at least `turns` times. After `chain` of them a sum starts afresh, to bound its error."""
    stops = []
    while turns > 1:
        blocks = -(-turns // chain) if turns > chain + chain // 4 else 1
        stops.append(-(-turns // blocks))
        turns, chain = blocks, SUM_CHAIN

    def level(depth: int, outer: Index) -> State:
        variable = f"{name}_{'turn' if depth == 0 else f'block{depth}'}"
        code.ranges[variable], number = stops[depth], outer * stops[depth] + Index.of(variable)

        def turn(state: State) -> State:
            return merge(state, level(depth - 1, number)) if depth else step(number, state)

        return code.b.loop(variable, stops[depth], start, turn)

    return level(len(stops) - 1, Index()) if stops else step(Index(), start)


class NestCode:
    """A state here is a flat list: for each outer point, the partial results of each accumulator."""

    def __init__(self, code: ThreadCode, nest: Instruction, outer: Sequence[Point], team: Team | None) -> None:
        self.code, self.b, self.nest, self.outer, (self.region,) = code, code.b, nest, outer, nest.regions
        self.spread = usable_spread(nest, code.analysis, team)
        # The team either shares the points out, or goes through all of them in unison.
        self.sharing = team if self.spread.threads > 1 else None
        self.unison = None if self.sharing else team
        self.runnings = [each for each in self.region.body if each.op == "running"]
        scanned = {each.attrs["axis"] for each in self.runnings}
        if len(scanned) > 1 or nest.attrs.get("parts"):
            raise UnsupportedError(f"the {nest.op} from {nest.location} has a form that only the CPU compiles")
        self.sizes = dict(sorted(nest.attrs["axes"], key=lambda axis: axis[0] in scanned))
        self.reducers = self._reducers()
        self.scanners = {each.results[0]: self._scanner(each) for each in self.runnings}
        self.carries: dict[int, list[State]] = {}  # of each `running`, for each outer point

    def _reducers(self) -> list[Accumulator]:
        types = self.region.output_types
        if self.nest.op == "contract":
            return [ProductSum(self.b, COMBINERS["add"], types[0].dtype, (), True)]
        return [
            Accumulator(self.b, combiner, first.dtype, ())
            if not rest
            else BestPosition(self.b, combiner, first.dtype, (), None)
            for combiner, (first, *rest) in grouped(self.nest.attrs["combiners"], types)
        ]

    def _scanner(self, running: Instruction) -> Prefix:
        """A long sum of float64 would drift. That is lost in the rounding if the kernel's arrays are all narrower."""
        combiner, dtype = running.attrs["combiner"], running.types[0].dtype
        arrays = (each.types[0] for each in self.code.analysis.definitions.values() if each.op == "parameter")
        drifts = combiner == "add" and dtype == FLOAT64 and count_points(self.nest) > SUM_CHAIN * self.spread.threads
        kind = CompensatedPrefix if drifts and any(each.dtype == FLOAT64 for each in arrays) else Prefix
        return kind(self.b, combiner, running_dtype(combiner, dtype), ())

    def _merge(self, totals: State, later: State) -> State:
        """Of one outer point's partial results, or of several in a row."""
        reducers = self.reducers * (len(totals) // max(len(self.nest.results), 1))
        parts = (
            [part for _, part in grouped([each.combiner for each in reducers], state)] for state in (totals, later)
        )
        return [total for each, *pair in zip(reducers, *parts, strict=True) for total in each.merge(*pair)]

    def _per_point(self, items: Sequence[Tile]) -> list[State]:
        size = len(items) // len(self.outer)
        return [items[at * size : (at + 1) * size] for at in range(len(self.outer))]

    def lower(self) -> None:
        code, turns = self.code, turns_of(self.nest, self.spread)
        state: State = [tile for _ in self.outer for each in self.reducers for tile in each.start()]
        count = len(state)
        if turns:
            code.order(self.nest, self.outer, self.sharing or (self.unison if turns > 1 else None))
            carries = [tile for each in self.scanners.values() for _ in self.outer for tile in each.start()]
            is_sum = not self.runnings and any(is_float_sum(each.combiner, each.dtype) for each in self.reducers)
            at_once = self.spread.vector * self.spread.batch
            chain = max(PRODUCT_CHAIN // at_once, 2) if self.nest.op == "contract" else SUM_CHAIN
            name = next(reversed(self.sizes), "")
            state = in_blocks(
                code, name, turns, chain if is_sum else turns, [*state, *carries], self._merge, self._turn
            )
        self.b.location = self.nest.location
        totals = self._per_point(state[:count])
        if self.sharing and count:
            totals = self.sharing.reduce(totals, self._merge)
        for point, results in zip(self.outer, totals, strict=True):
            point.values.update(zip(self.nest.results, results, strict=True))

    def _turn(self, number: Index, state: State) -> State:
        code, (threads, vector, batch, *_) = self.code, self.spread
        member = self.sharing.member if self.sharing else Index()
        vectors = [(number * batch + each) * threads + member for each in range(batch)]
        groups = [
            [point for each in vectors for point in code.moved(outer, self.sizes, each, vector)] for outer in self.outer
        ]
        count, repeats = len(self.nest.results) * len(self.outer), not number.is_constant
        carries = iter(state[count:])
        self.carries = {
            id: [list(itertools.islice(carries, each.size)) for _ in self.outer] for id, each in self.scanners.items()
        }
        if repeats:
            code.memory.forget()
        code.scans.append(self)
        code.statements(self.region.body, [point for group in groups for point in group], self.unison)
        code.scans.pop()
        self.b.location = self.nest.location
        if repeats and self.unison and (self.nest.has_effect or not self.region.ops.isdisjoint(NESTS)):
            code.settle()  # a slow member may still be reading what the next turn writes
        pairs = zip(self._per_point(state[:count]), groups, strict=True)
        totals = [total for before, group in pairs for total in self._accumulate(before, group)]
        return [*totals, *(tile for each in self.carries.values() for carry in each for tile in carry)]

    def _or_else(self, point: Point, values: State, otherwise: State) -> State:
        """A point that is past the end of the nest has other values."""
        own = tuple(guard for _, guard in point.live[len(self.outer[0].live) :])
        mask = self.b.mask(own, ())
        return [self.b.apply("where", mask, *pair) for pair in zip(values, otherwise, strict=True)] if own else values

    def _accumulate(self, totals: State, group: Sequence[Point]) -> State:
        terms = [[point.values[id] for id in self.region.outputs] for point in group]
        if self.nest.op == "contract":
            for point, factors in zip(group, terms, strict=True):
                totals = self._or_else(point, self.reducers[0].step(totals, factors), totals)
            return totals
        identities = [tile for each in self.reducers for tile in each.start()]
        live = [self._or_else(point, each, identities) for point, each in zip(group, terms, strict=True)]
        return self._merge(totals, in_pairs(self._merge, live))

    def running(self, running: Instruction, points: Sequence[Point]) -> None:
        """Each thread's own points make a chain, which starts from the carry and the totals of the earlier members."""
        b, (id,), size = self.b, running.results, len(points) // len(self.outer)
        scanner = self.scanners[id]
        start = scanner.start()
        identity = start[:1]
        for copy, first in enumerate(range(0, len(points), size)):
            group, carry = points[first : first + size], self.carries[id][copy]
            terms = [
                self._or_else(each, [b.convert(each.values[running.args[0]], scanner.dtype)], identity)
                for each in group
            ]
            if len(self.sizes) > 1:
                is_first = b.mask(((group[0].axes[running.attrs["axis"]], 1),), ())
                carry = [b.apply("where", is_first, *pair) for pair in zip(start, carry, strict=True)]
            chain = carry
            if self.sharing:
                (before,), (total,) = self.sharing.scan(in_pairs(scanner.merge, terms), identity, scanner.merge)
                _, chain = scanner.advance(carry, before, in_lanes=False)
            for point, (term,) in zip(group, terms, strict=True):
                prefix, chain = scanner.advance(chain, term, in_lanes=False)
                point.values[id] = b.convert(prefix, running.types[0].dtype)
            self.carries[id][copy] = scanner.advance(carry, total, in_lanes=False)[1] if self.sharing else chain
