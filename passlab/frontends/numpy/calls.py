"""What happens when a traced function calls NumPy.

A view shares its array's storage. A call on known numbers alone is left to NumPy. Any other call reads the values
that its arrays hold now, and hands them to the function table.
"""

from __future__ import annotations

import functools
import inspect
import operator
from collections import deque
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from passlab.core.errors import UnsupportedError
from passlab.core.types import Shape, row_major_strides
from passlab.core.value import FUNCTIONS, Value, call_name, no_such_function, unsupported

from . import selection_calls
from .adopt import adopt, as_real, as_traced, fresh, inside, mapped, stand_in
from .array import Array, Scalar, current_trace
from .functions.indexing import assignable
from .functions.table import UPDATES, VIEWS, array
from .selection import Selection
from .storage import is_row_major, strides_like
from .trace import in_library, untraced
from .views import ALIASES

Options = Mapping[str, Any]
MAKE_ARRAYS = {np.array, np.asarray, np.asanyarray, np.zeros_like, np.ones_like, np.empty_like, np.full_like, np.full}
MAKE_ARRAYS |= {np.copy, np.where, np.pad}  # these give an array even where the shape is ()
SIZED = {np.zeros, np.ones, np.eye, np.identity, np.tri, np.indices}  # no callback could help with these
COPIES = {np.ndarray.copy, np.ndarray.astype, np.astype}
KEEP_LAYOUT = {np.ufunc, np.ndarray.astype, np.astype, np.clip, np.ndarray.clip, *MAKE_ARRAYS} - {np.pad}


def converted(convert: Callable[[Any], Any], args: tuple[Any, ...], options: Options) -> tuple[Any, dict[str, Any]]:
    return mapped(convert, args), {name: mapped(convert, option) for name, option in options.items()}


def apply(function: Any, args: tuple[Any, ...], options: Options) -> Any:
    """`function` is a key of the table, or any other function of a numeric library."""
    args = tuple(list(each) if type(each) is deque else each for each in args)
    args, options = converted(adopt, *_tidied(function, args, options))
    operands: list[Any] = [each for each in inside((args, *options.values())) if isinstance(each, Value | Selection)]
    if operands and (selected := selection_calls.apply(function, args, options, operands)) is not NotImplemented:
        return selected
    if operands and function in VIEWS and not options.get("copy"):
        with in_library():
            return mapped(stand_in, FUNCTIONS[function](*args, **options))
    if function in ALIASES and args and isinstance(args[0], Array):
        with in_library():
            if (alias := ALIASES[function](*args, **options)) is not None:
                return alias
    if all(each.is_real for each in operands):
        return _run_now(function, args, options)
    try:
        with in_library():
            return _trace(function, args, options)
    except UnsupportedError:
        if _targets(function, args, options) or not all(map(current_trace().is_knowable, operands)):
            raise
    return _run_now(function, args, options)


Array.apply = apply


@functools.cache
def _parameters(function: Any) -> Mapping[str, inspect.Parameter]:
    try:
        return inspect.signature(function).parameters
    except (TypeError, ValueError):  # NumPy gives its C functions signatures only since 2.4
        return {}


def _tidied(function: Any, args: tuple[Any, ...], options: Options) -> tuple[tuple[Any, ...], Options]:
    """With `out` and all after it by keyword, and without the options that change nothing."""
    if function in FUNCTIONS and function is not np.ufunc:
        parameters = _parameters(function)
        names = [name for name, each in parameters.items() if each.kind <= each.POSITIONAL_OR_KEYWORD]
        if "out" in names and len(names) >= len(args) > (place := names.index("out")):
            args, options = args[:place], {**dict(zip(names[place:], args[place:], strict=False)), **options}
        defaults = {name: each.default for name, each in parameters.items()}
        options = {
            name: each
            for name, each in options.items()
            if each is not defaults.get(name, inspect.Parameter.empty) and name not in ("subok", "overwrite_input")
        }
    return args, options


def _targets(function: Any, args: tuple[Any, ...], options: Options) -> list[Any]:
    """The arrays that a call writes to."""
    if function is np.ufunc and args[1] == "at":
        return [args[2]]
    return [args[0]] if function in UPDATES and args else [out for out in inside(options.get("out")) if out is not None]


