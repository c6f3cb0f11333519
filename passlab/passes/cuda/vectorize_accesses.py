"""Give each thread several points at once, so that it loads 128 bits at a time and has several loads in flight.

    spread=(threads=256)  ->  spread=(threads=256, vector=4, batch=2)

A `vector` is a run of neighbouring points. It is used where most accesses run along memory and are aligned to it.
A `batch` is a number of vectors, a block or a team apart. A nest whose batch covers all its points needs no loop, and
then a row that several nests read stays in registers.
"""

from __future__ import annotations

import math
from collections import Counter

from passlab.core import Instruction, Module
from passlab.core.ops.kernel import NESTS
from passlab.core.ops.threads import VECTOR_BYTES
from passlab.passes.cuda.memory import aligned_run
from passlab.passes.cuda.spread import (
    ENOUGH_THREADS,
    Spread,
    inner_nests,
    is_free,
    schedule_grids,
    statements_run,
)
from passlab.passes.kernel.nests import Access, accesses, body_of, points, with_body
from passlab.passes.loops.analysis import Analysis, is_free_scan

MOST_KEPT = 32  # points for one thread, in a nest that is written out
MOST_STATEMENTS = 1200  # that the nests of a stage are written out to; numba takes about a second for this many
LOOP_POINTS, LOOP_STATEMENTS = 16, 200  # in one turn of a loop
WINDOWS = 4  # neighbours whose windows overlap; together they load one longer run, and each element of it once
LIGHT = 40  # statements for a point, below which a thread has too little to do with one vector
MOST_TEAM_BYTES = 16  # of a column's results; with more, a vector of them would not fit in shared memory


def vectorize_accesses(module: Module) -> Module:
    return schedule_grids(module, _vectorize)


def _vectorize(stage: Instruction, analysis: Analysis) -> tuple[Instruction, str] | str | None:
    spread, nests = Spread.of(stage), inner_nests(stage)
    if not stage.attrs["spread"] or spread.height:
        return None
    vector = batch = 1
    team_bytes = sum(type.dtype.itemsize for each in nests for type in each.types) * spread.columns
    if (spread.team == 1 or spread.columns) and team_bytes <= MOST_TEAM_BYTES:
        vector = _vector(stage, analysis) if points(stage) >= 4 * spread.threads else 1
        while vector > 1 and vector * statements_run(stage) > MOST_STATEMENTS * (4 if nests else 1):
            vector //= 2
    if spread.team == 1 and points(stage) >= 8 * ENOUGH_THREADS:
        statements = statements_run(stage)
        batch = 4 if vector == 1 and statements <= 2 * LIGHT else 2 if statements <= LIGHT and not nests else 1
    chosen = [f"vectors of {vector} in batches of {batch}"] * (vector * batch > 1)
    scheduled = _inside(spread._replace(vector=vector, batch=batch).on(stage), vector * batch, analysis, chosen)
    if not chosen:
        return "its accesses are too few, or not aligned runs along memory"
    return scheduled, ", ".join(dict.fromkeys(chosen))


def _inside(outer: Instruction, copies: int, analysis: Analysis, chosen: list[str]) -> Instruction:
    """Schedule the nests in one whose body each thread runs for `copies` points at once."""
    siblings, body = inner_nests(outer), []
    cost = sum(statements_run(each) * -(-points(each) // Spread.of(each).threads) for each in siblings)
    for nest in body_of(outer):
        if nest.op in NESTS and points(nest):
            spread = Spread.of(nest)
            if points(nest) > 1 and (is_free(nest, analysis) or is_free_scan(nest)):
                spread = _batched(nest, copies, cost * copies <= MOST_STATEMENTS, len(siblings), analysis)
                chosen += [f"inner vectors of {spread.vector} in batches of {spread.batch}"] * (spread[1:3] != (1, 1))
            nest = _inside(spread.on(nest), copies * spread.vector * spread.batch, analysis, chosen)
        body.append(nest)
    return with_body(outer, body)


def _batched(nest: Instruction, copies: int, may_write_out: bool, siblings: int, analysis: Analysis) -> Spread:
    threads = Spread.of(nest).threads
    vector = _vector(nest, analysis) if copies == 1 else 1
    while vector > 1 and (vector * threads > 2 * points(nest) or vector * statements_run(nest) > MOST_STATEMENTS):
        vector //= 2
    turns = -(-points(nest) // (threads * vector))
    if threads > 1 and nest.attrs.get("ordered"):
        return Spread(threads, vector)  # a scan's vectors must follow each other
    if may_write_out and turns * vector * copies <= MOST_KEPT * (1 + (threads == 1)):
        return Spread(threads, vector, turns)
    budget = min(LOOP_STATEMENTS, MOST_STATEMENTS // (2 * siblings))
    most = min(LOOP_POINTS, budget // statements_run(nest)) // (vector * copies)
    even = (batch for batch in range(min(most, turns), most // 2, -1) if turns % batch == 0)
    return Spread(threads, vector, next(even, max(min(most, turns), 1)))


def _vector(nest: Instruction, analysis: Analysis) -> int:
    """The most neighbours along the last axis that at least half of the accesses along it can take in one piece."""
    if not nest.attrs["axes"]:
        return 1
    axis, length = nest.attrs["axes"][-1]
    widths: Counter[int] = Counter()
    widest = 2
    for access in accesses([nest], {}):
        if axis in access.at.variables | analysis.axes_of(access.instruction.args[1 + access.writes :]):
            widths[math.gcd(length, _run(access, axis, length))] += math.prod(access.ranges.values())
            widest = max(widest, analysis.types[access.buffer].dtype.itemsize)
    for width in (8, 4, 2):
        fitting = sum(count for aligned, count in widths.items() if aligned >= width)
        if width * widest <= VECTOR_BYTES and 2 * fitting >= max(widths.total(), 1):
            return width
    return 1


def _run(access: Access, axis: str, length: int) -> int:
    """How many neighbouring points one wide access could serve."""
    others = [factor for atom, factor in access.at.terms.items() if atom != axis]
    if access.at.stride(axis) in (1, 2) and 1 in others and access.at.is_affine:
        return WINDOWS
    return aligned_run(access.instruction, {axis: length})
