"""The long work behind the debugger's buttons. It runs in a thread, so the kernel can still hear "cancel"."""

from __future__ import annotations

import ast
import contextlib
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from passlab.core.errors import Error, explained
from passlab.debugger.recording import Recording
from passlab.debugger.report import Report
from passlab.viz.naming import with_cells_named
from passlab.viz.results import NOTHING_FOUND, Reduction, Variant, tone

TITLES = {
    "check": "Checking",
    "blame": "Blaming",
    "reduce": "Reducing",
    "first_nan": "Looking for the first NaN",
    "benchmark": "Timing",
    "slowdown": "Looking for a costly rewrite",
    "vary": "Compiling again",
    "resume": "Compiling the edited IR",
}
_REPORT_SECONDS = 0.15


class Cancelled(BaseException):
    """Like an interrupt, it passes the handlers that turn an exception into a verdict."""


class Jobs:
    """Runs one job at a time on a recording, and tells `report` how it goes."""

    def __init__(self, recording: Recording, report: Callable[[dict[str, Any]], None]) -> None:
        self.recording, self.report = recording, report
        self.own: dict[str, Any] = {}  # the results that the recording does not keep itself
        self._busy, self._cancelled = threading.Lock(), threading.Event()
        self._name, self._reported = "", 0.0

    def found(self) -> dict[str, Any]:
        return {**self.recording.results, **self.own}

    def start(self, name: str, settings: Mapping[str, Any]) -> None:
        if name in TITLES and self._busy.acquire(blocking=False):
            self._name, self._reported = name, 0.0
            self._cancelled.clear()
            threading.Thread(target=self._run, args=(settings,), name=f"passlab {name}", daemon=True).start()

    def cancel(self) -> None:
        self._cancelled.set()

    def _run(self, settings: Mapping[str, Any]) -> None:
        try:
            self._progress(0, 0, "starting")
            message, mood = getattr(self, self._name)(**settings)
            last = {"status": "done", "message": message, "tone": mood}
        except Cancelled:
            last = {"status": "cancelled", "message": "Cancelled."}
        except Exception as error:
            last = {"status": "failed", "message": explained(error), "tone": "bad"}
        last.update(name=self._name, message=with_cells_named(last["message"]))
        self._busy.release()
        self.report(last)

    def _progress(self, done: int, total: int, label: str) -> None:
        if self._cancelled.is_set():
            raise Cancelled
        if time.monotonic() > self._reported + _REPORT_SECONDS:
            self._reported = time.monotonic()
            message = f"{TITLES[self._name]}: {label}"
            self.report({"name": self._name, "status": "running", "message": message, "done": done, "total": total})

    def check(self, edges: bool = False) -> tuple[str, str]:
        checked = self.recording.check(edges, progress=self._progress)
        return checked.headline(), tone(checked)

    def blame(self, edges: bool = False) -> tuple[str, str]:
        return self._culprit(self.recording.blame(edges, progress=self._progress))

    def first_nan(self) -> tuple[str, str]:
        return self._culprit(self.recording.first_nan())

    def slowdown(self) -> tuple[str, str]:
        return self._culprit(self.recording.results["benchmark"].blame(progress=self._progress))

    def _culprit(self, found: Report | None) -> tuple[str, str]:
        return (NOTHING_FOUND[self._name], "good") if found is None else (found.headline(), "bad")

    def reduce(self, edges: bool = False) -> tuple[str, str]:
        smaller = self.recording.reduce(edges, progress=self._progress)
        self.own["reduce"] = Reduction(self.recording, smaller, smaller.to_test(progress=self._progress))
        return self.own["reduce"].title, "plain"

    def benchmark(self, edges: bool = False) -> tuple[str, str]:
        return self.recording.benchmark(progress=self._progress).headline(), "plain"

    def vary(self, without: Sequence[str], options: Mapping[str, Mapping[str, str]]) -> tuple[str, str]:
        pipeline = self.recording.live_pipeline("changing a pass")
        changes = [f"without {name}" for name in without]
        for name, texts in options.items():
            pipeline = pipeline.configure(name, **{option: _literal(option, text) for option, text in texts.items()})
            changes += [f"{name} with {option}={text}" for option, text in texts.items()]
        other = self.recording.rerun(pipeline.without(*without))
        return self._compare(", ".join(changes) or "the same passes", other)

    def resume(self, step: int, text: str) -> tuple[str, str]:
        return self._compare(f"edited after {self.recording.steps[step].name}", self.recording.resume(step, text))

    def _compare(self, title: str, other: Recording) -> tuple[str, str]:
        comparison = self.recording.compare(other)
        self._progress(1, 2, "timing both")
        with contextlib.suppress(Error, IndexError):  # programs that do not run can still be read side by side
            comparison.timings  # noqa: B018
        self._progress(2, 2, "comparing")
        self.own["vary"] = Variant(title, comparison)
        failed = next((step for step in other.steps if step.error), None)
        return (failed.headline(), "bad") if failed else (comparison.headline(), "plain")


def _literal(option: str, text: str) -> Any:
    try:
        return ast.literal_eval(text.strip())
    except (ValueError, SyntaxError, TypeError):
        raise Error(f"{option} must be a Python literal, such as 8, True or 'text', not {text!r}") from None
