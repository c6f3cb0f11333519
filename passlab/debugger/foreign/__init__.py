"""Recordings of other compilers: XLA's passes, LLVM's and numba's. docs/other-compilers.md describes them."""

from __future__ import annotations

import inspect
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from passlab.core.errors import Error

if TYPE_CHECKING:
    from passlab.debugger.recording import Recording


def recorder_of(source: Any) -> Callable[..., Recording] | None:
    """What records this source, if it is another compiler's. Whoever has such an object has imported its library."""
    if isinstance(source, str | os.PathLike):
        if os.path.isdir(source):
            from passlab.debugger.foreign.xla import open_dump

            return open_dump
        is_llvm = os.fsdecode(source).lower().endswith(".ll")
    else:
        is_llvm = _is_instance(source, "passlab.backends.cpu.build", "Kernel")
    if is_llvm:
        from passlab.debugger.foreign.llvm import record_llvm

        return record_llvm
    if _is_instance(source, "numba.core.registry", "CPUDispatcher"):
        from passlab.debugger.foreign.numba import record_numba

        return record_numba
    if _is_instance(source, "jax.stages", "Wrapped") and not hasattr(source, "passlab_given"):
        from passlab.debugger.foreign.jax import record_jax

        return record_jax
    return None


def record_with(
    recorder: Callable[..., Recording], source: Any, args: Sequence[Any], options: Mapping[str, Any]
) -> Recording:
    signature = inspect.signature(recorder)
    try:
        signature.bind(source, *args, **options)
    except TypeError as error:
        known = [f"{name}=" for name, each in signature.parameters.items() if each.kind is each.KEYWORD_ONLY]
        raise Error(f"cannot record {source}: {error}. Its options are: {', '.join(known) or 'none'}") from None
    return recorder(source, *args, **options)


def _is_instance(source: Any, module: str, kind: str) -> bool:
    return isinstance(source, getattr(sys.modules.get(module), kind, ()))
