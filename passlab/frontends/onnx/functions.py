"""The function bodies that ONNX itself gives for its larger operators, and the list of what nothing defines."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from passlab.core.errors import UnsupportedError
from passlab.frontends.onnx.messages import proto
from passlab.frontends.onnx.model import Body, Call, Model
from passlab.frontends.onnx.operators import OPERATORS
from passlab.frontends.onnx.reader import Reader


def _schema_with_body(call: Call, opsets: Mapping[str, int]) -> Any:
    from onnx import defs

    try:
        schema: Any = defs.get_schema(call.op, min(opsets.get(call.domain, 0), 2**31 - 1), call.domain)
    except (defs.SchemaError, TypeError):
        return None
    return schema if schema.has_function or schema.has_context_dependent_function else None


def standard_body(call: Call, opsets: Mapping[str, int], attributes: Mapping[str, Any], inputs: Sequence[Any]) -> Body:
    from onnx import helper

    schema = _schema_with_body(call, opsets)
    if schema is None:
        raise UnsupportedError(f"the operator {call.operator} is not supported")
    in_context = schema.has_context_dependent_function
    versions = schema.context_dependent_function_opset_versions if in_context else schema.function_opset_versions
    version = max((each for each in versions if each <= opsets[call.domain]), default=min(versions))
    if in_context:
        node = helper.make_node(call.op, call.inputs, call.outputs, domain=call.domain, **attributes)
        types = [_type_proto(each).SerializeToString() for each in inputs]
        data = schema.get_context_dependent_function_with_opset_version(version, node.SerializeToString(), types)
    else:
        data = schema.get_function_with_opset_version(version)
    function = proto.FunctionProto.FromString(data)
    if not function.node:
        raise UnsupportedError("ONNX does not define it for these inputs and attributes")
    reader = Reader(None, {**opsets, call.domain: version})
    defaults = {name: each.default_value for name, each in schema.attributes.items() if each.default_value.type}
    return replace(reader.function(function), defaults={name: reader.attribute(a) for name, a in defaults.items()})


def _type_proto(value: Any) -> proto.TypeProto:
    from onnx import helper

    if isinstance(value, list) and value:
        return helper.make_sequence_type_proto(_type_proto(value[0]))
    if value is None or isinstance(value, list):
        return proto.TypeProto()
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(np.dtype(value.dtype)), value.shape)


def require_supported(model: Model, calls: Iterable[Call]) -> None:
    """Raise one error that lists every operator with neither an importer nor a body."""
    missing: Counter[str] = Counter()
    seen: set[int] = set()
    pending = [(call, model.graph.opsets) for call in calls]
    while pending:
        call, opsets = pending.pop()
        bodies = call.subgraphs
        if function := model.function_of(call):
            bodies.append(function)
        elif call.operator not in OPERATORS and _schema_with_body(call, opsets) is None:
            missing[call.operator] += 1
        pending += [(inner, body.opsets) for body in bodies if id(body) not in seen for inner in body.calls]
        seen.update(map(id, bodies))
    if missing:
        listing = ", ".join(f"{name} ({count})" for name, count in sorted(missing.items()))
        raise UnsupportedError(f"{model.name} uses operators that passlab does not support: {listing}")
