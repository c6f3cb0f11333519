"""The long work behind the debugger's buttons. It runs in a thread, so the kernel can still hear "cancel"."""

from __future__ import annotations

import ast
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from passlab.core.errors import Error
from passlab.debugger.recording import Recording
from passlab.viz.answers import explained
from passlab.viz.results import Reduction, Variant, tone

NAMES = ("check", "blame", "reduce", "benchmark", "vary")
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
        if name in NAMES and self._busy.acquire(blocking=False):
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
        last["name"] = self._name
        self._busy.release()
        self.report(last)

    def _progress(self, done: int, total: int, label: str) -> None:
        if self._cancelled.is_set():
            raise Cancelled
        if time.monotonic() > self._reported + _REPORT_SECONDS:
            self._reported = time.monotonic()
            message = "Compiling again" if self._name == "vary" else f"{self._name.capitalize()}: {label}"
            self.report({"name": self._name, "status": "running", "message": message, "done": done, "total": total})

    def check(self, edges: bool = False) -> tuple[str, str]:
        checked = self.recording.check(edges, progress=self._progress)
        return checked.headline(), tone(checked)

    def blame(self, edges: bool = False) -> tuple[str, str]:
        blamed = self.recording.blame(edges, progress=self._progress)
        return (blamed.headline(), "bad") if blamed else ("No step is wrong.", "good")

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
        title = ", ".join(changes) or "unchanged"
        other = self.recording.rerun(pipeline.without(*without))
        self._progress(1, 1, "comparing")
        self.own["vary"] = Variant(title, other)
        return f"Compiled again, {title}.", "plain"


def _literal(option: str, text: str) -> Any:
    try:
        return ast.literal_eval(text.strip())
    except (ValueError, SyntaxError, TypeError):
        raise Error(f"{option} must be a Python literal, such as 8, True or 'text', not {text!r}") from None
