"""A time limit on Python code that may never return, on any thread."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from passlab.core.errors import LimitError

REPEAT_SECONDS = 0.2  # in case the code catches the first interruption


class _Overdue(BaseException):
    """Not an `Exception`, so that the code's own handlers let it through."""


@contextmanager
def time_limit(seconds: float | None, what: str) -> Iterator[None]:
    """Raise a `LimitError` in the block once it has run this long. A call into C is not cut short."""
    if seconds is None:
        yield
        return
    thread, done, lock = ctypes.c_ulong(threading.get_ident()), threading.Event(), threading.Lock()

    def watch(wait: float) -> None:
        while not done.wait(wait):
            with lock:
                if not done.is_set():
                    ctypes.pythonapi.PyThreadState_SetAsyncExc(thread, ctypes.py_object(_Overdue))
            wait = REPEAT_SECONDS

    threading.Thread(target=watch, args=(min(seconds, threading.TIMEOUT_MAX),), daemon=True).start()
    try:
        try:
            yield
        finally:
            with lock:
                done.set()
    except _Overdue:
        done.set()
        raise LimitError(f"{what} ran for more than {seconds:g} seconds, so it seems endless") from None
