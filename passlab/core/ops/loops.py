"""The loop level: what `lower-loops` leaves in a launch, and all that the CPU's emitter has to translate.

    for {axis=j, stop=15} {
      %t = read(%x) {at=64*j + 16*j_1 + j_0, lanes=(j_1: 4, j_0: 16)} : f32[4,16]
      write(%y, %t * %t) {at=64*j + 16*j_1 + j_0, lanes=(j_1: 4, j_0: 16)}
    }

A value is a scalar or a tile: a small array that lives in registers, whose last axis is one machine vector and
whose other axes are unrolled. An access names a lane variable for each axis of its tile. The elementwise
primitives work on tiles as they do on arrays, and so do `broadcast`, `reshape`, `transpose` and `reduce`.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from passlab.core.bounds import Guard, Guards
from passlab.core.index import Index, Ranges, as_variables
from passlab.core.ir import Instruction, Region
from passlab.core.op import OPS, define, require
from passlab.core.ops.checks import check_buffer_use, check_flags, check_guards, check_int, check_ints
from passlab.core.types import DType, Shape, Type, tensor

if TYPE_CHECKING:
    from passlab.core.evaluate import Arrays, Machine

Lanes = tuple[tuple[str, int], ...]  # a variable and a size for each axis of a tile

MAX_TILE = 1 << 13  # elements
LOOP_OPS: set[str] = set()
BORROWED_OPS = frozenset({"prefetch", "constant", "broadcast", "reshape", "transpose", "reduce", "scratch", "check"})


def shape_of(lanes: Lanes) -> Shape:
    return tuple([size for _, size in lanes])


def lane_values(lanes: Lanes, further_axes: int = 0) -> dict[str, np.ndarray]:
    """Each lane variable's values, in a shape that broadcasts to the tile's."""
    rank = len(lanes) + further_axes
    return {name: np.arange(size).reshape(size, *[1] * (rank - 1 - at)) for at, (name, size) in enumerate(lanes)}


def is_lowered(region: Region) -> bool:
    return not LOOP_OPS.isdisjoint(region.ops)


def _for_type(
    *carried: Type, regions: tuple[Region], axis: str, start: Index, count: int | None, stop: int, clamp: bool
) -> Any:
    (body,) = regions
    require(body.parameter_types == carried == body.output_types, "its region takes and gives the carried values")
    require(isinstance(start, Index), "its start is an index")
    check_flags(clamp=clamp)
    if count is not None:
        check_int("count", count, least=1)
    return carried


def _run_for(machine: Machine, loop: Instruction, *carried: np.ndarray) -> Arrays:
    attrs, outer = loop.attrs, machine.axes
    start = int(attrs.get("start", Index()).evaluate(outer))
    start = max(min(start, attrs["stop"] - 1), 0) if attrs.get("clamp") else start
    try:
        for value in range(start, attrs["stop"])[: attrs.get("count")]:
            machine.axes = {**outer, attrs["axis"]: np.asarray(value)}
            carried = machine.run(loop.regions[0], *carried)
    finally:
        machine.axes = outer
    return carried


def _parallel_type(*, regions: tuple[Region], axis: str, stop: int) -> tuple[()]:
    require(not regions[0].parameters and not regions[0].outputs, "its region takes and gives nothing")
    require("parallel" not in regions[0].ops, "a task cannot start tasks")
    return ()


def _if_type(*conditions: Type, regions: tuple[Region, Region], guards: Guards) -> Sequence[Type]:
    then, otherwise = regions
    require(all(each == tensor(bool) for each in conditions), "a condition is a bool scalar")
    require(not then.parameters + otherwise.parameters, "its regions take nothing")
    require(then.output_types == otherwise.output_types, "its regions give the same types")
    return then.output_types


def _run_if(machine: Machine, branch: Instruction, *conditions: np.ndarray) -> Arrays:
    """The threads of a grid may part here. Each side then runs with its own threads active."""
    taken = functools.reduce(np.logical_and, conditions, holding(branch.attrs["guards"], machine.axes, ()))
    if taken.all() or not taken.any():
        return machine.run(branch.regions[0 if taken.all() else 1])
    outer, sides = machine.active, []
    for region, threads in zip(branch.regions, (taken, ~taken), strict=True):
        machine.active = outer & threads
        sides.append(machine.run(region))
    machine.active = outer
    return tuple(np.where(taken, *pair) for pair in zip(*sides, strict=True))


def _tile_type(dtype: Any, lanes: Lanes, dynamic: Sequence[Type]) -> Type:
    type = tensor(dtype, shape_of(lanes))
    fits = all(each.dtype == np.int64 and each.shape in ((), type.shape) for each in dynamic)
    require(fits, "a dynamic index is an int64 scalar, or a tile of the same shape")
    return type


def _write_type(buffer: Type, value: Type, *dynamic: Type, at: Index, guards: Guards, lanes: Lanes) -> tuple[()]:
    wanted = _tile_type(buffer.dtype, lanes, dynamic)
    require(value == wanted, "it writes a {}", wanted)
    return ()


def _indices_type(*dynamic: Type, at: Index, lanes: Lanes, dtype: DType) -> Type:
    require(isinstance(dtype, np.dtype) and dtype in (np.int32, np.int64), "it gives int32 or int64")
    return _tile_type(dtype, lanes, dynamic)


def _variables(machine: Machine, access: Instruction, dynamic: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
    return machine.axes | lane_values(access.attrs["lanes"]) | as_variables(dynamic)


def holding(guards: Sequence[Guard], variables: dict[str, np.ndarray], shape: Shape) -> np.ndarray:
    holds = np.ones(shape, bool)
    for index, size in guards:
        value = index.evaluate(variables)
        holds = holds & (value >= 0) & (value < size)
    return holds


def _addresses(machine: Machine, access: Instruction, size: int, dynamic: Sequence[np.ndarray]) -> Arrays:
    """Which lanes touch memory, and where those do."""
    at, shape, variables = access.attrs["at"], shape_of(access.attrs["lanes"]), _variables(machine, access, dynamic)
    holds = holding([*access.attrs["guards"], (at, size)], variables, shape)
    return holds, np.broadcast_to(at.evaluate(variables), shape)[holds]


def _run_read(machine: Machine, access: Instruction, buffer: np.ndarray, *dynamic: np.ndarray) -> np.ndarray:
    holds, at = _addresses(machine, access, buffer.size, dynamic)
    tile = np.zeros(holds.shape, buffer.dtype)
    tile[holds] = buffer.reshape(-1)[at]
    return tile


def _run_write(machine: Machine, access: Instruction, buffer: np.ndarray, tile: np.ndarray, *dynamic: Any) -> None:
    holds, at = _addresses(machine, access, buffer.size, dynamic)
    buffer.reshape(-1)[at] = tile[holds]


def _run_indices(machine: Machine, access: Instruction, *dynamic: np.ndarray) -> np.ndarray:
    return np.zeros(access.types[0].shape, np.int64) + access.attrs["at"].evaluate(_variables(machine, access, dynamic))


def _run_mask(machine: Machine, access: Instruction, *dynamic: np.ndarray) -> np.ndarray:
    return holding(access.attrs["guards"], _variables(machine, access, dynamic), access.types[0].shape)


def _shuffle_type(tile: Type, *, picks: Shape) -> Type:
    check_ints("picks", picks)
    require(tile.shape and all(pick < tile.shape[-1] for pick in picks), "each pick is a lane of the last axis")
    return tile.with_shape((*tile.shape[:-1], len(picks)))


def _define(name: str, infer: Callable[..., Any], meaning: Callable[..., Any], doc: str, **traits: Any) -> None:
    LOOP_OPS.add(name)
    define(name, infer, meaning, doc=doc, within=("launch",), uses_machine=True, reads_state=True, **traits)


_define(
    "for",
    _for_type,
    _run_for,
    "Runs its region for each value from `start` that is below `stop`, at most `count` times, and carries values. "
    "With `clamp`, a start that is too late becomes the last value.",
    regions=1,
    defaults={"start": Index(), "count": None, "clamp": False},
)
_define("parallel", _parallel_type, _run_for, "Runs its region for each value below `stop`, on any threads.", regions=1)
_define(
    "if",
    _if_type,
    _run_if,
    "Runs its first region if its operands and its guards all hold, and else its second.",
    regions=2,
    defaults={"guards": ()},
)
_define(
    "read",
    lambda buffer, *dynamic, at, guards, lanes: _tile_type(buffer.dtype, lanes, dynamic),
    _run_read,
    "A tile of elements, with 0 in the lanes that are outside the guards or the buffer.",
    defaults={"guards": (), "lanes": ()},
)
_define(
    "write",
    _write_type,
    _run_write,
    "Writes the lanes of a tile that are inside the guards and the buffer.",
    defaults={"guards": (), "lanes": ()},
    effect=True,
)
_define(
    "indices",
    _indices_type,
    _run_indices,
    "The value of an index in each lane.",
    defaults={"lanes": (), "dtype": np.dtype(np.int64)},
)
_define(
    "mask",
    lambda *dynamic, guards, lanes: _tile_type(bool, lanes, dynamic),
    _run_mask,
    "Whether all the guards hold in each lane.",
    defaults={"lanes": ()},
)
_define(
    "shuffle",
    _shuffle_type,
    lambda machine, shuffle, tile: tile[..., list(shuffle.attrs["picks"])],
    "The lanes that `picks` names, of each vector.",
)


def check_loop_region(region: Region, read_only: Collection[int]) -> None:
    """What spans the nodes of a lowered kernel: variables are bound, tiles are small, and inputs are not written."""
    _check_loops(region, {}, set(region.parameter_ids), read_only)


def _check_loops(region: Region, ranges: Ranges, buffers: set[int], read_only: Collection[int]) -> None:
    for instruction in region.body:
        op, args, attrs = instruction.op, instruction.args, instruction.attrs
        require(op in LOOP_OPS or op in BORROWED_OPS or OPS[op].elementwise, f"{op} cannot be among explicit loops")
        check_buffer_use(instruction, buffers, is_access=op in ("read", "write", "prefetch"))
        require(op != "write" or args[0] not in read_only, "a kernel cannot write to its input")
        if op == "scratch":
            buffers.add(instruction.results[0])
        else:
            require(all(0 < type.size <= MAX_TILE for type in instruction.types), f"a tile has 1 to {MAX_TILE} lanes")
        if op in LOOP_OPS or op == "prefetch":
            dynamic = args[{"read": 1, "write": 2}.get(op, 0) :] if "lanes" in attrs else ()
            check_indices(instruction, bound(ranges, attrs.get("lanes", ())), dynamic)
        inner = bound(ranges, [(attrs["axis"], attrs["stop"])]) if "axis" in attrs else ranges
        for each in instruction.regions:
            _check_loops(each, inner, buffers, read_only)
    require(buffers.isdisjoint(region.outputs), "a region cannot give a buffer")


def bound(ranges: Ranges, variables: Sequence[tuple[str, int]]) -> Ranges:
    for name, size in variables:
        require(re.fullmatch(r"[a-z_][a-z0-9_]*", name) and name not in ranges, f"{name!r} is not a new variable")
        check_int(f"the number of values of {name}", size)
        ranges = {**ranges, name: size}
    return ranges


def check_indices(instruction: Instruction, ranges: Ranges, dynamic: Sequence[int]) -> None:
    attrs, guards = instruction.attrs, instruction.attrs.get("guards", ())
    known = {*ranges, *as_variables(dynamic)}
    check_guards(guards)
    for index in [*(attrs[key] for key in ("at", "start") if key in attrs), *(index for index, _ in guards)]:
        require(index.variables <= known, "the index {} uses a variable that nothing binds", index)
        require(index.is_small(ranges), "the index {} may overflow", index)
    require("start" not in attrs or attrs["start"].bounds(ranges)[0] >= 0, "a loop cannot start below 0")
