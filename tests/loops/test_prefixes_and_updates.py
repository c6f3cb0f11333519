"""Prefixes within a vector, and scattered updates under one test of their guards."""

import numpy as np
import pytest
from loop_helpers import on_each_cpu
from ml_dtypes import bfloat16

import passlab as pl


@on_each_cpu
def test_a_prefix_sum_of_negative_zeros_stays_negative(cpu):
    zeros = np.full((19, 37), -0.0, np.float32)
    for result in pl.jit(lambda x: (np.cumsum(x, 0), np.cumsum(x, 1)))(zeros):
        assert result.tobytes() == zeros.tobytes()


@on_each_cpu
def test_prefixes_of_narrow_integers_fill_every_lane(cpu):
    def prefixes(x):
        return np.cumsum(x, dtype=x.dtype), np.maximum.accumulate(x)

    x = np.random.default_rng(0).integers(-128, 127, 331, np.int8)
    np.testing.assert_array_equal(pl.jit(prefixes)(x), prefixes(x))


@pytest.mark.parametrize("count", [40_000, 40_005])
def test_a_long_scatter_keeps_the_order_of_its_updates_and_checks_each(count):
    def histogram(bins, weights):
        totals = np.zeros(7, np.float32)
        np.add.at(totals, bins, weights)
        return totals

    random, compiled = np.random.default_rng(0), pl.jit(histogram)
    bins, weights = random.integers(-7, 7, count), random.standard_normal(count, np.float32)
    assert compiled(bins, weights).tobytes() == histogram(bins, weights).tobytes()
    for place in (0, 13, count - 1):
        with pytest.raises(IndexError):
            compiled(np.where(np.arange(count) == place, 7, bins), weights)


def test_an_update_outside_either_axis_fails():
    def counts(rows, columns):
        totals = np.zeros((3, 5), np.int64)
        np.add.at(totals, (rows, columns), 1)
        return totals

    compiled, rows, columns = pl.jit(counts), np.arange(40) % 6 - 3, np.arange(40) % 10 - 5
    np.testing.assert_array_equal(compiled(rows, columns), counts(rows, columns))
    for wrong in ((rows + 1, columns), (rows, columns + 1), (rows, columns << 40)):
        with pytest.raises(IndexError):
            compiled(*wrong)


@on_each_cpu
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex64])
@pytest.mark.parametrize(("shape", "axis"), [((140_000,), 0), ((5, 512), 1), ((600, 3), 0), ((200, 3, 4), (0, 2))])
def test_a_product_overflows_only_where_numpys_does(cpu, dtype, shape, axis):
    last = np.max(axis)
    x = np.moveaxis(np.resize([2.0**100, 2.0**-100], np.moveaxis(np.empty(shape), last, -1).shape), -1, last)
    product = pl.jit(lambda x: x.prod(axis))
    assert (product(np.ascontiguousarray(x, dtype)) == 1).all()
    assert (product(np.where(np.indices(shape)[last] == 0, 0, 1e20).astype(dtype)) == 0).all()


def test_fast_math_lets_a_product_work_in_parts():
    x = np.ones((200, 3, 4), np.float32)
    for fast_math in (False, True):
        recording = pl.debug(lambda x: x.prod((0, 2)), x, fast_math=fast_math)
        assert recording.step("split-reductions").changed == fast_math
        assert ("ordered" in str(recording.step("lower-to-kernels").after)) != fast_math


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_a_running_complex_product_overflows_only_where_numpys_does(dtype):
    z = np.array([1e-30j, 1e-7, 1e30, -1e30j, 0, *[3e38] * 20], dtype)
    np.testing.assert_allclose(pl.jit(lambda z: z.cumprod())(z), z.cumprod(), rtol=1e-6)


@pytest.mark.parametrize("options", [{}, {"target": "cuda", "simulate": True}], ids=["cpu", "cuda"])
@pytest.mark.parametrize("dtype", [np.float16, bfloat16, np.float32, np.float64])
@pytest.mark.parametrize("ufunc", [np.maximum, np.minimum])
def test_a_scattered_zero_replaces_the_other_zero(ufunc, dtype, options):
    def update(x, rows, updates):
        x = x.copy()
        ufunc.at(x, rows, updates)
        return x

    zeros = np.resize([0.0, -0.0], (3, 21)).astype(dtype)
    args = zeros, np.arange(3), -zeros
    assert pl.jit(update, **options)(*args).tobytes() == (-zeros).tobytes()
    assert pl.evaluate(pl.trace(update, *args), *args).tobytes() == (-zeros).tobytes()
