"""`x[mask]` for a traced mask, whose length is not known until the program runs.

A `Selection` keeps all the elements, and the mask beside them. Elementwise work is done on them all. A reduction or an
assignment `y[mask] = ...` then leaves out the others, and has a fixed shape again.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Mapping
from typing import Any, NoReturn

import numpy as np

from passlab.core.combiners import COMBINERS
from passlab.core.numerics import is_inexact
from passlab.core.ops.shape import iota, pad
from passlab.core.value import Value, call_name, unsupported

from .adopt import as_traced, mapped, stand_in
from .array import Array, Number, current_trace
from .functions import keys
from .functions.indexing import assignable, setitem
from .functions.table import along, array, as_axes, as_inexact, checked, lying_along, same_expression
from .trace import in_library

ELEMENTWISE = {np.where, np.clip, np.round, np.around, np.nan_to_num, np.isclose, np.real, np.imag, np.sinc, np.astype}
ELEMENTWISE |= {np.copy, np.zeros_like, np.ones_like, np.full_like, np.asarray, np.array, np.polyval}
FINDERS = {np.nonzero, np.flatnonzero, np.argwhere, np.extract}
WITH_WHERE = {np.sum, np.prod, np.any, np.all, np.mean, np.var, np.std, np.nanmean, np.nanvar, np.nanstd}
FILLS = {np.nansum: 0, np.nanprod: 1, np.count_nonzero: 0, np.linalg.norm: 0, np.nanmax: math.nan, np.nanmin: math.nan}
EXTREMES = {np.max: "maximum", np.amax: "maximum", np.argmax: "maximum"}
EXTREMES |= {np.min: "minimum", np.amin: "minimum", np.argmin: "minimum"}
RANKED: dict[Any, Any] = {np.median: np.nanmedian, np.quantile: np.nanquantile, np.percentile: np.nanpercentile}
METHODS = {"sum", "prod", "any", "all", "mean", "var", "std", "max", "min", "argmax", "argmin", "dot"}
METHODS |= {"astype", "clip", "round", "copy"}


def refuse(use: str) -> NoReturn:
    raise unsupported(
        f"the length of x[mask] or np.nonzero depends on the data, so {use} cannot be traced. Reduce it, assign it "
        "to y[mask], or keep the whole shape with np.where(mask, x, fill)"
    )


class Selection(np.lib.mixins.NDArrayOperatorsMixin):
    def __init__(self, values: Any, mask: Any, axis: int = 0) -> None:
        """Along `axis`, the values have one element for each of the mask's."""
        self.values, self.mask, self.axis = values, mask, axis

    @property
    def chosen(self) -> Any:
        """The mask, in a shape that broadcasts against the values."""
        return lying_along(self.axis, self.values.ndim, self.mask)

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(Number(self.mask.sum()) if at == self.axis else n for at, n in enumerate(self.values.shape))

    def __getattr__(self, name: str) -> Any:
        if name in ("dtype", "ndim"):
            return getattr(self.values, name)
        if name == "size":
            return math.prod(self.shape)
        if name in METHODS:
            return lambda *args, **options: Array.apply(getattr(np, name), (self, *args), options)
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        refuse(f".{name}")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        return Array.apply(np.ufunc, (ufunc, method, *operands), options)

    def __array_function__(self, function: Any, types: Any, args: tuple[Any, ...], options: Any) -> Any:
        return Array.apply(function, args, options)

    def __getitem__(self, key: Any) -> Any:
        return Array.apply(operator.getitem, (self, key), {})

    def __array__(self, *args: Any, **options: Any) -> NoReturn:
        refuse("this use of it")

    __len__ = __iter__ = __bool__ = __setitem__ = __array__


