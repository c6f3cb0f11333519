"""The one IR structure of all three levels.

A module is a flat, ordered, immutable tuple of instructions, whose operands are value ids. A pass reuses the
instructions that it leaves alone, so a snapshot costs little. `Node` and `Value` are views of it, for people.
"""

from __future__ import annotations

import dataclasses
import weakref
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from passlab.core.errors import Error
from passlab.core.op import OPS
from passlab.core.types import Type

if TYPE_CHECKING:
    from passlab.core.value import Value

LEVELS = ("graph", "kernel", "buffer")
NO_ATTRS: Mapping[str, Any] = MappingProxyType({})


class Location(NamedTuple):
    """Where a node came from. `name` is its name in an ONNX or HLO file."""

    file: str | None = None
    line: int | None = None
    name: str | None = None

    def __str__(self) -> str:
        place = ":".join(str(part) for part in (self.file, self.line) if part is not None)
        return f"{self.name} ({place})" if self.name and place else self.name or place or "an unknown place"


NOWHERE = Location()


class Instruction(NamedTuple):
    """A node as it is stored. Change one with `_replace`."""

    op: str
    args: tuple[int, ...]
    results: tuple[int, ...]
    types: tuple[Type, ...]
    attrs: Mapping[str, Any] = NO_ATTRS
    regions: tuple[Region, ...] = ()
    location: Location = NOWHERE

    @property
    def uses(self) -> tuple[int, ...]:
        """Its operands, and the outer values that its regions use, once for each use."""
        uses = self.args
        for region in self.regions:
            uses += region.captures
        return uses

    @property
    def has_effect(self) -> bool:
        """Whether it must run even if nothing uses its results."""
        op = OPS[self.op]
        if op.effect or op.isolated or not self.regions:
            return op.effect
        return any(region.has_effect for region in self.regions)

    @property
    def is_pure(self) -> bool:
        """Whether its results depend on its operands alone, and it does nothing else."""
        op = OPS[self.op]
        return not (op.effect or op.reads_state) and (op.isolated or all(region.is_pure for region in self.regions))

    def renamed(self, ids: Mapping[int, int]) -> Instruction:
        """With these ids swapped wherever it uses them, or itself if it uses none."""
        if ids.keys().isdisjoint(self.uses):
            return self
        args = tuple(ids.get(arg, arg) for arg in self.args)
        return self._replace(args=args, regions=tuple(region.renamed(ids) for region in self.regions))


@dataclass(frozen=True, eq=False)
class Region:
    parameters: tuple[Instruction, ...]  # each a `parameter` with one result
    body: tuple[Instruction, ...]
    outputs: tuple[int, ...]
    output_types: tuple[Type, ...]

    @property
    def parameter_ids(self) -> tuple[int, ...]:
        return tuple(parameter.results[0] for parameter in self.parameters)

    @property
    def parameter_types(self) -> tuple[Type, ...]:
        return tuple(parameter.types[0] for parameter in self.parameters)

    @cached_property
    def captures(self) -> tuple[int, ...]:
        """The outer values that it uses, once for each use."""
        own = {result for each in self.parameters + self.body for result in each.results}
        uses = [used for instruction in self.body for used in instruction.uses]
        return tuple(used for used in (*uses, *self.outputs) if used not in own)

    @cached_property
    def ops(self) -> frozenset[str]:
        """The names of its ops, at any depth."""
        inner = (region.ops for instruction in self.body for region in instruction.regions)
        return frozenset({instruction.op for instruction in self.body}).union(*inner)

    @cached_property
    def types(self) -> frozenset[Type]:
        """The types of its values, at any depth."""
        inner = (region.types for instruction in self.body for region in instruction.regions)
        return frozenset({type for each in self.parameters + self.body for type in each.types}).union(*inner)

    @cached_property
    def expiries(self) -> tuple[tuple[int, ...], ...]:
        """For each instruction, the results of the body that nothing needs after it."""
        last_use = {id: step for step, each in enumerate(self.body) for id in (*each.uses, *each.results)}
        expiring: list[tuple[int, ...]] = [()] * len(self.body)
        for id in {id for each in self.body for id in each.results}.difference(self.outputs):
            expiring[last_use[id]] += (id,)
        return tuple(expiring)

    @cached_property
    def has_effect(self) -> bool:
        return any(instruction.has_effect for instruction in self.body)

    @cached_property
    def is_pure(self) -> bool:
        return all(instruction.is_pure for instruction in self.body)

    @cached_property
    def size(self) -> int:
        """How many instructions it has, at any depth."""
        return len(self.body) + sum(region.size for instruction in self.body for region in instruction.regions)

    def all_uses(self) -> list[int]:
        """Every operand and output, at any depth."""
        uses = list(self.outputs)
        for instruction in self.body:
            uses += instruction.args
            for region in instruction.regions:
                uses += region.all_uses()
        return uses

    def walk(self) -> Iterator[Instruction]:
        """Every instruction at any depth, parameters too, each before those of its regions."""
        yield from self.parameters
        for instruction in self.body:
            yield instruction
            for region in instruction.regions:
                yield from region.walk()

    def structure(self) -> tuple[Any, ...]:
        """A key that is equal for two regions which capture nothing and differ only in ids and locations."""
        numbers: dict[int, int] = {}

        def key(region: Region) -> tuple[Any, ...]:
            parts = []
            for op, args, results, types, attrs, regions, _ in region.parameters + region.body:
                parts.append((op, *map(numbers.get, args), types, *attrs.items(), *map(key, regions)))
                numbers.update((result, len(numbers)) for result in results)
            return (*parts, *map(numbers.get, region.outputs))

        return key(self)

    def with_body(self, body: Any) -> Region:
        return Region(self.parameters, tuple(body), self.outputs, self.output_types)

    def renamed(self, ids: Mapping[int, int]) -> Region:
        if ids.keys().isdisjoint(self.captures):
            return self
        body = tuple(instruction.renamed(ids) for instruction in self.body)
        return Region(self.parameters, body, tuple(ids.get(each, each) for each in self.outputs), self.output_types)


