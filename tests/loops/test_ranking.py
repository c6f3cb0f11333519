"""Each method of ranking gives the stable order, on keys with many ties and with every special value."""

import numpy as np
import pytest
from loop_helpers import RUNNABLE, assert_same, lowered, module_of, on_each_cpu

import passlab as pl
from passlab.core import gather, iota, rank, take_along_last
from passlab.core.types import DTYPES, is_float
from passlab.passes.graph.sort_values import sort_values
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


def sorted_by_rank(x, count=None, descending=False):
    return take_along_last(x, rank(x, count, descending))


VALUE_CASES = [
    ("f32", (3, 5)),
    ("f32", (40, 61)),
    ("f64", (1, 17)),
    ("f16", (2, 3, 300)),
    ("bf16", (33,)),
    ("u8", (2, 1000)),
    ("i64", (2, 2049)),
    ("u64", (129,)),
    ("u32", (2, 8193)),
    ("f32", (70_003,)),
    ("f64", (40_001,)),
]


@pytest.mark.parametrize("case", range(len(VALUE_CASES)))
def test_sorting_values_keeps_every_bit_of_the_stable_order(case, monkeypatch):
    dtype, shape = VALUE_CASES[case]
    monkeypatch.setenv("PASSLAB_CPU", RUNNABLE[case % len(RUNNABLE)])
    keys = awkward_keys(DTYPES[dtype], shape, case)
    if is_float(keys.dtype):
        bits = keys.view(f"u{keys.itemsize}")
        bits[np.isnan(keys)] |= (np.arange(np.isnan(keys).sum()) % 32).astype(bits.dtype)
    module = module_of(lambda x: sorted_by_rank(x, descending=case % 3 == 1), keys)
    assert "sort" in sort_values(module).body.ops
    assert pl.compile(module, threads=3)(keys).tobytes() == pl.evaluate(module, keys).tobytes()


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_sort_of_computed_values_checks_at_every_step(dtype):
    recording = pl.debug(lambda x: np.sort(-x, axis=0), awkward_keys(np.dtype(dtype), (21, 2)))
    assert "sort" in next(step for step in recording.steps if step.name == "sort-values").after.body.ops
    assert recording.check().ok


@pytest.mark.parametrize(
    "program",
    [
        lambda x: sorted_by_rank(x, 3),
        lambda x: (take_along_last(x, order := rank(x)), order),
        lambda x: take_along_last(x, rank(-x)),
        lambda x: gather(x, iota(x.shape, 1), rank(x)),
        lambda x: sorted_by_rank(x > 0),
        lambda x: gather(x.reshape(9, 1, 9), iota((9,)), np.zeros(9, int), rank(x[0]), mode="clip"),
    ],
    ids=["first places", "positions used", "other keys", "other rows", "bools", "fewer axes"],
)
def test_other_gathers_keep_their_ranking(program):
    assert "sort" not in sort_values(module_of(program, np.ones((9, 9), np.float32))).body.ops


def test_a_snapshot_with_a_sort_compiles_for_cuda():
    keys = awkward_keys(np.dtype(np.float32), (3, 50))
    module = sort_values(module_of(sorted_by_rank, keys))
    assert_same(np.asarray(pl.compile(module, target="cuda", simulate=True)(keys)), pl.evaluate(module, keys))
