"""DequantizePacked, for GGUF's block formats. A block is a few scales, and then small integers packed into bytes.

A decoder gets the bytes as [block, byte], and gives float32 numbers whose first axis is the block.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from passlab.core import ops
from passlab.frontends.onnx.operators.table import Ints, Tensor, choose, operator
from passlab.frontends.onnx.tensors import dtype_of

# What the 16 codes stand for, in the formats whose steps are not even.
IQ4_LEVELS = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
FP4_LEVELS = (0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12)  # twice the values of a 4-bit float


class Format(NamedTuple):
    elements: int  # in a block
    size: int  # of a block, in bytes
    decode: Callable[[Tensor], Tensor]


FORMATS: dict[str, Format] = {}


def _format(name: str, elements: int, size: int) -> Callable[[Callable[[Tensor], Tensor]], None]:
    return lambda decode: FORMATS.update({f"gguf:{name}": Format(elements, size, decode)})


def _half(blocks: Tensor, at: int) -> Tensor:
    """The float16 that starts at this byte, as [block, 1]."""
    return blocks[:, at : at + 2].view(np.float16).astype(np.float32)


def _fields(data: Tensor, bits: int, run: int) -> Tensor:
    """Unpack each run of bytes: the lowest field of every byte in it comes first, then the next field, and so on."""
    runs = data.reshape(len(data), -1, 1, run).astype(np.int32)
    return ((runs >> np.arange(0, 8, bits, dtype=np.int32)[:, None]) & (2**bits - 1)).reshape(len(data), -1)


def _scaled(codes: Tensor, scales: Tensor, offsets: Tensor | None = None) -> Tensor:
    """Each scale, and each offset, serves an equal share of a block's codes."""
    products = codes.astype(np.float32).reshape(*scales.shape, -1) * scales[..., None]
    return products if offsets is None else products + offsets[..., None]


def _levels(levels: tuple[int, ...], codes: Tensor) -> Tensor:
    return ops.gather(ops.constant(levels, np.float32), codes, mode="clip")


def _five_bit_codes(data: Tensor) -> Tensor:
    return _fields(data[:, :4], 1, 1) << 4 | _fields(data[:, 4:], 4, 16)


_format("q1_0", 128, 18)(lambda blocks: _scaled(2 * _fields(blocks[:, 2:], 1, 1) - 1, _half(blocks, 0)))
_format("q2_0", 64, 18)(lambda blocks: _scaled(_fields(blocks[:, 2:], 2, 1) - 1, _half(blocks, 0)))
_format("q4_0", 32, 18)(lambda blocks: _scaled(_fields(blocks[:, 2:], 4, 16) - 8, _half(blocks, 0)))
_format("q4_1", 32, 20)(lambda blocks: _scaled(_fields(blocks[:, 4:], 4, 16), _half(blocks, 0), _half(blocks, 2)))
_format("q5_0", 32, 22)(lambda blocks: _scaled(_five_bit_codes(blocks[:, 2:]) - 16, _half(blocks, 0)))
_format("q5_1", 32, 24)(lambda blocks: _scaled(_five_bit_codes(blocks[:, 4:]), _half(blocks, 0), _half(blocks, 2)))
_format("q8_0", 32, 34)(lambda blocks: _scaled(blocks[:, 2:].view(np.int8), _half(blocks, 0)))
_format("q8_1", 32, 36)(lambda blocks: _scaled(blocks[:, 4:].view(np.int8), _half(blocks, 0)))
_format("q8_k", 256, 292)(lambda blocks: _scaled(blocks[:, 4:260].view(np.int8), blocks[:, :4].view(np.float32)))
_format("tq2_0", 256, 66)(lambda blocks: _scaled(_fields(blocks[:, :64], 2, 32) - 1, _half(blocks, 64)))
_format("iq4_nl", 32, 18)(lambda blocks: _scaled(_levels(IQ4_LEVELS, _fields(blocks[:, 2:], 4, 16)), _half(blocks, 0)))


# A block of 256 has parts, each with a small integer for a scale, which the block's float16 scales in turn.


def _part_scales(integers: Tensor, scale: Tensor) -> Tensor:
    return integers.astype(np.float32) * scale


@_format("q2_k", 256, 84)
def _q2_k(blocks: Tensor) -> Tensor:
    scales = _part_scales(blocks[:, :16] & 15, _half(blocks, 80))
    minima = _part_scales(blocks[:, :16] >> 4, _half(blocks, 82))
    return _scaled(_fields(blocks[:, 16:80], 2, 32), scales, -minima)