def apply(function: Any, args: tuple[Any, ...], options: Mapping[str, Any], operands: list[Any]) -> Any:
    """The result of a call that makes or takes a selection. For any other, NotImplemented."""
    selections = [each for each in operands if isinstance(each, Selection)]
    is_index = function in (operator.getitem, operator.setitem)
    finds = function in FINDERS or (function is np.where and len(args) == 1)
    if not (selections or finds or (is_index and any(map(_is_traced_mask, operands[1:])))):
        return NotImplemented
    values = mapped(as_traced, args)
    settings = {name: mapped(as_traced, option) for name, option in options.items()}
    with in_library():
        if is_index and isinstance(args[0], Selection):
            result = _index_selection(*values)
        elif is_index:
            result = _index(args[0], keys.without_ellipsis(_items(values[1]), args[0].ndim), *values[2:])
        elif not selections:
            result = _positions(function, *values) if _is_traced_mask(array(values[0], bool)) else NotImplemented
        elif function in ELEMENTWISE or (function is np.ufunc and args[1] == "__call__" and not args[0].signature):
            result = _elementwise(function, values, settings, selections[0])
        elif function in (np.dot, np.vdot) or (function is np.ufunc and args[0] is np.matmul):
            a, b = values[-2:]
            result = (a * b).sum(dtype=(a * b).dtype) if a.ndim == b.ndim == 1 else refuse("a matrix product")
        elif isinstance(args[0], Selection):
            result = _reduce(function, *values, **settings)
        else:
            refuse(call_name(function))
    return mapped(stand_in, result)


def _is_traced_mask(item: Any) -> bool:
    if not isinstance(item, Value) or item.dtype.kind != "b" or getattr(item, "is_real", False):
        return False
    return item.size > 0 and not current_trace().is_knowable(item)


def _beside(model: Selection, item: Any) -> Any:
    """An operand that goes with a selection: one by the same mask, or an array that is the same for every element."""
    from_end = model.ndim - model.axis
    if isinstance(item, Selection):
        if item.ndim - item.axis != from_end or not same_expression(item.mask, model.mask):
            refuse("a mix of different masks")
        return item.values
    shape = np.shape(item) if isinstance(item, Value | np.ndarray | list) else ()
    if len(shape) >= from_end and shape[-from_end] > 1:
        refuse("a mix of it and an array")
    return item


def _elementwise(function: Any, args: Any, options: dict[str, Any], model: Selection) -> Any:
    (out,) = options.pop("out", (None,))
    operands = [_beside(model, each) for each in args]
    if function is np.ufunc:
        result = as_traced(operands[0](*operands[2:], **options))
    else:
        result = as_traced(Array.apply(function, tuple(operands), options))
    if out is None:
        return Selection(result, model.mask, model.axis + result.ndim - model.ndim)
    if not isinstance(out, Selection) or "where" in options:
        refuse("`out=`")
    out.values = result.astype(out.dtype, casting="same_kind")
    return out


def _reduce(function: Any, selection: Selection, *args: Any, **options: Any) -> Any:
    x, chosen = selection.values, selection.chosen
    first = 1 if function in (np.quantile, np.percentile, np.linalg.norm) else 0
    axes = as_axes(args[first] if len(args) > first else options.get("axis"), x.ndim)
    if not any(function in table for table in (WITH_WHERE, FILLS, EXTREMES, RANKED)):
        refuse(call_name(function))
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
        return function(np.where(chosen, x, FILLS[function]), *args, **options)
    if function in RANKED:
        result = RANKED[function](np.where(chosen, as_inexact(x), math.nan), *args, **options)
        return np.where((np.isnan(x) & chosen).any(axes, keepdims=options.get("keepdims")), math.nan, result)
    filled = np.where(chosen, x, COMBINERS[EXTREMES[function]].identity(x.dtype))
    if function in (np.argmax, np.argmin):
        if x.ndim != 1:
            refuse("argmax of a table")
        # Where an unselected element wins, it tied with all the selected ones, so the first of those does.
        place = function(filled)
        return checked(np.where(chosen[place], chosen.cumsum()[place] - 1, 0), chosen.any())
    result = function(filled, *args, **options)
    return result if "initial" in options else checked(result, chosen.any())


def _positions(function: Any, condition: Any, source: Any = None) -> Any:
    mask = array(condition, bool)
    if function in (np.flatnonzero, np.extract):
        return Selection(iota((mask.size,)) if source is None else array(source).ravel(), mask)
    columns = [iota(mask.shape, axis).ravel() for axis in range(mask.ndim)]
    if function is np.argwhere:
        return Selection(np.stack(columns, 1), mask)
    return tuple(Selection(each, mask) for each in columns)


def _items(key: Any) -> list[Any]:
    given = key if isinstance(key, tuple) else (key,)
    return [item if isinstance(item, Selection) else keys.items_of((item,))[0] for item in given]


