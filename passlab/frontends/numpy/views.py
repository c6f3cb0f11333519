"""The calls that give a view of a stand-in, or the stand-in itself, where NumPy would."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from passlab.core.ops.elementwise import make_complex
from passlab.core.ops.shape import iota
from passlab.core.types import Shape
from passlab.core.value import Value, unsupported

from .adopt import as_traced, mapped
from .array import Array, Scalar
from .functions import einsum, indexing, keys, shapes
from .functions.table import as_shape, entered, only, static
from .storage import NO_KEY, Step, ghost, is_row_major, reshaped_strides

# Each gets a stand-in first. It gives None where NumPy makes a new array, and the call then goes the usual way.
ALIASES: dict[Any, Callable[..., Any]] = {}
aliases = functools.partial(entered, ALIASES)


def view_of(array: Array, step: Step, strides: Shape | None = None) -> Array:
    part = step.get(array.traced() if step.is_traced else array.content())
    if isinstance(array, Scalar):
        part = Value(part.graph, part.id, part.type)
        return Array(part) if part.ndim or step.key is not NO_KEY else Scalar(part)
    return Array(part, strides, array, step)


@aliases(operator.getitem)
def _basic_index(array: Array, given: Any) -> Array | None:
    key = mapped(as_traced, given)
    items = keys.items_of(key)
    if any(keys.is_mask(item) or getattr(item, "ndim", 0) for item in items):
        return None
    strides, kept = iter(array.layout), []
    for item in keys.without_ellipsis(items, array.ndim):
        if item is None:
            kept.append(0)
        elif item is not ...:
            stride = next(strides)
            kept += [stride * operator.index(1 if item.step is None else item.step)] if type(item) is slice else []
    if not kept and not any(item is ... for item in items):
        return None
    bounds = [each for item in items for each in ((item.start, item.stop) if type(item) is slice else (item,))]
    is_traced, key = any(isinstance(each, Value) for each in bounds), tuple(items)
    step = Step(lambda whole: whole[key], lambda whole, part: indexing.setitem(whole, key, part), given, is_traced)
    return view_of(array, step, tuple(kept))


@aliases(np.ndarray.reshape)
def _reshape(array: Array, *sizes: Any, order: str = "C", copy: Any = None) -> Any:
    array = array.copy() if copy else array  # type: ignore[assignment]
    given = as_shape(sizes[0] if len(sizes) == 1 else sizes)
    if order != "C":
        return shapes.reshape(array, given, order)
    shape = shapes.shell(array).reshape(given).shape
    strides = reshaped_strides(array.shape, array.layout, shape)
    step = Step(lambda whole: whole.reshape(shape), lambda whole, part: part.reshape(whole.shape))
    return view_of(array, step, strides) if strides is not None else Array(step.get(array.content()))


@aliases(np.ravel)
def _ravel(array: Array, order: str = "C") -> Any:
    if order in ("A", "K"):
        order = "C" if array.flags.c_contiguous else "F" if array.flags.f_contiguous else order
    only("order", order, ("C", "F"))
    array = array.transpose() if order == "F" else array  # type: ignore[assignment]
    return array.reshape(-1) if is_row_major(array.shape, array.layout) else array.flatten()


@aliases(np.ndarray.transpose)
def _transpose(array: Array, *axes: Any) -> Array:
    order = shapes.permutation_of(array.ndim, axes)
    back = tuple(map(order.index, range(array.ndim)))
    step = Step(lambda whole: whole.transpose(order), lambda _, part: part.transpose(back))
    return view_of(array, step, tuple(array.layout[axis] for axis in order))


@aliases(np.ndarray.view)
def _reinterpret(array: Array, dtype: Any = None) -> Array:
    dtype = array.dtype if dtype is None or dtype is np.ndarray else np.dtype(dtype)
    step = Step(lambda whole: whole.view(dtype), lambda whole, part: part.view(whole.dtype))
    return view_of(array, step, array.layout if dtype.itemsize == array.itemsize else None)


def _part_strides(array: Array) -> Shape:
    """The real and the imaginary parts of an array lie in turn."""
    return tuple(2 * stride for stride in array.layout)


@aliases(np.real)
def _real(array: Array) -> Array:
    step = Step(np.real, lambda whole, part: make_complex(part, whole.imag))
    return view_of(array, step, _part_strides(array)) if array.dtype.kind == "c" else array


@aliases(np.imag)
def _imag(array: Array) -> Array:
    if array.dtype.kind != "c":
        return view_of(array, Step(np.imag), array.layout)
    return view_of(array, Step(np.imag, lambda whole, part: make_complex(whole.real, part)), _part_strides(array))


def _read_only(function: Any, array: Array, *args: Any, **options: Any) -> Array:
    args, options = static(args, "a view"), {name: static(each, name) for name, each in options.items()}
    strides = function(ghost(array.shape, array.layout), *args, **options).strides
    return view_of(array, Step(lambda whole: function(whole, *args, **options)), strides)


for _function in (np.broadcast_to, np.diagonal, np.lib.stride_tricks.sliding_window_view):
    aliases(_function)(functools.partial(_read_only, _function))
aliases(np.diag)(lambda array, k=0: _read_only(np.diagonal, array, k) if array.ndim == 2 else None)


def einsum_view(subscripts: str, array: Array) -> Array | None:
    """An einsum of one array that sums nothing. It may be written to, as in `np.einsum("ii->i", a)[:] = 1`."""
    (term,), wanted = einsum.parse(subscripts, [array])
    if len(wanted) < len(set(term.labels)) or not wanted:
        return None

    def put(whole: Any, part: Any) -> Any:
        places = np.einsum(subscripts, iota((whole.size,)).reshape(whole.shape))
        return indexing.setitem(whole.ravel(), places, part).reshape(whole.shape)

    labelled = list(zip(term.labels, array.layout, strict=True))
    strides = tuple(sum(stride for each, stride in labelled if each == label) for label in wanted)
    return view_of(array, Step(functools.partial(np.einsum, subscripts), put), strides)


@aliases(np.lib.stride_tricks.as_strided)
def _as_strided(array: Array, shape: Any = None, strides: Any = None, **_: Any) -> Array:
    """Read-only, and never past the array's own elements."""
    sizes = array.shape if shape is None else as_shape(shape)
    steps = [divmod(stride, array.itemsize) for stride in as_shape(array.strides if strides is None else strides)]
    last = sum((size - 1) * step for size, (step, _) in zip(sizes, steps, strict=True))
    if (
        not is_row_major(array.shape, array.layout)
        or any(step < 0 or rest for step, rest in steps)
        or last >= array.size
    ):
        raise unsupported("as_strided can be traced only forwards, by whole elements, within a contiguous array")

    def get(whole: Any) -> Any:
        return whole.ravel()[sum(iota(sizes, axis) * step for axis, (step, _) in enumerate(steps))]

    return view_of(array, Step(get, is_traced=True), tuple(step for step, _ in steps))


