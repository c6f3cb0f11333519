"""Rank a row with Batcher's bitonic network, on items that hold a key above a position, so that no two are equal.

Item `lane * vectors + v` is in lane `lane` of vector `v`. So nearly every step compares whole vectors, and three
steps at a time run in registers, on eight of them. Only the widest steps compare the lanes of one vector.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from passlab.core import Value, constant, tensor, where
from passlab.core.index import Index
from passlab.core.ops.kernel import load, scratch, stage, store
from passlab.passes.kernel.nests import fresh_name
from passlab.passes.loops.ranking import counting
from passlab.passes.loops.ranking.row import FIRST, INT64, UINT64, Row, greatest, index, least, when

Comparisons = Sequence[tuple[int, int]]

MERGE_EIGHT = [(low, low + gap) for gap in (4, 2, 1) for low in range(8) if not low & gap]
# Each pair is sorted, and then each half, the second ones backwards. That leaves what MERGE_EIGHT can sort.
_PAIRS = [(0, 1), (3, 2), (4, 5), (7, 6)]
_HALVES = [(0, 2), (1, 3), (6, 4), (7, 5), (0, 1), (2, 3), (5, 4), (7, 6)]
SORT_EIGHT = _PAIRS + _HALVES + MERGE_EIGHT
MAX_CUT_KEYS = 1 << 11  # a 64-bit key loses bits to its position. If that matters, counting starts again.


def padded(row: Row) -> int:
    return max(1 << (row.length - 1).bit_length(), 16)


def last(row: Row) -> Value:
    """The item that pads a row."""
    return constant(np.iinfo(row.item).max, row.item)


def pad(row: Row, items: Value, size: int) -> None:
    row.loop(size - row.length, lambda at: store(items, at + row.length, last(row)), row.width(row.item))


def pass_cycles(row: Row, size: int) -> float:
    each_vector = (1.3 if row.target.has_avx512 else 3) * (1 if 8 * size <= row.target.l1_bytes else 2.2)
    return max(size / row.width(row.item), 8) * each_vector


def sort_cycles(row: Row, size: int) -> float:
    return 100 + (sum(-(-level // 3) for level in range(3, size.bit_length())) + 6) * pass_cycles(row, size)


def cycles(row: Row) -> float:
    size, is_cut = padded(row), row.dtype == INT64 and not row.values
    return math.inf if is_cut and size > MAX_CUT_KEYS else sort_cycles(row, size) + 3 * row.length * is_cut


def pack_keys(row: Row, items: Value, size: int, keys: Value | None = None) -> int:
    """Fill `size` items, from the row's keys or else from these, and give the mask of their positions."""
    bits, width = (size - 1).bit_length(), row.width(INT64)
    pad(row, items, size)
    if keys is None:
        row.each_key(lambda at, key: store(items, at, key.astype(INT64) << bits | index(at)))
        return (1 << bits) - 1
    lowest, spread = row.spread(keys)
    cut = where(spread >> 63 - bits == 0, np.uint64(0), bits + 1)

    def pack(at: Index) -> None:
        store(items, at, ((load(keys, at) - lowest).view(UINT64) >> cut).view(INT64) << bits | index(at))

    row.loop(row.length, pack, width)
    return (1 << bits) - 1


def build(row: Row) -> None:
    size, width = padded(row), row.width(INT64)
    items, keys = scratch(tensor(INT64, (size,))), row.keys() if row.dtype == INT64 else None
    mask, network = pack_keys(row, items, size, keys), Network(row, items, Index(), size)
    if keys is None:
        return network.sort(lambda at, item: store(row.positions, at, item & mask, guards=[(at, row.count)]))
    order = scratch(items.type)
    network.sort(lambda at, item: store(order, at, item & mask))
    row.loop(row.count, lambda at: store(row.positions, at, load(order, at)), width)
    row.loop(row.length, lambda at: store(items, at, load(keys, FIRST % size, load(order, at))), width)
    misplaced = row.reduce(row.length - 1, lambda at: load(items, at) > load(items, at + 1), "logical_or", width)
    when(misplaced, lambda: counting.build(row, keys))


