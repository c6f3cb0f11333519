"""Turn each top-level stage into a grid, whose region is the program of one thread, as the stage's `spread` says.

    stage(i: 512) {spread=(threads=4, team=64)} { y[i] = sum(j: 256) {spread=(threads=64, vector=4)} x[256*i + j] }
    ->  grid {blocks=128, threads=256} {
          a, b, c, d = ld x[1024*block + 4*thread];  s = (a + b) + (c + d)
          s += shuffle_xor(s, 1);  ...;  s += shuffle_xor(s, 16)
          st sums[thread // 32] = s if thread % 32 < 1;  barrier;  ...
        }

Every load, store, shuffle and barrier is now a node. Scratch goes into registers where each element stays with one
thread, and else into global memory. A stage with no schedule gets a thread for each point, and loops inside.
"""

from __future__ import annotations

import math

from passlab.core import Graph, Instruction, LimitError, Module, Rebuilder, Region
from passlab.core.buffers import Buffers
from passlab.core.lockstep import WARP
from passlab.core.ops.loops import is_lowered
from passlab.core.ops.threads import MAX_BLOCKS, MAX_SHARED_BYTES, MAX_THREADS, shared_bytes
from passlab.passes.cuda import spread as spreads
from passlab.passes.cuda.nest_code import MOST_COPIES
from passlab.passes.cuda.products import lower_product
from passlab.passes.cuda.spread import Spread, as_grids, has_sums, power_of_two
from passlab.passes.cuda.teams import Team
from passlab.passes.cuda.thread_code import BLOCK, THREAD, Point, ThreadCode
from passlab.passes.cuda.transposes import lower_transpose
from passlab.passes.kernel.nests import body_of, points
from passlab.passes.loops.analysis import Analysis, written_by


def lower_threads(module: Module) -> Module:
    if "launch" not in module.body.ops:
        return module
    buffers = Buffers(module.body)
    with Rebuilder(module) as rebuilder:
        for node in rebuilder.nodes("launch"):
            (region,) = node.regions
            if not is_lowered(region) and region.ops - {"scratch"}:
                spans = [buffers.spans[id] for id in node.instruction.args]
                offsets = [span.offset + buffers.definitions[span.root].attrs.get("offset", 0) for span in spans]
                grids = _grids(as_grids(region), rebuilder, dict(zip(region.parameter_ids, offsets, strict=True)))
                lowered = rebuilder.append(node.instruction._replace(regions=(grids,)))
                is_exact = not has_sums(region)
                rebuilder.replace(node, lowered, kind="exact" if is_exact else "reassociating")
    return rebuilder.finish(target="cuda")


def _grids(region: Region, graph: Graph, offsets: dict[int, int]) -> Region:
    analysis, scratch, grids = Analysis(region), [each for each in region.body if each.op == "scratch"], []
    for stage in (each for each in region.body if each.op == "stage" and points(each) and each.has_effect):
        code, spread = ThreadCode(graph, analysis, offsets, written_by(stage)), Spread.of(stage)
        if not (lower_product(code, stage, spread) if spread.depth else spread.height and lower_transpose(code, stage)):
            _lower_stage(code, stage, _usable(spread, points(stage)))
        program = Region((), _without_unused(code.b.blocks[0].body, set()), (), ())
        attrs = {"blocks": code.ranges["block"], "threads": code.ranges["thread"]}
        if attrs["blocks"] > MAX_BLOCKS or shared_bytes(program) > MAX_SHARED_BYTES:
            raise LimitError(f"the stage from {stage.location} needs more blocks or shared memory than CUDA allows")
        scratch += code.memory.scratch
        grids.append(Instruction("grid", (), (), (), attrs, (program,), stage.location))
    return region.with_body(scratch + grids)


def _usable(spread: Spread, count: int) -> Spread:
    size = spread.threads * spread.team
    if size == power_of_two(size) and WARP <= size <= MAX_THREADS and spread.vector * spread.batch <= MOST_COPIES:
        return spread._replace(vector=math.gcd(spread.vector, count))
    return Spread(min(max(power_of_two(count), WARP), spreads.BLOCK))


def _lower_stage(code: ThreadCode, stage: Instruction, spread: Spread) -> None:
    teams, size = spread.threads, spread.team
    code.begin(-(-points(stage) // (teams * spread.vector * spread.batch)), teams * size)
    number_stride, member_stride = (1, teams) if spread.columns else (size, 1)
    number = THREAD.divided(number_stride, code.ranges).modulo(teams, code.ranges)
    member = THREAD.divided(member_stride, code.ranges).modulo(size, code.ranges)
    vectors = [(BLOCK * spread.batch + each) * teams + number for each in range(spread.batch)]
    found = [point for each in vectors for point in code.moved(Point(), dict(stage.attrs["axes"]), each, spread.vector)]
    team = Team(code.memory, size, member_stride, teams, number, member) if size > 1 else None
    code.statements(body_of(stage), found, team)


def _without_unused(body: list[Instruction] | tuple[Instruction, ...], used: set[int]) -> tuple[Instruction, ...]:
    kept = []
    for each in reversed(body):
        if each.has_effect or not used.isdisjoint(each.results):
            regions = tuple(inner.with_body(_without_unused(inner.body, set(inner.outputs))) for inner in each.regions)
            kept.append(each._replace(regions=regions))
            used.update(kept[-1].uses)
    return tuple(reversed(kept))
