"""The contract between a kernel's LLVM text and the runtime that calls it.

A kernel is one function, with one pointer for each buffer of its launch, in order:

    define void @kernel(ptr %context, ptr %shared, ptr %scratch, ptr %b0, ptr %b1, ...)

`%shared` is memory that all its tasks see (packed operands, partial sums), and `%scratch` belongs to
the calling thread. Both are aligned to 64 bytes and hold rubbish on entry. A buffer is contiguous and
aligned only to its element. To use threads, a kernel outlines a task and hands it to the pool:

    define void @kernel(ptr %closure, i64 %index, ptr %scratch)

Each index in `range(count)` runs once, on some thread, with that thread's scratch memory. The closure
is whatever the kernel likes, usually an `alloca` of pointers. A task does not start tasks itself.
Its text is apart, so that another thread can compile it, and the kernel knows it as `@kernel.NAME`.

Every global name that a kernel defines begins with `@kernel`. The runtime swaps that prefix for a
digest of the text, so equal kernels are compiled once and many kernels share one LLVM module.
"""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum

ALIGNMENT = 64
WORK_BETWEEN_POLLS = 1 << 20  # a poll reads the clock, which costs as much as a tiny kernel
KERNEL_PREFIX = "@kernel"
KERNEL_PARAMETERS = "ptr %context, ptr %shared, ptr %scratch"
TASK_PARAMETERS = "ptr %closure, i64 %index, ptr %scratch"
PROGRAM_PARAMETERS = "ptr %context, ptr noalias %pointers, ptr noalias %constants, ptr noalias %workspace"


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


class Context(IntEnum):
    """Byte offsets in the context of one call. Every field is 8 bytes wide."""

    ERROR = 0  # a `Failure`, or 0
    SITE = 8  # the number of the step that failed, for the error's source line
    SEED = 16  # random bits, new for each call
    THREADS = 24  # how many threads may take tasks
    SCRATCH = 32  # the calling thread's scratch; the workers' follow it
    SCRATCH_STRIDE = 40
    FLOAT_MODE = 48  # the floating-point control word that every thread uses
    THREAD_STATE = 56  # the caller's Python thread state while the GIL is released
    NEXT_POLL = 64  # the clock reading at which to look for Ctrl-C again
    CALLBACK = 72  # the Python object that serves callbacks
    CALLER_FLOAT_MODE = 80
    SIZE = 128


class Failure(IntEnum):
    """Why a call stopped early."""

    INDEX = 1  # a checked gather or scatter met an index out of range
    PYTHON = 2  # a Python exception is pending: Ctrl-C, or one from a callback


@dataclass(frozen=True, slots=True)
class KernelCode:
    """One kernel's LLVM text, and what it needs from the runtime."""

    text: str  # definitions only: no triple, data layout, `declare`, `#0` or `!0`
    declarations: frozenset[str] = frozenset()  # whole `declare` lines, spelled alike in all kernels
    scratch_bytes: int = 0  # for each thread
    shared_bytes: int = 0
    can_fail: bool = False  # it may set the error code, or polls
    work: int = 0  # roughly how many scalar operations it does; tiny programs keep the GIL
    tasks: tuple[tuple[str, KernelCode], ...] = ()  # by name


PARALLEL_DECLARATION = "declare void @passlab_parallel(ptr, ptr, ptr, i64)"
POLL_DECLARATION = "declare i1 @passlab_poll(ptr, ptr)"


def parallel(task: str, closure: str, count: int | str) -> str:
    """The instruction that runs `task` for each index below `count`, and returns when all are done.

    Thread t starts on the t-th contiguous share of the indices, so number the tasks in memory order.
    """
    return f"call void @passlab_parallel(ptr %context, ptr {task}, ptr {closure}, i64 {count})"


def fail() -> str:
    """The instruction that reports a bad index, from any thread. It leaves a pending Python exception in place."""
    return f"atomicrmw umax ptr %context, i64 {Failure.INDEX.value} monotonic"


def poll(scratch: str = "%scratch") -> str:
    """An `i1` expression, true when the call must stop. The thread's scratch tells whether it is the caller's."""
    return f"call i1 @passlab_poll(ptr %context, ptr {scratch})"
