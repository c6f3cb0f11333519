"""Loops and branches. Their regions may use any value from outside."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from passlab.core.composite import as_value
from passlab.core.graph import constant, current_graph, full
from passlab.core.ir import Instruction, Region
from passlab.core.op import define, require
from passlab.core.ops.indexing import dynamic_slice, dynamic_update
from passlab.core.ops.shape import reshape
from passlab.core.types import Type, tensor
from passlab.core.value import Value

if TYPE_CHECKING:
    from passlab.core.evaluate import Arrays, Machine

FLAG = tensor(bool)


def _require_types(what: str, got: tuple[Type, ...], wanted: tuple[Type, ...]) -> None:
    require(got == wanted, "{} must be {}, not {}", what, list(wanted), list(got))


def _while_type(*state: Type, regions: tuple[Region, ...]) -> tuple[Type, ...]:
    test, body = regions
    _require_types("the test's parameters", test.parameter_types, state)
    _require_types("the test's result", test.output_types, (FLAG,))
    _require_types("the body's parameters", body.parameter_types, state)
    _require_types("the body's results", body.output_types, state)
    return state


def _while(machine: Machine, instruction: Instruction, *state: np.ndarray) -> Arrays:
    test, body = instruction.regions
    while machine.run(test, *state)[0]:
        state = machine.run(body, *state)
    return state


def _cond_type(*operands: Type, regions: tuple[Region, ...]) -> tuple[Type, ...]:
    _require_types("the first operand", operands[:1], (FLAG,))
    for branch in regions:
        _require_types("a branch's parameters", branch.parameter_types, operands[1:])
    _require_types("the second branch's results", regions[1].output_types, regions[0].output_types)
    return regions[0].output_types


def _cond(machine: Machine, instruction: Instruction, flag: np.ndarray, *operands: np.ndarray) -> Arrays:
    return machine.run(instruction.regions[0 if flag else 1], *operands)


define(
    "while",
    _while_type,
    _while,
    regions=2,
    uses_machine=True,
    doc="Replaces the state by what the second region makes of it, for as long as the first gives true.",
)
define(
    "cond",
    _cond_type,
    _cond,
    regions=2,
    uses_machine=True,
    doc="Runs the first region if the first operand is true, and the second if not, on the other operands.",
)


def while_loop(test: Callable[..., Any], body: Callable[..., Any], state: Sequence[Any]) -> tuple[Value, ...]:
    """`test(*state)` gives a bool of shape (), and `body(*state)` the next state."""
    graph, values = current_graph(), [as_value(each) for each in state]
    types = [value.type for value in values]
    return graph.add("while", values, regions=(graph.region(types, test), graph.region(types, body)))


def cond(
    flag: Any, if_true: Callable[..., Any], if_false: Callable[..., Any], operands: Sequence[Any] = ()
) -> tuple[Value, ...]:
    """Each branch is called with the operands, and gives a value or a sequence of them."""
    graph, values = current_graph(), [as_value(each) for each in (flag, *operands)]
    types = [value.type for value in values[1:]]
    return graph.add("cond", values, regions=(graph.region(types, if_true), graph.region(types, if_false)))


def scan(
    body: Callable[..., Any], state: Sequence[Any], xs: Sequence[Any]
) -> tuple[tuple[Value, ...], tuple[Value, ...]]:
    """`body(state, items)` gets one item of each of `xs`, and gives the next state and values to stack.

    The result is the last state and the stacks. The body is traced once, ahead of the loop, to learn their types.
    """
    graph, start, sources = current_graph(), [as_value(each) for each in state], [as_value(each) for each in xs]
    lengths = {x.shape[:1] for x in sources}
    require(
        len(lengths) == 1 and () not in lengths, f"scan needs arrays of one length, not {[x.type for x in sources]}"
    )
    length, carried = sources[0].shape[0], len(start)

    def flat_body(*values: Value) -> tuple[Value, ...]:
        new, outputs = body(values[:carried], values[carried:])
        return tuple(map(as_value, (*new, *outputs)))

    def corner(trip: Value, x: Value) -> list[Value]:
        return [trip, *[constant(0, np.int64)] * (x.ndim - 1)]

    def step(trip: Value, *values: Value) -> tuple[Value, ...]:
        items = [reshape(dynamic_slice(x, corner(trip, x), (1, *x.shape[1:])), x.shape[1:]) for x in sources]
        results = graph.inline(region, [*values[:carried], *items])
        pairs = zip(values[carried:], results[carried:], strict=True)
        written = [dynamic_update(stack, reshape(row, (1, *row.shape)), corner(trip, stack)) for stack, row in pairs]
        return trip + 1, *results[:carried], *written

    region = graph.region([*(x.type for x in start), *(x.type.with_shape(x.shape[1:]) for x in sources)], flat_body)
    _require_types("the next state", region.output_types[:carried], region.parameter_types[:carried])
    values = (*start, *(full((length, *type.shape), 0, type.dtype) for type in region.output_types[carried:]))
    if length:
        values = while_loop(lambda trip, *_: trip < length, step, (constant(0, np.int64), *values))[1:]
    return values[:carried], values[carried:]
