"""Rules, and the driver that offers them nodes."""

from __future__ import annotations

import functools
import inspect
import numbers
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from passlab.core.errors import Error
from passlab.core.events import KINDS, LISTENER
from passlab.core.graph import as_values, constant, current_graph, full
from passlab.core.ir import Module, Node
from passlab.core.op import OPS
from passlab.core.rebuild import Rebuilder
from passlab.core.types import Type


@dataclass(frozen=True, slots=True)
class Decline:
    reason: str


def decline(reason: str) -> Decline:
    """What a rule returns to leave a node alone and say why."""
    return Decline(str(reason))


class Rule:
    """A function from a node to its replacement, a decline or `None`. Its keyword-only parameters are options."""

    __name__: str

    def __init__(self, function: Callable[..., Any], ops: tuple[str, ...], kind: str, ulps: float | None) -> None:
        functools.update_wrapper(self, function, updated=())
        self.function, self.ops, self.kind, self.ulps = function, ops, kind, ulps
        self.name = function.__name__
        self.options = keyword_options(function)

    def __call__(self, node: Node, **options: Any) -> Any:
        return self.function(node, **options)

    def __repr__(self) -> str:
        return f"<{self.kind} rule {self.name} on {', '.join(self.ops) or 'every op'}>"


def rule(*ops: str, kind: str = "approximate", ulps: float | None = None) -> Callable[[Callable[..., Any]], Rule]:
    """Make a function a rewrite of the nodes of these ops, or of every node if none is named."""
    if not all(isinstance(op, str) for op in ops):
        raise Error('a rule names its ops in strings, as in @pl.rule("exp")')
    if kind not in KINDS:
        raise Error(f"a rule's kind is one of {', '.join(KINDS)}, not {kind!r}")
    if ulps is not None and not (isinstance(ulps, numbers.Real) and float(ulps) >= 0):
        raise Error(f"a rule's ulps is a number that is not negative, or None, and cannot be {ulps!r}")
    return lambda function: Rule(function, ops, kind, ulps)


def keyword_options(function: Callable[..., Any]) -> dict[str, Any]:
    """The keyword-only parameters of a function, with their defaults."""
    parameters = inspect.signature(function).parameters.values()
    return {each.name: each.default for each in parameters if each.kind is each.KEYWORD_ONLY}


def rewriting() -> Rebuilder:
    """For a rule that needs more than its node: the rebuilder at work, with `.source` and `.use_count`."""
    graph = current_graph()
    assert isinstance(graph, Rebuilder)
    return graph


def apply_rules(module: Module, rules: Sequence[Rule], repeat: bool = False, **options: Any) -> Module:
    """Offer each node to the rules in turn, until one replaces it. With `repeat`, go on until nothing changes."""
    sweep = functools.partial(_sweep, rules=rules, options=options)
    return until_unchanged(sweep, module) if repeat else sweep(module)


def until_unchanged(sweep: Callable[[Module], Module], module: Module) -> Module:
    """Repeat a sweep. The last one is offered every node that stays, so only its declines are kept."""
    listener = LISTENER.get()
    declines = listener.declines if listener else []
    earlier = len(declines)
    while (rewritten := sweep(module)) is not module:
        module = rewritten
        del declines[earlier:]
    return module


def _sweep(module: Module, rules: Sequence[Rule], options: Mapping[str, Any]) -> Module:
    offers = {op: [each for each in rules if op in each.ops or not each.ops] for op in module.body.ops}
    wanted = [op for op, interested in offers.items() if interested]
    if not wanted:
        return module
    settings = {each: {name: options[name] for name in each.options if name in options} for each in rules}
    with Rebuilder(module) as rebuilder:
        for node in rebuilder.nodes(*wanted):
            for each in offers[node.op]:
                rebuilder.listener.current = each.name, node
                answer = each.function(node, **settings[each])
                if isinstance(answer, Decline):
                    rebuilder.decline(node, answer.reason, each.name)
                elif answer is not None:
                    values = _as_traced(answer, node.instruction.types)
                    if rebuilder.replace(
                        node, values, each.name, kind=each.kind, ulps=each.ulps, function=each.function
                    ):
                        break
                rebuilder.discard()
    return rebuilder.finish()


def _as_traced(answer: Any, types: tuple[Type, ...]) -> list[Any]:
    """A rule may give a plain array for a constant, or a Python number to fill the old value's shape."""
    values: list[Any] = list(as_values(answer))
    for position, (value, type) in enumerate(zip(values, types, strict=False)):
        if isinstance(value, Node):
            raise Error("a rule gives values, such as `node.result`, and not a node. To change nothing, give None")
        if isinstance(value, np.ndarray | np.generic):
            values[position] = constant(value)
        elif isinstance(value, bool | int | float | complex):
            values[position] = full(type.shape, value, type.dtype)
    return values


def rule_pass(
    name: str, rules: Sequence[Rule], doc: str | None = None, *, repeat: bool = False
) -> Callable[..., Module]:
    """A pass made of several rules. With `repeat`, it runs until nothing changes."""

    def run(module: Module, **options: Any) -> Module:
        return apply_rules(module, rules, repeat, **options)

    run.__name__ = run.__qualname__ = name
    run.__doc__ = doc
    vars(run).update(
        rules=tuple(rules), repeat=repeat, options={key: value for each in rules for key, value in each.options.items()}
    )
    return run


def check_ops_exist(checked: Rule) -> None:
    """A rule on a misspelt op would silently never fire."""
    import difflib

    for op in checked.ops:
        if op not in OPS:
            ufunc = getattr(np, op, None)
            close = [ufunc.__name__] if isinstance(ufunc, np.ufunc) else difflib.get_close_matches(op, OPS, 3)
            hint = f": did you mean {' or '.join(close)}?" if close else ""
            raise Error(f"the rule {checked.name} is for {op!r}, but no op has that name{hint}")
