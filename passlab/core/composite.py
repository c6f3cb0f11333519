"""Composite ops: those that are defined by their expansion into others. No back end knows one."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from passlab.core.errors import Error
from passlab.core.evaluate import Machine
from passlab.core.graph import CURRENT, Graph, constant, current_graph
from passlab.core.ir import Instruction, Region
from passlab.core.op import OPS, define
from passlab.core.types import Type, type_of
from passlab.core.value import Value

_OWN_NAMES = "give each op a name of its own with pl.op(name=...)"


def composite(function: Callable[..., Any] | None = None, /, *, name: str | None = None, **traits: Any) -> Any:
    """Declare an op by a function of traced values, whose keyword-only parameters are its attributes.

    The result adds one node when it is called on traced values, and runs on the evaluator for plain arrays.
    A `meaning=` trait gives the op a more exact value than its expansion has.
    """
    if function is None:
        return functools.partial(composite, name=name, **traits)
    op_name = name or function.__name__
    keywords = [each for each in inspect.signature(function).parameters.values() if each.kind is each.KEYWORD_ONLY]
    defaults = {each.name: each.default for each in keywords if each.default is not each.empty}

    # A user's function may read globals, and so give another expansion the next time.
    @functools.lru_cache(maxsize=128 if traits.get("stock", True) else 0)
    def expanded(types: tuple[Type, ...], attrs: tuple[tuple[str, Any], ...], spelling: str) -> Region:
        with Graph() as graph:
            return graph.region(types, lambda *operands: function(*operands, **dict(attrs)))

    def expansion_for(types: tuple[Type, ...], attrs: Any) -> Region:
        # 0.0, -0.0 and False are equal keys, but are spelled differently.
        return expanded(types, tuple(attrs.items()), repr(attrs))

    def infer(*types: Type, **attrs: Any) -> tuple[Type, ...]:
        return expansion_for(types, attrs).output_types

    def meaning(machine: Machine, instruction: Instruction, *arrays: np.ndarray) -> tuple[np.ndarray, ...]:
        region = expansion_for(machine.operand_types(instruction), instruction.attrs)
        return machine.nested().run(region, *arrays)

    if "meaning" not in traits:
        traits |= {"meaning": meaning, "uses_machine": True}
    traits = {"infer": infer, "correctly_rounded": False, "doc": inspect.getdoc(function) or "", **traits}
    declaration = define(op_name, defaults=defaults, expansion=function, **traits)

    @functools.wraps(function)
    def build(*operands: Any, **attrs: Any) -> Any:
        if OPS.get(op_name) is not declaration:
            raise Error(f"a later op has taken the name {op_name}: call that one, or {_OWN_NAMES}")
        attrs = {key: _hashable(value) for key, value in attrs.items()}
        for key in (key for key, value in attrs.items() if not isinstance(value, Hashable)):
            raise Error(f"{op_name} cannot have a {type(attrs[key]).__name__} as its attribute {key}: pass an operand")

        def add(*values: Any) -> Any:
            results = current_graph().add(op_name, [as_value(each) for each in values], attrs)
            return results[0] if len(results) == 1 else results

        return add(*operands) if CURRENT.get() else run_eagerly(add, *operands)

    return build


def op(function: Callable[..., Any] | None = None, /, *, name: str | None = None, **traits: Any) -> Any:
    """Declare an op of your own by a function of traced values, whose keyword-only parameters are its attributes.

    The result adds one node when it is called in a trace, and runs on the evaluator for plain arrays. The op replaces
    any earlier one of yours that has its name.
    """
    if function is None:
        return functools.partial(op, name=name, **traits)
    if not callable(function):
        raise Error(f"pl.op takes a function, not {type(function).__name__}: state a name as in @pl.op(name=...)")
    name, graph = name or function.__name__, CURRENT.get()
    if name in OPS and OPS[name].stock:
        raise Error(f"passlab has an op {name} already: {_OWN_NAMES}")
    if graph and any(each.op == name for each in graph.definitions.values()):
        raise Error(f"this trace has used another op {name}: {_OWN_NAMES}")
    return composite(function, name=name, stock=False, **traits)


def as_value(operand: Any) -> Any:
    """A traced value as it is. An array becomes what the current graph makes of one: by default, a constant."""
    if isinstance(operand, Value):
        return operand
    return getattr(current_graph(), "lift", constant)(operand)


def run_eagerly(function: Callable[..., Any], *operands: Any) -> Any:
    """Call a function of traced values on plain arrays, by tracing it and evaluating the trace."""
    arrays = [np.asarray(operand) for operand in operands]
    with Graph() as graph:
        outputs = function(*[graph.parameter(type_of(array)) for array in arrays])
        region = graph.close(outputs)
    results = tuple(map(np.array, Machine(weights=graph.weights, seed=None).run(region, *arrays)))
    return results if isinstance(outputs, tuple | list) else results[0]


def _hashable(attribute: Any) -> Any:
    if isinstance(attribute, list | tuple) and not hasattr(attribute, "_fields"):
        return tuple(map(_hashable, attribute))
    if isinstance(attribute, type) and issubclass(attribute, np.generic):
        return np.dtype(attribute)
    return attribute.item() if isinstance(attribute, np.generic) else attribute
