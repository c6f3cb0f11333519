"""Turn a tile round in shared memory, where a stage reads along one axis and writes along another.

    stage(i, j) { y[1024*i + j] = x[1024*j + i] }   ->   spread=(height=32, width=32)

A block loads a tile with its threads along i, waits at a barrier, and takes it out with its threads along j. So both
the loads and the stores are coalesced. The tile's rows are one element longer, so a column lies in 32 different banks.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from passlab.core import Instruction, Module
from passlab.core.index import Index
from passlab.passes.cuda.memory import Address
from passlab.passes.cuda.spread import BLOCK as THREADS
from passlab.passes.cuda.spread import Spread, schedule_grids
from passlab.passes.cuda.thread_code import BLOCK, THREAD, Point, ThreadCode
from passlab.passes.kernel.nests import accesses, body_of
from passlab.passes.loops.analysis import Analysis

TILE = 32
LEAST_SIDE = 16
MOST_TILES = 4  # in shared memory


class Crossing(NamedTuple):
    written_along: str
    read_along: str
    loads: list[Instruction]  # those that run along the second


def stage_transposes(module: Module) -> Module:
    def schedule(stage: Instruction, analysis: Analysis) -> tuple[Instruction, str] | str | None:
        crossing = None if stage.attrs["spread"] else _crossing(stage)
        if crossing is None:
            return None
        side = min(dict(stage.attrs["axes"])[name] for name in crossing[:2])
        if side < LEAST_SIDE:
            return f"it transposes an axis of {side}, which would leave most of a tile empty"
        return Spread(THREADS, height=TILE, width=TILE).on(stage), f"tiles of {' by '.join(crossing[:2])}"

    return schedule_grids(module, schedule)


def _crossing(stage: Instruction) -> Crossing | None:
    if any(each.regions or each.op == "scratch" for each in body_of(stage)):
        return None
    found = accesses(body_of(stage), {})
    written = {each.buffer: each.at for each in found if each.writes}

    def along(at: Index) -> str | None:
        return next((name for name, _ in stage.attrs["axes"] if at.stride(name) == 1), None)

    stored = next(map(along, written.values()), None)
    plain = (each for each in found if each.buffer not in written and len(each.instruction.args) == 1)
    loads = [each for each in plain if stored in each.at.variables and along(each.at) not in (None, stored)]
    if not stored or not loads:
        return None
    loaded = along(loads[0].at) or ""
    return Crossing(stored, loaded, [each.instruction for each in loads if along(each.at) == loaded][:MOST_TILES])


def lower_transpose(code: ThreadCode, stage: Instruction) -> bool:
    """False, with nothing written, if the stage has nothing to transpose."""
    if (crossing := _crossing(stage)) is None:
        return False
    others = dict(stage.attrs["axes"])
    written, read = ({name: others.pop(name)} for name in crossing[:2])
    across, down = (-(-sum(sizes.values()) // TILE) for sizes in (written, read))
    code.begin(math.prod(others.values()) * down * across, THREADS)
    (outer,) = code.moved(Point(), others, BLOCK // (down * across))
    lane, rows = THREAD % TILE, [THREAD // TILE + first for first in range(0, TILE, THREADS // TILE)]

    def tile(places: list[tuple[Index, Index]]) -> tuple[list[Point], list[Address]]:
        points = []
        for row, column in places:
            (point,) = code.moved(outer, read, BLOCK // across % down * TILE + row)
            points += code.moved(point, written, BLOCK % across * TILE + column)
        return points, [Address(row * (TILE + 1) + column) for row, column in places]

    points, addresses = tile([(lane, row) for row in rows])
    code.statements(crossing.loads, points, None)
    tiles = {load.results[0]: code.memory.shared(load.types[0].dtype, TILE * (TILE + 1)) for load in crossing.loads}
    for id, shared in tiles.items():
        code.memory.store(shared, addresses, [point.values[id] for point in points])
    code.memory.barrier()
    points, addresses = tile([(row, lane) for row in rows])
    for id, shared in tiles.items():
        for point, value in zip(points, code.memory.load(shared, addresses), strict=True):
            point.values[id] = value
    code.statements(body_of(stage), points, None)
    return True
