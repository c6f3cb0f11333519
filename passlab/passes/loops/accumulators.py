"""The values that a nest's loops carry: a partial result in each lane, which are combined once the loops end."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from passlab.core.combiners import COMBINERS, Combiner
from passlab.core.index import Index
from passlab.core.ops.loops import Lanes
from passlab.core.types import DType
from passlab.passes.loops.builder import Builder, State, Tile

INT32, INT64, FLOAT64 = np.dtype(np.int32), np.dtype(np.int64), np.dtype(np.float64)
_ON_BOOLS = {"add": "logical_or", "multiply": "logical_and"}


def is_float_sum(combiner: Combiner, dtype: DType) -> bool:
    return combiner == "add" and dtype.kind == "f"


def neutral_element(combiner: Combiner, dtype: DType) -> object:
    """What changes nothing that it is combined with. For a sum that is -0.0, since 0.0 changes the sign of -0.0."""
    return -0.0 if is_float_sum(combiner, dtype) else combiner.identity(dtype)


def merged(b: Builder, combiner: Combiner, first: Tile, second: Tile) -> Tile:
    """In this order, which decides the sign where two zeros meet in `maximum`."""
    return b.apply(_ON_BOOLS.get(combiner.op, combiner.op) if first.dtype == bool else combiner.op, first, second)


def combine(b: Builder, combiner: Combiner, total: Tile, term: Tile) -> Tile:
    # The total comes second, where the test for NaN in `maximum` does not wait for it.
    return merged(b, combiner, term, total)


@dataclass
class Accumulator:
    b: Builder
    combiner: Combiner
    dtype: DType
    lanes: Lanes

    @property
    def size(self) -> int:
        """How many tiles it carries."""
        return self.combiner.arity

    def start(self, afresh: bool = False) -> State:
        """Adding -0.0 changes nothing and so costs nothing, but a whole sum starts at 0.0, as NumPy's does."""
        first = neutral_element(self.combiner, self.dtype) if afresh else self.combiner.identity(self.dtype)
        return [self.b.constant(first, self.dtype, self.lanes)]

    def merge(self, totals: State, later: State) -> State:
        return [combine(self.b, self.combiner, totals[0], later[0])]

    def step(self, totals: State, terms: State) -> State:
        return self.merge(totals, terms)

    def finish(self, totals: State, kept: Lanes) -> State:
        combiner = COMBINERS[_ON_BOOLS.get(self.combiner.op, self.combiner.op)] if self.dtype == bool else self.combiner
        return [self.b.reduce(totals[0], combiner, kept)]


class Prefix(Accumulator):
    def start(self, afresh: bool = False) -> State:
        """The first prefix is the first term, even if that is -0.0."""
        return super().start(afresh=True)

    def advance(self, carried: State, term: Tile, in_lanes: bool) -> tuple[Tile, State]:
        """The prefix at each lane's point, and what to carry to the next."""
        own, total = self._within(term, in_lanes)
        prefix, following = (combine(self.b, self.combiner, carried[0], each) for each in (own, total))
        return self.b.convert(prefix, term.dtype), [following]

    def _within(self, term: Tile, in_lanes: bool) -> tuple[Tile, Tile]:
        """The prefixes of one vector's terms alone, and their total. The reach doubles at each step."""
        b, prefix = self.b, self.b.spread(self.b.convert(term, self.dtype), self.lanes)
        if not in_lanes:
            return prefix, prefix
        name, width = self.lanes[-1]
        for reach in (1 << power for power in range(width.bit_length() - 1)):
            # The later half of each run takes the earlier half's total. Shifting zeros in instead would become
            # `vexpand`, which on AMD's processors waits for its register's last value, and so chains all the vectors.
            earlier = b.shuffle(prefix, (lane & -2 * reach | reach - 1 for lane in range(width)))
            is_later = b.mask(((Index.of(name) % (2 * reach) - reach, reach),), self.lanes)
            prefix = b.apply("where", is_later, combine(b, self.combiner, earlier, prefix), prefix)
        return prefix, b.shuffle(prefix, [width - 1] * width)


