"""The matmul template, Winograd, attention and layouts: each plan is taken, and its result is right."""

import numpy as np
import pytest

import passlab as pl
from passlab.core.events import Listener
from passlab.core.target import named_target
from passlab.passes.dense.tiles import choose_tile

RNG = np.random.default_rng(0)
SAME = ((1, 1), (1, 1))


def normal(*shape, dtype=np.float32):
    return RNG.standard_normal(shape).astype(dtype)


def checked(function, *args):
    """All that the passes said, and the kernels' names, having compared the kernels and their code with the graph."""
    module, said = pl.trace(function, *args), []
    wanted = pl.evaluate(module, *args)
    pipeline = pl.pipeline("cpu")
    for each in pipeline.passes[: pipeline.names.index("approximate-math")]:
        listener = Listener()
        module = each.run(module, listener)
        said += [f"{each.name}: {event}" for event in listener.rewrites + listener.declines]
    pl.verify(module)
    scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
    tolerance = {"f": 300 * np.spacing(wanted.dtype.type(scale)), "i": 0}[wanted.dtype.kind]
    for got in (pl.evaluate(module, *args), pl.jit(function)(*args)):
        np.testing.assert_allclose(got, wanted, rtol=0, atol=tolerance, strict=True)
    return "\n".join(said), [node.attrs["name"] for node in module.nodes if node.op == "kernel"]


@pytest.mark.parametrize(
    ("m", "k", "n", "plan"),
    [
        (13, 7, 21, "read in place"),
        (101, 300, 1024, "packed by each task"),
        (67, 900, 45, "tiles"),
        (5, 1031, 701, "streamed"),
        (1, 1100, 1001, "streamed"),
        (300, 70, 1, "dot products"),
        (4, 1, 9, "tiles"),
    ],
)
def test_matmul_plans(m, k, n, plan):
    said, _ = checked(lambda a, b, c: np.maximum(a @ b + c, 0), normal(m, k), normal(k, n), normal(n))
    assert plan in said


@pytest.mark.parametrize(("dtype", "k"), [(np.float32, 16_384), (np.float64, 7919), (np.int32, 14_001)])
def test_a_long_narrow_product_is_streamed(dtype, k):
    a, b = (9 * normal(2, k, 37)).astype(dtype), (9 * normal(2, k, 45)).astype(dtype)
    _, names = checked(lambda a, b: np.maximum(a.mT @ b, 0), a, b)
    assert "partial_products" in names


@pytest.mark.parametrize("dtype", [np.float64, np.int32])
def test_batched_and_transposed_factors(dtype):
    a, b = (9 * normal(3, 70, 19)).astype(dtype), (9 * normal(3, 23, 70)).astype(dtype)
    said, _ = checked(lambda a, b: a.mT @ b.mT, a, b)
    assert "packed first" in said


def test_constant_weights_are_packed_at_compile_time():
    weights = normal(90, 150)
    said, names = checked(lambda x: x @ pl.constant(weights), normal(20, 90))
    assert "fold_kernel" in said and names == ["matmul"]


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda c: c.T * 2, None),
        (lambda c: c.sum(0), "combines many elements"),
        (lambda c: np.cumsum(c, 0), "combines many elements"),
        (lambda c: np.exp(c), "only come close"),
        (lambda c: c[:, :, None] + c[:, None], "much larger"),
        (lambda c: c[c.astype(int)[0]], "may raise"),
    ],
)
def test_a_kernel_of_constants_is_folded_if_it_is_quick_and_exact(function, reason):
    weights = normal(50, 40)
    pipeline = pl.pipeline(["fuse", "lower-to-kernels", "fold-kernels"])
    (step,) = [
        step
        for step in pl.debug(lambda: function(pl.constant(weights)), pipeline=pipeline).steps
        if step.name == "fold-kernels"
    ]
    np.testing.assert_array_equal(pl.evaluate(step.after), pl.evaluate(step.before))
    if reason is None:
        assert "kernel" in step.before.body.ops and "kernel" not in step.after.body.ops
    else:
        assert any(reason in each.reason for each in step.declines)


@pytest.mark.parametrize(("m", "k", "n"), [(7, 300_000, 16), (7, 50_000, 200), (32, 300_007, 32)])
def test_a_long_sum_of_products_keeps_its_bound(m, k, n):
    a, b = np.full((m, k), 0.1, np.float32), np.full((k, n), 0.7, np.float32)
    np.testing.assert_allclose(pl.jit(np.matmul)(a, b), a.astype(float) @ b.astype(float), rtol=1e-5)


@pytest.mark.parametrize(
    ("image", "filters", "options"),
    [
        ((2, 3, 17, 19), (20, 3, 5, 5), {"strides": (2, 2), "pads": ((2, 1), (0, 2))}),
        ((1, 16, 15, 15), (34, 8, 3, 3), {"strides": (2, 2), "dilations": (1, 3), "pads": SAME, "groups": 2}),
        ((1, 19, 9, 11), (19, 1, 3, 3), {"pads": SAME, "groups": 19}),
        ((2, 9, 40), (12, 9, 4), {"pads": ((3, 0),)}),
        ((1, 4, 5, 6, 7), (3, 4, 2, 2, 2), {}),
    ],
)
def test_convolutions(image, filters, options):
    checked(lambda x, w: pl.nn.conv(x, w, **options), normal(*image), normal(*filters))


