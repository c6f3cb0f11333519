"""Types that are stored as others: a complex number is two floats, and a quantised number is an integer."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from passlab.core.composite import composite
from passlab.core.errors import VerifyError
from passlab.core.evaluate import Machine
from passlab.core.graph import emit
from passlab.core.ir import Instruction
from passlab.core.op import define, require
from passlab.core.ops.elementwise import where
from passlab.core.ops.promotion import convert
from passlab.core.types import DType, Quantization, Type, is_float, tensor

if TYPE_CHECKING:
    from passlab.core.value import Value

_FLOAT32, _INT8 = np.dtype(np.float32), np.dtype(np.int8)


def storage_type(type: Type) -> Type:
    """The plain type that has the same bytes."""
    if type.dtype.kind == "c":
        return tensor(np.finfo(type.dtype).dtype, (*type.shape, 2))
    return tensor(type.dtype, type.shape)


def _reinterpret_type(x: Type, *, types: tuple[Type, ...]) -> Type:
    require(len(types) == 1 and storage_type(x) == storage_type(types[0]), "both types must be stored as the same one")
    return types[0]


def _reinterpret(machine: Machine, instruction: Instruction, x: np.ndarray) -> np.ndarray:
    (type,) = instruction.types
    return np.ascontiguousarray(x).reshape(-1).view(type.dtype).reshape(type.shape)


define(
    "reinterpret",
    _reinterpret_type,
    _reinterpret,
    declared=True,
    uses_machine=True,
    doc="The same bytes under another type: c64[n] as f32[n,2], or a quantised integer as a plain one, or back.",
)


def reinterpret(x: Value, type: Type) -> Value:
    """As the op, but it undoes an earlier one where it can."""
    if x.producer.op == "reinterpret":
        (x,) = x.producer.operands
    return x if x.type == type else emit("reinterpret", x, types=(type,))


def _working_dtype(integers: DType, floats: DType) -> DType:
    """A float type that holds each of these integers and floats exactly."""
    return np.dtype(np.float64) if integers.itemsize > 2 or floats.itemsize > 4 else _FLOAT32


def _quantized_type(x: Type, scale: float, offset: int, dtype: Any) -> Type:
    require(type(scale) in (int, float) and type(offset) is int, "the scale is one number, and the offset one integer")
    return tensor(dtype, x.shape, Quantization(float(scale), offset))


@composite
def quantize(x: Value, *, scale: float, offset: int = 0, dtype: Any = _INT8) -> Value:
    """The nearest `scale * (n - offset)`, for an n of this dtype. Ties go to even, the ends saturate, and NaN is 0."""
    type = _quantized_type(x.type, scale, offset, dtype)
    x = dequantize(x, dtype=np.dtype(np.float64)) if x.type.quant else x
    require(is_float(x.dtype), f"only floats can be quantised, not {x.dtype}")
    steps = np.rint(convert(x, _working_dtype(type.dtype, x.dtype)) / scale)
    return reinterpret(convert(where(steps == steps, steps, 0) + offset, type.dtype), type)


@composite
def as_quantized(n: Value, *, scale: float, offset: int = 0) -> Value:
    """These integers, taken to stand for `scale * (n - offset)`."""
    return reinterpret(n, _quantized_type(n.type, scale, offset, n.dtype))


@composite
def dequantize(q: Value, *, dtype: Any = _FLOAT32) -> Value:
    """The floats that quantised integers stand for."""
    if q.type.quant is None:
        raise VerifyError("the operand has no scale and offset: give it them with as_quantized")
    require(is_float(np.dtype(dtype)), f"the result must be a float, not {dtype}")
    scale, offset = q.type.quant
    stored = convert(reinterpret(q, storage_type(q.type)), _working_dtype(q.dtype, np.dtype(dtype)))
    return convert((stored - offset) * scale, dtype)
