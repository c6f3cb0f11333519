"""Run native code in a child process, so that a crash or an endless loop there costs no notebook."""

from __future__ import annotations

import faulthandler
import multiprocessing
import signal
import time
import warnings
from collections.abc import Callable
from typing import Any, TypeVar

from passlab.core.errors import Error
from passlab.debugger.progress import Progress, silent

T = TypeVar("T")

NATIVE_SECONDS = 120  # to compile and run a program
POLL_SECONDS = 0.2


class ChildError(Error):
    """The child process died, or ran out of time."""


def isolated(work: Callable[..., T], *args: Any, seconds: float, progress: Progress = silent) -> T:
    """`work(*args)`, with its result or its exception brought back.

    A forked child has the notebook's rules, callbacks and weights without a copy. Where the system cannot fork,
    the arguments must pickle.
    """
    context: Any = multiprocessing.get_context("fork" if "fork" in multiprocessing.get_all_start_methods() else "spawn")
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(target=_serve, args=(sender, work, args), daemon=True)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message=".*fork.*")  # the child uses none of the parent's threads
        child.start()
    sender.close()
    start = time.monotonic()
    try:
        while not receiver.poll(POLL_SECONDS):
            progress(int(time.monotonic() - start), int(seconds), "running native code")
            if time.monotonic() - start > seconds:
                raise ChildError(f"did not end in {seconds:.0f} seconds")
        result, error = receiver.recv()
    except EOFError:
        child.join()
        cause = signal.Signals(-child.exitcode).name if child.exitcode < 0 else f"exit code {child.exitcode}"
        raise ChildError(f"crashed with {cause}") from None
    finally:
        child.kill()
        child.join()
        receiver.close()
    if error:
        raise error
    answer: T = result
    return answer


def _serve(sender: Any, work: Callable[..., Any], args: tuple[Any, ...]) -> None:
    faulthandler.disable()  # the parent reports a crash
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # and it handles an interrupt
    try:
        answer = work(*args), None
    except IndexError as error:
        answer = None, IndexError(str(error))
    except Exception as error:
        answer = None, Error(f"{type(error).__name__}: {error}")
    sender.send(answer)
