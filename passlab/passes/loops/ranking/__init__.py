"""Expand each `ranking` into stages, on the way to loops.

The keys become signed integers that order as they do, and the cheapest of five methods finds the positions:
counting for short rows, selection for a few places of a long row, a sorting network, merging, and a radix sort.
A ranking that gives values needs no positions, and uses the network or merging on the keys alone.

The methods' ordered stages read what earlier points wrote, which the kernel level does not allow. So no snapshot
holds them: the next one has their loops.
"""

from __future__ import annotations

import functools

from passlab.core import Graph, Instruction, LimitError, Region
from passlab.core.target import Target
from passlab.passes.kernel.nests import axis_names_in, with_attrs
from passlab.passes.loops.ranking import counting, merging, network, radix, selection, values
from passlab.passes.loops.ranking.row import MAX_LENGTH, Row

METHODS = (counting, selection, network, merging, radix)  # each has `cycles(row)` and `build(row)`


def expand_rankings(region: Region, graph: Graph, target: Target) -> Region:
    taken = axis_names_in(region.body)
    graph.definitions.update((id, each) for each in region.walk() for id in each.results)

    def expanded(region: Region, alone: bool) -> Region:
        body: list[Instruction] = []
        for each in region.body:
            if each.op == "ranking":
                graph.location = each.location
                body += graph.region((), functools.partial(_build, Row(each, graph, target, taken, alone))).body
            elif each.regions and "ranking" in each.regions[0].ops:
                nest = each._replace(regions=(expanded(each.regions[0], alone and not each.attrs.get("axes")),))
                body.append(with_attrs(nest, tile=()))
            else:
                body.append(each)
        return region.with_body(body)

    return expanded(region, alone=True)


def _build(row: Row) -> None:
    if row.length > MAX_LENGTH:
        raise LimitError(f"a row to sort may have {MAX_LENGTH:,} elements, at {row.ranking.location}")
    if row.count and row.values:
        values.build(row)
    elif row.count:
        min(METHODS, key=lambda method: method.cycles(row)).build(row)
