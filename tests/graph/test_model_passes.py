"""expand-batch-norm, fold-into-weights and sink-transposes."""

import math

import numpy as np
import pytest
from graph_checks import assert_declines, assert_leaves_alone, assert_rewrites, assert_same_numbers, ops_of, run

import passlab as pl

WEIGHTS = "fold-into-weights"
FEATURES = "; ".join(f"%{name} = parameter : f32[3]" for name in "somv")


def test_batch_norm_expands():
    start = f"%x = parameter : f32[5,3]; {FEATURES};"
    assert_rewrites(
        "expand-batch-norm",
        start + "%y = batch_norm_inference(%x, %s, %o, %m, %v, epsilon=0.5, feature_index=1); return %y",
        start
        + """%mb = broadcast(%m, shape=(5, 3)); %c = subtract(%x, %mb)
        %e = constant(0.5) : f32[3]; %ve = add(%v, %e); %r = sqrt(%ve); %f = divide(%s, %r)
        %fb = broadcast(%f, shape=(5, 3)); %p = multiply(%c, %fb)
        %ob = broadcast(%o, shape=(5, 3)); %y = add(%p, %ob); return %y""",
    )


def test_training_and_its_gradient_expand_and_other_composites_stay():
    def step(x, scale):
        y, mean, variance = pl.nn.batch_norm_training(x, scale, scale)
        return pl.nn.batch_norm_grad(x, scale, mean, variance, pl.nn.softplus(y))

    outcome = run("expand-batch-norm", pl.trace(step, np.ones((4, 3, 5), np.float32), np.ones(3, np.float32)))
    assert not any("batch_norm" in op for op in ops_of(outcome.after))
    assert "softplus" in ops_of(outcome.after)
    assert_same_numbers(outcome.before, outcome.after, exact=True)


def test_a_kept_batch_norm_waits_for_the_required_pass():
    call = "batch_norm_inference(%x, %s, %o, %m, %v, epsilon=0.5, feature_index=1)"
    assert_declines(
        "expand-batch-norm", f"%x = parameter : f32[5,3]; {FEATURES}; %y = {call}; keep %y; return %y", "keep="
    )


CONV = "conv(%x, %w, strides=(1,), pads=((0, 0),), dilations=(1,))"
IMAGE = "%x = parameter : f32[1,2,2]; %q = parameter : f32[2];"


def normalised(variance="constant([3.75, 0.0]) : f32[2]", feature=1, outputs="%y"):
    return f"""{IMAGE} %w = constant([[[1.0], [2.0]], [[3.0], [4.0]]]) : f32[2,2,1]; %c = {CONV}
        %s = constant([3.0, -1.0]) : f32[2]; %o = constant([1.0, 2.0]) : f32[2]; %m = constant([4.0, -2.0]) : f32[2]
        %v = {variance}
        %y = batch_norm_inference(%c, %s, %o, %m, %v, epsilon=0.25, feature_index={feature}); return {outputs}"""


def test_batch_norm_folds_into_a_convolution():
    assert_rewrites(
        "fold-constants",
        run(WEIGHTS, normalised()).after,
        f"""{IMAGE} %w = constant([[[1.5], [3.0]], [[-6.0], [-8.0]]]) : f32[2,2,1]; %c = {CONV}
        %b = constant([[-5.0], [-2.0]]) : f32[2,1]; %bb = broadcast(%b, shape=(1, 2, 2))
        %y = add(%c, %bb); return %y""",
    )


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (normalised(outputs="%y, %c"), "another use"),
        (normalised(feature=2), "features are not those of the conv"),
        (normalised(variance="absolute(%q)"), "not all constant"),
        (normalised(variance="constant([-0.25, 1.0]) : f32[2]"), "not be finite"),
        (normalised(variance="constant([1e30, 1.0]) : f32[2]"), "so large or small"),
        (normalised().replace("f32", "f16"), "rounded again"),
    ],
)
def test_folding_into_weights_declines(text, reason):
    assert_declines(WEIGHTS, text, reason)


NUMBERS = np.random.default_rng(0).uniform(0.5, 2, (8, 32)).astype(np.float32)


def frozen(*shape, seed=0):
    return pl.constant(NUMBERS[seed, : math.prod(shape)].reshape(shape))


