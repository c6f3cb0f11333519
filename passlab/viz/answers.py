"""The questions that a page asks once it is open. A widget answers each when asked; an export stores the answers."""

from __future__ import annotations

import textwrap
from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import Any

from passlab.core.buffers import lifetimes
from passlab.core.errors import Error
from passlab.core.ir import Instruction
from passlab.debugger.follow import Statistics, measure
from passlab.debugger.recording import Recording
from passlab.debugger.report import plain
from passlab.debugger.runs import Run
from passlab.debugger.snapshot import ModuleSnapshot, key_of
from passlab.debugger.whereabouts import ids_in
from passlab.viz.describe import snapshots
from passlab.viz.graphs import Picture
from passlab.viz.layout import Shape, lay_out
from passlab.viz.naming import namer

TOPICS = ("graph", "layout", "effects", "rule", "kernels", "listings", "memory", "value")
EFFECTS_A_PAGE = 20  # as in js/views/rewrites.js
_CACHED_PICTURES = 4
# The code view has a page for each of these methods that a back end's kernels have.
_LISTINGS = {
    "llvm": ("LLVM IR", "llvm"),
    "assembly": ("Assembly", "assembly"),
    "source": ("Source", "python"),
    "ptx": ("PTX", "ptx"),
    "resources": ("Resources", "text"),
}


def _listing(write: Callable[[], object], title: str, language: str) -> dict[str, str]:
    try:
        return {"title": title, "language": language, "text": str(write())}
    except Error as error:  # such as a tool that is not installed, which must not hide the other pages
        return {"title": title, "language": "text", "text": str(error)}


class Answers:
    def __init__(self, recording: Recording) -> None:
        self.recording = recording
        self.shapes: dict[str, Shape] = {}  # of the graphs so far, by digest
        self._run: Run | None = None  # the latest evaluation, from which the next takes what it can
        self.snapshots = numbered = list(snapshots(recording))
        self.picture = lru_cache(_CACHED_PICTURES)(lambda before, after: Picture(numbered[before], numbered[after]))

    def answer(self, topic: str, *arguments: Any) -> Any:
        if topic not in TOPICS:
            raise Error(f"there is no topic {topic!r}")
        return getattr(self, topic)(*arguments)

    def graph(self, before: int, after: int, inside: str | None) -> list[dict[str, Any]]:
        sections = list(self.picture(before, after).sections(inside))
        self.shapes.update((section["layout"], shape) for section, shape in sections)
        return [section for section, _ in sections]

    def layout(self, digest: str) -> dict[str, Any]:
        return lay_out(self.shapes[digest])

    def effects(self, position: int, page: int) -> list[Any]:
        """For each of a page of a step's rewrites, the lines that it replaced and those that it made."""
        step = self.recording.steps[position]
        snapshot, name = step.new, namer(step.new)
        assert isinstance(snapshot, ModuleSnapshot)

        def listing(instructions: tuple[Instruction, ...]) -> list[Any]:
            return [[line.text, line.key, list(map(name, line.ids))] for line in snapshot.lines_of(instructions)]

        present = {line.key for line in snapshot.lines}
        effects = []
        for rewrite in step.rewrites[page * EFFECTS_A_PAGE : (page + 1) * EFFECTS_A_PAGE]:
            old = (rewrite.node.instruction,)
            stays = key_of(*old) in present or not snapshot.module.definitions.keys().isdisjoint(ids_in(*old))
            is_choice = stays and not rewrite.new and not rewrite.replacements
            effects.append([listing(old), listing(old if is_choice else rewrite.new)])
        return effects

    def rule(self, position: int, name: str) -> str:
        return textwrap.dedent(self.recording.steps[position].source_of(name))

    @cached_property
    def _kernels(self) -> list[Any]:
        return [] if self.recording.lowered is None else list(getattr(self.recording.executable, "kernels", ()))

    def kernels(self) -> list[dict[str, Any]]:
        name = namer(self.recording.last)
        launches = [(kernel.name, kernel.instruction) for kernel in self._kernels]
        return [
            {"name": title, "values": list(map(name, [*sorted(ids_in(launch)), *launch.args]))}
            for title, launch in launches
        ]

    def listings(self, position: int) -> list[dict[str, str]]:
        kernel = self._kernels[position]
        return [
            _listing(getattr(kernel, method), *page) for method, page in _LISTINGS.items() if hasattr(kernel, method)
        ]

    def memory(self) -> list[dict[str, Any]]:
        if self.recording.lowered is None:
            return []
        name = namer(self.recording.last)
        return [
            {
                **{field: getattr(buffer, field) for field in ("bytes", "start", "end")},
                "name": name(buffer.id),
                "type": str(buffer.type),
                "offset": None if buffer.is_result else buffer.offset,
            }
            for buffer in lifetimes(self.recording.lowered)
        ]

    def value(self, number: int, label: str, tick: Callable[[], None] = lambda: None) -> Any:
        """A value's numbers. Evaluation calls `tick` as it goes, which may raise to stop it."""
        snapshot = self.snapshots[number]
        name, module = namer(snapshot), snapshot.module
        id = next((id for line in snapshot.lines for id in line.ids if name(id) == label), None)
        id = None if id is None else snapshot.value_id(id)
        if module is None or id not in module.definitions:
            raise Error("This snapshot gives it no numbers.")
        if self._run and self._run.module is module and id in self._run.values:
            return plain(Statistics.of(self._run.values[id]))
        run, found = measure(module, self.recording, id, self._run, tick)
        self._run = run
        if run is None or (found is None and module is not run.module):
            raise Error("Its loops are too long for the evaluator. Choose an earlier step.")
        if found is None:
            raise Error(str(run.error or "It is not computed on these inputs."))
        return plain(found)
