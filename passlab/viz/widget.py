"""The debugger and its views as widgets. The page does the stepping; this side answers its questions."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable
from typing import Any, ClassVar

import anywidget
import traitlets

from passlab.core.errors import Error, explained
from passlab.debugger.recording import Recording
from passlab.viz import assets
from passlab.viz.answers import Answers
from passlab.viz.describe import describe, first_step
from passlab.viz.jobs import Cancelled, Jobs
from passlab.viz.lifetime import end_with_cell
from passlab.viz.packing import pack
from passlab.viz.results import describe_results

TABS = ("diff", "graph", "rewrites", "source", "code", "memory", "timing", "findings", "compare")


class View(anywidget.AnyWidget):
    """A view of a recording. Python can read, set, observe and link its traits.

    `step` is a position in `recording.steps`, or None for the input; a pass's name sets it too. `rewrite` is a
    position in that step's rewrites. `value` is the marked value as the IR's text names it, such as "%3".
    """

    _esm = assets.script("widget.js")
    _css = assets.style()
    defaults: ClassVar[dict[str, Any]] = {}

    step = traitlets.Any(None).tag(sync=True)
    rewrite = traitlets.Int(0, min=0).tag(sync=True)
    value = traitlets.Unicode(None, allow_none=True).tag(sync=True)
    view = traitlets.Enum([*TABS, "edit", "passes", "value"], "diff").tag(sync=True)
    height = traitlets.Int(440, min=60).tag(sync=True)

    _whole = traitlets.Bool(False).tag(sync=True)
    _summary = traitlets.Unicode().tag(sync=True)  # the class of a static summary that this widget replaces
    _data = traitlets.Bytes().tag(sync=True)
    _results = traitlets.Bytes().tag(sync=True)
    _job = traitlets.Dict().tag(sync=True)

    def __init__(self, recording: Recording, **traits: Any) -> None:
        self._jobs: Jobs | None = None
        self._answers: Answers | None = None
        self.shows: object = None
        if not isinstance(recording, Recording):
            raise Error(f"a view shows a Recording, such as pl.debug gives, not {type(recording).__name__}")
        self._answers, self._jobs, self.shows = Answers(recording), Jobs(recording, self._report), recording
        self._known: list[object] | None = None
        self._wanted: object = None
        self._refreshing, self._evaluating = threading.Lock(), threading.Lock()
        traits = {"step": first_step(recording), **self.defaults, **traits}
        traits["step"] = self._position(traits["step"])
        super().__init__(_data=pack(describe(recording)), _results=self._new_results(), **traits)
        self.on_msg(self._hear)
        end_with_cell(self)

    @property
    def recording(self) -> Recording:
        return self._work.recording

    @property
    def variant(self) -> Recording | None:
        """The recording that was compiled when a pass was last switched off, an option changed or the IR edited."""
        found = self._work.own.get("vary")
        return found and found.comparison.right

    def refresh(self) -> None:
        """Show what has been found out about the recording since. This happens by itself after each cell."""
        with self._refreshing:
            if self._jobs and (results := self._new_results()):
                self._results = results

    def close(self) -> None:
        """Also stops any job, and lets go of the recording."""
        if self._jobs:
            self._jobs.cancel()
        self._jobs = self._answers = self._known = self._wanted = self.shows = None
        super().close()

    def __repr__(self) -> str:
        return f"<passlab {type(self).__name__}: it needs a running kernel>"

    @property
    def _work(self) -> Jobs:
        if self._jobs is None:
            raise Error("this widget is closed: the cell that made it has run again")
        return self._jobs

    def _new_results(self) -> bytes | None:
        found = self._work.found()
        if self._known is not None and list(map(id, found.values())) == list(map(id, self._known)):
            return None
        self._known = list(found.values())
        return pack(describe_results(self.recording, found))

    def _position(self, step: Any) -> int | None:
        names = [each.name for each in self.recording.steps]
        if step is None:
            return None
        if isinstance(step, str) and step in names:
            return names.index(step)
        if hasattr(step, "__index__") and -len(names) <= step < len(names):
            return int(step) % len(names)
        raise Error(
            f"there is no step {step!r}: give None, a position below {len(names)}, or one of {', '.join(names)}"
        )

    @traitlets.validate("step")
    def _validate_step(self, proposal: Any) -> int | None:
        return self._position(proposal.value)

    @traitlets.observe("step")
    def _keep_rewrite_in_step(self, _: Any) -> None:
        if self.step is None or self.rewrite >= len(self.recording.steps[self.step].rewrites):
            self.rewrite = 0

    def _report(self, job: dict[str, Any]) -> None:
        if job["status"] != "running":
            self.refresh()
        if self._jobs:
            self._job = job

    def _reply(self, message: dict[str, Any], answer: Callable[[], Any]) -> None:
        try:
            self.send({"id": message["id"]}, [pack(answer())])
        except (Exception, Cancelled) as error:  # the page shows it, and would otherwise wait for ever
            self.send({"id": message["id"], "error": explained(error)})

    def _evaluate(self, answers: Answers, message: dict[str, Any]) -> None:
        """Running a model on the evaluator is slow, so it happens aside, and the next such question stops it."""
        self._wanted = message

        def tick() -> None:
            if self._wanted is not message:
                raise Cancelled("another value was asked for")

        def work() -> None:
            with self._evaluating:
                self._reply(message, functools.partial(answers.answer, *message["question"], tick))

        threading.Thread(target=work, name="passlab value", daemon=True).start()

    def _hear(self, _: Any, message: dict[str, Any], buffers: Any) -> None:
        if self._answers is None:
            return
        if "question" in message and message["question"][0] == "value":
            self._evaluate(self._answers, message)
        elif "question" in message:
            self._reply(message, functools.partial(self._answers.answer, *message["question"]))
        elif "job" in message:
            self._work.start(message["job"], message["settings"])
        elif "cancel" in message:
            self._work.cancel()


class Debugger(View):
    """All of the views in one. `view` is the chosen tab."""

    defaults: ClassVar = {"_whole": True, "height": 640}


class PassesView(View):
    """The list of passes."""

    defaults: ClassVar = {"view": "passes"}


class DiffView(View):
    """The IR before and after a step."""

    defaults: ClassVar = {"view": "diff"}


class GraphView(View):
    """The graph at a step, with what the step added and removed."""

    defaults: ClassVar = {"view": "graph"}


class RewritesView(View):
    """A step's rewrites and declines, each beside its rule's source."""

    defaults: ClassVar = {"view": "rewrites"}


class SourceView(View):
    """The user's code, with the values that each line has become."""

    defaults: ClassVar = {"view": "source"}


class CodeView(View):
    """The back end's code for each kernel."""

    defaults: ClassVar = {"view": "code"}


class MemoryView(View):
    """The buffers' lifetimes over their offsets in the arena."""

    defaults: ClassVar = {"view": "memory"}


class TimingView(View):
    """The charts of a benchmark."""

    defaults: ClassVar = {"view": "timing"}


class FindingsView(View):
    """What check, blame and reduce have found."""

    defaults: ClassVar = {"view": "findings"}


class ValueView(View):
    """The marked value's origin, history and numbers."""

    defaults: ClassVar = {"view": "value", "height": 110}


def link(*views: View) -> None:
    """Keep views of one recording at the same step and rewrite, with the same value marked."""
    for view in views[1:]:
        for trait in ("step", "rewrite", "value"):
            traitlets.link((views[0], trait), (view, trait))
