"""What a trace read from outside its arguments, kept as guards so that the program never goes stale."""

from __future__ import annotations

import contextlib
import operator
from collections import deque
from collections.abc import Callable
from types import CellType
from typing import Any

import numpy as np

from passlab.core.errors import UnsupportedError
from passlab.core.value import Value
from passlab.frontends.source import MISSING, Guard

MAX_ITEM_GUARDS = 256  # a larger container gets one guard, which compares all its items in Python
PLAIN = (int, float, complex, str, bytes, type(None), np.generic, np.ndarray, Value)


class Watch:
    def __init__(self) -> None:
        self._guards: dict[tuple[int, Any], Guard] = {}
        self._seen: dict[int, Any] = {}
        self._outside: dict[int, Any] = {}  # the objects that are known to outlive the trace
        self._variables: dict[Guard, str] = {}  # the guards on names that the function is known to have read

    def _add(self, guard: Guard, name: str | None = None) -> None:
        if not isinstance(guard.expected, Value):
            first = self._guards.setdefault((id(guard.holder), (guard.kind, guard.key)), guard)
            if name and id(guard.holder) in self._outside:
                self._variables[first] = name

    def global_name(self, namespace: dict[str, Any], name: str) -> None:
        self._outside[id(namespace)] = namespace
        self._add(Guard("item", namespace, name, namespace.get(name, MISSING)), name)
        self.contents(namespace.get(name))

    def cell(self, cell: CellType) -> None:
        self._outside[id(cell)] = cell
        with contextlib.suppress(ValueError):
            self._add(Guard("cell", cell, None, cell.cell_contents))
            self.contents(cell.cell_contents)

    def attribute(self, owner: Any, name: str, value: Any) -> None:
        self._add(Guard("attribute", owner, name, value), f"{type(owner).__name__}.{name}")
        self.contents(value, id(owner) in self._outside)

    def unchanged(self, holder: Any, test: Callable[[], bool]) -> None:
        self._guards.setdefault((id(holder), "unchanged"), Guard("call", test, None, True))

    def elements(self, array: np.ndarray) -> None:
        """Python code has used the very numbers in a live array."""
        bits = array.tobytes()
        self.unchanged(array, lambda: array.tobytes() == bits)

    def contents(self, value: Any, outside: bool = True) -> None:
        """Guard the items of containers, at any depth: C code such as `zip` reads them unseen."""
        pending = [value]
        while pending:
            each = pending.pop()
            if isinstance(each, PLAIN) or id(each) in self._seen:
                continue
            self._seen[id(each)] = each
            if outside:
                self._outside[id(each)] = each
            if isinstance(each, dict | list | tuple | set | deque):
                pending += self._container(each)

    def _container(self, container: Any) -> list[Any]:
        def listed() -> list[Any]:
            return [*container, *container.values()] if isinstance(container, dict) else list(container)

        items = listed()
        if isinstance(container, dict | list) and len(container) <= MAX_ITEM_GUARDS:
            self._add(Guard("length", container, None, len(container)))
            for key, item in container.items() if isinstance(container, dict) else enumerate(container):
                self._add(Guard("item", container, key, item))
        elif not isinstance(container, tuple):
            self.unchanged(container, lambda: len(now := listed()) == len(items) and all(map(operator.is_, now, items)))
        return items

    def finish(self, settled: Callable[[Any], Any]) -> tuple[Guard, ...]:
        """The guards that still hold. One that the function itself broke, with a counter or a cache, never would.

        `settled` gives the real array for a traced one that has one: those may stay where the function put them.
        """
        broken = [guard for guard in self._guards.values() if not guard.holds()]
        written = [guard._read() for guard in broken if guard.kind in ("item", "cell", "attribute")]
        for holder in (*self._outside.values(), *written):
            _settle(holder, settled)
        broken = [guard for guard in broken if not guard.holds()]
        state = [guard for guard in broken if self._was_state(guard)]
        for guard in state:
            _restore(guard)
        if state:
            name = self._variables.get(state[0], "a variable or an item from outside")
            raise UnsupportedError(
                f"the function assigns a traced value to {name}, which outlives the call. Take the old value as an "
                "argument and return the new one, or use pl.nn.Weight"
            )
        # A list that grew is a log, and its old items are no part of the program either.
        logs = {id(guard.holder) for guard in broken if guard.kind == "length" and isinstance(guard.holder, list)}
        dropped = set(broken)
        return tuple(guard for guard in self._guards.values() if guard not in dropped and id(guard.holder) not in logs)

    def _was_state(self, guard: Guard) -> bool:
        was_read = guard in self._variables or isinstance(guard.expected, np.ndarray | np.generic | float | int)
        is_place = guard.kind in ("item", "cell", "attribute") and id(guard.holder) in self._outside
        return was_read and is_place and isinstance(guard._read(), Value)


def _settle(holder: Any, settled: Callable[[Any], Any]) -> None:
    if isinstance(holder, CellType):
        with contextlib.suppress(ValueError):
            holder.cell_contents = settled(holder.cell_contents)
        return
    places = holder if isinstance(holder, dict | list) else getattr(holder, "__dict__", None)
    if isinstance(places, dict | list):
        for key, item in list(places.items() if isinstance(places, dict) else enumerate(places)):
            if isinstance(item, Value | tuple) and (real := settled(item)) is not item:
                places[key] = real


def _restore(guard: Guard) -> None:
    if guard.expected is MISSING:
        (delattr if guard.kind == "attribute" else operator.delitem)(guard.holder, guard.key)
    elif guard.kind == "item":
        guard.holder[guard.key] = guard.expected
    else:
        setattr(guard.holder, guard.key or "cell_contents", guard.expected)
