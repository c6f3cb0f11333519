"""`pl.cond` and the loops. On plain arrays they are Python's `if`, `while` and `for`; in a trace, each is one node.

State may be any nest of tuples, lists, dicts and dataclasses. A body gets its own copy, and may write to it.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from passlab.core.errors import Error
from passlab.core.graph import CURRENT, current_graph
from passlab.core.ir import Region
from passlab.core.ops import control as ops
from passlab.core.ops.promotion import WEAK_TYPES, common_dtype
from passlab.core.types import Type
from passlab.core.value import Value, unsupported
from passlab.frontends.trees import Tree, flatten

from .adopt import adopt, stand_in
from .array import Array, Number, with_weakness
from .functions.table import array
from .hooks import callee
from .selection import Selection, refuse
from .source import evaluate_once
from .trace import active, in_library

Function = Callable[..., Any]


class State(NamedTuple):
    """A nest of arrays, as the flat values that a region takes or gives."""

    tree: Tree
    leaves: list[Any]  # each a value, or something like `None` that is not data

    @property
    def values(self) -> list[Value]:
        return [leaf for leaf in self.leaves if isinstance(leaf, Value)]

    @property
    def types(self) -> list[Type]:
        return [value.type for value in self.values]

    def holding(self, values: Iterable[Value], weak: Iterable[bool] | None = None) -> State:
        """The same nest of other values. Unless told otherwise, they are weak where these are."""
        flags = [old.weak for old in self.values] if weak is None else weak
        new = itertools.starmap(with_weakness, zip(values, flags, strict=True))
        return State(self.tree, [next(new) if isinstance(leaf, Value) else leaf for leaf in self.leaves])

    def nest(self) -> Any:
        """As the user's code gets it."""
        return self.tree.build(
            Number(leaf) if getattr(leaf, "weak", False) and active() else stand_in(leaf) for leaf in self.leaves
        )


def _state(nest: Any) -> State:
    def value(leaf: Any) -> Any:
        leaf = adopt(leaf)
        if isinstance(leaf, Selection):
            refuse("carrying it into or out of a loop or branch")
        if type(leaf) in (bool, *WEAK_TYPES):
            return with_weakness(array(leaf), True)
        if isinstance(leaf, Array):
            return leaf.traced()
        return array(leaf) if isinstance(leaf, np.ndarray | np.generic) else leaf

    leaves, tree = flatten(nest)
    return State(tree, list(map(value, leaves)))


def _call(function: Function, *args: Any) -> Any:
    with in_library(False):
        return callee(function)(*args)


def _flag(given: Any) -> Value:
    (flag,) = _state(given).values
    if flag.size != 1:
        raise unsupported(f"a condition must be one bool, not {flag.type}. Use .any(), .all() or np.where")
    return array(flag, bool).reshape(())


def _merged(first: State, second: State, what: str) -> list[Any]:
    """The dtype and the weakness that both can take. Only a Python number adapts."""
    static = [[None if isinstance(leaf, Value) else (leaf,) for leaf in state.leaves] for state in (first, second)]
    if first.tree != second.tree or static[0] != static[1]:
        shown = [state.tree.build(getattr(leaf, "type", leaf) for leaf in state.leaves) for state in (first, second)]
        raise unsupported(f"{what} must have one structure, but are {shown[0]} and {shown[1]}")
    merged = []
    for a, b in zip(first.values, second.values, strict=True):
        dtype = common_dtype(a, b) if a.weak or b.weak else a.dtype
        if a.shape != b.shape or any(each.dtype != dtype and not each.weak for each in (a, b)):
            raise unsupported(f"{what} must have the same shapes and dtypes, but have {a.type} and {b.type}")
        merged.append((dtype, a.weak and b.weak))
    return merged


def _adapted(state: State, merged: list[Any]) -> State:
    values = [array(value, dtype) for value, (dtype, _) in zip(state.values, merged, strict=True)]
    return state.holding(values, [weak for _, weak in merged])


def _entered(state: State, parameters: Sequence[Value], index: Any = ...) -> Any:
    if trace := active():
        trace.first_values |= {new.id: (old.id, index) for new, old in zip(parameters, state.values, strict=True)}
    return state.holding(parameters).nest()


class _Widen(Exception):
    """A Python number in the state has met an array, so the body must be traced again with that dtype."""


def _next_state(old: State, nest: Any) -> list[Value]:
    new = _state(nest)
    merged = _merged(old, new, "a loop's state before and after its body")
    if merged != [(value.dtype, value.weak) for value in old.values]:
        raise _Widen(merged)
    return _adapted(new, merged).values


def _until_settled(nest: Any, build: Callable[[State], Any]) -> Any:
    state = _state(nest)
    while True:
        try:
            return build(state)
        except _Widen as widen:
            state = _adapted(state, widen.args[0])


def _copied(nest: Any) -> Any:
    leaves, tree = flatten(nest)
    return tree.build(leaf.copy() if isinstance(leaf, np.ndarray) else leaf for leaf in leaves)