@_format("q3_k", 256, 110)
def _q3_k(blocks: Tensor) -> Tensor:
    codes = _fields(blocks[:, :32], 1, 32) << 2 | _fields(blocks[:, 32:96], 2, 32)
    scales = _fields(blocks[:, 104:108], 2, 4) << 4 | _fields(blocks[:, 96:104], 4, 8)
    return _scaled(codes - 4, _part_scales(scales - 32, _half(blocks, 108)))


def _with_six_bit_scales(blocks: Tensor, codes: Tensor) -> Tensor:
    """Twelve bytes hold 8 scales and 8 minima. The last four of each are split: their top bits fill the spare ones."""

    def unpacked(first: Tensor, low_bits: Tensor, scale: Tensor) -> Tensor:
        return _part_scales(np.concatenate([first & 63, (first >> 6) << 4 | low_bits], 1), scale)

    scales = unpacked(blocks[:, 4:8], blocks[:, 12:16] & 15, _half(blocks, 0))
    minima = unpacked(blocks[:, 8:12], blocks[:, 12:16] >> 4, _half(blocks, 2))
    return _scaled(codes, scales, -minima)


@_format("q4_k", 256, 144)
def _q4_k(blocks: Tensor) -> Tensor:
    return _with_six_bit_scales(blocks, _fields(blocks[:, 16:], 4, 32))


@_format("q5_k", 256, 176)
def _q5_k(blocks: Tensor) -> Tensor:
    return _with_six_bit_scales(blocks, _fields(blocks[:, 16:48], 1, 32) << 4 | _fields(blocks[:, 48:], 4, 32))


@_format("q6_k", 256, 210)
def _q6_k(blocks: Tensor) -> Tensor:
    codes = _fields(blocks[:, 128:192], 2, 32) << 4 | _fields(blocks[:, :128], 4, 64)
    return _scaled(codes - 32, _part_scales(blocks[:, 192:208].view(np.int8), _half(blocks, 208)))


@_format("iq4_xs", 256, 136)
def _iq4_xs(blocks: Tensor) -> Tensor:
    scales = _fields(blocks[:, 2:4], 2, 1) << 4 | _fields(blocks[:, 4:8], 4, 1)
    return _scaled(_levels(IQ4_LEVELS, _fields(blocks[:, 8:], 4, 16)), _part_scales(scales - 32, _half(blocks, 0)))


@_format("tq1_0", 256, 54)
def _tq1_0(blocks: Tensor) -> Tensor:
    """A byte is a fraction of 256. Its digits in base 3, the highest first, are the codes."""

    def digits(run: Tensor, count: int) -> Tensor:
        shifted = run[:, None] * 3 ** np.arange(count, dtype=np.uint8)[:, None]  # which wraps, and so drops digits
        return ((shifted.astype(np.int32) * 3) >> 8).reshape(len(run), -1)

    codes = np.concatenate([digits(blocks[:, :32], 5), digits(blocks[:, 32:48], 5), digits(blocks[:, 48:52], 4)], 1)
    return _scaled(codes - 1, _half(blocks, 52))


@_format("mxfp4", 32, 17)
def _mxfp4(blocks: Tensor) -> Tensor:
    """The scale is a power of two."""
    scales = np.ldexp(np.float32(0.5), blocks[:, :1].astype(np.int32) - 127)
    return _scaled(_levels(FP4_LEVELS, _fields(blocks[:, 1:], 4, 16)), scales)


@_format("nvfp4", 64, 36)
def _nvfp4(blocks: Tensor) -> Tensor:
    """Each scale is an unsigned float with 4 bits of exponent and 3 of fraction. Its NaN counts as 0."""
    code = blocks[:, :4].astype(np.int32)
    exponent, fraction = (code >> 3) & 15, code & 7
    significand = np.where(code == 127, 0, np.where(exponent > 0, 8 + fraction, fraction))
    scales = np.ldexp(significand.astype(np.float32), np.maximum(exponent, 1) - 11)
    return _scaled(_levels(FP4_LEVELS, _fields(blocks[:, 4:], 4, 8)), scales)


@operator("DequantizePacked")
def dequantize_packed(x: Tensor, *, format: str, shape: Ints, output_dtype: int = 1) -> Tensor:
    elements, size, decode = choose("format", format, FORMATS)
    if not shape or min(shape) < 0 or shape[-1] % elements:
        raise ValueError(f"the last axis of the shape {shape} must hold whole blocks of {elements} elements")
    count = math.prod(shape) // elements
    if (x.dtype, x.shape) != (np.uint8, (count * size,)):
        raise ValueError(f"the shape {shape} needs uint8[{count * size}]")
    real = decode(x.reshape(count, size)).reshape(shape) if count else ops.full(shape, 0, np.float32)
    return real.astype(dtype_of(output_dtype))
