"""Compile and load the runtime, once in a process. Its object code is also cached on disk."""

from __future__ import annotations

import ctypes
import hashlib
import os
import struct
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np

from passlab.backends.cpu import llvm
from passlab.backends.cpu.runtime import copying, entry, memory, narrow, pool, system
from passlab.backends.cpu.runtime.layout import NUMPY_API
from passlab.backends.cpu.runtime.words import Library

_FOR_PROGRAMS = (pool.parallel, entry.poll, entry.callback, entry.draw_seed, copying.copy_bytes, system.clock)
_FOR_PYTHON = (entry.entry, entry.start_process, memory.release_kept, *memory.NUMPY_ALLOCATOR)
_METH_FASTCALL_WITH_KEYWORDS = 0x80 | 0x2
_DIGEST_BYTES = 32


def write_library() -> Library:
    library = Library()
    for routine in (*_FOR_PROGRAMS, *_FOR_PYTHON):
        library.add(routine)
    narrow.add_conversions(library)
    return library


class Runtime:
    """The loaded runtime. It is never unloaded: results and workers use its code until the process ends."""

    def __init__(self) -> None:
        system.check_supported()
        library = write_library()
        for_programs = [*(routine.name for routine in _FOR_PROGRAMS), *narrow.CONVERSIONS]
        exports = [*for_programs, *(routine.name for routine in _FOR_PYTHON)]
        self._code = llvm.load([_cached_object_code(str(library))], _find(library.imports), exports)
        self.symbols = {name: self._code[name] for name in for_programs}

        self._name = b"compiled"
        method = (_contents(self._name), self._code[entry.entry.name], _METH_FASTCALL_WITH_KEYWORDS, 0)
        self._method = struct.pack("4Q", *method)
        allocator = (self._code[routine.name] for routine in memory.NUMPY_ALLOCATOR)
        self._handler = struct.pack("127sB5Q", b"passlab", 1, 0, *allocator)
        self._capsule_name = b"mem_handler"
        self._capsule = _python(
            "PyCapsule_New", ctypes.py_object, _contents(self._handler), _contents(self._capsule_name), 0
        )
        _python("Py_IncRef", None, id(self))

        self._start_process()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._start_process)

    def _start_process(self) -> None:
        seed = int.from_bytes(os.urandom(8), "little")
        _call(self._code[entry.start_process.name], None, id(self._capsule), seed)

    def release_memory(self) -> None:
        """Give the blocks that are kept for reuse back to the system."""
        _call(self._code[memory.release_kept.name], None)

    def entry_point(self, choices: list[Any]) -> Callable[..., Any]:
        """A builtin function that serves calls from `choices`, as `entry` describes."""
        function: Callable[..., Any] = _python(
            "PyCFunction_NewEx", ctypes.py_object, _contents(self._method), id(choices), 0
        )
        return function


_only_runtime = cache(Runtime)


def runtime() -> Runtime:
    with llvm.LOCK:
        return _only_runtime()


def _contents(data: bytes) -> int:
    return ctypes.cast(ctypes.c_char_p(data), ctypes.c_void_p).value or 0


def _call(address: int, returns: Any, *words: int) -> Any:
    """Call native code with the GIL held."""
    return ctypes.PYFUNCTYPE(returns, *[ctypes.c_uint64] * len(words))(address)(*words)


def _python(name: str, returns: Any, *words: int) -> Any:
    return _call(_address(name), returns, *words)


@cache
def _address(name: str) -> int:
    function = next(getattr(library, name) for library in system.libraries() if hasattr(library, name))
    return ctypes.cast(function, ctypes.c_void_p).value or 0


def _find(names: set[str]) -> dict[str, int]:
    capsule = np._core._multiarray_umath._ARRAY_API  # type: ignore[attr-defined]
    table = _python("PyCapsule_GetPointer", ctypes.POINTER(ctypes.c_uint64), id(capsule), 0)
    return {name: table[NUMPY_API[name]] if name in NUMPY_API else _address(name) for name in names}


def _cached_object_code(text: str) -> bytes:
    """A file holds a checksum and the code. It is named after all that the code depends on."""
    machine = llvm.baseline_machine()
    key = hashlib.sha256(f"{llvm.VERSION} {machine} {text}".encode()).hexdigest()
    path = system.cache_folder() / f"runtime-{key[:32]}.o"
    with suppress(OSError):
        if system.is_private(path):
            stored = path.read_bytes()
            if hashlib.sha256(key.encode() + stored[_DIGEST_BYTES:]).digest() == stored[:_DIGEST_BYTES]:
                return stored[_DIGEST_BYTES:]
    code = llvm.object_code(text, machine, llvm.optimise_fully)
    with suppress(OSError):  # without a cache, each process compiles the runtime for itself
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        draft = path.with_suffix(f".{os.getpid()}-{threading.get_ident()}")
        draft.touch(mode=0o600, exist_ok=False)
        draft.write_bytes(hashlib.sha256(key.encode() + code).digest() + code)
        draft.replace(path)
    return code
