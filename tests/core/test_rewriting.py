import numpy as np
import pytest

import passlab as pl
from passlab.core.events import Listener

X = np.linspace(-1, 1, 5, dtype=np.float32)


def ops(module):
    return [node.op for node in module.nodes]


def run(rule, module, **gate):
    listener = Listener(**gate)
    after = pl.pipeline([rule]).passes[0].run(module, listener)
    pl.verify(after)
    return after, listener


@pl.rule("expm1")
def naive_expm1(node):
    (x,) = node.operands
    if x.dtype != np.float32:
        return pl.decline("not float32")
    return np.exp(x) - 1


def test_a_new_node_inherits_the_id_and_the_location():
    before = pl.trace(lambda x: np.sin(np.expm1(x)), X)
    after, heard = run(naive_expm1, before)
    (rewrite,) = heard.rewrites
    new = after.value(rewrite.node.result.id).producer
    assert (rewrite.rule, rewrite.node.op, new.op) == ("naive_expm1", "expm1", "subtract")
    assert new.location == rewrite.location and rewrite.location.file == __file__
    assert after.nodes[-1].instruction is before.nodes[-1].instruction


def test_a_decline_has_its_reason_and_changes_nothing():
    before = pl.trace(np.expm1, X.astype(float))
    after, heard = run(naive_expm1, before)
    assert after is before
    assert [each.reason for each in heard.declines] == ["not float32"]


def test_an_alias_is_recorded_and_orphans_go():
    @pl.rule("negative", kind="exact")
    def double_negation(node):
        inner = node.operands[0].producer
        return inner.operands[0] if inner.op == "negative" else None

    before = pl.trace(lambda x: np.sin(np.negative(-x)), X)
    after, heard = run(double_negation, before)
    assert ops(after) == ["parameter", "sin"]
    assert heard.rewrites[0].replacements == (before.inputs[0].id,)


def test_a_rule_is_not_offered_its_own_nodes_and_may_use_the_old_result():
    @pl.rule("sin")
    def twice(node):
        return np.sin(node.result)

    after, _ = run(twice, pl.trace(np.sin, X))
    assert ops(after) == ["parameter", "sin", "sin"]
    np.testing.assert_allclose(pl.evaluate(after, X), np.sin(np.sin(X)), rtol=1e-6)


@pytest.mark.parametrize(
    ("gate", "left"), [({"limit": 0}, 3), ({"limit": 2}, 1), ({"skip": frozenset({1})}, 1), ({}, 0)]
)
def test_the_gate_stops_or_skips_rewrites(gate, left):
    after, heard = run(naive_expm1, pl.trace(lambda x: np.expm1(np.expm1(np.expm1(x))), X), **gate)
    assert ops(after).count("expm1") == left == 3 - len(heard.rewrites)


def test_rules_reach_into_regions():
    before = pl.trace(lambda x: pl.fori_loop(0, 2, lambda _, y: np.expm1(y) + x, x), X)
    after, heard = run(naive_expm1, before)
    assert len(heard.rewrites) == 1 and "expm1" not in after.body.ops
    np.testing.assert_allclose(pl.evaluate(after, X), pl.evaluate(before, X), rtol=1e-5)


@pytest.mark.parametrize("wrong", [lambda x: x.astype(np.float64), lambda x: x[1:], lambda x: (x, x)])
def test_a_replacement_of_another_type_is_a_verify_error(wrong):
    rule = pl.rule("sin")(lambda node: wrong(node.operands[0]))
    with pytest.raises(pl.VerifyError, match=r"in place of f32\[5\]"):
        pl.pipeline([rule]).run(pl.trace(np.sin, X))


def test_a_failing_rule_is_named_with_its_node():
    @pl.rule("sin")
    def crashes(node):
        return 1 / 0

    with pytest.raises(pl.PassError, match=r"crashes failed on %\d+ = sin.*ZeroDivisionError(.|\n)*pl.debug"):
        pl.jit(np.sin, pipeline=pl.pipeline("cpu").insert(crashes, before="fuse"))(X)


def test_a_rule_cannot_edit_its_node_or_give_it_back():
    @pl.rule("reduce")
    def edits(node):
        node.attrs["axes"] = (0,)

    module = pl.trace(lambda x: x.sum(1), np.ones((3, 3)))
    with pytest.raises(pl.PassError, match="does not support item assignment"):
        pl.pipeline([edits]).run(module)
    with pytest.raises(pl.Error, match="To change nothing, give None"):
        pl.pipeline([pl.rule("reduce")(lambda node: node)]).run(module)


def test_an_endless_pass_is_stopped():
    swap = pl.rule("add")(lambda node: node.operands[1] + node.operands[0])
    with pytest.raises(pl.LimitError, match="endless"):
        pl.pipeline([pl.rule_pass("swap", [swap], repeat=True)]).run(pl.trace(lambda x: x + x * x, X))


@pytest.mark.parametrize("after", ["dead-code", "contract-fma", "fuse", "lower-to-kernels", "approximate-math"])
def test_a_rule_may_make_composites_anywhere(after):
    rule = pl.rule("sqrt")(lambda node: np.square(node.operands[0]))
    compiled = pl.jit(lambda x: np.sqrt(x) + 1, pipeline=pl.pipeline("cpu").insert(rule, after=after))
    np.testing.assert_array_equal(compiled(X), X * X + 1)


@pytest.mark.filterwarnings("ignore:this line made")
def test_a_chain_of_20000_nodes_needs_no_recursion():
    def chain(x):
        for _ in range(20_000):
            x = -x
        return x

    module = pl.pipeline(["dead-code", "fuse"]).run(pl.trace(chain, X))
    pl.verify(module)
    np.testing.assert_array_equal(pl.evaluate(module, X), X)


def test_pipelines_are_immutable_and_check_their_edits():
    usual = pl.pipeline("cpu")
    edited = usual.insert(naive_expm1, before="fold-constants").without("fuse")
    assert edited.names.index("naive_expm1") + 1 == edited.names.index("fold-constants")
    assert "fuse" in usual.names and "fuse" not in edited.names
    for edit, message in [
        (lambda: usual.without("lower-to-kernels"), "is required"),
        (lambda: usual.without("simplfy"), "did you mean simplify"),
        (lambda: usual.configure("simplify", speed=1), "no option 'speed'"),
        (lambda: usual.insert(naive_expm1), "before= or after="),
        (lambda: usual.insert(pl.rule("abs")(lambda node: None), after="fuse"), "did you mean absolute"),
        (lambda: pl.pipeline(["lower-to-kernels", "fuse"]), "must come after fuse"),
    ]:
        with pytest.raises(pl.Error, match=message):
            edit()


def test_missing_required_passes_are_added():
    np.testing.assert_array_equal(pl.jit(lambda x: x * 2, pipeline=pl.pipeline([]))(X), X * 2)
