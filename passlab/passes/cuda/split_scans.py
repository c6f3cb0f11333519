"""Cut a long scan into chunks that run side by side, where there are too few scans to fill the GPU.

    stage() { ordered(n: 16777216) y[n] = running(x[n]) }
    ->  stage(c: 2048) { total[c] = sum(n: 8192) x[8192*c + n] }
        stage() { ordered(c: 2048) before[c] = running(total[c]) }
        stage(c: 2048) { ordered(n: 8192) y[8192*c + n] = before[c - 1] + running(x[8192*c + n]) }

The totals of floats are float64, as a scan's running value is.
"""

from __future__ import annotations

from passlab.core import Instruction, Module, Value, emit, tensor, where
from passlab.core.index import Index, linear
from passlab.core.ops.kernel import load, scratch, store
from passlab.passes.cuda.restaging import combined, neutral, replace_stages
from passlab.passes.cuda.spread import ENOUGH_THREADS, is_free, power_of_two, walks_columns
from passlab.passes.dense.writer import Code, Writer, cone
from passlab.passes.kernel.nests import body_of, fresh_name, points
from passlab.passes.loops.accumulators import running_dtype
from passlab.passes.loops.analysis import Analysis, is_free_scan

ENOUGH_ROWS, ROWS, LEAST_ROW = 256, 4096, 4096  # fewer rows than the first are cut into about the second
LEAST_COLUMN = 32
LEAST_CHUNKS = 8  # fewer do not pay for reading it twice


def split_scans(module: Module) -> Module:
    return replace_stages(module, _plan)


def _plan(lines: Instruction, analysis: Analysis) -> _Chunks | None:
    if not body_of(lines) or not is_free(lines, analysis):
        return None
    *before, scan = body_of(lines)
    if scan.op != "stage" or not is_free_scan(scan) or sum(each.op == "running" for each in body_of(scan)) != 1:
        return None
    if any(each.has_effect or each.regions or each.op == "scratch" for each in before):
        return None
    count, length = points(lines), points(scan)
    if walks_columns(lines, [scan], analysis):
        size = max(power_of_two(length * count / (4 * ENOUGH_THREADS)), LEAST_COLUMN)
    else:
        size = max(power_of_two(length * count / ROWS), LEAST_ROW) if count < ENOUGH_ROWS else length
    return _Chunks(lines, size) if length >= LEAST_CHUNKS * size > 0 else None


class _Chunks:
    def __init__(self, lines: Instruction, size: int) -> None:
        *before, scan = body_of(lines)
        ((self.axis, self.length),) = scan.attrs["axes"]
        self.lines, self.size, self.count = dict(lines.attrs["axes"]), size, -(-self.length // size)
        (self.running,) = (each for each in body_of(scan) if each.op == "running")
        statements = [*before, *(each for each in body_of(scan) if each is not self.running)]
        self.term, self.effects = cone(statements, self.running.args[0]), cone(statements)
        self.combiner, self.dtype = self.running.attrs["combiner"], self.running.types[0].dtype
        self.wide = running_dtype(self.combiner, self.dtype)

    def __str__(self) -> str:
        return f"a scan in {self.count} chunks"

    def write(self, writer: Writer) -> None:
        self.writer, chunks = writer, {fresh_name("chunk", set(self.lines)): self.count, **self.lines}
        type = tensor(self.wide, tuple(chunks.values()))
        self.totals, self.prefixes = scratch(type), scratch(type)
        writer.loop(chunks, self._total)
        writer.loop(self.lines, self._scan_totals, op="stage")
        writer.loop(chunks, self._scan)

    def _place(self, chunk: Index, line: tuple[Index, ...]) -> Index:
        return linear([chunk, *line], self.totals.shape, {})

    def _copy(self, code: Code, at: Index, line: tuple[Index, ...], given: dict[int, Value] | None = None) -> Value:
        point = {self.axis: at, **dict(zip(self.lines, line, strict=True))}
        value: Value = self.writer.copy(code, point, ((at, self.length),), given)
        return value

    def _running(self, value: Value, along: Index) -> Value:
        prefix: Value = emit("running", value, axis=along.variable, combiner=self.combiner)
        return prefix

    def _total(self, chunk: Index, *line: Index) -> None:
        """The last chunk's may take in what lies past the end, since nothing comes after it."""

        def term(step: Index) -> Value:
            return self._copy(self.term, chunk * self.size + step, line).astype(self.wide)

        store(self.totals, self._place(chunk, line), combined(self.writer, self.size, term, self.combiner, self.wide))

    def _scan_totals(self, *line: Index) -> None:
        def step(chunk: Index) -> None:
            at = self._place(chunk, line)
            store(self.prefixes, at, self._running(load(self.totals, at), chunk))

        self.writer.loop({"chunk": self.count}, step, ordered=True)

    def _scan(self, chunk: Index, *line: Index) -> None:
        earlier = ((chunk - 1, self.count),)
        before = load(self.prefixes, self._place(chunk - 1, line), guards=earlier)
        before = where(emit("inside", guards=earlier), before, neutral(self.combiner, self.wide))

        def step(number: Index) -> None:
            at = chunk * self.size + number
            own = self._running(self._copy(self.term, at, line).astype(self.wide), number)
            (prefix,) = self.combiner.combine([before], [own])
            self._copy(self.effects, at, line, {self.running.results[0]: prefix.astype(self.dtype)})

        self.writer.loop({"n": self.size}, step, ordered=True)
