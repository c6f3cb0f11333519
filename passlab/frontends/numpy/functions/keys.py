"""Reading the key of `x[key]`: what it does to each axis, by NumPy's rules."""

from __future__ import annotations

import operator
from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from passlab.core.ops.promotion import as_operand, common_shape
from passlab.core.types import Shape
from passlab.core.value import Value

from .table import array, same_expression, static

MAX_TERMS = 64  # of the sums that are searched to find the length of a slice


class Span(NamedTuple):
    """A slice of one axis. Its start may be traced."""

    start: Any
    step: int
    length: int


class Key(NamedTuple):
    parts: list[Any]  # for each axis: a `Span`, an int or an integer array
    picked: Shape  # the shape that the arrays broadcast to
    place: int  # how many spans come before that shape in the result
    shape: Shape  # of the result, with its new axes

    @property
    def is_static(self) -> bool:
        return all(type(part.start if isinstance(part, Span) else part) is int for part in self.parts)

    @property
    def bare_shape(self) -> Shape:
        """The result's shape without its new axes."""
        lengths = [part.length for part in self.parts if isinstance(part, Span)]
        return (*lengths[: self.place], *self.picked, *lengths[self.place :])


def items_of(key: Any) -> list[Any]:
    """Each is `None`, `...`, a slice, an int or an array."""
    return [_item(item) for item in (key if isinstance(key, tuple) else (key,))]


def _item(item: Any) -> Any:
    if item is None or item is ... or type(item) in (slice, int):
        return item
    index = as_operand(item)
    if isinstance(index, Value):
        known = index.constant if index.size else np.empty(index.shape, index.dtype)
        index = index if known is None else known
    if isinstance(item, list | tuple | range) and not index.size:
        index = index.astype(np.int64)
    if getattr(index, "dtype", np.dtype(float)).kind not in "biu":
        raise IndexError("only integers, slices, `...`, None and integer or boolean arrays are valid indices")
    return int(index) if not isinstance(index, Value) and index.ndim == 0 and index.dtype.kind != "b" else index


def is_mask(item: Any) -> bool:
    return hasattr(item, "dtype") and item.dtype.kind == "b"


def is_index(item: Any) -> bool:
    return item is not None and item is not ... and type(item) is not slice


def axes_taken(item: Any) -> int:
    return 0 if item is None or item is ... else item.ndim if is_mask(item) else 1


def without_ellipsis(items: list[Any], ndim: int) -> list[Any]:
    """With a slice for each axis that the key leaves out. The `...` stays, as it still separates indices."""
    spare = ndim - sum(map(axes_taken, items))
    if spare < 0:
        raise IndexError(f"too many indices for array: array is {ndim}-dimensional, but {ndim - spare} were indexed")
    places = [place for place, item in enumerate(items) if item is ...]
    if len(places) > 1:
        raise IndexError("an index can only have a single ellipsis ('...')")
    place = places[0] if places else len(items)
    return [*items[:place], *[slice(None)] * spare, *items[place:]]


def items_before_picked(items: list[Any]) -> list[Any]:
    """Neighbouring indices put their shape where they stand. Separated ones put it first."""
    places = [place for place, item in enumerate(items) if is_index(item)]
    together = places and places[-1] - places[0] == len(places) - 1
    return [item for item in items[: places[0]] if item is not ...] if together else []


def check_mask(mask: Any, shape: Shape) -> None:
    if mask.size and mask.shape != shape[: mask.ndim]:
        raise IndexError(f"a boolean index of shape {mask.shape} does not match axes of sizes {shape[: mask.ndim]}")


def parse(shape: Shape, key: Any) -> Key:
    items = without_ellipsis(items_of(key), len(shape))
    parts: list[Any] = []
    sizes: list[int] = []  # of the axes that slices and `None` give
    flags = []  # a mask of shape () takes no axis, and broadcasts with the index arrays
    for item in items:
        if item is None:
            sizes.append(1)
        elif type(item) is slice:
            parts.append(_span(item, shape[len(parts)]))
            sizes.append(parts[-1].length)
        elif is_mask(item):
            check_mask(item, shape[len(parts) :])
            mask = static(item, "a boolean index")
            parts += np.nonzero(mask) if mask.ndim else []
            flags += [] if mask.ndim else [np.empty(int(mask))]
        elif item is not ...:
            parts.append(_within(item, len(parts), shape[len(parts)]))
    try:
        picked = common_shape([0, *flags, *[part for part in parts if not isinstance(part, Span)]])
    except ValueError as error:
        raise IndexError(f"shape mismatch: indexing arrays: {error}") from None
    before = items_before_picked(items)
    place = sum(item is not None for item in before)
    return Key(parts, picked, place, (*sizes[: len(before)], *picked, *sizes[len(before) :]))


def _within(index: Any, axis: int, size: int) -> Any:
    """A known index is checked now, and counted from the start."""
    if isinstance(index, Value) or not np.size(index):
        return index
    for extreme in (index,) if type(index) is int else (int(index.min()), int(index.max())):
        if not -size <= extreme < size:
            raise IndexError(f"index {extreme} is out of bounds for axis {axis} with size {size}")
    return index % size if type(index) is int else index.astype(np.int64) % size


def _span(item: slice, size: int) -> Span:
    start, stop = item.start, item.stop
    if isinstance(start, Value) and isinstance(stop, Value) and start.constant is None:
        distance = fixed_distance(start, stop)
        if distance is not None:
            step = 1 if item.step is None else operator.index(item.step)
            # Across zero, a slice in Python has another length. Starting past the end makes that an IndexError.
            first = array(start, np.int64)
            first = np.where((first < 0) == (first + distance < 0), first, size)
            return Span(first, step, len(range(0, distance, step)))
    need = "the length of a slice is fixed when it is traced. Write x[i : i + n], or mask with np.arange(len(x)) < i"
    bounds = [each.known(need)[()] if isinstance(each, Value) else each for each in (start, stop, item.step)]
    kept = range(size)[slice(*bounds)]
    return Span(kept.start, kept.step, len(kept))


def fixed_distance(start: Value, stop: Value) -> int | None:
    """`stop - start`, if all that is traced in it cancels, as it does in `x[2 * i : 2 * (i + 1)]`."""
    distance, budget = 0, MAX_TERMS
    terms: list[Value] = []
    factors: Counter[int] = Counter()
    pending = [(stop, 1), (start, -1)]
    while pending:
        (value, factor), budget = pending.pop(), budget - 1
        op, operands = value.producer.op if budget > 0 else "", value.producer.operands
        constants = [each.constant for each in operands]
        if (known := value.constant) is not None:
            distance += factor * int(known)
        elif op in ("add", "subtract"):
            pending += [(operands[0], factor), (operands[1], factor if op == "add" else -factor)]
        elif op == "multiply" and any(each is not None for each in constants):
            other, scale = (operands[0], constants[1]) if constants[0] is None else (operands[1], constants[0])
            pending.append((other, factor * int(np.asarray(scale))))
        else:
            terms.append(value)
            factors[next(term.id for term in terms if same_expression(term, value))] += factor
    return None if any(factors.values()) else distance
