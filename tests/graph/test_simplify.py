import numpy as np
import pytest
from graph_checks import assert_declines, assert_leaves_alone, assert_rewrites, canonical, ops_of, run

import passlab as pl
from passlab.core.numerics import ELEMENTARY_ULPS, ulp_error, widen
from passlab.passes.graph.simplify.strength import POWERS


def binary(call, number, dtype="f32", flags=""):
    """A module that gives `call` of the input %x and the splat %c."""
    return giving(f"%c = constant({number}) : {dtype}[8]; %y = {call}; return %y", dtype, flags)


def giving(result, dtype="f32", flags=""):
    return f"module main {flags}; %x = parameter : {dtype}[8]; {result}"


@pytest.mark.parametrize(
    ("call", "number", "dtype"),
    [
        ("multiply(%x, %c)", 1, "f32"),
        ("multiply(%c, %x)", 1, "f16"),
        ("divide(%x, %c)", 1, "f64"),
        ("power(%x, %c)", 1, "f32"),
        ("add(%c, %x)", -0.0, "f32"),
        ("subtract(%x, %c)", 0.0, "bf16"),
        ("add(%x, %c)", 0, "i32"),
        ("left_shift(%x, %c)", 0, "i8"),
        ("bitwise_and(%x, %c)", 255, "u8"),
        ("logical_or(%c, %x)", "False", "bool"),
        ("maximum(%x, %x); keep %c", 0, "f32"),
    ],
)
def test_neutral_operands_go(call, number, dtype):
    kept = f"%c = constant({number}) : {dtype}[8]; keep %c;" if "keep" in call else ""
    assert_rewrites("simplify", binary(call, number, dtype), giving(kept + "return %x", dtype))


@pytest.mark.parametrize("call", ["subtract(%c, %x)", "left_shift(%c, %x)"])
def test_a_zero_on_the_left_is_not_neutral(call):
    assert_leaves_alone("simplify", binary(call, 0, "i32"))


def test_an_integer_times_zero_is_zero():
    assert_rewrites(
        "simplify", binary("multiply(%x, %c)", 0, "i32"), giving("%y = constant(0) : i32[8]; return %y", "i32")
    )


@pytest.mark.parametrize(
    ("call", "number", "reason", "fast"),
    [
        ("add(%x, %c)", 0.0, "sign of a zero", "return %x"),
        ("subtract(%x, %c)", -0.0, "sign of a zero", "return %x"),
        ("multiply(%x, %c)", 0.0, "NaN", "%y = constant(0.0) : f32[8]; return %y"),
        ("subtract(%x, %x)", 0.0, "NaN", "%y = constant(0.0) : f32[8]; return %y"),
        ("divide(%x, %x)", 0.0, "NaN", "%y = constant(1.0) : f32[8]; return %y"),
    ],
)
def test_unsafe_float_identities_need_fast_math(call, number, reason, fast):
    assert_declines("simplify", binary(call, number), reason)
    after = pl.pipeline(["simplify", "dead-code"]).run(run("simplify", binary(call, number, flags="fast_math")).after)
    assert canonical(after) == canonical(giving(fast, flags="fast_math"))


def test_a_float_is_not_known_to_equal_itself():
    assert_leaves_alone("simplify", binary("equal(%x, %x)", 0, flags="fast_math"))


def test_a_complex_one_is_not_neutral():
    assert_declines("simplify", binary("multiply(%x, %c)", 1, "c64"), "infinite part")


def test_a_multiply_that_flushes_stays():
    assert_declines("simplify", binary("multiply(%x, %c)", 1, flags="flush_denormals"), "denormal")


def test_a_kept_value_stays():
    assert_declines("simplify", binary("multiply(%x, %c); keep %y", 1), "keep=")


def test_a_square_and_a_division_by_a_power_of_two_are_multiplies():
    assert_rewrites("simplify", binary("power(%x, %c)", 2), giving("%y = multiply(%x, %x); return %y"))
    assert_rewrites("simplify", binary("divide(%x, %c)", -4), binary("multiply(%x, %c)", -0.25))


@pytest.mark.parametrize("divisor", [41, 2.0**-140, 2.0**127, 0, "inf"])
def test_other_divisions_stay(divisor):
    assert_declines("simplify", binary("divide(%x, %c)", divisor), "exact quotient")


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("exponent", POWERS)
def test_small_powers_meet_the_bound_and_the_special_values(exponent, dtype):
    bits = np.random.default_rng(0).integers(0, 256, 20_000 * np.dtype(dtype).itemsize, np.uint8)
    x = np.concatenate([np.array([0.0, -0.0, np.inf, -np.inf, np.nan, -1, 1], dtype), bits.view(dtype)])
    after = run("simplify", pl.trace(lambda x: np.power(x, exponent), x)).after
    assert "power" not in ops_of(after)
    with np.errstate(all="ignore"):
        got, want = pl.evaluate(after, x), np.power(widen(x), np.full_like(widen(x), exponent))
    assert ulp_error(got, want).max() <= ELEMENTARY_ULPS
    assert (np.signbit(got) == np.signbit(want))[~np.isnan(want)].all()


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


