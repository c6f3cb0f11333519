"""Operators that make a tensor from shapes and attributes. Most give an array, known while tracing."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from passlab.core import ops
from passlab.frontends.onnx.operators.table import (
    MAX_FOLDED_SIZE,
    Floats,
    Ints,
    Known,
    Tensor,
    is_integer,
    operator,
    positions,
)
from passlab.frontends.onnx.tensors import dtype_of


@operator("Constant")
def constant(
    *,
    value: Known | None = None,
    sparse_value: Known | None = None,
    value_int: int | None = None,
    value_ints: Ints | None = None,
    value_float: float | None = None,
    value_floats: Floats | None = None,
) -> Known:
    forms = {None: (value, sparse_value), "int64": (value_int, value_ints), "float32": (value_float, value_floats)}
    given = [np.asarray(each, dtype) for dtype, values in forms.items() for each in values if each is not None]
    if len(given) != 1:
        raise ValueError(f"it must have one value, but has {len(given)}")
    return given[0]


@operator("Shape")
def shape_of(data: Any, *, start: int = 0, end: int | None = None) -> Known:
    return np.array(data.shape[start:end], np.int64)


@operator("Size")
def size_of(data: Any) -> Known:
    return np.array(data.size, np.int64)


@operator("ConstantOfShape")
def constant_of_shape(shape: Ints, *, value: Known | None = None) -> Known:
    return np.broadcast_to(np.float32(0) if value is None else value.reshape(()), shape)


@operator("Range")
def arange(start: Known, limit: Known, delta: Known, *, stash_type: int = 1) -> Tensor:
    number = int if is_integer(start) else float
    first, last, step = (number(each.item()) for each in (start, limit, delta))
    if step == 0:
        raise ValueError("its step is 0")
    count = max(-((first - last) // step) if is_integer(start) else math.ceil((last - first) / step), 0)
    steps = np.arange(int(count)) if count <= MAX_FOLDED_SIZE else ops.iota((int(count),))
    return (first + step * steps).astype(start.dtype)


@operator("EyeLike")
def eye_like(like: Any, *, dtype: int = 0, k: int = 0) -> Known:
    rows, columns = like.shape
    return np.eye(rows, columns, k, dtype_of(dtype) if dtype else like.dtype)


@operator("OneHot")
def one_hot(indices: Tensor, depth: int, values: Tensor, *, axis: int = -1) -> Tensor:
    axis = normalize_axis_index(axis, indices.ndim + 1)
    classes = np.expand_dims(indices.astype(np.int64), axis)
    candidates = positions((depth,) * classes.ndim, axis)
    return np.where(np.where(classes < 0, classes + depth, classes) == candidates, values[1], values[0])
