"""The CPU back end: a lowered module to machine code that one native call runs from start to end."""

from __future__ import annotations

import ctypes
import dataclasses
import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from passlab.backends.cpu import jit
from passlab.backends.cpu.abi import ALIGNMENT, KernelCode
from passlab.backends.cpu.kernel import emit_kernel
from passlab.backends.cpu.program import Program
from passlab.backends.cpu.runtime import system
from passlab.backends.cpu.runtime.copying import LEAST_SHARED_ELEMENTS
from passlab.backends.cpu.runtime.layout import Fetch, Test
from passlab.backends.cpu.runtime.library import runtime
from passlab.backends.cpu.runtime.plan import NativeProgram, PlanBuilder
from passlab.backends.executable import Executable, external_array
from passlab.core.buffers import steps
from passlab.core.errors import Error
from passlab.core.ir import Instruction, Location, Module
from passlab.core.memory import check_memory
from passlab.core.ops.buffers import run_invoke
from passlab.core.target import Target, cpu_target
from passlab.core.types import Type

MOST_WORK_WITH_GIL = 200_000  # a few microseconds; letting go of the GIL and getting it back may take far longer


def build(module: Module, *, threads: int | None, simulate: bool, weights: Mapping[str, np.ndarray]) -> CpuExecutable:
    return CpuExecutable(module, threads or system.available_cores(), weights)


@dataclass(frozen=True, slots=True)
class Kernel:
    """One launch of a program, with its code."""

    name: str
    location: Location
    instruction: Instruction = dataclasses.field(repr=False)
    code: KernelCode = dataclasses.field(repr=False)
    target: Target = dataclasses.field(repr=False)

    def llvm(self) -> str:
        return jit.module_text({"kernel": self.code})

    def assembly(self) -> str:
        return jit.assembly(self.llvm(), self.target)


class CpuCode:
    """A module's LLVM text and assembly. The target may be another machine's, as nothing is run."""

    def __init__(self, module: Module, target: Target | None = None, linker: jit.Linker | None = None) -> None:
        self.target = target or cpu_target()
        emitted: dict[object, KernelCode] = {}  # a model's layers repeat
        is_alone = sum(each.op == "launch" for each in steps(module.body)) == 1

        def emit_once(launch: Instruction) -> KernelCode:
            key = None if is_alone else launch.regions[0].structure()
            if key not in emitted:
                emitted[key] = emit_kernel(launch, module, self.target)
                if linker:
                    linker.expect(emitted[key])
            return emitted[key]

        self.program = Program(module, emit_once)
        self.kernels = tuple(
            Kernel(launch.attrs["name"], launch.location, launch, code, self.target)
            for launch, code, *_ in self.program.launches
        )

    def llvm(self) -> str:
        """The whole program, and each distinct kernel."""
        return jit.module_text({"program": self.program.code, **self.program.kernels})

    def assembly(self) -> str:
        return jit.assembly(self.llvm(), self.target)