def _run_now(function: Any, args: tuple[Any, ...], options: Options) -> Any:
    for target in _targets(function, args, options):
        if isinstance(target, Array):
            target.check_writable()
            target.storage.version += 1
    given: dict[int, Any] = {}

    def real(item: Any) -> Any:
        result = as_real(item)
        if type(item) is Array and function not in FUNCTIONS:
            item.storage.version += item.is_real  # for all that is known, the function writes to it
        given[id(result)] = item
        return result

    args, options = converted(real, args, options)
    with untraced():
        result = getattr(*args[:2])(*args[2:], **options) if function is np.ufunc else function(*args, **options)
    return mapped(
        lambda each: given[id(each)] if type(each) is np.ndarray and id(each) in given else fresh(each), result
    )


def _trace(function: Any, args: tuple[Any, ...], options: Options) -> Any:
    targets = _targets(function, args, options)
    for target in targets:
        if type(target) is not Array:
            raise TypeError(f"{call_name(function)} cannot write to a {type(target).__name__.lower()}")
        target.check_writable()
    values, settings = converted(as_traced, args, {name: each for name, each in options.items() if name != "out"})
    if function is np.ufunc and args[1] == "at":
        function, values = np.ufunc.at, (values[2], values[0], *values[3:])
    if function in UPDATES:
        return targets[0].write(_call(function, UPDATES[function], (targets[0].traced(), *values[1:]), settings))
    if function is operator.getitem or hasattr(function, "__objclass__"):
        values = (args[0].traced(), *values[1:])
    implementation = FUNCTIONS.get(function) or FUNCTIONS.get(call_name(function))
    if function in SIZED:
        raise unsupported(f"the size of {call_name(function)} is fixed when it is traced. Pass it as a Python int")
    if implementation is None:
        raise no_such_function(call_name(function))
    result = _call(function, implementation, values, settings)
    if not targets:
        return mapped(lambda each: _result(function, args, options, each), result)
    is_elementwise = function is np.ufunc and args[1] == "__call__"
    mask, casting = settings.get("where", True) if is_elementwise else True, settings.get("casting", "same_kind")
    for target, value in zip(targets, inside(result), strict=True):
        value = assignable(value.astype(target.dtype, casting=casting), target.dtype, target.shape)
        target.write(value if mask is True else np.where(array(mask), value, target.traced()))
    return targets[0] if len(targets) == 1 else tuple(targets)


def _call(function: Any, implementation: Callable[..., Any], args: tuple[Any, ...], options: Options) -> Any:
    try:
        return implementation(*args, **options)
    except TypeError as error:
        problem = str(error).partition("() ")[2]
        if not problem.startswith(("got an unexpected keyword", "takes ")):
            raise
        name = f"np.{args[0].__name__}" if function is np.ufunc else call_name(function)
        option = "this many arguments" if problem.startswith("takes ") else f"the option {problem.split()[5]}"
        raise unsupported(f"{name} cannot be traced with {option}. Run it with pl.callback") from None


def _result(function: Any, args: tuple[Any, ...], options: Options, item: Any) -> Any:
    result = stand_in(item)
    if isinstance(result, Scalar) and (function in MAKE_ARRAYS or (function in COPIES and type(args[0]) is Array)):
        return Array(result.traced())
    if type(result) is Array and result.ndim > 1:
        result.steps_apart = _layout(function, args, options, result.shape)
    return result


def _layout(function: Any, args: tuple[Any, ...], options: Options, shape: Shape) -> Shape | None:
    """The strides that NumPy gives a new array, which decide whether a reshape of it is a view. None is row-major."""
    order = args[1] if function in (np.copy, np.ndarray.copy) and len(args) > 1 else options.get("order")
    if order == "F" or function is np.asfortranarray:
        return row_major_strides(shape[::-1])[::-1]
    is_product = function is np.ufunc and args[0].signature
    if order == "C" or is_product or not (order or function in KEEP_LAYOUT):
        return None
    models = [each for each in args if isinstance(each, Array) and each.shape == shape and not _is_broadcast(each)]
    if not models or any(is_row_major(shape, each.layout) for each in models):
        return None
    return strides_like(shape, models[0].layout)


def _is_broadcast(array: Array) -> bool:
    return any(size > 1 and not stride for size, stride in zip(array.shape, array.layout, strict=True))
