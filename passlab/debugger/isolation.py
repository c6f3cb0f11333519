"""Run native code in a child process, so that a crash or an endless loop there costs no notebook."""

from __future__ import annotations

import faulthandler
import functools
import multiprocessing
import os
import pickle
import signal
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from passlab.core.errors import Error, UnsupportedError, explained
from passlab.debugger.progress import Progress, silent

T = TypeVar("T")

NATIVE_SECONDS = 120  # to compile and run a program
POLL_SECONDS = 0.2

_ALREADY_ISOLATED = ContextVar("already_isolated", default=False)


class ChildError(Error):
    """The child process died, or ran out of time."""


@contextmanager
def already_isolated() -> Iterator[None]:
    """For a worker whose crash or hang its parent reports: the work then runs in place, which saves a fork."""
    token = _ALREADY_ISOLATED.set(True)
    try:
        yield
    finally:
        _ALREADY_ISOLATED.reset(token)


def isolated(work: Callable[..., T], *args: Any, seconds: float, progress: Progress = silent) -> T:
    """`work(*args)`, with its result or its exception brought back.

    A forked child has the notebook's rules, callbacks and weights without a copy. Where the system cannot fork,
    the arguments must pickle.
    """
    if _ALREADY_ISOLATED.get():
        return work(*args)
    receiver, sender = multiprocessing.Pipe(duplex=False)
    with receiver:
        with sender:
            stop = (_fork if hasattr(os, "fork") else _spawn)(functools.partial(_serve, sender, work, args))
        try:
            answer = _awaited(receiver, seconds, progress)
        finally:
            code = stop()
    if answer is None:
        raise ChildError(f"crashed with {signal.Signals(-code).name if code < 0 else f'exit code {code}'}")
    result: T = answer[0]
    if answer[1]:
        raise answer[1]
    return result


def _awaited(receiver: Any, seconds: float, progress: Progress) -> Any:
    """What the child sent, or None if it died first."""
    start = time.monotonic()
    while not receiver.poll(POLL_SECONDS):
        progress(int(time.monotonic() - start), int(seconds), "running native code")
        if time.monotonic() - start > seconds:
            raise ChildError(f"did not end in {seconds:.0f} seconds")
    try:
        return receiver.recv()
    except EOFError:
        return None


def _fork(serve: Callable[[], None]) -> Callable[[], int]:
    """Start a child, and give the function that ends it and says its exit code.

    `multiprocessing` would refuse inside a worker of one of its own pools.
    """
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message=".*fork.*")  # the child uses none of the parent's threads
        pid = os.fork()
    if pid == 0:
        try:
            serve()
        finally:
            os._exit(0)

    def stop() -> int:
        os.kill(pid, signal.SIGKILL)
        return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])

    return stop


def _spawn(serve: Callable[[], None]) -> Callable[[], int]:
    child = multiprocessing.get_context("spawn").Process(target=serve, daemon=True)
    try:
        child.start()
    except (AttributeError, TypeError, pickle.PicklingError) as error:
        raise UnsupportedError(
            f"this system cannot fork, and the program cannot go to a new process: {error}"
        ) from None

    def stop() -> int:
        child.kill()
        child.join()
        return child.exitcode or 0

    return stop


def _serve(sender: Any, work: Callable[..., Any], args: tuple[Any, ...]) -> None:
    faulthandler.disable()  # the parent reports a crash
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # and it handles an interrupt
    try:
        sender.send((work(*args), None))
    except (Error, IndexError) as error:
        sender.send((None, type(error)(str(error))))
    except Exception as error:
        sender.send((None, Error(explained(error))))
