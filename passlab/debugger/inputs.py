"""Inputs for a program that came without any."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from passlab.core.errors import Error, LimitError
from passlab.core.numerics import is_inexact
from passlab.core.types import Type

MAX_INPUT_BYTES = 1 << 31


def random_arrays(types: Sequence[Type], seed: int = 0) -> list[np.ndarray]:
    """Standard normal floats, and integers that are 0 or 1, which can index nearly anything."""
    if sum(each.nbytes for each in types) > MAX_INPUT_BYTES:
        raise LimitError(f"random inputs would take more than {MAX_INPUT_BYTES >> 30} GiB: give your own")
    if seed < 0:
        raise Error(f"a seed is a whole number from 0, not {seed}")
    random = np.random.default_rng(seed)
    return [standard_array(random, each) for each in types]


def standard_array(random: np.random.Generator, type: Type) -> np.ndarray:
    if not is_inexact(type.dtype):
        return np.asarray(random.integers(0, 2, type.shape, np.uint8), type.dtype)
    real = random.standard_normal(type.shape)
    return np.asarray(real + 1j * random.standard_normal(type.shape) if type.dtype.kind == "c" else real).astype(
        type.dtype
    )
