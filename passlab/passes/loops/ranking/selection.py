"""Find a few places of a long row by taking the least key again and again.

A summary has one vector for each block of keys, with the least key of each lane. So taking a key searches the
summary and one block, and no order of the keys is slower than another.
"""

from __future__ import annotations

import math

import numpy as np

from passlab.core import Value, constant, tensor
from passlab.core.index import Index
from passlab.core.ops.kernel import load, scratch, store
from passlab.core.types import DType, is_float
from passlab.passes.loops.ranking.row import FIRST, INT64, Row, index


def _dtype(row: Row) -> DType:
    """A taken key becomes one that no element has, so 32-bit integers widen to leave room for that."""
    return INT64 if row.given.kind in "iu" and row.given.itemsize == 4 else row.dtype


def _block(row: Row) -> int:
    """About as many vectors as the summary has."""
    width = row.width(_dtype(row))
    return width << int(math.log2(max(row.length / width, 4)) / 2)


def cycles(row: Row) -> float:
    if row.given.itemsize == 8 and not is_float(row.given):
        return math.inf
    width = row.width(_dtype(row))
    return row.length / width + row.count * (6 * _block(row) / width + 200)


def build(row: Row) -> None:
    dtype, block = _dtype(row), _block(row)
    width, blocks = row.width(dtype), -(-row.length // block)
    keys, summary = row.keys(blocks * block, dtype), scratch(tensor(dtype, (blocks * width,)))
    taken = constant(np.iinfo(dtype).max, dtype)

    def summarise(number: Index, *dynamic: Value) -> None:
        def lane(at: Index) -> None:
            least = row.reduce(
                block // width, lambda k: load(keys, number * block + k * width + at, *dynamic), "minimum"
            )
            store(summary, number * width + at, least, *dynamic)

        row.loop(width, lane, width)

    def first_least(buffer: Value, start: Index, size: int, *dynamic: Value) -> Value:
        def candidate(at: Index) -> tuple[Value, Value]:
            return load(buffer, start + at, *dynamic), index(at)

        found: Value = row.reduce(size, candidate, "argmin", 2 * width)[1]  # two chains of comparisons overlap
        return found

    def take(place: Index) -> None:
        number = first_least(summary, Index(), blocks * width) >> width.bit_length() - 1
        position = number * block + first_least(keys, FIRST * block, block, number)
        store(row.positions, place, position)
        store(keys, FIRST, taken, position)
        summarise(FIRST, number)

    row.loop(blocks * block - row.length, lambda at: store(keys, at + row.length, taken), width)
    row.loop(blocks, summarise, parallel=row.threaded)
    row.loop(row.count, take, ordered=True)
