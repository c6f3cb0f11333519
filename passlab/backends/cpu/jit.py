"""Kernels to machine code. Equal kernels are compiled once, in a program and across programs."""

from __future__ import annotations

import dataclasses
import functools
import hashlib
from collections import OrderedDict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from passlab.backends.cpu import llvm
from passlab.backends.cpu.abi import KERNEL_PREFIX, KernelCode
from passlab.backends.cpu.runtime import system
from passlab.backends.cpu.runtime.library import runtime
from passlab.core.errors import UnsupportedError
from passlab.core.garbage import collect_young
from passlab.core.target import Target, named_target

INLINED_PREFIX = "@inlined"  # of a kernel that is defined beside the program, for LLVM to inline
MAX_CACHED_KERNELS = 256
# Each LLVM module costs about a millisecond to set up, which is what this much text takes to compile.
MIN_BATCH_CHARACTERS = 3000
EARLY_BATCH_CHARACTERS = 12_000
# Ctrl-C waits for the batch in hand.
MAX_BATCH_CHARACTERS = 300_000

_cache: OrderedDict[tuple[llvm.Machine, str], llvm.Code] = OrderedDict()


def check_runs_here(target: Target) -> None:
    """An instruction that this processor lacks would kill the process."""
    host = named_target("host")
    if target.triple != host.triple or (target.is_x86 and not target.features <= host.features):
        raise UnsupportedError(f"PASSLAB_CPU={target.name} makes code that this machine cannot run")


@functools.cache
def machine(target: Target) -> llvm.Machine:
    return llvm.Machine(target.triple, target.cpu, target.feature_string)


def symbol(kernel: KernelCode) -> str:
    """The kernel's name in machine code, which equal kernels share."""
    texts = [kernel.text, *(task.text for _, task in kernel.tasks)]
    return "launch_" + hashlib.sha256("".join(texts).encode()).hexdigest()[:24]


def _functions(kernels: Mapping[str, KernelCode]) -> dict[str, KernelCode]:
    """The kernels and their tasks, each by itself under its name in machine code."""
    functions = {}
    for name, kernel in kernels.items():
        functions[name] = dataclasses.replace(kernel, tasks=())
        functions |= {f"{name}.{suffix}": task for suffix, task in kernel.tasks}
    return functions


def module_text(kernels: Mapping[str, KernelCode]) -> str:
    """One LLVM module that defines these kernels by name, and declares whatever else they call."""
    functions, definitions, declarations = _functions(kernels), [], set()
    for name, function in functions.items():
        definitions.append(function.text.replace(KERNEL_PREFIX, f"@{name}"))
        declarations |= {line.replace(KERNEL_PREFIX, f"@{name}") for line in function.declarations}
    elsewhere = [line for line in sorted(declarations) if line[line.index("@") + 1 : line.index("(")] not in functions]
    return "\n\n".join([*definitions, "\n".join(elsewhere)]) + "\n"


def assembly(text: str, target: Target) -> str:
    """The assembly of an LLVM module for any target, whatever this machine is."""
    return llvm.assembly(text, machine(target), optimiser_for(text))


def link(text: str, target: Target, exports: Sequence[str]) -> llvm.Code:
    """Compile and load an LLVM module that may call the runtime and the C library."""
    return llvm.load([llvm.object_code(text, machine(target), optimiser_for(text))], runtime().symbols, exports)


@contextmanager
def linking(target: Target) -> Iterator[Linker]:
    threads = system.available_cores()
    with llvm.Generator(machine(target), threads) as generator:
        yield Linker(machine(target), generator, threads)


class Linker:
    """Compiles and loads one program. Other threads start on its first kernels while the rest are being written."""

    def __init__(self, cpu: llvm.Machine, generator: llvm.Generator, threads: int) -> None:
        self._cpu, self._generator, self._threads = cpu, generator, threads
        self._batch: dict[str, KernelCode] = {}  # functions that no thread has been given yet
        self._started: set[str] = set()

    def expect(self, kernel: KernelCode) -> None:
        """Hear of a kernel that the program is likely to call."""
        name = symbol(kernel)
        if name in self._started or name in self._batch or (self._cpu, name) in _cache:
            return
        # Tasks come first. What only starts them is left for the end, when this thread is free.
        for key, function in reversed(_functions({name: kernel}).items()):
            self._batch[key] = function
            if _size(self._batch) >= EARLY_BATCH_CHARACTERS:
                self._start(self._batch)
                self._batch = {}

    def _start(self, batch: Mapping[str, KernelCode], last: bool = False) -> None:
        text = module_text(batch)
        self._generator.add(text, optimiser_for(text), last=last)
        self._started.update(batch)

    def link(self, program: KernelCode, kernels: Mapping[str, KernelCode]) -> tuple[int, list[llvm.Code]]:
        """Load `@program` with the kernels that it calls. Give its address, and the code that it needs alive."""
        cpu = self._cpu
        known = {name: _cache[cpu, name] for name in kernels if (cpu, name) in _cache}
        new = _functions({name: kernel for name, kernel in kernels.items() if name not in known})
        left = {name: function for name, function in new.items() if name not in self._started}
        # A program that inlines kernels is optimised, so it gets a module of its own.
        alone = [{"program": program}] if INLINED_PREFIX in program.text else []
        batches = alone + _batches(left if alone else {**left, "program": program}, self._threads)
        for batch in batches:
            self._start(batch, last=batch is batches[-1])
        imports = runtime().symbols | {name: code[name] for name, code in known.items()}
        collect_young()  # while other threads compile
        code = llvm.load(self._generator.finish(), imports, ["program", *(kernels.keys() - known.keys())])
        for name in kernels:
            _cache[cpu, name] = known.get(name, code)
            _cache.move_to_end((cpu, name))
        while len(_cache) > MAX_CACHED_KERNELS:
            _cache.popitem(last=False)
        return code["program"], [code, *known.values()]


def optimiser_for(text: str) -> llvm.Optimiser | None:
    if INLINED_PREFIX in text:
        return llvm.optimise_fully
    has_locals = text.count("alloca ") > text.count("alloca {")  # a struct is a task's closure, which stays in memory
    return llvm.promote_locals if has_locals else None


def _size(functions: Mapping[str, KernelCode]) -> int:
    return sum(len(function.text) for function in functions.values())


def _batches(pieces: Mapping[str, KernelCode], threads: int) -> list[dict[str, KernelCode]]:
    """Share the functions out among modules of about equal size: one for each thread, or more if they are big."""
    total = _size(pieces)
    count = max(1, min(threads, total // MIN_BATCH_CHARACTERS), total // MAX_BATCH_CHARACTERS)
    batches: list[dict[str, KernelCode]] = [{} for _ in range(min(count, len(pieces)))]
    sizes = [0] * len(batches)
    for name, piece in sorted(pieces.items(), key=lambda item: -len(item[1].text)):
        smallest = sizes.index(min(sizes))
        batches[smallest][name] = piece
        sizes[smallest] += len(piece.text)
    return batches