@pytest.mark.parametrize(
    ("function", "divisions"),
    [
        (softmax, [(8, 1)]),
        (lambda x: x / np.sqrt((x * x).sum(1, keepdims=True) + 1e-5), [(8, 1)]),
        (lambda x: x / x.max(1, keepdims=True), [(8, 8)]),
        (lambda x: x / np.sqrt((x * x).sum(1, keepdims=True)), [(8, 8)]),
        # These sums can be denormal, and their reciprocals infinite.
        (lambda x: np.exp(x) / np.exp(x).sum(1, keepdims=True), [(8, 8)]),
        (lambda x: (e := np.exp(x - x.max(1))) / e.sum(1, keepdims=True), [(8, 8)]),
        (lambda x: (e := np.exp(x - x.max(0))) / e.sum(1, keepdims=True), [(8, 8)]),
    ],
)
def test_only_a_normalisation_multiplies_by_a_reciprocal(function, divisions):
    after = run("simplify", pl.trace(function, np.ones((8, 8), np.float32))).after
    assert [node.result.shape for node in after.nodes if node.op == "divide"] == divisions


CUBE = "%x = parameter : f32[4,4,4];"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("%a = negative(%x); %y = negative(%a)", None),
        ("%a = convert(%x, dtype=f64); %y = convert(%a, dtype=f32)", None),
        ("%a = reshape(%x, shape=(64,)); %y = reshape(%a, shape=(4, 4, 4))", None),
        ("%a = transpose(%x, permutation=(1, 2, 0)); %y = transpose(%a, permutation=(2, 0, 1))", None),
        ("%c = constant(False) : bool[4,4,4]; %a = exp(%x); %y = where(%c, %a, %x)", None),
        ("%e = constant([]) : f32[0,4,4]; %y = concatenate(%e, %x, axis=0)", None),
        ("%a = transpose(%x, permutation=(1, 0, 2)); %y = transpose(%a, permutation=(0, 2, 1))",
         "%y = transpose(%x, permutation=(1, 2, 0))"),
        ("%a = reshape(%x, shape=(1, 64)); %y = transpose(%a, permutation=(1, 0))", "%y = reshape(%x, shape=(64, 1))"),
        ("%a = broadcast(%x, shape=(2, 4, 4, 4)); %y = broadcast(%a, shape=(3, 2, 4, 4, 4))",
         "%y = broadcast(%x, shape=(3, 2, 4, 4, 4))"),
        ("%a = slice(%x, starts=(3, 1, 0), steps=(-1, 1, 2), shape=(4, 3, 2));"
         "%y = slice(%a, starts=(1, 2, 1), steps=(2, -1, 1), shape=(2, 2, 1))",
         "%y = slice(%x, starts=(2, 3, 2), steps=(-2, -1, 2), shape=(2, 2, 1))"),
        ("%e = exp(%x); %a = concatenate(%e, %x, axis=1);"
         "%y = slice(%a, starts=(0, 6, 0), steps=(1, -1, 1), shape=(4, 3, 4))",
         "%y = slice(%x, starts=(0, 2, 0), steps=(1, -1, 1), shape=(4, 3, 4))"),
        ("%i = constant(9) : i64[]; %y = dynamic_slice(%x, %i, %i, %i, shape=(1, 2, 4))",
         "%y = slice(%x, starts=(3, 2, 0), steps=(1, 1, 1), shape=(1, 2, 4))"),
        ("%i = constant(2) : i64[1]; %y = gather(%x, %i)",
         "%y = slice(%x, starts=(2, 0, 0), steps=(1, 1, 1), shape=(1, 4, 4))"),
        ("%a = broadcast(%x, shape=(9, 4, 4, 4)); %c = constant(3.0) : f32[9,4,4,4]; %y = add(%a, %c)",
         "%c = constant(3.0) : f32[4,4,4]; %a = add(%x, %c); %y = broadcast(%a, shape=(9, 4, 4, 4))"),
        ("%z = constant(0.0) : f32[]; %a = pad(%x, %z, low=(0, 0, 1), high=(0, 0, 2), interior=(0, 0, 0));"
         "%y = conv(%a, %x, strides=(1,), pads=((1, 0),), dilations=(1,))",
         "%y = conv(%x, %x, strides=(1,), pads=((2, 2),), dilations=(1,))"),
    ],
)  # fmt: skip
def test_movement_merges_and_cancels(before, after):
    assert_rewrites("simplify", f"{CUBE} {before}; return %y", CUBE + (f"{after}; return %y" if after else "return %x"))


@pytest.mark.parametrize(
    "text",
    [
        "%a = convert(%x, dtype=f16); %y = convert(%a, dtype=f32)",
        "%a = convert(%x, dtype=i32); %y = convert(%a, dtype=bool)",
        "%n = parameter : i16[4]; %a = convert(%n, dtype=f32); %y = convert(%a, dtype=i8)",
        "%n = parameter : i8[4]; %a = convert(%n, dtype=u16); %y = convert(%a, dtype=i64)",
        "%y = slice(%x, starts=(3, 0, 0), steps=(-1, 1, 1), shape=(4, 4, 4))",
        "%a = concatenate(%x, %x, axis=0); %y = slice(%a, starts=(3, 0, 0), steps=(1, 1, 1), shape=(2, 4, 4))",
        "%i = constant(4) : i64[]; %y = gather(%x, %i)",
        "%z = constant(1.0) : f32[]; %a = pad(%x, %z, low=(0, 0, 1), high=(0, 0, 2), interior=(0, 0, 0));"
        "%y = conv(%a, %x, strides=(1,), pads=((1, 0),), dilations=(1,))",
    ],
)
def test_what_only_looks_removable_stays(text):
    assert_leaves_alone("simplify", f"{CUBE} {text}; return %y")


def test_a_decline_is_reported_once_though_the_pass_repeats():
    text = giving("%c = constant(0.0) : f32[8]; %a = negative(%x); %b = negative(%a); %y = add(%b, %c); return %y")
    assert len(run("simplify", text).reasons) == 1
