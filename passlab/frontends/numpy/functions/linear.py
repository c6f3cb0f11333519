"""Products of vectors, matrices and tensors, and convolutions. Each becomes a `matmul` where it is one."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from passlab.core.graph import full
from passlab.core.numerics import accumulator_dtype
from passlab.core.ops import linear as ops
from passlab.core.ops.promotion import common_dtype
from passlab.core.ops.shape import pad
from passlab.core.ops.ufuncs import OTHER_UFUNCS
from passlab.core.value import no_such_function

from .joining import concatenate
from .shapes import broadcast_to, moveaxis, sliding_window_view
from .table import array, implements, only

MAX_UNROLLED_TAPS = 16  # a convolution with no more is a sum of shifted slices


def factors(*operands: Any) -> list[Any]:
    arrays = list(map(array, operands))
    dtype = common_dtype(*arrays)
    return [each.astype(dtype) for each in arrays]


def summed_product(a: Any, b: Any, axis: Any = -1) -> Any:
    """A dot product in the operands' own dtype. As a reduction it fuses with what is round it."""
    working = accumulator_dtype(a.dtype)
    return (a.astype(working) * b.astype(working)).sum(axis, working).astype(a.dtype)


@implements(np.linalg.matmul)
def matmul(a: Any, b: Any) -> Any:
    a, b = factors(a, b)
    if not a.ndim or not b.ndim or a.shape[-1] != b.shape[-min(b.ndim, 2)]:
        raise ValueError(f"matmul: the shapes {a.shape} and {b.shape} are not aligned")
    if a.dtype.kind == "b":
        return matmul(a.astype(np.int32), b.astype(np.int32)) != 0
    if b.ndim == 1:
        return summed_product(a, b)
    if a.ndim == 1:
        return matmul(a[None], b)[..., 0, :]
    if b.ndim == 2:  # one tall product, and not many that share a factor
        rows = a.reshape(math.prod(a.shape[:-1]), a.shape[-1])
        return ops.matmul(rows, b).reshape(*a.shape[:-1], b.shape[-1])
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return ops.matmul(broadcast_to(a, batch + a.shape[-2:]), broadcast_to(b, batch + b.shape[-2:]))


@implements(np.linalg.vecdot)
def vecdot(x1: Any, x2: Any, *, axis: int = -1) -> Any:
    a, b = (moveaxis(each, axis, -1) for each in factors(x1, x2))
    if a.shape[-1] != b.shape[-1]:
        raise ValueError(f"vectors of {a.shape[-1]} and {b.shape[-1]} elements have no dot product")
    return summed_product(a.conj(), b)


OTHER_UFUNCS.update(
    matmul=matmul,
    vecdot=vecdot,
    matvec=lambda a, x: vecdot(a.conj(), x[..., None, :]),
    vecmat=lambda x, a: matmul(x.conj()[..., None, :], a)[..., 0, :],
)


@implements(np.tensordot, np.linalg.tensordot)
def tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    a, b = factors(a, b)
    given: Any = axes if np.iterable(axes) else (range(-axes, 0), range(axes))
    left, right = normalize_axis_tuple(given[0], a.ndim), normalize_axis_tuple(given[1], b.ndim)
    shared = [a.shape[axis] for axis in left]
    if shared != [b.shape[axis] for axis in right]:
        raise ValueError(f"the shapes {a.shape} and {b.shape} are not aligned")
    a, b = moveaxis(a, left, range(-len(left), 0)), moveaxis(b, right, range(len(right)))
    rows, columns, depth = a.shape[: a.ndim - len(left)], b.shape[len(right) :], math.prod(shared)
    if not shared:
        return np.multiply.outer(a, b)
    product = matmul(a.reshape(*rows, depth), b.reshape((depth, math.prod(columns)) if columns else depth))
    return product.reshape(rows + columns)


@implements(np.dot)
def dot(a: Any, b: Any) -> Any:
    a, b = factors(a, b)
    return tensordot(a, b, (-1, -min(b.ndim, 2)) if a.ndim and b.ndim else 0)


