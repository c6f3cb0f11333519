"""Sums, extremes and their running forms."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from passlab.core.combiners import as_combiner
from passlab.core.numerics import is_inexact
from passlab.core.ops import reduction as ops
from passlab.core.ops import shape as shape_ops
from passlab.core.types import DType, Shape
from passlab.core.value import unsupported

from .shapes import broadcast_to, diagonal
from .table import array, as_axes, checked, flat_unless_axis, implements

ON_BOOL = {"add": "logical_or", "multiply": "logical_and", "maximum": "logical_or", "minimum": "logical_and"}


def kept(result: Any, shape: Shape, axes: Shape, keepdims: Any) -> Any:
    return result.reshape(ops.keepdims_shape(shape, axes)) if keepdims else result


def reduced_count(shape: Shape, axes: Shape) -> int:
    return math.prod(shape[axis] for axis in axes)


def working_dtype(name: str, dtype: DType, given: Any) -> DType:
    """Unless told otherwise, NumPy adds and multiplies small integers in 64 bits."""
    if name.startswith("logical"):
        return np.dtype(bool)
    if given is not None:
        return np.dtype(given)
    widens = name in ("add", "multiply") and dtype.kind in "biu"
    return np.dtype(np.uint64 if dtype.kind == "u" else np.int64) if widens else dtype


def _combiner(name: str, dtype: DType) -> Any:
    return as_combiner(ON_BOOL.get(name, name) if dtype.kind == "b" else name)


def reduce_with(
    name: str,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    keepdims: Any = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    a = array(a)
    axes = () if a.ndim == 0 and axis in (0, -1) else as_axes(axis, a.ndim)
    a = a.astype(working_dtype(name, a.dtype, dtype))
    combiner = _combiner(name, a.dtype)
    if initial is None and name in ("maximum", "minimum") and (where is not True or not reduced_count(a.shape, axes)):
        raise ValueError(f"{name} has no identity, so a reduction that may be empty needs `initial`")
    identity = combiner.identity(a.dtype)
    if identity is None:  # the extremes of complex numbers, which NumPy orders by their real parts first
        identity = a.dtype.type(complex(*[math.inf if name == "minimum" else -math.inf] * 2))
    if where is not True:
        a = np.where(broadcast_to(where, a.shape), a, identity)
    init = identity if initial is None else initial if np.isscalar(initial) else array(initial, a.dtype)
    return kept(ops.reduce(a, init, combiner, axes), a.shape, axes, keepdims)


total = implements(np.sum)(functools.partial(reduce_with, "add"))
implements(np.prod)(functools.partial(reduce_with, "multiply"))
implements(np.max, np.amax)(lambda a, axis=None, **options: reduce_with("maximum", a, axis, **options))
implements(np.min, np.amin)(lambda a, axis=None, **options: reduce_with("minimum", a, axis, **options))
implements(np.any)(lambda a, axis=None, **options: reduce_with("logical_or", a, axis, **options))
implements(np.all)(lambda a, axis=None, **options: reduce_with("logical_and", a, axis, **options))


@implements(np.ptp)
def ptp(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return array(a).max(axis, keepdims=keepdims) - array(a).min(axis, keepdims=keepdims)


@implements(np.count_nonzero)
def count_nonzero(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return total(array(a, bool), axis, keepdims=keepdims)


@implements(np.trace)
def trace(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Any:
    return total(diagonal(a, offset, axis1, axis2), -1, dtype)


implements(np.linalg.trace)(lambda x, *, offset=0, dtype=None: trace(x, offset, -2, -1, dtype))


def position_of(name: str, a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    a = array(a)
    flat, along = flat_unless_axis(a, axis if a.ndim else None)
    if a.dtype.kind == "c":
        raise unsupported(f"{name} of complex numbers cannot be traced. Take that of their abs or their real parts")
    if not flat.shape[along]:
        raise ValueError(f"attempt to get {name} of an empty sequence")
    positions = ops.arg_reduce(flat.astype(np.uint8) if a.dtype.kind == "b" else flat, name, [along])[1]
    return kept(positions, a.shape, as_axes(axis if a.ndim else None, a.ndim), keepdims)


implements(np.argmax)(functools.partial(position_of, "argmax"))
implements(np.argmin)(functools.partial(position_of, "argmin"))


def accumulate_with(name: str, a: Any, axis: Any = None, dtype: Any = None) -> Any:
    a, axis = flat_unless_axis(np.atleast_1d(array(a)), axis)
    a = a.astype(working_dtype(name, a.dtype, dtype))
    return ops.cumulative(a, _combiner(name, a.dtype), axis)


def _cumulative(name: str, x: Any, *, axis: Any = None, dtype: Any = None, include_initial: bool = False) -> Any:
    if axis is None and array(x).ndim > 1:
        raise ValueError("For arrays which have more than one dimension ``axis`` argument is required.")
    result = accumulate_with(name, x, axis, dtype)
    low = [include_initial and each == (axis or 0) % result.ndim for each in range(result.ndim)]
    return shape_ops.pad(result, int(name == "multiply"), low, [0] * result.ndim)


implements(np.cumsum)(functools.partial(accumulate_with, "add"))
implements(np.cumprod)(functools.partial(accumulate_with, "multiply"))
implements(np.cumulative_sum)(functools.partial(_cumulative, "add"))
implements(np.cumulative_prod)(functools.partial(_cumulative, "multiply"))


def without_nan(a: Any, fill: float) -> Any:
    a = array(a)
    return np.where(np.isnan(a), fill, a) if is_inexact(a.dtype) else a


def _skipping_nan(function: Any, fill: float, a: Any, *args: Any, **options: Any) -> Any:
    return function(without_nan(a, fill), *args, **options)


def _nan_extreme(function: Any, fill: float, a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    a, extreme = array(a), function(without_nan(a, fill), axis, keepdims=keepdims)
    return np.where(np.isnan(a).all(axis, keepdims=keepdims), np.nan, extreme) if is_inexact(a.dtype) else extreme


def _nan_position(function: Any, fill: float, a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return checked(function(without_nan(a, fill), axis, keepdims=keepdims), ~np.isnan(array(a)).all(axis).any())


implements(np.nansum)(functools.partial(_skipping_nan, np.sum, 0))
implements(np.nanprod)(functools.partial(_skipping_nan, np.prod, 1))
implements(np.nancumsum)(functools.partial(_skipping_nan, np.cumsum, 0))
implements(np.nancumprod)(functools.partial(_skipping_nan, np.cumprod, 1))
implements(np.nanmax)(functools.partial(_nan_extreme, np.max, -math.inf))
implements(np.nanmin)(functools.partial(_nan_extreme, np.min, math.inf))
implements(np.nanargmax)(functools.partial(_nan_position, np.argmax, -math.inf))
implements(np.nanargmin)(functools.partial(_nan_position, np.argmin, math.inf))
