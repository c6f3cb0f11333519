"""Elementwise functions that are not ufuncs, and differences along an axis."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from passlab.core.numerics import float_info, is_inexact
from passlab.core.ops import elementwise
from passlab.core.ops.promotion import as_operand, common_dtype, promoted
from passlab.core.types import DType

from .joining import concatenate, stack
from .shapes import broadcast_to, moveaxis
from .table import along, array, as_inexact, flat_unless_axis, implements, lying_along, only

implements(np.ndarray.conjugate)(lambda a: np.conjugate(a) if a.dtype.kind == "c" else a)
implements(np.fix)(lambda x: np.trunc(array(x)))
implements(np.isposinf)(lambda x: array(x) == math.inf)
implements(np.isneginf)(lambda x: array(x) == -math.inf)
implements(np.isreal)(lambda x: array(x).imag == 0)
implements(np.iscomplex)(lambda x: array(x).imag != 0)


@implements(np.where)
def where(condition: Any, *choices: Any) -> Any:
    return elementwise.where(condition, *map(as_operand, choices)) if choices else np.nonzero(array(condition))


@implements(np.select)
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    *choices, result = promoted(*choicelist, default)
    for condition, choice in reversed(list(zip(condlist, choices, strict=True))):
        result = elementwise.where(condition, choice, result)
    return result


@implements(np.piecewise)
def piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **kw: Any) -> Any:
    """Each function gets the whole of `x`, so it must work element by element."""
    x, conditions = array(x), condlist if isinstance(condlist, list | tuple) else [condlist]
    pieces = [array(each(x, *args, **kw) if callable(each) else each, x.dtype) for each in funclist]
    default = pieces.pop() if len(pieces) > len(conditions) else array(0, x.dtype)
    return broadcast_to(select(conditions[::-1], pieces[::-1], default), x.shape)


@implements(np.clip, np.ndarray.clip)
def clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    a, low, high = array(a), min if a_min is None else a_min, max if a_max is None else a_max
    if a.dtype.kind in "iu":
        low, high = _binding(low, a.dtype, -1), _binding(high, a.dtype, 1)
    a = a.astype(common_dtype(a, *[bound for bound in (low, high) if bound is not None]))
    a = a if low is None else np.maximum(a, low)
    return a if high is None else np.minimum(a, high)


def _binding(bound: Any, dtype: DType, side: int) -> Any:
    """An upper (1) or a lower (-1) bound. A Python int past that end of the dtype does nothing."""
    limit = np.iinfo(dtype).max if side > 0 else np.iinfo(dtype).min
    if type(bound) is int:
        return None if (bound - limit) * side >= 0 else bound
    if getattr(bound, "weak", False) and bound.dtype.kind == "i":
        return np.where(bound > limit if side > 0 else bound < limit, limit, array(bound, dtype))
    return bound


@implements(np.round, np.around)
def around(a: Any, decimals: int = 0) -> Any:
    a, decimals = array(a), operator.index(decimals)
    scale = 10.0 ** abs(decimals)
    if a.dtype.kind in "iu" and decimals >= 0:
        return a
    if a.dtype.kind == "c":
        return elementwise.make_complex(around(a.real, decimals), around(a.imag, decimals))
    if decimals >= 0:
        return np.rint(a * scale) / scale if decimals else np.rint(a)
    return array(np.rint(a / scale) * scale, a.dtype)


@implements(np.nan_to_num)
def nan_to_num(x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    only("copy", copy, (True,))
    x = array(x)
    if x.dtype.kind == "c":
        parts = (nan_to_num(part, nan=nan, posinf=posinf, neginf=neginf) for part in (x.real, x.imag))
        return elementwise.make_complex(*parts)
    if not is_inexact(x.dtype):
        return x
    largest = float_info(x.dtype).max
    fills = nan, largest if posinf is None else posinf, -largest if neginf is None else neginf
    return select((np.isnan(x), x == math.inf, x == -math.inf), [array(fill, x.dtype) for fill in fills], x)


@implements(np.isclose)
def isclose(a: Any, b: Any, rtol: Any = 1e-05, atol: Any = 1e-08, equal_nan: bool = False) -> Any:
    a, b = as_operand(a), as_operand(b)
    dtype = common_dtype(a, b, 1.0)
    a, b = array(a, dtype), array(b, dtype)
    close = ((abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(b)) | (a == b)
    return close | (np.isnan(a) & np.isnan(b)) if equal_nan else close


implements(np.allclose)(lambda *args, **options: isclose(*args, **options).all())


@implements(np.array_equal)
def array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> Any:
    a, b = array(a1), array(a2)
    return a.shape == b.shape and ((a == b) | (np.isnan(a) & np.isnan(b)) if equal_nan else a == b).all()


@implements(np.sinc)
def sinc(x: Any) -> Any:
    angle = math.pi * array(x)
    return np.where(angle == 0, 1, np.sin(angle) / angle)


@implements(np.angle)
def angle(z: Any, deg: bool = False) -> Any:
    radians = np.arctan2(array(z).imag, array(z).real)
    return radians * (180 / math.pi) if deg else radians


@implements(np.polyval)
def polyval(p: Any, x: Any) -> Any:
    x = array(x)
    result = np.zeros_like(x)
    for coefficient in array(p):
        result = result * x + coefficient
    return result


implements("np.polynomial.polynomial.polyval")(lambda x, c: polyval(as_inexact(c)[::-1], x))


@implements(np.packbits)
def packbits(a: Any, axis: Any = None, bitorder: str = "big") -> Any:
    a, axis = flat_unless_axis(a, axis)
    bits = moveaxis(a != 0, axis, -1)
    bits = np.pad(bits, [(0, 0)] * (a.ndim - 1) + [(0, -a.shape[axis] % 8)]).astype(np.uint8)
    shifted = bits.reshape(*bits.shape[:-1], bits.shape[-1] // 8, 8) << _bit_places(bitorder)
    return moveaxis(shifted.sum(-1, np.uint8), -1, axis)


@implements(np.unpackbits)
def unpackbits(a: Any, axis: Any = None, *, bitorder: str = "big") -> Any:
    a, axis = flat_unless_axis(array(a).astype(np.uint8, casting="equiv"), axis)
    bits = moveaxis(a, axis, -1)[..., None] >> _bit_places(bitorder) & 1
    return moveaxis(bits.reshape(*bits.shape[:-2], 8 * a.shape[axis]), -1, axis)


def _bit_places(bitorder: str) -> np.ndarray:
    only("bitorder", bitorder, ("big", "little"))
    return np.arange(8, dtype=np.uint8)[:: -1 if bitorder == "big" else 1]


@implements(np.apply_along_axis, view=True)
def apply_along_axis(func1d: Any, axis: int, arr: Any, *args: Any, **kwargs: Any) -> Any:
    """The function is traced once for each row. That is a view, so what it writes there reaches the array."""
    rows = moveaxis(arr, axis, -1)
    axis = normalize_axis_index(axis, rows.ndim)
    results = stack([array(func1d(rows[at], *args, **kwargs)) for at in np.ndindex(rows.shape[:-1])])
    extra = results.ndim - 1
    return moveaxis(results.reshape(rows.shape[:-1] + results.shape[1:]), range(-extra, 0), range(axis, axis + extra))


def _cut(a: Any, axis: int, start: int | None, stop: int | None) -> Any:
    return a[along(axis, slice(start, stop))]


@implements(np.diff)
def diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    a = array(a)
    axis = normalize_axis_index(axis, a.ndim)
    if n < 0:
        raise ValueError(f"order must be non-negative but got {n}")
    edge = (*a.shape[:axis], 1, *a.shape[axis + 1 :])
    parts = [array(part) for part in ((prepend, a, append) if n else (a,)) if part is not None]
    a = concatenate([part if part.ndim else broadcast_to(part, edge) for part in parts], axis)
    for _ in range(n):
        later, earlier = _cut(a, axis, 1, None), _cut(a, axis, None, -1)
        a = later != earlier if a.dtype.kind == "b" else later - earlier
    return a


@implements(np.ediff1d)
def ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Any:
    steps = diff(array(ary).ravel())
    return concatenate([array(part, steps.dtype) for part in (to_begin, steps, to_end) if part is not None], None)


@implements(np.gradient)
def gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: int = 1) -> Any:
    f = as_inexact(f)
    axes = tuple(range(f.ndim)) if axis is None else normalize_axis_tuple(axis, f.ndim)
    spacings = varargs or (1.0,)
    if len(spacings) == 1 and np.ndim(spacings[0]) == 0:
        spacings *= len(axes)
    if len(spacings) != len(axes):
        raise TypeError("invalid number of arguments")
    if edge_order not in (1, 2) or any(f.shape[each] <= edge_order for each in axes):
        raise ValueError("edge_order must be 1 or 2, and each axis must have more elements than that")
    slopes = tuple(_slopes(f, each, spacing, edge_order) for each, spacing in zip(axes, spacings, strict=True))
    return slopes[0] if len(slopes) == 1 else slopes


def _slopes(f: Any, axis: int, spacing: Any, edge_order: int) -> Any:
    """At each point, the slope of the parabola through it and its two nearest neighbours."""

    def cut(a: Any, start: int | None, stop: int | None) -> Any:
        return _cut(a, axis, start, stop) if np.ndim(a) else a

    if np.ndim(spacing):
        if np.shape(spacing) != (f.shape[axis],):
            raise ValueError("when 1d, distances must match the length of the corresponding dimension")
        spacing = lying_along(axis, f.ndim, diff(as_inexact(spacing)))
    else:
        spacing = spacing * 1.0

    def slope(start: int | None, stop: int | None, side: int) -> Any:
        """Of some of the parabolas, at their left (-1), middle (0) or right (1) points."""
        left, middle, right = (cut(each, start, stop) for each in (cut(f, None, -2), cut(f, 1, -1), cut(f, 2, None)))
        before, after = (cut(each, start, stop) for each in (cut(spacing, None, -1), cut(spacing, 1, None)))
        span, shift = before + after, 2.0 * side * (after if side > 0 else before)
        return (
            (shift - after) / span / before * left
            + (after - before - shift) / after / before * middle
            + (shift + before) / span / after * right
        )

    # With even spacing the middle point has no weight, and is left out, so that a NaN there does not spread.
    inner = (cut(f, 2, None) - cut(f, None, -2)) / (2.0 * cut(spacing, None, 1))
    if np.ndim(spacing):
        inner = np.where((spacing == cut(spacing, None, 1)).all(), inner, slope(None, None, 0))
    if edge_order == 2:
        first, last = slope(None, 1, -1), slope(-1, None, 1)
    else:
        secants = diff(f, axis=axis) / spacing
        first, last = cut(secants, None, 1), cut(secants, -1, None)
    return concatenate((first, inner, last), axis, dtype=f.dtype)


@implements(np.trapezoid)
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    y = array(y)
    if x is not None:
        x = array(x)
        dx = lying_along(axis % y.ndim, y.ndim, diff(x)) if x.ndim == 1 else diff(x, axis=axis)
    return (dx * (_cut(y, axis % y.ndim, 1, None) + _cut(y, axis % y.ndim, None, -1)) / 2.0).sum(axis)


@implements(np.unwrap)
def unwrap(p: Any, discont: Any = None, axis: int = -1, *, period: Any = 2 * math.pi) -> Any:
    p = array(p)
    steps, axis, half = diff(p, axis=axis), normalize_axis_index(axis, p.ndim), period / 2
    wrapped = (steps + half) % period - half
    wrapped = np.where((wrapped == -half) & (steps > 0), half, wrapped)
    jumps = np.where(abs(steps) < (half if discont is None else discont), 0, wrapped - steps)
    rest = _cut(p, axis, 1, None) + jumps.cumsum(axis)
    return concatenate((_cut(p, axis, None, 1), rest), axis, dtype=common_dtype(p, period))
