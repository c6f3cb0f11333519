"""NumPy 2's promotion and broadcasting, made explicit as `convert` and `broadcast` nodes.

A Python number is weak: it takes the dtype of the arrays beside it, if that is of its own kind or a wider one.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from passlab.core.composite import as_value
from passlab.core.graph import emit, full
from passlab.core.ops.meanings import converted
from passlab.core.types import DTYPES, DType, Shape, is_bfloat16
from passlab.core.value import FUNCTIONS, Value

WEAK_KINDS = {"i": int, "f": float, "c": complex}
WEAK_TYPES = tuple(WEAK_KINDS.values())


def kind_of(dtype: DType) -> str:
    return "f" if is_bfloat16(dtype) else dtype.kind


def as_operand(operand: Any) -> Any:
    """A traced value, an array or a number. A list becomes one of the first two, and quantised integers float32."""
    if isinstance(operand, Value):
        return emit("dequantize", operand) if operand.type.quant else operand
    if type(operand) in WEAK_TYPES or isinstance(operand, np.ndarray | np.generic):
        return operand
    if isinstance(operand, list | tuple) and _holds_values(operand):
        return FUNCTIONS[np.array](operand)
    return np.asarray(operand)


def _holds_values(items: Any) -> bool:
    return isinstance(items, Value) or (isinstance(items, list | tuple) and any(map(_holds_values, items)))


def dtype_or_weak(operand: Any) -> Any:
    """An operand's dtype, or `int`, `float` or `complex` if it is weak."""
    if isinstance(operand, Value):
        dtype = np.dtype(np.float32) if operand.type.quant else operand.type.dtype
        return WEAK_KINDS.get(dtype.kind, dtype) if operand.weak else dtype
    return type(operand) if type(operand) in WEAK_TYPES else as_operand(operand).dtype


def dtype_of(operand: Any) -> DType:
    return np.dtype(dtype_or_weak(operand))


def common_dtype(*operands: Any) -> DType:
    """`np.result_type` of these operands."""
    return _result_type(*map(dtype_or_weak, operands))


@functools.lru_cache(maxsize=None, typed=True)
def _result_type(*dtypes: Any) -> DType:
    return np.result_type(*[each if isinstance(each, np.dtype) else each(0) for each in keep_bfloat16(dtypes)])


def keep_bfloat16(dtypes: tuple[Any, ...]) -> tuple[Any, ...]:
    """Python's ints and floats adapt to bfloat16 as they do to NumPy's own floats."""
    if not any(isinstance(each, np.dtype) and is_bfloat16(each) for each in dtypes):
        return dtypes
    return tuple(DTYPES["bf16"] if each is int or each is float else each for each in dtypes)


def common_shape(operands: Sequence[Any]) -> Shape:
    shapes = {getattr(operand, "shape", ()) for operand in operands}
    if len(shapes) > 1:
        shapes.discard(())
    if len(shapes) == 1:
        return shapes.pop()
    try:
        return np.broadcast_shapes(*shapes)
    except ValueError:
        listed = " ".join(str(getattr(operand, "shape", ())) for operand in operands)
        raise ValueError(f"operands could not be broadcast together with shapes {listed}") from None


def convert(x: Any, dtype: Any) -> Value:
    value: Value = as_value(as_operand(x))
    if value.type.dtype != dtype:
        value = emit("convert", value, dtype=np.dtype(dtype))
    return value


def fitted(operand: Any, dtype: DType, shape: Shape) -> Value:
    """An operand in this dtype and shape. A number becomes a constant of the whole shape."""
    if isinstance(operand, np.generic) or type(operand) in WEAK_TYPES:
        with np.errstate(over="ignore"):
            scalar = converted(np.asarray(operand), dtype=dtype) if isinstance(operand, np.generic) else operand
            return full(shape, scalar, dtype)
    value = convert(operand, dtype)
    if value.type.shape != shape:
        value = emit("broadcast", value, shape=shape)
    return value


def aligned(operands: Sequence[Any], dtypes: Sequence[DType], shape: Shape | None = None) -> list[Value]:
    """The operands in these dtypes, and all of one shape."""
    operands = [as_operand(operand) for operand in operands]
    shape = common_shape(operands) if shape is None else shape
    return [fitted(operand, dtype, shape) for operand, dtype in zip(operands, dtypes, strict=True)]


def promoted(*operands: Any) -> list[Value]:
    """The operands in their common dtype and shape."""
    operands = tuple(map(as_operand, operands))
    return aligned(operands, [common_dtype(*operands)] * len(operands))
