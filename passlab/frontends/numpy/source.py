"""A Python function as a source: call it on stand-ins, and keep what they record."""

from __future__ import annotations

import inspect
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from types import GeneratorType
from typing import Any

import numpy as np

from passlab.core.errors import MemoryLimitError, UnsupportedError
from passlab.core.evaluate import run_module
from passlab.core.float_mode import standard_floats
from passlab.core.ir import Location, Module
from passlab.core.types import tensor
from passlab.core.value import Value
from passlab.frontends.source import Source, Traced
from passlab.frontends.trees import LEAF, Tree, flatten

from .adopt import ORDINARY_ARRAYS, adopt, settled
from .array import Array, Number, Scalar
from .hooks import callee
from .selection import Selection, refuse
from .trace import Trace

LONG_LOOP_NODES = 1000  # from one line


class FunctionSource(Source):
    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        name = getattr(getattr(function, "func", function), "__name__", type(function).__name__)
        self.name = name if name.isidentifier() else name.strip("<>")

    @standard_floats()
    def trace(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Traced:
        leaves, tree = flatten((args, dict(kwargs)))
        names = list(_leaf_names(self.function, tree))
        with Trace() as trace:
            trace.watch.contents(getattr(self.function, "__self__", self.function))
            given = [_argument(trace, place, leaf, names[place]) for place, leaf in enumerate(leaves)]
            trace.locate_inputs(_definition(self.function))
            arguments = tree.build(given)
            try:
                results, structure = flatten(callee(self.function)(*arguments[0], **arguments[1]))
                _refuse_lost_assignments(given, flatten(arguments)[0], results)
                results = list(map(_output, results))
            except MemoryError as error:
                raise MemoryLimitError(f"there is too little memory to trace {self.name}: {error}") from error
            finally:
                guards = trace.watch.finish(settled)
            taken = set(trace.names.values())
            trace.names = {id: name for name, id in trace.variables.items() if name not in taken} | trace.names
            module = trace.module([each for each in results if isinstance(each, Value)], name=self.name)
        module = _without_unread_arrays(module)
        _warn_of_long_loops(module)
        inputs = tuple(place for place, leaf in enumerate(given) if isinstance(leaf, Value))
        return Traced(module, inputs, frozenset(trace.pinned), _rebuilder(structure, results), True, guards)


def _definition(function: Any) -> Location:
    code = getattr(getattr(function, "func", function), "__code__", None)
    return Location(code.co_filename, code.co_firstlineno) if code else Location()


def _leaf_names(function: Any, call: Tree) -> Iterator[str]:
    """`params_w` for `params["w"]`, and so on."""
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        parameters = []
    named = [each.name for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
    rest = next((each.name for each in parameters if each.kind is each.VAR_POSITIONAL), "arg")
    positional, keywords = call.children
    named += [f"{rest}{place}" for place in range(len(positional.children) - len(named))]

    def walk(name: str, tree: Tree) -> Iterator[str]:
        keys: Any = tree.keys or getattr(tree.kind, "_fields", None) or range(len(tree.children))
        if tree.kind is None:
            yield name
        for key, child in zip(keys, tree.children, strict=True):
            yield from walk(f"{name}_{key}", child)

    for name, tree in (
        *zip(named, positional.children, strict=False),
        *zip(keywords.keys, keywords.children, strict=True),
    ):
        yield from walk(str(name), tree)


def _argument(trace: Trace, place: int, leaf: Any, name: str) -> Any:
    if isinstance(leaf, str | bytes) or not isinstance(leaf, np.ndarray | np.generic | float):
        if hasattr(type(leaf), "__array__") and not isinstance(leaf, np.generic):
            raise UnsupportedError(f"the argument {name} is a {type(leaf).__name__}: pass np.asarray of it")
        trace.watch.contents(leaf)
        return leaf
    if isinstance(leaf, np.ndarray) and type(leaf) not in ORDINARY_ARRAYS:
        raise UnsupportedError(f"the argument {name} is a {type(leaf).__name__}, and only plain arrays can be traced")
    real = np.asarray(leaf)
    try:
        value = trace.parameter(
            tensor(real.dtype if real.dtype.isnative else real.dtype.newbyteorder(), real.shape), name
        )
    except UnsupportedError as error:
        raise UnsupportedError(f"the argument {name}: {error}") from None
    trace.inputs[value.id] = real.astype(value.dtype, copy=False)
    if isinstance(leaf, np.generic):
        return Scalar(value)
    if isinstance(leaf, float):
        trace.floats[value.id] = place
        return Number(value)
    array = Array(value)
    array.storage.refusal = (
        f"this writes to the argument {name}, and a compiled function never changes its inputs. Write `x = x + y` for "
        f"`x += y`, or start with `{name} = {name}.copy()`, and return the new array"
    )
    return array


def _refuse_lost_assignments(before: list[Any], after: list[Any], results: list[Any]) -> None:
    """The function gets copies of its lists and dicts, so what it puts there is lost unless it is returned."""
    seen = {id(each) for each in (*before, *results)}
    if any(isinstance(each, Value) and id(each) not in seen for each in after):
        raise UnsupportedError(
            "the function assigns to a list, a dict or a dataclass among its arguments, and a compiled function "
            "never changes its inputs. Return the new value"
        )


def _output(leaf: Any) -> Any:
    leaf = adopt(leaf)
    if isinstance(leaf, Selection):
        refuse("returning it")
    if isinstance(leaf, Array):
        return leaf.traced()
    held = leaf.values() if isinstance(leaf, dict) else leaf if isinstance(leaf, list | tuple) else ()
    held = flatten([*held, *getattr(leaf, "__dict__", {}).values()])[0]
    if isinstance(leaf, GeneratorType | map | zip) or any(isinstance(each, Value) for each in held):
        raise UnsupportedError(
            f"the function returns a {type(leaf).__name__}: return arrays, in tuples, lists, dicts or dataclasses"
        )
    return leaf


def _rebuilder(structure: Tree, results: list[Any]) -> Callable[[tuple[Any, ...]], Any] | None:
    if all(isinstance(each, Value) for each in results):
        if structure == LEAF:
            return None
        if structure == Tree(tuple, (), (LEAF,) * len(results)):
            return tuple
    fixed = [(False, None) if isinstance(each, Value) else (True, each) for each in results]

    def rebuild(outputs: tuple[Any, ...]) -> Any:
        remaining = iter(outputs)
        return structure.build(leaf if is_fixed else next(remaining) for is_fixed, leaf in fixed)

    return rebuild


def _without_unread_arrays(module: Module) -> Module:
    """Such as one that was only frozen by `pl.constant`, or asked for its shape."""
    used = set(module.body.all_uses())
    body = [each for each in module.body.body if each.op != "external" or each.results[0] in used]
    return module.replace(body=module.body.with_body(body))


def _warn_of_long_loops(module: Module) -> None:
    counts = Counter(each.location for each in module.body.walk() if each.op not in ("constant", "parameter"))
    for location, count in counts.most_common(1):
        if count >= LONG_LOOP_NODES and location.file and location.line:
            message = (
                f"this line made {count} nodes, because a Python loop is unrolled when it is traced, and that is slow "
                "to compile. pl.fori_loop or pl.scan compiles the body once"
            )
            warnings.warn_explicit(message, UserWarning, location.file, location.line)


def evaluate_once(function: Callable[..., Any], *args: Any) -> Any:
    """What the function gives for plain arrays, by way of its trace."""
    traced, leaves = FunctionSource(function).trace(args, {}), flatten(args)[0]
    return traced.result(run_module(traced.module, [leaves[place] for place in traced.inputs]))
