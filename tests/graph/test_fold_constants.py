import numpy as np
import pytest
from graph_checks import assert_declines, assert_leaves_alone, assert_rewrites, module_of, ops_of, run

import passlab as pl
from passlab.core.numerics import same_bits

FOLD = "fold-constants"


@pytest.mark.parametrize("dtype", ["i8", "u16", "i64", "f16", "bf16", "f32", "f64", "c64", "c128"])
def test_a_chain_folds_in_every_dtype(dtype):
    assert_rewrites(
        FOLD,
        f"%a = constant([2, 3]) : {dtype}[2]; %b = multiply(%a, %a); %c = add(%b, %a); return %c",
        f"%c = constant([6, 12]) : {dtype}[2]; return %c",
    )


def test_quantised_constants_fold_and_keep_their_scale():
    assert_rewrites(
        FOLD,
        "%a = constant([1.0, 200.0]) : f32[2]; %q = quantize(%a, scale=0.5, offset=3); %r = reshape(%q, shape=(2, 1));"
        "return %r",
        "%r = constant([[5], [127]]) : i8<0.5, 3>[2,1]; return %r",
    )


def test_several_results_fold_together():
    assert_rewrites(
        FOLD,
        "%a = constant([1.0, 3.0]) : f32[2]; %m, %v = moments(%a, axes=(0,)); return %m, %v",
        "%m = constant(2.0) : f32[]; %v = constant(1.0) : f32[]; return %m, %v",
    )


def test_a_splat_stays_one_element_at_any_size():
    (node,) = run(
        FOLD,
        "%a = constant(3.0) : f32[]; %b = broadcast(%a, shape=(1000000, 1000000)); %c = multiply(%b, %b);"
        "%d = reshape(%c, shape=(1000000000000,)); return %d",
    ).after.nodes
    assert node.attrs["value"].scalar == 9


def test_work_on_a_broadcast_is_done_before_it():
    assert_rewrites(
        FOLD,
        "%a = constant([1.0, 2.0]) : f32[2]; %b = broadcast(%a, shape=(500, 2)); %c = add(%b, %b); return %c",
        "%a = constant([2.0, 4.0]) : f32[2]; %c = broadcast(%a, shape=(500, 2)); return %c",
    )


def test_an_iota_folds_into_its_user():
    assert_rewrites(
        FOLD,
        "%a = iota(shape=(3,), axis=0, dtype=i32); %b = multiply(%a, %a); return %b",
        "%b = constant([0, 1, 4]) : i32[3]; return %b",
    )


def test_large_weights_become_a_recipe():
    weights = np.random.default_rng(0).standard_normal((600, 600), np.float32)
    row = weights[0]
    module = pl.trace(lambda: (pl.constant(weights) * pl.constant(row)).T)
    (node,) = pl.pipeline(["dead-code", FOLD]).run(module).nodes
    assert node.attrs["value"].recipe.op == "transpose"
    assert same_bits(node.result.constant, (weights * weights[0]).T)


def test_the_size_limit_is_an_option():
    text = "%a = constant([1.0, 2.0]) : f32[2]; %b = pad(%a, %z, low=(98,), high=(0,), interior=(0,)); return %b"
    text = "%z = constant(0.0) : f32[];" + text
    assert_declines(FOLD, text, "400 bytes, and the limit is 399", max_bytes=399)
    assert ops_of(run(FOLD, text, max_bytes=400).after) == ["constant"]
    with pytest.raises(pl.Error, match="max_bytes"):
        pl.pipeline("cpu").configure(FOLD, max_bytes=-1)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("%r = seed(fixed=7)", "random"),
        ('%r = read_weight(name="w") : f32[2]', "mutable weight"),
        ('write_weight(%c, name="w"); %r = constant(0) : i8[]', "side effect"),
        ("%r = broadcast(%c, shape=(9, 2))", "stores less"),
        ("%i = constant(2) : i64[]; %r = gather(%c, %i)", "would raise"),
        ("%r = negative(%c); keep %r", "keep="),
        ("%z = constant(1.0) : f32[]; %b = constant(1.0) : f32[99999999999];"
         "%r = reduce(%b, %z, axes=(0,), combiner=add)", "the limit"),
        ("%t = constant(True) : bool[]; %r = while(%c) {; %a = parameter : f32[2]; yield %t; } {;"
         "%b = parameter : f32[2]; yield %b; }", "never end"),
    ],
)  # fmt: skip
def test_declines(text, reason):
    assert_declines(FOLD, f"weight w = f32[2](0.0); %c = constant([1.0, 2.0]) : f32[2]; {text}; return %r", reason)


