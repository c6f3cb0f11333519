"""Each method of ranking gives the stable order, on keys with many ties and with every special value."""

import numpy as np
import pytest
from loop_helpers import RUNNABLE, assert_same, lowered, module_of, on_each_cpu

import passlab as pl
from passlab.core import rank
from passlab.core.types import DTYPES, is_float
from passlab.passes.loops import ranking
from passlab.passes.loops.ranking import counting, merging, network, radix, selection


def awkward_keys(dtype, shape, seed=0):
    rng = np.random.default_rng(seed)
    if dtype.kind == "b":
        return rng.random(shape) < 0.5
    if is_float(dtype):
        special = np.array([0.0, -0.0, np.nan, -np.nan, np.inf, -np.inf, 1e-45, -1e-45, 1.0, 1 + 2**-52]).astype(dtype)
        keys = rng.standard_normal(shape).astype(dtype)
    else:
        limits = np.iinfo(dtype)
        special = np.array([limits.min, limits.max, 0, 1], dtype)
        keys = rng.integers(limits.min, limits.max, shape, dtype)
    return np.where(rng.random(shape) < 0.3, rng.choice(special, shape), keys)


def check(keys, count=None, descending=False, threads=None):
    module = module_of(lambda x: rank(x, count, descending), keys)
    assert_same(pl.compile(module, threads=threads)(keys), pl.evaluate(module, keys))


CASES = [
    (counting, "bool", 9, None),
    (counting, "u64", 70, 3),
    (counting, "f16", 17, None),
    (selection, "f32", 1001, 40),
    (selection, "f64", 37, 37),
    (selection, "u32", 300, 300),
    (selection, "bf16", 2, 1),
    (network, "f32", 61, None),
    (network, "i8", 3000, 100),
    (network, "f64", 1009, None),
    (network, "i64", 128, 127),
    (merging, "f32", 1025, None),
    (merging, "u32", 35_001, 35_000),
    (radix, "f64", 5000, None),
    (radix, "i16", 777, 50),
    (radix, "u64", 70_001, None),
]


@pytest.mark.parametrize("case", range(len(CASES)))
def test_each_method_is_stable(case, monkeypatch):
    method, dtype, length, count = CASES[case]
    monkeypatch.setattr(ranking, "METHODS", (method,))
    monkeypatch.setenv("PASSLAB_CPU", RUNNABLE[case % len(RUNNABLE)])
    rows = (3,) if length < 50_000 else ()
    check(awkward_keys(DTYPES[dtype], (*rows, length), case), count, descending=case % 2 == 1)


@on_each_cpu
def test_a_lone_long_row_is_shared_among_threads(cpu):
    check(awkward_keys(np.dtype(np.float32), (70_003,)), threads=3)


def test_keys_that_differ_only_in_the_bits_that_positions_take(monkeypatch):
    monkeypatch.setattr(ranking, "METHODS", (network,))
    close = 1 + np.random.default_rng(0).permutation(500) * 2.0**-52
    check(np.stack([np.append(close, -1e300), np.arange(501.0)[::-1]]))


def test_small_whole_numbers_skip_their_high_digits(monkeypatch):
    monkeypatch.setattr(ranking, "METHODS", (radix,))
    rng = np.random.default_rng(0)
    check(np.stack([rng.integers(-3, limit, 600) for limit in (-2, 200, 2**20, 2**33)]))


@pytest.mark.parametrize(("length", "count"), [(7, 7), (300, 2), (70, 70)])
def test_the_loops_evaluate_too(length, count):
    keys = awkward_keys(np.dtype(np.float32), (2, length))
    module = module_of(lambda x: rank(x, count), keys)
    assert_same(pl.evaluate(pl.parse(str(lowered(module))), keys), pl.evaluate(module, keys))
