"""Means, spreads, norms and counts."""

from __future__ import annotations

import functools
import math
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from passlab.core.graph import full
from passlab.core.numerics import accumulator_dtype, is_inexact
from passlab.core.ops.indexing import scatter
from passlab.core.ops.promotion import as_operand, common_dtype
from passlab.core.ops.statistics import moments
from passlab.core.value import Value, unsupported

from .ordering import searchsorted
from .reductions import kept, reduced_count, total
from .shapes import broadcast_to
from .table import array, as_axes, as_inexact, checked, implements, static


def _count(a: Any, axes: Any, keepdims: bool, where: Any) -> Any:
    if where is True:
        return reduced_count(a.shape, axes)
    return total(broadcast_to(where, a.shape), axes, keepdims=keepdims).astype(a.real.dtype)


@implements(np.mean)
def mean(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, where: Any = True) -> Any:
    a = as_inexact(a) if dtype is None else array(a, dtype)
    axes, working = as_axes(axis, a.ndim), a.astype(accumulator_dtype(a.dtype))
    sums = total(working, axes, working.dtype, keepdims=keepdims, where=where)
    return (sums / _count(working, axes, keepdims, where)).astype(a.dtype)


def _squared_size(x: Any) -> Any:
    return x.real * x.real + x.imag * x.imag if x.dtype.kind == "c" else x * x


@implements(np.var)
def var(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    ddof: Any = 0,
    keepdims: bool = False,
    where: Any = True,
    correction: Any = None,
) -> Any:
    a = as_inexact(array(a, dtype))
    axes, ddof = as_axes(axis, a.ndim), np.asarray(static(ddof if correction is None else correction, "ddof")).item()
    if where is True and a.dtype.kind != "c":
        return kept(moments(a, axes, ddof)[1], a.shape, axes, keepdims)
    working = a.astype(accumulator_dtype(a.dtype))
    squares = _squared_size(working - mean(working, axes, keepdims=True, where=where))
    freedom = np.maximum(array(_count(squares, axes, keepdims, where), squares.dtype) - ddof, 0)
    return (total(squares, axes, keepdims=keepdims, where=where) / freedom).astype(a.real.dtype)


@implements(np.std)
def std(a: Any, axis: Any = None, dtype: Any = None, **options: Any) -> Any:
    return np.sqrt(var(a, axis, dtype, **options))


def _skipping_nan(function: Any, a: Any, axis: Any = None, dtype: Any = None, **options: Any) -> Any:
    a = array(a)
    where = ~np.isnan(a) & options.pop("where", True)
    result = function(a, axis, dtype, where=where, **options)
    if ddof := options.get("ddof"):
        result = np.where(total(where, axis, keepdims=options.get("keepdims")) > ddof, result, np.nan)
    return result


implements(np.nanmean)(functools.partial(_skipping_nan, mean))
implements(np.nanvar)(functools.partial(_skipping_nan, var))
implements(np.nanstd)(functools.partial(_skipping_nan, std))


@implements(np.average)
def average(a: Any, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: bool = False) -> Any:
    a = array(a)
    if weights is None:
        result = mean(a, axis, keepdims=keepdims)
        scale = array(reduced_count(a.shape, as_axes(axis, a.ndim)), result.dtype)
    else:
        weights = array(weights)
        dtype = np.result_type(a.dtype, weights.dtype, *[np.float64] * (not is_inexact(a.dtype)))
        if weights.shape != a.shape:
            axes = () if axis is None else normalize_axis_tuple(axis, a.ndim)
            if weights.shape != tuple(a.shape[each] for each in axes):
                raise ValueError("Shape of weights must be consistent with shape of a along specified axis.")
            shape = [size if each in axes else 1 for each, size in enumerate(a.shape)]
            weights = weights.transpose(np.argsort(axes)).reshape(shape)
        scale = total(weights, axis, dtype, keepdims=keepdims)
        result = total(a.astype(dtype) * weights.astype(dtype), axis, keepdims=keepdims) / scale
    return (result, broadcast_to(scale, result.shape)) if returned else result


@implements(np.cov)
def cov(
    m: Any,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: Any = None,
    fweights: Any = None,
    *,
    dtype: Any = None,
) -> Any:
    tables = [array(each) for each in (m, y) if each is not None]
    rows = np.concatenate([each.reshape(1, -1) if each.ndim < 2 else each if rowvar else each.T for each in tables])
    rows = array(rows, np.result_type(rows.dtype, np.float64) if dtype is None else dtype)
    ddof = int(not bias) if ddof is None else operator.index(ddof)
    if fweights is None:
        centred = rows - rows.mean(1, keepdims=True)
        return (centred @ centred.T.conj() / max(rows.shape[1] - ddof, 0)).squeeze()
    counts = array(fweights, rows.real.dtype)
    centred = rows - average(rows, 1, counts, keepdims=True)
    return (centred * counts @ centred.T.conj() / np.maximum(counts.sum() - ddof, 0)).squeeze()


