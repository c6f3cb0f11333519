"""Rank a short row by counting: an element's place is the number of keys below its own, plus its earlier equals."""

from __future__ import annotations

from passlab.core import Value, constant, tensor
from passlab.core.index import Index
from passlab.core.ops.kernel import load, scratch, store
from passlab.passes.loops.ranking.row import FIRST, INT64, Row, index


def cycles(row: Row) -> float:
    return row.length * (0.7 * -(-row.length // row.width(row.dtype)) + 3)


def build(row: Row, keys: Value | None = None) -> None:
    length, sortable = row.length, row.keys() if keys is None else keys
    below, equals = scratch(tensor(row.dtype, (length,))), scratch(tensor(row.dtype, (length,)))

    def count(own: Index) -> None:
        key = load(sortable, own)
        store(below, own, row.reduce(length, lambda other: (load(sortable, other) < key).astype(row.dtype), "add"))
        store(equals, own, constant(0, row.dtype))

    def place(own: Index) -> None:
        first = load(below, own).astype(INT64)
        earlier = load(equals, FIRST, first)
        store(equals, FIRST, earlier + 1, first)
        store(row.positions, FIRST, index(own), first + earlier, guards=[(FIRST, row.count)])

    row.loop(length, count, 4 * row.width(row.dtype))
    row.loop(length, place, ordered=True)
