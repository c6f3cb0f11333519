"""Prefixes within a vector, and scattered updates under one test of their guards."""

import numpy as np
import pytest
from loop_helpers import on_each_cpu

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
