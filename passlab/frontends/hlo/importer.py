"""Walk an HLO module's computations, and have each opcode's translation add its nodes. Calls are inlined."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from passlab.core import ops
from passlab.core.errors import Error, LimitError, ParseError, UnsupportedError
from passlab.core.graph import Graph, current_graph
from passlab.core.ir import Location, Module
from passlab.core.op import require
from passlab.core.types import is_float
from passlab.core.verify import MAX_NESTING
from passlab.frontends.hlo import narrow
from passlab.frontends.hlo.opcodes import OPCODES, Call, Tree
from passlab.frontends.hlo.scalars import ScalarFunction, check_size
from passlab.frontends.hlo.scanner import placed
from passlab.frontends.hlo.syntax import (
    CARRIERS,
    Computation,
    HloModule,
    Instruction,
    Shape,
    describe,
    leaves,
    nested_like,
    refuse_carried,
)

# What NumPy, or a translation, trips over where an attribute or an operand does not fit.
_MISFITS = (Error, ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RecursionError)


class Importer:
    def __init__(self, source: HloModule, locate: Callable[[Instruction], Location]) -> None:
        self.source, self.locate = source, locate
        self.graph = Graph()
        self.ids: dict[str, int] = {}  # of the value of each instruction that gives one array
        self._functions: dict[Computation, ScalarFunction] = {}
        self._work = 0

    def module(self) -> Module:
        with self.graph:
            self._placing(lambda root: refuse_carried(root.shape, "an output"), self.source.entry.root)
            arguments = [self._placing(self._inputs, each) for each in self.source.entry.parameters]
            return self.graph.module(leaves(self.run(self.source.entry, arguments)), name=self.source.name)

    def _inputs(self, parameter: Instruction) -> Tree:
        refuse_carried(parameter.shape, "an input")
        shapes, is_tuple = leaves(parameter.shape), isinstance(parameter.shape, tuple)
        names = [f"{parameter.name}_{at}" if is_tuple else parameter.name for at in range(len(shapes))]
        return nested_like(parameter.shape, map(self.graph.parameter, [each.type for each in shapes], names))

    def run(self, computation: Computation, arguments: Sequence[Tree]) -> Tree:
        parameters = computation.parameters
        require(len(arguments) == len(parameters), f"{computation.name} takes {len(parameters)} operands")
        values = {each: fitted(given, each.shape) for each, given in zip(parameters, arguments, strict=True)}
        for instruction in computation.instructions:
            if instruction not in values:
                values[instruction] = self._placing(
                    self._translate, instruction, *map(values.get, instruction.operands)
                )
            self._name(values[instruction], instruction.name)
        return values[computation.root]

    def function(self, computation: Computation) -> ScalarFunction:
        """A computation on scalars, such as a reducer. It is built once, apart from the module."""
        if computation not in self._functions:
            shapes = tuple(each.shape for each in computation.parameters)
            with Graph() as graph:
                types = [each.type for each in leaves(shapes)]
                region = graph.region(types, lambda *flat: leaves(self.run(computation, nested_like(shapes, flat))))
            self._functions[computation] = ScalarFunction(region)
        return self._functions[computation]

    def _translate(self, instruction: Instruction, *operands: Tree) -> Tree:
        if instruction.opcode not in OPCODES:
            raise UnsupportedError("this opcode is not supported")
        result = OPCODES[instruction.opcode](Call(instruction, self), *operands)
        self._count(result)
        return fitted(result, instruction.shape)

    def _count(self, value: Tree, depth: int = 0) -> None:
        """Each part of a tuple counts as a node: tuples without stated shapes can double on every line."""
        self._work += 1
        if depth > MAX_NESTING:
            raise LimitError(f"the nesting is deeper than the limit of {MAX_NESTING}")
        check_size(self._work)
        for part in value if isinstance(value, tuple) else ():
            self._count(part, depth + 1)

    def _placing(self, work: Callable[..., Tree], instruction: Instruction, *operands: Any) -> Tree:
        """Do some work, and give the instruction's place to the nodes that it adds and to any error."""
        graph = current_graph()
        outer, graph.location = graph.location, self.locate(instruction)
        try:
            return work(instruction, *operands)
        except _MISFITS as error:
            if getattr(error, "line", None):
                raise
            title, place = f"{instruction.name} = {instruction.opcode}", (instruction.line, instruction.column)
            if isinstance(error, UnsupportedError | LimitError):
                raise placed(type(error)(f"{title}: {error}"), *place) from None
            cause = error if isinstance(error, Error) else f"its operands and attributes do not fit ({error})"
            raise ParseError(f"{title}({describe(operands)[1:-1][:200]}): {cause}", *place) from error
        finally:
            graph.location = outer

    def _name(self, value: Tree, name: str) -> None:
        if current_graph() is self.graph and not isinstance(value, tuple):
            self.ids[name] = value.id
            self.graph.names.setdefault(value.id, name)


def fitted(value: Tree, shape: Shape | None) -> Tree:
    """A value, checked against the shape that the text states. XLA lets the precision of a float differ."""
    if shape is None:
        return value
    if isinstance(value, tuple) and isinstance(shape, tuple) and len(value) == len(shape):
        return tuple(map(fitted, value, shape))
    if not isinstance(value, tuple) and not isinstance(shape, tuple):
        type = shape.type
        value = ops.convert(value, type.dtype) if is_float(value.dtype) and is_float(type.dtype) else value
        if value.type == type:
            return narrow.rounded(value, shape.element) if shape.element in CARRIERS else value
    raise Error(f"the text states {describe(shape)} for what is {describe(value)}")
