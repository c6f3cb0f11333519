"""Read a file or a `ModelProto` into a `Model`, and refuse a damaged one."""

from __future__ import annotations

import graphlib
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from passlab.core.errors import Error, ParseError
from passlab.core.ir import Location
from passlab.frontends.onnx.messages import proto
from passlab.frontends.onnx.model import Body, Call, Model, Port, Reference
from passlab.frontends.onnx.tensors import dtype_of, read_sparse_tensor, read_tensor
from passlab.frontends.onnx.wire import read_file

MAX_FILE_BYTES = 2**31 - 1  # protobuf's limit
_TRACEBACK_LINE = re.compile(r'File "(.+)", line (\d+)')


def read_model(source: str | os.PathLike[str] | proto.ModelProto) -> Model:
    weights: dict[int, np.ndarray] = {}
    if isinstance(source, str | os.PathLike):
        path = Path(source)
        (model, weights), name = _parse(path), path.name
    else:
        path, model, name = None, source, source.graph.name or "model"
    try:
        if not model.graph.output or not model.opset_import:
            raise ParseError("it has no outputs" if model.opset_import else "it names no opset")
        reader = Reader(path, _opsets(model.opset_import))
        functions = {(_domain(f.domain), f.name, f.overload): _closed(reader.function(f)) for f in model.functions}
        return Model(name, _closed(reader.graph(model.graph, weights)), functions)
    except (ParseError, UnicodeDecodeError) as error:
        raise ParseError(f"{name} is not a valid ONNX model: {error}") from None


def _parse(path: Path) -> tuple[proto.ModelProto, dict[int, np.ndarray]]:
    try:
        if (size := path.stat().st_size) > MAX_FILE_BYTES:
            raise ParseError(f"{path.name} has {size} bytes, but an ONNX file has at most 2 GiB")
        with path.open("rb") as file:
            return read_file(file, size)
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror}") from None
    except DecodeError:
        raise ParseError(f"{path.name} is cut short, damaged, or not an ONNX model") from None


@dataclass(frozen=True)
class Reader:
    path: Path | None
    opsets: Mapping[str, int]

    def graph(self, graph: proto.GraphProto, weights: Mapping[int, np.ndarray]) -> Body:
        initializers = {
            each.name: read_tensor(each, self.path, weights.get(at)) for at, each in enumerate(graph.initializer)
        }
        initializers |= {each.values.name: read_sparse_tensor(each, self.path) for each in graph.sparse_initializer}
        outputs = [value.name for value in graph.output]
        _require_text(graph.name, *outputs, *initializers)
        return self._body([_port(value) for value in graph.input], outputs, graph.node, initializers)

    def function(self, function: proto.FunctionProto) -> Body:
        reader = replace(self, opsets={**self.opsets, **_opsets(function.opset_import)})
        body = reader._body([Port(name) for name in function.input], function.output, function.node, {})
        return replace(body, defaults={each.name: reader.attribute(each) for each in function.attribute_proto})

    def attribute(self, attribute: proto.AttributeProto) -> Any:
        if attribute.ref_attr_name:
            return Reference(attribute.ref_attr_name)
        match attribute.type:
            case attribute.TENSOR:
                return read_tensor(attribute.t, self.path)
            case attribute.SPARSE_TENSOR:
                return read_sparse_tensor(attribute.sparse_tensor, self.path)
            case attribute.GRAPH:
                return self.graph(attribute.g, {})
            case attribute.STRING:
                return attribute.s.decode()
            case attribute.STRINGS:
                return [text.decode() for text in attribute.strings]
            case attribute.UNDEFINED:
                raise ParseError(f"the attribute {attribute.name!r} has no type")
            case attribute.INT | attribute.FLOAT:
                return attribute.i if attribute.type == attribute.INT else attribute.f
            case attribute.INTS | attribute.FLOATS:
                return list(attribute.ints if attribute.type == attribute.INTS else attribute.floats)
        from onnx import helper

        return helper.get_attribute_value(attribute)

    def _body(
        self, inputs: list[Port], outputs: Sequence[str], nodes: Iterable[proto.NodeProto], initializers: dict[str, Any]
    ) -> Body:
        calls = _in_order([self._call(node) for node in nodes])
        defined = {*(port.name for port in inputs), *initializers, *(name for call in calls for name in call.outputs)}
        captured = frozenset({*outputs, *(name for call in calls for name in call.reads())} - defined)
        return Body(tuple(inputs), tuple(outputs), calls, self.opsets, initializers, captured)

    def _call(self, node: proto.NodeProto) -> Call:
        attributes = {attribute.name: self.attribute(attribute) for attribute in node.attribute}
        inputs, outputs = tuple(node.input), tuple(node.output)
        _require_text(node.name, node.domain, node.op_type, *inputs, *outputs, *attributes)
        return Call(
            _domain(node.domain), node.op_type, inputs, outputs, attributes, self._location(node), node.overload
        )

    def _location(self, node: proto.NodeProto) -> Location:
        """The node's name, or else its first output's. PyTorch's exporter also records the Python line."""
        name = node.name or next(iter(node.output), None)
        for entry in node.metadata_props:
            if entry.key == "pkg.torch.onnx.stack_trace" and (frames := _TRACEBACK_LINE.findall(str(entry.value))):
                file, line = next((frame for frame in reversed(frames) if not _is_torch(frame[0])), frames[-1])
                return Location(file, int(line), name)
        return Location(str(self.path) if self.path else None, None, name)


def _is_torch(file: str) -> bool:
    return "/torch/nn/" in file.replace("\\", "/")


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _opsets(imports: Iterable[proto.OperatorSetIdProto]) -> dict[str, int]:
    return {_domain(each.domain): each.version for each in imports}


def _require_text(*names: Any) -> None:
    for name in names:
        if not isinstance(name, str):  # protobuf gives bytes for a string that is not UTF-8
            raise ParseError(f"the name {name!r} is not text")


def _port(value: proto.ValueInfoProto) -> Port:
    tensor = value.type.tensor_type
    _require_text(value.name, *(dim.dim_param for dim in tensor.shape.dim))
    dims = (dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or None
            for dim in tensor.shape.dim)  # fmt: skip
    dtype = dtype_of(tensor.elem_type) if tensor.elem_type else None
    return Port(value.name, dtype, tuple(dims) if tensor.HasField("shape") else None)


def _closed(body: Body) -> Body:
    if body.captured:
        raise ParseError(f"nothing defines {', '.join(sorted(map(repr, body.captured)))}")
    return body


def _in_order(calls: list[Call]) -> tuple[Call, ...]:
    """The standard asks for producers first, but tools that edit graphs often forget."""
    producers: dict[str, int] = {}
    for position, call in enumerate(calls):
        for name in filter(None, call.outputs):
            if producers.setdefault(name, position) != position:
                raise ParseError(f"two nodes define {name!r}")
    needs = {at: [producers[name] for name in call.reads() if name in producers] for at, call in enumerate(calls)}
    if all(earlier < position for position, needed in needs.items() for earlier in needed):
        return tuple(calls)
    try:
        return tuple(calls[position] for position in graphlib.TopologicalSorter(needs).static_order())
    except graphlib.CycleError as cycle:
        raise ParseError(f"the node {calls[cycle.args[1][0]].location.name!r} depends on itself") from None
