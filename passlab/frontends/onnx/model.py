"""A model as the importer sees it: plain Python objects and NumPy arrays, with no protobuf left."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from passlab.core.ir import Location


@dataclass(frozen=True, slots=True)
class Reference:
    """In a function's body, an attribute that stands for one of the caller's."""

    name: str


@dataclass(frozen=True, slots=True)
class Port:
    """An input as a graph declares it. A dimension is a size, a symbol, or None where it is open."""

    name: str
    dtype: np.dtype[Any] | None = None
    shape: tuple[int | str | None, ...] | None = None


@dataclass(frozen=True, slots=True)
class Call:
    """One ONNX node. An omitted input or output has the name ""."""

    domain: str
    op: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: Mapping[str, Any]
    location: Location
    overload: str = ""

    @property
    def operator(self) -> str:
        return f"{self.domain}.{self.op}" if self.domain else self.op

    @property
    def subgraphs(self) -> list[Body]:
        return [value for value in self.attributes.values() if isinstance(value, Body)]

    def reads(self) -> Iterator[str]:
        """The names that it needs, those that its subgraphs take from outside included."""
        yield from filter(None, self.inputs)
        for body in self.subgraphs:
            yield from body.captured


@dataclass(frozen=True, slots=True)
class Body:
    """The main graph, a subgraph or a function. Each call comes after those that it reads from."""

    inputs: tuple[Port, ...]
    outputs: tuple[str, ...]
    calls: tuple[Call, ...]
    opsets: Mapping[str, int]
    initializers: Mapping[str, np.ndarray] = field(default_factory=dict)
    captured: frozenset[str] = frozenset()  # names from enclosing graphs
    defaults: Mapping[str, Any] = field(default_factory=dict)  # of a function's attributes

    def needed_for(self, outputs: Sequence[str]) -> tuple[Call, ...]:
        wanted, calls = set(outputs), []
        for call in reversed(self.calls):
            if not wanted.isdisjoint(call.outputs):
                wanted.update(call.reads())
                calls.append(call)
        return tuple(reversed(calls))


@dataclass(frozen=True, slots=True)
class Model:
    name: str
    graph: Body
    functions: Mapping[tuple[str, str, str], Body]  # by domain, name and overload

    def function_of(self, call: Call) -> Body | None:
        return self.functions.get((call.domain, call.op, call.overload))
