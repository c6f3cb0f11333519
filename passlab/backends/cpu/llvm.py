"""LLVM text to assembly, to object code, and into memory."""

from __future__ import annotations

import ctypes
import itertools
import os
import sys
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from queue import SimpleQueue
from typing import Any, NamedTuple, Self

import llvmlite.binding as binding
from llvmlite.binding import ffi

from passlab.core.errors import Error

VERSION = binding.llvm_version_info
# A linker never forgets a library's name, so each serves only this many and dies with the last of them.
LIBRARIES_PER_LINKER = 32

LOCK = threading.RLock()
if hasattr(os, "register_at_fork"):  # a child must not inherit LLVM in the middle of another thread's work
    os.register_at_fork(before=LOCK.acquire, after_in_parent=LOCK.release, after_in_child=LOCK.release)

Optimiser = Callable[[Any], Any]  # takes a pass builder, and gives a pass manager


class Machine(NamedTuple):
    triple: str
    cpu: str = ""
    features: str = ""


def baseline_machine() -> Machine:
    """What every processor of this machine's kind can run."""
    return Machine(binding.get_process_triple())


def promote_locals(builder: Any) -> Any:
    """Turn `alloca`s into registers, and nothing else: kernels arrive optimised."""
    manager = binding.create_new_module_pass_manager()
    manager.add_sroa_pass()
    return manager


def optimise_fully(builder: Any) -> Any:
    return builder.getModulePassManager()


@cache
def _initialise() -> None:
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()


@cache
def target_machine_for(machine: Machine, lane: int = 0) -> Any:
    """Threads that generate code at the same time each need their own, and ask with their own `lane`."""
    _initialise()
    return binding.Target.from_triple(machine.triple).create_target_machine(
        cpu=machine.cpu,
        features=machine.features,
        opt=1,  # level 2 takes longer, mainly to schedule instructions that the processor reorders anyway
        reloc="pic",
        codemodel="jitdefault" if sys.platform == "win32" else "small",
    )


@contextmanager
def _parsed(text: str, target_machine: Any, optimiser: Optimiser | None) -> Iterator[Any]:
    header = f'target triple = "{target_machine.triple}"\ntarget datalayout = "{target_machine.target_data}"\n'
    # Constants and types live as long as their context, so each module gets its own.
    with binding.create_context() as context:
        try:
            module = binding.parse_assembly(header + text, context)
        except RuntimeError as error:
            raise Error(f"LLVM cannot read the generated code: {error}") from None
        with module:
            try:
                module.verify()  # code generation would abort the process instead
            except RuntimeError as error:
                raise Error(f"LLVM rejects the generated code: {error}") from None
            if optimiser:
                optimise(module, target_machine, optimiser)
            yield module


def optimise(module: Any, target_machine: Any, optimiser: Optimiser) -> None:
    tuning = binding.create_pipeline_tuning_options(speed_level=2)
    tuning.loop_unrolling = tuning.loop_vectorization = False
    with binding.create_pass_builder(target_machine, tuning) as builder, optimiser(builder) as manager:
        manager.run(module, builder)


def assembly(text: str, machine: Machine, optimiser: Optimiser | None = None) -> str:
    with LOCK:
        target_machine = target_machine_for(machine)
        with _parsed(text, target_machine, optimiser) as module:
            return str(target_machine.emit_assembly(module))


def object_code(text: str, machine: Machine, optimiser: Optimiser | None = None) -> bytes:
    with LOCK:
        target_machine = target_machine_for(machine)
        with _parsed(text, target_machine, optimiser) as module:
            return _emit(module, target_machine)


