"""The builder. Front ends, expansions and rules all add nodes to the current `Graph` through `emit`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextvars import ContextVar, Token
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from passlab.core.errors import Error, VerifyError
from passlab.core.ir import NO_ATTRS, NOWHERE, Instruction, Location, Module, Node, Region, value_class, value_in
from passlab.core.literal import Literal
from passlab.core.op import OPS, as_declared, define
from passlab.core.types import Type, tensor

if TYPE_CHECKING:
    from passlab.core.value import Value

CURRENT: ContextVar[Graph | None] = ContextVar("graph", default=None)
_ESCAPED = "a traced value was used outside the trace or the rewrite that made it"

define("parameter", as_declared, declared=True, doc="An input of a module or a region.")
define("constant", lambda *, value: value.type, lambda *, value: value.array, doc="An array that never changes.")


class Graph:
    """A module that is being built. Inside `with graph:`, operations on traced values add nodes to it."""

    def __init__(self, next_id: int = 0) -> None:
        self.next_id = next_id
        self.parameters: list[Instruction] = []
        self.body: list[Instruction] = []  # of the innermost open region
        self.definitions: dict[int, Instruction] = {}
        self.names: dict[int, str] = {}
        self.weights: dict[str, np.ndarray] = {}
        self.location = NOWHERE  # of the nodes that are added next
        self._tokens: list[Token[Graph | None]] = []

    def __enter__(self) -> Self:
        self._tokens.append(CURRENT.set(self))
        return self

    def __exit__(self, *exception: object) -> None:
        CURRENT.reset(self._tokens.pop())

    def definition(self, id: int) -> Instruction:
        return self.definitions[id]

    def value(self, id: int) -> Value:
        return value_in(self, id)

    def here(self) -> Location:
        """The location of a new node. A front end that reads it from the stack overrides this."""
        return self.location

    def id_of(self, value: Value) -> int:
        """The id under which this graph knows a value."""
        if getattr(value, "graph", None) is not self:
            if not isinstance(value, value_class()):
                raise Error(f"expected a traced value, but got {type(value).__name__}")
            raise Error(_ESCAPED)
        return value.id

    def new_ids(self, count: int) -> tuple[int, ...]:
        first = self.next_id
        self.next_id += count
        return (first,) if count == 1 else tuple(range(first, self.next_id))

    def append(self, instruction: Instruction) -> tuple[Value, ...]:
        """Add an instruction as it is, unchecked."""
        self.body.append(instruction)
        self._declare(instruction)
        return Node(self, instruction).results

    def _declare(self, instruction: Instruction) -> None:
        for result in instruction.results:
            self.definitions[result] = instruction

    def add(
        self,
        op: str,
        operands: Sequence[Value] = (),
        attrs: Mapping[str, Any] = NO_ATTRS,
        regions: tuple[Region, ...] = (),
        types: Sequence[Type] | None = None,
    ) -> tuple[Value, ...]:
        """Add a node, checked by its op's type rule, and give all its results."""
        declaration = OPS[op]
        args = tuple([self.id_of(operand) for operand in operands])
        if attrs or declaration.defaults:
            attrs = {**declaration.defaults, **attrs}
        operand_types = [operand.type for operand in operands]
        try:
            types = declaration.result_types(operand_types, attrs, regions, types)
        except VerifyError as error:
            place = "" if self.here() == NOWHERE else f" at {self.here()}"
            raise VerifyError(f"{op}({', '.join(map(str, operand_types))}){place}: {error}") from None
        return self.append(Instruction(op, args, self.new_ids(len(types)), types, attrs, regions, self.here()))

    def parameter(self, type: Type, name: str | None = None) -> Value:
        """A new input of the innermost open region."""
        instruction = Instruction("parameter", (), self.new_ids(1), (type,), location=self.here())
        self.parameters.append(instruction)
        if name is not None:
            self.names[instruction.results[0]] = name
        self._declare(instruction)
        return Node(self, instruction).result

    def region(self, types: Iterable[Type], build: Callable[..., Any]) -> Region:
        """The region that `build(*parameters)` makes. It returns the outputs: a value, a sequence or `None`."""
        outer = self.parameters, self.body
        self.parameters, self.body = [], []
        try:
            return self.close(build(*[self.parameter(type) for type in types]))
        finally:
            self.parameters, self.body = outer

    def close(self, outputs: Any) -> Region:
        """The innermost open region as it stands, with these outputs."""
        values = as_values(outputs)
        ids = tuple(map(self.id_of, values))
        return Region(tuple(self.parameters), tuple(self.body), ids, tuple(value.type for value in values))

    def inline(self, region: Region, operands: Sequence[Value]) -> tuple[Value, ...]:
        """Add a copy of a region's nodes, with new ids, and give its outputs."""
        ids = dict(zip(region.parameter_ids, map(self.id_of, operands), strict=True))
        for instruction in region.body:
            self.append(self.copied(instruction, ids))
        return tuple(self.value(ids.get(output, output)) for output in region.outputs)

    def copied(
        self, instruction: Instruction, ids: dict[int, int], moves: Mapping[Location, Location] = {}
    ) -> Instruction:
        """A copy with new ids, which are added to `ids`. Operands go through that, and locations through `moves`."""
        op, old_args, old_results, types, attrs, old_regions, location = instruction
        regions = []
        for region in old_regions:
            parameters = tuple(self.copied(each, ids, moves) for each in region.parameters)
            body = tuple(self.copied(each, ids, moves) for each in region.body)
            outputs = tuple(ids.get(output, output) for output in region.outputs)
            regions.append(Region(parameters, body, outputs, region.output_types))
        args, results = tuple([ids.get(arg, arg) for arg in old_args]), self.new_ids(len(old_results))
        ids.update(zip(old_results, results, strict=True))
        location = self.here() if location == NOWHERE else moves.get(location, location)
        copy = Instruction(op, args, results, types, attrs, tuple(regions), location)
        self._declare(copy)
        return copy

    def module(self, outputs: Any, **fields: Any) -> Module:
        return Module(self.close(outputs), self.next_id, names=self.names, weights=self.weights, **fields)


def as_values(outputs: Any) -> tuple[Value, ...]:
    return () if outputs is None else tuple(outputs) if isinstance(outputs, tuple | list) else (outputs,)


def current_graph() -> Graph:
    graph = CURRENT.get()
    if graph is None:
        raise Error(_ESCAPED)
    return graph


def emit(
    op: str, /, *operands: Value, regions: tuple[Region, ...] = (), types: Sequence[Type] | None = None, **attrs: Any
) -> Any:
    """Add a node to the current graph. Gives its result, or a tuple if it has none or several."""
    results = current_graph().add(op, operands, attrs, regions, types)
    return results[0] if len(results) == 1 else results


def constant(value: Any, dtype: Any = None) -> Value:
    """A node for a `Literal`, or for a frozen copy of anything that NumPy makes an array of."""
    literal = value if isinstance(value, Literal) else Literal(np.array(value, dtype, order="C"))
    return current_graph().add("constant", (), {"value": literal})[0]


def full(shape: Iterable[int], scalar: Any, dtype: Any) -> Value:
    """A constant whose elements are all the same. It stores just one."""
    return constant(Literal.splat(scalar, tensor(dtype, shape)))
