"""Rank a long row by a radix sort, lowest digit first. An item holds 32 bits of its key above its position."""

from __future__ import annotations

from collections.abc import Callable

from passlab.core import Value, constant, emit, tensor
from passlab.core.combiners import COMBINERS
from passlab.core.index import Index
from passlab.core.ops.kernel import Guards, load, scratch, store
from passlab.passes.loops.ranking.row import FIRST, INT32, INT64, MAX_LENGTH, UINT64, Row, index, when

RUNS = 8  # into which a row is cut for the threads
HALF = 32  # bits


def _digit_bits(row: Row) -> int:
    return 11 if row.length > 1 << 12 and row.given.itemsize > 2 else 8


def cycles(row: Row) -> float:
    passes = -(-8 * row.given.itemsize // _digit_bits(row))
    per_item = 5 if 16 * row.length <= row.target.l2_bytes else 9
    return 3 * row.length + passes * (per_item * row.length + (1 << _digit_bits(row))) / (1 + row.threaded)


def build(row: Row) -> None:
    _Sorter(row).sort()


class _Sorter:
    def __init__(self, row: Row) -> None:
        self.row, self.keys, self.bits = row, row.keys(), _digit_bits(row)
        self.least, self.spread = row.spread(self.keys)
        # The two halves of `items` take turns to hold them, and `side` says which does.
        self.items, self.side = scratch(tensor(INT64, (2 * row.length,))), scratch(tensor(INT64))
        self.current = FIRST % 2 * row.length

    def sort(self) -> None:
        row = self.row
        store(self.side, 0, constant(0, INT64))
        self._by_half(0)
        if row.dtype == INT64:
            when(self.spread >> HALF != 0, lambda: self._by_half(HALF))
        self._each(row.count, lambda at: store(row.positions, at, self._position(at)))

    def _each(self, size: int, build: Callable[[Index], None]) -> None:
        self.row.loop(size, build, self.row.width(INT32), parallel=self.row.threaded)

    def _position(self, at: Index) -> Value:
        return load(self.items, self.current + at, load(self.side, 0)) & MAX_LENGTH

    def _by_half(self, shift: int) -> None:
        def pack(at: Index) -> None:
            position = self._position(at) if shift else index(at)
            key = load(self.keys, FIRST, position) if shift else load(self.keys, at)
            item = (key.astype(INT64) - self.least) >> shift << HALF | position
            store(self.items, self.current + at, item, load(self.side, 0))

        def digit(number: Index) -> None:
            # Digits above the keys' spread are all equal, and need no pass.
            is_needed = self.spread >> index(number * self.bits + shift).view(UINT64) != 0
            when(is_needed, lambda: self._distribute(index(number * self.bits + HALF).view(UINT64)))

        self._each(self.row.length, pack)
        self.row.loop(-(-HALF // self.bits), digit, ordered=True)

    def _distribute(self, shift: Value) -> None:
        """One stable pass on a digit. Each run of items counts its digits, and so has its own places to fill."""
        row, items, side = self.row, self.items, load(self.side, 0)
        digits, runs, lanes = 1 << self.bits, RUNS if row.threaded else 1, row.width(INT32)
        run, places = -(-row.length // runs), scratch(tensor(INT32, (runs * digits,)))

        def each_item(visit: Callable[[Value, Value, Guards], None]) -> None:
            """`visit` gets each item with how many of its run and digit came before it, plus what `places` held."""

            def in_run(number: Index) -> None:
                def at_item(at: Index) -> None:
                    guards, counter = ((number * run + at, row.length),), number * digits + FIRST % digits
                    item = load(items, self.current + number * run + at, side, guards=guards)
                    digit = (item.view(UINT64) >> (shift & 63)).view(INT64)
                    place = load(places, counter, digit)
                    store(places, counter, place + 1, digit, guards=guards)
                    visit(item, place, guards)

                row.loop(run, at_item, ordered=True)

            row.loop(runs, in_run, parallel=row.threaded)

        def first_places(digit: Index) -> None:
            counts = [load(places, digit + number * digits) for number in range(runs)]
            total = sum(counts[1:], counts[0])
            place = emit("running", total, axis=digit.variable, combiner=COMBINERS["add"]) - total
            for number, count in enumerate(counts):
                store(places, digit + number * digits, place)
                place = place + count

        def move(item: Value, place: Value, guards: Guards) -> None:
            store(items, FIRST, item, (1 - side) * row.length + place.astype(INT64), guards=guards)

        row.loop(runs * digits, lambda at: store(places, at, constant(0, INT32)), 2 * lanes)
        each_item(lambda *_: None)
        row.loop(digits, first_places, lanes, ordered=True)
        each_item(move)
        store(self.side, 0, 1 - side)
