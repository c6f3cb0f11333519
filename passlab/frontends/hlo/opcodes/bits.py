"""Opcodes that work on the bits of numbers."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from passlab.core import ops
from passlab.core.errors import UnsupportedError
from passlab.core.numerics import float_info
from passlab.core.op import require
from passlab.core.types import DType
from passlab.frontends.hlo.opcodes.elementwise import applied, signed, unsigned
from passlab.frontends.hlo.opcodes.table import OPCODES, Call, Tensor, opcode
from passlab.frontends.hlo.syntax import ArrayShape, refuse_carried


def _leading_zeros(x: Tensor) -> Tensor:
    bits, width = unsigned(x), 8 * x.itemsize
    for step in range(width.bit_length() - 1):
        bits = bits | bits >> (1 << step)  # in the end, every bit below the highest is set
    return np.bitwise_count(~bits).astype(x.dtype)


def _high_product(a: Tensor, b: Tensor) -> Tensor:
    """The upper half of the product, from the four products of halves."""
    half = 4 * a.itemsize
    (a_high, a_low), (b_high, b_low) = ((unsigned(x) >> half, unsigned(x) & (1 << half) - 1) for x in (a, b))
    middle = a_high * b_low + (a_low * b_low >> half)
    high = a_high * b_high + (middle >> half) + (a_low * b_high + (middle & (1 << half) - 1) >> half)
    high = high.astype(a.dtype)
    return high if a.dtype.kind == "u" else high - np.where(a < 0, b, 0) - np.where(b < 0, a, 0)


def _on_bits(name: str, formula: Callable[..., Tensor], arity: int = 1) -> None:
    def translate(call: Call, *operands: Tensor) -> Tensor:
        _require_real_bits(call)
        return applied(formula, arity, operands)

    OPCODES[name] = translate


# NumPy's shifts agree with XLA's where the count is negative or too large: all bits are shifted out.
_on_bits("shift-left", np.left_shift, 2)
_on_bits("shift-right-logical", lambda a, b: ops.bitcast(unsigned(a) >> unsigned(b), a.dtype), 2)
_on_bits("shift-right-arithmetic", lambda a, b: ops.bitcast(signed(a) >> signed(b), a.dtype), 2)
_on_bits("popcnt", lambda x: np.bitwise_count(unsigned(x)).astype(x.dtype))
_on_bits("count-leading-zeros", _leading_zeros)
_on_bits("mulhi", _high_product, 2)


@opcode("reduce-precision")
def reduce_precision(call: Call, x: Tensor) -> Tensor:
    """Round to fewer mantissa bits, ties to even. Past the smaller exponent's range lie 0 and infinity."""
    info, bits = float_info(x.dtype), unsigned(x)
    exponent_bits, mantissa_bits = call.integer("exponent_bits"), call.integer("mantissa_bits")
    require(exponent_bits > 0 and mantissa_bits >= 0, "it needs at least an exponent bit")
    if (dropped := info.nmant - mantissa_bits) > 0:
        bits = bits + ((bits >> dropped & 1) + (1 << dropped - 1) - 1) >> dropped << dropped
    rounded: Tensor = ops.bitcast(bits, x.dtype)
    if exponent_bits < info.nexp:
        bias, reach = (1 << info.nexp - 1) - 1, (1 << exponent_bits - 1) - 1
        exponent = bits >> info.nmant & (1 << info.nexp) - 1
        size = np.where(exponent > bias + reach, np.inf, np.where(exponent <= bias - reach, 0, abs(rounded)))
        rounded = np.copysign(size, x)
    return np.where(np.isnan(x), x, rounded)


def reinterpreted(x: Tensor, dtype: DType, shape: tuple[int, ...]) -> Tensor:
    """The same little-endian bytes in row-major order, as another type."""
    if x.dtype == dtype:
        return ops.reshape(x, shape)
    pieces = ops.reshape(x, (*shape, dtype.itemsize // x.itemsize)) if dtype.itemsize > x.itemsize else x[..., None]
    return ops.reshape(pieces.view(dtype), shape)


def _require_real_bits(call: Call) -> None:
    for each in (call.instruction, *call.instruction.operands):
        refuse_carried(each.shape, call.instruction.opcode)


@opcode("bitcast-convert")
def bitcast_convert(call: Call, x: Tensor) -> Tensor:
    _require_real_bits(call)
    return reinterpreted(x, call.type.dtype, call.type.shape)


@opcode("bitcast")
def bitcast(call: Call, x: Tensor) -> Tensor:
    """The same memory under another shape and layout. It is the one opcode whose value depends on layouts."""
    source, target = call.instruction.operands[0].shape, call.shape
    if any(isinstance(each, ArrayShape) and each.is_tiled and len(each.sizes) > 1 for each in (source, target)):
        raise UnsupportedError("a bitcast between tiled layouts is not supported")
    if isinstance(source, ArrayShape) and source.element != target.element:
        _require_real_bits(call)
    in_memory = ops.transpose(x, source.layout[::-1]) if isinstance(source, ArrayShape) else x
    order = target.layout[::-1]
    result = reinterpreted(in_memory, call.type.dtype, tuple(target.sizes[axis] for axis in order))
    return ops.transpose(result, np.argsort(order))