def cond(pred: Any, if_true: Function, if_false: Function, *operands: Any) -> Any:
    """`if_true(*operands) if pred else if_false(*operands)`. Both give the same shapes and dtypes, and one runs."""
    if CURRENT.get() is None:
        return (if_true if pred else if_false)(*_copied(operands))
    graph, flag, given = current_graph(), _flag(pred), _state(operands)
    results: list[State] = []

    def branch(function: Function) -> Region:
        def build(*parameters: Value) -> list[Value]:
            results.append(_state(_call(function, *_entered(given, parameters))))
            return results[-1].values

        return graph.region(given.types, build)

    regions = [branch(if_true), branch(if_false)]
    merged = _merged(results[0], results[1], "the results of the two branches")

    def adapted(region: Region, result: State) -> Region:
        if result.types == [type.with_dtype(dtype) for type, (dtype, _) in zip(result.types, merged, strict=True)]:
            return region
        return graph.region(given.types, lambda *xs: _adapted(result.holding(graph.inline(region, xs)), merged).values)

    outputs = graph.add("cond", [flag, *given.values], regions=tuple(map(adapted, regions, results)))
    return _adapted(results[0].holding(outputs), merged).nest()


def while_loop(test: Function, body: Function, state: Any) -> Any:
    """`while test(state): state = body(state)`, and then the state."""
    if CURRENT.get() is None:
        state = _copied(state)
        while test(state):
            state = body(state)
        return state

    def build(start: State) -> Any:
        results = ops.while_loop(
            lambda *parameters: _flag(_call(test, _entered(start, parameters))),
            lambda *parameters: _next_state(start, _call(body, _entered(start, parameters))),
            start.values,
        )
        return start.holding(results).nest()

    return _until_settled(state, build)


def fori_loop(start: Any, stop: Any, body: Function, state: Any) -> Any:
    """`for i in range(start, stop): state = body(i, state)`, and then the state. The bounds may be traced."""
    if CURRENT.get() is None:
        state = _copied(state)
        for i in range(start, stop):
            state = body(i, state)
        return state
    bounds = _state((start, stop)).values
    if len(bounds) != 2 or any(bound.ndim or bound.dtype.kind not in "iu" for bound in bounds):
        raise unsupported("the bounds of pl.fori_loop must be integers")
    first, last = (array(bound, np.int64) for bound in bounds)
    counted = with_weakness(first, True), state
    return while_loop(lambda pair: pair[0] < last, lambda pair: (pair[0] + 1, _call(body, *pair)), counted)[1]


def scan(
    body: Function, state: Any, xs: Any = None, length: int | None = None, reverse: bool = False
) -> tuple[Any, Any]:
    """`state, y = body(state, x)` for each `x` along the first axis of `xs`. Gives the last state and the stacked `y`s.

    `xs` and `y` may be nests of arrays. With `xs=None`, the body runs `length` times. With `reverse`, it goes
    from the last `x` to the first, and each `y` still stands at the place of its `x`.
    """
    if reverse:
        state, ys = scan(body, state, _reversed(xs), length)
        return state, _reversed(ys)
    leaves, tree = flatten(xs)
    lengths = {len(leaf) for leaf in leaves if leaf is not None}
    if length is not None:
        lengths.add(operator.index(length))
    if len(lengths) != 1:
        raise Error(f"pl.scan needs arrays of one length, or length=, but got the lengths {sorted(lengths)}")
    (count,) = lengths
    if CURRENT.get() is not None:
        return _until_settled(state, lambda start: _traced_scan(body, start, _state(xs), count))
    if not count:
        return evaluate_once(lambda state, xs: scan(body, state, xs, 0), state, xs)
    state, rows = _copied(state), []
    for at in range(count):
        state, y = body(state, _copied(tree.build(None if leaf is None else leaf[at] for leaf in leaves)))
        rows.append(flatten(_copied(y)))
    columns = zip(*(row for row, _ in rows), strict=True)
    return state, rows[0][1].build(None if column[0] is None else np.stack(column) for column in columns)


def _reversed(nest: Any) -> Any:
    leaves, tree = flatten(nest)
    return tree.build(None if leaf is None else adopt(leaf)[::-1].copy() for leaf in leaves)


def _traced_scan(body: Function, start: State, xs: State, count: int) -> tuple[Any, Any]:
    rows: list[State] = []

    def step(state: Sequence[Value], items: Sequence[Value]) -> tuple[list[Value], list[Value]]:
        result = _call(body, _entered(start, state), _entered(xs, items[: len(xs.values)], 0))
        if not isinstance(result, tuple | list) or len(result) != 2:
            raise unsupported("the body of pl.scan must return a pair: the next state, and what to stack or None")
        rows.append(_state(result[1]))
        return _next_state(start, result[0]), rows[-1].values

    with in_library():
        last, stacks = ops.scan(step, start.values, xs.values or [np.zeros(count, bool)])
    return start.holding(last).nest(), rows[0].holding(stacks, [False] * len(stacks)).nest()
