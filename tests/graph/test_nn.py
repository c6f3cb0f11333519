"""pl.nn against slow, plain definitions: on arrays, and compiled."""

import itertools
import math

import numpy as np
import pytest

import passlab as pl
from passlab import nn
from passlab.core.numerics import same_bits, ulp_error
from passlab.core.types import DTYPES


def normal(*shape, seed=0, dtype=np.float32):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def assert_gives(function, args, *wanted, tolerance=1e-5):
    for run in (function, pl.jit(function)):
        results = run(*args)
        for got, want in zip(results if len(wanted) > 1 else [results], wanted, strict=True):
            assert got.shape == np.shape(want)
            np.testing.assert_allclose(got.astype(np.float64), want, rtol=tolerance, atol=tolerance)


def batch_norm(x, scale, offset, feature):
    x = np.moveaxis(x.astype(np.float64), feature, -1)
    rows = x.reshape(-1, x.shape[-1])
    mean, variance = rows.mean(0), rows.var(0)
    return np.moveaxis((x - mean) / np.sqrt(variance + 1e-3) * scale + offset, -1, feature), mean, variance


@pytest.mark.parametrize(("shape", "feature"), [((5,), 0), ((7, 5), -1), ((5, 3, 4), 0), ((6, 5, 20, 21), 1)])
def test_batch_norm(shape, feature):
    x, scale, offset = normal(*shape) + 3, normal(5, seed=1), normal(5, seed=2)
    options = {"epsilon": 1e-3, "feature_index": feature}
    y, mean, variance = batch_norm(x, scale, offset, feature)
    assert_gives(lambda *args: nn.batch_norm_training(*args, **options), (x, scale, offset), y, mean, variance)
    assert_gives(lambda *args: nn.batch_norm_inference(*args, **options), (x, scale, offset, mean, variance), y)


def test_the_batch_norm_gradient_agrees_with_finite_differences():
    x, grad = normal(3, 2, 4, dtype=float), normal(3, 2, 4, seed=1, dtype=float)
    inputs = [x, normal(2, seed=2, dtype=float), normal(2, seed=3, dtype=float)]

    def slope(which, at):
        nudge = np.zeros_like(inputs[which])
        nudge[at] = 1e-6
        moved = ([each + sign * nudge if n == which else each for n, each in enumerate(inputs)] for sign in (1, -1))
        above, below = ((batch_norm(*args, 1)[0] * grad).sum() for args in moved)
        return (above - below) / 2e-6

    wanted = [np.reshape([slope(n, at) for at in np.ndindex(each.shape)], each.shape) for n, each in enumerate(inputs)]
    args = (x, inputs[1], *batch_norm(*inputs, 1)[1:], grad)
    assert_gives(lambda *args: nn.batch_norm_grad(*args, epsilon=1e-3), args, *wanted, tolerance=1e-7)


def test_batch_norm_survives_a_large_mean():
    x = normal(500_000, 2) + 1000
    _, _, variance = pl.jit(nn.batch_norm_training)(x, np.ones(2, np.float32), np.zeros(2, np.float32))
    assert ulp_error(variance, x.var(0, np.float64)).max() <= 4


@pytest.mark.parametrize("dtype", [np.float16, DTYPES["bf16"]])
def test_narrow_floats_round_once(dtype):
    x = (normal(4, 300) * 200).astype(dtype)
    wide = x.astype(np.float64)
    got = pl.jit(nn.layer_norm)(x)
    assert got.dtype == dtype
    assert ulp_error(got, (wide - wide.mean(1, keepdims=True)) / wide.std(1, keepdims=True)).max() < 0.6


def test_layer_and_rms_norm():
    x, scale, offset = normal(2, 3, 5), normal(3, 5, seed=1), normal(5, seed=2)
    centred = x - x.mean((1, 2), keepdims=True)
    unit = centred / np.sqrt(x.var((1, 2), keepdims=True) + 1e-5)
    assert_gives(lambda *args: nn.layer_norm(*args, axes=(1, -1)), (x, scale, offset), unit * scale + offset)
    assert_gives(lambda x, offset: nn.layer_norm(x, offset=offset, axes=(1, 2)), (x, offset), unit + offset)
    assert_gives(nn.rms_norm, (x, scale), x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5) * scale)


