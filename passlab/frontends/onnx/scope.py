"""Trace the nodes of a graph. An ONNX value is a traced value, an array if it is known already, or a list of these."""

from __future__ import annotations

import itertools
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from passlab.core.errors import Error, LimitError, UnsupportedError
from passlab.core.ir import Location
from passlab.core.types import is_narrow_float
from passlab.core.value import Value
from passlab.frontends.onnx.builder import Builder
from passlab.frontends.onnx.functions import standard_body
from passlab.frontends.onnx.model import Body, Call, Model, Reference
from passlab.frontends.onnx.operators import OPERATORS, Operator
from passlab.frontends.onnx.operators.table import MAX_FOLDED_SIZE, READERS, is_integer

MAX_DEPTH = 32  # of functions and subgraphs within each other
MAX_CALLS = 200_000  # with functions inlined and loops unrolled

# What NumPy and the type rules raise when a node's inputs or attributes make no sense.
_COMPLAINTS = Error, ValueError, TypeError, LookupError, ArithmeticError, AttributeError, MemoryError


@dataclass(frozen=True)
class Scope:
    model: Model
    builder: Builder
    values: ChainMap[str, Any] = field(default_factory=ChainMap)
    attributes: Mapping[str, Any] = field(default_factory=dict)  # of the call whose function this is
    caller: Location | None = None
    depth: int = 0
    counter: Iterator[int] = field(default_factory=itertools.count)

    def run(self, body: Body, inputs: Sequence[Any], outputs: Sequence[str] | None = None) -> list[Any]:
        """Trace a graph that sees this scope's values, and give its outputs."""
        if self.depth > MAX_DEPTH:
            raise LimitError(f"functions and subgraphs are nested more than {MAX_DEPTH} deep")
        if len(inputs) > len(body.inputs):
            raise TypeError(f"its graph takes {len(body.inputs)} inputs, not {len(inputs)}")
        own: dict[str, Any] = {port.name: None for port in body.inputs} | dict(body.initializers)
        own |= {port.name: value for port, value in zip(body.inputs, inputs, strict=False) if value is not None}
        scope = replace(self, values=self.values.new_child(own), depth=self.depth + 1)
        outputs = body.outputs if outputs is None else outputs
        outer = self.builder.location
        try:
            for call in body.needed_for(outputs):
                scope._trace(call, body.opsets)
        finally:
            self.builder.location = outer
        return [scope.values[name] for name in outputs]

    def _trace(self, call: Call, opsets: Mapping[str, int]) -> None:
        if next(self.counter) > MAX_CALLS:
            raise LimitError(f"the model has more than {MAX_CALLS} nodes once its functions and loops are spelled out")
        self.builder.location = self._location(call)
        inputs = [self.values[name] if name else None for name in call.inputs]
        try:
            results = self._results(call, opsets, inputs)
            if any(call.outputs[len(results) :]):
                raise ValueError(f"it has {len(results)} outputs, not {len(call.outputs)}")
        except _COMPLAINTS as error:
            if self.depth > 1 and isinstance(error, LimitError):
                raise
            kind = type(error) if isinstance(error, UnsupportedError | LimitError) else Error
            signature = ", ".join(map(_describe, inputs))
            raise kind(f"{call.operator}({signature}) at {self._location(call)}: {error}") from error
        for name, result in zip(call.outputs, results, strict=False):
            self.values[name] = result
            if name and self.depth == 1 and isinstance(result, Value):
                self.builder.names.setdefault(result.id, name)

    def _location(self, call: Call) -> Location:
        """A node of a function has its caller's place, unless it has a Python line of its own."""
        return call.location if self.caller is None or call.location.line else self.caller

    def _results(self, call: Call, opsets: Mapping[str, int], inputs: list[Any]) -> Sequence[Any]:
        resolved = {
            name: self.attributes.get(value.name) if isinstance(value, Reference) else value
            for name, value in call.attributes.items()
        }
        attributes = {name: value for name, value in resolved.items() if value is not None}
        function = self.model.function_of(call)
        if function is None and (operator := OPERATORS.get(call.operator)):
            context = {"opset": opsets.get(call.domain, 0), "outputs": _output_count(call), "scope": self}
            attributes |= {name: value for name, value in context.items() if name in operator.kinds}
            return self._apply(operator, inputs, attributes)
        function = function or standard_body(call, opsets, attributes, inputs)
        bound = {**function.defaults, **attributes}
        callee = replace(self, values=ChainMap(), attributes=bound, caller=self.builder.location)
        wanted = [inner for inner, outer in zip(function.outputs, call.outputs, strict=False) if outer]
        results = iter(callee.run(function, inputs, wanted))
        return [next(results) if outer else None for outer in call.outputs[: len(function.outputs)]]

    def _apply(self, operator: Operator, inputs: list[Any], attributes: dict[str, Any]) -> Sequence[Any]:
        given = operator.bind(inputs, attributes)
        tensors = [value for name, value in given if operator.kinds[name] == "Tensor"]
        folds = operator.folds and all(map(_is_shape_like, tensors))
        narrow = tensors[0].dtype if operator.wide and is_narrow_float(tensors[0].dtype) else None

        def prepared(kind: str, value: Any) -> Any:
            if kind in READERS:
                return READERS[kind](self.builder.known(value))
            if kind != "Tensor" or folds:
                return value
            value = self.builder.lift(value)
            return value.astype(np.float32) if operator.wide and is_narrow_float(value.dtype) else value

        def finished(result: Any) -> Any:
            if folds or isinstance(result, np.generic):
                return self.builder.known(result)
            return result.astype(narrow) if narrow is not None and result.dtype == np.float32 else result

        with np.errstate(all="ignore"):
            results = operator.call(
                [(name, prepared(operator.kinds[name], value)) for name, value in given], attributes
            )
        return [finished(each) for each in (results if isinstance(results, tuple) else [results])]


def _output_count(call: Call) -> int:
    return max(count for count, name in enumerate(call.outputs, 1) if name)


def _is_shape_like(value: Any) -> bool:
    return isinstance(value, np.ndarray) and is_integer(value) and value.size <= MAX_FOLDED_SIZE


def _describe(value: Any) -> str:
    return "_" if value is None else "sequence" if isinstance(value, list) else f"{value.dtype}{list(value.shape)}"