class Scope(Protocol):
    """What a `Node` or a `Value` is a view of: a module, or a graph that is being built."""

    def definition(self, id: int) -> Instruction: ...


def value_in(scope: Scope, id: int) -> Value:
    instruction = scope.definition(id)
    results = instruction.results
    return _view(scope, id, instruction.types[results.index(id) if len(results) > 1 else 0])


def _view(scope: Scope, id: int, type: Type) -> Value:
    """A scope with `views` gives one object for each value, so that a pass can compare values with `is`."""
    views = getattr(scope, "views", {})
    found: Value | None = views.get(id)
    if found is None or found.type != type:
        found = views[id] = value_class()(scope, id, type)
    return found


@cache
def value_class() -> type[Value]:
    """`Value`, for the modules that its own imports."""
    from passlab.core.value import Value

    return Value


class Node:
    """One operation of a module, as a rule sees it."""

    __slots__ = ("graph", "instruction")

    def __init__(self, graph: Scope, instruction: Instruction) -> None:
        self.graph, self.instruction = graph, instruction

    @property
    def op(self) -> str:
        return self.instruction.op

    @property
    def attrs(self) -> Mapping[str, Any]:
        """Read-only, since earlier snapshots share them."""
        return MappingProxyType(self.instruction.attrs)

    @property
    def location(self) -> Location:
        return self.instruction.location

    @property
    def regions(self) -> tuple[Region, ...]:
        return self.instruction.regions

    @property
    def operands(self) -> tuple[Value, ...]:
        return tuple([value_in(self.graph, arg) for arg in self.instruction.args])

    @property
    def results(self) -> tuple[Value, ...]:
        ids, types = self.instruction.results, self.instruction.types
        return tuple([_view(self.graph, id, type) for id, type in zip(ids, types, strict=True)])

    @property
    def result(self) -> Value:
        """Its first result, which for most ops is the only one."""
        return _view(self.graph, self.instruction.results[0], self.instruction.types[0])

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Node) or self.op != other.op:
            return False
        results = self.instruction.results
        return results == other.instruction.results if results else self.instruction is other.instruction

    def __hash__(self) -> int:
        return hash((self.op, self.instruction.results))

    def __repr__(self) -> str:
        op, args, results, types, *_ = self.instruction
        call = f"{op}({', '.join(f'%{arg}' for arg in args)})"
        return f"{', '.join(f'%{id}' for id in results)} = {call} : {', '.join(map(str, types))}" if results else call


@dataclass(frozen=True, eq=False, repr=False)
class Module:
    body: Region
    next_id: int  # above every id that this module and those before it have used
    level: str = "graph"
    target: str | None = None  # "cpu" or "cuda", once a pass has made a choice for one
    flush_denormals: bool = False
    fast_math: bool = False
    names: Mapping[int, str] = field(default_factory=dict)  # ids that no longer exist may have one too
    keep: frozenset[int] = frozenset()  # values that must not be folded, fused or removed
    weights: Mapping[str, np.ndarray] = field(default_factory=dict)  # the mutable ones, as they start
    name: str = "main"

    @cached_property
    def definitions(self) -> dict[int, Instruction]:
        return {result: instruction for instruction in self.body.walk() for result in instruction.results}

    @cached_property
    def views(self) -> weakref.WeakValueDictionary[int, Value]:
        return weakref.WeakValueDictionary()  # weak, or each value would keep its module and its weights in a cycle

    def definition(self, id: int) -> Instruction:
        return self.definitions[id]

    def value(self, id: int) -> Value:
        return value_in(self, id)

    @property
    def nodes(self) -> tuple[Node, ...]:
        """The top-level nodes in order, parameters first."""
        return tuple(Node(self, instruction) for instruction in self.body.parameters + self.body.body)

    def walk(self) -> Iterator[Node]:
        """The nodes at every depth."""
        return (Node(self, instruction) for instruction in self.body.walk())

    @property
    def inputs(self) -> tuple[Value, ...]:
        return tuple(Node(self, parameter).result for parameter in self.body.parameters)

    @property
    def outputs(self) -> tuple[Value, ...]:
        return tuple(map(self.value, self.body.outputs))

    def users(self, value: Value) -> tuple[Node, ...]:
        """The nodes, at any depth, that have this value as an operand."""
        return tuple(Node(self, user) for user in self._users.get(value.id, ()))

    @cached_property
    def _users(self) -> dict[int, list[Instruction]]:
        users: dict[int, list[Instruction]] = {}
        for instruction in self.body.walk():
            for arg in set(instruction.args):
                users.setdefault(arg, []).append(instruction)
        return users

    def replace(self, **changes: Any) -> Module:
        return dataclasses.replace(self, **changes)

    def __str__(self) -> str:
        from passlab.core.text.printer import print_module

        return print_module(self)

    def __repr__(self) -> str:
        return f"<{self.level} module {self.name}: {len(self.body.body)} nodes>"


def check_is_module(given: object, taker: str) -> None:
    if not isinstance(given, Module):
        raise Error(f"{taker} takes a Module, not {type(given).__name__}: pl.trace, pl.load and pl.parse give one")
