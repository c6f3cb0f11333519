"""Cut a long reduction into fixed chunks, whose partial results a second, short reduction combines.

    stage(c: 64) { y[c] = sum(n: 25088) x[64*n + c] }
    ->  stage(k: 64, c: 64) { partial[64*k + c] = sum(n: 392) x[64*(392*k + n) + c] }
        stage(c: 64) { y[c] = sum(k: 64) partial[64*k + c] }

It is done where there are too few results to share among threads, and where a reduction runs down the columns of a
tall array, so that each chunk streams through memory. The chunks depend on the shapes alone, so the bits of a sum
do not depend on the number of threads.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from passlab.core import Graph, Instruction, Module, Rebuilder, Region, Value, tensor
from passlab.core.combiners import COMBINERS
from passlab.core.index import Index, Ranges, linear
from passlab.core.ops.kernel import Axes, load, scratch, stage, store
from passlab.core.target import cpu_target
from passlab.passes.kernel.nests import (
    accesses,
    axis_names_in,
    body_of,
    fresh_name,
    innermost_runs,
    inside,
    points,
    rewritten,
    walk,
    with_attrs,
    with_axes,
)
from passlab.passes.loops.analysis import Analysis
from passlab.passes.loops.axis_order import in_memory_order, is_scheduled
from passlab.passes.loops.vector_axis import choose

LONG = 1 << 17  # terms in all; fewer are not worth threads
CHUNKS, ENOUGH_ROWS = 64, 8
CHUNK_TERMS, CHUNK_ROWS = 1 << 13, 32  # the least that a chunk holds, in all and for each result
COLUMNS_AT_ONCE, TALL = 128, 128
ITSELF = -1
GRAIN = 64  # a chunk's length is a multiple of this where it can be, so that its loop has no tail


def split_long_reductions(module: Module) -> Module:
    return split_as_planned(module, _plan)


def split_as_planned(module: Module, planner: Callable[[Instruction, Analysis], Plan | None]) -> Module:
    """The planner is asked about each top-level statement of each kernel that has no schedule yet."""
    if "kernel" not in module.body.ops:
        return module
    with Rebuilder(module) as rebuilder:
        for node in rebuilder.nodes("kernel"):
            (region,) = node.regions
            if any(map(is_scheduled, region.body)) or not any(innermost_runs(each) >= LONG for each in region.body):
                continue
            region = in_memory_order(region)
            analysis = Analysis(region)
            plans = [planner(statement, analysis) for statement in region.body]
            if not any(plans):
                continue
            split = rebuilder.region((), _Splitter(rebuilder, region, plans).build)
            kernel = rebuilder.append(node.instruction._replace(regions=(region.with_body(split.body),)))
            counts = ", ".join(str(count) for plan in plans if plan for count in plan.chunks.values() if count > 1)
            rebuilder.replace(node, kernel, kind="reassociating", note=f"into {counts or 1} chunks")
    return rebuilder.finish()


def _is_free(statement: Instruction) -> bool:
    return statement.op in ("stage", "contract") and not statement.attrs.get("ordered")


class Plan(NamedTuple):
    """How to take a stage apart."""

    chunks: dict[int, int]  # for each nest that gets a stage of its own, by its position; ITSELF is the stage
    by_columns: bool = False  # vectors will run along the stage's axes, and not along its reductions'


def _plan(statement: Instruction, analysis: Analysis) -> Plan | None:
    if not _is_free(statement) or _terms(statement) < LONG:
        return None
    if statement.results and points(statement) >= ENOUGH_ROWS:
        plan = Plan({ITSELF: _chunks(statement, 1, CHUNKS)})
    else:
        results, by_columns = points(statement), choose(statement, analysis, cpu_target()).axis is not None
        units = -(-results // COLUMNS_AT_ONCE) if by_columns else results
        plan = Plan({}, by_columns)
        for position, each in enumerate(body_of(statement)):
            wanted = CHUNKS // units if units < ENOUGH_ROWS else 1
            if by_columns:
                wanted = max(wanted, min(_height(statement, each, analysis) // TALL, CHUNKS))
            if _is_free(each):
                plan.chunks[position] = _chunks(each, results, min(wanted, _terms(each) // CHUNK_ROWS))
    return plan if max(plan.chunks.values(), default=1) > 1 else None


def _terms(statement: Instruction) -> int:
    """How often the innermost body of its longest reduction runs."""
    found = [(each, ranges) for each, ranges in walk([statement], {}) if each.regions and each.results]
    return max((math.prod(inside(each, ranges).values()) for each, ranges in found), default=0)


def _height(outer: Instruction, inner: Instruction, analysis: Analysis) -> int:
    """The most rows that one access in the inner nest walks down, for each of the outer stage's columns."""
    columns = dict(outer.attrs["axes"])
    found = [(analysis.touched(each.instruction), each.ranges) for each in accesses([inner], {})]
    heights = (math.prod(rows.get(name, 1) for name in axes) for axes, rows in found if not axes.isdisjoint(columns))
    return max(heights, default=0)


