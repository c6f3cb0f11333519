"""If, Loop and Scan. Each becomes a region where its shapes allow that, and is otherwise decided while tracing."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from passlab.core import ops
from passlab.core.errors import Error, LimitError, UnsupportedError
from passlab.core.ops import control
from passlab.frontends.onnx.builder import UnknownValueError
from passlab.frontends.onnx.model import Body
from passlab.frontends.onnx.operators.table import Ints, Tensor, operator

if TYPE_CHECKING:
    from passlab.frontends.onnx.scope import Scope

MAX_UNROLLED = 4096
ENDLESS = 2**31 - 1  # exporters write a while loop as one with at least this many trips

Values = tuple[Any, ...]


def _tensors(scope: Scope, values: Sequence[Any]) -> Values:
    """What a region takes and gives. A sequence has no place there."""
    if any(value is None or isinstance(value, list) for value in values):
        raise UnknownValueError("a sequence changes in a loop or a branch")
    return tuple(map(scope.builder.lift, values))


def _next_state(scope: Scope, old: Values, values: Sequence[Any]) -> Values:
    new = _tensors(scope, values)
    if [value.type for value in new] != [value.type for value in old]:
        raise UnknownValueError("a loop's state changes its shape")
    return new


@operator("If")
def branch(condition: Any, *, then_branch: Body, else_branch: Body, scope: Scope) -> Values:
    builder = scope.builder

    def traced(body: Body) -> Values:
        return _tensors(scope, scope.run(body, []))

    if not builder.is_constant(condition):
        try:
            return control.cond(condition.reshape(()), lambda: traced(then_branch), lambda: traced(else_branch))
        except LimitError:
            raise
        except Error:
            pass  # The branches differ in shape, or one does not fit these inputs. So the condition decides a shape.
    return tuple(scope.run(then_branch if builder.known(condition).item() else else_branch, []))


@operator("Loop")
def loop(trips: Any = None, condition: Any = None, *state: Any, body: Body, scope: Scope) -> Values:
    """The body takes (trip, condition, *state) and gives (condition, *state, *values to stack)."""
    try:
        rolled = _counted_loop if len(body.outputs) > 1 + len(state) else _while_loop
        return rolled(scope, body, trips, condition, _tensors(scope, state))
    except UnknownValueError:
        return _unrolled_loop(scope, body, trips, condition, state)


def _while_loop(scope: Scope, body: Body, trips: Any, condition: Any, state: Values) -> Values:
    lift = scope.builder.lift
    limit = None if trips is None else lift(trips).reshape(())

    def test(trip: Tensor, going: Tensor, *old: Tensor) -> Tensor:
        return going if limit is None else going & (trip < limit)

    def step(trip: Tensor, going: Tensor, *old: Tensor) -> Values:
        again, *new = scope.run(body, [trip, going, *old])
        return trip + 1, going if condition is None else lift(again).reshape(()), *_next_state(scope, old, new)

    start = lift(np.int64(0)), lift(np.True_ if condition is None else condition).reshape(()), *state
    return control.while_loop(test, step, start)[2:]


def _counted_loop(scope: Scope, body: Body, trips: Any, condition: Any, state: Values) -> Values:
    """The number of trips is the length of the stacked values, so it must be known."""
    builder = scope.builder

    def step(old: Values, trip: Values) -> tuple[Values, Values]:
        again, *new = scope.run(body, [*trip, np.array(True), *old])
        if condition is not None and not builder.known(again).item():
            raise UnknownValueError("the loop ends early")
        return _next_state(scope, old, new[: len(old)]), _tensors(scope, new[len(old) :])

    count = ENDLESS if trips is None else builder.known(trips).item()
    if condition is not None and not builder.known(condition).item():
        count = 0
    if count >= ENDLESS:
        raise UnknownValueError("only its condition ends the loop")
    last, stacked = control.scan(step, state, [ops.iota((max(count, 0),))])
    return *last, *stacked


def _unrolled_loop(scope: Scope, body: Body, trips: Any, condition: Any, state: Values) -> Values:
    known, going = scope.builder.known, np.array(True) if condition is None else condition
    count = ENDLESS if trips is None else known(trips).item()
    rows: list[list[Any]] = []
    while len(rows) < count and (condition is None or known(going).item()):
        if len(rows) == MAX_UNROLLED:
            raise LimitError(f"its shapes depend on the trip, so it is unrolled, but it has over {MAX_UNROLLED} trips")
        going, *new = scope.run(body, [np.array(len(rows), np.int64), going, *state])
        state = tuple(new[: len(state)])
        rows.append(new[len(state) :])
    if not rows and len(body.outputs) > 1 + len(state):  # one trial trip shows what an empty stack looks like
        trial = scope.run(body, [np.array(0, np.int64), going, *state])[1 + len(state) :]
        return *state, *(np.empty((0, *each.shape), each.dtype) for each in trial)
    return *state, *(np.stack(column) for column in zip(*rows, strict=True))


@operator("Scan")
def scan(
    *inputs: Tensor,
    body: Body,
    num_scan_inputs: int,
    scan_input_axes: Ints | None = None,
    scan_input_directions: Ints | None = None,
    scan_output_axes: Ints | None = None,
    scan_output_directions: Ints | None = None,
    directions: Ints | None = None,
    opset: int,
    scope: Scope,
) -> Values:
    """The body takes (*state, *slices) and gives (*state, *values to stack)."""
    carried = len(body.inputs) - num_scan_inputs

    def step(old: Values, slices: Values) -> tuple[Values, Values]:
        new = scope.run(body, [*old, *slices])
        return _next_state(scope, old, new[:carried]), _tensors(scope, new[carried:])

    def over(values: Sequence[Tensor]) -> Values:
        taken = _settings(values[carried:], scan_input_axes, scan_input_directions or directions)
        last, stacked = control.scan(step, tuple(values[:carried]), tuple(np.moveaxis(x, a, 0)[s] for x, a, s in taken))
        given = _settings(stacked, scan_output_axes, scan_output_directions)
        return *last, *(np.moveaxis(x[order], 0, axis) for x, axis, order in given)

    if opset >= 9:
        return over(inputs)
    if len(inputs) > len(body.inputs):
        raise UnsupportedError("the sequence_lens input of opset 8 is not supported")
    batch = [over([each[item] for each in inputs]) for item in range(inputs[0].shape[0])]
    return tuple(np.stack(column) for column in zip(*batch, strict=True))


def _settings(values: Sequence[Tensor], axes: Ints | None, backwards: Ints | None) -> list[tuple[Tensor, int, slice]]:
    zeros = [0] * len(values)
    rows = zip(values, axes or zeros, backwards or zeros, strict=True)
    return [(value, axis, slice(None, None, -1 if backward else 1)) for value, axis, backward in rows]
