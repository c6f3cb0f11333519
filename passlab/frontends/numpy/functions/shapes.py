"""Reshapes, transposes and the other views."""

from __future__ import annotations

import itertools
import math
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from passlab.core.ops import elementwise
from passlab.core.ops import shape as ops
from passlab.core.ops.promotion import common_shape
from passlab.core.value import Value

from . import table
from .table import along, array, as_axes, as_shape, implements, only, static

implements(np.shape, view=True)(lambda a: viewable(a).shape)
implements(np.ndim, view=True)(lambda a: viewable(a).ndim)
implements(np.real)(lambda val: elementwise.real(array(val)))
implements(np.imag)(lambda val: elementwise.imag(array(val)))


def viewable(a: Any) -> Any:
    """As `array`, but the user's own array stays itself, so that its views see what is written to it."""
    return a if isinstance(a, Value) else array(a)


def shell(a: Any) -> np.ndarray:
    """An array of this shape that takes no memory, on which NumPy checks arguments and works out shapes."""
    return np.broadcast_to(np.False_, a.shape)


@implements(np.size, view=True)
def size(a: Any, axis: Any = None) -> int:
    a = viewable(a)
    return math.prod(a.shape[each] for each in as_axes(axis, a.ndim))


@implements(np.ndarray.reshape)
def _reshape_method(a: Any, *shape: Any) -> Any:
    return ops.reshape(a, shell(a).reshape(as_shape(shape[0] if len(shape) == 1 else shape)).shape)


@implements(np.reshape, view=True)
def reshape(a: Any, shape: Any, order: str | None = "C", *, copy: Any = None) -> Any:
    only("order", order, ("C", "F", None))
    return viewable(a).T.reshape(as_shape(shape)[::-1]).T if order == "F" else viewable(a).reshape(shape)


@implements(np.ravel)
def ravel(a: Any, order: str = "C") -> Any:
    return reshape(a, -1, order)


@implements(np.ndarray.flatten)
def flatten(a: Any, order: str = "C") -> Any:
    return reshape(a, -1, order)


def permutation_of(ndim: int, axes: tuple[Any, ...]) -> tuple[int, ...]:
    """What the arguments of `ndarray.transpose` ask for."""
    given = static(axes[0] if len(axes) == 1 else axes or None, "axes")
    permutation: tuple[int, ...] = normalize_axis_tuple(range(ndim)[::-1] if given is None else given, ndim)
    if len(permutation) != ndim:
        raise ValueError("axes don't match array")
    return permutation


implements(np.ndarray.transpose)(lambda a, *axes: ops.transpose(a, permutation_of(a.ndim, axes)))
implements(np.transpose, view=True)(lambda a, axes=None: viewable(a).transpose(axes))
implements(np.matrix_transpose, np.linalg.matrix_transpose, view=True)(lambda x: viewable(x).mT)


@implements(np.swapaxes, view=True)
def swapaxes(a: Any, axis1: int, axis2: int) -> Any:
    a = viewable(a)
    first, second = normalize_axis_index(axis1, a.ndim), normalize_axis_index(axis2, a.ndim)
    return a.transpose([{first: second, second: first}.get(axis, axis) for axis in range(a.ndim)])


@implements(np.moveaxis, view=True)
def moveaxis(a: Any, source: Any, destination: Any) -> Any:
    a = viewable(a)
    moved = dict(zip(normalize_axis_tuple(destination, a.ndim), normalize_axis_tuple(source, a.ndim), strict=True))
    others = (axis for axis in range(a.ndim) if axis not in moved.values())
    return a.transpose([moved[axis] if axis in moved else next(others) for axis in range(a.ndim)])


@implements(np.rollaxis, view=True)
def rollaxis(a: Any, axis: int, start: int = 0) -> Any:
    axis, start = normalize_axis_index(axis, a.ndim), start + a.ndim * (start < 0)
    return moveaxis(a, axis, start - (axis < start))


@implements(np.squeeze, view=True)
def squeeze(a: Any, axis: Any = None) -> Any:
    a = viewable(a)
    return a.reshape(shell(a).squeeze(axis).shape)


@implements(np.expand_dims, view=True)
def expand_dims(a: Any, axis: Any) -> Any:
    a = viewable(a)
    return a.reshape(np.expand_dims(shell(a), axis).shape)


def _at_least(function: Any) -> None:
    @implements(function, view=True)
    def widen(*arrays: Any) -> Any:
        results = tuple(a.reshape(function(shell(a)).shape) for a in map(viewable, arrays))
        return results[0] if len(results) == 1 else results


for _function in (np.atleast_1d, np.atleast_2d, np.atleast_3d):
    _at_least(_function)


@implements(np.flip, view=True)
def flip(m: Any, axis: Any = None) -> Any:
    m = viewable(m)
    axes = as_axes(axis, m.ndim)
    return m[tuple(slice(None, None, -1 if each in axes else 1) for each in range(m.ndim))]


implements(np.flipud, view=True)(lambda m: flip(m, 0))
implements(np.fliplr, view=True)(lambda m: flip(m, 1))


