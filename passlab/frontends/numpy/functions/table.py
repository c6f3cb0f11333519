"""How a function enters the table, and the helpers that they all use."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from passlab.core.composite import as_value
from passlab.core.numerics import is_inexact
from passlab.core.ops.indexing import gather
from passlab.core.ops.promotion import as_operand
from passlab.core.types import Shape
from passlab.core.value import FUNCTIONS, Value, unsupported

Function = TypeVar("Function", bound=Callable[..., Any])

# Those that are written on `.reshape`, `.transpose`, basic indexing and other views alone. They get the user's own
# arrays, and so give views of them where NumPy does.
VIEWS: set[Any] = set()
# Those that NumPy does in place. Each entry gives what its first argument holds afterwards.
UPDATES: dict[Any, Callable[..., Any]] = {}


def entered(table: dict[Any, Callable[..., Any]], *functions: Any) -> Callable[[Function], Function]:
    """A decorator that makes its function the table's entry for each of these."""

    def enter(implementation: Function) -> Function:
        table.update(dict.fromkeys(functions, implementation))
        return implementation

    return enter


def implements(*functions: Any, view: bool = False, in_place: bool = False) -> Callable[[Function], Function]:
    """A function of a library that passlab does not import is given by name."""
    VIEWS.update(functions if view else ())
    return entered(UPDATES if in_place else FUNCTIONS, *functions)


def array(x: Any, dtype: Any = None) -> Any:
    """Anything that NumPy makes an array of, as a traced value that is not weak."""
    if type(x) is not Value or x.type.quant:
        x = as_value(as_operand(x))
        x = Value(x.graph, x.id, x.type)
    return x if dtype is None else x.astype(dtype)


def as_inexact(x: Any) -> Any:
    x = array(x)
    return x if is_inexact(x.dtype) else x.astype(np.float64)


def static(argument: Any, name: str) -> Any:
    """An argument that decides a shape, with plain numbers in place of traced ones."""
    if isinstance(argument, list | tuple):
        return type(argument)(static(item, name) for item in argument)
    if isinstance(argument, Value):
        return argument.known(f"`{name}` decides a shape, and shapes are fixed when a function is traced")[()]
    return argument


def as_shape(shape: Any) -> Shape:
    sizes = static(shape, "shape")
    return tuple(size.__index__() for size in (sizes if np.iterable(sizes) else (sizes,)))


def as_axes(axis: Any, ndim: int) -> Shape:
    """In increasing order. `None` means all of them."""
    return tuple(range(ndim)) if axis is None else tuple(sorted(normalize_axis_tuple(axis, ndim)))


def flat_unless_axis(a: Any, axis: Any) -> tuple[Any, int]:
    """NumPy's rule that `axis=None` means the flattened array."""
    a = array(a)
    return (a.ravel(), 0) if axis is None or not a.ndim else (a, normalize_axis_index(axis, a.ndim))


def along(axis: int, key: Any) -> tuple[Any, ...]:
    """The index that applies `key` to one axis."""
    return (*[slice(None)] * axis, key)


def lying_along(axis: int, ndim: int, vector: Any) -> Any:
    """A vector in the shape that broadcasts along one axis."""
    return vector.reshape([-1 if each == axis else 1 for each in range(ndim)])


def only(name: str, given: Any, choices: Sequence[Any]) -> None:
    if not any(given is choice or (isinstance(given, str) and given == choice) for choice in choices):
        raise unsupported(f"{name}={given!r} cannot be traced: use {' or '.join(map(repr, choices))}")


def checked(value: Any, ok: Any) -> Any:
    """`value`, but an IndexError at run time unless `ok` is true."""
    return gather(value[None], (~ok).astype(np.int64))


def same_expression(first: Value, second: Value) -> bool:
    """Whether two values are computed alike, as the two masks are in `y[x > 0] = x[x > 0]`."""
    pending, seen = [(first.id, second.id)], set()
    while pending:
        ids = pending.pop()
        if ids[0] != ids[1] and ids not in seen:
            seen.add(ids)
            a, b = map(first.graph.definition, ids)
            if a.op == "parameter" or a.regions or not a.is_pure or a.results.index(ids[0]) != b.results.index(ids[1]):
                return False
            if (a.op, a.types, a.attrs, len(a.args)) != (b.op, b.types, b.attrs, len(b.args)):
                return False
            pending += zip(a.args, b.args, strict=True)
    return True
