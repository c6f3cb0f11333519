"""The difference between two snapshots, as text and as a graph. Lines are paired by value id, not by their text."""

from __future__ import annotations

import bisect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from passlab.debugger.report import Report, Table, count
from passlab.debugger.snapshot import Line, Snapshot, Vertex

Status = Literal["same", "changed", "added", "removed"]

CONTEXT = 2  # unchanged lines shown on each side of a change


class Row(NamedTuple):
    status: Status
    old: Line | None
    new: Line | None


@dataclass(repr=False)
class Diff(Report):
    """False where nothing changed."""

    rows: list[Row] = field(repr=False)
    old: Snapshot = field(repr=False)
    new: Snapshot = field(repr=False)

    @classmethod
    def between(cls, old: Snapshot, new: Snapshot) -> Diff:
        return cls(list(_rows(old.lines, new.lines)), old, new)

    @property
    def added(self) -> list[Line]:
        return [row.new for row in self.rows if row.new and row.status != "same"]

    @property
    def removed(self) -> list[Line]:
        return [row.old for row in self.rows if row.old and row.status != "same"]

    def __bool__(self) -> bool:
        return any(row.status != "same" for row in self.rows)

    def __contains__(self, text: str) -> bool:
        return text in str(self)

    def headline(self) -> str:
        return f"{count(len(self.removed), 'line')} out, {len(self.added):,} in" if self else "No change"

    def __str__(self) -> str:
        changes = [at for at, row in enumerate(self.rows) if row.status != "same"]
        near = {at + step for at in changes for step in range(-CONTEXT, CONTEXT + 1)}
        lines = []
        for at, (status, old, new) in enumerate(self.rows):
            if at in near:
                signs = [(" ", new)] if status == "same" else [("-", old), ("+", new)]
                lines += [f"{sign} {line.text}" for sign, line in signs if line]
            elif at == 0 or at - 1 in near:
                lines.append("  ...")
        return "\n".join(lines) if changes else self.headline()


def _rows(old: Sequence[Line], new: Sequence[Line]) -> Iterator[Row]:
    done_old = done_new = 0
    for at_old, at_new in [*_longest_match(old, new), (len(old), len(new))]:
        yield from (Row("removed", line, None) for line in old[done_old:at_old])
        yield from (Row("added", None, line) for line in new[done_new:at_new])
        if at_old < len(old):
            same = old[at_old].text == new[at_new].text
            yield Row("same" if same else "changed", old[at_old], new[at_new])
        done_old, done_new = at_old + 1, at_new + 1


def _longest_match(old: Sequence[Line], new: Sequence[Line]) -> list[tuple[int, int]]:
    """The most pairs of lines with equal keys that keep their order, by patience sorting: keys are unique."""
    places = {line.key: at for at, line in enumerate(old)}
    tops: list[int] = []  # for each length, the earliest old line at which a match of that length ends
    ends: list[tuple[int, int]] = []
    previous: dict[tuple[int, int], tuple[int, int] | None] = {}
    for at_new, line in enumerate(new):
        if (at_old := places.get(line.key)) is not None:
            length = bisect.bisect_left(tops, at_old)
            previous[at_old, at_new] = ends[length - 1] if length else None
            tops[length : length + 1], ends[length : length + 1] = [at_old], [(at_old, at_new)]
    pairs = []
    pair = ends[-1] if ends else None
    while pair:
        pairs.append(pair)
        pair = previous[pair]
    return pairs[::-1]


@dataclass(repr=False)
class GraphDiff(Report):
    """The graph after a step, with what the step removed."""

    vertices: list[Vertex] = field(repr=False)
    status: dict[str, Status] = field(repr=False)  # by key
    old: Snapshot = field(repr=False)
    new: Snapshot = field(repr=False)

    @classmethod
    def between(cls, old: Snapshot, new: Snapshot) -> GraphDiff:
        before = {vertex.key: vertex for vertex in old.vertices}
        rewritten = {row.new.key for row in _rows(old.lines, new.lines) if row.new and row.status == "changed"}
        status: dict[str, Status] = {}
        for vertex in new.vertices:
            same = before.get(vertex.key) == vertex and vertex.key not in rewritten
            status[vertex.key] = "same" if same else "changed" if vertex.key in before else "added"
        removed = [vertex for vertex in old.vertices if vertex.key not in status]
        status.update({vertex.key: "removed" for vertex in removed})
        return cls([*new.vertices, *removed], status, old, new)

    def headline(self) -> str:
        statuses = list(self.status.values())
        changes = ", ".join(f"{statuses.count(each):,} {each}" for each in ("added", "changed", "removed"))
        return f"A graph of {count(len(self.new.vertices), 'node')}: {changes}"

    def tables(self) -> list[Table]:
        rows = [
            (each.key, each.op, ", ".join(each.sources), each.type, self.status[each.key]) for each in self.vertices
        ]
        return [Table(("node", "op", "operands", "type", "status"), rows)]