def _chunks(reduction: Instruction, results: int, wanted: int) -> int:
    terms = _terms(reduction)
    if not reduction.results or terms * results < LONG:
        return 1
    longest = max((size for _, size in reduction.attrs["axes"]), default=1)
    return max(1, min(wanted, terms * results // CHUNK_TERMS, longest))


class _Splitter:
    def __init__(self, graph: Graph, region: Region, plans: Sequence[Plan | None]) -> None:
        self.graph, self.region, self.plans = graph, region, plans
        self.taken = axis_names_in(region.body)
        self.axes: Axes = ()  # of the stage that is being taken apart
        self.spilled: dict[int, Value] = {}  # scratch for the values that pass from one of its parts to another
        self.constants: dict[int, Instruction] = {}
        graph.definitions.update((id, each) for each in region.walk() for id in each.results)

    def build(self) -> None:
        for statement, plan in zip(self.region.body, self.plans, strict=True):
            self.axes, self.spilled, self.constants = (), {}, {}
            if plan and ITSELF not in plan.chunks:
                self._distribute(statement, plan)
            else:
                self.graph.append(self._in_chunks(statement, plan.chunks[ITSELF]) if plan else statement)

    @property
    def _count(self) -> int:
        return math.prod(size for _, size in self.axes)

    @property
    def _point(self) -> Index:
        return linear([Index.of(name) for name, _ in self.axes], [size for _, size in self.axes], {})

    def _distribute(self, outer: Instruction, plan: Plan) -> None:
        """Each planned nest runs at all the outer points before the next begins, and so do the statements between."""
        self.axes = outer.attrs["axes"]
        body = self._with_shared_scratch(outer, plan.by_columns)
        pending: list[Instruction] = []
        for position, statement in enumerate(body):
            if statement.op == "constant":
                self.constants[statement.results[0]] = statement
            elif position in plan.chunks and (plan.chunks[position] > 1 or not statement.results):
                later = {id for each in body[position:] for id in each.uses}.union(outer.regions[0].outputs)
                self._run(pending, later)
                pending = [self._in_chunks(statement, plan.chunks[position])] if statement.results else []
                self._run([] if statement.results else [statement], set())
            elif statement.op != "scratch":
                pending.append(statement)
        if pending or outer.results:
            region = self.graph.region((), lambda: self._replay(pending, outer.regions[0].outputs))
            self.graph.append(outer._replace(regions=(region,)))

    def _with_shared_scratch(self, outer: Instruction, by_columns: bool) -> list[Instruction]:
        """Its body, once each point's scratch is a row of a buffer that outlives the stage."""
        sizes = {}
        for each in body_of(outer):
            if each.op == "scratch":
                sizes[each.results[0]] = each.types[0].size
                self.graph.append(each._replace(types=(each.types[0].with_shape((self._count * each.types[0].size,)),)))

        def moved(access: Instruction, ranges: Ranges) -> Instruction:
            if access.op not in ("load", "store") or access.args[0] not in sizes:
                return access
            at, size = access.attrs["at"], sizes[access.args[0]]
            guards = () if at.is_within(size, ranges) else ((at, size),)
            return with_attrs(
                access,
                at=at * self._count + self._point if by_columns else at + self._point * size,
                guards=access.attrs["guards"] + guards,
            )

        return rewritten(body_of(outer), dict(self.axes), moved)

    def _replay(self, statements: Sequence[Instruction], outputs: Sequence[int]) -> list[Value]:
        """Add the statements, after fetching what they need from earlier parts."""
        ids = {}
        for id in dict.fromkeys([*(id for each in statements for id in each.uses), *outputs]):
            if id in self.spilled:
                ids[id] = load(self.spilled[id], self._point).id
            elif id in self.constants:
                ids[id] = self.graph.add("constant", (), self.constants[id].attrs)[0].id
        for each in statements:
            self.graph.append(each.renamed(ids))
        return [self.graph.value(ids.get(id, id)) for id in outputs]

    def _run(self, statements: Sequence[Instruction], needed: set[int]) -> None:
        kept = [id for each in statements for id in each.results if id in needed]
        buffers = {id: scratch(tensor(self.graph.value(id).dtype, (self._count,))) for id in kept}

        def point(*_: Index) -> None:
            for id, value in zip(kept, self._replay(statements, kept), strict=True):
                store(buffers[id], self._point, value)

        if statements:
            stage(self.axes, point)
        self.spilled |= buffers

    def _in_chunks(self, reduction: Instruction, count: int) -> Instruction:
        """Add the stages that fill the partial results, and give the reduction that combines them."""
        axes = reduction.attrs["axes"]
        name, size = next(axis for axis in axes if axis[1] >= count)
        length = _chunk_length(size, count)
        count, rest = divmod(size, length)
        chunk, total = fresh_name("c", self.taken), count + bool(rest)
        partials = [scratch(tensor(type.dtype, (total * self._count,))) for type in reduction.types]

        def fill(number: Index, points: int) -> None:
            shorter = tuple((each, points if each == name else extent) for each, extent in axes)
            part = with_axes(reduction, shorter, {name: number * length + Index.of(name)}, dict(self.axes))
            copy = self.graph.region((), lambda: self.graph.inline(Region((), (part,), part.results, part.types), ()))
            for partial, value in zip(partials, self._replay(copy.body, copy.outputs), strict=True):
                store(partial, number * self._count + self._point, value)

        stage(((chunk, count), *self.axes), lambda number, *_: fill(number, length))
        if rest:
            stage(self.axes, lambda *_: fill(Index.of(count), rest))

        def combine() -> None:
            combiners = reduction.attrs.get("combiners", (COMBINERS["add"],))
            stage(
                [(chunk, total)],
                lambda at: [load(each, at * self._count + self._point) for each in partials],
                combiners=combiners,
            )

        (combining,) = self.graph.region((), combine).body
        combining = combining._replace(results=reduction.results)
        self.graph.definitions.update(dict.fromkeys(combining.results, combining))
        return combining


def _chunk_length(size: int, count: int) -> int:
    """One that leaves nothing over, if there is one nearby: what is left over needs a second copy of the code."""
    lengths = [size // each for each in range(count, count // 2, -1) if size % each == 0]
    if lengths:
        return next((length for length in lengths if length % GRAIN == 0), lengths[0])
    length = size // count
    return length - length % GRAIN if length > 8 * GRAIN else length