def test_activations():
    x = np.float32([-1e4, -80, -5, -0.5, 0, 2, 95, 1e4])
    wide = x.astype(np.float64)
    for function, want in [
        (nn.softplus, np.logaddexp(0, wide)),
        (nn.sigmoid, np.exp(-np.logaddexp(0, -wide))),
        (nn.relu, np.maximum(wide, 0)),
        (nn.log_softmax, wide - 1e4),
        (lambda x: nn.softmax(x[1:6]), np.exp(wide[1:6]) / np.exp(wide[1:6]).sum()),
    ]:
        assert ulp_error(pl.jit(function)(x), want).max() <= 8
    assert_gives(nn.gelu, [x], [each * math.erfc(-each / 2**0.5) / 2 for each in wide])
    rough = wide * (1 + np.tanh(math.sqrt(2 / math.pi) * (wide + 0.044715 * wide**3))) / 2
    assert_gives(lambda x: nn.gelu(x, approximate=True), [x], rough)


def pool(x, kernel, strides, pads, dilations, counts):
    """The maximum, its flat index, the mean of the real elements, and the mean with the pads."""
    results = np.zeros((4, *x.shape[:2], *counts))
    for at in np.ndindex(results.shape[1:]):
        axes = zip(at[2:], kernel, strides, pads, dilations, strict=True)
        taps = list(itertools.product(*[[p * s - low + d * n for n in range(k)] for p, k, s, (low, _), d in axes]))
        real = [(*at[:2], *tap) for tap in taps if all(0 <= n < size for n, size in zip(tap, x.shape[2:], strict=True))]
        ends = [size + high for size, (_, high) in zip(x.shape[2:], pads, strict=True)]
        padded = sum(all(np.less(tap, ends)) for tap in taps)
        best, total = max(real, key=x.__getitem__), sum(map(x.__getitem__, real))
        results[(..., *at)] = x[best], np.ravel_multi_index(best, x.shape), total / len(real), total / padded
    return results


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize(
    ("image", "kernel", "strides", "pads", "dilations", "ceil_mode", "counts"),
    [
        ((5, 6), (3, 2), (2, 1), ((1, 1), (0, 1)), (1, 2), False, (3, 5)),
        ((6,), (3,), (2,), ((1, 1),), (1,), True, (4,)),
        ((5,), (2,), (3,), ((1, 1),), (1,), True, (2,)),
        ((3, 4, 2), (2, 2, 1), (1, 3, 1), ((0, 0),) * 3, (1, 1, 1), True, (2, 2, 2)),
    ],
)
def test_pools(image, kernel, strides, pads, dilations, ceil_mode, counts, layout):
    x = np.rint(normal(2, 3, *image) * 2) - 5  # with ties, and below the value of a pad
    options = {"strides": strides, "pads": pads, "dilations": dilations, "ceil_mode": ceil_mode, "layout": layout}

    def pools(x):
        means = (nn.avg_pool(x, kernel, count_pads=counted, **options) for counted in (False, True))
        return nn.max_pool(x, kernel, **options), *nn.max_pool_with_argmax(x, kernel, **options), *means

    wanted = pool(x, kernel, strides, pads, dilations, counts)
    x, *wanted = (np.moveaxis(each, 1, -1) if layout == "NHWC" else each for each in (x, wanted[0], *wanted))
    assert_gives(pools, [x], *wanted)


def test_pools_and_top_k_keep_a_scale_and_an_offset():
    def quantised(x):
        q = nn.quantize(x, scale=0.5, offset=-20)
        results = nn.max_pool(q, 2, pads=1), nn.avg_pool(q, 2, pads=1, count_pads=True), nn.top_k(q, 2)[0]
        assert all(each.type.quant == (0.5, -20) for each in results)
        return tuple(map(nn.dequantize, results))

    largest, mean, top = pl.jit(quantised)(np.float32([[[-30, -4, -11]]]))
    assert (largest.tolist(), mean.tolist()) == ([[[-30, -4, -4, -11]]], [[[-15, -17, -7.5, -5.5]]])
    assert top.tolist() == [[[-4, -11]]]


