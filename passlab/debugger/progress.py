"""Progress of long work. A caller may give a callback, which can cancel the work by raising."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext

Progress = Callable[[int, int, str], None]  # what is done, out of how much, and what comes next

QUIET_SECONDS = 2.0  # work that ends sooner shows nothing
REDRAW_SECONDS = 0.25


def silent(done: int, total: int, label: str) -> None:
    """Show nothing."""


class _Cancelled(BaseException):
    """Carries a callback's exception past the code that turns a program's own failures into verdicts."""


@contextmanager
def shown(progress: Progress | None, title: str) -> Iterator[Progress]:
    """The caller's callback, or else one that keeps a line up to date on a terminal or in a notebook."""
    is_watched = sys.stderr.isatty() or "ipykernel" in sys.modules
    with _relayed(progress) if progress else _status_line(title) if is_watched else nullcontext(silent) as report:
        yield report


@contextmanager
def _relayed(progress: Progress) -> Iterator[Progress]:
    def relay(done: int, total: int, label: str) -> None:
        try:
            progress(done, total, label)
        except Exception as error:
            raise _Cancelled(relay, error) from None

    try:
        yield relay
    except _Cancelled as cancelled:
        source, error = cancelled.args
        raise (error if source is relay else cancelled) from None


@contextmanager
def _status_line(title: str) -> Iterator[Progress]:
    due, width = time.monotonic() + QUIET_SECONDS, 0

    def draw(done: int, total: int, label: str) -> None:
        nonlocal due, width
        if time.monotonic() >= due:
            line = f"{title}: {done}/{total} {label}"
            print("\r" + line.ljust(width), end="", file=sys.stderr, flush=True)
            due, width = time.monotonic() + REDRAW_SECONDS, len(line)

    try:
        yield draw
    finally:
        if width:
            print("\r" + " " * width + "\r", end="", file=sys.stderr, flush=True)