class CompensatedPrefix(Prefix):
    """float64 has nothing wider to be carried in, so a long sum also carries the excess that its roundings left."""

    @property
    def size(self) -> int:
        return 2

    def start(self, afresh: bool = False) -> State:
        return [*super().start(), self.b.constant(0.0, self.dtype, self.lanes)]

    def advance(self, carried: State, term: Tile, in_lanes: bool) -> tuple[Tile, State]:
        b, (carry, excess), (own, total) = self.b, carried, self._within(term, in_lanes)
        following = b.apply("add", total, carry)
        error = b.apply("subtract", b.apply("subtract", following, carry), total)
        # Past an infinity the error is NaN, and there is nothing to correct.
        is_finite = b.test("less", b.apply("absolute", error), b.constant(np.inf, self.dtype, self.lanes))
        more = b.apply("where", is_finite, b.apply("add", error, excess), excess)
        return b.apply("subtract", b.apply("add", own, carry), excess), [following, more]


@dataclass
class ProductSum(Accumulator):
    fused: bool  # a target with no FMA instruction would call the C library for each
    parts: tuple[DType, ...] = ()

    def step(self, totals: State, terms: State) -> State:
        if self.parts:
            operands = [self.b.spread(each, self.lanes) for each in (*terms, *totals)]
            return [self.b.pure("dot_add", operands, self.dtype, self.lanes, {"parts": self.parts})]
        if self.fused and self.dtype.kind == "f":
            return [self.b.apply("fma", *terms, *totals)]
        return self.merge(totals, [self.b.apply("multiply", *(self.b.spread(term, self.lanes) for term in terms))])


@dataclass
class BestPosition(Accumulator):
    """For argmax and argmin. If each lane meets its positions in rising order, the first of equals stays by itself."""

    first: Tile | None  # the least position, if they do rise

    def start(self, afresh: bool = False) -> State:
        position = self.first or self.b.constant(self.combiner.identities(self.dtype)[1], INT64)
        return [*super().start(), self.b.spread(position, self.lanes)]

    def merge(self, totals: State, later: State) -> State:
        b, (best, position), (value, at) = self.b, totals, later
        value = b.spread(value, self.lanes)
        take = self._beats(value, best)
        if not self.first:
            is_no_worse = b.apply("logical_not", self._beats(best, value))
            take = b.apply("logical_or", take, b.apply("logical_and", is_no_worse, b.test("less", at, position)))
        # The best value does not wait for the comparison, which would make a long chain of dependent instructions.
        return [*super().merge([best], [value]), b.apply("where", take, at, position)]

    def _beats(self, value: Tile, other: Tile) -> Tile:
        """A NaN beats everything but another NaN."""
        b, order = self.b, "less_equal" if self.combiner.op == "maximum" else "greater_equal"
        beats = b.apply("logical_not", b.test(order, value, other))
        return b.apply("logical_and", beats, b.test("equal", other, other)) if self.dtype.kind == "f" else beats

    def finish(self, totals: State, kept: Lanes) -> State:
        b, (values, positions) = self.b, totals
        best = b.reduce(values, COMBINERS[self.combiner.op], kept)
        if values.lanes != kept:
            nowhere = b.constant(np.iinfo(positions.dtype).max, positions.dtype)
            positions = b.apply("where", self._beats(b.spread(best, self.lanes), values), nowhere, positions)
        return [best, b.convert(b.reduce(positions, COMBINERS["minimum"], kept), INT64)]


def position_dtype(at: Index, axes: tuple[tuple[str, int], ...], ranges: dict[str, int]) -> DType | None:
    """The narrowest dtype for positions that rise as the loops run, or None if they may not."""
    reach = 0
    for name, size in reversed(axes):
        stride = at.stride(name)
        if stride is None or (stride < reach and size > 1):
            return None
        reach += stride * (size - 1)
    low, high = at.bounds(ranges)
    return None if low == -np.inf else INT32 if low >= 0 and high < 1 << 30 else INT64


def running_dtype(combiner: Combiner, dtype: DType) -> DType:
    """A float32 prefix is carried in float64: a chain has no pairs to keep its error down."""
    return FLOAT64 if combiner.rounds(dtype) else dtype
