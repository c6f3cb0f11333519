"""What the methods of ranking share: the row's keys, and short ways to write their stages."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from passlab.core import Graph, Instruction, Value, current_graph, emit, tensor, where
from passlab.core.combiners import COMBINERS
from passlab.core.index import Index
from passlab.core.ops.kernel import load, scratch, stage, store
from passlab.core.target import Target
from passlab.core.types import DType, is_float
from passlab.passes.kernel.nests import fresh_name, substituted

MAX_LENGTH = (1 << 31) - 1  # positions and counts are 32-bit
THREADED_LENGTH = 1 << 16  # a lone row this long is shared among the threads
INT32, INT64, UINT64 = np.dtype(np.int32), np.dtype(np.int64), np.dtype(np.uint64)
FIRST, SECOND = Index.of("$0"), Index.of("$1")  # an access's dynamic operands


class Row:
    def __init__(self, ranking: Instruction, graph: Graph, target: Target, names: set[str], alone: bool) -> None:
        self.ranking, self.graph, self.target, self.names = ranking, graph, target, names
        self.positions, self.count = graph.value(ranking.args[0]), ranking.attrs["count"]
        ((self.axis, self.length),) = ranking.attrs["axes"]
        self.given = ranking.regions[0].output_types[0].dtype
        self.dtype = INT64 if self.given.itemsize == 8 else INT32  # of the sortable keys
        self.descending, self.values = ranking.attrs["descending"], ranking.attrs["values"]
        self.item = self.dtype if self.values else INT64  # what the network sorts: a key, or one above its position
        self.threaded = alone and self.length >= THREADED_LENGTH

    def width(self, dtype: DType) -> int:
        return self.target.vector_bytes // dtype.itemsize

    def loop(self, size: int, build: Callable[[Index], Any], lanes: int = 1, **attrs: Any) -> Any:
        name = fresh_name("r", self.names)
        return stage([(name, size)], build, tile=((name, lanes),), **attrs)

    def reduce(self, size: int, build: Callable[[Index], Any], combiner: str, lanes: int = 1, **attrs: Any) -> Any:
        return self.loop(size, build, lanes, combiners=(COMBINERS[combiner],), **attrs)

    def element(self, at: Index) -> Value:
        return element_of(self.ranking, self.graph, at)

    def each_key(self, visit: Callable[[Index, Value], None]) -> None:
        """The one stage that computes the keys."""
        (region,) = self.ranking.regions

        def point(at: Index) -> None:
            for each in region.body:
                self.graph.append(each)
            visit(at, sortable(self.graph.value(region.outputs[0]), self.descending))

        lanes = 2 * self.width(self.dtype)
        stage([(self.axis, self.length)], point, tile=((self.axis, lanes),), parallel=self.threaded)

    def keys(self, size: int | None = None, dtype: DType | None = None) -> Value:
        """Scratch that starts with the keys."""
        keys = scratch(tensor(self.dtype if dtype is None else dtype, (size or self.length,)))
        self.each_key(lambda at, key: store(keys, at, key.astype(keys.dtype)))
        return keys

    def spread(self, keys: Value) -> tuple[Value, Value]:
        """The least key, and how far the greatest is from it."""
        lowest, highest = (
            self.reduce(self.length, lambda at: load(keys, at), extreme, 2 * self.width(self.dtype)).astype(INT64)
            for extreme in ("minimum", "maximum")
        )
        return lowest, (highest - lowest).view(UINT64)


def element_of(ranking: Instruction, graph: Graph, at: Index) -> Value:
    """Compute one element of a ranking's row."""
    (region,), ((axis, _),) = ranking.regions, ranking.attrs["axes"]
    return graph.inline(region.with_body(substituted(region.body, {axis: at}, {})), ())[0]


def infinity_bits(dtype: DType) -> int:
    return int(np.array(np.inf, dtype).view(f"i{dtype.itemsize}"))


def sortable(key: Value, descending: bool) -> Value:
    """A signed integer that orders as the key does. Both zeros are equal, and every NaN is just above infinity."""
    size, dtype = key.dtype.itemsize, INT64 if key.dtype.itemsize == 8 else INT32
    if is_float(key.dtype):
        bits, infinity = key.view(f"i{size}").astype(dtype), infinity_bits(key.dtype)
        magnitude = bits & (1 << 8 * size - 1) - 1
        signed = where(bits >= 0 if descending else bits < 0, -magnitude, magnitude)
        return where(magnitude > infinity, -infinity - 1 if descending else infinity + 1, signed)
    is_unsigned = key.dtype.kind == "u" and size == dtype.itemsize
    ordered = key.view(dtype) ^ np.iinfo(dtype).min if is_unsigned else key.astype(dtype)
    return ~ordered if descending else ordered


def index(at: Index | int) -> Value:
    value: Value = emit("index", at=Index.of(at))
    return value


def least(a: Value, b: Value | int) -> Value:
    value: Any = np.minimum(a, b)
    return value


def greatest(a: Value, b: Value | int) -> Value:
    value: Any = np.maximum(a, b)
    return value


def when(condition: Value, build: Callable[[], Any]) -> None:
    emit("when", condition, regions=(current_graph().region((), build),))
