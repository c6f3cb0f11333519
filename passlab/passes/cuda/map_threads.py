"""Choose each stage's grid and block, so that neighbouring threads touch neighbouring addresses.

    stage(i, j) { y[1024*i + j] = ... }            a thread for each point
    stage(i) { sum(j) x[1024*i + j] }              rows: a team of neighbouring threads shares each row
    stage(j) { sum(i) x[1024*i + j] }              columns: neighbours differ in j, and a team shares each column

A team combines its partial results by warp shuffles, and through shared memory where it spans warps. It is made as
large as it takes to fill the GPU, or to keep in registers a row that is read more than once. The choices depend on the
shapes alone, so a sum has the same bits on every run and on every GPU.
"""

from __future__ import annotations

from passlab.core import Instruction, Module
from passlab.core.lockstep import WARP
from passlab.core.ops.kernel import NESTS
from passlab.passes.cuda.spread import (
    BLOCK,
    ENOUGH_THREADS,
    Spread,
    inner_nests,
    is_free,
    power_of_two,
    schedule_grids,
    walks_columns,
)
from passlab.passes.kernel.nests import body_of, points, with_body
from passlab.passes.loops.analysis import Analysis, is_free_scan

LARGE_BLOCK = 512  # leaves a thread 128 registers
SHORT = 16  # points of a nest; one thread does no more than this as well as a team would
SHARE, LEAST_SHARE = 16, 4  # points of a row that a thread takes, as a rule and at the least
LEAST_COLUMNS = 16  # side by side in a block; fewer would waste most of each cache line
MOST_TEAM_BYTES = 64  # of the results that a team reduces; more would not fit in shared memory


def map_threads(module: Module) -> Module:
    return schedule_grids(module, _map)


def _map(stage: Instruction, analysis: Analysis) -> tuple[Instruction, str] | None:
    if stage.attrs["spread"]:
        return None
    nests, count = _shareable(stage, analysis), points(stage)
    longest = max(map(points, nests), default=1)
    columns = walks_columns(stage, nests, analysis)
    filling = power_of_two(ENOUGH_THREADS / count)
    if longest <= SHORT or sum(type.dtype.itemsize for each in nests for type in each.types) > MOST_TEAM_BYTES:
        team = 1
    elif columns:
        keeping = power_of_two(longest / (SHARE // 2)) if len(nests) > 1 else 1
        most = (BLOCK if keeping == 1 else LARGE_BLOCK) // min(power_of_two(count), LEAST_COLUMNS)
        # A thread will take a vector of columns, so it takes more teams to fill the GPU.
        team = min(
            max(4 * filling if count < 4 * ENOUGH_THREADS else 1, keeping), power_of_two(longest / LEAST_SHARE), most
        )
        team = 1 if any(map(is_free_scan, nests)) else team
    else:
        wanted = max(power_of_two(longest / SHARE), min(filling, power_of_two(longest / LEAST_SHARE)), 8)
        team = min(wanted, LARGE_BLOCK)
    threads = max(min(max(BLOCK // team, LEAST_COLUMNS if columns else 1), power_of_two(count)), WARP // team)
    spread = Spread(threads, team=team, columns=int(columns and team > 1))
    shared = {id(each) for each in nests if team > 1 and points(each) > 1}

    def marked(nest: Instruction) -> Instruction:
        if id(nest) in shared:
            return Spread(team).on(nest)
        return with_body(nest, map(marked, body_of(nest))) if nest.op in NESTS else nest

    what = "a thread" if team == 1 else f"a team of {team} {'down a column' if columns else 'along a row'}"
    return spread.on(marked(stage)), f"blocks of {threads * team}, with {what} for each of {count} points"


def _shareable(stage: Instruction, analysis: Analysis) -> list[Instruction]:
    """A nest whose points must go in order is run by the whole team, which may share the nests inside it."""
    found = []
    for nest in inner_nests(stage):
        found += [nest] if is_free(nest, analysis) or is_free_scan(nest) else _shareable(nest, analysis)
    return found