LIVE = np.ones(3)


def test_live_arrays_and_callbacks_are_not_folded():
    assert_declines(FOLD, pl.trace(lambda x: x + LIVE, np.ones(3)), "may change between calls")
    assert_declines(FOLD, pl.trace(lambda: pl.callback(np.negative, pl.constant(LIVE))), "side effect")


def test_an_input_is_not_folded():
    assert_leaves_alone(FOLD, "%x = parameter : f32[]; %y = exp(%x); return %y")


def test_a_seeded_draw_is_not_folded_even_once_expanded():
    module = pl.trace(lambda: pl.nn.random_uniform(4, seed=1))
    assert "seed" in ops_of(pl.pipeline([FOLD, "expand-composites", FOLD]).run(module))


BRANCHES = "%r = cond(%p) {{; {}; yield %a; }} {{; %b = constant(0.0) : f32[]; yield %b; }}; return %r"
NEGATION = "%c = constant(2.0) : f32[]; %a = negative(%c)"


def test_work_in_a_branch_is_folded_there():
    start = "%p = parameter : bool[];"
    assert_rewrites(FOLD, start + BRANCHES.format(NEGATION), start + BRANCHES.format("%a = constant(-2.0) : f32[]"))


def test_a_known_condition_picks_its_branch():
    before = "%p = constant(True) : bool[];" + BRANCHES.format(NEGATION)
    assert_rewrites(FOLD, before, "%a = constant(-2.0) : f32[]; return %a")


def test_elementary_functions_fold_approximately():
    outcome = run(FOLD, "%a = constant(1.0) : f32[]; %b = sqrt(%a); %c = exp(%b); return %c")
    assert [each.kind for each in outcome.rewrites] == ["exact", "approximate"]


@pytest.mark.parametrize(("flush", "want"), [(False, 1e-10), (True, 0)])
def test_folding_uses_the_run_times_floating_point_mode(flush, want):
    module = module_of(
        "%t = constant(1e-20) : f32[]; %h = constant(1e30) : f32[]; %a = multiply(%t, %t); %b = multiply(%a, %h);"
        "return %b"
    )
    folded = pl.compile(module, flush_denormals=flush)()
    unfolded = pl.compile(module, flush_denormals=flush, pipeline=pl.pipeline("cpu").without(FOLD))()
    assert same_bits(folded, unfolded)
    assert folded == pytest.approx(want, rel=1e-4, abs=0)


@pytest.mark.parametrize("size", [1, 3, 67])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_multiply_by_one_flushes_in_native_code_too(size, dtype):
    x = np.full(size, np.finfo(dtype).smallest_subnormal)
    assert not pl.jit(lambda x: x * 1, flush_denormals=True)(x).any()


@pytest.mark.parametrize("type", ["f16", "bf16", "c64", "c128", "u16<0.5, 3>", "i32<0.5, 3>"])
def test_a_folded_splat_of_any_type_is_an_output_of_native_code(type):
    module = module_of(f"%a = constant(2) : {type}[4]; %b = broadcast(%a, shape=(3, 4)); return %b")
    assert pl.compile(module)().tolist() == [[2] * 4] * 3