def _index_selection(selection: Selection, key: Any) -> Any:
    items = [item for item in keys.without_ellipsis(_items(key), selection.ndim) if item is not ...]
    if not all(item is None or type(item) in (int, slice) for item in items):
        refuse("an array index into it")
    place = [at for at, item in enumerate(items) if item is not None][selection.axis]
    if type(wanted := items[place]) is int:
        counts = selection.mask.ravel().cumsum()
        is_it = selection.mask.ravel() & (counts == (wanted + 1 if wanted >= 0 else counts[-1] + wanted + 1))
        items[place] = np.where(is_it.any(), is_it.argmax(), is_it.size)
        return selection.values[tuple(items)]
    if wanted != slice(None):
        refuse("a slice of it")
    axis = sum(type(item) is not int for item in items[:place])
    return Selection(selection.values[tuple(items)], selection.mask, axis)


def _index(target: Array, items: list[Any], *assigned: Any) -> Any:
    """`target[items]`, or with a value, the assignment to that."""
    arrays = [item for item in items if keys.is_index(item) and type(item) is not int and item.ndim]
    if not any(isinstance(item, Selection) or _is_traced_mask(item) for item in items):
        if any(isinstance(x, Selection) for x in assigned):
            refuse("assigning it to a fixed shape")
        return NotImplemented
    if all(isinstance(item, Selection) and item.ndim == 1 and item.dtype.kind in "iu" for item in arrays) and arrays:
        return _by_positions(target, items, arrays[0], *assigned)
    masks = [item for item in items if keys.is_mask(item)]
    if len(masks) != 1 or any(item is not masks[0] for item in arrays) or isinstance(masks[0], Selection):
        refuse("a mask together with other index arrays")
    (mask,), x = masks, target.traced()
    place = next(at for at, item in enumerate(items) if item is mask)
    key = (*[item for item in items[:place] if item is not ...], *[slice(None)] * mask.ndim, *items[place + 1 :])
    part, start = x[key], sum(item is None or type(item) is slice for item in items[:place])
    keys.check_mask(mask, part.shape[start:])
    axis = len(keys.items_before_picked(items))
    flat: Any = part.reshape(*part.shape[:start], mask.size, *part.shape[start + mask.ndim :])
    selection = Selection(np.moveaxis(flat, start, axis), mask, axis)
    if not assigned:
        return selection
    new = np.moveaxis(_spread(selection, assigned[0]), axis, start).reshape(part.shape)
    chosen = mask.reshape(mask.shape + (1,) * (part.ndim - start - mask.ndim))
    return target.write(setitem(x, key, np.where(chosen, new, part)))


def _spread(selection: Selection, value: Any) -> Any:
    """The right side of an assignment to a selection, with each element at the place where it is to go."""
    from_end, shape = selection.ndim - selection.axis, selection.values.shape
    if not isinstance(value, Selection) and np.ndim(value) >= from_end and (count := np.shape(value)[-from_end]) > 1:
        places = np.maximum(selection.mask.ravel().cumsum() - 1, 0)
        value = np.take(array(value), np.where(selection.mask.sum() == count, places, count), -from_end)
        return assignable(value, selection.dtype, shape)
    return assignable(_beside(selection, value), selection.dtype, shape)


def _by_positions(target: Array, items: list[Any], model: Selection, *assigned: Any) -> Any:
    """The index arrays are selections themselves, such as those that np.nonzero gives."""
    x, chosen = target.traced(), model.chosen
    key = [np.where(chosen, _beside(model, item), 0) if isinstance(item, Selection) else item for item in items]
    selection = Selection(x[tuple(key)], model.mask, len(keys.items_before_picked(items)))
    if not assigned:
        return selection
    # What is not selected is written to a spare place, which is then cut off.
    place = next(at for at, item in enumerate(items) if item is model)
    axis = sum(map(keys.axes_taken, items[:place]))
    key[place] = np.where(chosen, key[place] + (key[place] >= 0), 0)
    spare = pad(x, 0, [each == axis for each in range(x.ndim)], [0] * x.ndim)
    return target.write(setitem(spare, tuple(key), _spread(selection, assigned[0]))[along(axis, slice(1, None))])
