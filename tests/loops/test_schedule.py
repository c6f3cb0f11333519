"""What `split-long-reductions` and `schedule` choose, and that the choices keep the numerical promises."""

import numpy as np
import pytest
from loop_helpers import assert_same, on_each_cpu

import passlab as pl
from passlab.core.events import Listener
from passlab.core.numerics import ulp_error


@pytest.fixture(autouse=True)
def known_cpu(request, monkeypatch):
    if "cpu" not in request.fixturenames and request.node.name.startswith("test_chooses"):
        monkeypatch.setenv("PASSLAB_CPU", "skylake-avx512")


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(0).standard_normal(shape).astype(dtype)


def run_to(name, function, *arrays):
    """The module after this pass, and what the pass reported."""
    module = pl.trace(function, *arrays)
    for each in pl.pipeline("cpu"):
        listener = Listener()
        module = each.run(module, listener)
        if each.name == name:
            pl.verify(module)
            return module, listener
    raise AssertionError(name)


def schedules(function, *arrays):
    """For each stage, outermost first: its sizes, the sizes of its tile, and its flags."""
    module, _ = run_to("schedule", function, *arrays)
    stages = [node.attrs for node in module.walk() if node.op == "stage"]
    flags = [[flag for flag in ("parallel", "unroll") if attrs[flag]] for attrs in stages]
    sizes = [[[size for _, size in attrs[key]] for key in ("axes", "tile")] for attrs in stages]
    return [(*both, *flag) for both, flag in zip(sizes, flags, strict=True)]


@pytest.mark.parametrize(
    ("function", "shape", "expected"),
    [
        pytest.param(lambda x: x * 2, (30, 20, 10), [([6000], [64])], id="contiguous axes merge"),
        pytest.param(lambda x: x * 2, (3,), [([3], [], "unroll")], id="a tiny nest stays scalar"),
        pytest.param(lambda x: x.sum(1), (500, 1000), [([500], [], "parallel"), ([1000], [64])], id="long rows"),
        pytest.param(lambda x: x.sum(1), (500, 100), [([500], [4]), ([100], [32])], id="short rows interleave"),
        pytest.param(lambda x: x.sum(1), (500, 3), [([500], [64]), ([3], [], "unroll")], id="very short rows"),
        pytest.param(lambda x: x.sum(0), (50, 1000), [([1000], [256]), ([50], [])], id="columns"),
        pytest.param(lambda x: x.T + 1, (100, 200), [([200, 100], [16, 16])], id="a transposition"),
    ],
)
def test_chooses_vectors_along_memory(function, shape, expected):
    assert schedules(function, normal(*shape)) == expected


def test_chooses_one_thread_for_little_work_and_says_why():
    _, listener = run_to("schedule", np.exp, normal(1000))
    assert "vectors along" in listener.rewrites[0].note
    assert "too few to share" in listener.declines[0].reason


def test_chooses_no_vectors_for_updates_that_may_collide():
    def histogram(totals, bins):
        totals = totals.copy()
        np.add.at(totals, bins, 1)
        return totals

    _, listener = run_to("schedule", histogram, normal(10), np.zeros(100_000, np.int64))
    assert any("no vectors" in each.reason for each in listener.declines)
    assert "several points" in listener.rewrites[0].note


@pytest.mark.parametrize(
    ("shape", "axis", "splits"),
    [
        ((300_000,), 0, True),
        ((2, 150_000), 1, True),
        ((5000, 64), 0, True),
        ((300, 1000), 1, False),
        ((9000,), 0, False),
    ],
)
def test_chooses_chunks_only_for_few_results_or_tall_columns(shape, axis, splits):
    _, listener = run_to("split-long-reductions", lambda x: x.sum(axis), normal(*shape))
    assert bool(listener.rewrites) == splits


def softmax(x, axis):
    e = np.exp(x - x.max(axis, keepdims=True))
    return e / e.sum(axis, keepdims=True)


@pytest.mark.parametrize(
    ("function", "shape"),
    [
        pytest.param(lambda x: x.var(0), (6272, 48), id="column variances through scratch"),
        pytest.param(lambda x: softmax(x, 1), (2, 100_003), id="two long rows"),
        pytest.param(lambda x: softmax(x, 0), (4099, 37), id="columns"),
        pytest.param(lambda x: x.sum((0, 2)), (64, 5, 41, 24), id="scattered axes"),
        pytest.param(lambda x: x @ x, (200_003,), id="a dot product"),
        pytest.param(lambda x: np.floor(x).argmax(), (200_003,), id="the first of equals"),
    ],
)
def test_split_reductions_are_right_and_the_same_on_any_threads(function, shape):
    x = normal(*shape)
    assert run_to("split-long-reductions", function, x)[1].rewrites
    got, wanted = pl.jit(function, threads=1)(x), function(x.astype(np.float64))
    np.testing.assert_allclose(got, wanted, rtol=1e-5, atol=1e-6 * np.abs(wanted).max())
    assert_same(pl.jit(function, threads=5)(x), got)


@pytest.mark.parametrize("scheduled", [True, False])
@pytest.mark.parametrize(
    ("shape", "axis"), [((3_000_001,), 0), ((400_001, 5), 0), ((9, 70_001), 1), ((90, 3, 900), (0, 2))]
)
def test_sums_of_one_number_do_not_drift(shape, axis, scheduled):
    x, pipeline = np.full(shape, 0.1, np.float32), pl.pipeline("cpu")
    got = pl.jit(lambda x: x.sum(axis), pipeline=pipeline if scheduled else pipeline.required_only())(x)
    assert ulp_error(got, x.astype(np.float64).sum(axis)).max() <= 16


def test_a_float32_prefix_sum_does_not_drift():
    x = np.full(100_003, 0.1, np.float32)
    assert ulp_error(pl.jit(np.cumsum)(x), np.cumsum(x.astype(np.float64))).max() <= 1


@on_each_cpu
@pytest.mark.parametrize("axis", [0, 1])
def test_nan_wins_wherever_it_stands(cpu, axis):
    x = np.floor(normal(83, 83))
    x[np.arange(70), np.arange(70)] = x[5:60, 77] = np.nan
    x[81], x[:, 81] = -np.inf, -np.inf

    def extremes(x):
        return x.max(axis), x.min(axis), x.argmax(axis), x.argmin(axis)

    assert_same(pl.jit(extremes)(x), extremes(x))
