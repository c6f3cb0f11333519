"""Find the first few of a long row by ranking two short ones.

    rank(x[10000], count=5)  ->  groups = rank(the best of each 64 of x, count=5)
                                 rank(the 5 * 64 elements of those groups, count=5)

The first five elements lie in the five groups whose best elements come first. So the row is read once, by a plain
reduction, at the speed of memory.
"""

from __future__ import annotations

import math

import numpy as np

from passlab.core import Decline, Node, Value, decline, ops, rule, rule_pass, where
from passlab.passes.cuda.spread import power_of_two
from passlab.passes.loops.ranking.row import sortable

LEAST_GAIN = 4  # the row is this many times as long as the two together
LEAST_LENGTH, LEAST_GROUP = 1024, 64


@rule("rank", kind="exact")
def shortlist_ranking(node: Node) -> Value | Decline | None:
    (x,), count, descending = node.operands, node.attrs["count"], node.attrs["descending"]
    *rows, length = x.shape
    if length < LEAST_LENGTH or not (count and x.size):
        return None
    size = max(power_of_two(math.sqrt(length / count) / 2), LEAST_GROUP)
    groups = -(-length // size)
    if LEAST_GAIN * (groups + count * size) > length:
        return decline("most of the row is wanted")
    keys = sortable(x, descending)
    last = np.iinfo(keys.dtype).max  # past the end of the row; on a tie, the elements come first
    padded = np.pad(keys, [(0, 0)] * len(rows) + [(0, groups * size - length)], constant_values=last)
    chosen = ops.rank(padded.reshape(*rows, groups, size).min(axis=-1), count)
    chosen = ops.take_along_last(chosen, ops.rank(chosen))  # in the row's order, which settles ties
    places = (chosen[..., None] * size + ops.iota((*rows, count, size), len(rows) + 1)).reshape(*rows, count * size)
    listed = where(places < length, sortable(ops.take_along_last(x, places), descending), last)
    return ops.take_along_last(places, ops.rank(listed, count))


shortlist_rankings = rule_pass("shortlist_rankings", [shortlist_ranking], __doc__)
