"""What "wrong" means, at its borders: legal rewrites that look bad, and faults that look harmless."""

import itertools

import numpy as np
import pytest
from ill_conditioned import ill_conditioned_program
from planted_faults import X, Y, is_all

import passlab as pl
from passlab.core import ops

ILL = np.concatenate([X[0] * 1e6, Y[0], -X[0] * 1e6])  # its sum is a millionth of its terms


def verdict(given_pass, program, *inputs, edges=False, **options):
    recording = pl.debug(
        program, *inputs, pipeline=pl.pipeline("cpu").insert(given_pass, before="dead-code"), **options
    )
    checked = recording.check(edges=edges)
    assert recording.steps[0].changed
    assert all(each.verdict in ("same", "rounding") for each in checked if each is not checked.steps[0]), checked
    return checked.steps[0].verdict


def rule_for(op, function, **details):
    return pl.rule(op, **details)(lambda node: function(*node.operands))


def halves(x, init):
    return ops.reduce(x[:70], init, "add", [0]) + x[70:].sum()


def regroup(left, c):
    return left.producer.operands[0] + (left.producer.operands[1] + c) if left.producer.op == "add" else None


def by_reciprocal(a, b):
    return a * (1 / b)


def test_reordering_an_ill_conditioned_sum_is_rounding():
    assert verdict(rule_for("reduce", halves, kind="reassociating"), np.sum, ILL, edges=True) == "rounding"
    assert verdict(rule_for("add", regroup, kind="reassociating"), lambda a, b: a + -a + b, X * 1e6, Y) == "rounding"


def test_an_exact_rule_may_not_even_reorder():
    assert verdict(rule_for("reduce", halves, kind="exact"), np.sum, ILL) == "wrong"


def test_an_overflow_that_depends_on_the_order_of_a_sum_is_rounding():
    big = np.full(4, 3e38, np.float32)
    assert verdict(rule_for("add", regroup), lambda a, b, c: a + b + c, -big, big, big) == "rounding"
    assert verdict(rule_for("add", regroup), lambda a, b, c: a + b + c, big, big, -big) == "rounding"


def test_any_other_overflow_is_wrong():
    cancel = rule_for("divide", lambda a, b: a.producer.operands[0])
    assert verdict(cancel, lambda x: x * 4 / 4, X) == "same"
    assert verdict(cancel, lambda x: x * 4 / 4, X, edges=True) == "wrong"


@pytest.mark.parametrize(
    "follows",
    [
        np.floor,
        lambda q: q >= 1,
        lambda q: q.astype(np.int32) * 1000,
        lambda q: np.where(q == 1, 5.0, -q).sum(),
        np.argmin,
    ],
)
def test_what_flips_after_a_rounding_is_rounding(follows):
    x = np.arange(1, 200, dtype=np.float32)
    assert (by_reciprocal(x, x) != 1).any()
    assert verdict(rule_for("divide", by_reciprocal), lambda a, b: follows(a / b), x, x.copy()) == "rounding"


def test_a_flip_inside_the_replaced_expression_is_rounding_but_a_far_one_is_not():
    x = np.arange(1, 200, dtype=np.float32)

    def floor_of_product(factor):
        return rule_for("floor", lambda q: np.floor(by_reciprocal(*q.producer.operands) * factor))

    assert verdict(floor_of_product(1), lambda a, b: np.floor(a / b), x, x.copy()) == "rounding"
    assert verdict(floor_of_product(1.001), lambda a, b: np.floor(a / b), x * 1.9995, x) == "wrong"


def test_a_rewrite_may_be_more_accurate_than_what_it_replaces():
    better = rule_for("subtract", lambda e, one: np.expm1(e.producer.operands[0]), ulps=1)
    assert verdict(better, lambda x: np.exp(x) - 1, X / 1000) == "rounding"


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("off", "ulps", "expected"), [(5, None, "rounding"), (40, None, "wrong"), (5, 2, "wrong"), (40, 100, "rounding")]
)
def test_the_limit_is_the_rules_own_or_sixteen(dtype, off, ulps, expected):
    nudge = rule_for("exp", lambda x: np.exp(x) * (1 + off * float(np.finfo(dtype).eps)), ulps=ulps)
    assert verdict(nudge, lambda x: np.exp(x).sum(), X.astype(dtype)) == expected


def test_fast_math_allows_what_it_opts_into_and_no_more():
    zero = rule_for("multiply", lambda x, c: np.zeros_like(x) if is_all(c, 0) else None, kind="exact")
    assert verdict(zero, lambda x: x * 0, X, edges=True, fast_math=True) == "rounding"
    assert verdict(rule_for("exp", np.exp2), np.exp, X, fast_math=True) == "wrong"


def formula(x, inner=np.expm1):
    y = np.sin(x) + 1
    return np.floor(inner(y - 1) * 3), (inner(x) * y).sum()


@pytest.mark.parametrize(
    ("again", "expected"),
    [
        (lambda x: formula(np.negative(-x)), "same"),
        (lambda x: formula(x, lambda v: np.expm1(v) / 3 * 3), "rounding"),
        (lambda x: formula(x, lambda v: np.exp(v) - 1), "wrong"),
        (lambda x: formula(x, np.exp), "wrong"),
    ],
)
def test_a_pass_that_keeps_no_ids_is_still_judged_value_by_value(again, expected):
    assert verdict(lambda module: pl.trace(again, X), formula, X) == expected


