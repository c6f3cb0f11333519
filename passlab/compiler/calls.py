"""When two calls may share a program: one rule, as a key for Python and as checks for the native entry."""

from __future__ import annotations

import operator
import struct
from collections.abc import Callable, Collection, Mapping
from contextvars import ContextVar
from types import MethodType
from typing import Any

import numpy as np

from passlab.backends.cpu.runtime.layout import Fetch, Test
from passlab.backends.cpu.runtime.plan import ABSENT, NativeProgram, PlanBuilder, Row
from passlab.core.graph import CURRENT
from passlab.frontends.source import MISSING, Guard, Traced
from passlab.frontends.trees import Tree, flatten

# Immutable, and equal only when interchangeable. Other objects count by identity, and guards watch them.
_BY_VALUE = (int, str, bytes, range, frozenset, np.dtype, MethodType)
_BY_TEXT = (complex, slice, set, bytearray)
LEAST_COLUMN_MAJOR = 1 << 17  # elements; a smaller matrix is copied so fast that a program for it is not worth having
_IS_COLUMN_MAJOR = operator.attrgetter("flags.fnc")


def is_data(leaf: Any) -> bool:
    """Whether a leaf is an input of the program, and not part of it."""
    return isinstance(leaf, np.ndarray | np.number | np.bool_ | float) or (
        isinstance(leaf, np.generic) and not isinstance(leaf, str | bytes)
    )


def signature(leaf: Any) -> object:
    """What must be equal in two leaves that share a program."""
    if isinstance(leaf, np.ndarray):
        return type(leaf), leaf.shape, leaf.dtype
    if is_data(leaf):
        return type(leaf)
    if isinstance(leaf, _BY_VALUE):
        return type(leaf), leaf
    return type(leaf), (repr(leaf) if isinstance(leaf, _BY_TEXT) else id(leaf))


def large_matrices(traced: Traced, leaves: list[Any]) -> dict[int, bool]:
    """For each input that is a large matrix, whether it is column-major."""
    return {
        position: _IS_COLUMN_MAJOR(leaf)
        for position, leaf in enumerate(leaves[at] for at in traced.inputs)
        if type(leaf) is np.ndarray and leaf.ndim == 2 and leaf.size >= LEAST_COLUMN_MAJOR
    }


def bits_reader(leaf: Any) -> Callable[[Any], bytes]:
    """What tells the value of a pinned leaf like this one, so that NaN equals itself and -0.0 is not 0.0."""
    return struct.Struct("d").pack if isinstance(leaf, float) else type(leaf).tobytes


def pinned_values(traced: Traced, leaves: list[Any]) -> dict[int, bytes]:
    return {at: bits_reader(leaves[at])(leaves[at]) for at in traced.pinned if is_data(leaves[at])}


def native_choice(
    program: NativeProgram,
    traced: Traced,
    transposed: Collection[int],
    args: tuple[Any, ...],
    kwargs: Mapping[str, Any],
) -> tuple[bytes, Any] | None:
    """A plan for calls like this one, or None if their arguments need Python's help."""
    leaves, tree = flatten((*args, *kwargs.values()))
    for at, (_, dtype) in zip(traced.inputs, program.inputs, strict=True):
        if not _readable_in_place(leaves[at], dtype):
            return None
    plan = PlanBuilder(len(args), tuple(kwargs))
    rows: list[Row] = []
    for position, child in enumerate(tree.children):
        _check_tree(plan, (Fetch.ARGUMENT, None, position), child, leaves, rows)
    for at, bits in pinned_values(traced, leaves).items():
        plan.check(Fetch.APPLY, rows[at], bits_reader(leaves[at]), Test.EQUALS, bits)
    plan.check(Fetch.APPLY, CURRENT, ContextVar.get, Test.IS, None)  # inside a trace, a call is inlined instead
    for guard in traced.guards:
        _check_guard(plan, guard)
    inputs = [rows[at] for at in traced.inputs]
    for position, is_column_major in large_matrices(traced, leaves).items():
        plan.check(Fetch.APPLY, inputs[position], _IS_COLUMN_MAJOR, Test.IS, is_column_major)
    for position in transposed:
        kind = program.inputs[position]
        inputs[position] = plan.check(Fetch.APPLY, inputs[position], operator.attrgetter("T"), Test.ARRAY, kind)
    return plan.finish(
        program,
        inputs,
        bare=traced.rebuild is None and len(program.outputs) == 1,
        scalars=traced.scalars,
        rebuild=None if traced.rebuild is tuple else traced.rebuild,
    )


def _readable_in_place(leaf: Any, dtype: np.dtype[Any]) -> bool:
    if type(leaf) is float:
        return bool(dtype == np.float64)
    return (type(leaf) is np.ndarray or isinstance(leaf, np.generic)) and leaf.dtype == dtype


def _check_tree(
    plan: PlanBuilder, place: tuple[Fetch, Any, Any], tree: Tree, leaves: list[Any], rows: list[Row]
) -> None:
    """Check the object at `place`, and add a row to `rows` for each of its leaves."""
    if tree.kind is None:
        rows.append(_check_leaf(plan, place, leaves[len(rows)]))
        return
    row = plan.check(*place, Test.TYPE, tree.kind)
    places: list[tuple[Fetch, Any, Any]]
    if issubclass(tree.kind, dict):
        plan.check(Fetch.APPLY, row, tuple, Test.EQUALS, tree.keys)
        places = [(Fetch.LOOKUP, row, key) for key in tree.keys]
    elif issubclass(tree.kind, tuple | list):
        plan.check(Fetch.APPLY, row, len, Test.EQUALS, len(tree.children))
        places = [(Fetch.ITEM, row, position) for position in range(len(tree.children))]
    else:
        places = [(Fetch.APPLY, row, operator.attrgetter(str(name))) for name in tree.keys]
    for child_place, child in zip(places, tree.children, strict=True):
        _check_tree(plan, child_place, child, leaves, rows)


def _check_leaf(plan: PlanBuilder, place: tuple[Fetch, Any, Any], leaf: Any) -> Row:
    if type(leaf) is np.ndarray:
        return plan.check(*place, Test.ARRAY, (leaf.shape, leaf.dtype))
    if isinstance(leaf, (np.ndarray, *_BY_TEXT)):
        row = plan.check(*place, Test.TYPE, type(leaf))
        plan.check(Fetch.APPLY, row, signature, Test.EQUALS, signature(leaf))
        return row
    if is_data(leaf):
        return plan.check(*place, Test.TYPE, type(leaf))
    return plan.check(*place, Test.EQUALS if isinstance(leaf, _BY_VALUE) else Test.IS, leaf)


def _check_guard(plan: PlanBuilder, guard: Guard) -> None:
    key: Any
    if guard.kind == "item":
        fetch, key = Fetch.LOOKUP if isinstance(guard.holder, dict) else Fetch.ITEM, guard.key
    elif guard.kind == "cell":
        fetch, key = Fetch.CELL, 0
    elif guard.kind == "attribute":
        fetch, key = Fetch.APPLY, operator.attrgetter(guard.key)
    else:
        fetch, key = Fetch.APPLY, len if guard.kind == "length" else operator.call
    test = Test.EQUALS if guard.kind == "length" else Test.IS
    plan.check(fetch, guard.holder, key, test, ABSENT if guard.expected is MISSING else guard.expected)
