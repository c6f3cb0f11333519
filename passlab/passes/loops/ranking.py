"""Expand each `ranking` into stages, on the way to loops.

The keys first become signed integers that order as they do. Then one of three methods finds the positions:

- counting, for short rows: an element's place is the number of those that go before it;
- selection, for a few places of a long row: take the least key again and again, from a summary of blocks;
- a radix sort, lowest digit first, of each key packed with its position.

Their ordered stages read what earlier points wrote, which the kernel level does not allow. So no snapshot holds them.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from passlab.core import Graph, Instruction, LimitError, Region, Value, constant, current_graph, emit, tensor
from passlab.core.combiners import COMBINERS
from passlab.core.index import Index
from passlab.core.ops.kernel import NESTS, load, scratch, stage, store
from passlab.core.target import Target
from passlab.core.types import is_float
from passlab.passes.kernel.nests import axis_names_in, fresh_name, with_attrs

MAX_LENGTH = (1 << 32) - 1  # a position shares 64 bits with half a key
PARALLEL_SORT = 1 << 16  # a lone row this long is cut into runs for the threads
RUNS = 8
DYNAMIC = Index.of("$0")


def expand_rankings(region: Region, graph: Graph, target: Target) -> Region:
    if "ranking" not in region.ops:
        return region
    taken = axis_names_in(region.body)
    for each in region.walk():
        graph.definitions.update(dict.fromkeys(each.results, each))

    def expanded(region: Region, alone: bool) -> list[Instruction]:
        body = []
        for each in region.body:
            if each.op == "ranking":
                body += graph.region((), _Ranking(each, graph, target, taken, alone).build).body
            elif each.op in NESTS and "ranking" in each.regions[0].ops:
                inner = each.regions[0].with_body(expanded(each.regions[0], alone and not each.attrs["axes"]))
                body.append(with_attrs(each._replace(regions=(inner,)), tile=()))
            else:
                body.append(each)
        return body

    return region.with_body(expanded(region, True))


def _sortable(key: Value, descending: bool) -> Value:
    """Both zeros are equal, and every NaN is just above infinity."""
    size = key.dtype.itemsize
    whole = np.dtype(np.int64 if size == 8 else np.int32)
    if is_float(key.dtype):
        bits, infinity = key.view(f"i{size}").astype(whole), int(np.array(np.inf, key.dtype).view(f"i{size}"))
        magnitude = bits & (1 << 8 * size - 1) - 1
        below, above = (magnitude, -magnitude) if descending else (-magnitude, magnitude)
        signed: Any = np.where(
            magnitude > infinity, (-1) ** descending * (infinity + 1), np.where(bits < 0, below, above)
        )
        return signed
    ordered = key.view(whole) ^ np.iinfo(whole).min if key.dtype == f"u{whole.itemsize}" else key.astype(whole)
    return ~ordered if descending else ordered


class _Ranking:
    def __init__(self, ranking: Instruction, graph: Graph, target: Target, taken: set[str], alone: bool) -> None:
        self.ranking, self.graph, self.target, self.taken = ranking, graph, target, taken
        self.positions, self.count = graph.value(ranking.args[0]), ranking.attrs["count"]
        ((self.axis, self.length),) = ranking.attrs["axes"]
        self.given = ranking.regions[0].output_types[0].dtype
        self.parallel = alone and self.length >= PARALLEL_SORT
        # Selection marks a key as taken with one that no element has. 32-bit integers must widen to leave room.
        self.has_spare_key = is_float(self.given) or self.given.itemsize < 8

    def build(self) -> None:
        if self.length > MAX_LENGTH:
            raise LimitError(f"a row to sort may have {MAX_LENGTH:,} elements, at {self.ranking.location}")
        if not self.count:
            return
        length, width = self.length, self.target.vector_bytes // max(self.given.itemsize, 4)
        block = width << round(math.log2(max(length / width, 4)) / 2)
        costs = {  # in cycles, roughly
            self._by_counting: length * (length / width * 0.8 + 3),
            self._by_digits: max(self.given.itemsize, 2) * (3 * length + 250),
            lambda: self._by_selection(width, block): length / width + self.count * (4 * block / width + 120),
        }
        min(list(costs)[: 2 + self.has_spare_key], key=costs.__getitem__)()

    def _loop(self, size: int, build: Callable[[Index], Any], lanes: int = 1, **attrs: Any) -> Any:
        name = fresh_name("r", self.taken)
        return stage([(name, size)], build, tile=((name, lanes),), **attrs)

    def _keys(self, size: int, widened: bool = False) -> Value:
        """Scratch that starts with the sortable keys."""
        (region,), graph = self.ranking.regions, self.graph
        dtype = np.dtype(np.int64 if widened or self.given.itemsize == 8 else np.int32)
        keys = scratch(tensor(dtype, (size,)))

        def fill(at: Index) -> None:
            for each in region.body:
                graph.append(each)
            store(keys, at, _sortable(graph.value(region.outputs[0]), self.ranking.attrs["descending"]).astype(dtype))

        lanes = 2 * self.target.vector_bytes // dtype.itemsize
        stage([(self.axis, self.length)], fill, tile=((self.axis, lanes),), parallel=self.parallel)
        return keys

    def _by_counting(self) -> None:
        keys = self._keys(self.length)

        def place(own: Index) -> None:
            key, position = load(keys, own), emit("index", at=own)

            def goes_before(other: Index) -> Value:
                rival, is_earlier = load(keys, other), emit("inside", guards=((own - other - 1, self.length),))
                return ((rival < key) | ((rival == key) & is_earlier)).astype(keys.dtype)

            rank = self._loop(self.length, goes_before, combiners=(COMBINERS["add"],))
            store(self.positions, DYNAMIC, position, rank.astype(np.int64), guards=[(DYNAMIC, self.count)])

        self._loop(self.length, place, 2 * self.target.vector_bytes // keys.dtype.itemsize)

    def _by_selection(self, width: int, block: int) -> None:
        """The summary has a vector for each block, with the least key in each of the block's lanes."""
        blocks = -(-self.length // block)
        keys = self._keys(blocks * block, widened=self.given.kind in "iu" and self.given.itemsize == 4)
        spare = constant(np.iinfo(keys.dtype).max, keys.dtype)
        summary = scratch(tensor(keys.dtype, (blocks * width,)))

        def summarise(number: Index, *dynamic: Value) -> None:
            def lane(at: Index) -> None:
                def key(row: Index) -> Value:
                    return load(keys, number * block + row * width + at, *dynamic)

                least = self._loop(block // width, key, combiners=(COMBINERS["minimum"],), unroll=block <= 16 * width)
                store(summary, number * width + at, least, *dynamic)

            self._loop(width, lane, width)

        def first_least(buffer: Value, start: Index, size: int, *dynamic: Value) -> Value:
            def pair(at: Index) -> tuple[Value, Value]:
                return load(buffer, start + at, *dynamic), emit("index", at=at)

            position: Value = self._loop(size, pair, 2 * width, combiners=(COMBINERS["argmin"],))[1]
            return position

        def take(place: Index) -> None:
            number = first_least(summary, Index(), blocks * width) >> width.bit_length() - 1
            position = number * block + first_least(keys, DYNAMIC * block, block, number)
            store(self.positions, place, position)
            store(keys, DYNAMIC, spare, position)
            summarise(DYNAMIC, number)

        self._loop(blocks * block - self.length, lambda at: store(keys, at + self.length, spare), width)
        self._loop(blocks, summarise, parallel=self.parallel)
        self._loop(self.count, take, ordered=True)

    def _by_digits(self) -> None:
        """An item has 32 bits of its key above its position. The two halves of `items` take turns to hold them."""
        length, keys, lanes = self.length, self._keys(self.length), self.target.vector_bytes // 4
        items, current = scratch(tensor(np.int64, (2 * length,))), scratch(tensor(np.int64))
        bits = 11 if length > 1 << 12 and self.given.itemsize > 2 else 8
        half = DYNAMIC % 2 * length

        def extreme(name: str) -> Value:
            found: Value = self._loop(length, lambda at: load(keys, at), 4 * lanes, combiners=(COMBINERS[name],))
            return found.astype(np.int64)

        def position(at: Index, side: Value) -> Value:
            return load(items, half + at, side) & MAX_LENGTH

        def pack(at: Index, shift: int) -> None:
            side = load(current, 0)
            where = position(at, side) if shift else emit("index", at=at)
            key = load(keys, DYNAMIC, where) if shift else load(keys, at)
            store(items, half + at, (key.astype(np.int64) - least) >> shift << 32 | where, side)

        def word(shift: int) -> None:
            def digit(number: Index) -> None:
                start = emit("index", at=number * bits)
                _when(
                    spread >> (start + shift).view(np.uint64) != 0,
                    lambda: self._distribute(items, current, start + 32, bits),
                )

            self._loop(length, lambda at: pack(at, shift), lanes, parallel=self.parallel)
            self._loop(-(-32 // bits), digit, ordered=True)

        # Digits above the keys' spread are all equal, and need no pass.
        least = extreme("minimum")
        spread = (extreme("maximum") - least).view(np.uint64)
        store(current, 0, constant(0, np.int64))
        word(0)
        if keys.dtype.itemsize == 8:
            _when(spread > MAX_LENGTH, lambda: word(32))
        side = load(current, 0)
        self._loop(self.count, lambda at: store(self.positions, at, position(at, side)), lanes, parallel=self.parallel)

    def _distribute(self, items: Value, current: Value, shift: Value, bits: int) -> None:
        """One stable pass on a digit. Each run of items counts its digits, and so has its own places to fill."""
        length, digits, runs = self.length, 1 << bits, RUNS if self.parallel else 1
        run, lanes = -(-length // runs), self.target.vector_bytes // 4
        places, side = scratch(tensor(np.uint32, (runs * digits,))), load(current, 0)
        source, other = Index.of("$0") % 2 * length, (1 - side) * length

        def each_item(visit: Callable[[Value, Value, Index, Any], None]) -> None:
            def in_run(number: Index) -> None:
                def at_item(at: Index) -> None:
                    guards = [(number * run + at, length)]
                    item = load(items, source + number * run + at, side, guards=guards)
                    digit = (item.view(np.uint64) >> shift.view(np.uint64) % 64).view(np.int64)
                    visit(item, digit, number * digits + DYNAMIC % digits, guards)

                self._loop(run, at_item, ordered=True)

            self._loop(runs, in_run, parallel=self.parallel)

        def tally(item: Value, digit: Value, counter: Index, guards: Any) -> None:
            store(places, counter, load(places, counter, digit) + 1, digit, guards=guards)

        def accumulate(at: Index) -> None:
            counter = at % runs * digits + at // runs
            count = load(places, counter)
            store(starts, counter, emit("running", count, axis=at.variable, combiner=COMBINERS["add"]) - count)

        def move(item: Value, digit: Value, counter: Index, guards: Any) -> None:
            place = load(starts, counter, digit)
            store(starts, counter, place + 1, digit)
            store(items, DYNAMIC, item, other + place.astype(np.int64), guards=guards)

        starts = scratch(places.type)
        self._loop(runs * digits, lambda at: store(places, at, constant(0, np.uint32)), 4 * lanes)
        each_item(tally)
        self._loop(runs * digits, accumulate, lanes if runs == 1 else 1, ordered=True)
        each_item(move)
        store(current, 0, 1 - side)


def _when(condition: Value, build: Callable[[], None]) -> None:
    emit("when", condition, regions=(current_graph().region((), build),))
