"""Mean and variance together, in one trip through memory and without E[x²] - E[x]².

The data is cut into blocks that fit the cache. A first pass over a block finds its mean, and a second sums the
distances from that mean, and their squares. The blocks are then merged in float64.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from passlab.core.combiners import COMBINERS
from passlab.core.composite import composite
from passlab.core.numerics import accumulator_dtype, round_to, widen
from passlab.core.op import require
from passlab.core.ops.reduction import group_axes, keepdims_shape, reduce_keeping_axes, reduced_type
from passlab.core.ops.shape import ints, reshape, slice_axis
from passlab.core.types import Shape, Type, is_float

BLOCK_ELEMENTS = 8192  # 32 KB of float32
MIN_BLOCK_LENGTH = 64  # below this, merging the blocks would cost as much as reading them


class Blocks(NamedTuple):
    """The summaries of blocks of `length` elements each, in float64."""

    length: int
    centres: Any  # their means, as rounded
    distances: Any  # the sums of x - centre, which make up for that rounding
    squares: Any  # the sums of (x - centre)²


def _sum(x: Any, axes: Sequence[int]) -> Any:
    return reduce_keeping_axes(x, "add", axes)


def _summarise(x: Any, axis: int, length: int) -> Blocks:
    """Cut `axis` into blocks of `length`. The summaries have one element for each block along it."""
    before, count, after = x.shape[:axis], x.shape[axis] // length, x.shape[axis + 1 :]
    blocks = reshape(x, (*before, count, length, *after))
    centres = _sum(blocks, [axis + 1]) / length
    distances = blocks - centres
    sums = centres, _sum(distances, [axis + 1]), _sum(distances * distances, [axis + 1])
    return Blocks(length, *(reshape(each, (*before, count, *after)).astype(np.float64) for each in sums))


def _merge(pieces: Sequence[Blocks], axes: Shape, count: int) -> tuple[Any, Any]:
    """The mean of all the blocks, and the sum of squared distances from it."""

    def total(terms: Iterable[Any]) -> Any:
        return functools.reduce(np.add, (_sum(term, axes) for term in terms))

    # An infinite centre leaves distances of NaN, which must not spoil an infinite mean.
    mean = total(n * centres + np.where(np.isnan(ds), 0.0, ds) for n, centres, ds, _ in pieces) / count
    gaps = [piece.centres - mean for piece in pieces]
    return mean, total(sq + gap * (2 * ds + n * gap) for gap, (n, _, ds, sq) in zip(gaps, pieces, strict=True))


def block_plan(shape: Shape, axes: Shape) -> tuple[int, int] | None:
    """The grouped axis to cut and the length of its blocks, or None if two plain passes stay in the cache."""
    shape, axes = group_axes(shape, axes)
    if not axes or math.prod(shape) <= BLOCK_ELEMENTS:
        return None
    has_rows = axes[-1] == len(shape) - 1 and shape[-1] >= MIN_BLOCK_LENGTH
    axis = axes[-1] if has_rows else max(axes, key=shape.__getitem__)
    size, limit = shape[axis], max(BLOCK_ELEMENTS // math.prod(shape[axis + 1 :]), MIN_BLOCK_LENGTH)
    if size <= limit:
        return (axis, size) if len(axes) > 1 else None
    # A length that divides the axis saves a separate last block.
    return axis, next((length for length in range(limit, limit // 2, -1) if size % length == 0), limit)


def blocked_moments(x: Any, axes: Shape, axis: int, length: int) -> tuple[Any, Any]:
    """The float64 mean over `axes` and the sum of squared distances from it, from blocks of `length` along `axis`."""
    x = x.astype(accumulator_dtype(x.dtype))
    size = x.shape[axis]
    whole = size - size % length
    pieces = [_summarise(slice_axis(x, axis, 0, whole), axis, length)]
    if whole < size:
        pieces.append(_summarise(slice_axis(x, axis, whole, size), axis, size - whole))
    return _merge(pieces, axes, math.prod(x.shape[each] for each in axes))


def finish_moments(x: Any, axes: Shape, ddof: float, mean: Any, squares: Any) -> tuple[Any, Any]:
    """The results of `moments`, from the mean and the sum of squared distances."""
    variance = squares / max(math.prod(x.shape[axis] for axis in axes) - ddof, 0)
    shape = reduced_type(x.type, axes).shape
    return reshape(mean.astype(x.dtype), shape), reshape(variance.astype(x.dtype), shape)


def _moments_type(x: Type, *, axes: Shape, ddof: float = 0) -> tuple[Type, Type]:
    require(is_float(x.dtype), "it takes real floats")
    require(type(ddof) in (int, float), f"ddof must be a number, not {ddof!r}")
    return reduced_type(x, axes), reduced_type(x, axes)


def _wide_moments(x: np.ndarray, *, axes: Shape, ddof: float = 0) -> tuple[np.ndarray, np.ndarray]:
    wide, count = widen(x), math.prod(x.shape[axis] for axis in axes)
    mean = COMBINERS["add"].reduce([wide], axes)[0] / count
    distances = wide - np.reshape(mean, keepdims_shape(x.shape, axes))
    variance = COMBINERS["add"].reduce([distances * distances], axes)[0] / max(count - ddof, 0)
    return round_to(mean, x.dtype), round_to(variance, x.dtype)


@composite(name="moments", infer=_moments_type, meaning=_wide_moments, arithmetic=True)
def _moments(x: Any, *, axes: Shape, ddof: float = 0) -> tuple[Any, Any]:
    """The mean and the variance over `axes`. The variance is divided by the count less `ddof`."""
    if plan := block_plan(x.shape, axes):
        shape, grouped = group_axes(x.shape, axes)
        return finish_moments(x, axes, ddof, *blocked_moments(reshape(x, shape), grouped, *plan))
    wide = x.astype(accumulator_dtype(x.dtype))
    mean = _sum(wide, axes) / math.prod(x.shape[axis] for axis in axes)
    distances = wide - mean
    return finish_moments(x, axes, ddof, mean, _sum(distances * distances, axes))


def moments(x: Any, axes: Iterable[int], ddof: float = 0) -> tuple[Any, Any]:
    """The mean and the variance, which lack the axes."""
    return _moments(x, axes=tuple(sorted(ints(axes))), ddof=ddof)
