"""Small programs that between them take every path through the CUDA passes, and how to judge their results."""

import importlib.util

import numpy as np
import pytest

import passlab as pl
from passlab.core import numerics
from passlab.core.types import DTYPES

on_each_device = pytest.mark.parametrize("simulate", [True, False], ids=["simulator", "gpu"], indirect=True)
needs_numba_cuda = pytest.mark.skipif(
    importlib.util.find_spec("numba_cuda") is None, reason="numba-cuda is not installed"
)


def whole(*shape, dtype=np.float32, seed=0):
    """Small whole numbers, whose sums are exact in any order."""
    return np.random.default_rng(seed).integers(-4, 5, shape).astype(dtype)


def softmax(x, axis=-1):
    e = np.exp(x - x.max(axis, keepdims=True))
    return e / e.sum(axis, keepdims=True)


def centred(x, axis=-1):
    doubled = (x - x.max(axis, keepdims=True)) * 2
    return doubled - doubled.sum(axis, keepdims=True)


def added_at(x, rows, updates):
    y = x.copy()
    np.add.at(y, rows, updates)
    return y


def set_at(x, rows, updates):
    y = x.copy()
    y[rows] = updates
    return y


def widened_product(a, b):
    return a.astype(np.float32) @ b.astype(np.float32)


def fibonacci(a, b):
    return pl.fori_loop(0, 5, lambda _, pair: (pair[1], pair[0][::-1] + pair[1]), (a, b))


ROWS = np.random.default_rng(1).integers(-9, 9, 40)
MANY_ROWS = np.random.default_rng(2).integers(0, 40, 700) ** 3  # far apart, and each of them often
BF16 = DTYPES["bf16"]

