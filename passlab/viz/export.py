"""The debugger as one page that works offline: the widget's own code, and stored answers in place of a kernel."""

from __future__ import annotations

import base64
import contextlib
import hashlib
import os
import time
import zlib
from collections.abc import Callable, Iterator
from html import escape
from pathlib import Path
from string import Template
from typing import Any

from passlab.core.errors import explained
from passlab.debugger.recording import Recording
from passlab.debugger.writing import writing
from passlab.viz import assets
from passlab.viz.answers import EFFECTS_A_PAGE, TOPICS, Answers
from passlab.viz.describe import describe, first_step, snapshots
from passlab.viz.naming import namer
from passlab.viz.packing import pack, to_json
from passlab.viz.results import describe_results
from passlab.viz.static import report_html

DETAIL_SECONDS = 15.0
DETAIL_BYTES = 6_000_000  # packed; base64 adds a third

Question = tuple[Any, ...]


def write_html(recording: Recording, path: str | os.PathLike[str], seconds: float = DETAIL_SECONDS) -> Path:
    """Every step, diff, graph and result is stored. Details are added for `seconds`, or until `DETAIL_BYTES`."""
    with writing(path) as file:  # first, so that a bad path is refused at once
        file.write(_page(recording, time.monotonic() + seconds).encode(errors="xmlcharrefreplace"))
    return Path(path)


def _page(recording: Recording, deadline: float) -> str:
    script = assets.script("page.js")
    return Template(assets.read("templates/page.html")).substitute(
        title=escape(recording.name),
        summary=report_html(recording),
        style=assets.style(),
        script=script,
        script_hash=f"sha256-{_base64(hashlib.sha256(script.encode()).digest())}",
        data=to_json({name: _base64(part) for name, part in _parts(recording, deadline).items()}),
    )


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _parts(recording: Recording, deadline: float) -> dict[str, bytes]:
    results = describe_results(recording, recording.results)
    start = pack({"recording": describe(recording), "results": results, "step": first_step(recording)})
    store = _Store(Answers(recording))

    def tick() -> None:
        if time.monotonic() > deadline or len(start) + store.size > DETAIL_BYTES:
            raise _Full

    for question in _essentials(store.answers):
        store.add(question)
    with contextlib.suppress(_Full):
        for question in _details(store.answers):
            tick()
            store.add(question, *[tick] * (question[0] == "value"))
    return {"start": start, **store.packed()}


class _Full(BaseException):
    """The time or the room for details has run out."""


class _Store:
    """Answers by topic, each topic a JSON list of [arguments, entry] pairs that is gzipped as it grows."""

    def __init__(self, answers: Answers) -> None:
        self.answers, self.size = answers, 0
        self._asked: set[Question] = set()
        self._packers = {topic: zlib.compressobj(wbits=31) for topic in TOPICS}
        self._parts = {topic: [packer.compress(b"[[]")] for topic, packer in self._packers.items()}

    def add(self, question: Question, *hooks: Callable[[], None]) -> None:
        if question in self._asked:
            return
        self._asked.add(question)
        topic, *arguments = question
        try:
            entry: dict[str, Any] = {"answer": self.answers.answer(*question, *hooks)}
        except Exception as error:  # a back end that fails is just what someone may want to share
            entry = {"error": explained(error)}
        self._parts[topic].append(self._packers[topic].compress(f",{to_json([arguments, entry])}".encode()))
        self.size += len(self._parts[topic][-1])
        if topic == "graph":
            for section in entry.get("answer", ()):
                self.add(("layout", section["layout"]))

    def packed(self) -> dict[str, bytes]:
        return {
            topic: b"".join([*self._parts[topic], each.compress(b"]"), each.flush()])
            for topic, each in self._packers.items()
        }


def _pairs(recording: Recording) -> list[tuple[int, int]]:
    """The snapshots that the graph view may draw together."""
    numbers = snapshots(recording)
    steps = [(numbers[step.old], numbers[step.new]) for step in recording.steps]
    return sorted({*steps, *((number, number) for number in numbers.values())})


def _essentials(answers: Answers) -> Iterator[Question]:
    yield from (("kernels",), ("memory",))
    yield from (("graph", *pair, None) for pair in _pairs(answers.recording))
    for position, step in enumerate(answers.recording.steps):
        yield from (("rule", position, event.rule) for events in (step.rewrites, step.declines) for event in events)
        if step.rewrites:
            yield "effects", position, 0


def _details(answers: Answers) -> Iterator[Question]:
    """The most useful first."""
    recording = answers.recording
    for position, step in enumerate(recording.steps):
        yield from (("effects", position, page) for page in range(-(-len(step.rewrites) // EFFECTS_A_PAGE)))
    with contextlib.suppress(Exception):  # the page has the reason, as its answer to "kernels"
        yield from (("listings", position) for position in range(len(answers.kernels())))
    yield from _values(answers, 0)
    for pair in _pairs(recording):
        yield from (("graph", *pair, key) for key in answers.picture(*pair).closed)
    for number, snapshot in enumerate(answers.snapshots):
        if snapshot.level != "buffer":  # explicit loops are slow on the evaluator
            yield from _values(answers, number)


def _values(answers: Answers, number: int) -> Iterator[Question]:
    snapshot = answers.snapshots[number]
    outermost = (id for vertex in snapshot.vertices if vertex.parent is None for id in vertex.ids)
    return (("value", number, label) for label in map(namer(snapshot), outermost))