def test_a_value_in_a_kernel_that_only_stops_varying_hides_no_later_fault():
    zero = rule_for("subtract", lambda a, b: np.zeros_like(a), kind="exact")
    nudge = rule_for("exp", lambda x: np.exp(x) * 1.0001)
    pipeline = pl.pipeline("cpu").insert([zero, nudge], after="merge-kernels")
    found = pl.debug(lambda a, b: np.exp((a - b) + a) + 1e6, X, X.copy(), pipeline=pipeline).blame()
    assert found.node.op == "exp"


def test_a_pass_may_give_an_id_another_meaning_if_the_outputs_stay():
    assert verdict(lambda module: pl.trace(lambda x: np.abs(x * 1) * 3, X), lambda x: np.abs(x * 3) * 1, X) == "same"


def test_every_snapshot_gets_the_same_draws_and_fresh_weights():
    total = pl.nn.Weight(np.zeros(50, np.float32), "total")

    def program(x):
        total.write(total.read() + x[0] * pl.nn.random_normal((50,)))
        return total.read() * 2

    assert pl.debug(program, X).check().ok
    assert pl.debug(
        program, X, pipeline=pl.pipeline("cpu").insert(pl.rule("write_weight")(lambda node: ()), before="simplify")
    ).blame()


def test_a_callback_that_only_prints_is_not_called_for_each_snapshot():
    calls = []

    def program(x):
        pl.callback(calls.append, np.exp(x))
        return x + 1

    recording = pl.debug(program, X)
    calls.clear()
    assert recording.check().ok and not calls
    assert verdict(rule_for("exp", np.exp2), program, X) == "wrong"


def test_the_first_snapshot_is_held_against_the_source():
    calls = itertools.count()

    def two_faced(x):
        return x + next(calls)

    recording = pl.debug(two_faced, X)
    checked = recording.check()
    assert checked.source.verdict == "wrong" and "before the first pass" in str(checked) and not checked.ok
    assert recording.blame().step.name == "source"


def test_numpys_own_sloppy_sums_are_no_alarm():
    assert pl.debug(lambda x: x.sum(axis=0), np.full((100_000, 2), 0.1, np.float32)).check().ok


def test_expected_outputs_and_named_values():
    module = pl.parse("%x = parameter : f32[3]\n%inner = exp(%x)\n%y = negative(%inner)\nreturn %y")
    x = np.arange(3, dtype=np.float32)
    recording = pl.debug(module, x)
    assert recording.check(expected=-np.exp(x.astype(np.float64))).ok
    assert recording.check(expected={"inner": np.exp(x)}).ok
    assert not recording.check(expected=[np.exp(x)]).ok
    assert recording.blame(expected={"y": x, "inner": x}).node.op == "exp"
    with pytest.raises(pl.Error, match="inner"):
        recording.check(expected={"iner": x})


def test_an_index_error_is_part_of_what_a_program_means():
    assert pl.debug(lambda x, at: x[at], X, np.array([3, 99])).check().ok


def test_a_check_can_be_cancelled_and_run_again():
    def cancel(done, total, label):
        if done > 3:
            raise pl.Error("cancelled")

    recording = pl.debug(np.tanh, X)
    with pytest.raises(pl.Error, match="cancelled"):
        recording.check(progress=cancel)
    assert "check" not in recording.results and recording.check().ok


@pytest.mark.parametrize("seed", [*range(8), 331, 480, 783])  # the last three were once false alarms
def test_the_stock_pipeline_is_right_on_an_ill_conditioned_program(seed):
    program, text, args = ill_conditioned_program(seed)
    checked = pl.debug(program, *args).check()
    assert checked.ok, f"{text}\n{checked}"


def test_a_rewrite_may_both_use_a_value_and_look_through_it():
    def doubled(a, b):
        t = a + b
        return (t + t) + (t + t)

    assert verdict(rule_for("add", regroup), doubled, X, 1e-3 - X) == "rounding"


def test_the_first_term_of_a_formula_is_not_taken_for_its_value():
    def expand_quietly(module):
        return pl.pipeline(["expand-composites"]).run(module)

    assert verdict(expand_quietly, lambda x: np.logaddexp(x, x + 9) + x, X) != "wrong"


@pytest.mark.parametrize("seed", [1011, 1063, 1097, 1189])
def test_edge_inputs_that_were_once_false_alarms(seed):
    program, _, args = ill_conditioned_program(seed)
    assert pl.debug(program, *args).check(edges=True).ok


def test_expected_may_be_nested_as_the_functions_result_is():
    def nested(x):
        return {"double": x * 2, "rest": (x.sum(), 3)}

    assert pl.debug(nested, X).check(expected=nested(X)).ok
    assert not pl.debug(nested, X).check(expected=nested(X + 1)).ok


def test_flushing_denormals_is_no_difference_from_numpy():
    x = np.full(40, 1e-38, np.float32)
    assert pl.debug(lambda x: x.cumsum() * 1e30, x, flush_denormals=True).check().ok
