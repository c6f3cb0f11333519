"""Reductions, running totals and top-k. A result has its input's type, where NumPy would widen integers."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from passlab import nn
from passlab.core.combiners import COMBINERS
from passlab.core.ops import elementwise
from passlab.frontends.numpy.functions.special import logsumexp
from passlab.frontends.onnx.operators.shape import pad_or_crop
from passlab.frontends.onnx.operators.table import Ints, Tensor, is_integer, operator


def _sum(x: Tensor, **over: Any) -> Tensor:
    return np.sum(x, dtype=x.dtype, **over)


def _max(x: Tensor, **over: Any) -> Tensor:
    return np.max(x, initial=COMBINERS["maximum"].identity(x.dtype), **over)


def _min(x: Tensor, **over: Any) -> Tensor:
    return np.min(x, initial=COMBINERS["minimum"].identity(x.dtype), **over)


def _mean(x: Tensor, **over: Any) -> Tensor:
    if not is_integer(x):
        return np.mean(x, **over)
    total = np.sum(x, **over)
    return elementwise.truncate_divide(total, np.full_like(total, math.prod(x.shape[axis] for axis in over["axis"])))


def _real(x: Tensor) -> Tensor:
    return x.astype(np.float64) if is_integer(x) else x


REDUCTIONS: dict[str, Callable[..., Tensor]] = {
    "ReduceSum": _sum,
    "ReduceMax": _max,
    "ReduceMin": _min,
    "ReduceMean": _mean,
    "ReduceProd": lambda x, **over: np.prod(x, dtype=x.dtype, **over),
    "ReduceL1": lambda x, **over: _sum(np.absolute(x), **over),
    "ReduceL2": lambda x, **over: np.sqrt(_sum(np.square(_real(x)), **over)),
    "ReduceSumSquare": lambda x, **over: _sum(np.square(x), **over),
    "ReduceLogSum": lambda x, **over: np.log(_sum(_real(x), **over)),
    "ReduceLogSumExp": logsumexp,
}


def _reduction(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def apply(data: Tensor, axes: Ints | None = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Tensor:
        chosen = normalize_axis_tuple(axes or range(0 if noop_with_empty_axes else data.ndim), data.ndim, None, True)
        return function(data, axis=tuple(sorted(set(chosen))), keepdims=bool(keepdims)).astype(data.dtype)

    return apply


def _position(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def apply(data: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
        if select_last_index:
            return data.shape[axis] - 1 - apply(np.flip(data, axis), axis=axis, keepdims=keepdims)
        return function(data, axis=axis, keepdims=bool(keepdims))

    return apply


def _running(function: Callable[..., Tensor], identity: int) -> Callable[..., Tensor]:
    def apply(x: Tensor, axis: int, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
        axis = normalize_axis_index(axis, x.ndim)
        if reverse:
            return np.flip(apply(np.flip(x, axis), axis, exclusive=exclusive), axis)
        if exclusive and x.shape[axis]:
            x = pad_or_crop(x, [(1, -1) if each == axis else (0, 0) for each in range(x.ndim)], fill=identity)
        return function(x, axis=axis, dtype=x.dtype)

    return apply


for _name, _function in REDUCTIONS.items():
    operator(_name, folds=True, wide=True)(_reduction(_function))
operator("ArgMax", folds=True)(_position(np.argmax))
operator("ArgMin", folds=True)(_position(np.argmin))
operator("CumSum", folds=True, wide=True)(_running(np.cumsum, 0))
operator("CumProd", folds=True, wide=True)(_running(np.cumprod, 1))


@operator("TopK")
def top_k(x: Tensor, k: int, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> Tensor:
    return tuple(nn.top_k(x, k, axis=axis, largest=bool(largest)))