@implements(np.rot90, view=True)
def rot90(m: Any, k: int = 1, axes: Any = (0, 1)) -> Any:
    for _ in range(k % 4):
        m = swapaxes(flip(m, axes[1]), *axes)
    return m


@implements(np.array_split, view=True)
def array_split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Any]:
    ary = viewable(ary)
    axis, cuts = normalize_axis_index(axis, ary.ndim), static(indices_or_sections, "indices_or_sections")
    if not np.iterable(cuts):
        if cuts <= 0:
            raise ValueError("number sections must be larger than 0.")
        length, longer = divmod(ary.shape[axis], int(cuts))
        cuts = [piece * length + min(piece, longer) for piece in range(1, int(cuts))]
    return [ary[along(axis, slice(*bounds))] for bounds in itertools.pairwise([None, *cuts, None])]


@implements(np.split, view=True)
def split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Any]:
    cuts, ary = static(indices_or_sections, "indices_or_sections"), viewable(ary)
    if not np.iterable(cuts) and ary.shape[axis] % cuts:
        raise ValueError("array split does not result in an equal division")
    return array_split(ary, cuts, axis)


implements(np.vsplit, view=True)(lambda ary, indices_or_sections: split(ary, indices_or_sections, 0))
implements(np.hsplit, view=True)(lambda ary, indices_or_sections: split(ary, indices_or_sections, int(ary.ndim > 1)))
implements(np.dsplit, view=True)(lambda ary, indices_or_sections: split(ary, indices_or_sections, 2))
implements(np.unstack, view=True)(lambda x, *, axis=0: tuple(moveaxis(x, axis, 0)))


@implements(np.broadcast_to)
def broadcast_to(array: Any, shape: Any) -> Any:
    x = table.array(array)
    return ops.broadcast(x, np.broadcast_to(shell(x), as_shape(shape)).shape)


@implements(np.broadcast_arrays, view=True)
def broadcast_arrays(*args: Any) -> tuple[Any, ...]:
    arrays = list(map(viewable, args))
    shape = common_shape(arrays)
    return tuple(each if each.shape == shape else np.broadcast_to(each, shape) for each in arrays)


@implements(np.diagonal)
def diagonal(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Any:
    """In a flattened matrix, a diagonal is a slice."""
    a = moveaxis(array(a), (axis1, axis2), (-2, -1))
    *batch, rows, columns = a.shape
    first = offset if offset >= 0 else -offset * columns
    count = max(min(rows + min(offset, 0), columns - max(offset, 0)), 0)
    return a.reshape(*batch, rows * columns)[..., first : first + count * (columns + 1) : columns + 1]


implements(np.linalg.diagonal, view=True)(lambda x, *, offset=0: np.diagonal(x, offset, -2, -1))


@implements(np.lib.stride_tricks.sliding_window_view)
def sliding_window_view(x: Any, window_shape: Any, axis: Any = None) -> Any:
    x, sizes = array(x), as_shape(window_shape)
    np.lib.stride_tricks.sliding_window_view(shell(x), sizes, axis)
    axes = range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim, allow_duplicate=True)
    for each, length in zip(axes, sizes, strict=True):
        windows = ops.windows(x, [length if other == each else 1 for other in range(x.ndim)])
        x = windows.reshape(*windows.shape[: x.ndim], length)
    return x


@implements(np.ndarray.view)
def view(a: Any, dtype: Any = None) -> Any:
    """A change of width joins or cuts the elements of the last axis, lowest bits first."""
    dtype = a.dtype if dtype is None else np.dtype(dtype)
    if dtype == a.dtype:
        return a
    if a.dtype.kind == "c":
        parts = ops.concatenate([a.real[..., None], a.imag[..., None]], a.ndim)
        return view(parts.reshape(*a.shape[:-1], 2 * math.prod(a.shape[-1:])), dtype)
    if dtype.kind == "c":
        parts = view(a, f"f{dtype.itemsize // 2}")
        return elementwise.make_complex(parts[..., 0::2], parts[..., 1::2])
    if "b" in (a.dtype.kind, dtype.kind):
        return view(a.astype(np.uint8), dtype) if a.dtype.kind == "b" else view(a, np.uint8) != 0
    if dtype.itemsize == a.itemsize:
        return elementwise.bitcast(a, dtype)
    *batch, length = a.shape
    bits, unsigned = elementwise.bitcast(a, f"u{a.itemsize}"), np.dtype(f"u{dtype.itemsize}")
    if dtype.itemsize < a.itemsize:
        shifts = np.arange(0, 8 * a.itemsize, 8 * dtype.itemsize, dtype=bits.dtype)
        bits = (bits[..., None] >> shifts).astype(unsigned).reshape(*batch, length * len(shifts))
    else:
        shifts = np.arange(0, 8 * dtype.itemsize, 8 * a.itemsize, dtype=unsigned)
        pieces = bits.astype(unsigned).reshape(*batch, length // len(shifts), len(shifts))
        bits = np.bitwise_or.reduce(operator.lshift(pieces, shifts), -1)
    return elementwise.bitcast(bits, dtype)