@implements(np.corrcoef)
def corrcoef(x: Any, y: Any = None, rowvar: bool = True, *, dtype: Any = None) -> Any:
    return correlations(cov(x, y, rowvar, dtype=dtype))


def correlations(covariance: Any) -> Any:
    if not covariance.ndim:
        return covariance / covariance
    spreads = np.sqrt(covariance.diagonal().real)
    ratios = covariance / spreads[:, None] / spreads
    return ratios if ratios.dtype.kind == "c" else ratios.clip(-1, 1)


@implements(np.linalg.vector_norm)
def vector_norm(x: Any, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Any:
    x, ord = as_inexact(x), static(ord, "ord")
    if ord is None or ord == 2:
        working = x.astype(accumulator_dtype(x.dtype))
        return array(np.sqrt(total(_squared_size(working), axis, keepdims=keepdims)), x.real.dtype)
    if isinstance(ord, str):
        raise ValueError(f"Invalid norm order '{ord}' for vectors")
    sizes = abs(x)
    if abs(ord) == math.inf:
        return sizes.max(axis, keepdims=keepdims, initial=0) if ord > 0 else sizes.min(axis, keepdims=keepdims)
    if ord in (0, 1):
        return total(sizes if ord else x != 0, axis, sizes.dtype, keepdims=keepdims)
    return total(sizes ** float(ord), axis, keepdims=keepdims) ** (1 / float(ord))


@implements(np.linalg.norm)
def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    x, ord = as_inexact(x), static(ord, "ord")
    axes = tuple(range(x.ndim)) if axis is None else normalize_axis_tuple(axis, x.ndim)
    if ord is None or len(axes) == 1:
        return vector_norm(x, axis=axes, keepdims=keepdims, ord=ord)
    if len(axes) != 2:
        raise ValueError("Improper number of dimensions to norm.")
    if ord in ("fro", "f"):
        return vector_norm(x, axis=axes, keepdims=keepdims)
    if ord not in (1, -1, math.inf, -math.inf):
        raise unsupported(f"the matrix norm {ord!r} needs singular values. Use pl.callback(np.linalg.norm, ...)")
    sums = total(abs(x), axes[abs(ord) != 1], keepdims=True)
    return sums.max(axes, keepdims=keepdims, initial=0) if ord > 0 else sums.min(axes, keepdims=keepdims)


implements(np.linalg.matrix_norm)(lambda x, *, keepdims=False, ord="fro": norm(x, ord, (-2, -1), keepdims))


def _tally(bins: Any, count: int, weights: Any, mode: str) -> Any:
    weights = full(bins.shape, 1, np.int64) if weights is None else weights
    return scatter(full((count,), 0, weights.dtype), weights, bins, combiner="add", mode=mode)


@implements(np.bincount)
def bincount(x: Any, weights: Any = None, minlength: Any = 0) -> Any:
    """The result has `minlength` elements, and a value past them is an IndexError."""
    x, count = array(x).astype(np.int64, casting="safe"), static(minlength, "minlength")
    if not count:
        count = int(x.known("its largest decides the length of np.bincount. Give minlength=").max(initial=-1)) + 1
    return _tally(np.where(x < 0, count, x), count, None if weights is None else array(weights, np.float64), "raise")


def _edges(a: Any, bins: Any, ends: Any) -> Any:
    """NumPy makes and checks those that are known. Others are checked at run time: a NaN among them is out of order."""
    if np.ndim(as_operand(bins)):
        edges = as_operand(bins)
    elif ends is None and a.size:
        edges = _even_edges(as_inexact(a).min(), as_inexact(a).max(), bins)
    elif ends is not None and any(isinstance(each, Value) for each in ends):
        edges = _even_edges(array(ends[0], float), array(ends[1], float), bins).astype(common_dtype(a, *ends, 1.0))
    else:
        edges = np.histogram_bin_edges(np.empty(0, a.dtype), static(bins, "bins"), ends)
    if isinstance(edges, Value):
        return checked(array(edges), (edges[:-1] <= edges[1:]).all())
    return array(np.histogram_bin_edges([], edges))


def _even_edges(low: Any, high: Any, bins: Any) -> Any:
    margin = (low == high).astype(low.dtype) / 2
    return np.linspace(low - margin, high + margin, static(bins, "bins") + 1)


@implements(np.histogram)
def histogram(a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None) -> tuple[Any, Any]:
    a = array(a).ravel()
    if isinstance(bins, str):
        raise unsupported(f"bins={bins!r} makes a shape depend on the data: give a number or the edges")
    edges = _edges(a, bins, range)
    count = edges.size - 1
    positions = np.where(a == edges[-1], count, searchsorted(edges, a, "right")) - 1
    counts = _tally(positions, count, None if weights is None else array(weights).ravel(), "drop")
    return counts / np.diff(edges).astype(float) / counts.sum() if density else counts, edges
