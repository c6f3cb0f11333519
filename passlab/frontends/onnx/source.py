"""An ONNX model as a source: bind a call's arrays to the model's inputs, and trace its graph for their shapes."""

from __future__ import annotations

import os
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from passlab.core.errors import Error, UnsupportedError
from passlab.core.ir import Location, Module
from passlab.core.types import Shape, Type, tensor
from passlab.core.value import Value
from passlab.frontends.onnx.builder import Builder
from passlab.frontends.onnx.functions import require_supported
from passlab.frontends.onnx.messages import proto
from passlab.frontends.onnx.model import Port
from passlab.frontends.onnx.reader import read_model
from passlab.frontends.onnx.scope import Scope
from passlab.frontends.source import ModelSource, Traced

MAX_QUIET_PIN = 64  # elements. A larger input that decides a shape is data, and will differ at the next call.


class OnnxSource(ModelSource):
    def __init__(
        self,
        source: str | os.PathLike[str] | proto.ModelProto,
        *,
        shapes: Mapping[str, Sequence[int]] | None = None,
        outputs: Sequence[str] | None = None,
    ) -> None:
        self.model = read_model(source)
        self.name, graph = self.model.name, self.model.graph
        # An input that has an initializer is optional, so those come last.
        ordered = sorted(graph.inputs, key=lambda port: port.name in graph.initializers)
        self.ports = {port.name: port for port in ordered}
        self.required = [name for name in self.ports if name not in graph.initializers]
        if others := [name for name, port in self.ports.items() if port.dtype is None]:
            raise UnsupportedError(f"the input {others[0]!r} of {self.name} is not a tensor of a stated type")
        self.shapes = {name: tuple(shape) for name, shape in (shapes or {}).items()}
        self.bind(list(self.ports), (), self.shapes)
        self.outputs = tuple(outputs or graph.outputs)
        defined = {*self.ports, *graph.initializers, *(name for call in graph.calls for name in call.outputs if name)}
        if unknown := [name for name in self.outputs if name not in defined]:
            raise Error(f"{self.name} has no value named {', '.join(map(repr, unknown))}")
        require_supported(self.model, graph.needed_for(self.outputs))

    def trace(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Traced:
        positions = self.bind(list(self.ports), args, kwargs)
        if missing := [name for name in self.required if name not in positions]:
            raise Error(f"{self.name} needs the input{'s' * (len(missing) > 1)} {', '.join(map(repr, missing))}")
        leaves = [*args, *kwargs.values()]
        arrays = {name: np.asarray(leaves[positions[name]]) for name in self.ports if name in positions}
        for name, array in arrays.items():
            self._check(self.ports[name], array.dtype.newbyteorder("="), array.shape)
        types = {name: tensor(array.dtype.newbyteorder("="), array.shape) for name, array in arrays.items()}
        module, pinned = self._import(types, arrays)
        return Traced(module, tuple(positions[name] for name in arrays), frozenset(positions[name] for name in pinned))

    def load(self) -> Module:
        symbols: dict[int | str | None, int] = {}
        for name, shape in self.shapes.items():
            port = self.ports[name]
            self._check(port, port.dtype, shape)
            symbols |= {dim: size for dim, size in zip(port.shape or (), shape, strict=False) if isinstance(dim, str)}
        types, unbound = {}, []
        for port in (port for name, port in self.ports.items() if name in self.required or name in self.shapes):
            declared = port.shape if port.shape is not None else (None,)
            dims: Any = self.shapes.get(port.name, [symbols.get(dim, dim) for dim in declared])
            if any(dim is None or isinstance(dim, str) for dim in dims):
                unbound.append(f"{port.name!r}: {_spelled(dims)}")
            else:
                types[port.name] = tensor(port.dtype, dims)
        if unbound:
            raise Error(f"{self.name} leaves shapes open: give arguments, or sizes in shapes={{{', '.join(unbound)}}}")
        return self._import(types, {})[0]

    def _check(self, port: Port, dtype: np.dtype[Any] | None, shape: Shape) -> None:
        if not all(isinstance(size, int | np.integer) and size >= 0 for size in shape):
            raise Error(f"shapes= gives {port.name!r} the shape {shape}, which must be sizes of 0 or more")
        if dtype != port.dtype:
            raise Error(f"the input {port.name!r} of {self.name} must be {port.dtype}, but is {dtype}")
        if port.shape is None:
            return
        fixed = [(dim, size) for dim, size in zip(port.shape, shape, strict=False) if isinstance(dim, int)]
        if len(shape) != len(port.shape) or any(dim != size for dim, size in fixed):
            wanted = _spelled(port.shape)
            raise Error(f"the input {port.name!r} of {self.name} must have the shape {wanted}, but has {shape}")

    def _import(self, types: Mapping[str, Type], arrays: Mapping[str, np.ndarray]) -> tuple[Module, list[str]]:
        """The module, and the inputs whose values decided a shape in it."""
        with Builder() as builder:
            parameters = {}
            for name, type in types.items():
                builder.location = Location(name=name)
                parameters[name] = builder.parameter(type, name)
            builder.arguments = {parameters[name].id: np.array(a, types[name].dtype) for name, a in arrays.items()}
            graph = self.model.graph
            results = Scope(self.model, builder).run(
                graph, [parameters.get(p.name) for p in graph.inputs], self.outputs
            )
            outputs = [self._output(builder, *pair) for pair in zip(self.outputs, results, strict=True)]
        pinned = [name for name, parameter in parameters.items() if parameter.id in builder.pinned]
        if large := [name for name in pinned if types[name].size > MAX_QUIET_PIN]:
            names = ", ".join(map(repr, large))
            warnings.warn(f"the values of {names} decide a shape in {self.name}: new ones compile again", stacklevel=2)
        if builder.froze_random:
            warnings.warn(f"random numbers decide a shape in {self.name}: they are drawn once, now", stacklevel=2)
        return builder.module(outputs, name=self.name), pinned

    def _output(self, builder: Builder, name: str, result: Any) -> Value:
        if result is None or isinstance(result, list):
            raise UnsupportedError(f"the output {name!r} of {self.name} is not a tensor")
        builder.location = Location(name=name)
        value = builder.lift(result)
        builder.names.setdefault(value.id, name)
        return value


def _spelled(dims: Sequence[int | str | None]) -> str:
    return f"({', '.join('?' if dim is None else str(dim) for dim in dims)}{',' * (len(dims) == 1)})"
