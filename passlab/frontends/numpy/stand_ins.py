"""What a traced function calls in place of builtins and NumPy helpers that would not understand a traced array."""

from __future__ import annotations

import builtins
import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from passlab.core.ops.elementwise import erf, erfc
from passlab.core.value import Value
from passlab.frontends.each_element import for_each_element

from .adopt import adopt, as_traced, fresh, inside, mapped, stand_in
from .array import Array, Number, Scalar, as_python, current_trace
from .calls import apply
from .functions.table import array
from .selection import Selection
from .trace import in_library
from .views import einsum_view

# By id, because a callee need not be hashable.
STAND_INS: dict[int, Callable[..., Any]] = {}
LIKE_UFUNCS = (
    "sqrt cbrt exp exp2 expm1 log2 log10 log1p pow sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh "
    "fabs fmod copysign degrees radians isnan isinf isfinite"
)
MATH_FUNCTIONS: dict[str, Any] = {
    **{name: getattr(np, name) for name in LIKE_UFUNCS.split()},
    "log": lambda x, base=None: np.log(x) if base is None else np.log(x) / np.log(base),
    "hypot": lambda *sides: abs(functools.reduce(np.hypot, sides)),
    "erf": lambda x: erf(array(x)),
    "erfc": lambda x: erfc(array(x)),
}


def replaces(*functions: Any) -> Callable[[Any], Any]:
    def enter(replacement: Any) -> Any:
        STAND_INS.update(dict.fromkeys(map(id, functions), replacement))
        return replacement

    return enter


def kind_in_numpy(item: Any) -> type:
    """The class that it would have without the trace."""
    if isinstance(item, Scalar):
        return type(item.dtype.type(0).item()) if item.weak else item.dtype.type
    return np.ndarray if isinstance(item, Array | Selection) else type(item)


@replaces(isinstance)
def _isinstance(item: Any, kinds: Any) -> bool:
    return isinstance(item, kinds) or (isinstance(item, Array | Selection) and issubclass(kind_in_numpy(item), kinds))


replaces(type)(lambda *args, **options: kind_in_numpy(*args) if len(args) == 1 else type(*args, **options))
replaces(len)(lambda item: item.shape[0] if isinstance(item, Selection) else len(item))
replaces(np.isscalar)(lambda element: isinstance(element, Scalar) or np.isscalar(element))
replaces(np.iterable)(lambda y: bool(y.ndim) if isinstance(y, Value) else np.iterable(y))
replaces(np.fromiter)(lambda iter, *args, **options: apply(np.fromiter, (list(iter), *args), options))
replaces(np.empty)(lambda *args, **options: apply(np.zeros, args, options))
replaces(np.empty_like)(lambda *args, **options: apply(np.zeros_like, args, options))
replaces(np.ndenumerate)(lambda arr: zip(np.ndindex(np.shape(arr)), apply(np.ravel, (arr,), {}), strict=True))
replaces(np.diag_indices_from)(lambda arr: apply(np.diag_indices, (len(arr), arr.ndim), {}))
replaces(np.triu_indices_from)(lambda arr, k=0: apply(np.triu_indices, (arr.shape[0], k, arr.shape[1]), {}))
replaces(np.tril_indices_from)(lambda arr, k=0: apply(np.tril_indices, (arr.shape[0], k, arr.shape[1]), {}))


@replaces(sum)
def _sum(items: Any, /, start: Any = 0) -> Any:
    if isinstance(items, Selection):
        return items.sum(0, np.result_type(items.dtype, start)) + start
    return sum(map(adopt, items), start)


@replaces(np.nan_to_num)
def _nan_to_num(x: Any, copy: bool = True, *args: Any, **options: Any) -> Any:
    result = apply(np.nan_to_num, (x, True, *args), options)
    if not copy and type(x) is Array:
        x[...], result = result, x
    return result


@replaces(np.einsum)
def _einsum(*operands: Any, **options: Any) -> Any:
    if [type(each) for each in operands] == [str, Array] and options.keys() <= {"optimize"}:
        with in_library():
            if (view := einsum_view(*operands)) is not None:
                return view
    return apply(np.einsum, operands, options)


def _conversion(kind: type, *args: Any, **options: Any) -> Any:
    return as_python(kind, args[0]) if args and isinstance(args[0], Array) else kind(*args, **options)


def _is_unknown(item: Any) -> bool:
    return isinstance(item, Array) and not item.is_real and not current_trace().is_knowable(item)


def _is_unknown_vector(item: Any) -> bool:
    return (isinstance(item, Selection) or _is_unknown(item)) and item.ndim == 1


def _math(name: str, traced: Callable[..., Any], *args: Any) -> Any:
    if not any(map(_is_unknown, args)):
        return getattr(math, name)(*args)
    return Number(traced(*[_conversion(float, each) for each in args]))


def _truth(function: Any, items: Any, /) -> Any:
    """`any` or `all`."""
    return Number(getattr(items, function.__name__)()) if _is_unknown_vector(items) else function(items)


def _extreme_of_vector(function: Any, vector: Any) -> Any:
    """Nothing compares past a NaN, so one that comes first stays, and any other is passed over."""
    if vector.dtype.kind in "biu":
        return getattr(vector, function.__name__)()
    others = np.nanmax(vector) if function is builtins.max else np.nanmin(vector)
    return np.where(np.isnan(vector[0]), vector[0], others)[()]