def conv(x, w, strides, pads, dilations, groups):
    x = np.pad(x.astype(np.float64), ((0, 0), (0, 0), *pads))
    spans = [(size - 1) * dilation + 1 for size, dilation in zip(w.shape[2:], dilations, strict=True)]
    counts = [(size - span) // stride + 1 for size, span, stride in zip(x.shape[2:], spans, strides, strict=True)]
    y = np.zeros((len(x), len(w), *counts))
    for n, o, *at in np.ndindex(y.shape):
        window = [slice(p * s, p * s + span, d) for p, s, span, d in zip(at, strides, spans, dilations, strict=True)]
        y[n, o, *at] = (np.split(x[n], groups)[o // (len(w) // groups)][:, *window] * w[o]).sum()
    return y


@pytest.mark.parametrize(
    ("image", "filters", "strides", "pads", "dilations", "groups"),
    [
        ((2, 3, 9), (4, 3, 3), (3,), ((2, 1),), (2,), 1),
        ((1, 4, 5, 7), (6, 2, 3, 2), (2, 1), ((1, 1), (0, 2)), (1, 2), 2),
        ((1, 2, 3, 4, 3), (2, 1, 2, 1, 2), (1, 3, 2), ((0, 0),) * 3, (1, 1, 1), 2),
    ],
)
def test_conv_and_its_transpose(image, filters, strides, pads, dilations, groups):
    x, w, bias = normal(*image), normal(*filters, seed=1), normal(filters[0], seed=2)
    options = {"strides": strides, "dilations": dilations, "groups": groups}
    y = conv(x, w, strides, pads, dilations, groups)
    assert_gives(
        lambda *args: nn.conv(*args, pads=pads, **options), (x, w, bias), y + bias.reshape(-1, *[1] * len(pads))
    )

    # The transpose is the adjoint. The end of an image that no window reaches comes back through a smaller crop.
    axes = zip(image[2:], y.shape[2:], filters[2:], strides, dilations, pads, strict=True)
    crops = [(low, (count - 1) * s + (k - 1) * d + 1 - low - size) for size, count, k, s, d, (low, _) in axes]
    grad = normal(*y.shape, seed=3)
    units = np.eye(x.size).reshape(-1, *image)
    want = np.reshape([(nn.conv(unit, w, pads=pads, **options) * grad).sum() for unit in units], image)
    assert_gives(lambda *args: nn.conv_transpose(*args, pads=crops, **options), (grad, w), want)


@pytest.mark.parametrize(("taps", "stride", "dilation"), [*itertools.product((1, 3, 4, 19), (1, 2, 4), (1, 2, 3))])
def test_an_infinity_reaches_only_its_own_outputs_of_conv_transpose(taps, stride, dilation):
    x, w = np.float32([1, 2, np.inf, 3, 4, 5]), np.arange(1, 1 + taps, dtype=np.float32)
    want = np.zeros(5 * stride + (taps - 1) * dilation + 1, np.float32)
    for at, tap in np.ndindex(len(x), taps):
        want[at * stride + tap * dilation] += x[at] * w[tap]
    got = nn.conv_transpose(x[None, None], w[None, None], strides=stride, dilations=dilation)
    np.testing.assert_array_equal(got[0, 0], want)


def test_conv_transpose_rounds_a_float16_sum_once():
    x, w = np.float16([[[300, -300]]]), np.float16([[[300, 0, 300]]])
    np.testing.assert_array_equal(nn.conv_transpose(x, w, strides=2, pads=1), np.float16([[[0, 0, 0]]]), strict=True)


@pytest.mark.parametrize(("options", "before", "after"), [({"half_window": 1}, 1, 1), ({"size": 4}, 1, 2)])
def test_lrn(options, before, after):
    x = normal(2, 3, 5)
    sums = [(x[..., max(c - before, 0) : c + after + 1] ** 2).sum(-1) for c in range(5)]
    scale = 2 + 0.5 / (before + 1 + after) * np.stack(sums, -1)
    options = {"alpha": 0.5, "k": 2, "axis": -1, **options}
    assert_gives(lambda x: (nn.lrn(x, **options), nn.lrn_scale(x, **options)), [x], x / scale**0.75, scale)


def test_top_k_and_argmax_prefer_the_first_of_equals():
    x = np.float32([[2, 5, 1, 5, 2], [0, 0, 0, 0, 0]])
    assert_gives(lambda x: nn.top_k(x, 3), [x], [[5, 5, 2], [0, 0, 0]], [[1, 3, 0], [0, 1, 2]])
    assert_gives(lambda x: nn.top_k(x.T, 2, axis=0, largest=False), [x], [[1, 0], [2, 0]], [[2, 0], [0, 1]])
    assert same_bits(nn.argmax(x, 1, keepdims=True, index_dtype=np.int32), np.int32([[1], [0]]))


def test_cross_entropy():
    p = np.float64([[0.5, 0.25, 0.25], [0.1, 0.2, 0.7]])
    assert_gives(nn.cross_entropy, (p, np.int32([1, 2])), [-math.log(0.25 * 0.7)])
    assert nn.cross_entropy(p, [[0], [0]]).dtype == np.float32
    for run, label in itertools.product((nn.cross_entropy, pl.jit(nn.cross_entropy)), (-1, 3)):
        with pytest.raises(IndexError):
            run(p, np.array([0, label]))


def test_composites_survive_the_text_form():
    def model(x):
        pooled = nn.avg_pool(nn.quantize(x, scale=0.1, dtype=np.int16), 2, pads=((0, 1),), ceil_mode=True)
        return nn.dequantize(pooled), *nn.top_k(nn.lrn(x), 2), nn.random_normal(3, np.float16, seed=1)

    x = normal(1, 2, 5)
    module = pl.trace(model, x)
    assert all(map(same_bits, pl.evaluate(pl.parse(str(module)), x), pl.evaluate(module, x)))


def test_shapes():
    assert_gives(lambda x: (nn.shape(x), nn.size(x), nn.rank(x)), [normal(2, 3)], [2, 3], 6, 2)


def test_a_seed_repeats_its_draws_and_no_seed_does_not():
    def draws():
        return nn.random_uniform(1000, seed=7), nn.random_uniform(1000), nn.random_uniform(1000)

    compiled = pl.jit(draws)
    first, second = compiled(), compiled()
    assert same_bits(first[0], second[0])
    assert same_bits(first[0], draws()[0])
    assert len({each.tobytes() for each in (*first, *second[1:], nn.random_uniform(1000, seed=8))}) == 6


def test_draws_have_their_distributions():
    even = nn.random_uniform((200, 200), np.float16, low=2, high=4, seed=0).astype(np.float64)
    assert 2 <= even.min() < even.max() < 4
    assert np.histogram(even, 4, (2, 4))[0] == pytest.approx(10_000, rel=0.04)
    bell = nn.random_normal(40_000, np.float64, mean=5, std=2, seed=0)
    assert (bell.mean(), bell.std(), (abs(bell - 5) < 2).mean()) == pytest.approx((5, 2, 0.6827), rel=0.02)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_uniform_draws_fill_a_range_whose_width_overflows(dtype):
    end = float(np.finfo(dtype).max)
    drawn = nn.random_uniform(4000, dtype, low=-end, high=end, seed=1).astype(float) / end
    assert np.abs(np.histogram(drawn, 4, (-1, 1))[0] - 1000).max() < 120


def test_a_weight_lasts_from_call_to_call():
    total = nn.Weight(np.zeros(2), "total")

    def add(x):
        before = total.read()
        total.write(before + x)
        return before, total.read()

    compiled = pl.jit(add)
    for run in (compiled, add):
        run(np.ones(2))
        assert np.array(run(np.array([1.0, 2.0]))).tolist() == [[1, 1], [2, 3]]
    assert compiled.weights["total"].tolist() == [2, 3]


IMAGE = np.ones((1, 2, 4, 4), np.float32)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nn.top_k(IMAGE, 5), "k is 5, but axis 3 has 4"),
        (lambda: nn.top_k(IMAGE, 1, index_dtype=np.int8), "int32 or int64"),
        (lambda: nn.softmax(IMAGE, -5), "no axis -5"),
        (lambda: nn.softmax(IMAGE.astype(int)), "real floats"),
        (lambda: nn.softmax(IMAGE, (3, -1)), "one twice"),
        (lambda: nn.lrn(IMAGE, -1), "at least one channel"),
        (lambda: nn.conv_transpose(IMAGE[:, :1], IMAGE, pads=9), "crop more than all"),
        (lambda: nn.argmax(IMAGE[:0], 0), "empty"),
        (lambda: nn.max_pool(IMAGE, 5), "a window of 5 does not fit"),
        (lambda: nn.max_pool(IMAGE, 2, strides=0), "strides must be at least 1"),
        (lambda: nn.max_pool(IMAGE, 2.5), "kernel must be an int"),
        (lambda: nn.avg_pool(IMAGE, 2, pads=(1, 1, 1, 1)), "for each of 2 axes"),
        (lambda: nn.avg_pool(IMAGE, 2, layout="CHWN"), "NCHW or NHWC"),
        (lambda: nn.conv(IMAGE, IMAGE[:, :1]), "do not match 2 channels"),
        (lambda: nn.batch_norm_training(IMAGE, np.ones(3), np.ones(2)), "the 2 elements of axis 1"),
        (lambda: nn.cross_entropy(IMAGE[0, 0], [1, 2]), "each of the 4 examples"),
        (lambda: nn.random_uniform(3, low=1, high=0), "no range"),
        (lambda: nn.random_uniform(3, np.float16, high=1e6), "float16 has no range"),
        (lambda: nn.conv(np.ones((1, 1, 2), int), np.ones((1, 1, 1), int), np.array([0.5])), "a bias of float64"),
        (lambda: nn.Weight(np.zeros(2), "w").write(np.zeros(3)), "cannot hold"),
        (lambda: pl.trace(lambda: nn.Weight(0, "w").read() + nn.Weight(1, "w").read()), "both named w"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(pl.Error, match=message):
        call()