class Generator:
    """Generates object code on other threads, while the caller writes more modules. Use it in a `with` block.

    The caller parses each module. That is many short calls, after each of which a helper would wait for the GIL.
    """

    def __init__(self, machine: Machine, threads: int) -> None:
        self._machine, self._threads = machine, threads
        self._waiting: SimpleQueue[tuple[int, Any, ExitStack] | None] = SimpleQueue()  # `None` ends a thread's work
        self._helpers: list[threading.Thread] = []
        self._codes: list[bytes | Exception] = []
        self._cancelled = False

    def __enter__(self) -> Self:
        LOCK.acquire()
        return self

    def __exit__(self, *exception: object) -> None:
        """After Ctrl-C too, no helper may keep its lane."""
        try:
            self._cancelled = True
            self._drain()
        finally:
            LOCK.release()

    def add(self, text: str, optimiser: Optimiser | None, *, last: bool = False) -> None:
        """The `last` module starts no thread, as the caller is about to be free."""
        owner = ExitStack()
        module = owner.enter_context(_parsed(text, target_machine_for(self._machine), optimiser))
        self._codes.append(b"")
        self._waiting.put((len(self._codes) - 1, module, owner))
        if not last and (lane := len(self._helpers) + 1) < self._threads:
            helper = threading.Thread(target=self._work, args=(target_machine_for(self._machine, lane),), daemon=True)
            helper.start()
            self._helpers.append(helper)

    def finish(self) -> list[bytes]:
        """Join in the work, and give each module's code."""
        self._drain()
        for code in self._codes:
            if isinstance(code, Exception):
                raise code
        return [code for code in self._codes if isinstance(code, bytes)]

    def _drain(self) -> None:
        for _ in range(self._threads):
            self._waiting.put(None)
        self._work(target_machine_for(self._machine))
        for helper in self._helpers:
            helper.join()

    def _work(self, target_machine: Any) -> None:
        while job := self._waiting.get():
            number, module, owner = job
            with owner:
                try:
                    self._codes[number] = b"" if self._cancelled else _emit(module, target_machine)
                except Exception as error:
                    self._codes[number] = error


def _emit(module: Any, target_machine: Any) -> bytes:
    # llvmlite holds one lock around every call. A private context and target machine need none.
    emit = ffi.lib.LLVMPY_TargetMachineEmitToMemory._cfn
    with ffi.OutputString() as message:
        buffer = emit(target_machine, module, 1, message)
        if not buffer:
            raise Error(f"LLVM cannot generate code: {message}")
    code = ctypes.string_at(ffi.lib.LLVMPY_GetBufferStart(buffer), ffi.lib.LLVMPY_GetBufferSize(buffer))
    ffi.lib.LLVMPY_DisposeMemoryBuffer(buffer)
    return code


class _Linker:
    """Disposes of LLVM's linker, and with it of any code that is left, when no library needs it."""

    def __init__(self) -> None:
        _initialise()
        self.jit = binding.create_lljit_compiler(use_jit_link=sys.platform != "win32", suppress_errors=True)
        self.numbers = itertools.count(1)


class Code:
    """Machine code in memory, which is freed with this object. Index it by name for an address."""

    def __init__(self, linker: _Linker, tracker: Any, addresses: dict[str, int]) -> None:
        self._addresses = addresses
        # The garbage collector finalises a cycle in any order, and the tracker must go before its
        # linker. A finaliser's arguments stay outside the cycle until it has run.
        weakref.finalize(self, _unload, tracker, linker).atexit = False

    def __getitem__(self, name: str) -> int:
        return self._addresses[name]


def _unload(tracker: Any, linker: _Linker) -> None:
    tracker.close()


_current_linker = cache(_Linker)


def load(objects: Iterable[bytes], imports: Mapping[str, int], exports: Sequence[str]) -> Code:
    """Link object code into this process. Names outside `imports` are looked up in the C library."""
    builder = binding.JITLibraryBuilder().add_current_process()
    for code in objects:
        builder.add_object_img(code)
    for name, address in imports.items():
        builder.import_symbol(name, address)
    for name in exports:
        builder.export_symbol(name)
    with LOCK:
        linker = _current_linker()
        number = next(linker.numbers)
        if number == LIBRARIES_PER_LINKER:
            _current_linker.cache_clear()
        try:
            tracker = builder.link(linker.jit, f"library{number}")
        except RuntimeError as error:
            raise Error(f"the generated code cannot be linked: {error}") from None
    return Code(linker, tracker, {name: tracker[name] for name in exports})