def _widened(number: Any, other: Any) -> Any:
    """A Python int stays an int64 beside a NumPy integer whose dtype may not hold it."""
    if isinstance(other, np.integer | Scalar) and other.dtype.kind in "iu" and other.itemsize < 8:
        limits = np.iinfo(other.dtype)
        if isinstance(number, Number) and number.dtype.kind == "i":
            return number.astype(np.int64)
        if type(number) is int and not limits.min <= number <= limits.max:
            return np.int64(number)
    return number


def _extreme(function: Any, *args: Any, **options: Any) -> Any:
    """`max(a, b)` is `b if b > a else a`, and that is a `where`."""
    if len(args) == 1 and _is_unknown_vector(args[0]) and not options:
        return _extreme_of_vector(function, args[0])
    items = list(map(adopt, args[0] if len(args) == 1 else args))
    if options.keys() - {"default"} or not any(isinstance(each, Scalar) for each in items):
        return function(items, **options)

    def better(a: Any, b: Any) -> Any:
        if not isinstance(a, Array) and not isinstance(b, Array):
            return function(a, b)
        is_python = all(isinstance(each, Number) or type(each) in (bool, int, float) for each in (a, b))
        wins = b > a if function is builtins.max else b < a
        best = np.where(wins, _widened(b, a), _widened(a, b))[()]
        return Number(best) if is_python else best

    return functools.reduce(better, items)


for _kind in (float, int, bool):
    replaces(_kind)(functools.partial(_conversion, _kind))
for _name, _traced in MATH_FUNCTIONS.items():
    replaces(getattr(math, _name))(functools.partial(_math, _name, _traced))
for _test in (any, all):
    replaces(_test)(functools.partial(_truth, _test))
for _function in (min, max):
    replaces(_function)(functools.partial(_extreme, _function))


def scalar_type(kind: type, *args: Any) -> Any:
    """`np.float32(x)`."""
    if not any(isinstance(each, Value) for each in inside(args)):
        return fresh(kind(*args))
    result = apply(np.array, (args[0], kind), {})
    return result if result.ndim else result[()]


def ufunc_method(ufunc: np.ufunc, method: str, *args: Any, **options: Any) -> Any:
    """NumPy would miss a traced value in a list, and would not say that a result of known numbers is new."""
    if method == "__call__" and len(args) > ufunc.nin:
        args, options = args[: ufunc.nin], {**options, "out": args[ufunc.nin :]}
    if "out" in options and not isinstance(options["out"], tuple):
        options["out"] = (options["out"],)
    return apply(np.ufunc, (ufunc, method, *args), options)


def vectorized(function: np.vectorize, hooked: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """`hooked` is the function inside, ready to be traced. That happens once, on scalars."""
    given: dict[Any, Any] = {key: adopt(each) for key, each in (*enumerate(args), *kwargs.items())}
    is_known = all(each.is_real for each in inside(list(given.values())) if isinstance(each, Array))
    if is_known or function.signature:
        return apply(function, args, kwargs)
    varying = {key: mapped(as_traced, each) for key, each in given.items() if key not in function.excluded}
    gives_tuple = False

    def on_scalars(*scalars: Value) -> list[Value]:
        nonlocal gives_tuple
        named = given | dict(zip(varying, map(stand_in, scalars), strict=True))
        result = hooked(*[named.pop(at) for at in range(len(args))], **named)
        gives_tuple = isinstance(result, tuple)
        parts = result if gives_tuple else [result]
        dtypes = function.otypes or [None] * len(parts)
        return [array(as_traced(each), dtype).reshape(()) for each, dtype in zip(parts, dtypes, strict=True)]

    arrays = list(map(array, varying.values()))
    region = current_trace().region([each.type.with_shape(()) for each in arrays], on_scalars)
    with in_library():
        results = tuple(map(stand_in, for_each_element(region, arrays)))
    return results if gives_tuple else results[0]


class Joiner:
    """`np.r_` or `np.c_`."""

    def __init__(self, original: Any) -> None:
        self.original = original

    def __getitem__(self, key: Any) -> Any:
        items = key if isinstance(key, tuple) else (key,)
        if any(isinstance(each, str) for each in items) or not any(isinstance(each, Value) for each in inside(items)):
            return apply(self.original.__getitem__, (key,), {})
        parts = [fresh(np.r_[each]) if isinstance(each, slice) else adopt(each) for each in items]
        examples = [
            each if isinstance(each, Value) or np.isscalar(each) else apply(np.array, (each,), {}) for each in parts
        ]
        dtype = np.result_type(*examples)
        return apply(np.hstack if self.original is np.r_ else np.column_stack, (parts,), {}).astype(dtype)


class Grid:
    """`np.mgrid` or `np.ogrid`, whose arrays are the function's own."""

    def __init__(self, original: Any) -> None:
        self.original = original

    def __getitem__(self, key: Any) -> Any:
        return apply(self.original.__getitem__, (key,), {})


INDEXED: dict[int, Any] = {id(each): Joiner(each) for each in (np.r_, np.c_)}
INDEXED |= {id(each): Grid(each) for each in (np.mgrid, np.ogrid)}
