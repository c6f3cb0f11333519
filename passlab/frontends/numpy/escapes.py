"""`pl.constant` and `pl.callback`: the ways to overrule what a trace would do with an array or a call."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from passlab.core.errors import Error
from passlab.core.graph import CURRENT
from passlab.core.graph import constant as constant_node
from passlab.core.literal import Opaque
from passlab.core.ops import effects
from passlab.core.types import tensor
from passlab.core.value import Value, call_name, unsupported
from passlab.frontends.trees import flatten

from .adopt import FROZEN, adopt, stand_in
from .array import Array
from .functions.table import array as as_value
from .selection import Selection, refuse
from .trace import active, in_library, untraced


def constant(array: Any, dtype: Any = None) -> Any:
    """A frozen copy of an array. A compiled function does not read it again, so the passes can fold it."""
    if CURRENT.get() is None:
        frozen = np.array(array, dtype, order="C")
        frozen.flags.writeable = False
        FROZEN[id(frozen)] = frozen
        return frozen
    trace = active()
    if isinstance(array, Value) and trace:
        array = trace.pin(array, guard=array.weak)
        if array is None:
            raise unsupported("pl.constant cannot freeze what depends on an array argument")
    return stand_in(constant_node(array, dtype))


def _is_data(leaf: Any) -> bool:
    return isinstance(leaf, Value | np.ndarray | np.number | np.bool_ | int | float | complex)


def callback(function: Callable[..., Any], /, *args: Any, like: Any = ..., **kwargs: Any) -> Any:
    """`function(*args, **kwargs)`, run by Python on real arrays each time that the program reaches it.

    To learn the shapes and dtypes of its results, the trace calls it once more, unless `like` has arrays of them.
    `like=None` says that it gives nothing.
    """
    if CURRENT.get() is None:
        return function(*args, **kwargs)
    leaves, tree = flatten((args, kwargs))
    if any(isinstance(leaf, Selection) for leaf in leaves):
        refuse("passing it to pl.callback")
    values = {at: leaf for at, leaf in enumerate(map(adopt, leaves)) if isinstance(leaf, Value)}
    # The closure must not keep the trace alive.
    fixed = [None if at in values else leaf for at, leaf in enumerate(leaves)]
    readers = {at: _reader(value) for at, value in values.items()}

    def run(*arrays: np.ndarray) -> Any:
        given = dict(zip(readers, arrays, strict=True))
        positional, named = tree.build(readers[at](given[at]) if at in given else each for at, each in enumerate(fixed))
        return function(*positional, **named)

    operands = [value.traced() if isinstance(value, Array) else value for value in values.values()]
    results, shape = flatten(_example(run, operands, call_name(function)) if like is ... else like)
    examples = [each if isinstance(each, Value) else np.asarray(each) for each in results if _is_data(each)]
    others = [(_is_data(each), None if _is_data(each) else each) for each in results]
    opaque = Opaque(lambda *arrays: tuple(filter(_is_data, flatten(run(*arrays))[0])), call_name(function))
    with in_library():
        outputs = effects.callback(opaque, list(map(as_value, operands)), [tensor(x.dtype, x.shape) for x in examples])
    if like is ... and (trace := active()):
        trace.examples |= {output.id: np.asarray(each) for output, each in zip(outputs, examples, strict=True)}
    remaining = iter(outputs)
    return shape.build(stand_in(next(remaining)) if is_data else other for is_data, other in others)


def _reader(value: Value) -> Callable[[np.ndarray], Any]:
    """What turns the array that the program passes into what NumPy code would have passed."""
    return np.ndarray.item if value.weak else np.asarray if type(value) is Array or value.ndim else lambda x: x[()]


def _example(run: Callable[..., Any], operands: list[Value], name: str) -> Any:
    trace = active()
    if trace is None:
        raise Error(f"outside a traced function, pl.callback({name}, ...) needs like= for the types of its results")
    try:
        arrays = list(map(trace.example, operands))
        with untraced():
            return run(*arrays)
    except Exception as error:
        error.add_note(f"pl.callback ran {name} while tracing, to learn the types of its results. like= avoids that.")
        raise
