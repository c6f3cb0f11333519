"""Sort a row's own elements. The items are the keys alone, and each turns back into its element at the end.

Only zeros and NaNs have keys that forget some bits. If the row has any such, they are put back in their first order.
"""

from __future__ import annotations

import numpy as np

from passlab.core import Value, constant, emit, tensor, where
from passlab.core.combiners import COMBINERS
from passlab.core.index import Index
from passlab.core.ops.kernel import scratch, store
from passlab.core.types import is_float
from passlab.passes.loops.ranking import merging, network
from passlab.passes.loops.ranking.row import FIRST, INT64, Row, infinity_bits, sortable, when


def build(row: Row) -> None:
    def fill(items: Value, size: int) -> None:
        network.pad(row, items, size)
        row.each_key(lambda at, key: store(items, at, key))

    def take(at: Index, key: Value) -> None:
        store(row.positions, at, _element(row, key), guards=[(at, row.length)])

    if merging.cycles(row) < network.cycles(row):
        merging.sort(row, fill, take)
    else:
        size = network.padded(row)
        items = scratch(tensor(row.item, (size,)))
        fill(items, size)
        network.Network(row, items, Index(), size).sort(take)
    if is_float(row.given):
        when(
            row.reduce(row.length, lambda at: _forgets(row, at), "logical_or", row.width(row.dtype)),
            lambda: _restore(row),
        )


def _element(row: Row, key: Value) -> Value:
    """The inverse of `sortable`."""
    given = row.given
    if is_float(given):
        is_negative = key > 0 if row.descending else key < 0
        bits = where(is_negative, abs(key) | -(1 << 8 * given.itemsize - 1), abs(key))
        return bits.astype(np.dtype(f"i{given.itemsize}")).view(given)
    rising = ~key if row.descending else key
    is_unsigned = given.kind == "u" and given.itemsize == key.dtype.itemsize
    return (rising ^ np.iinfo(key.dtype).min).view(given) if is_unsigned else rising.astype(given)


def _forgets(row: Row, at: Index) -> Value:
    """Whether an element is a NaN or a negative zero."""
    bits = row.element(at).view(f"i{row.given.itemsize}").astype(row.dtype)
    sign = -(1 << 8 * row.given.itemsize - 1)
    lost: Value = (bits == sign) | (bits & ~sign > infinity_bits(row.given))
    return lost


def _restore(row: Row) -> None:
    nan = (infinity_bits(row.given) + 1) * (-1 if row.descending else 1)

    def smaller(at: Index) -> list[Value]:
        own = sortable(row.element(at), row.descending)
        return [(own < key).astype(row.dtype) for key in (0, nan)]

    starts = row.loop(row.length, smaller, row.width(row.dtype), combiners=(COMBINERS["add"],) * 2)

    def put_back(at: Index) -> None:
        element = row.element(at)
        own, place = sortable(element, row.descending), constant(-1, INT64)
        for key, start in zip((0, nan), starts, strict=True):
            seen = emit("running", (own == key).astype(INT64), axis=at.variable, combiner=COMBINERS["add"])
            place = where(own == key, start.astype(INT64) + seen - 1, place)
        store(row.positions, FIRST, element, place)

    row.loop(row.length, put_back, ordered=True)
