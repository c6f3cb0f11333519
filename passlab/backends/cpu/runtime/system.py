"""All that depends on the operating system or the processor: cores, clocks, the floating-point mode.

Threads and locks themselves come from CPython's portable `PyThread_*` functions.
"""

from __future__ import annotations

import ctypes
import functools
import math
import os
import platform
import sys
from pathlib import Path

from passlab.backends.cpu.runtime.words import Function, Word, define
from passlab.core.errors import UnsupportedError
from passlab.core.memory import group_limits

WINDOWS, MACOS, LINUX = (sys.platform == name for name in ("win32", "darwin", "linux"))
ARM = platform.machine().lower() in ("aarch64", "arm64")
X86 = platform.machine().lower() in ("x86_64", "amd64")

HUGE_PAGE = 2 << 20
_MADV_HUGEPAGE = 14
_CLOCK_MONOTONIC = 6 if MACOS else 1
_MXCSR_MASK_ALL_EXCEPTIONS, _MXCSR_FLUSH, _MXCSR_STATUS = 0x1F80, 0x8040, 0x3F
_FPCR_FLUSH = 1 << 24

# The bits of the control word that only record what happened, and change no result.
_STATUS_BITS = 0 if ARM else _MXCSR_STATUS


def check_supported() -> None:
    if not (ARM or X86) or sys.maxsize < 2**32:
        raise UnsupportedError(f"passlab runs code on 64-bit x86 and Arm, and this is {platform.machine()}")
    # The runtime reads objects' fields, and guards its memory pool with the GIL.
    if sys.implementation.name != "cpython" or object.__basicsize__ != 16:
        raise UnsupportedError("passlab needs the standard build of CPython, with the GIL")


def available_cores() -> int:
    """How many threads can run at once, given this process's affinity and CPU quota."""
    affinity = getattr(os, "sched_getaffinity", None)
    cores = len(affinity(0)) if affinity else os.cpu_count() or 1
    return min([cores, *cpu_quotas(Path("/"))])


@functools.cache
def cpu_quotas(root: Path) -> list[int]:
    """The limits, in cores, of this process's control groups and their ancestors."""
    limits = group_limits(root, "cpu", ("cpu.cfs_quota_us", "cpu.cfs_period_us"), ("cpu.max",))
    return [math.ceil(int(limit[0]) / int(limit[1])) for limit in limits if len(limit) == 2]


def cache_folder() -> Path:
    """Where this user's cached files go."""
    if chosen := os.environ.get("PASSLAB_CACHE"):
        return Path(chosen)
    default = os.path.expanduser("~/Library/Caches" if MACOS else "~/.cache")
    return Path(os.environ.get("LOCALAPPDATA" if WINDOWS else "XDG_CACHE_HOME") or default) / "passlab"


def is_private(path: Path) -> bool:
    """Whether nobody but this user can have written the file."""
    status = path.stat()
    return WINDOWS or (status.st_uid == os.getuid() and not status.st_mode & 0o022)


def libraries() -> list[ctypes.CDLL]:
    """Where the runtime's imports are found."""
    return [ctypes.pythonapi, *map(ctypes.CDLL, ("kernel32", "ucrtbase") if WINDOWS else (None,))]


def float_mode(flush_denormals: bool) -> int:
    """The control word for rounding to nearest with no traps."""
    if ARM:
        return _FPCR_FLUSH if flush_denormals else 0
    return _MXCSR_MASK_ALL_EXCEPTIONS | (_MXCSR_FLUSH if flush_denormals else 0)


def get_float_mode(f: Function) -> Word:
    if ARM:
        return f.emit("call i64 @llvm.aarch64.get.fpcr()")
    word = f.stack(4)
    f.line(f"call void @llvm.x86.sse.stmxcsr({word.pointer()})")
    return word.load32(0)


def set_float_mode(f: Function, mode: Word) -> None:
    if ARM:
        f.line(f"call void @llvm.aarch64.set.fpcr(i64 {mode})")
        return
    word = f.stack(4)
    word.store32(0, mode)
    f.line(f"call void @llvm.x86.sse.ldmxcsr({word.pointer()})")


def use_float_mode(f: Function, mode: Word) -> Word:
    """Switch this thread to `mode`, and give the control word that it had."""
    old = get_float_mode(f)
    with f.when((old ^ mode) & ~_STATUS_BITS):  # writing the word is slow, and seldom needed
        set_float_mode(f, mode)
    return old


def restore_float_mode(f: Function, old: Word) -> None:
    with f.when(get_float_mode(f) != old):
        set_float_mode(f, old)


def pause(f: Function) -> None:
    """Tell the core that this is a spin loop."""
    f.line("call void @llvm.aarch64.isb(i32 15)" if ARM else "call void @llvm.x86.sse2.pause()")


def yield_core(f: Function) -> None:
    f.call("SwitchToThread" if WINDOWS else "sched_yield")


def ask_for_huge_pages(f: Function, start: Word, size: Word) -> None:
    if LINUX:
        f.call("madvise", start, size, _MADV_HUGEPAGE)


@define
def clock(f: Function) -> None:
    """Nanoseconds since some fixed moment."""
    pair = f.stack(16)
    if WINDOWS:
        f.call("QueryPerformanceCounter", pair)
        f.call("QueryPerformanceFrequency", pair + 8)
        seconds = pair[0] // pair[8]
        f.give(seconds * 10**9 + (pair[0] - seconds * pair[8]) * 10**9 // pair[8])
    else:
        f.call("clock_gettime", _CLOCK_MONOTONIC, pair)
        f.give(pair[0] * 10**9 + pair[8])
