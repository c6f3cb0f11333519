"""How much memory this process may have, and the refusal of work that needs more."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from passlab.core.errors import MemoryLimitError


def check_memory(name: str, **needs: int) -> None:
    """Refuse at once what would otherwise end with the system killing the process."""
    if sum(needs.values()) > (limit := min([memory_limit(), *_address_space()])):
        parts = ", ".join(f"{size / 2**30:,.1f} GiB of {what}" for what, size in needs.items())
        raise MemoryLimitError(f"{name} needs more than the {limit / 2**30:,.1f} GiB of memory that there is: {parts}")


def _address_space() -> Iterator[int]:
    """The bytes that `ulimit -v` allows, if it is set."""
    if sys.platform != "win32":
        import resource

        if (limit := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
            yield limit


@functools.cache
def memory_limit(root: Path = Path("/")) -> int:
    """The bytes of memory that this process could have at most."""
    limits = group_limits(root, "memory", ("memory.limit_in_bytes",), ("memory.max",))
    # Windows does not promise memory that it lacks, so there an allocation fails in good time by itself.
    physical = 2**47 if sys.platform == "win32" else os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min([physical, *(int(limit[0]) for limit in limits)])


def group_limits(
    root: Path, controller: str, old_files: tuple[str, ...], files: tuple[str, ...]
) -> Iterator[list[str]]:
    """The words in these files, for each of Linux's control groups above this process that sets a number."""
    for membership in _words(root / "proc/self/cgroup"):
        controllers, _, group = membership.partition(":")[2].partition(":")
        if controllers and controller not in controllers.split(","):
            continue
        for part in (Path(group.lstrip("/")), *Path(group.lstrip("/")).parents):
            folder = root / "sys/fs/cgroup" / controllers / part
            limit = [word for name in (old_files if controllers else files) for word in _words(folder / name)]
            if limit and limit[0].isdigit():
                yield limit


def _words(path: Path) -> list[str]:
    try:
        return path.read_text(encoding="utf-8").split()
    except OSError:
        return []
