"""The NumPy calls that make or take an `x[mask]`. Each works on all the elements, so that the others do not count."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from passlab.core.combiners import COMBINERS
from passlab.core.numerics import is_inexact
from passlab.core.ops.shape import iota
from passlab.core.types import DType
from passlab.core.value import FUNCTIONS, call_name

from .adopt import as_traced, inside, mapped, stand_in
from .array import Array
from .functions.statistics import average, correlations, cov
from .functions.table import array, as_axes, as_inexact, checked, entered
from .selection import Selection, beside, index, is_traced_mask, refuse, same_masks
from .trace import in_library

ELEMENTWISE = {np.where, np.clip, np.round, np.around, np.nan_to_num, np.isclose, np.real, np.imag, np.sinc, np.astype}
ELEMENTWISE |= {np.copy, np.zeros_like, np.ones_like, np.full_like, np.asarray, np.array}
FINDERS = {np.nonzero, np.flatnonzero, np.argwhere, np.extract}
WITH_WHERE = {np.sum, np.prod, np.any, np.all, np.mean, np.var, np.std, np.nanmean, np.nanvar, np.nanstd}
FILLS = {np.nansum: 0, np.nanprod: 1, np.count_nonzero: 0, np.linalg.norm: 0, np.nanmax: math.nan, np.nanmin: math.nan}
EXTREMES = {np.max: "maximum", np.amax: "maximum", np.argmax: "maximum"}
EXTREMES |= {np.min: "minimum", np.amin: "minimum", np.argmin: "minimum"}
RANKED: dict[Any, Any] = {np.median: np.nanmedian, np.quantile: np.nanquantile, np.percentile: np.nanpercentile}
# These work element by element on the argument at this place, and take their other arguments as they are.
PER_ELEMENT = {np.digitize: 0, np.isin: 0, np.interp: 0, np.searchsorted: 1, np.polyval: 1, np.take: 1}
# Each gets the function that was called, and then its arguments, of which the first is a selection.
RULES: dict[Any, Callable[..., Any]] = {}
takes = functools.partial(entered, RULES)


def apply(function: Any, args: tuple[Any, ...], options: Mapping[str, Any], operands: list[Any]) -> Any:
    """The result of a call that makes or takes a selection. For any other, NotImplemented."""
    selections = [each for each in operands if isinstance(each, Selection)]
    is_index = function in (operator.getitem, operator.setitem)
    finds = function in FINDERS or (function is np.where and len(args) == 1)
    if not (selections or finds or (is_index and any(map(is_traced_mask, operands[1:])))):
        return NotImplemented
    values = mapped(as_traced, args)
    settings = {name: mapped(as_traced, option) for name, option in options.items()}
    with in_library():
        if is_index:
            result = index(args[0], *values[1:])
        elif not selections:
            result = _positions(function, *values) if is_traced_mask(array(values[0], bool)) else NotImplemented
        elif function is np.ufunc and args[1] == "at" and args[0] in (np.add, np.subtract):
            result = _add_at(args[0], args[2], *values[3:])
        elif function is np.ufunc:
            result = _ufunc(values, settings, selections[0])
        else:
            result = _function(function, values, settings, selections[0])
    return mapped(stand_in, result)


def _ufunc(args: Any, options: dict[str, Any], model: Selection) -> Any:
    ufunc, method, *operands = args
    if ufunc is np.matmul and not options:
        return _product(*operands)
    if method != "__call__" or ufunc.signature:
        refuse(call_name(ufunc) + f".{method}" * (method != "__call__"))
    return _elementwise(ufunc, operands, options, model)


def _function(function: Any, args: Any, options: dict[str, Any], model: Selection) -> Any:
    if function in ELEMENTWISE and (function is not np.where or len(args) == 3):
        return _elementwise(FUNCTIONS[function], args, options, model)
    if "out" in options:
        refuse("`out=`")
    if function in PER_ELEMENT:
        return _per_element(function, args, options)
    if function in (np.dot, np.vdot):
        return _product(*args) if function is np.dot else _product(np.conjugate(args[0].ravel()), args[1].ravel())
    if function in (np.stack, np.column_stack) and all(getattr(each, "ndim", 0) == 1 for each in args[0]):
        same_masks(model, *args[0])
        is_first = function is np.column_stack or (*args[1:], options.get("axis", 0))[0] in (1, -1)
        values = function([each.values for each in args[0]], *args[1:], **options)
        return Selection(values, model.mask, 0 if is_first else 1)
    if function not in RULES or not args or args[0] is not model:
        refuse(call_name(function))
    return RULES[function](function, *args, **options)


def _positions(function: Any, condition: Any, source: Any = None) -> Any:
    mask = array(condition, bool)
    if function in (np.flatnonzero, np.extract):
        return Selection(iota((mask.size,)) if source is None else array(source).ravel(), mask)
    columns = [iota(mask.shape, axis).ravel() for axis in range(mask.ndim)]
    if function is np.argwhere:
        return Selection(np.stack(columns, 1), mask)
    return tuple(Selection(each, mask) for each in columns)


def _elementwise(function: Any, args: Any, options: dict[str, Any], model: Selection) -> Any:
    out, *others = inside(options.pop("out", None))
    results = mapped(as_traced, function(*[beside(model, each) for each in args], **options))
    if out is None:
        return mapped(lambda each: Selection(each, model.mask, model.axis + each.ndim - model.ndim), results)
    if not isinstance(out, Selection) or others or "where" in options:
        refuse("`out=`")
    same_masks(model, out)
    out.write(np.broadcast_to(results.astype(out.dtype, casting="same_kind"), out.values.shape))
    return out


def _per_element(function: Any, args: Any, options: dict[str, Any]) -> Any:
    place = PER_ELEMENT[function]
    if function is np.interp and len(args) > 2 and isinstance(args[1], Selection):
        same_masks(*args[1:3])
        args = (args[0], args[1].held(), args[2].held(), *args[3:])  # a repeated sample changes no line
    others = (*args[:place], *args[place + 1 :], *options.values())
    if any(isinstance(each, Selection) for each in inside(others)) or (function is np.take and len(others) > 1):
        refuse(f"this use of {call_name(function)}")
    if not isinstance(given := args[place], Selection):
        return function(*args, **options)
    values = FUNCTIONS[function](*args[:place], given.filled(0), *args[place + 1 :], **options)
    return Selection(values, given.mask, given.axis)


def _product(a: Any, b: Any) -> Any:
    if not {np.ndim(a), np.ndim(b)} <= {1, 2}:
        refuse("this product")
    is_summed = [isinstance(each, Selection) and each.axis == axis for each, axis in ((a, np.ndim(a) - 1), (b, 0))]
    if all(is_summed):
        same_masks(a, b)
        return a.filled(0) @ b.filled(0)
    if any(is_summed) or isinstance(a, Selection) == isinstance(b, Selection):
        refuse("this product")
    if isinstance(a, Selection):
        return Selection(a.values @ b, a.mask)
    return Selection(a @ b.values, b.mask, np.ndim(a) - 1)


def _identity(name: str, dtype: DType) -> Any:
    identity = COMBINERS[name].identity(dtype)
    return refuse(f"the {name} of {dtype}") if identity is None else identity


@takes(*WITH_WHERE, *FILLS, *EXTREMES, *RANKED)
def _reduce(function: Any, selection: Selection, *args: Any, **options: Any) -> Any:
    x, chosen = selection.values, selection.chosen
    first = 1 if function in (np.quantile, np.percentile, np.linalg.norm) else 0
    axes = as_axes(args[first] if len(args) > first else options.get("axis"), x.ndim)
    if "where" in options:
        refuse("`where=`")
    if selection.axis not in axes:
        result = function(x, *args, **options)
        later = sum(axis > selection.axis and (axis not in axes or result.ndim >= x.ndim) for axis in range(x.ndim))
        return Selection(result, selection.mask, result.ndim - later - 1)
    if function in WITH_WHERE:
        return function(x, *args, where=chosen, **options)
    if function in (np.nanmax, np.nanmin) and not is_inexact(x.dtype):
        function = np.max if function is np.nanmax else np.min
    if function in FILLS:
        if function is np.linalg.norm and (args[0] if args else options.get("ord")) not in (None, 1, 2, math.inf):
            refuse("this norm")
        return function(selection.filled(FILLS[function]), *args, **options)
    if function in RANKED:
        result = RANKED[function](np.where(chosen, as_inexact(x), math.nan), *args, **options)
        return np.where((np.isnan(x) & chosen).any(axes, keepdims=options.get("keepdims")), math.nan, result)
    filled = selection.filled(_identity(EXTREMES[function], x.dtype))
    if function in (np.argmax, np.argmin):
        if x.ndim != 1:
            refuse("argmax of a table")
        # Where an unselected element wins, it tied with all the selected ones, so the first of those does.
        place = function(filled)
        return checked(np.where(chosen[place], selection.ranks[place], 0), chosen.any())
    result = function(filled, *args, **options)
    return result if "initial" in options else checked(result, chosen.any())


takes(np.size, np.shape, np.ndim)(lambda function, a: getattr(a, function.__name__))
takes(np.ptp)(lambda _, a, *args, **options: a.max(*args, **options) - a.min(*args, **options))


@takes(np.ravel)
def _ravel(_: Any, a: Selection) -> Selection:
    return a if a.ndim == 1 else Selection(a.elements.ravel(), np.broadcast_to(a.chosen, a.values.shape))


@takes(np.cumsum, np.cumprod, np.sort, np.diff)
def _in_order(function: Any, a: Selection, *args: Any, **options: Any) -> Any:
    if a.ndim != 1 or (function is np.diff and (args or options)):
        refuse(f"this use of {call_name(function)}")
    if function is np.diff:
        steps = np.diff(np.stack([a.values[np.roll(a.latest, 1)], a.values]), axis=0)[0]
        return Selection(steps, a.mask)[1:]
    if function is np.sort:
        last = math.nan if is_inexact(a.dtype) else _identity("minimum", a.dtype)
        return Selection(np.sort(a.filled(last), *args, **options)[a.ranks], a.mask)
    return Selection(function(a.filled(int(function is np.cumprod)), *args, **options), a.mask)


def _weights(a: Selection, weights: Any) -> Any:
    """Zeros for the elements that are left out."""
    if weights is None:
        return np.broadcast_to(a.chosen, a.values.shape).astype(np.int64)
    same_masks(a, weights)
    return weights.filled(0)


@takes(np.average)
def _average(_: Any, a: Selection, axis: Any = None, weights: Any = None, *, keepdims: bool = False) -> Any:
    if weights is None:
        return a.mean(axis, keepdims=keepdims)
    if a.axis not in as_axes(axis, a.ndim):
        refuse("np.average along another axis")
    return average(a.filled(0), axis, _weights(a, weights), keepdims=keepdims)


@takes(np.bincount)
def _bincount(_: Any, x: Selection, weights: Any = None, minlength: Any = 0) -> Any:
    return np.bincount(x.filled(0), _weights(x, weights), minlength).astype(np.int64 if weights is None else float)


@takes(np.histogram)
def _histogram(_: Any, a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None) -> Any:
    values = a.held() if range is None and np.ndim(bins) == 0 else a.values
    return np.histogram(values, bins, range, density, _weights(a, weights))


@takes(np.cov, np.corrcoef)
def _covariance(function: Any, m: Selection, y: Any = None, rowvar: bool = True, **options: Any) -> Any:
    tables = [each for each in (m, y) if each is not None]
    same_masks(*tables)
    if any(each.ndim > 1 and each.axis != bool(rowvar) for each in tables):
        refuse(f"{call_name(function)} of selected variables")
    first, second = (None if each is None else each.filled(0) for each in (m, y))
    covariance = cov(first, second, rowvar, fweights=m.mask.ravel(), **options)
    return covariance if function is np.cov else correlations(covariance)


def _add_at(ufunc: Any, target: Array, key: Any, addends: Any) -> Any:
    """What is left out adds zero to the first element."""
    model, *others = indices = key if isinstance(key, tuple) else (key,)
    if not all(isinstance(each, Selection) and each.ndim == 1 and each.dtype.kind in "iu" for each in indices):
        refuse(f"this use of np.{ufunc.__name__}.at")
    same_masks(model, *others)
    key = tuple(each.filled(0) for each in indices)
    picked = Selection(target.traced()[key], model.mask)
    return ufunc.at(target, key, np.where(picked.chosen, beside(picked, addends), False))
