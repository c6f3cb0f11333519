"""Into and out of the traced function: real arrays and plain values become stand-ins, and back."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from passlab.core.types import SHORT_NAMES, Shape
from passlab.core.value import Value

from .array import Array, Number, Scalar
from .trace import active

FROZEN: weakref.WeakValueDictionary[int, np.ndarray] = weakref.WeakValueDictionary()  # what `pl.constant` has made
ORDINARY_ARRAYS = (np.ndarray, np.memmap)  # other subclasses, such as masked arrays, have meanings of their own
LIVE_WRITE = (
    "this writes to an array that outlives the call, such as a global or an attribute. Write to a .copy() of it "
    "and return that, or use pl.nn.Weight"
)


def mapped(function: Callable[[Any], Any], item: Any) -> Any:
    """The same lists, tuples and slices, with `function` applied to everything else in them."""
    kind = type(item)
    if kind is list or kind is tuple:
        return kind([mapped(function, each) for each in item])
    if kind is slice:
        return slice(function(item.start), function(item.stop), function(item.step))
    if isinstance(item, tuple) and hasattr(kind, "_fields"):
        return tuple.__new__(kind, [mapped(function, each) for each in item])
    return function(item)


def inside(item: Any) -> Iterator[Any]:
    """What `mapped` would apply its function to."""
    found: list[Any] = []
    mapped(found.append, item)
    return iter(found)


def is_traceable(item: Any) -> bool:
    return type(item) in ORDINARY_ARRAYS and item.dtype in SHORT_NAMES


def layout_of(array: np.ndarray) -> Shape:
    return tuple(stride // array.itemsize for stride in array.strides)


def adopt(item: Any) -> Any:
    """What the function gets in place of something that it loads. A real array from anywhere else is live."""
    if type(item) is Value:
        return stand_in(item)
    if not isinstance(item, np.ndarray) or (trace := active()) is None:
        return item
    if not is_traceable(item):
        trace.watch.elements(item)
        return item
    if id(item) not in trace.arrays:
        frozen = id(item) in FROZEN or id(item.base) in FROZEN
        array = Array(trace.frozen(item) if frozen else trace.live(item), layout_of(item))
        array.storage.scope, array.storage.refusal, array.storage.source = trace.scopes[0], LIVE_WRITE, item
        trace.arrays[id(item)] = item, array
    return trace.arrays[id(item)][1]


def stand_in(item: Any) -> Any:
    """For the result of a call. NumPy gives a scalar where the shape is ()."""
    if not isinstance(item, Value) or isinstance(item, Array):
        return item
    value = Value(item.graph, item.id, item.type)
    return value if active() is None else Array(value) if value.ndim else Scalar(value)


def fresh(item: Any) -> Any:
    """For an array that NumPy has just made from known numbers. It stays real until something traced goes into it."""
    if not is_traceable(item) or active() is None:
        return item
    return Array(item if item.flags.writeable else item.copy(), layout_of(item))


def as_traced(item: Any) -> Any:
    """For the function table, which takes real arrays too."""
    return item.content() if isinstance(item, Array) else item


def as_real(item: Any) -> Any:
    """For NumPy itself."""
    if not isinstance(item, Array):
        return item
    array = item.known("NumPy needs one")
    if not item.is_real:
        array.flags.writeable = False  # it is a copy, so a write to it would be lost
    return array.item() if isinstance(item, Number) else array[()] if isinstance(item, Scalar) else array


def settled(item: Any) -> Any:
    """The real array for a stand-in that the function has left behind, if it has one."""
    if isinstance(item, tuple):
        return mapped(_settled, item) if any(isinstance(each, Array) for each in item) else item
    return _settled(item)


def _settled(item: Any) -> Any:
    if type(item) is not Array:
        return item
    if item.parent is None and item.storage.source is not None:
        return item.storage.source
    return item.content() if item.is_real else item
