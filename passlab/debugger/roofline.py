"""The work that a kernel does, and the most that this machine does in a second."""

from __future__ import annotations

import functools
import math

import numpy as np

from passlab.compiler import jit
from passlab.core.ir import Instruction, Region
from passlab.core.numerics import is_inexact
from passlab.core.op import OPS
from passlab.debugger.timing import race

MEASURE_SECONDS = 0.05
MATRIX_SIZE = 384
SMALLEST_STREAM, LARGEST_STREAM = 1 << 16, 1 << 28  # in bytes


def bytes_moved(launch: Instruction) -> int:
    """Each of its buffers, once."""
    return sum(type.nbytes for type in launch.regions[0].parameter_types)


def flops(region: Region) -> int:
    """Float operations in one run of a kernel's region. A fused multiply-add is two."""
    total = 0
    for each in region.body:
        is_float = bool(each.types) and is_inexact(each.types[0].dtype)
        if each.regions and "axes" in each.attrs:
            merges = 2 if each.op == "contract" else len(each.results)
            total += math.prod(size for _, size in each.attrs["axes"]) * (flops(each.regions[0]) + merges * is_float)
        elif is_float and OPS[each.op].arithmetic:
            total += 2 if each.op == "fma" else 1
    return total


@functools.cache
def peak_flops(threads: int | None) -> float:
    """Of a float32 matrix product that fits in cache."""
    a = np.ones((MATRIX_SIZE, MATRIX_SIZE), np.float32)
    return 2 * MATRIX_SIZE**3 / _best_seconds(np.matmul, (a, a.copy()), threads)


def peak_bandwidth(working_set: int, threads: int | None) -> float:
    """In bytes a second, of a stream over about this many bytes: small ones stay in cache."""
    return _bandwidth(4 ** round(math.log(min(max(working_set, SMALLEST_STREAM), LARGEST_STREAM), 4)), threads)


@functools.cache
def _bandwidth(size: int, threads: int | None) -> float:
    x = np.ones(size // 8, np.float32)
    copying = _best_seconds(np.negative, (x,), threads)
    reading = _best_seconds(np.sum, (x,), threads)
    return max(2 * x.nbytes / copying, x.nbytes / reading)


def _best_seconds(function: object, args: tuple[np.ndarray, ...], threads: int | None) -> float:
    compiled = jit(lambda *operands: function(*operands), threads=threads)  # type: ignore[operator]
    compiled(*args)
    return min(race([functools.partial(compiled, *args)], MEASURE_SECONDS)[0].samples)
