"""Random numbers. Each is a hash of a seed and of its own position, so that threads can draw them in any order."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from passlab.core import ops
from passlab.core.composite import composite
from passlab.core.numerics import accumulator_dtype, float_info
from passlab.core.op import require
from passlab.core.ops.effects import GOLDEN_STEP, scramble
from passlab.core.types import DType, Shape, is_float, tensor
from passlab.nn.arguments import Ints, Tensor, operands, whole_number


def _fractions(key: Tensor, shape: Shape, dtype: DType, first: int = 0) -> Tensor:
    """The key's stream from its `first` number on, as floats in [0, 1) in the dtype to compute in."""
    require(key.type == tensor(np.uint64), "its operand must be a seed")
    require(is_float(dtype), f"it draws real floats, not {dtype}")
    dtype = accumulator_dtype(dtype)
    digits = float_info(dtype).nmant + 1
    counter = ops.reshape(ops.iota((math.prod(shape),), 0, np.uint64), shape)
    bits = scramble(scramble(key) + (counter + (first + 1)) * GOLDEN_STEP) >> (64 - digits)
    return bits.astype(f"i{dtype.itemsize}").astype(dtype) * 2.0**-digits


@composite(name="random_uniform")
def _uniform(key: Tensor, *, shape: Shape, dtype: DType, low: float, high: float) -> Tensor:
    """Numbers that are spread evenly from `low` up to, but not including, `high`."""
    fractions = _fractions(key, shape, dtype)
    largest = float(float_info(dtype).max)
    require(-largest <= low <= high <= largest, f"{dtype} has no range from {low} to {high}")
    if high - low <= largest:
        drawn = (fractions * (high - low) + low).astype(dtype)
    else:  # the width itself would overflow
        drawn = (fractions * high + (1 - fractions) * low).astype(dtype)
    # Rounding can reach `high` itself.
    return np.minimum(drawn, np.nextafter(dtype.type(high), dtype.type(low)))


@composite(name="random_normal")
def _normal(key: Tensor, *, shape: Shape, dtype: DType, mean: float, std: float) -> Tensor:
    """Normally distributed numbers, by the Box-Muller transform."""
    radius = np.sqrt(-2 * np.log1p(-_fractions(key, shape, dtype)))
    angle = math.tau * _fractions(key, shape, dtype, first=math.prod(shape))
    return (radius * np.cos(angle) * std + mean).astype(dtype)


def _draw(build: Any, shape: Ints, dtype: Any, seed: int | None, **parameters: float) -> Tensor:
    sizes = tuple(whole_number("a size", size) for size in (shape if isinstance(shape, Iterable) else (shape,)))
    key = ops.seed(None if seed is None else whole_number("the seed", seed))
    return build(key, shape=sizes, dtype=np.dtype(dtype), **{name: float(each) for name, each in parameters.items()})


@operands()
def random_uniform(
    shape: Ints, dtype: Any = np.float32, *, low: float = 0.0, high: float = 1.0, seed: int | None = None
) -> Tensor:
    """Numbers in [low, high). With a `seed` they are the same at each call, and without one they are new."""
    return _draw(_uniform, shape, dtype, seed, low=low, high=high)


@operands()
def random_normal(
    shape: Ints, dtype: Any = np.float32, *, mean: float = 0.0, std: float = 1.0, seed: int | None = None
) -> Tensor:
    """Normal numbers. With a `seed` they are the same at each call, and without one they are new."""
    return _draw(_normal, shape, dtype, seed, mean=mean, std=std)
