"""Rank a long row by sorting blocks of it with the network, and merging the sorted runs in pairs.

A merge gives eight vectors at a time. The next items of one run, set against those of the other backwards, have the
least of them all as their minima, in an order that the network's last steps sort.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

from passlab.core import Value, constant, tensor, where
from passlab.core.index import Index
from passlab.core.ops.kernel import load, scratch, store
from passlab.passes.loops.ranking import network
from passlab.passes.loops.ranking.network import MERGE_EIGHT, Network, compared, lane_step, last, pack_keys
from passlab.passes.loops.ranking.row import FIRST, INT64, SECOND, Row, index, least, when

BLOCK_BYTES = 1 << 14
NEAR_LEVELS = 4  # of merging, which a share of 2**4 blocks goes through while it is in cache


def _block(row: Row) -> int:
    return (BLOCK_BYTES if row.values else BLOCK_BYTES // 2) // row.item.itemsize


def _size(row: Row) -> int:
    return -(-row.length // _block(row)) * _block(row)


def cycles(row: Row) -> float:
    block = _block(row)
    blocks = _size(row) // block
    if (row.dtype == INT64 and not row.values) or blocks == 1:
        return math.inf
    merges = (blocks - 1).bit_length() * network.pass_cycles(row, block) * 7
    return blocks * (network.sort_cycles(row, block) + merges) / (1 + row.threaded)


def build(row: Row) -> None:
    mask = _reach(_size(row)) - 1
    sort(row, functools.partial(pack_keys, row), lambda at, item: store(row.positions, at, item & mask))


def sort(row: Row, fill: Callable[[Value, int], object], take: Callable[[Index, Value], None]) -> None:
    """The two halves of `items` take turns to hold them. A merge may look past their end, but uses nothing there."""
    block, width = _block(row), row.width(row.item)
    size = _size(row)
    blocks = size // block
    levels = (blocks - 1).bit_length()
    near = min(levels, NEAR_LEVELS)
    items = scratch(tensor(row.item, (size + _reach(size) + 8 * width,)))
    fill(items, size)

    def sort_block(number: Index) -> None:
        Network(row, items, number * block, block).sort(lambda at, item: store(items, size + number * block + at, item))

    def merge_share(level: Value, share: Index) -> None:
        following = scratch(tensor(INT64))

        def merge_block(at: Index) -> None:
            number = share * (1 << near) + at
            when(index(number) < blocks, lambda: _Merge(row, items, size, level, number, following).run(index(at) == 0))

        row.loop(1 << near, merge_block, ordered=True)

    def sweep(number: Index) -> None:
        """The first sweep does all the near levels, and each later one does one more."""
        first = where(index(number) == 0, np.int64(0), index(number + near - 1))

        def share(at: Index) -> None:
            def level(more: Index) -> None:
                when(first + index(more) < index(number + near), lambda: merge_share(first + index(more), at))

            row.loop(near, level, ordered=True)

        row.loop(-(-blocks >> near), share, parallel=row.threaded)

    def unpack(at: Index) -> None:
        take(at, load(items, (levels + 1) % 2 * size + at))

    row.loop(blocks, sort_block, parallel=row.threaded)
    row.loop(levels - near + 1, sweep, ordered=True)
    row.loop(row.count, unpack, 2 * width, parallel=row.threaded)


def _reach(size: int) -> int:
    """Positions are taken modulo this power of two, which is the cheapest way to show that they stay in the buffer."""
    return 1 << (size - 1).bit_length()


class _Merge:
    """One block of the result of merging two runs."""

    def __init__(self, row: Row, items: Value, size: int, level: Value, number: Index, following: Value) -> None:
        self.row, self.items, self.size, self.width = row, items, size, row.width(row.item)
        block = self.block = _block(row)
        self.level, self.target, length = level, FIRST % 2 * size + number * block, block << level
        self.start = index(number * block) & -2 * length
        self.middle, self.end = (least(self.start + runs * length, size) for runs in (1, 2))
        self.done = index(number * block) - self.start  # how many items of the two runs go before this block
        self.next = following  # holds the position of the first run's next item

    def run(self, is_first: Value) -> None:
        """It goes on from the block before, unless it is the first of a thread's share or of two runs."""
        bits = self.size.bit_length()

        def search(bit: Index) -> None:
            step = 1 << index(bits - 1 - bit)
            when(step <= self.done, lambda: self._search(step))

        def find_start() -> None:
            store(self.next, 0, self.start)
            self.row.loop(bits, search, ordered=True)

        when(is_first | (self.done == 0), find_start)
        self.row.loop(self.block // (8 * self.width), self._eight_vectors, ordered=True)

    def _items(self, first: Value, offsets: list[Index], end: Value) -> list[Value]:
        """Items of a run, which has padding after its end."""
        start, dtype = (FIRST + 1) % 2 * self.size + SECOND % _reach(self.size), self.row.item
        left, padding = (end - first).astype(dtype), last(self.row)
        return [
            where(index(offset).astype(dtype) < left, load(self.items, start + offset, self.level, first), padding)
            for offset in offsets
        ]

    def _partner(self, position: Value, more: Index) -> Value:
        """The second run's next item, when this is the first run's and `more` of the block is done."""
        return self.middle + self.done + index(more) - (position - self.start)

    def _search(self, step: Value) -> None:
        """A step of the binary search for where the block begins in the first run."""
        found = load(self.next, 0)
        further = found + step
        (own,) = self._items(further - 1, [Index()], self.middle)
        (other,) = self._items(self._partner(further, Index()), [Index()], self.end)
        fits = (further <= least(self.middle, self.start + self.done)) & (own <= other)
        store(self.next, 0, where(fits, further, found))

    def _eight_vectors(self, number: Index) -> None:
        width, first = self.width, load(self.next, 0)
        second, target = self._partner(first, number * 8 * width), self.target + number * 8 * width

        def lanes(lane: Index) -> Value:
            ours = self._items(first, [lane + k * width for k in range(8)], self.middle)
            theirs = self._items(second, [(8 - k) * width - 1 - lane for k in range(8)], self.end)
            for k, item in enumerate(compared([*map(least, ours, theirs)], MERGE_EIGHT)):
                store(self.items, target + k * width + lane, item, self.level)
            taken = [(a <= b).astype(a.dtype) for a, b in zip(ours, theirs, strict=True)]
            return sum(taken[1:], taken[0])

        store(self.next, 0, first + self.row.reduce(width, lanes, "add", width).astype(INT64))
        for bit in reversed(range(width.bit_length() - 1)):
            lane_step(self.row, self.items, target, 8, width, 1 << bit, lambda lane: constant(False), self.level)
