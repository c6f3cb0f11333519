"""Split a stage that has too few points to fill the GPU into several grids, which pass partial results through memory.

    stage() { y = sum(n: 16777216) x[n] }
    ->  stage(c: 1024) { partial[c] = sum(n: 16384) x[16384*c + n] }
        stage() { y = sum(c: 1024) partial[c] }

A long reduction becomes two, and any other long loop inside gets a grid of its own. Nothing is atomic, and the chunks
depend on the shapes alone, so a sum has the same bits on every run.
"""

from __future__ import annotations

from passlab.core import Instruction, Module
from passlab.passes.cuda.products import product_tile
from passlab.passes.cuda.spread import inner_nests, is_free, walks_columns
from passlab.passes.kernel.nests import body_of, innermost_runs, points
from passlab.passes.loops.analysis import Analysis
from passlab.passes.loops.split_long_reductions import LONG, Plan, split_as_planned

ENOUGH_BLOCKS, BLOCKS = 200, 1024  # fewer than the first are split into about the second
COLUMNS = 64  # that a block takes
BLOCK_TERMS, LEAST_TERMS = 1 << 13, 64  # the least that a chunk holds: for a block, and for each of its results
MOST_PARTIALS = 1 << 23
LEAST_DEPTH = 128  # of a chunk of a tiled product


def split_across_blocks(module: Module) -> Module:
    return split_as_planned(split_as_planned(module, _plan), _plan)  # the partial results may be many too


def _plan(stage: Instruction, analysis: Analysis) -> Plan | None:
    if stage.op != "stage" or stage.results or not is_free(stage, analysis) or innermost_runs(stage) < LONG:
        return None
    count, columns = points(stage), walks_columns(stage, inner_nests(stage), analysis)
    side_by_side, least = min(count, COLUMNS) if columns else 1, LEAST_TERMS
    if not isinstance(tile := product_tile(stage), str):
        side_by_side, least = tile.height * tile.width // 2, LEAST_DEPTH  # a tile has the work of two blocks
    blocks, plan, is_worthwhile = -(-count // side_by_side), Plan({}, columns), False
    for position, nest in enumerate(body_of(stage)):
        if nest.op not in ("stage", "contract") or not is_free(nest, analysis):
            continue
        terms, chunks = innermost_runs(nest), 1
        is_compound = max(map(innermost_runs, inner_nests(nest)), default=0) >= LEAST_TERMS
        if is_compound and len(nest.attrs["axes"]) == 1 and count * points(nest) <= MOST_PARTIALS:
            chunks = points(nest)  # a team shares only one level of nests, so each point of this one gets a team
        elif blocks < ENOUGH_BLOCKS and terms * count >= LONG:
            longest = max((size for _, size in nest.attrs["axes"]), default=1)
            chunks = max(min(BLOCKS // blocks, terms * side_by_side // BLOCK_TERMS, terms // least, longest), 1)
        plan.chunks[position] = chunks if nest.results else 1
        is_worthwhile |= chunks > 1
    return plan if is_worthwhile else None