@aliases(np.asarray, np.asanyarray)
def _as_array(array: Array, dtype: Any = None, order: Any = None, *, copy: Any = None) -> Array | None:
    is_same = type(array) is Array and not copy and (dtype is None or array.dtype == dtype)
    is_in_order = {"C": array.flags.c_contiguous, "F": array.flags.f_contiguous}.get(order, True)
    return array if is_same and is_in_order else None


def _in_order(order: str, array: Array, dtype: Any = None) -> Array | None:
    with_an_axis: Any = np.atleast_1d(array)
    return _as_array(with_an_axis, dtype, order)


aliases(np.ascontiguousarray)(functools.partial(_in_order, "C"))
aliases(np.asfortranarray)(functools.partial(_in_order, "F"))
aliases(np.require)(lambda array, dtype=None, requirements=None: None if requirements else _as_array(array, dtype))
aliases(np.ndarray.conjugate)(lambda array: None if array.dtype.kind == "c" else array)
aliases(np.array)(lambda array, dtype=None, *, copy=True, **_: _as_array(array, dtype, copy=copy) if not _ else None)


@aliases(np.astype, np.ndarray.astype)
def _as_type(array: Array, dtype: Any, order: Any = None, *casting: Any, copy: bool = True, **_: Any) -> Array | None:
    return _as_array(array, dtype, order, copy=copy)
