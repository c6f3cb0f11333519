"""Progress of long work. A caller may give a callback, which can cancel the work by raising."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

Progress = Callable[[int, int, str], None]  # what is done, out of how much, and what comes next

QUIET_SECONDS = 2.0  # work that ends sooner shows nothing
REDRAW_SECONDS = 0.25


def silent(done: int, total: int, label: str) -> None:
    """Show nothing."""


@contextmanager
def shown(progress: Progress | None, title: str) -> Iterator[Progress]:
    """The caller's callback, or else one that keeps a line up to date on a terminal or in a notebook."""
    if progress or not (sys.stderr.isatty() or "ipykernel" in sys.modules):
        yield progress or silent
        return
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
