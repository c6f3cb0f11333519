import numpy as np
import pytest
from planted_faults import X, naive_expm1

import passlab as pl
from passlab.debugger import benchmark
from passlab.debugger.runs import loop_work
from passlab.debugger.timing import Timing

WITH_RULE = pl.pipeline("cpu").insert(naive_expm1, before="fold-constants")


def node_of(recording, op):
    return next(node for node in recording.module.nodes if node.op == op)


def line_of(function, offset):
    return function.__code__.co_firstlineno + offset


def test_debug_compiles_what_jit_does():
    def program(x):
        return np.tanh(x @ x.T).sum(axis=0)

    recording, compiled = pl.debug(program, X), pl.jit(program).executable(X)
    assert [step.name for step in recording.steps] == pl.pipeline("cpu").names
    assert str(recording.steps[-1].after) == str(compiled.module)


def test_a_diff_pairs_lines_by_id():
    step = pl.debug(lambda x: np.sin(np.expm1(x)), X, pipeline=WITH_RULE).step("naive_expm1")
    (changed,) = (row for row in step.diff().rows if row.status == "changed")
    assert "expm1" in changed.old.text and "subtract" in changed.new.text
    assert sorted(step.graph().status.values()) == ["added", "added", "changed", "same", "same", "same"]
    assert step.source_of("naive_expm1").startswith("@pl.rule")


def test_an_idle_step_has_no_diff_and_keeps_its_declines():
    step = pl.debug(np.expm1, X.astype(np.float64), pipeline=WITH_RULE).step("naive_expm1")
    assert not step.changed and not step.diff()
    assert [each.reason for each in step.declines] == ["not float32"]


def test_first_nan_skips_those_that_never_reach_an_output():
    def program(x):
        safe = np.where(x > 0, np.log(x), -np.inf)
        powers = np.exp(np.exp(safe) * 100)
        return powers / powers.sum()

    found = pl.debug(program, X).first_nan()
    assert (found.op, found.value, found.location.line) == ("exp", "inf", line_of(program, 2))
    assert pl.debug(program, X / 100).first_nan() is None
    assert pl.debug(np.sin, np.float32([1, np.nan])).first_nan().op == "parameter"


def test_first_nan_looks_inside_loops_and_at_later_steps():
    assert (
        pl.debug(lambda x: pl.fori_loop(0, 9, lambda i, y: np.log(y) + 0.5, x) * 2, np.abs(X)).first_nan().op == "log"
    )
    by_logs = pl.rule("square")(lambda node: np.exp(2 * np.log(node.operands[0])))
    found = pl.debug(np.square, X, pipeline=pl.pipeline("cpu").insert(by_logs, before="dead-code")).first_nan()
    assert found.op == "log" and found.step.index == 0


def test_why_not_gives_each_rules_reason():
    recording = pl.debug(np.expm1, X.astype(np.float64), pipeline=WITH_RULE)
    assert ("naive_expm1", "not float32") in [
        (each.rule, each.reason) for each in recording.why_not(node_of(recording, "expm1"))
    ]


def test_why_not_says_why_two_nodes_did_not_fuse():
    recording = pl.debug(lambda x: np.cumsum(np.sin(np.cos(x)) @ x.T, axis=0), X)
    assert recording.why_not(node_of(recording, "cos"), node_of(recording, "sin")).fused
    merged = pl.debug(lambda x: np.exp(x - x.max(axis=1, keepdims=True)), X)
    assert "did fuse, in merge-kernels" in str(merged.why_not(node_of(merged, "reduce"), node_of(merged, "exp")))
    apart = recording.why_not(node_of(recording, "matmul"), node_of(recording, "cumulative"))
    assert apart.fused is False and apart.declines[-1].reason in str(apart)


def test_follow_goes_from_a_line_to_a_kernel_and_back():
    def program(x):
        y = np.expm1(x)
        return y.sum(axis=1)

    recording = pl.debug(program, X, pipeline=WITH_RULE)
    trail = recording.follow(node_of(recording, "expm1").result)
    assert trail.location.line == line_of(program, 1)
    assert trail.stops[0].statistics.maximum == pytest.approx(np.expm1(X).max())
    assert trail.stops[1].rules == ("naive_expm1",)
    assert trail.kernel == recording.executable.kernels[0].name
    assert recording.follow(trail.kernel).location.line == line_of(program, 2)
    assert recording.follow(f"test_questions.py:{line_of(program, 1)}").value == trail.value
    with pytest.raises(pl.Error, match="no value"):
        recording.follow("nothing")


def test_compare_pairs_steps_by_name():
    usual, other = pl.debug(np.expm1, X), pl.debug(np.expm1, X, pipeline=WITH_RULE)
    comparison = usual.compare(other)
    assert comparison.first_difference.name == "naive_expm1" and comparison.first_difference.left is None
    assert "expm1" in comparison.first_difference.diff()
    assert usual.compare(usual.rerun()).first_difference is None


def test_resume_goes_on_from_edited_text():
    weights = np.arange(1000, dtype=np.float32).reshape(X.shape)
    recording = pl.debug(lambda x: x + weights, X)
    step = recording.step("simplify")
    resumed = recording.resume(step, str(step.after).replace("add(", "subtract("))
    assert [each.name for each in resumed.steps] == [each.name for each in recording.steps[step.index + 1 :]]
    np.testing.assert_array_equal(resumed.executable.run(X)[0], X - weights)
    with pytest.raises(pl.ParseError):
        recording.resume(step, "nonsense(")


def test_a_benchmark_describes_steps_and_kernels():
    recording = pl.debug(lambda x: x @ x.T, X, threads=1)
    result = recording.benchmark(seconds=0.002)
    assert [each.name for each in result.steps] == [each.name for each in recording.steps]
    assert all(each.seconds > 0 for each in result.steps) and result.origin == "NumPy"
    assert all(
        each.verdict == "within noise"
        for each, step in zip(result.steps, recording.steps, strict=True)
        if not step.changed
    )
    assert sum(each.flops for each in result.kernels) >= 2 * 20 * 20 * 50
    assert result.peak_bytes >= 20 * 20 * 4 and "roofline" in str(result)


def test_noise_is_no_difference_and_a_steady_gap_is():
    random = np.random.default_rng(0)

    def timing(seconds):
        return Timing(tuple(seconds * (1 + random.exponential(0.3, 40))))

    assert all(timing(1).against(timing(1)) == "within noise" for _ in range(20))
    assert (timing(1.5).against(timing(1)), timing(1).against(timing(1.5))) == ("slower", "faster")


def test_a_slowdown_is_blamed_on_one_rewrite(monkeypatch):
    """The clock is replaced by a count of the work in the loops."""
    monkeypatch.setattr(benchmark, "call_of", lambda executable, args: lambda: loop_work(executable.module.body))
    monkeypatch.setattr(
        benchmark, "race", lambda calls, seconds: [Timing((float(np.sum(call())),) * 9) for call in calls]
    )

    @pl.rule("add")
    def roundabout(node):
        a, b = node.operands
        for _ in range(9 * int(b.constant.flat[0] == 3)):
            a = np.sqrt(a * a)
        return b + a

    def program(x):
        y = (x + 2) * x
        z = (y + 3) * x
        return z + 4

    pipeline = pl.pipeline([roundabout, "fuse", "lower-to-kernels", "schedule"])
    found = pl.debug(program, np.abs(X), pipeline=pipeline).benchmark().blame()
    assert (found.rule, found.location.line) == ("roundabout", line_of(program, 2))
    assert found.seconds > 2 * found.seconds_without