def chain_after_conv(x):
    w = frozen(4, 2, 2, 2)
    y = pl.nn.conv(x, w, frozen(4, seed=1), groups=2, pads=1)
    y = pl.nn.batch_norm_inference(y, *(frozen(4, seed=seed) for seed in range(2, 6)))
    return frozen(4, 1, 1, seed=6) * y - frozen(4, 1, 1, seed=7), pl.nn.conv(-x, w, groups=2)


@pytest.mark.parametrize(
    ("function", "work"),
    [
        (chain_after_conv, ["conv", "add", "negative", "conv"]),
        (lambda x: ((x @ frozen(4, 3) + frozen(3)) * 0.125 + frozen(3, seed=1)) * frozen(3), ["matmul", "add"]),
        (lambda x: (x @ frozen(4, 4)) * frozen(4, 1), ["matmul", "multiply"]),
        (lambda x: (x @ x) * frozen(4), ["matmul", "multiply"]),
        (lambda x: frozen(4) - (x @ frozen(4, 4) + frozen(4)), ["matmul", "add", "subtract"]),
    ],
)
def test_scales_and_biases_fold_only_where_they_can(function, work):
    module = pl.trace(function, np.ones((2, 4, 4, 4), np.float32))
    after = pl.pipeline(["dead-code", "fold-constants", WEIGHTS, "fold-constants"]).run(module)
    assert [op for op in ops_of(after) if op not in ("constant", "broadcast", "reshape")] == work
    assert_same_numbers(module, after, exact=False)


PICTURE = "%x = parameter : f32[2,3,4]; %b = parameter : f32[3];"
LAST = "%t = transpose(%x, permutation=(2, 0, 1));"


def test_a_transpose_sinks_to_its_inverse():
    assert_rewrites(
        "sink-transposes",
        f"""{PICTURE} {LAST} %bb = broadcast(%b, shape=(4, 2, 3)); %a = add(%t, %bb); %e = exp(%a)
        %y = transpose(%e, permutation=(1, 2, 0)); return %y""",
        f"""{PICTURE} %r = reshape(%b, shape=(1, 1, 3)); %u = transpose(%r, permutation=(1, 2, 0))
        %bb = broadcast(%u, shape=(2, 3, 4)); %a = add(%x, %bb); %e = exp(%a); return %e""",
    )


def test_a_reshape_sinks_to_the_next():
    assert_rewrites(
        "sink-transposes",
        f"""{PICTURE} %r = reshape(%x, shape=(24,)); %z = constant(0.0) : f32[24]; %m = maximum(%r, %z)
        %y = reshape(%m, shape=(2, 3, 4)); return %y""",
        f"{PICTURE} %z = constant(0.0) : f32[2,3,4]; %m = maximum(%x, %z); return %m",
    )


def test_a_transpose_with_no_partner_stays():
    assert_leaves_alone("sink-transposes", f"{PICTURE} {LAST} %e = exp(%t); return %e")


def test_a_transpose_does_not_sink_past_an_operand_in_another_order():
    assert_declines(
        "sink-transposes",
        """%x = parameter : f32[3,3]; %t = transpose(%x, permutation=(1, 0)); %a = subtract(%t, %x)
        %y = transpose(%a, permutation=(1, 0)); return %y""",
        "a transpose of its own",
    )


@pytest.mark.parametrize(
    ("input_size", "weight_size", "factors"),
    [(1e-20, 1e30, [1e9]), (1e30, 1e-36, [1e-9]), (1e-30, 1, [1e9] * 5), (1e30, 1, [1e-9] * 6)],
)
def test_weights_take_no_scale_that_they_cannot_hold(input_size, weight_size, factors):
    x, w = np.full((3, 8), input_size, np.float32), np.linspace(1, 2, 64, dtype=np.float32).reshape(8, 8) * weight_size

    def layer(x):
        y = x @ pl.constant(w)
        for factor in factors:
            y = y * factor
        return y

    np.testing.assert_allclose(pl.jit(layer)(x), layer(x), rtol=1e-5)


def test_a_bias_that_is_added_and_taken_away_still_rounds():
    x, w = np.full((3, 8), 0.3, np.float32), np.ones((8, 8), np.float32)
    assert (pl.jit(lambda x: x @ pl.constant(w) + 1.5 * 2**23 - 1.5 * 2**23)(x) == 2).all()