@implements(np.inner)
def inner(a: Any, b: Any) -> Any:
    a, b = factors(a, b)
    return tensordot(a, b, (-1, -1) if a.ndim and b.ndim else 0)


implements(np.vdot)(lambda a, b: vecdot(array(a).ravel(), array(b).ravel()))
implements(np.outer, np.linalg.outer)(lambda a, b: array(a).ravel()[:, None] * array(b).ravel())


@implements(np.kron)
def kron(a: Any, b: Any) -> Any:
    a, b = factors(a, b)
    first, second = (1,) * (b.ndim - a.ndim) + a.shape, (1,) * (a.ndim - b.ndim) + b.shape
    blocks = a.reshape([n for size in first for n in (size, 1)]) * b.reshape([n for size in second for n in (1, size)])
    return blocks.reshape([m * n for m, n in zip(first, second, strict=True)])


@implements(np.cross, np.linalg.cross)
def cross(a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: Any = None) -> Any:
    if axis is not None:
        axisa = axisb = axisc = axis
    u, v = (list(moveaxis(each, at, 0)) for each, at in zip(factors(a, b), (axisa, axisb), strict=True))
    if {len(u), len(v)} - {2, 3}:
        raise ValueError("incompatible dimensions for cross product (dimension must be 2 or 3)")
    if len(u) == len(v) == 2:
        return u[0] * v[1] - u[1] * v[0]
    u, v = [*u, 0], [*v, 0]
    return np.stack([u[i] * v[j] - u[j] * v[i] for i, j in ((1, 2), (2, 0), (0, 1))], axisc)


@implements(np.linalg.multi_dot)
def multi_dot(arrays: Any) -> Any:
    return functools.reduce(dot, arrays)


@implements(np.linalg.matrix_power)
def matrix_power(a: Any, n: int) -> Any:
    a = array(a)
    if n < 0:
        raise no_such_function("np.linalg.inv")
    if n <= 1:
        return a if n else broadcast_to(np.eye(a.shape[-1], dtype=a.dtype), a.shape)
    half = matrix_power(a, n // 2)
    return half @ half @ a if n % 2 else half @ half


@implements(np.convolve)
def convolve(a: Any, v: Any, mode: str = "full") -> Any:
    only("mode", mode, ("full", "same", "valid"))
    signal, taps = sorted((array(np.atleast_1d(each)) for each in factors(a, v)), key=len, reverse=True)
    if signal.ndim != 1 or taps.ndim != 1 or not taps.size:
        raise ValueError("the operands must be vectors, and not empty")
    count = taps.size
    low, high = {"full": (count - 1, count - 1), "same": (count // 2, (count - 1) // 2), "valid": (0, 0)}[mode]
    head, tail = signal[: count - 1], signal[signal.size - count + 1 :]
    return concatenate([*_overhanging(head, taps, low, 0), _within(signal, taps), *_overhanging(tail, taps, 0, high)])


def _within(signal: Any, taps: Any) -> Any:
    """The convolution wherever all the taps lie on the signal."""
    count = taps.size
    if count > MAX_UNROLLED_TAPS or accumulator_dtype(signal.dtype) != signal.dtype:
        return summed_product(sliding_window_view(signal, count), taps[::-1])
    length = signal.size - count + 1
    return functools.reduce(np.add, (signal[at : at + length] * taps[-1 - at] for at in range(count)))


def _overhanging(end: Any, taps: Any, low: int, high: int) -> list[Any]:
    """Its part, if any, where taps hang over one end. Those are left out: an infinite one times 0 would be NaN."""
    if not low + high:
        return []
    samples, inside = (
        sliding_window_view(pad(each, 0, [low], [high]), taps.size) for each in (end, full(end.shape, True, bool))
    )
    return [summed_product(samples, np.where(inside, taps[::-1], np.zeros_like(taps)))]


@implements(np.correlate)
def correlate(a: Any, v: Any, mode: str = "valid") -> Any:
    a, v = factors(a, v)
    return convolve(a, v[::-1].conj(), mode) if a.size >= v.size else correlate(v, a, mode)[::-1].conj()
