"""Write each sort or top-k as plain stages, whose points threads can share.

    first 5 of a row   ->  five reductions: each finds the least key that comes after the last one found
    all of a row       ->  rank runs of 32 by counting, then merge pairs of runs until one is left

In a merge, each element finds by bisection how many of the other run go before it, and so where it goes itself.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from passlab.core import Graph, Instruction, LimitError, Module, Rebuilder, Region, Value, constant, emit, tensor, where
from passlab.core.combiners import COMBINERS, NO_POSITION
from passlab.core.index import Index
from passlab.core.ops.kernel import KERNELS, load, scratch, stage, store
from passlab.passes.kernel.nests import axis_names_in, fresh_name
from passlab.passes.loops.ranking.row import FIRST, INT32, INT64, MAX_LENGTH, UINT64, element_of, index, sortable

MOST_SELECTED = 12
RUN = 32


def expand_rankings(module: Module) -> Module:
    if "ranking" not in module.body.ops:
        return module
    with Rebuilder(module) as rebuilder:
        for node in rebuilder.nodes(*KERNELS):
            (region,) = node.regions
            if "ranking" in region.ops:
                rebuilder.definitions.update((id, each) for each in region.walk() for id in each.results)
                rebuilder.update(node, regions=(_expanded(region, rebuilder, axis_names_in(region.body)),))
    return rebuilder.finish()


def _expanded(region: Region, graph: Graph, taken: set[str]) -> Region:
    body: list[Instruction] = []
    for each in region.body:
        if each.op == "ranking":
            row = _Row(each, graph, taken)
            body += graph.region((), row.sort_values if each.attrs["values"] else row.rank).body
        else:
            body.append(each._replace(regions=tuple(_expanded(inner, graph, taken) for inner in each.regions)))
    return region.with_body(body)


class _Row:
    def __init__(self, ranking: Instruction, graph: Graph, taken: set[str]) -> None:
        self.ranking, self.graph, self.taken = ranking, graph, taken
        self.positions, self.count = graph.value(ranking.args[0]), ranking.attrs["count"]
        ((self.axis, self.length),) = ranking.attrs["axes"]
        self.dtype = INT64 if ranking.regions[0].output_types[0].dtype.itemsize == 8 else INT32

    def sort_values(self) -> None:
        result, self.positions = self.positions, scratch(tensor(INT64, (self.length,)))
        elements = scratch(result.type)
        self._each(lambda at: store(elements, at, self._element(at)))
        self.rank()
        self._each(lambda at: store(result, at, load(elements, FIRST, load(self.positions, at))))

    def rank(self) -> None:
        if self.length > MAX_LENGTH:
            raise LimitError(f"a row to sort may have {MAX_LENGTH:,} elements, at {self.ranking.location}")
        if not self.count:
            return
        keys = scratch(tensor(self.dtype, (self.length,)))
        self._each(lambda at: store(keys, at, self._key(at)))
        if self.count > MOST_SELECTED or self.length <= RUN:
            return self._sort(keys)
        found: tuple[Value, ...] = ()
        for place in range(self.count):
            found = (self._next_packed if self.dtype == INT32 else self._next)(keys, *found)
            store(self.positions, place, found[-1])

    def _each(self, build: Callable[[Index], Any], size: int | None = None, combiner: str = "") -> Any:
        combiners = (COMBINERS[combiner],) if combiner else ()
        return stage([(fresh_name("r", self.taken), size or self.length)], build, combiners=combiners)

    def _element(self, at: Index) -> Value:
        return element_of(self.ranking, self.graph, at)

    def _key(self, at: Index) -> Value:
        return sortable(self._element(at), self.ranking.attrs["descending"])

    def _next_packed(self, keys: Value, last: Value | None = None, _: Value | None = None) -> tuple[Value, Value]:
        """A key and its position make one word. Less the last one found, the earlier words wrap round to the top."""
        floor = constant(1 << 63, UINT64) if last is None else last + 1

        def distance(at: Index) -> Value:
            return (load(keys, at).astype(INT64) << 32 | index(at)).view(UINT64) - floor

        word = self._each(distance, combiner="minimum") + floor
        return word, (word & 0xFFFFFFFF).view(INT64)

    def _next(self, keys: Value, last_key: Value | None = None, last: Value | None = None) -> tuple[Value, Value]:
        def candidate(at: Index) -> tuple[Value, Value]:
            key, position = load(keys, at), index(at)
            if last is None:
                return key, position
            is_later = (key > last_key) | ((key == last_key) & (position > last))
            return where(is_later, key, np.iinfo(INT64).max), where(is_later, position, NO_POSITION)

        key, position = self._each(candidate, combiner="argmin")
        return key, position

    def _sort(self, unsorted: Value) -> None:
        """Two pairs of buffers take turns to hold the runs' keys and where each came from."""
        merges = ((self.length - 1) // RUN).bit_length()
        pairs = [[scratch(tensor(each, (self.length,))) for each in (self.dtype, INT32)] for _ in range(min(merges, 2))]

        def put(turn: int, place: Value, key: Value, origin: Value) -> None:
            if turn == merges:
                return store(self.positions, FIRST, origin.astype(INT64), place, guards=[(FIRST, self.count)])
            for buffer, value in zip(pairs[turn % 2], (key, origin), strict=True):
                store(buffer, FIRST, value, place)

        def count(at: Index) -> None:
            key, start = load(unsorted, at), at // RUN * RUN

            def is_before(offset: Index) -> Value:
                other, exists = load(unsorted, start + offset), emit("inside", guards=((start + offset, self.length),))
                is_earlier = emit("inside", guards=((at % RUN - offset - 1, RUN),))
                return (exists & ((other < key) | ((other == key) & is_earlier))).astype(INT32)

            put(0, index(start) + self._each(is_before, min(RUN, self.length), "add"), key, index(at).astype(INT32))

        def merge(turn: int, at: Index) -> None:
            (keys, origins), run = pairs[turn % 2], RUN << turn
            key, side, pair = load(keys, at), at // run % 2, at // (2 * run) * (2 * run)
            place = index(pair + at % run) + self._bisect(keys, pair + (1 - side) * run, run, key, index(side) == 1)
            put(turn + 1, place, key, load(origins, at))

        self._each(count)
        for turn in range(merges):
            self._each(functools.partial(merge, turn))

    def _bisect(self, keys: Value, start: Index, run: int, key: Value, equals_count: Value) -> Value:
        """How many keys of a sorted run go before this one."""
        before = constant(0, INT64)
        for step in [*(run >> halvings for halvings in range(1, run.bit_length())), 1]:
            at = start + FIRST + (step - 1)
            other, exists = load(keys, at, before), emit("inside", before, guards=((at, self.length),))
            before = where(exists & where(equals_count, other <= key, other < key), before + step, before)
        return before
