"""Making arrays: from lists of traced values, like other arrays, and in other dtypes."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from passlab.core import graph
from passlab.core.numerics import is_inexact
from passlab.core.ops import shape as ops
from passlab.core.ops.promotion import as_operand, common_dtype, convert, fitted
from passlab.core.value import Value, unsupported

from .joining import stack
from .keys import fixed_distance
from .shapes import broadcast_to, diagonal, moveaxis
from .table import array, as_shape, implements, static

implements(np.ndarray.copy, np.copy)(lambda a, order="K": array(a))
implements(np.iscomplexobj)(lambda x: array(x).dtype.kind == "c")
implements(np.isrealobj)(lambda x: array(x).dtype.kind != "c")


@implements(np.ndarray.astype, np.astype)
def astype(x: Any, dtype: Any, order: str = "K", casting: Any = "unsafe", *, copy: bool = True) -> Any:
    dtype = np.dtype(dtype)
    if casting != "unsafe" and not np.can_cast(x.dtype, dtype, casting):
        raise TypeError(f"Cannot cast array data from {x.dtype!r} to {dtype!r} according to the rule {casting!r}")
    # NumPy goes through a wider integer, so -1.0 becomes a uint8 of 255.
    if dtype.kind in "iu" and is_inexact(x.dtype) and (dtype.itemsize < 4 or dtype == np.uint32):
        x = convert(x, np.int32 if dtype.itemsize < 4 else np.int64)
    return convert(x, dtype)


@implements(np.result_type)
def result_type(*arrays_and_dtypes: Any) -> Any:
    examples = [each.dtype.type(0).item() if getattr(each, "weak", False) else each for each in arrays_and_dtypes]
    return np.result_type(*[each.dtype if isinstance(each, Value) else each for each in examples])


@implements(np.array)
def from_nested(object: Any, dtype: Any = None, *, copy: Any = True, order: Any = None, ndmin: int = 0) -> Any:
    is_nested = isinstance(object, list | tuple)
    result = stack([array(item, dtype) for item in object]) if is_nested else array(object, dtype)
    return result.reshape((1,) * (ndmin - result.ndim) + result.shape)


@implements(np.asarray, np.asanyarray, np.require)
def asarray(a: Any, dtype: Any = None, order: Any = None, *, copy: Any = None, requirements: Any = None) -> Any:
    return array(a, dtype)


implements(np.ascontiguousarray, np.asfortranarray)(lambda a, dtype=None: np.atleast_1d(array(a, dtype)))


@implements(np.fromiter)
def fromiter(iter: Any, dtype: Any, count: int = -1) -> Any:
    return array(list(iter)[: None if count < 0 else count], dtype)


@implements(np.full)
def full(shape: Any, fill_value: Any, dtype: Any = None, order: Any = "C") -> Any:
    fill, shape = as_operand(fill_value), as_shape(shape)
    if isinstance(fill, Value | np.ndarray):
        return broadcast_to(array(fill, dtype), shape)
    return graph.full(shape, fill, common_dtype(fill) if dtype is None else dtype)


@implements(np.full_like)
def full_like(a: Any, fill_value: Any, dtype: Any = None, order: Any = "K", *, shape: Any = None) -> Any:
    a = array(a)
    return full(a.shape if shape is None else shape, fill_value, a.dtype if dtype is None else dtype)


@implements(np.zeros_like, np.empty_like)
def zeros_like(a: Any, dtype: Any = None, order: Any = "K", *, shape: Any = None) -> Any:
    return full_like(a, 0, dtype, shape=shape)


@implements(np.ones_like)
def ones_like(a: Any, dtype: Any = None, order: Any = "K", *, shape: Any = None) -> Any:
    return full_like(a, 1, dtype, shape=shape)


@implements(np.arange)
def arange(start: Any, stop: Any = None, step: Any = 1, dtype: Any = None) -> Any:
    are_traced = all(isinstance(each, Value) and each.dtype.kind == "i" for each in (start, stop))
    distance = fixed_distance(start, stop) if are_traced and type(step) is int else None
    if distance is None:
        raise unsupported("the length of np.arange is fixed when it is traced. Write np.arange(i, i + n), or mask one")
    return array(array(start, np.int64) + np.arange(0, distance, step), dtype)


@implements(np.linspace)
def linspace(
    start: Any, stop: Any, num: Any = 50, endpoint: bool = True, retstep: bool = False, dtype: Any = None, axis: int = 0
) -> Any:
    num, working = operator.index(static(num, "num")), common_dtype(start, stop, 1.0)
    start, stop = array(start, working), array(stop, working)
    gaps = num - 1 if endpoint else num
    step = (stop - start) / gaps if gaps > 0 else full((), np.nan, working)
    counts = ops.iota((num, *[1] * (stop - start).ndim))
    points = counts.astype(working) * (step if gaps > 0 else stop - start) + start
    if endpoint and num > 1:
        points = np.where(counts == num - 1, stop, points)
    if dtype is not None:
        points = (np.floor(points) if np.dtype(dtype).kind in "iu" else points).astype(dtype)
    points = moveaxis(points, 0, axis)
    return (points, step) if retstep else points


@implements(np.logspace)
def logspace(start: Any, stop: Any, num: Any = 50, endpoint: bool = True, base: Any = 10.0, dtype: Any = None) -> Any:
    return array(np.power(base, linspace(start, stop, num, endpoint)), dtype)


def _triangle(compare: np.ufunc, m: Any, k: int = 0) -> Any:
    m = array(m)
    shape = (m.shape * 2)[-2:]
    return np.where(compare(ops.iota(shape, 1) - ops.iota(shape, 0), k), m, fitted(0, m.dtype, ()))


implements(np.tril)(functools.partial(_triangle, np.less_equal))
implements(np.triu)(functools.partial(_triangle, np.greater_equal))


@implements(np.diagflat)
def diagflat(v: Any, k: int = 0) -> Any:
    v = array(v).ravel()
    shape = (v.size + abs(k),) * 2
    row = ops.pad(v, 0, [max(k, 0)], [max(-k, 0)])
    return np.where(ops.iota(shape, 1) - ops.iota(shape, 0) == k, row, fitted(0, v.dtype, ()))


@implements(np.diag)
def diag(v: Any, k: int = 0) -> Any:
    v = array(v)
    if v.ndim not in (1, 2):
        raise ValueError("Input must be 1- or 2-d.")
    return diagflat(v, k) if v.ndim == 1 else diagonal(v, k)


@implements(np.vander)
def vander(x: Any, N: int | None = None, increasing: bool = False) -> Any:
    x = array(x)
    columns = [ones_like(x, np.promote_types(x.dtype, int))]
    for _ in range(1, x.size if N is None else N):
        columns.append(columns[-1] * x)
    return stack(columns if increasing else columns[::-1], 1)[:, :N]


@implements(np.meshgrid)
def meshgrid(*xi: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> tuple[Any, ...]:
    vectors = [array(each) for each in xi]
    shells = np.meshgrid(*[np.empty(each.size, bool) for each in vectors], sparse=True, indexing=indexing)  # type: ignore[call-overload]
    grids = [vector.reshape(each.shape) for vector, each in zip(vectors, shells, strict=True)]
    return tuple(grids if sparse else np.broadcast_arrays(*grids))