def compared(items: list[Value], comparisons: Comparisons) -> list[Value]:
    for a, b in comparisons:
        items[a], items[b] = least(items[a], items[b]), greatest(items[a], items[b])
    return items


def lane_step(
    row: Row,
    items: Value,
    start: Index,
    vectors: int,
    width: int,
    gap: int,
    is_downwards: Callable[[Index], Value],
    *dynamic: Value,
) -> None:
    """In each vector, order the lanes that are `gap` apart."""

    def point(v: Index, lane: Index) -> None:
        partner = lane // (2 * gap) * (2 * gap) + (lane + gap) % (2 * gap)
        own, other = (load(items, start + v * width + at, *dynamic) for at in (lane, partner))
        keeps_greater = (index(lane) & gap != 0) ^ is_downwards(lane)
        kept = where(keeps_greater, greatest(own, other), least(own, other))
        store(items, start + v * width + lane, kept, *dynamic)

    v, lane = fresh_name("r", row.names), fresh_name("r", row.names)
    stage([(v, vectors), (lane, width)], point, tile=((v, 8 if vectors == 8 and row.values else 2), (lane, width)))


class Network:
    """Sorts `size` items from `start`."""

    def __init__(self, row: Row, items: Value, start: Index, size: int) -> None:
        self.row, self.items, self.start, self.size = row, items, start, size
        self.width = min(row.width(row.item), size // 8)
        self.vectors = size // self.width
        self.depth = self.vectors.bit_length() - 1

    def sort(self, take: Callable[[Index, Value], None]) -> None:
        """After level k, runs of 2**k items are sorted, upwards and downwards in turn. `take` gets the result."""
        row, width, vectors = self.row, self.width, self.vectors
        self._eights(SORT_EIGHT, index(3), index(0))
        if vectors == 8 and row.values:  # written out, so that the items stay in registers
            for level in range(4, self.size.bit_length()):
                for bit in reversed(range(level - self.depth)):
                    self._between_lanes(1 << bit, index(level))
                self._eights(MERGE_EIGHT, index(level), index(0))
        else:
            row.loop(self.size.bit_length() - 4, lambda level: self._merge(index(level + 4)), ordered=True)

        def unpack(v: Index, lane: Index) -> None:
            take(lane * vectors + v, load(self.items, self.start + v * width + lane))

        v, lane = fresh_name("r", row.names), fresh_name("r", row.names)
        stage([(v, vectors), (lane, width)], unpack, tile=((lane, width), (v, width)))

    def _between_lanes(self, gap: int, level: Value) -> None:
        is_downwards = functools.partial(self._is_downwards, vector=0, level=level)
        lane_step(self.row, self.items, self.start, self.vectors, self.width, gap, is_downwards)

    def _merge(self, level: Value) -> None:
        for bit in reversed(range(self.width.bit_length() - 1)):
            when(level > self.depth + bit, functools.partial(self._between_lanes, 1 << bit, level))

        def three_steps(number: Index) -> None:
            left = least(level, self.depth) - index(3 * number)
            # The last three steps may repeat one that is done, which changes nothing.
            when(left > 0, lambda: self._eights(MERGE_EIGHT, level, greatest(left - 3, 0)))

        self.row.loop(-(-self.depth // 3), three_steps, ordered=True)

    def _is_downwards(self, lane: Index, vector: Value | int, level: Value) -> Value:
        downwards: Value = (index(lane * self.vectors) | vector) & 1 << level != 0
        return downwards

    def _eights(self, comparisons: Comparisons, level: Value, shift: Value) -> None:
        """Sort each eight vectors whose numbers differ in the three bits from `shift`."""

        def group(number: Index) -> None:
            low = index(number) & (1 << shift) - 1
            first = (index(number) - low) * 8 + low
            members = [first + (member << shift) for member in range(8)]

            def lanes(lane: Index) -> None:
                at = self.start + FIRST % self.vectors * self.width + lane
                x = compared([load(self.items, at, member) for member in members], comparisons)
                downwards = self._is_downwards(lane, first, level)
                for member, rising, falling in zip(members, x, reversed(x), strict=True):
                    store(self.items, at, where(downwards, falling, rising), member)

            self.row.loop(self.width, lanes, self.width)

        self.row.loop(self.vectors // 8, group)
