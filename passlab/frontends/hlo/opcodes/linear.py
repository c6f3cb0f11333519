"""Dot products and convolutions, over any axes."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence

import numpy as np

from passlab.core import ops
from passlab.core.numerics import accumulator_dtype, is_inexact
from passlab.core.op import require
from passlab.core.types import DType
from passlab.frontends.hlo.opcodes.table import Call, Tensor, Window, opcode

Axes = Sequence[int]


def factors(call: Call, a: Tensor, b: Tensor) -> tuple[Tensor, Tensor, DType]:
    """The operands in the dtype that the products are summed in, and the result's dtype. That may be wider."""
    result = a.dtype if call.instruction.shape is None else call.type.dtype
    dtypes = {a.dtype, b.dtype, result}
    if len(dtypes) > 1 and any(map(is_inexact, dtypes)):
        dtype = np.result_type(*(accumulator_dtype(each) for each in dtypes if is_inexact(each)))
    else:
        dtype = np.dtype(np.int32) if result.kind == "b" else result
    return ops.convert(a, dtype), ops.convert(b, dtype), result


def dot_general(a: Tensor, b: Tensor, contracted: Sequence[Axes], batch: Sequence[Axes]) -> Tensor:
    """Each of the two lists has the axes of `a` and then those of `b`. The result has the batch axes first."""

    def sizes(x: Tensor, axes: Axes) -> list[int]:
        return [x.shape[axis] for axis in axes]

    def grouped(x: Tensor, *groups: Axes) -> Tensor:
        merged = [math.prod(sizes(x, group)) for group in groups]
        return ops.reshape(ops.transpose(x, [axis for group in groups for axis in group]), merged)

    for kind, (left, right) in (("contracting", contracted), ("batch", batch)):
        require(sizes(a, left) == sizes(b, right), f"the sizes of its {kind} axes differ")
    rows, columns = (
        [axis for axis in range(x.ndim) if axis not in (*contracted[side], *batch[side])]
        for side, x in enumerate((a, b))
    )
    left = grouped(a, *([axis] for axis in batch[0]), rows, contracted[0])
    right = grouped(b, *([axis] for axis in batch[1]), contracted[1], columns)
    product = ops.matmul(left, right) if contracted[0] else left * right
    return ops.reshape(product, sizes(a, [*batch[0], *rows]) + sizes(b, columns))


@opcode("dot")
def dot(call: Call, a: Tensor, b: Tensor) -> Tensor:
    a, b, dtype = factors(call, a, b)
    axes = ([call.integers(f"{side}_{kind}_dims") for side in ("lhs", "rhs")] for kind in ("contracting", "batch"))
    return ops.convert(dot_general(a, b, *axes), dtype)


def labelled_axes(call: Call) -> list[list[int]]:
    """From `dim_labels=b01f_01io->b01f`, the transposes to NC... form of the image, the filters and the result."""
    labels, orders = re.split("_|->", call.text("dim_labels")), []
    require(len(labels) == 3, "dim_labels= must be like b01f_01io->b01f")
    for label, letters in zip(labels, ("bf", "oi", "bf"), strict=True):
        wanted = letters + "0123456789"[: len(labels[0]) - 2]
        require(sorted(label) == sorted(wanted), f"{label[:40]} in dim_labels= must have each of {wanted} once")
        orders.append([label.index(letter) for letter in wanted])
    return orders


def convolve(x: Tensor, filters: Tensor, window: Window, groups: int = 1, batch_groups: int = 1) -> Tensor:
    """On images [batch, channel, ...] and filters [filter, channel, ...]."""
    if x.ndim == 2:
        point = Window((1,), (1,), (0,), (0,), (1,), (1,), (0,))
        return convolve(x[..., None], filters[..., None], point, groups, batch_groups)[..., 0]
    if batch_groups != 1:  # each part of the batch has its own filters, as if it were a group of channels
        parts: Tensor = np.swapaxes(ops.reshape(x, (batch_groups, len(x) // batch_groups, *x.shape[1:])), 0, 1)
        x = ops.reshape(parts, (len(parts), batch_groups * x.shape[1], *x.shape[2:]))
    filters = np.flip(filters, tuple(axis for axis, is_reversed in enumerate(window.reversals, 2) if is_reversed))
    pads = list(zip(window.low, window.high, strict=True))
    if any(window.interior) or min(window.low + window.high) < 0:
        x = ops.pad(x, 0, (0, 0, *window.low), (0, 0, *window.high), (0, 0, *window.interior))
        pads = [(0, 0)] * len(pads)
    return ops.conv(x, filters, window.strides, pads, window.dilations, groups * batch_groups)


@opcode("convolution")
def convolution(call: Call, x: Tensor, filters: Tensor) -> Tensor:
    x, filters, dtype = factors(call, x, filters)
    image_axes, filter_axes, result_axes = labelled_axes(call)
    groups = call.integer("feature_group_count", 1), call.integer("batch_group_count", 1)
    result = convolve(
        ops.transpose(x, image_axes), ops.transpose(filters, filter_axes), call.window(x.ndim - 2), *groups
    )
    return ops.convert(ops.transpose(result, np.argsort(result_axes)), dtype)
