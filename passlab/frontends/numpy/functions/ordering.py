"""Sorting, quantiles, and searching in sorted arrays."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from passlab.core.graph import full
from passlab.core.numerics import accumulator_dtype, is_inexact
from passlab.core.ops.indexing import gather, take_along_last
from passlab.core.ops.promotion import WEAK_TYPES, common_dtype
from passlab.core.ops.sorting import rank
from passlab.core.value import Value

from .reductions import reduced_count
from .shapes import broadcast_to, moveaxis
from .table import array, as_axes, as_inexact, checked, flat_unless_axis, implements, only

MAX_COMPARISONS = 8  # up to this many sorted elements, comparing with each beats a binary search


@implements(np.argsort)
def argsort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    """It is always stable."""
    a, axis = flat_unless_axis(a, axis)
    rows = moveaxis(a, axis, -1)
    if a.dtype.kind == "c":
        return moveaxis(lexsort((rows.imag, rows.real)), -1, axis)
    return moveaxis(rank(rows.astype(np.uint8) if a.dtype.kind == "b" else rows), -1, axis)


@implements(np.ndarray.sort, in_place=True)
@implements(np.sort)
def sort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    a, axis = flat_unless_axis(a, axis)
    rows = moveaxis(a, axis, -1)
    return moveaxis(take_along_last(rows, argsort(rows)), -1, axis)


# A sorted array is partitioned at every place.
implements(np.partition)(lambda a, kth, axis=-1: sort(a, axis))
implements(np.ndarray.partition, in_place=True)(lambda a, kth, axis=-1: sort(a, axis))
implements(np.argpartition)(lambda a, kth, axis=-1: argsort(a, axis))


@implements(np.lexsort)
def lexsort(keys: Any, axis: int = -1) -> Any:
    first, *others = (moveaxis(array(key), axis, -1) for key in keys)
    order = argsort(first)
    for key in others:
        order = take_along_last(order, argsort(take_along_last(key, order)))
    return moveaxis(order, -1, axis)


def _sorted_rows(a: Any, axes: Any, skip_nan: bool) -> tuple[Any, Any]:
    """The reduced axes as one last axis, in order, and how many of each row count. A row with none gives NaN."""
    rows = moveaxis(a, axes, range(-len(axes), 0))
    rows = sort(rows.reshape(*rows.shape[: a.ndim - len(axes)], reduced_count(a.shape, axes)))
    if not rows.shape[-1]:
        return full((*rows.shape[:-1], 1), np.nan, as_inexact(a).dtype), array(1)
    if not is_inexact(a.dtype):
        return rows, array(rows.shape[-1])
    if skip_nan:
        return rows, (~np.isnan(rows)).sum(-1, keepdims=True)
    return np.where(np.isnan(rows[..., -1:]), np.nan, rows), array(rows.shape[-1])


def _at(rows: Any, positions: Any) -> Any:
    return take_along_last(rows, broadcast_to(positions.astype(np.int64), (*rows.shape[:-1], positions.shape[-1])))


def _arranged(result: Any, leading: Any, a: Any, axes: Any, keepdims: bool) -> Any:
    sizes = [1 if axis in axes else size for axis, size in enumerate(a.shape) if keepdims or axis not in axes]
    return moveaxis(result, -1, 0).reshape(*leading, *sizes) if leading or sizes else result.reshape(())


def _median(skip_nan: bool, a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    a = array(a)
    axes = as_axes(axis, a.ndim)
    rows, count = _sorted_rows(a, axes, skip_nan)
    low, high = (as_inexact(_at(rows, np.atleast_1d(middle // 2))) for middle in (count - 1, count))
    mean = (low.astype(accumulator_dtype(low.dtype)) + high) / 2
    return _arranged(np.where(count % 2 == 1, low, mean.astype(low.dtype)), (), a, axes, keepdims)


def _quantile(
    skip_nan: bool, scale: int, a: Any, q: Any, axis: Any = None, *, method: str = "linear", keepdims: bool = False
) -> Any:
    only("method", method, ("linear", "lower", "higher", "nearest", "midpoint"))
    a = array(a)
    axes, weak = as_axes(axis, a.ndim), type(q) in WEAK_TYPES or getattr(q, "weak", False)
    dtype = as_inexact(a).dtype if weak else common_dtype(as_inexact(a), as_inexact(q))
    fractions = as_inexact(q) / scale
    known = array(q).constant
    if known is None:
        fractions = checked(fractions, ((fractions >= 0) & (fractions <= 1)).all())
    elif not ((known >= 0) & (known <= scale)).all():
        raise ValueError(f"{'Percentiles' if scale == 100 else 'Quantiles'} must be in the range [0, {scale}]")
    rows, count = _sorted_rows(a, axes, skip_nan)
    place = (count - 1) * fractions.ravel()
    if method == "linear" and scale == 1 and not is_inexact(array(q).dtype):
        method = "lower"  # 0 and 1 fall on elements, which keep their dtype
    if rounding := {"lower": np.floor, "higher": np.ceil, "nearest": np.rint}.get(method):
        return _arranged(_at(rows, rounding(place)), fractions.shape, a, axes, keepdims)
    low, high = _at(rows, np.floor(place)).astype(dtype), _at(rows, np.ceil(place)).astype(dtype)
    share = array(place - np.floor(place) if method == "linear" else 0.5, dtype)
    between = np.where(share < 0.5, low + (high - low) * share, high - (high - low) * (1 - share))
    return _arranged(between, fractions.shape, a, axes, keepdims)


implements(np.median)(functools.partial(_median, False))
implements(np.nanmedian)(functools.partial(_median, True))
implements(np.quantile)(functools.partial(_quantile, False, 1))
implements(np.nanquantile)(functools.partial(_quantile, True, 1))
implements(np.percentile)(functools.partial(_quantile, False, 100))
implements(np.nanpercentile)(functools.partial(_quantile, True, 100))


def _sorts_before(a: Any, b: Any) -> Any:
    return ~(a >= b) & (a == a) if is_inexact(a.dtype) else a < b


@implements(np.searchsorted)
def searchsorted(a: Any, v: Any, side: str = "left", sorter: Any = None) -> Any:
    """A binary search with the same number of steps for every element, and so with no branch."""
    only("side", side, ("left", "right"))
    dtype = common_dtype(array(a), array(v))
    a, v = array(a, dtype) if sorter is None else array(a, dtype)[sorter], array(v, dtype)
    if a.ndim != 1:
        raise ValueError("the sorted array must have one axis")

    def is_passed(element: Any) -> Any:
        return _sorts_before(element, v) if side == "left" else ~_sorts_before(v, element)

    position: Value = full(v.shape, 0, np.int64)
    if a.size <= MAX_COMPARISONS:
        return sum(map(is_passed, a), position)
    remaining = a.size
    while remaining > 1:
        half = remaining // 2
        position += is_passed(gather(a, position + (half - 1), mode="clip")) * half
        remaining -= half
    return position + is_passed(gather(a, position, mode="clip"))


@implements(np.digitize)
def digitize(x: Any, bins: Any, right: bool = False) -> Any:
    bins, side = array(bins), "left" if right else "right"
    known = bins.constant
    if bins.size < 2 or (known is not None and known[0] <= known[-1]):
        return searchsorted(bins, x, side)
    falling = bins[0] > bins[-1]
    found = searchsorted(np.where(falling, bins[::-1], bins), x, side)
    return np.where(falling, bins.size - found, found)


@implements(np.interp)
def interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None) -> Any:
    x, xp, fp = array(x, np.float64), array(xp, np.float64), array(fp)
    fp = fp.astype(np.result_type(fp.dtype, np.float64))
    if xp.ndim != 1 or xp.shape != fp.shape or not xp.size:
        raise ValueError("xp and fp must be vectors of one length, and not empty")
    if period is not None:
        period, left, right = abs(period), None, None
        x, order = x % period, argsort(xp % period)
        xp, fp = (xp % period)[order], fp[order]
        xp, fp = np.concatenate((xp[-1:] - period, xp, xp[:1] + period)), np.concatenate((fp[-1:], fp, fp[:1]))
    after = searchsorted(xp, x, "right")
    x0, x1, y0, y1 = (gather(table, index, mode="clip") for table in (xp, fp) for index in (after - 1, after))
    slope = (y1 - y0) / (x1 - x0)
    line = slope * (x - x0) + y0
    # Beside an infinite sample, the line may be NaN from one end and not from the other.
    line = np.where(np.isnan(line), np.where(y0 == y1, y0, slope * (x - x1) + y1), line)
    result = np.where(x == x0, y0, np.where(np.isnan(x), x, line))
    result = np.where(x < xp[0], fp[0] if left is None else array(left, fp.dtype), result)
    return np.where(x > xp[-1], fp[-1] if right is None else array(right, fp.dtype), result)


@implements(np.isin)
def isin(element: Any, test_elements: Any, assume_unique: bool = False, invert: bool = False) -> Any:
    element, tests = array(element), array(test_elements).ravel()
    if tests.size <= MAX_COMPARISONS:
        found = (element[..., None] == tests).any(-1)
    else:
        tests = sort(tests)
        found = gather(tests, searchsorted(tests, element), mode="clip") == element
    return ~found if invert else found
