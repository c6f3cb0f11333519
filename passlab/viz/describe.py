"""What the page needs to step through a recording on its own. `js/recording.js` reads it."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from passlab.core.events import Declined, Rewrite
from passlab.core.garbage import without_collection
from passlab.core.ir import NOWHERE, Location, Module
from passlab.debugger.recording import Recording
from passlab.debugger.snapshot import Line, Snapshot
from passlab.debugger.step import Step
from passlab.debugger.whereabouts import ids_in
from passlab.viz.naming import Namer, file_label, namer, with_cells_named

_INPUT_HELP = "The program as it was given, before any pass."
_SOURCE_CONTEXT = 8  # lines shown round those of the user's that the program came from


def snapshots(recording: Recording) -> dict[Snapshot, int]:
    """Each distinct snapshot, with the number that the page knows it by."""
    every = [recording.first, *(snapshot for step in recording.steps for snapshot in (step.old, step.new))]
    return {snapshot: number for number, snapshot in enumerate(dict.fromkeys(every))}


def first_step(recording: Recording) -> int | None:
    """Where the debugger opens: at a pass that failed, or a user's own, or else the first to change anything."""
    steps = list(enumerate(recording.steps))
    failed = (at for at, step in steps if step.error)
    own = (at for at, step in steps if step.is_own)
    return next(iter([*failed, *own, *(at for at, step in steps if step.changed)]), None)


@without_collection()
def describe(recording: Recording) -> dict[str, Any]:
    pool, numbers = Pool(), snapshots(recording)
    listings = [{"runs": pool.runs(each), "nodes": each.node_count} for each in numbers]
    steps = [_step(step, numbers, pool) for step in recording.steps]
    return {
        "title": recording.name,
        "target": recording.pipeline.target if recording.pipeline else None,
        "language": recording.first.language,
        "jobs": _jobs(recording),
        "input": {"level": recording.first.level, "help": _INPUT_HELP},
        "snapshots": listings,
        "steps": steps,
        "lines": pool.lines,
        "places": [{**place._asdict(), "label": file_label(place.file)} for place in pool.places],
        "files": {file: _excerpt(file, text, pool.places) for file, text in recording.sources.items()},
    }


class Pool:
    """The distinct lines and places of some snapshots, in the order in which they first appear."""

    def __init__(self) -> None:
        self.lines: list[list[Any]] = []
        self.places: dict[Location, int] = {}
        self._numbers: dict[Line, int] = {}

    def place(self, location: Location) -> int | None:
        return None if location == NOWHERE else self.places.setdefault(location, len(self.places))

    def runs(self, snapshot: Snapshot) -> list[list[int]]:
        """A snapshot's lines as [first, count] pairs. A pass leaves long stretches alone, so there are few."""
        runs: list[list[int]] = []
        name, end = namer(snapshot), -1
        for line in snapshot.lines:
            number = self._numbers.setdefault(line, len(self.lines))
            if number == len(self.lines):
                self.lines.append([line.text, line.key, list(map(name, line.ids)), self.place(line.location)])
            if number == end:
                runs[-1][1] += 1
            else:
                runs.append([number, 1])
            end = number + 1
        return runs


def _jobs(recording: Recording) -> list[str]:
    can_rerun, can_run = recording.pipeline is not None, recording.lowered is not None
    return [
        "check",
        "blame",
        "first_nan",
        *["reduce", "vary", "resume"] * can_rerun,
        *["benchmark"] * (can_run or recording.machine_code is not None),
        *["slowdown"] * (can_run and can_rerun),
    ]


def _step(step: Step, numbers: dict[Snapshot, int], pool: Pool) -> dict[str, Any]:
    name = namer(step.new)

    def event(each: Rewrite | Declined) -> dict[str, Any]:
        values = list(map(name, each.node.instruction.results))
        return {"rule": each.rule, "op": each.node.op, "values": values, "place": pool.place(each.location)}

    return {
        "name": step.name,
        "level": step.new.level,
        "help": "\n\n".join([" ".join([step.doc, *step.remarks[:1]]), *step.remarks[1:]]),
        "hasRemarks": bool(step.remarks),
        "before": numbers[step.old],
        "after": numbers[step.new],
        "changed": step.changed,
        "seconds": step.seconds,
        "required": step.required,
        "isOwn": step.is_own,
        "options": {option: repr(value) for option, value in step.options.items()},
        "error": step.error and with_cells_named(str(step.error)),
        "rewrites": [
            {**event(each), "kind": each.kind, "note": each.note, **_flow(each, step.before, name)}
            for each in step.rewrites
        ],
        "declines": [{**event(each), "reason": each.reason} for each in step.declines],
    }


def _flow(rewrite: Rewrite, source: Module, name: Namer) -> dict[str, Any]:
    """Which values a rewrite ended and began, so that the page can follow one through it."""
    replaced = rewrite.node.instruction
    old, new = ids_in(replaced), ids_in(*rewrite.new)
    pairs = zip(replaced.results, rewrite.replacements, strict=False)
    return {
        "gone": list(map(name, sorted(old - new))) if new else [],
        "made": [name(id) for id in sorted(new - old) if id >= source.next_id],
        "moved": [name(id) for id in sorted(new - old) if id < source.next_id],  # as into a fusion
        "aliases": [[name(before), name(after)] for before, after in pairs if before != after],
    }


def _excerpt(file: str, text: str, places: Iterable[Location]) -> dict[str, Any]:
    used = [place.line for place in places if place.file == file and place.line] or [1]
    first = max(1, min(used) - _SOURCE_CONTEXT)
    lines = text.rstrip().split("\n")[first - 1 : max(used) + _SOURCE_CONTEXT]
    return {"label": file_label(file), "first": first, "lines": lines, "language": "python"}
