"""The thread level: what `lower-threads` leaves in a launch, and all that the CUDA emitter has to translate.

    grid {blocks=64, threads=128} {
      %sums = shared : f32[4]
      %a, %b = ld(%x) {at=256*block + 2*thread, count=2}
      %s = %a + %b;  %t = %s + shuffle_xor(%s) {distance=1};  ...
      st(%sums, %t) {at=thread // 32, guards=(thread % 32 < 1)}
      barrier
    }

A launch is its global `scratch` and then its grids, which run one after the other. A grid's region is one thread's
program, over scalars and the variables `block` and `thread`. It borrows `for`, `if`, `indices` and `mask` from the
loop level. Here the guards are all explicit: an access outside its buffer is a fault, as a race is.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from passlab.core import tensor_cores
from passlab.core.bounds import Guards
from passlab.core.errors import KernelFault
from passlab.core.index import Index, Ranges, as_variables
from passlab.core.ir import Instruction, Region
from passlab.core.lockstep import WARP, Memory, Wave, waves
from passlab.core.op import OPS, define, require
from passlab.core.ops import loops
from passlab.core.ops.checks import check_buffer_use, check_int
from passlab.core.types import DType, Type, is_narrow_float, tensor

if TYPE_CHECKING:
    from passlab.core.evaluate import Machine

MAX_THREADS, MAX_BLOCKS, MAX_SHARED_BYTES, VECTOR_BYTES = 1024, (1 << 31) - 1, 48 << 10, 16
_ACCESSES = ("ld", "st", "ld_matrices")
_ALLOWED = {
    *_ACCESSES,
    "shared",
    "barrier",
    "shuffle_xor",
    "mma",
    "unroll",
    "for",
    "if",
    "indices",
    "mask",
    "constant",
    "check",
}
WORD, SUM = tensor(np.uint32), tensor(np.float32)


def shared_bytes(region: Region) -> int:
    sizes = (each.types[0].nbytes for each in region.body if each.op == "shared")
    return sum(size + -size % VECTOR_BYTES for size in sizes)


def stored_to(region: Region) -> set[int]:
    return {each.args[0] for each in region.walk() if each.op == "st"}


def dynamic_operands(instruction: Instruction) -> tuple[int, ...]:
    """Those that its indices call `$0`, `$1` and so on."""
    if instruction.op == "st":
        return instruction.args[1 + instruction.attrs["count"] :]
    return {"ld": instruction.args[1:], "ld_matrices": (), "if": ()}.get(instruction.op, instruction.args)


def _grid_type(*, regions: tuple[Region], blocks: int, threads: int) -> tuple[()]:
    (region,) = regions
    require(not region.parameters and not region.outputs, "its region takes and gives nothing")
    check_int("blocks", blocks, 1, MAX_BLOCKS)
    check_int("threads", threads, WARP, MAX_THREADS)
    require(threads % WARP == 0, "a block has whole warps")
    require(shared_bytes(region) <= MAX_SHARED_BYTES, f"a block may share {MAX_SHARED_BYTES} bytes")
    return ()


def _check_vector(buffer: Type, count: int, dynamic: Sequence[Type]) -> None:
    check_int("count", count)
    fits = count in (1, 2, 4, 8) and count * buffer.dtype.itemsize <= VECTOR_BYTES
    require(fits, f"it moves 1, 2, 4 or 8 elements, and {VECTOR_BYTES} bytes at most")
    require(all(each == tensor(np.int64) for each in dynamic), "dynamic indices are int64 scalars")


def _ld_type(buffer: Type, *dynamic: Type, at: Index, guards: Guards, count: int) -> tuple[Type, ...]:
    _check_vector(buffer, count, dynamic)
    return (tensor(buffer.dtype),) * count


def _st_type(buffer: Type, *operands: Type, at: Index, guards: Guards, count: int) -> tuple[()]:
    _check_vector(buffer, count, operands[count:])
    require(operands[:count] == (tensor(buffer.dtype),) * count, "it takes {} scalars of {}", count, buffer.dtype)
    return ()


def _shared_type(*, types: tuple[Type]) -> Type:
    (type,) = types
    require(type.size > 0, "it cannot be empty")
    return type


def _shuffle_type(value: Type, *, distance: int) -> Type:
    require(not value.shape, "it takes a scalar")
    check_int("the distance within a warp", distance, 1, WARP - 1)
    return value


def _matrices_type(buffer: Type, *, at: Index, transposed: bool) -> tuple[Type, ...]:
    require(is_narrow_float(buffer.dtype) and type(transposed) is bool, "it loads 16-bit floats, transposed or not")
    return (WORD,) * 4


def _mma_type(*operands: Type, dtype: DType) -> tuple[Type, ...]:
    require(isinstance(dtype, np.dtype) and is_narrow_float(dtype), "its words hold pairs of f16 or bf16")
    require(operands == (WORD,) * 6 + (SUM,) * 4, "it takes six u32 words and four f32 sums")
    return (SUM,) * 4


def _run_grid(machine: Machine, grid: Instruction) -> None:
    (region,), outer = grid.regions, (machine.axes, machine.active)
    written = stored_to(region)
    memories = {id: Memory(f"%{id}", machine.values[id], id in written) for id in set(region.captures)}
    try:
        for wave in waves(grid.attrs["blocks"], grid.attrs["threads"]):
            machine.axes, machine.threads = {"block": wave.block, "thread": wave.thread}, (wave, memories)
            machine.run(region)
    finally:
        (machine.axes, machine.active), machine.threads = outer, None


def _in_wave(meaning: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(meaning)
    def run(machine: Machine, instruction: Instruction, *operands: np.ndarray) -> Any:
        try:
            return meaning(machine, *machine.threads, instruction, *operands)
        except KernelFault as fault:
            raise KernelFault(f"{fault}, in the simulated {instruction.op} from {instruction.location}") from None

    return run


def _place(machine: Machine, access: Instruction, dynamic: Sequence[np.ndarray]) -> tuple[Any, np.ndarray]:
    variables = machine.axes | as_variables(dynamic)
    return access.attrs["at"].evaluate(variables), machine.active & loops.holding(access.attrs["guards"], variables, ())


def _run_ld(machine: Machine, wave: Wave, memories: dict[int, Memory], access: Instruction, *operands: Any) -> Any:
    at, active = _place(machine, access, operands[1:])
    return wave.load(memories[access.args[0]], at, access.attrs["count"], active)


def _run_st(machine: Machine, wave: Wave, memories: dict[int, Memory], access: Instruction, *operands: Any) -> None:
    end = 1 + access.attrs["count"]
    at, active = _place(machine, access, operands[end:])
    wave.store(memories[access.args[0]], at, operands[1:end], active)


def _run_ld_matrices(machine: Machine, wave: Wave, memories: dict[int, Memory], access: Instruction, _: Any) -> Any:
    memory, at = memories[access.args[0]], access.attrs["at"].evaluate(machine.axes)
    return tensor_cores.load_matrices(wave, memory, at, access.attrs["transposed"], machine.active)


def _run_shared(machine: Machine, wave: Wave, memories: dict[int, Memory], shared: Instruction) -> np.ndarray:
    (id,) = shared.results
    memories[id] = wave.shared(f"the shared %{id}", shared.types[0])
    return memories[id].flat


def _define(name: str, infer: Callable[..., Any], meaning: Callable[..., Any], doc: str, **traits: Any) -> None:
    define(name, infer, _in_wave(meaning), doc=doc, within=("grid",), uses_machine=True, reads_state=True, **traits)


loops.LOOP_OPS.add("grid")
define(
    "grid",
    _grid_type,
    _run_grid,
    doc="One CUDA launch: each thread of each block runs its region.",
    within=("launch",),
    regions=1,
    uses_machine=True,
    effect=True,
)
_ACCESS = {"guards": (), "count": 1}
_define("shared", _shared_type, _run_shared, "Memory that the threads of a block share.", declared=True)
_define("ld", _ld_type, _run_ld, "`count` neighbours in one aligned load, or 0s outside the guards.", defaults=_ACCESS)
_define("st", _st_type, _run_st, "One aligned store of `count` neighbours.", defaults=_ACCESS, effect=True)
_define(
    "barrier",
    tuple,
    lambda machine, wave, *_: wave.barrier(machine.active),
    "Waits for every thread of the block, which then see each other's stores.",
    effect=True,
)
_define("unroll", tuple, lambda *_: None, "Asks NVVM to write out every turn of the loop round it.", effect=True)
_define(
    "shuffle_xor",
    _shuffle_type,
    lambda machine, wave, _, shuffle, value: wave.shuffle(value, shuffle.attrs["distance"], machine.active),
    "The operand of the thread of this warp whose number is this one's xor `distance`.",
)
_define(
    "ld_matrices",
    _matrices_type,
    _run_ld_matrices,
    "Four 8 by 8 matrices from shared memory, spread over a warp. Each thread gives the address of one row.",
)
_define(
    "mma",
    _mma_type,
    lambda machine, wave, _, mma, *operands: tensor_cores.multiply_add(
        wave, operands, mma.attrs["dtype"], machine.active
    ),
    "A warp multiplies 16 by 16 with 16 by 8 narrow floats on a tensor core, and adds the result to its sums.",
)


def check_grids(region: Region, read_only: Collection[int]) -> None:
    """What spans the nodes of a launch at this level: grids pass values on only through buffers."""
    buffers = set(region.parameter_ids)
    for each in region.body:
        require(each.op in ("grid", "scratch"), f"{each.op} cannot stand beside a grid")
        buffers.update(each.results)
        for program in each.regions:
            shared = {inner.results[0] for inner in program.body if inner.op == "shared"}
            ranges = {"block": each.attrs["blocks"], "thread": each.attrs["threads"]}
            require(stored_to(program).isdisjoint(read_only), "a kernel cannot write to its input")
            _check_program(program, ranges, buffers | shared)
            matrices = {inner.args[0] for inner in program.walk() if inner.op == "ld_matrices"}
            require(matrices <= shared, "ld_matrices reads shared memory only")


def _check_program(region: Region, ranges: Ranges, buffers: set[int]) -> None:
    require(buffers.isdisjoint(region.outputs), "a region cannot give a buffer")
    for instruction in region.body:
        op, attrs = instruction.op, instruction.attrs
        require(op in _ALLOWED or OPS[op].elementwise, f"{op} cannot be in a grid")
        check_buffer_use(instruction, buffers, is_access=op in _ACCESSES)
        if op == "shared":
            require(instruction.results[0] in buffers, "shared memory cannot be in a loop or a branch")
        else:
            require(not any(type.shape for type in instruction.types), "a thread's values are scalars")
        loops.check_indices(instruction, ranges, dynamic_operands(instruction))
        is_plain = op != "for" or all(attrs[key] == usual for key, usual in OPS[op].defaults.items())
        require(is_plain, "a thread's loop runs from 0 to its stop")
        inner = loops.bound(ranges, [(attrs["axis"], attrs["stop"])]) if op == "for" else ranges
        for each in instruction.regions:
            _check_program(each, inner, buffers)
