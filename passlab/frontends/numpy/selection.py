"""`x[mask]` for a traced mask, whose length is not known until the program runs.

A `Selection` keeps all the elements, and the mask beside them. Elementwise work is done on them all. A reduction or an
assignment `y[mask] = ...` then leaves out the others, and has a fixed shape again.
"""

from __future__ import annotations

import math
import operator
from typing import Any, NoReturn

import numpy as np

from passlab.core.ops.shape import iota, pad
from passlab.core.value import Value, unsupported

from .array import Array, Number, current_trace
from .functions import keys
from .functions.indexing import assignable, setitem, take
from .functions.table import along, array, checked, lying_along, same_expression

METHODS = {"sum", "prod", "any", "all", "mean", "var", "std", "max", "min", "argmax", "argmin", "dot"}
METHODS |= {"astype", "clip", "round", "copy", "cumsum", "cumprod", "ravel"}


def refuse(use: str) -> NoReturn:
    raise unsupported(
        f"the length of x[mask] or np.nonzero depends on the data, so {use} cannot be traced. Reduce it, assign it "
        "to y[mask], or keep the whole shape with np.where(mask, x, fill)"
    )


class Selection(np.lib.mixins.NDArrayOperatorsMixin):
    def __init__(self, values: Any, mask: Any, axis: int = 0) -> None:
        """Along `axis`, the values have one element for each of the mask's."""
        self.elements: Any = values if type(values) is Array else Array(values)  # so that its slices are views
        self.mask, self.axis = mask, axis

    @property
    def values(self) -> Any:
        return self.elements.traced()

    @property
    def ranks(self) -> Any:
        """For each element of the mask, its index in the selection. One that is left out repeats the last."""
        return self.mask.cumsum() - 1

    @property
    def latest(self) -> Any:
        """For each element of the mask, the place of the last selected one up to there, or else of the first."""
        mask = self.mask.ravel()
        return np.maximum.accumulate(np.where(mask, iota(mask.shape), mask.argmax()))

    def filled(self, fill: Any) -> Any:
        """The values, with `fill` for those that are left out."""
        return np.where(self.chosen, self.values, array(fill, self.dtype))

    def held(self) -> Any:
        """The values, with the `latest` in place of each that is left out. There must be one."""
        return checked(take(self.values, self.latest, self.axis), self.mask.any())

    def write(self, values: Any) -> None:
        is_part = self.elements.parent is not None  # so what it leaves out may belong to another selection
        self.elements.write(np.where(self.chosen, values, self.values) if is_part else values)

    @property
    def T(self) -> Selection:
        return Selection(self.elements.T, self.mask, self.ndim - 1 - self.axis)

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
        if name == "flatten":
            return lambda: self.copy().ravel()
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

    def __setitem__(self, key: Any, value: Any) -> None:
        Array.apply(operator.setitem, (self, key, value), {})

    def __array__(self, *args: Any, **options: Any) -> NoReturn:
        refuse("this use of it")

    __len__ = __iter__ = __bool__ = __array__


def index(target: Any, key: Any, *assigned: Any) -> Any:
    """`target[key]`, or with a value, the assignment to that. NotImplemented if no selection goes in or comes out."""
    items = keys.without_ellipsis(_items(key), target.ndim)
    return (_index_selection if isinstance(target, Selection) else _index_array)(target, items, *assigned)


def is_traced_mask(item: Any) -> bool:
    if not isinstance(item, Value) or item.dtype.kind != "b" or getattr(item, "is_real", False):
        return False
    return item.size > 0 and not current_trace().is_knowable(item)


def same_masks(model: Selection, *others: Any) -> None:
    if not all(isinstance(each, Selection) for each in others):
        refuse("a mix of it and an array")
    if not all(same_expression(each.mask, model.mask) for each in others):
        refuse("a mix of different masks")


def beside(model: Selection, item: Any) -> Any:
    """An operand that goes with a selection: one by the same mask, or an array that is the same for every element."""
    from_end = model.ndim - model.axis
    if isinstance(item, Selection):
        same_masks(model, item)
        if item.ndim - item.axis != from_end:
            refuse("a table of all its pairs")
        return item.values
    shape = np.shape(item) if isinstance(item, Value | np.ndarray | list) else ()
    if len(shape) >= from_end and shape[-from_end] > 1:
        refuse("a mix of it and an array")
    return item


def _items(key: Any) -> list[Any]:
    given = key if isinstance(key, tuple) else (key,)
    return [item if isinstance(item, Selection) else keys.items_of((item,))[0] for item in given]


def _index_selection(selection: Selection, items: list[Any], *assigned: Any) -> Any:
    items = [item for item in items if item is not ...]
    if isinstance(items[0], Selection) and keys.is_mask(items[0]) and items[0].ndim == 1 and not selection.axis:
        same_masks(selection, items[0])
        return _index_array(selection.elements, [items[0].filled(False), *items[1:]], *assigned)
    if not all(item is None or type(item) in (int, slice) for item in items):
        refuse("an array index into it")
    place = [at for at, item in enumerate(items) if item is not None][selection.axis]
    wanted, mask, ranks = items[place], selection.mask, selection.ranks

    def from_start(index: Any) -> Any:
        return index if operator.index(index) >= 0 else index + selection.mask.sum()

    if type(wanted) is int:
        is_it = mask.ravel() & (ranks == from_start(wanted))
        items[place] = np.where(is_it.any(), is_it.argmax(), is_it.size)
        if assigned:
            return selection.elements.write(setitem(selection.values, tuple(items), *assigned))
        return selection.elements[tuple(items)]
    if wanted.step is not None:
        refuse("a slice of it with a step")
    for bound, compare in ((wanted.start, np.greater_equal), (wanted.stop, np.less)):
        mask = mask if bound is None else mask.ravel() & compare(ranks, from_start(bound))
    items[place] = slice(None)
    part = Selection(selection.elements[tuple(items)], mask, sum(type(item) is not int for item in items[:place]))
    return part.write(_spread(part, *assigned)) if assigned else part


def _index_array(target: Array, items: list[Any], *assigned: Any) -> Any:
    arrays = [item for item in items if keys.is_index(item) and type(item) is not int and item.ndim]
    if not any(isinstance(item, Selection) or is_traced_mask(item) for item in items):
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
        places = np.maximum(selection.ranks, 0)
        value = np.take(array(value), np.where(selection.mask.sum() == count, places, count), -from_end)
        return assignable(value, selection.dtype, shape)
    return assignable(beside(selection, value), selection.dtype, shape)


def _by_positions(target: Array, items: list[Any], model: Selection, *assigned: Any) -> Any:
    """The index arrays are selections themselves, such as those that np.nonzero gives."""
    x, chosen = target.traced(), model.chosen
    key = [np.where(chosen, beside(model, item), 0) if isinstance(item, Selection) else item for item in items]
    selection = Selection(x[tuple(key)], model.mask, len(keys.items_before_picked(items)))
    if not assigned:
        return selection
    # What is not selected is written to a spare place, which is then cut off.
    place = next(at for at, item in enumerate(items) if item is model)
    axis = sum(map(keys.axes_taken, items[:place]))
    key[place] = np.where(chosen, key[place] + (key[place] >= 0), 0)
    spare = pad(x, 0, [each == axis for each in range(x.ndim)], [0] * x.ndim)
    return target.write(setitem(spare, tuple(key), _spread(selection, assigned[0]))[along(axis, slice(1, None))])
