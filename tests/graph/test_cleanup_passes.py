"""dead-code, common-subexpressions, materialize-shapes, expand-composites and contract-fma."""

import numpy as np
import pytest
from graph_checks import assert_declines, assert_leaves_alone, assert_rewrites, ops_of, run

import passlab as pl

X = "%x = parameter : f32[8];"
ABC = "%a = parameter : f32[8]; %b = parameter : f32[8]; %c = parameter : f32[8];"


def test_a_dead_chain_goes_in_one_rewrite():
    outcome = assert_rewrites("dead-code", X + "%a = exp(%x); %b = sin(%a); return %x", X + "return %x")
    assert len(outcome.rewrites) == 1


def test_dead_code_inside_a_branch_frees_what_it_captured():
    text = X + "%p = parameter : bool[]; {} %r = cond(%p) {{; {} yield %x; }} {{; yield %x; }}; return %r"
    assert_rewrites("dead-code", text.format("%e = exp(%x);", "%d = sin(%e);"), text.format("", ""))


def test_effects_and_kept_values_are_not_dead():
    assert_declines("dead-code", "weight w = f32[8](0.0);" + X + 'write_weight(%x, name="w"); return %x', "side effect")
    assert_declines("dead-code", X + "%a = exp(%x); keep %a; return %x", "keep=")


def test_common_subexpressions_merge_down_a_chain_and_across_commuted_operands():
    assert_rewrites(
        "common-subexpressions",
        X + "%a = exp(%x); %b = exp(%x); %c = add(%a, %x); %d = add(%x, %b); %e = divide(%c, %d); return %e",
        X + "%a = exp(%x); %c = add(%a, %x); %e = divide(%c, %c); return %e",
    )


@pytest.mark.parametrize(
    "pair",
    [
        "%a = constant(0.0) : f32[8]; %b = constant(-0.0) : f32[8]",
        "%a = constant(1) : i32[8]; %b = constant(1.0) : f32[8]",
        "%a = constant([1.0, 2.0]) : f32[2]; %b = constant([1.0, 3.0]) : f32[2]",
        "%e = exp(%x); %a = subtract(%x, %e); %b = subtract(%e, %x)",
        "%z = constant(0.0) : f32[]; %e = exp(%x); %a = maximum(%x, %e); %b = maximum(%e, %x)",
        "%a = rms_norm(%x, %x, axes=(0,), epsilon=0.0); %b = rms_norm(%x, %x, axes=(0,), epsilon=-0.0)",
    ],
)
def test_lookalikes_are_not_merged(pair):
    assert_leaves_alone("common-subexpressions", f"{X} {pair}; return %a, %b")


def test_two_draws_or_reads_are_not_merged():
    assert_declines("common-subexpressions", "%a = seed(); %b = seed(); return %a, %b", "another result")
    reads = '%a = read_weight(name="w") : f32[8]; write_weight(%x, name="w"); %b = read_weight(name="w") : f32[8]'
    assert_declines("common-subexpressions", f"weight w = f32[8](0.0); {X} {reads}; return %a, %b", "another result")


def test_a_branch_reuses_outer_values_but_lends_none():
    text = (
        X
        + """%p = parameter : bool[]; %e = exp(%x)
        %r = cond(%p) {{; {}; yield %s; }} {{
            %t = cond(%p) {{; %u = sin(%e); yield %u; }} {{; yield %x; }}; yield %t; }}
        %v = sin(%e); return %r, %v"""
    )
    assert_rewrites("common-subexpressions", text.format("%f = exp(%x); %s = sin(%f)"), text.format("%s = sin(%e)"))


def test_shapes_become_constants_and_their_operand_goes():
    assert_rewrites(
        "materialize-shapes",
        "%x = parameter : f32[4,8]; %e = exp(%x); %a = shape_of(%e); %b = size_of(%e); %c = rank_of(%e);"
        "return %a, %b, %c",
        "%x = parameter : f32[4,8]; %a = constant([4, 8]) : i64[2]; %b = constant(32) : i64[];"
        "%c = constant(2) : i64[]; return %a, %b, %c",
    )


def test_a_kept_shape_stays():
    assert_declines("materialize-shapes", X + "%a = shape_of(%x); keep %a; return %a", "keep=")


def test_composites_expand_even_if_kept():
    assert_rewrites(
        "expand-composites",
        X + "%y = square(%x); keep %y; return %y",
        X + "%y = multiply(%x, %x); keep %y; return %y",
    )


def test_nested_composites_expand_all_the_way_and_keep_their_line():
    module = pl.trace(lambda x: pl.nn.layer_norm(x), np.ones((2, 8), np.float32))
    after = run("expand-composites", module).after
    assert not {"layer_norm", "moments"} & set(ops_of(after))
    assert {node.location for node in after.nodes[1:]} == {module.nodes[-1].location}


@pytest.mark.parametrize(
    ("total", "fused"),
    [
        ("add(%p, %c)", "%s = fma(%a, %b, %c)"),
        ("add(%c, %p)", "%s = fma(%a, %b, %c)"),
        ("subtract(%p, %c)", "%n = negative(%c); %s = fma(%a, %b, %n)"),
        ("subtract(%c, %p)", "%n = negative(%a); %s = fma(%n, %b, %c)"),
    ],
)
def test_a_product_is_contracted(total, fused):
    assert_rewrites(
        "contract-fma", f"{ABC} %p = multiply(%a, %b); %s = {total}; return %s", f"{ABC} {fused}; return %s"
    )


@pytest.mark.parametrize(
    ("rest", "reason"),
    [
        ("%s = add(%p, %c); return %s, %p", "another use"),
        ("%s = add(%p, %c); keep %p; return %s", "another use"),
        ("%q = multiply(%c, %c); %s = subtract(%p, %q); return %s", "both terms"),
        ("%q = multiply(%c, %c); %n = negative(%q); %s = add(%p, %n); return %s", "both terms"),
    ],
)
def test_contraction_declines(rest, reason):
    assert_declines("contract-fma", f"{ABC} %p = multiply(%a, %b); {rest}", reason)


def test_integers_are_not_contracted():
    assert_leaves_alone("contract-fma", "%a = parameter : i32[8]; %p = multiply(%a, %a); %s = add(%p, %a); return %s")
