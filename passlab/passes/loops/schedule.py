"""Decide how each nest runs: the order of its loops, its vectors, its tile of registers, and its threads.

    stage {axes=(i: 1024)} { stage {axes=(j: 1000), combiners=(add)} { ... } }
    ->  stage {axes=(i: 1024), parallel} { stage {axes=(j: 1000), combiners=(add), tile=(j: 64)} { ... } }

A tile holds several vectors, so that their chains of dependent instructions overlap, and a reduction has that many
accumulators. Short rows are taken several at a time for the same reason. A nest that has a tile already keeps it.
"""

from __future__ import annotations

import itertools
import math

from passlab.core import Instruction, Module, Rebuilder, Region
from passlab.core.ops.kernel import NESTS, Axes
from passlab.core.target import Target, cpu_target
from passlab.passes.kernel.nests import accesses, body_of, points, with_attrs, with_body
from passlab.passes.loops.analysis import Analysis, vector_width, work
from passlab.passes.loops.axis_order import in_memory_order, is_scheduled
from passlab.passes.loops.prefetching import with_prefetches
from passlab.passes.loops.vector_axis import Choice, choose, size_of, unrolls

TILE_SIZE = 128  # instructions in a loop's body; more overlap no better, and take longer to compile
VECTORS = 4
SHORT_ROW = 16  # vectors
GUARDED_SIZE = 256  # for a whole row of a padded array
SHARING_ROWS, MANY_ROWS = 4, 24  # with more than the second, those that are left over matter little
TINY_POINTS, TINY_SIZE = 4, 24
THREADED_WORK = 30_000  # instructions; less is done before another thread has started


def schedule(module: Module) -> Module:
    if "kernel" not in module.body.ops:
        return module
    target = cpu_target()
    with Rebuilder(module) as rebuilder:
        for node in rebuilder.nodes("kernel"):
            (region,) = node.regions
            ordered = in_memory_order(region)
            scheduler = _Scheduler(ordered, target)
            body = tuple(scheduler.statement(each, alone=True) for each in ordered.body)
            for reason in scheduler.refusals:
                rebuilder.decline(node, reason)
            if scheduler.notes:
                scheduled = rebuilder.append(node.instruction._replace(regions=(region.with_body(body),)))
                kind = "exact" if _reduction_axes(region) == _reduction_axes(ordered) else "reassociating"
                rebuilder.replace(node, scheduled, kind=kind, note="; ".join(scheduler.notes))
    return rebuilder.finish()


def _reduction_axes(region: Region) -> list[object]:
    return [each.attrs["axes"] for each in region.walk() if each.op in NESTS and each.results]


def _is_tiny(nest: Instruction) -> bool:
    """A partly filled vector cannot be forwarded from a store to a load, which stalls a loop of tiny kernels."""
    inner = [each for each in nest.regions[0].walk() if each.regions]
    return points(nest) <= TINY_POINTS and all(map(unrolls, [nest, *inner])) and size_of(nest) <= TINY_SIZE


def _is_long_and_light(nest: Instruction) -> bool:
    """In such a scalar loop, as a scatter's, the processor overlaps more points if each has its own instructions."""
    return not nest.results and points(nest) >= THREADED_WORK and size_of(nest) <= TINY_SIZE


def _power_of_two(limit: float) -> int:
    return 1 << max(int(limit), 1).bit_length() - 1