# Each gives exactly NumPy's numbers.
EXACT = {
    "vectors": (lambda x, y: (x * y + 1, x > y), whole(6, 344), whole(344, seed=1)),
    "odd length": (lambda x: x[::-1] - x, whole(1031, dtype=np.int16)),
    "narrow floats": (lambda x, y: (x + x, y * y), whole(2048, dtype=np.float16), whole(2048, dtype=DTYPES["bf16"])),
    "short rows": (lambda x: x.sum(1), whole(70, 5)),
    "rows in a warp": (centred, whole(9, 100)),
    "rows across warps": (centred, whole(3, 1500, dtype=np.float64)),
    "rows too long for registers": (centred, whole(2, 20_001, dtype=np.int32)),
    "columns": (lambda x: (x.sum(0), x.min(0)), whole(300, 72)),
    "columns read twice": (lambda x: centred(x, 0), whole(50, 37)),
    "two stages": (lambda x: (x.sum(), x.argmax()), whole(140_001)),
    "two stages of columns": (lambda x: x.sum((0, 2)), whole(200, 3, 10, 24)),
    "rows inside a sum": (lambda x: (x - x.max(1, keepdims=True)).sum(), whole(130, 1024)),
    "arg and any": (lambda x: (x.argmin(1), (x > 3).any(1)), whole(5, 333, dtype=np.int8)),
    "scan along rows": (lambda x: x.cumsum(1), whole(2, 2500)),
    "scan down columns": (lambda x: np.maximum.accumulate(x, 0), whole(70, 33, dtype=np.int64)),
    "transpose": (lambda x, y: x.transpose(0, 2, 1) + y, whole(2, 45, 70), whole(70, 45)),
    "matmul": (lambda a, b, c: np.maximum(a @ b + c, 0), whole(2, 37, 50), whole(50, 68, seed=1), whole(68)),
    "transposed matmul": (lambda a, b: (a + 1).T @ b.T, whole(21, 20, dtype=np.int64), whole(9, 21, dtype=np.int64)),
    "deep matmul": (lambda a, b: a @ b, whole(8, 2100), whole(2100, 8, seed=1)),
    "tensor cores": (
        lambda a, b: a @ b + 1,
        whole(70, 136, dtype=np.float16),
        whole(136, 88, dtype=np.float16, seed=1),
    ),
    "tensor cores, transposed": (
        lambda a, b: widened_product(a.T, b.T),
        whole(301, 33, dtype=BF16),
        whole(47, 301, dtype=BF16),
    ),
    "tensor cores, convolution": (
        lambda x, w: pl.nn.conv(x, w, pads=1),
        whole(2, 8, 6, 7, dtype=np.float16),
        whole(20, 8, 3, 3, dtype=np.float16),
    ),
    "matrix by vector": (lambda a, b: (a @ b, a[:, 0] @ a), whole(60, 200), whole(200)),
    "convolution": (lambda x, w: pl.nn.conv(x, w, pads=1, strides=2), whole(2, 3, 9, 11), whole(5, 3, 3, 3)),
    "depthwise": (lambda x, w: pl.nn.conv(x, w, pads=1, groups=4), whole(1, 4, 6, 7), whole(4, 1, 3, 3)),
    "pool": (lambda x: pl.nn.max_pool_with_argmax(x, 3, strides=2, pads=1), whole(1, 2, 9, 9)),
    "top k": (lambda x: pl.nn.top_k(x, 3), whole(3, 300)),
    "top k of 64 bits": (lambda x: pl.nn.top_k(x, 2), whole(3, 90, dtype=np.uint64)),
    "sort": (lambda x: np.argsort(x, kind="stable"), whole(2, 150)),
    "top k of a lone row": (lambda x: pl.nn.top_k(x, 2), whole(140_001, dtype=np.int8)),
    "top k of a ragged row": (lambda x: pl.nn.top_k(x, 15), whole(2, 5003) * whole(2, 5003, seed=1)),
    "scan in chunks": (lambda x: (x + 1).cumsum(), whole(40_003)),
    "scan of columns in chunks": (
        lambda x: np.minimum.accumulate(x + np.arange(300, 0, -1)[:, None], 0),
        whole(300, 36),
    ),
    "histogram": (lambda rows: np.bincount(rows % 7, minlength=9), MANY_ROWS),
    "scatter into copies": (added_at, whole(9, 6), MANY_ROWS % 9 - 4, whole(700, 6)),
    "sorted scatter": (added_at, whole(64_000, 4), np.tile(MANY_ROWS, 30), whole(21_000, 4)),
    "last write wins": (set_at, whole(64_000, dtype=np.int16), MANY_ROWS, whole(700, dtype=np.int16)),
    "roll": (
        lambda x: np.roll(x, 1, 0) + np.roll(x, -8, 1) + np.pad(x, ((0, 0), (2, 2)), "reflect")[:, 4:],
        whole(9, 40),
    ),
    "gather": (lambda x, rows: x[rows], whole(9, 8), ROWS),
    "scatter": (added_at, whole(9, 50), ROWS, whole(40, 50)),
    "concatenate": (lambda x: np.concatenate([x, np.pad(x, 2)[:7, :90] * 2], 1), whole(7, 100)),
    "loop": (fibonacci, whole(100), whole(100, seed=1)),
    "branch": (lambda x: pl.cond(x.sum() > 0, lambda: x + 1, lambda: x * 2), whole(40)),
    "empty": (lambda x: (x + 1, x.sum(1), x @ x.T), whole(3, 0)),
}


def as_tuple(results):
    return tuple(results) if isinstance(results, tuple | list) else (results,)


def assert_equal(got, wanted):
    for ours, theirs in zip(as_tuple(got), as_tuple(wanted), strict=True):
        np.testing.assert_array_equal(np.asarray(ours), np.asarray(theirs), strict=True)


def assert_same_bits(got, wanted):
    for number, (ours, theirs) in enumerate(zip(as_tuple(got), as_tuple(wanted), strict=True)):
        assert numerics.same_bits(ours, theirs), f"output {number}: {ours} is not {theirs}"


def simulated(function, **options):
    return pl.jit(function, target="cuda", simulate=True, **options)


def lowered(function, *arrays, **options):
    return simulated(function, **options).executable(*arrays)
