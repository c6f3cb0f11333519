"""Elementwise opcodes. Most are a ufunc; the rest are where XLA and NumPy differ."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from passlab.core import ops
from passlab.core.numerics import accumulator_dtype, is_inexact
from passlab.core.op import require
from passlab.core.types import is_float
from passlab.frontends.hlo import narrow
from passlab.frontends.hlo.opcodes.table import Call, Tensor, opcode
from passlab.frontends.hlo.syntax import CARRIERS

_DIRECTIONS = {
    "EQ": np.equal,
    "NE": np.not_equal,
    "LT": np.less,
    "LE": np.less_equal,
    "GT": np.greater,
    "GE": np.greater_equal,
}


def of_one_dtype(*operands: Tensor) -> list[Tensor]:
    """XLA never promotes, but it lets the precision of floats differ."""
    dtypes = {each.dtype for each in operands}
    if len(dtypes) == 1:
        return list(operands)
    require(all(map(is_float, dtypes)), "its operands must have one element type")
    widest = accumulator_dtype(max(dtypes, key=lambda dtype: dtype.itemsize))
    return [ops.convert(each, widest) for each in operands]


def alike(*operands: Tensor) -> list[Tensor]:
    require(len({each.shape for each in operands}) == 1, "its operands must have one shape")
    return of_one_dtype(*operands)


def applied(formula: Callable[..., Tensor], arity: int, operands: Sequence[Tensor]) -> Tensor:
    require(len(operands) == arity, f"it takes {arity} operand{'s' * (arity > 1)}")
    return formula(*alike(*operands))


def signed(x: Tensor) -> Tensor:
    return ops.bitcast(x, f"i{x.itemsize}")


def unsigned(x: Tensor) -> Tensor:
    return ops.bitcast(x, f"u{x.itemsize}")


def total_order(x: Tensor) -> Tensor:
    """Integers in the order -NaN < -inf < -0 < 0 < inf < NaN of these floats. Other numbers stay as they are."""
    if not is_float(x.dtype):
        return x
    bits = signed(x)
    return np.where(bits < 0, bits ^ np.iinfo(bits.dtype).max, bits)


def _divide(a: Tensor, b: Tensor) -> Tensor:
    if is_inexact(a.dtype):
        return a / b
    return np.where(b == 0, ~a.dtype.type(0), ops.truncate_divide(a, b))


def _remainder(a: Tensor, b: Tensor) -> Tensor:
    return np.fmod(a, b) if is_inexact(a.dtype) else np.where(b == 0, a, np.fmod(a, b))


def _round_half_away(x: Tensor) -> Tensor:
    whole = np.trunc(x)
    return np.copysign(np.where(abs(x - whole) >= 0.5, abs(whole) + 1, whole), x)


def _rsqrt(x: Tensor) -> Tensor:
    return (1 / np.sqrt(x.astype(accumulator_dtype(x.dtype)))).astype(x.dtype)


def _atan2(y: Tensor, x: Tensor) -> Tensor:
    return -1j * np.log((x + 1j * y) / np.sqrt(x * x + y * y)) if x.dtype.kind == "c" else np.arctan2(y, x)


_UNARY = {
    "abs": np.absolute,
    "cbrt": np.cbrt,
    "ceil": np.ceil,
    "cosh": np.cosh,
    "cosine": np.cos,
    "erf": ops.erf,
    "exponential": np.exp,
    "exponential-minus-one": np.expm1,
    "floor": np.floor,
    "imag": np.imag,
    "is-finite": np.isfinite,
    "log": np.log,
    "log-plus-one": np.log1p,
    "logistic": lambda x: 1 / (1 + np.exp(-x)) if x.dtype.kind == "c" else ops.sigmoid(x),
    "negate": np.negative,
    "not": np.invert,
    "real": np.real,
    "round-nearest-afz": _round_half_away,
    "round-nearest-even": np.rint,
    "rsqrt": _rsqrt,
    "sign": lambda x: np.where(x == 0, x, np.sign(x)),  # -0 stays
    "sine": np.sin,
    "sinh": np.sinh,
    "sqrt": np.sqrt,
    "tan": np.tan,
    "tanh": np.tanh,
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("cos", "cosh", "sin", "sinh", "tanh")},
}
_BINARY = {
    **{name: getattr(np, name) for name in ("add", "subtract", "multiply", "maximum", "minimum", "power")},
    **{name: getattr(np, f"bitwise_{name}") for name in ("and", "or", "xor")},
    "atan2": _atan2,
    "complex": ops.make_complex,
    "divide": _divide,
    "remainder": _remainder,
}


@opcode(*_UNARY, *_BINARY)
def arithmetic(call: Call, *operands: Tensor) -> Tensor:
    name = call.instruction.opcode
    return applied(_UNARY[name], 1, operands) if name in _UNARY else applied(_BINARY[name], 2, operands)


@opcode("compare")
def compare(call: Call, a: Tensor, b: Tensor) -> Tensor:
    a, b = alike(a, b)
    if call.text("type", "").upper() == "TOTALORDER":
        a, b = total_order(a), total_order(b)
    return call.choice("direction", _DIRECTIONS)(a, b)


@opcode("select")
def select(call: Call, flags: Tensor, if_true: Tensor, if_false: Tensor) -> Tensor:
    require(flags.dtype == bool and flags.shape in ((), if_true.shape), "it needs one pred, or one for each element")
    return ops.where(flags, *alike(if_true, if_false))


@opcode("clamp")
def clamp(call: Call, low: Tensor, x: Tensor, high: Tensor) -> Tensor:
    low, x, high = alike(*(each if each.shape else ops.broadcast(each, x.shape) for each in (low, x, high)))
    return np.minimum(np.maximum(x, low), high)


@opcode("convert")
def convert(call: Call, x: Tensor) -> Tensor:
    if call.shape.element in CARRIERS and is_float(x.dtype) and not is_float(call.type.dtype):
        x = narrow.saturated(x, call.shape.element)
    return ops.convert(x, call.type.dtype)
