"""Rules that merge and cancel the ops which only move elements."""

from __future__ import annotations

import math

import numpy as np

from passlab.core import Node, Value, ops, rule
from passlab.passes.graph.patterns import beneath, elementwise_primitives, made_by, splat_like, splat_of, with_operands


@rule("reshape", kind="exact")
def merge_reshapes(node: Node) -> Value | None:
    """Of several reshapes in a row, only the last matters."""
    (x,), shape = node.operands, node.result.shape
    return ops.reshape(beneath(x, "reshape"), shape) if made_by(x, "reshape") or x.shape == shape else None


@rule("broadcast", kind="exact")
def merge_broadcasts(node: Node) -> Value | None:
    """Of several broadcasts in a row, only the last matters. One that repeats nothing is a reshape."""
    (x,), result = node.operands, node.result
    if x.size == result.size > 0:
        return ops.reshape(x, result.shape)
    return ops.broadcast(beneath(x, "broadcast"), result.shape) if made_by(x, "broadcast") else None


@rule("transpose", kind="exact")
def merge_transposes(node: Node) -> Value | None:
    """Two transposes are one, or none. One that moves only axes of size 1 is a reshape."""
    (x,), permutation = node.operands, node.attrs["permutation"]
    if inner := made_by(x, "transpose"):
        return ops.transpose(inner.operands[0], [inner.attrs["permutation"][axis] for axis in permutation])
    order = [axis for axis in permutation if x.shape[axis] != 1]
    return ops.reshape(x, node.result.shape) if order == sorted(order) else None


@rule("slice", kind="exact")
def merge_slices(node: Node) -> Value | None:
    """A slice of a slice is one slice, and a slice of everything is none."""
    (x,), starts, steps, shape = node.operands, node.attrs["starts"], node.attrs["steps"], node.result.shape
    inner = made_by(x, "slice")
    if inner is None:
        return x if shape == x.shape and all(step > 0 for step in steps) else None
    first, stride = np.array(inner.attrs["starts"], object), np.array(inner.attrs["steps"], object)
    return ops.slice(inner.operands[0], first + stride * starts, stride * steps, shape)


@rule("slice", kind="exact")
def slice_one_part(node: Node) -> Value | None:
    """A slice that lies within one part of a concatenation needs no other."""
    joined = made_by(node.operands[0], "concatenate")
    if joined is None or not node.result.size:
        return None
    axis, starts, steps = joined.attrs["axis"], list(node.attrs["starts"]), node.attrs["steps"]
    reach = (node.result.shape[axis] - 1) * steps[axis]
    for part in joined.operands:
        if 0 <= starts[axis] < part.shape[axis] and 0 <= starts[axis] + reach < part.shape[axis]:
            return ops.slice(part, starts, steps, node.result.shape)
        starts[axis] -= part.shape[axis]
    return None


@rule("concatenate", kind="exact")
def drop_empty_parts(node: Node) -> Value | None:
    """An empty part adds nothing, and a single part is the whole."""
    axis = node.attrs["axis"]
    parts = [part for part in node.operands if part.shape[axis]] or node.operands[:1]
    return ops.concatenate(parts, axis) if len(parts) == 1 or len(parts) < len(node.operands) else None


@rule("dynamic_slice", kind="exact")
def slice_at_known_place(node: Node) -> Value | None:
    """With constant starts, the slice is a static one."""
    (x, *operands), shape = node.operands, node.result.shape
    starts = [splat_of(each) for each in operands]
    if any(start is None for start in starts):
        return None
    clamped = (min(max(int(start), 0), limit - size) for start, limit, size in zip(starts, x.shape, shape, strict=True))
    return ops.slice(x, clamped, (1,) * x.ndim, shape)


@rule("gather", kind="exact")
def gather_known_row(node: Node) -> Value | None:
    """One constant index picks a slice."""
    x, index, *others = node.operands
    row = None if others or index.size != 1 else splat_of(index)
    if row is None or not 0 <= row < x.shape[0]:
        return None
    return ops.reshape(ops.slice_axis(x, 0, int(row), int(row) + 1), node.result.shape)


@rule("conv", kind="exact")
def pad_within_conv(node: Node) -> Value | None:
    """A convolution can add the zeros round an image by itself."""
    x, w = node.operands
    padding = made_by(x, "pad")
    if padding is None:
        return None
    (image, fill), low, high = padding.operands, padding.attrs["low"], padding.attrs["high"]
    zero = splat_of(fill)
    if zero is None or any(zero.tobytes()) or any(low[:2] + high[:2] + padding.attrs["interior"]):
        return None
    axes = zip(node.attrs["pads"], low[2:], high[2:], strict=True)
    return with_operands(node, [image, w], pads=tuple((own[0] + before, own[1] + after) for own, before, after in axes))


@rule(*elementwise_primitives(), kind="exact")
def compute_before_broadcast(node: Node) -> Value | None:
    """Where all the operands repeat along an axis, so does the result: compute it once."""
    if not all(made_by(each, "broadcast", "constant") for each in node.operands):
        return None
    varying = {each.id: beneath(each, "broadcast") for each in node.operands if splat_of(each) is None}
    shape = np.broadcast_shapes(*(source.shape for source in varying.values()))
    if not varying or math.prod(shape) >= node.result.size:
        return None
    small = [ops.broadcast(varying[x.id], shape) if x.id in varying else splat_like(x, shape) for x in node.operands]
    return ops.broadcast(with_operands(node, small), node.result.shape)


RULES = [
    merge_reshapes,
    merge_broadcasts,
    merge_transposes,
    merge_slices,
    slice_one_part,
    drop_empty_parts,
    slice_at_known_place,
    gather_known_row,
    pad_within_conv,
    compute_before_broadcast,
]
