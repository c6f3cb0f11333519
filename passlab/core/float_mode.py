"""Python and NumPy compute in the calling thread's floating-point mode, which any library may have changed.

Tracing, folding and the evaluator must not depend on it. Compiled code sets its own mode.
"""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_ENVIRONMENT_BYTES = 256  # more than any system's `fenv_t`
_ONE, _NUDGE, _SMALLEST_NORMAL = 1.0, 2.0**-60, sys.float_info.min  # in variables, so that Python folds nothing


def is_standard() -> bool:
    """Whether this thread rounds to nearest and keeps denormals."""
    return _ONE + _NUDGE == _ONE - _NUDGE and _SMALLEST_NORMAL / 2 * 2 == _SMALLEST_NORMAL


@contextmanager
def standard_floats() -> Iterator[None]:
    """Round to nearest and keep denormals, in a block or a decorated function. The old mode comes back after it."""
    if is_standard():
        yield
        return
    c = ctypes.CDLL("ucrtbase" if sys.platform == "win32" else None)
    saved = ctypes.create_string_buffer(_ENVIRONMENT_BYTES)
    c.fegetenv(saved)
    try:
        c.fesetenv(_default_environment(c))
        yield
    finally:
        c.fesetenv(saved)


def _default_environment(c: ctypes.CDLL) -> object:
    """C's `FE_DFL_ENV`, which is a macro."""
    if sys.platform == "darwin":
        return ctypes.byref(ctypes.c_char.in_dll(c, "_FE_DFL_ENV"))
    if sys.platform == "win32":
        return ctypes.byref((ctypes.c_ulong * 2)(0x3F00003F, 0))  # every exception masked, and no flag raised
    return ctypes.c_void_p(-1)
