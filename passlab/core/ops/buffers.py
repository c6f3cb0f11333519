"""The buffer level: memory with an address and a lifetime, and steps that write to it.

    %y = alloc : f32[1024]
    launch(%x, %y, modes=("in", "out")) { ... }
    %half = view(%y, offset=2048) : f32[512]
    copy(%half, %weight)
    dealloc(%y)

Inputs and constants are buffers too, which nothing may write. `while` and `cond` carry no values here, as their
regions work on the buffers round them. On the evaluator a buffer is a NumPy array that changes in place.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from passlab.core.buffers import IN, INOUT, OUT
from passlab.core.graph import emit
from passlab.core.ir import Instruction, Region
from passlab.core.literal import Opaque
from passlab.core.op import define, require
from passlab.core.ops.checks import check_int
from passlab.core.ops.effects import run_callback
from passlab.core.ops.kernel import check_kernel_region
from passlab.core.types import Type, type_of
from passlab.core.verify import MODULE_CHECKS
from passlab.core.verify_buffers import verify_buffers

if TYPE_CHECKING:
    from passlab.core.evaluate import Machine
    from passlab.core.value import Value

MODULE_CHECKS.append(verify_buffers)


def _check_offset(offset: int, type: Type) -> None:
    check_int("an offset in bytes", offset)
    require(offset % type.dtype.itemsize == 0, "the offset {} is not aligned to an element of {}", offset, type)


def _alloc_type(*, types: tuple[Type], offset: int = 0) -> Type:
    (type,) = types
    _check_offset(offset, type)
    return type


def _view_type(buffer: Type, *, types: tuple[Type], offset: int) -> Type:
    (type,) = types
    _check_offset(offset, type)
    end = offset + type.nbytes
    require(end <= buffer.nbytes, f"the view is out of bounds: it ends at byte {end} of {buffer.nbytes}")
    require(type.dtype != bool or buffer.dtype == bool, "only a buffer of bools can be viewed as bools")
    return type


def _weight_type(*, types: tuple[Type], name: str) -> Type:
    (type,) = types
    return type


def _pair_type(one: Type, other: Type) -> tuple[()]:
    require((one.dtype, one.size) == (other.dtype, other.size), "both sides must have one dtype and as many elements")
    return ()


def _check_modes(buffers: Sequence[Type], modes: Sequence[str]) -> None:
    known = all(mode in (IN, OUT, INOUT) for mode in modes)
    require(known and len(modes) == len(buffers), f"each operand needs a mode: {IN!r}, {OUT!r} or {INOUT!r}")


def _launch_type(*buffers: Type, regions: tuple[Region], name: str, modes: Sequence[str]) -> tuple[()]:
    (region,) = regions
    _check_modes(buffers, modes)
    require(isinstance(name, str) and not region.outputs, "it has a name, and its region gives nothing")
    require(len(buffers) == len(region.parameters), "its region has one parameter for each operand")
    for buffer, parameter in zip(buffers, region.parameter_types, strict=True):
        fits = (buffer.dtype, buffer.size) == (parameter.dtype, parameter.size)
        require(fits, "{} cannot serve as {}", buffer, parameter)
    return ()


def _verify_launch(launch: Instruction) -> None:
    (region,) = launch.regions
    check_kernel_region(
        region, [id for id, mode in zip(region.parameter_ids, launch.attrs["modes"], strict=True) if mode == IN]
    )


def _invoke_type(*buffers: Type, modes: Sequence[str], function: Opaque) -> tuple[()]:
    _check_modes(buffers, modes)
    require(INOUT not in modes and isinstance(function, Opaque), "it takes a live function, and no inout operand")
    return ()


def _apply_type(*buffers: Type, regions: tuple[Region], name: str, modes: Sequence[str]) -> tuple[()]:
    (region,) = regions
    _check_modes(buffers, modes)
    read, written = _by_mode(buffers, modes)
    require(region.parameter_types == read, "its region must take {}", list(read))
    given = region.output_types
    require(given == written, "it gives {}, but its buffers are {}", list(given), list(written))
    return ()


def _by_mode(operands: Sequence[Any], modes: Sequence[str]) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
    """Those that are read, and those that are written."""
    pairs = list(zip(operands, modes, strict=True))
    return tuple(each for each, mode in pairs if mode != OUT), tuple(each for each, mode in pairs if mode != IN)


def _run_alloc(machine: Machine, instruction: Instruction) -> np.ndarray:
    (type,) = instruction.types
    return np.zeros(type.shape, type.dtype)


def _run_view(machine: Machine, instruction: Instruction, buffer: np.ndarray) -> np.ndarray:
    (type,), start = instruction.types, instruction.attrs["offset"]
    every_byte = np.ascontiguousarray(buffer).reshape(-1).view(np.uint8)
    return every_byte[start : start + type.nbytes].view(type.dtype).reshape(type.shape)


def _run_copy(source: np.ndarray, target: np.ndarray) -> None:
    target[...] = source.reshape(target.shape)


def _run_swap(one: np.ndarray, other: np.ndarray) -> None:
    one[...], other[...] = other.reshape(one.shape).copy(), one.reshape(other.shape).copy()


def _run_launch(machine: Machine, instruction: Instruction, *buffers: np.ndarray) -> None:
    (region,) = instruction.regions
    types = region.parameter_types
    machine.run(
        region, *(np.asarray(each, order="C").reshape(type.shape) for each, type in zip(buffers, types, strict=True))
    )


def _run_apply(machine: Machine, instruction: Instruction, *buffers: np.ndarray) -> None:
    read, written = _by_mode(buffers, instruction.attrs["modes"])
    for result, target in zip(machine.run(instruction.regions[0], *map(np.copy, read)), written, strict=True):
        target[...] = result


def run_invoke(*buffers: np.ndarray, modes: Sequence[str], function: Opaque) -> None:
    """Call a Python function on copies of the "in" buffers, and put its results in the "out" ones."""
    read, written = _by_mode(buffers, modes)
    for result, target in zip(run_callback(function, read, [type_of(each) for each in written]), written, strict=True):
        target[...] = result


_MEMORY: dict[str, Any] = {"declared": True, "uses_machine": True}
_STEP_WITH_BODY: dict[str, Any] = {"regions": 1, "isolated": True, "uses_machine": True, "effect": True}

define(
    "alloc",
    _alloc_type,
    _run_alloc,
    doc="A new buffer. `offset` is its place in the arena.",
    reads_state=True,
    **_MEMORY,
)
define("dealloc", lambda buffer: (), lambda buffer: None, doc="The end of a buffer's life.", effect=True)
define(
    "view",
    _view_type,
    _run_view,
    doc="Some of a buffer's bytes, from `offset` on, under a type of their own.",
    defaults={"offset": 0},
    reads_state=True,
    **_MEMORY,
)
define(
    "weight",
    _weight_type,
    lambda machine, instruction: machine.weights[instruction.attrs["name"]],
    doc="The buffer of a mutable weight, which lasts from call to call.",
    reads_state=True,
    **_MEMORY,
)
define("read_buffer", lambda buffer: buffer, np.copy, doc="What a buffer holds now, as a value.", reads_state=True)
define("copy", _pair_type, _run_copy, doc="Writes its first operand's elements over its second's.", effect=True)
define("swap", _pair_type, _run_swap, doc="Two buffers trade their contents, by trading their addresses.", effect=True)
define(
    "launch",
    _launch_type,
    _run_launch,
    doc="Runs a kernel on buffers.",
    defaults={"name": "kernel"},
    verify=_verify_launch,
    correctly_rounded=False,
    **_STEP_WITH_BODY,
)
define(
    "apply",
    _apply_type,
    _run_apply,
    doc="Runs graph ops on what some buffers hold, and writes the results to others.",
    correctly_rounded=False,
    **_STEP_WITH_BODY,
)
define("invoke", _invoke_type, run_invoke, doc="Runs a Python callback on buffers.", effect=True)


def alloc(type: Type) -> Value:
    return emit("alloc", types=(type,))


def view(buffer: Value, type: Type, offset: int = 0) -> Value:
    return emit("view", buffer, types=(type,), offset=offset)


def copy(source: Value, target: Value) -> None:
    emit("copy", source, target)