def test_no_transpose_is_left_between_layers():
    first, second = normal(16, 8, 1, 1), normal(16, 32, 1, 1)

    def network(x):
        y = np.maximum(pl.nn.conv(x, pl.constant(first)), 0)
        return pl.nn.conv(np.concatenate([y, y * y], 1), pl.constant(second)) + y

    _, names = checked(network, normal(1, 8, 6, 7))
    assert "transpose" not in names[1:-1] and names[0] == names[-1] == "transpose"


@pytest.mark.parametrize("flag", [True, False])
def test_an_image_turned_inside_a_branch_or_a_loop_is_not_used_outside_it(flag):
    def network(flag, x, w, v):
        y = pl.cond(flag, lambda: pl.nn.conv(x, w), lambda: pl.nn.conv(x, v))
        y = pl.fori_loop(0, 2 * flag, lambda _, total: total + pl.nn.conv(x, w * v), y)
        return y + pl.nn.conv(x, w - v)

    checked(network, np.array(flag), normal(1, 8, 6, 6), normal(8, 8, 3, 3), normal(8, 8, 3, 3))


@pytest.mark.parametrize("picks", [1, 3])
def test_an_epilogue_checks_no_index_past_the_end_of_a_ragged_tile(picks):
    def lookup(a, b, table, ids):
        return a @ b + table[ids - 100].sum(-1)

    checked(lookup, normal(13, 20), normal(20, 21), normal(10), RNG.integers(100, 110, (13, 21, picks)))


@pytest.mark.parametrize(
    ("image", "filters", "window"), [((2, 64, 30, 27), 64, 3), ((1, 128, 13, 14), 120, 3), ((1, 48, 21, 20), 64, 5)]
)
def test_winograd_keeps_nan_and_infinity_to_their_own_windows(image, filters, window):
    x, w = normal(*image), normal(filters, image[1], window, window)
    x[0, 3, 5, 5], x[0, 7, -1, 0] = np.inf, np.nan
    said, _ = checked(lambda x: pl.nn.conv(x, pl.constant(w), pads=SAME) + 1, x)
    assert "winograd: winograd_convolution on" in said


@pytest.mark.parametrize("window", [3, 5])
@pytest.mark.parametrize("mixing", [np.eye(64), np.ones((64, 64))], ids=["one channel", "equal channels"])
def test_winograd_keeps_the_bound_on_its_worst_filters(window, mixing):
    """A lone tap leaves the transforms the most to cancel, and equal channels round the same way."""
    x = (RNG.uniform(0.9, 1, (40, 40)) * RNG.choice([-1, 1], (40, 40)) * np.ones((1, 64, 1, 1))).astype(np.float32)
    taps = 1.1 * np.eye(window**2)[np.arange(64) % window**2].reshape(64, 1, window, window)
    w = (mixing[:, :, None, None] * taps).astype(np.float32)
    compiled, wanted = pl.jit(lambda x, w: pl.nn.conv(x, w)), pl.nn.conv(x.astype(float), w.astype(float))
    assert "pack_winograd" in [kernel.name for kernel in compiled.executable(x, w).kernels]
    assert np.abs(compiled(x, w) - wanted).max() <= 1e-5 * np.abs(wanted).max()


def test_winograd_says_why_not():
    said, _ = checked(lambda x, w: pl.nn.conv(x, w), normal(1, 16, 5, 5), normal(16, 16, 3, 3))
    assert "would cost more than they save" in said


@pytest.mark.parametrize("queries", [24, 53])
def test_attention_is_one_kernel_however_it_is_spelled(queries):
    def attention(q, k, v, mask):
        scores = np.where(mask, np.einsum("hqd,hkd->hqk", q / 4, k), -np.inf)
        weights = np.exp(scores - scores.max(-1, keepdims=True))
        return weights / weights.sum(-1, keepdims=True) @ v

    _, names = checked(attention, normal(3, queries, 16), normal(3, 41, 16), normal(3, 41, 20), np.tri(queries, 41) > 0)
    assert names[-1] == "attention" and not any("exp" in name for name in names)


def test_a_product_with_a_right_factor_for_each_query_is_not_attention():
    def filtered(q, k, taps):
        scores = q @ k
        weights = np.exp(scores - scores.max(-1, keepdims=True))
        weights /= weights.sum(-1, keepdims=True)
        return taps @ np.lib.stride_tricks.sliding_window_view(weights, 8, axis=1).mT

    said, _ = checked(filtered, normal(32, 16), normal(16, 128), normal(32, 1, 8))
    assert "it needs two products of the same" in said


@pytest.mark.parametrize(("target", "vectors"), [("skylake-avx512", range(20, 29)), ("haswell", range(10, 15))])
def test_a_large_product_fills_the_registers(target, vectors):
    described = named_target(target)
    tile = choose_tile(1200, 1920, 512, 4, described)
    assert tile.rows * tile.columns * 4 // described.vector_bytes in vectors
