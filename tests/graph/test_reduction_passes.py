"""group-reduction-dims, split-reductions and share-moments."""

import numpy as np
import pytest
from graph_checks import assert_declines, assert_rewrites, assert_same_numbers, ops_of, run

import passlab as pl
from passlab.core.numerics import same_bits, ulp_error

GROUP, SPLIT = "group-reduction-dims", "split-reductions"
TEN = "%i = constant(10.0) : f32[];"


def summed(shape, axes):
    return f"%x = parameter : f32{shape}; {TEN} %y = reduce(%x, %i, axes={axes}, combiner=add); return %y"


def test_neighbouring_axes_are_grouped():
    assert_rewrites(
        GROUP,
        summed([2, 3, 4, 5, 6, 7], (0, 1, 4, 5)),
        f"%x = parameter : f32[2,3,4,5,6,7]; {TEN} %r = reshape(%x, shape=(6, 4, 5, 42));"
        "%y = reduce(%r, %i, axes=(0, 3), combiner=add); return %y",
    )


def test_axes_that_are_apart_are_not_grouped():
    assert_declines(GROUP, summed([2, 3, 4], (0, 2)), "neighbours")


@pytest.mark.parametrize(
    ("function", "view"),
    [
        (lambda x: np.exp(x.T).sum(), "transpose"),
        (lambda x: x[:, :, 1:].sum((2, 3)), "slice"),
        (lambda x: (x * x[0, 0, 0]).sum((2, 3)), "broadcast"),
        (lambda x: pl.nn.max_pool(x, 2), "windows"),
    ],
)
def test_axes_that_a_view_parts_are_not_grouped(function, view):
    module = pl.pipeline(["expand-composites"]).run(pl.trace(function, np.ones((2, 3, 4, 5), np.float32)))
    assert_declines(GROUP, module, f"a {view} keeps its axes apart")


def test_a_broadcast_along_all_of_the_axes_does_not_part_them():
    module = pl.trace(lambda x, y: (x * y).sum((0, 1)), np.ones((3, 4, 5)), np.ones(5))
    assert run(GROUP, module).rewrites


def test_the_operand_may_be_a_later_result_of_its_producer():
    def function(x, scale):
        return pl.nn.batch_norm_grad(x, scale, scale, scale, x)[0].sum(), pl.nn.moments(x, 0)[1].sum()

    assert len(run(GROUP, pl.trace(function, np.ones((3, 4, 5)), np.ones(4))).rewrites) == 2


def test_the_largest_axis_goes_first_and_the_initial_value_counts_once():
    outcome = assert_rewrites(
        SPLIT,
        summed([2, 3, 128], (0, 2)),
        f"%x = parameter : f32[2,3,128]; {TEN} %z = constant(0.0) : f32[];"
        "%p = reduce(%x, %z, axes=(2,), combiner=add); %y = reduce(%p, %i, axes=(0,), combiner=add); return %y",
    )
    assert pl.evaluate(outcome.after, np.ones((2, 3, 128), np.float32)).tolist() == [266] * 3


def test_both_stages_keep_the_source_location():
    module = pl.trace(lambda x: x.sum((1, 3)), np.ones((2, 200, 3, 4), np.float32))
    stages = [node for node in run(SPLIT, module).after.nodes if node.op == "reduce"]
    assert [node.attrs["axes"] for node in stages] == [(1,), (2,)]
    assert stages[0].location == stages[1].location == module.nodes[-1].location


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (summed([200, 3, 4], (0,)), "a single axis"),
        (summed([3, 200, 4], (1, 2)), "row or column"),
        (summed([200, 4, 3], (0, 1)), "row or column"),
        (summed([200, 1, 3], (0, 2)), "row or column"),
        (summed([127, 3, 4], (0, 2)), "127 elements, below the threshold of 128"),
        (summed([200, 3, 4], (0, 2)).replace("f32", "c64").replace("add", "maximum"), "no known identity"),
        (summed([200, 3, 4], (0, 2)).replace("return", "keep %y; return"), "keep="),
        ("%x = parameter : f32[4,3,4]; %m, %v = moments(%x, axes=(0, 2)); return %m, %v", "threshold"),
    ],
)
def test_splitting_declines(text, reason):
    assert_declines(SPLIT, text, reason)


def test_the_threshold_is_an_option():
    assert run(SPLIT, summed([4, 3, 2], (0, 2)), threshold=4).rewrites
    with pytest.raises(pl.Error, match="threshold"):
        pl.pipeline("cpu").configure(SPLIT, threshold="many")


def test_a_split_argmax_keeps_the_first_of_equals_and_nan():
    outcome = run(
        SPLIT,
        """%x = parameter : f32[3,4,130]; %p = parameter : i64[3,4,130]
        %i = constant(-inf) : f32[]; %j = constant(9999) : i64[]
        %m, %at = reduce(%x, %p, %i, %j, axes=(0, 2), combiner=argmax); return %m, %at""",
    )
    assert ops_of(outcome.after).count("reduce") == 2
    x = np.random.default_rng(0).integers(0, 3, (3, 4, 130)).astype(np.float32)
    x[1:, 2, 5], x[:, 3] = np.nan, -np.inf
    largest, at = pl.evaluate(outcome.after, x, np.broadcast_to(np.arange(390).reshape(3, 1, 130), x.shape))
    assert same_bits(largest, x.max((0, 2)))
    assert at.tolist() == x.transpose(1, 0, 2).reshape(4, -1).argmax(1).tolist()


def test_a_split_variance_is_accurate_at_a_large_mean():
    x = np.random.default_rng(0).normal(1e4, 1, (5, 3, 200)).astype(np.float32)
    after = run(SPLIT, "%x = parameter : f32[5,3,200]; %m, %v = moments(%x, axes=(0, 2)); return %m, %v").after
    assert "moments" not in ops_of(after)
    mean, variance = pl.evaluate(after, x)
    assert ulp_error(mean, x.mean((0, 2), np.float64)).max() <= 1
    assert ulp_error(variance, x.var((0, 2), np.float64)).max() <= 2


def test_partial_sums_of_narrow_floats_do_not_overflow():
    x = np.full((2, 2, 128), 1000, np.float16) * np.float16([1, -1])[:, None, None]
    after = run(SPLIT, summed([2, 2, 128], (0, 2)).replace("f32", "f16")).after
    assert pl.evaluate(after, x).tolist() == [10, 10]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: (x.mean(0), x.var(0)),
        lambda x: (x.std(0, ddof=1), x.mean(0, keepdims=True)),
        lambda x: (x.mean(0, keepdims=True), x.var(0), x.mean(0)),
    ],
)
def test_a_mean_comes_from_the_variance_beside_it(function):
    outcome = run("share-moments", pl.trace(function, np.ones((3000, 4), np.float32)))
    assert [op for op in ops_of(outcome.after) if op in ("reduce", "moments")] == ["moments"]
    assert_same_numbers(outcome.before, outcome.after, exact=False)


@pytest.mark.parametrize("mean", [lambda x: x.mean(1), lambda x: x.sum(0) / 7, lambda x: x.sum(0, initial=1) / 3000])
def test_another_quotient_is_no_mean(mean):
    assert not run("share-moments", pl.trace(lambda x: (mean(x), x.var(0)), np.ones((3000, 4), np.float32))).rewrites
