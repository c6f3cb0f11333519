"""Random programs over every op and dtype."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from passlab.core import ops
from passlab.core.errors import Error
from passlab.core.graph import as_values, emit
from passlab.core.ir import Location
from passlab.core.op import OPS, Op, require
from passlab.core.ops.control import cond, while_loop
from passlab.core.types import DTYPES, DType, Type, tensor
from passlab.core.value import Value
from passlab.debugger.fuzz.hints import Hints
from passlab.debugger.fuzz.maker import MAX_ELEMENTS, Maker
from passlab.debugger.fuzz.recipes import LEAST_RANKS, RECIPES, recipe
from passlab.debugger.shrinking import Program

ATTEMPTS = 8  # at one op, each on another value
MAX_DEPTH = 2
# Real programs are mostly these, and so are the patterns that rules look for.
EVERYDAY = (
    "add add subtract multiply multiply divide negative exp sqrt maximum where convert reduce reduce reshape transpose"
)


def random_program(seed: str, hints: Hints) -> Program:
    """The same seed and hints give the same program."""
    m = Maker(seed, hints, known_ops(), _nested)
    with m.graph, np.errstate(all="ignore"):
        m.pool.append(m.fresh(tensor(m.dtype(), m.shape())))
        for line in range(1, 1 + m.pick((1, 2, 3, 4, 6, 8, 12))):
            m.graph.location = Location("<fuzz>", line)
            _grow(m)
        used = {id for each in m.graph.body for id in each.uses}
        outputs = [each for each in m.pool[:-1] if m.chance(0.1 if each.id in used else 0.8)]
        return Program(m.graph.module([*outputs, m.pool[-1]], name="fuzzed"), m.inputs)


def known_ops() -> list[str]:
    """Those with a recipe, and those that just take operands of one type. A user's composites may be among them."""
    return [name for name, op in OPS.items() if name in RECIPES or _signature(op)]


def _grow(m: Maker) -> None:
    """Add one op. Before one that a rule is for, often add the ops that it may look for in its operands."""
    known = m.known
    wanted = [op for op in m.hints.ops if op in known]
    if wanted and m.chance(0.6):
        producers = [word for word in m.hints.words if word in known and word != "constant"] or wanted
        chain = [*(m.pick(producers) for _ in range(m.pick((0, 1, 1, 2)))), m.pick(wanted)]
    else:
        chain = [m.pick(m.pick((EVERYDAY.split(), list(RECIPES), known)))]
    for position, op in enumerate(chain):
        for attempt in range(ATTEMPTS):
            follows = attempt < 3 and (position > 0 or m.chance(0.6))
            if results := _attempt(m, functools.partial(_add, m, op, m.pool[-1] if follows else None, attempt)):
                m.pool += results
                break


def _add(m: Maker, op: str, x: Value | None, attempt: int) -> Any:
    signature = None if op in RECIPES else _signature(OPS[op])
    if x is None and attempt < 2 and m.chance(0.7):
        x = m.pick(m.pool)
    elif x is None:
        dtype, least = m.dtype(), LEAST_RANKS.get(op, 0)
        dtype = dtype if signature is None or dtype in signature[1] else m.pick(signature[1])
        x = m.fresh(tensor(dtype, m.shape(m.between(least, max(least + 1, 3)) if least else None)))
    require(x.ndim >= LEAST_RANKS.get(op, 0), "too few axes")
    if signature is None:
        return RECIPES[op](m, x)
    require(x.dtype in signature[1], "the op does not take this dtype")
    operands = [x, *(m.like(x) for _ in range(signature[0] - 1))]
    return emit(op, *(operands if m.chance(0.7) else operands[::-1]))


def _attempt(m: Maker, build: Callable[[], Any]) -> tuple[Value, ...]:
    """What `build` gives, or nothing, with the graph as it was, if an op refuses or a result is too large."""
    graph = m.graph
    lists: list[list[Any]] = [graph.body, graph.parameters, m.inputs, m.pool]
    lengths, depth = list(map(len, lists)), m.depth
    try:
        results = as_values(build())
        sizes = [type.size for each in graph.body[lengths[0] :] for type in each.types]
        require(max(sizes, default=0) <= 2 * MAX_ELEMENTS and all(each.ndim <= 6 for each in results), "too large")
        return results
    except Error:
        for each, length in zip(lists, lengths, strict=True):
            del each[length:]
        m.depth = depth
        return ()


def _nested(m: Maker, type: Type) -> Value | None:
    """An operand that is itself computed, for rules that look at both of a node's producers."""
    known = m.known
    op = m.pick([word for word in (*m.hints.words, *m.hints.ops) if word in known] or EVERYDAY.split())

    def build() -> Value:
        alike = [each for each in m.pool if each.type == type]
        result = as_values(_add(m, op, m.pick(alike) if alike and m.chance(0.5) else m.fresh(type), 0))[0]
        require(result.type == type, "it has another type")
        return result

    return next(iter(_attempt(m, build)), None)


_SIGNATURES: dict[Any, tuple[int, list[DType]] | None] = {}  # by type rule, as a cell may declare an op again


def _signature(op: Op) -> tuple[int, list[DType]] | None:
    """How many operands of one type an elementwise op or a composite takes, and of which dtypes."""
    if not (op.elementwise or op.expansion) or op.within:
        return None
    if op.infer not in _SIGNATURES:
        parameters = inspect.signature(op.expansion).parameters.values() if op.expansion else ()
        arities = [sum(each.kind is each.POSITIONAL_OR_KEYWORD for each in parameters)] if op.expansion else [1, 2, 3]
        found = (
            (arity, [each for each in DTYPES.values() if _accepts(op, [tensor(each, (3, 3))] * arity)])
            for arity in arities
        )
        _SIGNATURES[op.infer] = next((each for each in found if each[0] and each[1]), None)
    return _SIGNATURES[op.infer]


def _accepts(op: Op, operands: list[Type]) -> bool:
    try:
        op.result_types(operands, op.defaults)
    except Exception:  # a user's formula may raise anything on a dtype that it is not for
        return False
    return True


def _region_body(m: Maker, x: Value) -> Value:
    """A few more ops on `x` and on outer values, with a result of its type."""
    outer, m.depth = m.pool, m.depth + 1
    m.pool = [*outer, x]
    try:
        require(m.depth <= MAX_DEPTH, "too deep")
        for _ in range(m.between(1, 3)):
            _grow(m)
        return next(each for each in reversed(m.pool) if each.type == x.type)
    finally:
        m.pool, m.depth = outer, m.depth - 1


def _loop(m: Maker, x: Value) -> Any:
    turns = m.between(0, 3)
    state = ops.constant(0, np.int32), x, m.like(x)
    return while_loop(
        lambda i, a, b: i < turns, lambda i, a, b: (i + 1, *m.random.sample([_region_body(m, a), b], 2)), state
    )[1:]


def _branch(m: Maker, x: Value) -> Any:
    branch = functools.partial(_region_body, m)
    return cond(m.fresh(tensor(bool)), branch, branch, [x])


recipe("while")(_loop)
recipe("cond")(_branch)
