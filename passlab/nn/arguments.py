"""Turning what a user passes into operands and attributes."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable
from typing import Any, ParamSpec

import numpy as np

from passlab.core.composite import as_value, run_eagerly
from passlab.core.errors import VerifyError
from passlab.core.graph import CURRENT
from passlab.core.numerics import accumulator_dtype
from passlab.core.op import require
from passlab.core.ops import reshape
from passlab.core.ops.checks import check_axis, check_ints
from passlab.core.ops.linear import Pads
from passlab.core.types import DType, Shape, is_float

Tensor = Any  # a traced value or an array
Ints = int | Iterable[int]  # one for each axis, or one for all
Padding = int | Iterable[int | Iterable[int]]  # as `Ints`, but an axis may have a pair (low, high)

P = ParamSpec("P")


def operands(*names: str) -> Callable[[Callable[P, Any]], Callable[P, Any]]:
    """Let a function of traced values take plain arrays for these parameters. Outside a trace, it runs at once."""

    def decorate(function: Callable[P, Any]) -> Callable[P, Any]:
        signature = inspect.signature(function)
        untyped: Callable[..., Any] = function

        @functools.wraps(function)
        def call(*args: P.args, **kwargs: P.kwargs) -> Any:
            arguments = signature.bind(*args, **kwargs).arguments
            given = {name: arguments[name] for name in names if arguments.get(name) is not None}

            def build(*values: Any) -> Any:
                return untyped(**{**arguments, **dict(zip(given, map(as_value, values), strict=True))})

            return build(*given.values()) if CURRENT.get() else run_eagerly(build, *given.values())

        return call

    return decorate


def whole_number(name: str, given: Any) -> int:
    require(isinstance(given, int | np.integer), f"{name} must be an int, not {given!r}")
    return int(given)


def axis_of(x: Tensor, axis: int) -> int:
    """The axis counted from the front."""
    axis = whole_number("an axis", axis)
    check_axis(axis + x.ndim if -x.ndim <= axis < 0 else axis, x.ndim)
    return int(axis % x.ndim)


def axes_of(x: Tensor, axes: Ints) -> Shape:
    found = sorted(axis_of(x, axis) for axis in (axes if isinstance(axes, Iterable) else (axes,)))
    require(len(set(found)) == len(found), f"the axes {axes} name one twice")
    return tuple(found)


def per_axis(name: str, given: Ints, count: int) -> Shape:
    """One positive int for each of `count` axes."""
    values = tuple(whole_number(name, each) for each in (given if isinstance(given, Iterable) else (given,) * count))
    check_ints(name, values, count, least=1)
    return values


def pads_per_axis(given: Padding, count: int) -> Pads:
    """One pair (low, high) for each of `count` axes."""
    sides = given if isinstance(given, Iterable) else (given,) * count
    pairs = [
        [whole_number("a pad", n) for n in (each if isinstance(each, Iterable) else (each,) * 2)] for each in sides
    ]
    if len(pairs) != count or any(len(pair) != 2 for pair in pairs):
        raise VerifyError(f"pads must be an int, or an int or a pair (low, high) for each of {count} axes: {given!r}")
    return tuple((low, high) for low, high in pairs)


def index_dtype_of(given: Any, largest: int) -> DType:
    dtype: DType = np.dtype(given)
    require(dtype in (np.int32, np.int64), f"indices are int32 or int64, not {dtype}")
    require(largest <= np.iinfo(dtype).max, f"an index of up to {largest} does not fit {dtype}")
    return dtype


def working(x: Tensor) -> Tensor:
    """`x` in the dtype to compute in, so that a narrow float rounds only once, at the end."""
    require(is_float(x.dtype), f"it takes real floats, not {x.type}")
    return x.astype(accumulator_dtype(x.dtype))


def along(vector: Tensor, axis: int, x: Tensor) -> Tensor:
    """A vector with one element for each position on an axis of `x`, shaped to broadcast against it."""
    check_axis(axis, x.ndim)
    require(vector.shape == (x.shape[axis],), f"{vector.type} must have the {x.shape[axis]} elements of axis {axis}")
    return reshape(vector.astype(x.dtype), (x.shape[axis], *[1] * (x.ndim - axis - 1)))