class _Scheduler:
    def __init__(self, region: Region, target: Target) -> None:
        self.analysis, self.target = Analysis(region), target
        self.room = TILE_SIZE
        self.notes: list[str] = []
        self.refusals: list[str] = []

    def statement(self, statement: Instruction, alone: bool) -> Instruction:
        """`alone` says that no loop is round it."""
        if not statement.regions or statement.attrs.get("tile"):
            return statement
        if is_scheduled(statement) or points(statement) == 1:
            alone = alone and points(statement) == 1
            return with_body(statement, [self.statement(each, alone) for each in body_of(statement)])
        if alone and _is_tiny(statement):
            self.notes.append(f"{_names(statement)} written out as scalars")
            return self._in_lanes(statement)
        choice = choose(statement, self.analysis, self.target)
        self.room = TILE_SIZE if alone and choice.cost < THREADED_WORK else 12 * self.target.registers
        scheduled = self._apply(statement, choice, rows=1)
        if not alone or statement.op != "stage":
            return scheduled
        if choice.axis is None:
            scheduled = with_prefetches(scheduled, self.analysis, self.target)
        return self._threaded(statement, scheduled)

    def _threaded(self, stage: Instruction, scheduled: Instruction) -> Instruction:
        instructions, tile = work(scheduled, self.target), dict(scheduled.attrs["tile"])
        spreads = (
            size > tile.get(name, 1) and self.analysis.may_spread(stage, name) for name, size in stage.attrs["axes"]
        )
        if instructions < THREADED_WORK:
            self.refusals.append(f"one thread: about {instructions:,.0f} instructions are too few to share")
        elif stage.results or not any(spreads):
            self.refusals.append("one thread: its points depend on each other")
        else:
            self.notes.append(f"threads share about {instructions:,.0f} instructions")
            return with_attrs(scheduled, parallel=True)
        return scheduled

    def _apply(self, nest: Instruction, choice: Choice, rows: int) -> Instruction:
        """`rows` is how many points of an outer stage are in the tile already."""
        if choice.axis is not None:
            return self._vectorised(nest, choice, choice.axis, rows)
        if rows > 1 and not choice.inner:
            return self._in_lanes(nest)
        tile = self._interleaved(nest, choice) if rows == 1 else ()
        rows *= math.prod(size for _, size in tile)
        body = [
            self._apply(each, choice.inner[at], rows) if each.regions else each for at, each in enumerate(body_of(nest))
        ]
        if not choice.inner and nest.op in ("stage", "contract"):
            self.refusals.append(f"no vectors along {_names(nest)}: they would save nothing, or change the order")
            if rows == 1 and _is_long_and_light(nest):
                self.notes.append(f"several points of {_names(nest)} a turn")
                return with_attrs(nest, unroll=True)
        return with_attrs(with_body(nest, body), tile=tile) if tile else with_body(nest, body)

    def _interleaved(self, nest: Instruction, choice: Choice) -> Axes:
        """Several rows at once, if each is a short reduction whose end would otherwise be waited for."""
        inner = [(body_of(nest)[at], each) for at, each in choice.inner.items()]
        if nest.op != "stage" or not nest.attrs["axes"] or not any(each.results for each, _ in inner):
            return ()
        name, size = nest.attrs["axes"][-1]
        if any(each.axis is None or each.rows for _, each in inner) or not self.analysis.may_tile(nest, name):
            return ()
        vectors = max(-(-dict(each.attrs["axes"])[own.axis] // vector_width(each, self.target)) for each, own in inner)
        shares_factor = any(each.op == "contract" for each, _ in inner)
        most = 8 if vectors <= 2 else 4
        if all(len(each.attrs["axes"]) > 1 for each, _ in inner):  # each row comes in pieces, beside the next row's
            most = max(most, _power_of_two(self.target.registers / (2 * vectors)))
        rows = min(size, most, _power_of_two(self.room / max(size_of(each) for each, _ in inner)))
        finds_positions = any(combiner.arity > 1 for each, _ in inner for combiner in each.attrs.get("combiners", ()))
        if rows == 1 or (vectors > SHORT_ROW * (8 if finds_positions else 1) and not shares_factor):
            return ()
        self.notes.append(f"{rows} rows of {name} at once")
        return ((name, rows),)

    def _vectorised(self, nest: Instruction, choice: Choice, axis: str, rows: int) -> Instruction:
        length, width = dict(nest.attrs["axes"])[axis], vector_width(nest, self.target)
        width = choice.rows[0][1] if choice.transposes else width
        rows *= math.prod(size for _, size in choice.rows)
        size, available = max(size_of(nest), 1) * rows, -(-length // width)
        sums = [each for each in nest.regions[0].walk() if each.regions and each.results and not unrolls(each)]
        # A long loop inside has an accumulator for each vector, and reads that much of each row of memory.
        accumulators = max((len(each.results) for each in sums), default=math.inf)
        most = max(VECTORS, int(min(self.target.registers / 2 / accumulators, TILE_SIZE / 2 / size)))
        has_room_for_two = rows <= 4 and 4 * rows * len(nest.results) <= self.target.registers
        vectors = _power_of_two(min(self.room / size, max(most // rows, 2 * has_room_for_two)))
        guarded = any(self.analysis.guards(each) for each in nest.regions[0].walk())
        if choice.transposes or nest.attrs.get("ordered"):
            vectors = 1
        elif available <= (vectors if sums else 2 * vectors) or (
            guarded and available <= 2 * VECTORS and available * size <= GUARDED_SIZE
        ):
            vectors = available  # one tile needs no loop, and its guards are known before it runs
        shared = () if rows > 1 else self._rows_that_share(nest, axis, vectors * size)
        if any(count == SHARING_ROWS for _, count in shared):
            vectors = 1  # more rows save loads, and more vectors do not
        tile = (*shared, *choice.rows, (axis, min(vectors * width, length)))
        self.notes.append(f"{vectors} vector{'s' * (vectors > 1)} along {axis}{', transposed' * choice.transposes}")
        axes = sorted(nest.attrs["axes"], key=lambda each: each[0] == axis and not (sums or choice.transposes))
        return with_attrs(with_body(nest, map(self._in_lanes, body_of(nest))), tile=tile, axes=tuple(axes))

    def _rows_that_share(self, nest: Instruction, axis: str, row_size: int) -> Axes:
        """Several rows at once, if their windows overlap, so that what they all need is loaded once."""
        for window in filter(unrolls, body_of(nest)):
            for access, (name, size) in itertools.product(accesses([window], {}), nest.attrs["axes"]):
                stride = access.at.stride(name)
                if not stride or name == axis or not self.analysis.may_tile(nest, name):
                    continue
                steps = [(access.at.stride(offset), length) for offset, length in window.attrs["axes"]]
                slides = any(step == stride for step, _ in steps)
                strides = any(step and 2 * step == stride and length > 2 for step, length in steps)
                if slides and size_of(nest) <= TILE_SIZE and (size % SHARING_ROWS == 0 or size > MANY_ROWS):
                    return ((name, SHARING_ROWS),)
                if (slides or strides) and row_size <= TILE_SIZE and (size % 2 == 0 or size > MANY_ROWS):
                    return ((name, 2),)
        return ()

    def _in_lanes(self, statement: Instruction) -> Instruction:
        if not statement.regions:
            return statement
        inner = with_body(statement, map(self._in_lanes, body_of(statement)))
        return with_attrs(inner, unroll=True) if unrolls(statement) else inner


def _names(nest: Instruction) -> str:
    return ", ".join(name for name, _ in nest.attrs["axes"])
