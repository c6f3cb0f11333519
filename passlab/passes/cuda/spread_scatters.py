"""Let a scatter's updates run side by side, with nothing atomic, so that a sum has the same bits on every run.

    ordered(n) { y[row[n]] += x[n] }

If the array is small, as a histogram is, each chunk of updates gets a copy of it, and the copies are then combined.

Otherwise the updates are sorted by row, and cut into short chunks. A chunk applies those of the rows that begin in it.
Its first updates may continue an earlier chunk's row: it gathers those into one, and these few go round again.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from passlab.core import Instruction, Module, Value, current_graph, emit, tensor, where
from passlab.core.combiners import Combiner
from passlab.core.index import Index, linear
from passlab.core.ops.kernel import load, scratch, stage, store
from passlab.core.types import Type
from passlab.passes.cuda.restaging import combined, neutral, replace_stages
from passlab.passes.dense.writer import Code, Writer, cone
from passlab.passes.kernel.nests import accesses, body_of, fresh_name, points
from passlab.passes.loops.analysis import Analysis
from passlab.passes.loops.ranking.row import FIRST, INT32, INT64, MAX_LENGTH

LEAST_UPDATES = 256
MOST_COPIED = 1 << 23  # elements, in all the copies
LEAST_CHUNK, MOST_CHUNK = 32, 512  # updates for each copy
SORTED_CHUNK = 8
NO_ROW = -1


def spread_scatters(module: Module) -> Module:
    return replace_stages(module, _plan)


def _plan(loop: Instruction, analysis: Analysis) -> _Scatter | None:
    if not loop.attrs["ordered"] or not LEAST_UPDATES <= points(loop) <= MAX_LENGTH or not body_of(loop):
        return None
    *before, last = body_of(loop)
    is_nest = last.op == "stage" and points(last) and body_of(last) and not (last.results or last.attrs["ordered"])
    *statements, update = [*before, *body_of(last)] if is_nest else body_of(loop)
    if update.op != "store" or loop.regions[0].ops & {"running", "scratch", "when"}:
        return None
    if any(each.writes or each.buffer == update.args[0] for each in accesses(statements, {})):
        return None
    columns, type = dict(last.attrs["axes"]) if is_nest else {}, analysis.types[update.args[0]]
    if update.attrs["combiner"] and update.attrs["combiner"].needs_order(type.dtype):
        return None
    scatter = _Scatter(dict(loop.attrs["axes"]), columns, statements, update, type)
    return scatter if scatter.writes_whole_rows(analysis) else None


@dataclass
class Updates:
    count: int
    row: Callable[[Index], Value]  # of an update; `NO_ROW` if it is dropped, or past the end
    element: Callable[[Index, Index], Value]  # of an update, in a column


@dataclass
class _Scatter:
    axes: dict[str, int]
    columns: dict[str, int]
    statements: list[Instruction]
    update: Instruction
    type: Type

    def __post_init__(self) -> None:
        self.count, self.width = math.prod(self.axes.values()), math.prod(self.columns.values())
        self.rows, self.row = self.type.size // self.width, self.update.attrs["at"].divided(self.width, self.columns)
        self.combiner: Combiner = self.update.attrs["combiner"]
        self.chunk = max(LEAST_CHUNK, -(-self.count * self.type.size // MOST_COPIED))
        self.is_copied = self.combiner is not None and self.chunk <= MOST_CHUNK

    def __str__(self) -> str:
        return f"{self.count} updates, " + (f"with a copy for each {self.chunk}" if self.is_copied else "sorted")

    def writes_whole_rows(self, analysis: Analysis) -> bool:
        """Whether an update's elements are those of one row, and all of them are made or none."""
        update, checks = self.update, [each for each in self.statements if each.has_effect]
        indices = [self.row, *(guard for guard, _ in update.attrs["guards"])]
        varying = analysis.axes_of([*update.args[2:], *(id for each in checks for id in each.args)])
        column = linear([Index.of(name) for name in self.columns], list(self.columns.values()), {})
        return (
            update.attrs["at"] == self.row * self.width + column
            and self.rows * self.width == self.type.size
            and 0 < self.rows <= MAX_LENGTH
            and all(each.op == "check" for each in checks)
            and varying.union(*(each.variables for each in indices)).isdisjoint(self.columns)
        )

    def write(self, writer: Writer) -> None:
        self.writer, self.target = writer, current_graph().value(self.update.args[0])
        given = Updates(self.count, self._given_row, self._given_element)
        if self.is_copied:
            return self._with_copies(given)
        pending: Updates | None = self._sorted(given)
        while pending:
            pending = self._apply_sorted(pending)

    def _given_row(self, number: Index) -> Value:
        """It also makes the checks."""
        graph, dynamic = current_graph(), self.update.args[2:]
        guards = (*self.update.attrs["guards"], (self.row, self.rows))

        def row() -> None:
            operands = [graph.value(id) for id in dynamic]
            where(emit("inside", *operands, guards=guards), emit("index", *operands, at=self.row), NO_ROW)

        found = graph.region((), row).body
        checks = cone(self.statements).statements
        needed = {id(each) for each in (*checks, *cone([*self.statements, *found], found[-1].results[0]).statements)}
        code = Code([each for each in (*self.statements, *found) if id(each) in needed], found[-1].results[0])
        return where(emit("inside", guards=((number, self.count),)), self._copy(code, number, Index()), NO_ROW)

    def _given_element(self, number: Index, column: Index) -> Value:
        return self._copy(cone(self.statements, self.update.args[1]), number, column)

    def _copy(self, code: Code, number: Index, column: Index) -> Value:
        point = self.writer.spread(number, self.axes) | self.writer.spread(column, self.columns)
        value: Value = self.writer.copy(code, point, ((number, self.count),))
        return value

    def _merged(self, earlier: Value, later: Value) -> Value:
        merged: Value = self.combiner.combine([earlier], [later])[0] if self.combiner else later
        return merged

    def _with_copies(self, updates: Updates) -> None:
        loop, size, dtype = self.writer.loop, self.type.size, self.type.dtype
        count = -(-updates.count // self.chunk)
        copies = scratch(tensor(dtype, (count, size)))

        def fill(copy: Index, column: Index) -> None:
            def update(step: Index) -> None:
                number = step * count + copy  # so that neighbouring threads read neighbouring updates
                row, element = updates.row(number), updates.element(number, column)
                at = copy * size + FIRST * self.width + column
                store(copies, at, element, row, guards=((FIRST, self.rows),), combiner=self.combiner)

            loop({"n": self.chunk}, update, ordered=True)

        def finish(at: Index) -> None:
            total = combined(self.writer, count, lambda copy: load(copies, copy * size + at), self.combiner, dtype)
            bits = f"u{dtype.itemsize}" if dtype.kind == "f" else dtype
            old, is_untouched = load(self.target, at), total.view(bits) == neutral(self.combiner, dtype).view(bits)
            store(self.target, at, where(is_untouched, old, self._merged(old, total)))

        self._grid({"e": count * size}, lambda at: store(copies, at, neutral(self.combiner, dtype)))
        self._grid({"copy": count, "column": self.width}, fill)
        self._grid({"e": size}, finish)

    def _sorted(self, updates: Updates) -> Updates:
        count, width = updates.count, self.width
        rows, order = scratch(tensor(INT32, (count,))), scratch(tensor(INT64, (count,)))
        elements = scratch(tensor(self.type.dtype, (count, width)))
        self._grid({"n": count}, lambda at: store(rows, at, updates.row(at).astype(INT32)))
        self._grid({"n": count, "column": width}, lambda n, j: store(elements, n * width + j, updates.element(n, j)))
        axes = [(fresh_name("n", self.writer.taken), count)]
        stage((), lambda: stage(axes, lambda at: load(rows, at), order, op="ranking", count=count))

        def row(number: Index) -> Value:
            found = load(rows, FIRST, load(order, number)).astype(INT64)
            return where(emit("inside", guards=((number, count),)), found, NO_ROW)

        return Updates(count, row, lambda number, column: load(elements, FIRST * width + column, load(order, number)))

    def _apply_sorted(self, updates: Updates) -> Updates | None:
        """Gives the updates that are left: one for each chunk."""
        count, width = -(-updates.count // SORTED_CHUNK), self.width
        rows, elements = scratch(tensor(INT64, (count,))), scratch(tensor(self.type.dtype, (count, width)))

        def apply(chunk: Index, column: Index) -> None:
            first, at, guards = chunk * SORTED_CHUNK, FIRST * width + column, ((FIRST, self.rows),)
            continued, *own = (updates.row(first + step) for step in range(-1, SORTED_CHUNK))
            total = left = updates.element(first, column)
            for step, row in enumerate(own):
                if step:
                    element = updates.element(first + step, column)
                    total = where(row == own[step - 1], self._merged(total, element), element)
                    left = where(row == continued, total, left)
                ends = where(row == own[step + 1], NO_ROW, row) if step + 1 < SORTED_CHUNK else row
                ends = where(row == continued, NO_ROW, ends)
                # No other chunk is at this row, so a plain store will do.
                new = self._merged(load(self.target, at, ends, guards=guards), total)
                store(self.target, at, new, ends, guards=guards)
            store(rows, chunk, where(own[0] == continued, continued, NO_ROW), guards=((column, 1),))
            store(elements, chunk * width + column, left)

        def row(number: Index) -> Value:
            return where(emit("inside", guards=((number, count),)), load(rows, number), NO_ROW)

        self._grid({"chunk": count, "column": width}, apply)
        return Updates(count, row, lambda n, column: load(elements, n * width + column)) if count > 1 else None

    def _grid(self, sizes: dict[str, int], build: Callable[..., Any]) -> None:
        """A stage, even where it has only one point."""
        self.writer.loop(sizes, build, op="stage")
