"""The options and methods of ufuncs: `dtype=`, `where=`, `reduce`, `accumulate`, `outer` and `at`."""

from __future__ import annotations

import functools
import itertools
from typing import Any

import numpy as np

from passlab.core.combiners import COMBINERS
from passlab.core.numerics import is_inexact
from passlab.core.ops.promotion import common_dtype
from passlab.core.ops.ufuncs import apply_ufunc
from passlab.core.value import no_such_function, unsupported

from .indexing import setitem
from .reductions import ON_BOOL, accumulate_with, reduce_with, working_dtype
from .shapes import moveaxis
from .special import logsumexp
from .table import array, implements, static

ASSOCIATIVE = {np.fmax, np.fmin, np.logaddexp, np.logaddexp2, np.gcd}
WITHOUT_NAN = {np.fmax: np.nanmax, np.fmin: np.nanmin}


@implements(np.ufunc.__call__)
def call(
    ufunc: np.ufunc, *operands: Any, dtype: Any = None, casting: str = "same_kind", where: Any = True, order: Any = None
) -> Any:
    """Without `out=`, NumPy leaves undefined what `where=` skips. Here it is computed all the same."""
    return apply_ufunc(ufunc, *operands, dtype=dtype, casting=casting)


@implements(np.ufunc.reduce)
def reduce(ufunc: Any, a: Any, axis: Any = 0, dtype: Any = None, **options: Any) -> Any:
    if ufunc.__name__ in COMBINERS:
        return reduce_with(ufunc.__name__, a, axis, dtype, **options)
    if ufunc in WITHOUT_NAN:
        return WITHOUT_NAN[ufunc](array(a, dtype), axis, **options)
    a = _reducible(ufunc, a, dtype)
    if ufunc is np.logaddexp:
        return logsumexp(a, axis, **options)
    if options:
        raise no_such_function(f"np.{ufunc.__name__}.reduce")
    rows = a.ravel() if axis is None or not a.ndim else moveaxis(a, axis, 0)
    if ufunc.identity is None and len(rows):
        return functools.reduce(ufunc, rows)
    return functools.reduce(ufunc, rows, array(ufunc.reduce(np.empty((0, *rows.shape[1:]), a.dtype))))


def _reducible(ufunc: Any, a: Any, dtype: Any) -> Any:
    """In the dtype that the ufunc both takes and gives."""
    a = array(a, dtype)
    return a.astype(ufunc.resolve_dtypes((None, a.dtype, None), reduction=True, casting="unsafe")[0])


@implements(np.ufunc.accumulate)
def accumulate(ufunc: Any, a: Any, axis: int = 0, dtype: Any = None) -> Any:
    if ufunc.__name__ in COMBINERS:
        return accumulate_with(ufunc.__name__, a, axis, dtype)
    rows = moveaxis(_reducible(ufunc, a, dtype), axis, 0)
    if ufunc not in ASSOCIATIVE and len(rows):
        return np.stack(list(itertools.accumulate(rows, ufunc)), axis)
    # After each round, an element has been merged with twice as many of those before it.
    for reach in (1 << bit for bit in range(max(len(rows) - 1, 0).bit_length())):
        rows = np.concatenate((rows[:reach], ufunc(rows[:-reach], rows[reach:])))
    return moveaxis(rows, 0, axis)


@implements(np.ufunc.outer)
def outer(ufunc: Any, a: Any, b: Any, **options: Any) -> Any:
    a, b = array(a), array(b)
    return ufunc(a.reshape(a.shape + (1,) * b.ndim), b, **options)


@implements(np.ufunc.reduceat)
def reduceat(ufunc: Any, a: Any, indices: Any, axis: int = 0, dtype: Any = None) -> Any:
    """Each segment starts as its first element, and the others are merged into it."""
    a, starts = moveaxis(array(a), axis, 0), np.asarray(static(indices, "indices"))
    a = a.astype(working_dtype(ufunc.__name__, a.dtype, dtype))
    rests = [np.arange(start + 1, stop) for start, stop in zip(starts, [*starts[1:], len(a)], strict=True)]
    owners = np.repeat(np.arange(len(starts)), list(map(len, rests)))
    return moveaxis(at(a[starts], ufunc, owners, a[np.concatenate(rests)]), 0, axis)


@implements(np.ufunc.at, in_place=True)
def at(a: Any, ufunc: Any, indices: Any, b: Any = None) -> Any:
    if b is not None and a.dtype.kind in "biu" and is_inexact(common_dtype(a, b)):
        raise unsupported(f"np.{ufunc.__name__}.at cannot be traced with floats for {a.dtype}. Convert one of the two")
    if ufunc is np.subtract:
        ufunc, b = np.add, -array(b, common_dtype(a, b))
    if ufunc.__name__ not in COMBINERS:
        raise no_such_function(f"np.{ufunc.__name__}.at")
    name = ON_BOOL.get(ufunc.__name__) if a.dtype.kind == "b" else None
    return setitem(a, indices, b, name or ufunc.__name__)
