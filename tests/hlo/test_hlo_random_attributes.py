"""Opcodes with many attributes, on random ones, and elementwise opcodes on edge values: all against XLA."""

import functools

import numpy as np
import pytest

import passlab as pl
from passlab.frontends.hlo import from_text

jax = pytest.importorskip("jax", reason="XLA gives the right answers")

from jax import lax  # noqa: E402
from jax_programs import assert_close  # noqa: E402

CASES = 6


def some(random, count, among):
    return [int(each) for each in random.permutation(among)[:count]]


def numbers(random, *shape):
    return random.integers(-9, 10, shape).astype(np.float32)


def windowing(random):
    """An operand, indices, the window's sizes, and the five lists of axes that gather and scatter share."""
    shape = [int(each) for each in random.integers(2, 5, random.integers(1, 4))]
    batching = sorted(some(random, random.integers(0, 2) if len(shape) > 1 else 0, len(shape)))
    free = [axis for axis in range(len(shape)) if axis not in batching]
    mapped, dropped = some(random, random.integers(1, 4), free), sorted(some(random, random.integers(0, 3), free))
    sizes = [1 if axis in batching + dropped else int(random.integers(1, size + 1)) for axis, size in enumerate(shape)]
    batch = [int(each) for each in random.integers(1, 4, random.integers(0, 3))]
    paired = [int(random.integers(0, len(batch) + 1)) for _ in batching]
    for axis, place in zip(batching, paired, strict=True):
        batch.insert(place, shape[axis])
    kept = len(free) - len(dropped)
    window_dims = sorted(some(random, kept, len(batch) + kept))
    indices = random.integers(-1, 4, (*batch, len(mapped))).astype(np.int32)
    return numbers(random, *shape), indices, sizes, tuple(map(tuple, (window_dims, dropped, mapped, batching, paired)))


def gather(random):
    x, indices, sizes, axes = windowing(random)
    mode = "promise_in_bounds"  # so that JAX leaves the clamping to XLA
    return lambda x, i: lax.gather(x, i, lax.GatherDimensionNumbers(*axes), sizes, mode=mode), x, indices


def scatter(random):
    x, indices, sizes, axes = windowing(random)
    shape = jax.eval_shape(lambda: lax.gather(x, indices, lax.GatherDimensionNumbers(*axes), sizes)).shape
    merge, dimensions = random.choice([lax.scatter_add, lax.scatter_min, None]), lax.ScatterDimensionNumbers(*axes)
    if merge is None:
        return lambda x, i: lax.scatter_apply(x, i, lambda old: old * 2 + 1, dimensions, update_shape=shape), x, indices
    return lambda x, i, updates: merge(x, i, updates, dimensions), x, indices, numbers(random, *shape)


def convolution(random):
    rank, groups = int(random.integers(1, 3)), [1, 1]
    groups[random.integers(2)] = int(random.integers(1, 4))
    strides, image_gaps, filter_gaps = random.integers(1, 3, (3, rank)).tolist()
    pads, orders = random.integers(-1, 3, (rank, 2)).tolist(), [some(random, rank + 2, rank + 2) for _ in range(3)]
    x = numbers(random, 2 * groups[1], 2 * groups[0], *[7] * rank).transpose(np.argsort(orders[0]))
    filters = numbers(random, 6, 2, *random.integers(1, 4, rank)).transpose(np.argsort(orders[1]))
    settings = strides, pads, image_gaps, filter_gaps, lax.ConvDimensionNumbers(*map(tuple, orders)), *groups
    return lambda x, filters: lax.conv_general_dilated(x, filters, *settings), x, filters


def dot(random):
    batch, inner = (random.integers(1, 4, random.integers(0, 3)).tolist() for _ in range(2))
    arrays, axes = [], []
    for _ in range(2):
        shape = batch + inner + random.integers(1, 4, random.integers(0, 3)).tolist()
        axes.append(some(random, len(shape), len(shape)))
        arrays.append(numbers(random, *shape).transpose(np.argsort(axes[-1])))
    contracted, shared = (
        [each[part] for each in axes] for part in (np.s_[len(batch) : len(batch + inner)], np.s_[: len(batch)])
    )
    return lambda a, b: lax.dot_general(a, b, (contracted, shared)), *arrays


def pooling(random):
    sizes, strides, image_gaps, window_gaps = random.integers(1, 4, (4, 2)).tolist()
    pads = [[int(random.integers(size)) for _ in range(2)] for size in sizes]

    def pools(x):
        spread = lax.reduce_window(x, 0.0, lax.add, sizes, strides, pads, image_gaps, window_gaps)
        return spread, jax.grad(lambda x: (lax.reduce_window(x, -np.inf, lax.max, sizes, strides, pads) ** 2).sum())(x)

    return pools, numbers(random, 7, 8)


def held_to_xla(cases, run=pl.evaluate):
    """The cases make one program, as XLA is slow to start on each."""
    arguments = [each[1:] for each in cases]
    together = jax.jit(lambda lists: [each[0](*own) for each, own in zip(cases, lists, strict=True)], keep_unused=True)
    lowered = together.lower(arguments)
    wanted = lowered.compile({"xla_backend_optimization_level": 0})(arguments)
    outputs = run(from_text(lowered.as_text("hlo")), *jax.tree.leaves(arguments))
    return outputs, [np.asarray(each) for each in jax.tree.leaves(wanted)]


@pytest.mark.parametrize("make", [gather, scatter, convolution, dot, pooling], ids=lambda make: make.__name__)
def test_random_attributes(make):
    random = np.random.default_rng(0)
    assert_close(*held_to_xla([make(random) for _ in range(CASES)]))


@pytest.mark.parametrize("dtype", [np.int8, np.uint32])
def test_integer_edges(dtype):
    limits = np.iinfo(dtype)
    edges = np.array([limits.min, limits.max, 0, 1, 2, 7, 8, 31, 32, 100, -1, -7]).astype(dtype)
    a, b = (each.ravel() for each in np.meshgrid(edges, edges))
    binary = lax.div, lax.rem, lax.shift_left, lax.shift_right_logical, lax.shift_right_arithmetic, lax.mul
    cases = [(each, a, b) for each in binary] + [(each, a) for each in (lax.clz, lax.population_count, lax.sign)]
    assert_close(*held_to_xla(cases))


def test_roundings_keep_every_bit():
    edges = np.array([0, 0.49999997, 0.5, 1.5, 2.5, 0.001, 0.0156, 0.3, 7.5, 17, 239, 248, 465, 6e4, 8388609, 3e38])
    x = np.concatenate([edges, -edges, [np.inf, -np.inf, np.nan]]).astype(np.float32)
    narrow = ["float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e4m3", "int4", "uint4", "int8", "uint32"]
    functions = [
        *(lax.round, lax.sign),
        *(
            functools.partial(lax.reduce_precision, exponent_bits=e, mantissa_bits=m)
            for e, m in ((5, 2), (8, 7), (3, 0))
        ),
        *(lambda x, dtype=dtype: lax.optimization_barrier(x.astype(dtype)).astype(np.float32) for dtype in narrow),
    ]
    for at, (got, want) in enumerate(zip(*held_to_xla([(each, x) for each in functions]), strict=True)):
        assert list(map(str, got)) == list(map(str, want)), at