class CpuExecutable(Executable, CpuCode):
    native: NativeProgram

    def __init__(self, module: Module, threads: int, weights: Mapping[str, np.ndarray]) -> None:
        Executable.__init__(self, module)
        target = cpu_target()
        jit.check_runs_here(target)
        with jit.linking(target) as linker:
            CpuCode.__init__(self, module, target, linker)
            self.native = self._load(linker, threads, weights)

    def _load(self, linker: jit.Linker, threads: int, weights: Mapping[str, np.ndarray]) -> NativeProgram:
        program, module, body = self.program, self.module, self.module.body
        codes = [launch.code for launch in program.launches]
        may_copy_inputs = any(each.size >= LEAST_SHARED_ELEMENTS for each in body.parameter_types)
        threads = threads if program.parallel or may_copy_inputs else 1
        arena = program.arena_bytes + max((code.shared_bytes for code in codes), default=0)
        scratch = max((code.scratch_bytes for code in codes), default=0)
        results = sum(each.nbytes for each in body.output_types)
        read = [*body.parameter_types, *(each.types[0] for each in program.externals)]
        check_memory(
            module.name,
            inputs=sum(each.nbytes for each in read),
            workspace=arena + scratch * threads,
            results=results,
            constants=program.constant_bytes,
        )
        constants = _constant_block(program)  # while other threads compile
        address, code = linker.link(program.code, program.kernels)
        return NativeProgram(
            address,
            code,
            inputs=[(each.shape, each.dtype) for each in body.parameter_types],
            outputs=[(each.shape, each.dtype) for each in body.output_types],
            externals=[
                (np.asarray(external_array(each)), (each.types[0].shape, each.types[0].dtype))
                for each in program.externals
            ],
            constants=[constants, *(weights[each.attrs["name"]] for each in program.weights)],
            arena_bytes=arena,
            scratch_bytes=scratch,
            threads=threads,
            flush_denormals=module.flush_denormals,
            releases_gil=program.loops or program.work > MOST_WORK_WITH_GIL,
            callback=functools.partial(
                _call_back, [(each, _operand_types(module, each)) for each in program.callbacks]
            ),
            fail=functools.partial(_raise_index_error, [launch.instruction for launch in program.launches]),
        )

    def run(self, *arrays: np.ndarray, seed: int | None = None) -> tuple[np.ndarray, ...]:
        """With a `seed`, random ops draw what they do on the evaluator."""
        entry = self.entry if seed is None else _entry(dataclasses.replace(self.native, seed=seed))
        return entry(*map(np.asarray, arrays))

    @functools.cached_property
    def entry(self) -> Callable[..., tuple[np.ndarray, ...]]:
        """`run`, with no Python in it. It is what to time."""
        return _entry(self.native)

    def profile(self, *arrays: np.ndarray) -> list[float]:
        """Run once, and give the seconds that each of `kernels` took, over all the turns of its loops."""
        entry, nanoseconds = self._timed
        nanoseconds[:] = 0
        entry(*map(np.asarray, arrays))
        return [each / 1e9 for each in nanoseconds.tolist()]

    @functools.cached_property
    def _timed(self) -> tuple[Callable[..., Any], np.ndarray]:
        codes = iter(self.program.launches)
        program = Program(self.module, lambda launch: next(codes).code, timed=True)
        with jit.linking(self.target) as linker:
            address, code = linker.link(program.code, program.kernels)
        nanoseconds = np.zeros(len(program.launches), np.int64)
        constants = [*self.native.constants, nanoseconds]
        return _entry(dataclasses.replace(self.native, address=address, code=code, constants=constants)), nanoseconds


def _constant_block(program: Program) -> np.ndarray:
    raw = np.empty(program.constant_bytes + ALIGNMENT, np.uint8)
    block = raw[-raw.ctypes.data % ALIGNMENT :]
    for literal, offset in program.constants.items():
        np.ndarray(literal.type.shape, literal.type.dtype, block, offset)[...] = literal.array
    return block


def _entry(native: NativeProgram) -> Callable[..., Any]:
    def refuse(*arrays: np.ndarray) -> None:
        wanted, got = (
            [f"{dtype}{list(shape)}" for shape, dtype in kinds]
            for kinds in (native.inputs, [(each.shape, each.dtype) for each in arrays])
        )
        raise Error(
            f"the program takes {wanted}, but got {got}" if wanted != got else "a captured array has changed its type"
        )

    plan = PlanBuilder(len(native.inputs))
    rows = [plan.check(Fetch.ARGUMENT, None, at, Test.ARRAY, kind) for at, kind in enumerate(native.inputs)]
    return runtime().entry_point([refuse, plan.finish(native, rows)])


def _operand_types(module: Module, instruction: Instruction) -> list[Type]:
    return [module.value(id).type for id in instruction.args]


def _call_back(callbacks: list[tuple[Instruction, list[Type]]], number: int, table: int) -> None:
    invoke, types = callbacks[number]
    addresses = (ctypes.c_uint64 * len(types)).from_address(table)
    memories = [(ctypes.c_char * type.nbytes).from_address(at) for at, type in zip(addresses, types, strict=True)]
    # Copies, because a traceback may keep these arrays alive after the call's memory is gone.
    arrays = [
        np.ndarray(type.shape, type.dtype, bytearray(memory)) for memory, type in zip(memories, types, strict=True)
    ]
    run_invoke(*arrays, **invoke.attrs)
    for address, array, mode in zip(addresses, arrays, invoke.attrs["modes"], strict=True):
        if mode == "out":
            ctypes.memmove(address, array.ctypes.data, array.nbytes)


def _raise_index_error(launches: list[Instruction], failure: int, site: int) -> None:
    launch = launches[site]
    places = dict.fromkeys(str(each.location) for each in launch.regions[0].walk() if "check" in each.op)
    raise IndexError(f"an index is out of range at {' or '.join(places) or launch.location}")
