"""A pause of Python's cycle collector."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def without_collection() -> Iterator[None]:
    """For a block or a decorated function that makes a million small objects, and few cycles.

    Each search for cycles visits every live object in the process, so searching meanwhile can double the time.
    """
    if not gc.isenabled():
        yield
        return
    try:
        gc.disable()
        yield
    finally:
        gc.enable()


def collect_young() -> None:
    """Do now the search that would follow the pause. It is for a thread that is about to wait anyway."""
    gc.collect(1 if gc.get_count()[1] >= gc.get_threshold()[1] else 0)
