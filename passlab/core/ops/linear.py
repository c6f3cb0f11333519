"""Sums of products: matrix multiplication and convolution."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from passlab.core.composite import as_value
from passlab.core.graph import emit
from passlab.core.numerics import round_to, widen
from passlab.core.op import define, require
from passlab.core.ops.checks import check_ints, check_same_elements
from passlab.core.ops.shape import ints, window_counts, window_view
from passlab.core.ops.words import BYTES, WORD
from passlab.core.types import Shape, Type

if TYPE_CHECKING:
    from passlab.core.value import Value

Pads = tuple[tuple[int, int], ...]


def _product_type(a: Type, b: Type, least_rank: int) -> Type:
    """The result's type but for its shape. Unsigned bytes by signed ones, as in quantised models, give int32."""
    is_widening = (a.dtype, b.dtype) in BYTES and not b.quant
    require(not a.quant, "dequantise the operands first")
    if not is_widening:
        check_same_elements("the second operand", b, a)
    require(a.ndim == b.ndim >= least_rank, f"the operands must have the same number of axes, at least {least_rank}")
    return a.with_dtype(WORD) if is_widening else a


def _matmul_type(a: Type, b: Type) -> Type:
    result = _product_type(a, b, 2)
    require(a.shape[:-2] == b.shape[:-2], "the batch axes must be equal")
    require(a.shape[-1] == b.shape[-2], f"rows of {a.shape[-1]} elements do not match columns of {b.shape[-2]}")
    return result.with_shape((*a.shape[:-1], b.shape[-1]))


def _matmul(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    if a.dtype != b.dtype:
        a, b = a.astype(WORD), b.astype(WORD)
    if a.dtype.kind in "iu" and a.size and b.size and _magnitude(a) * _magnitude(b) * a.shape[-1] < 2**53:
        # NumPy has no fast integer product, and float64 is exact here.
        return (a.astype(np.float64) @ b.astype(np.float64)).astype(np.int64).astype(a.dtype)
    # Without BLAS, as for long doubles, NumPy's loop walks down b's columns: make those contiguous.
    columns = widen(b.mT).mT if a.itemsize >= 8 else widen(b)
    return round_to(widen(a) @ columns, a.dtype)


def _magnitude(integers: np.ndarray) -> int:
    return max(int(integers.max()), -int(integers.min()))


define(
    "matmul",
    _matmul_type,
    _matmul,
    contraction=True,
    arithmetic=True,
    correctly_rounded=False,
    doc="The matrix product over the last two axes. Of a uint8 and an int8 operand it is int32.",
)


def matmul(a: Value, b: Value) -> Value:
    return emit("matmul", as_value(a), as_value(b))


def _conv_type(x: Type, w: Type, *, strides: Shape, pads: Pads, dilations: Shape, groups: int) -> Type:
    result = _product_type(x, w, 3)
    (batch, channels, *image), (filters, depth, *kernel) = x.shape, w.shape
    check_ints("strides", strides, len(image), least=1)
    check_ints("dilations", dilations, len(image), least=1)
    require(type(pads) is tuple and len(pads) == len(image), f"pads must be {len(image)} pairs (low, high)")
    for pair in pads:
        check_ints("a pair of pads", pair, 2)
    require(all(kernel), "the kernel is empty")
    require(type(groups) is int and groups > 0, f"groups must be a positive int, not {groups!r}")
    require(filters % groups == 0, f"{filters} filters do not divide into {groups} groups")
    require(channels == depth * groups, f"{groups} groups of filters of depth {depth} do not match {channels} channels")
    padded = tuple(size + sum(pair) for size, pair in zip(image, pads, strict=True))
    return result.with_shape((batch, filters, *window_counts(padded, tuple(kernel), strides, dilations)))


def _conv(x: np.ndarray, w: np.ndarray, *, strides: Shape, pads: Pads, dilations: Shape, groups: int) -> np.ndarray:
    """For each group, a matrix product of its filters with the image's patches."""
    (filters, _, *kernel), rank = w.shape, len(pads)
    padded = np.pad(x, ((0, 0), (0, 0), *pads))
    view = window_view(padded, sizes=(1, 1, *kernel), strides=(1, 1, *strides), dilations=(1, 1, *dilations))
    positions = view.shape[2 : 2 + rank]
    view = view.reshape(*x.shape[:2], *positions, *kernel)
    patches = view.transpose(0, 1, *range(2 + rank, 2 + 2 * rank), *range(2, 2 + rank))
    matrices = w.reshape(groups, filters // groups, math.prod(w.shape[1:]))
    result = np.empty((len(x), filters, *positions), x.dtype if x.dtype == w.dtype else WORD)
    for image, output in zip(patches, result, strict=True):
        columns = image.reshape(groups, matrices.shape[2], math.prod(positions))
        output[...] = _matmul(matrices, columns).reshape(output.shape)
    return result


define(
    "conv",
    _conv_type,
    _conv,
    contraction=True,
    defaults={"groups": 1},
    arithmetic=True,
    correctly_rounded=False,
    doc="Slides filters w[filter, channel, ...] over images x[batch, channel, ...], without flipping them.",
)


def conv(
    x: Value,
    w: Value,
    strides: Iterable[int] | None = None,
    pads: Iterable[Iterable[int]] | None = None,
    dilations: Iterable[int] | None = None,
    groups: int = 1,
) -> Value:
    x, w = as_value(x), as_value(w)
    ones = (1,) * (len(x.shape) - 2)
    strides, dilations = (ones if each is None else ints(each) for each in (strides, dilations))
    pairs = ((0, 0),) * len(ones) if pads is None else tuple(map(ints, pads))
    return emit("conv", x, w, strides=strides, pads=pairs, dilations=dilations, groups=int(groups))
