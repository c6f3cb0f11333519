"""Elementwise arithmetic, logic and casts. ONNX broadcasts as NumPy does, but never promotes."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from passlab.core.ops import elementwise
from passlab.frontends.onnx.operators.table import Tensor, choose, is_integer, operator
from passlab.frontends.onnx.tensors import dtype_of

UNARY: dict[str, Callable[..., Any]] = {
    "Abs": np.absolute, "Neg": np.negative, "Sign": np.sign, "Not": np.logical_not, "BitwiseNot": np.invert,
    "Ceil": np.ceil, "Floor": np.floor, "Round": np.rint, "Sqrt": np.sqrt, "Reciprocal": np.reciprocal,
    "Exp": np.exp, "Expm1": np.expm1, "Log": np.log, "Log1p": np.log1p, "IsNaN": np.isnan,
    "Sin": np.sin, "Cos": np.cos, "Tan": np.tan, "Asin": np.arcsin, "Acos": np.arccos, "Atan": np.arctan,
    "Sinh": np.sinh, "Cosh": np.cosh, "Tanh": np.tanh, "Asinh": np.arcsinh, "Acosh": np.arccosh, "Atanh": np.arctanh,
}  # fmt: skip
BINARY: dict[str, Callable[..., Any]] = {
    "Add": np.add, "Sub": np.subtract, "Mul": np.multiply,
    "And": np.logical_and, "Or": np.logical_or, "Xor": np.logical_xor,
    "BitwiseAnd": np.bitwise_and, "BitwiseOr": np.bitwise_or, "BitwiseXor": np.bitwise_xor,
    "Equal": np.equal, "Less": np.less, "LessOrEqual": np.less_equal,
    "Greater": np.greater, "GreaterOrEqual": np.greater_equal,
}  # fmt: skip
VARIADIC: dict[str, Callable[..., Any]] = {"Sum": np.add, "Max": np.maximum, "Min": np.minimum}


def _unary(ufunc: Callable[..., Any]) -> Callable[..., Tensor]:
    def apply(x: Tensor) -> Tensor:
        return ufunc(x)

    return apply


def _binary(ufunc: Callable[..., Any]) -> Callable[..., Tensor]:
    def apply(a: Tensor, b: Tensor) -> Tensor:
        return ufunc(*same_dtype(a, b))

    return apply


def _variadic(ufunc: Callable[..., Any]) -> Callable[..., Tensor]:
    def apply(*xs: Tensor) -> Tensor:
        return functools.reduce(ufunc, same_dtype(*xs))

    return apply


for _family, _wrap in ((UNARY, _unary), (BINARY, _binary), (VARIADIC, _variadic)):
    for _name, _ufunc in _family.items():
        operator(_name, folds=True)(_wrap(_ufunc))


def same_dtype(*xs: Tensor) -> tuple[Tensor, ...]:
    if len({x.dtype for x in xs}) > 1:
        raise TypeError(f"its inputs must have one type, but are {' and '.join(str(x.dtype) for x in xs)}")
    return xs


@operator("Div", folds=True)
def divide(a: Tensor, b: Tensor) -> Tensor:
    same_dtype(a, b)
    if not is_integer(a):
        return a / b
    if isinstance(a, np.ndarray):  # shape arithmetic, which should leave no node behind
        return (a - np.fmod(a, b)) // b
    return elementwise.truncate_divide(a, b)


@operator("Mod", folds=True)
def modulo(a: Tensor, b: Tensor, *, fmod: int = 0) -> Tensor:
    return (np.fmod if fmod else np.remainder)(*same_dtype(a, b))


@operator("Pow", folds=True)
def power(x: Tensor, y: Tensor) -> Tensor:
    """The one arithmetic operator whose inputs may differ in type. The result has the base's."""
    if x.dtype == y.dtype and not is_integer(x):
        return np.power(x, y)
    if is_integer(x) and is_integer(y):
        # Truncated towards zero, a negative power is 0 unless the base is 1 or -1.
        result = np.power(x.astype(np.int64), np.absolute(y.astype(np.int64)))
        return np.where((y < 0) & (np.absolute(x) != 1), 0, result).astype(x.dtype)
    common = np.float64 if is_integer(x) or np.float64 in (x.dtype, y.dtype) else np.float32
    return np.power(x.astype(common), y.astype(common)).astype(x.dtype)


@operator("Mean", wide=True)
def mean(*xs: Tensor) -> Tensor:
    return functools.reduce(np.add, same_dtype(*xs)) / len(xs)


@operator("BitShift", folds=True)
def shift(x: Tensor, y: Tensor, *, direction: str) -> Tensor:
    return choose("direction", direction, {"LEFT": np.left_shift, "RIGHT": np.right_shift})(*same_dtype(x, y))


@operator("Erf")
def erf(x: Tensor) -> Tensor:
    return elementwise.erf(x.astype(np.float64)).astype(x.dtype) if is_integer(x) else elementwise.erf(x)


@operator("IsInf")
def is_infinite(x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    if detect_negative and detect_positive:
        return np.isinf(x)
    if detect_negative or detect_positive:
        return x == x.dtype.type(np.inf if detect_positive else -np.inf)
    return np.broadcast_to(False, x.shape)


@operator("Clip", folds=True)
def clip(x: Tensor, min: Tensor | None = None, max: Tensor | None = None) -> Tensor:
    """Where the bounds cross, the upper one wins."""
    for bound, limit in ((min, np.maximum), (max, np.minimum)):
        if bound is not None:
            x = limit(x, x.dtype.type(bound) if isinstance(bound, float) else bound.reshape(()))
    return x


@operator("Where", folds=True)
def where(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return np.where(condition, *same_dtype(x, y))


# `saturate` and `round_mode` concern only the 8-bit floats, which no traced value has.
@operator("Cast", folds=True)
def cast(x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return x.astype(dtype_of(to), copy=False)


@operator("CastLike", folds=True)
def cast_like(x: Tensor, like: Any, *, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return x.astype(like.dtype, copy=False)


@operator("BitCast")
def bitcast(x: Tensor, *, to: int) -> Tensor:
    dtype = dtype_of(to)
    if np.bool_ in (x.dtype, dtype) and x.dtype.itemsize == dtype.itemsize:
        return x.astype(dtype)
    return elementwise.bitcast(x, dtype)
