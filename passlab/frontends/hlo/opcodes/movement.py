"""Opcodes that make arrays, or move their elements to places that are known beforehand."""

from __future__ import annotations

import re

import numpy as np

from passlab.core import ops
from passlab.core.literal import Literal
from passlab.core.op import require
from passlab.frontends.hlo.literals import arrays_of
from passlab.frontends.hlo.opcodes.elementwise import of_one_dtype
from passlab.frontends.hlo.opcodes.table import Call, Tensor, Tree, custom_call, opcode
from passlab.frontends.hlo.syntax import leaves, nested_like

_RANGE = re.compile(r"\[([0-9]{1,18}):([0-9]{1,18})(?::([0-9]{1,18}))?\],?")


@opcode("constant")
def constant(call: Call) -> Tree:
    shape = call.instruction.shape
    require(shape is not None, "it needs a shape")
    arrays = arrays_of(call.instruction.content, shape) if shape else ()
    return nested_like(shape, [ops.constant(Literal(each)) for each in arrays])


@custom_call("AllocateBuffer")
def uninitialised(call: Call) -> Tree:
    shape = call.instruction.shape
    return nested_like(shape, [ops.full(each.sizes, 0, each.type.dtype) for each in leaves(shape)])


@opcode("iota")
def iota(call: Call) -> Tensor:
    dtype, shape, _ = call.type
    axis = call.integer("iota_dimension")
    return ops.iota(shape, axis, dtype) if dtype.kind in "iuf" else ops.iota(shape, axis).astype(dtype)


@opcode("broadcast")
def broadcast(call: Call, x: Tensor) -> Tensor:
    """Axis k of the operand is axis `dimensions[k]` of the result."""
    shape, axes = call.type.shape, call.integers("dimensions")
    require(len(set(axes)) == len(axes) == x.ndim, "dimensions= must place each axis of the operand")
    sizes = dict(zip(axes, x.shape, strict=True))
    spread = [sizes.get(axis, 1) for axis in range(min(axes, default=len(shape)), len(shape))]
    return ops.broadcast(ops.reshape(ops.transpose(x, np.argsort(axes)), spread), shape)


@opcode("reshape")
def reshape(call: Call, x: Tensor) -> Tensor:
    return ops.reshape(x, call.type.shape)


@opcode("transpose")
def transpose(call: Call, x: Tensor) -> Tensor:
    return ops.transpose(x, call.integers("dimensions", required=True))


@opcode("reverse")
def reverse(call: Call, x: Tensor) -> Tensor:
    return np.flip(x, call.integers("dimensions", required=True))


@opcode("concatenate")
def concatenate(call: Call, *parts: Tensor) -> Tensor:
    (axis,) = call.integers("dimensions", required=True)
    return ops.concatenate(of_one_dtype(*parts), axis)


@opcode("slice")
def slice_(call: Call, x: Tensor) -> Tensor:
    """As in `slice={[0:8], [1:5:2]}`."""
    text = "".join(call.text("slice").strip("{}").split())
    require(not _RANGE.sub("", text), "slice= must be like {[0:8], [1:5:2]}")
    kept = [range(int(start), int(stop), int(step or 1)) for start, stop, step in _RANGE.findall(text)]
    return ops.slice(x, (each.start for each in kept), (each.step for each in kept), map(len, kept))


@opcode("pad")
def pad(call: Call, x: Tensor, fill: Tensor) -> Tensor:
    """As in `padding=1_2x0_0_1`: low, high and perhaps interior, for each axis."""
    axes = [(*each, 0)[:3] for each in call.per_axis("padding", call.text("padding", ""))]
    require(list(map(len, axes)) == [3] * x.ndim, f"padding= must cover {x.ndim} axes")
    x, fill = of_one_dtype(x, fill)
    return ops.pad(x, fill, *([axis[at] for axis in axes] for at in range(3)))


@opcode("get-dimension-size")
def dimension_size(call: Call, x: Tensor) -> Tensor:
    (axis,) = call.integers("dimensions", required=True)
    return ops.constant(x.shape[axis], np.int32)
