"""Where PyTorch's exporter would write a model that computes something other than the module does."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from onnxscript import ir
from onnxscript import opset18 as op
from onnxscript.function_libs.torch_lib.ops.core import aten_argmax, aten_argmin
from onnxscript.function_libs.torch_lib.ops.nn import aten_scaled_dot_product_attention

from passlab.core.errors import UnsupportedError
from passlab.core.ops.elementwise import erfc
from passlab.frontends.onnx.operators.table import Ints, Tensor, is_integer, operator

aten = torch.ops.aten

ASYMPTOTIC = 25  # past this, exp(x**2) overflows soon, and six terms of the series of erfcx are enough


def _erfcx(x: Tensor) -> Tensor:
    wide = x.astype(np.float64)
    series = np.polyval([-945, 105, -15, 3, -1, 1], 0.5 / (wide * wide)) / wide / math.sqrt(math.pi)
    return np.where(wide > ASYMPTOTIC, series, np.exp(wide * wide) * erfc(wide)).astype(x.dtype)


# The exporter spells these as exp(x) - 1, a - floor(a / b) * b and so on, which lose their digits or overflow.
# The last two it cannot export at all.
_FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    "expm1": np.expm1,
    "special_expm1": np.expm1,
    "log1p": np.log1p,
    "erfc": erfc,
    "special_erfc": erfc,
    "special_erfcx": _erfcx,
    "sign": lambda x: x if x.dtype == bool else np.where(np.isnan(x), 0, np.sign(x)),
    "heaviside": lambda x, at_zero: np.where(x == 0, at_zero, x > 0),
    "remainder": np.remainder,
    "floor_divide": np.floor_divide,
    "signbit": np.signbit,
    "atan2": np.arctan2,
    "logaddexp": np.logaddexp,
    "logaddexp2": np.logaddexp2,
    "log_sigmoid": lambda x: -np.logaddexp(0, -x),
    "logcumsumexp": lambda x, axis: np.logaddexp.accumulate(x, axis) if x.ndim else x,
    "cumprod": lambda x, axis: np.cumprod(x.astype(np.int64) if is_integer(x) else x, axis).reshape(x.shape),
    "hypot": np.hypot,
}

# Either operand of these may be a Python number.
_DIVISIONS = {
    "remainder": (aten.remainder.Tensor, aten.remainder.Scalar, aten.remainder.Scalar_Tensor),
    "floor_divide": (aten.floor_divide.default, aten.floor_divide.Scalar),
}

# An argument that the exporter ignores, and the values for which that does no harm.
_IGNORED: dict[Any, tuple[str, tuple[Any, ...]]] = {
    aten.avg_pool2d.default: ("divisor_override", (None,)),
    aten.avg_pool3d.default: ("divisor_override", (None,)),
    aten.cross_entropy_loss.default: ("label_smoothing", (0,)),
    aten.scatter_reduce.two: ("reduce", ("sum", "prod", "amin", "amax")),
}


@operator("TorchFunction", wide=True)
def _torch_function(*xs: Tensor, name: str, integers: Ints) -> Tensor:
    return _FUNCTIONS[name](*xs, *integers)


def _as_one_node(name: str) -> Callable[..., Any]:
    def translate(x: Any, *rest: Any) -> Any:
        # The exporter builds only ONNX's own operators, so one that takes any number of tensors is renamed.
        result = op.Sum(x, *(each for each in rest if isinstance(each, ir.Value)))
        node = result.producer()
        node.op_type = "TorchFunction"
        node.attributes.add(ir.AttrString("name", name))
        node.attributes.add(ir.AttrInt64s("integers", [each for each in rest if isinstance(each, int)]))
        return result

    return translate


def _on_two_tensors(name: str) -> Callable[..., Any]:
    def translate(*pair: Any) -> Any:
        dtype = next(each.dtype for each in pair if isinstance(each, ir.Value))
        tensors = (each if isinstance(each, ir.Value) else op.Constant(value=ir.tensor(each, dtype)) for each in pair)
        return _as_one_node(name)(*tensors)

    return translate


def _attention(query: Any, key: Any, value: Any, attn_mask: Any = None, *args: Any, **kwargs: Any) -> Any:
    """The exporter takes only four axes, and does not give zeros for a query from which the mask hides every key."""
    ranks = [len(each.shape) for each in (query, key, value)]
    result = aten_scaled_dot_product_attention(*map(_with_four_axes, (query, key, value)), attn_mask, *args, **kwargs)
    if attn_mask is not None:
        seen = op.ReduceMax(attn_mask, [-1])
        if attn_mask.dtype != ir.DataType.BOOL:
            seen = op.Not(op.IsInf(seen, detect_positive=0))
        result = op.Where(seen, result, op.CastLike(0, result))
    return result if max(ranks) == 4 else op.Squeeze(result, list(range(4 - max(ranks))))


def _with_four_axes(x: Any) -> Any:
    if not (missing := max(4 - len(x.shape), 0)):
        return x
    result = op.Unsqueeze(x, list(range(missing)))
    result.shape, result.dtype = ir.Shape([*[1] * missing, *x.shape]), x.dtype
    return result


def _position(translate: Callable[..., Any]) -> Callable[..., Any]:
    """Over all axes, the exporter's `keepdim` keeps only one."""

    def corrected(x: Any, dim: int | None = None, keepdim: bool = False) -> Any:
        result = translate(x, dim, keepdim)
        return op.Reshape(result, [1] * len(x.shape)) if dim is None and keepdim and len(x.shape) > 1 else result

    return corrected


TRANSLATIONS = {
    **{getattr(aten, name).default: _as_one_node(name) for name in _FUNCTIONS.keys() - _DIVISIONS.keys()},
    **{call: _on_two_tensors(name) for name, calls in _DIVISIONS.items() for call in calls},
    aten.argmax.default: _position(aten_argmax),
    aten.argmin.default: _position(aten_argmin),
    aten.scaled_dot_product_attention.default: _attention,
}


def refuse_ignored_arguments(program: torch.export.ExportedProgram, name: str) -> None:
    graphs = (each for each in program.graph_module.modules() if isinstance(each, torch.fx.GraphModule))
    for graph, (call, (argument, harmless)) in itertools.product(graphs, _IGNORED.items()):
        for node in graph.graph.find_nodes(op="call_function", target=call):
            value = node.normalized_arguments(graph, normalize_to_only_use_kwargs=True).kwargs[argument]
            if value not in harmless:
                where = call.overloadpacket.__name__
                raise UnsupportedError(
                    f"PyTorch cannot export {name} to ONNX: it ignores {argument}={value!r} in {where}"
                )
