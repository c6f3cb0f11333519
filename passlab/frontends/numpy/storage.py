"""Mutation and views, on a graph whose values never change.

A `Storage` holds the latest value of an array that owns its memory. A view is a chain of `Step`s from there. To read
one is to take the steps again, and to write one is to put the new part back through each step in turn.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from passlab.core.types import Shape, row_major_strides

NO_KEY = object()  # `None` is an index too


@dataclass(slots=True, eq=False)
class Storage:
    content: Any  # a `Value`, or a real array for as long as nothing traced has been written to it
    scope: object = None  # the region that made it, which alone may write to it
    refusal: str | None = None  # why nothing may
    source: np.ndarray | None = None  # the live array that it reads
    version: int = 0


class Step(NamedTuple):
    """`get(whole)` takes a real array or a `Value`. `put(whole, part)` gives the new whole, for values."""

    get: Callable[[Any], Any]
    put: Callable[[Any, Any], Any] | None = None  # None for a view that NumPy makes read-only
    key: Any = NO_KEY  # of an index
    is_traced: bool = False  # it has a traced index, so `get` needs a `Value`


# Whether NumPy's reshape gives a view depends on where the elements lie. Strides here count elements, not bytes.


def is_row_major(shape: Shape, strides: Shape) -> bool:
    pairs = zip(shape, strides, row_major_strides(shape), strict=True)
    return 0 in shape or all(size == 1 or stride == wanted for size, stride, wanted in pairs)


def ghost(shape: Shape, strides: Shape) -> np.ndarray:
    """An array to take views of, to learn their strides. Its elements do not exist, so nothing may read them."""
    return np.lib.stride_tricks.as_strided(np.empty(1, bool), shape, strides)


def reshaped_strides(shape: Shape, strides: Shape, new_shape: Shape) -> Shape | None:
    """None if the new shape needs a copy."""
    if is_row_major(shape, strides):
        return row_major_strides(new_shape)
    try:
        return ghost(shape, strides).reshape(new_shape, copy=False).strides
    except ValueError:
        return None


def strides_like(shape: Shape, strides: Shape) -> Shape:
    """Those of a new array whose axes lie in the same order, as the results of ufuncs do."""
    order = sorted(range(len(shape)), key=lambda axis: -abs(strides[axis]) or -math.inf)
    packed = row_major_strides(tuple(shape[axis] for axis in order))
    return tuple(packed[order.index(axis)] for axis in range(len(shape)))
