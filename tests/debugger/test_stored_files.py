"""Files of format version 1, as users have them. They are never written again: a change that breaks one is wrong."""

from pathlib import Path

import numpy as np
import pytest

import passlab as pl

STORED = Path(__file__).parent / "stored"
X, ROWS = np.float32([[0.001, -0.5, 0.25, 1], [2, 0.002, -1, 0.5]]), np.int32([1, 0, 1])


def assert_gives_the_layers_outputs(outputs):
    y = np.expm1(X[ROWS]) @ np.linspace(-1, 1, 12).reshape(4, 3) + [0.5, -0.25, 2]
    np.testing.assert_allclose(outputs[0], (y / 8 + 1.75).sum(axis=1), rtol=1e-6)
    np.testing.assert_allclose(outputs[1], [0.001**0.5, np.nan, 0.5, 1], rtol=1e-6)


@pytest.mark.parametrize("level", ["graph", "kernel", "buffer"])
def test_stored_text_loads_and_runs(level):
    module = pl.load(STORED / f"{level}.plir")
    assert module.level == level
    assert {node.location[:2] for node in module.walk()} >= {("layer.py", line) for line in (13, 14, 15, 16)}
    assert_gives_the_layers_outputs(pl.evaluate(module, X, ROWS))
    assert_gives_the_layers_outputs(pl.compile(module)(X, ROWS))


def test_every_snapshot_of_a_stored_recording_runs():
    opened = pl.open(STORED / "layer.passlab")
    for module in [opened.module, *(step.after for step in opened.steps if step.changed)]:
        assert_gives_the_layers_outputs(pl.evaluate(module, *opened.args))
    assert_gives_the_layers_outputs(opened.executable.run(*opened.args))
    assert [each.name for each in opened.check() if each.verdict not in ("same", "rounding")] == ["naive_expm1"]


def test_a_stored_recording_keeps_its_events_sources_and_answers():
    opened = pl.open(STORED / "layer.passlab")
    assert len(opened.steps) == 37
    assert sum(len(step.rewrites) for step in opened.steps) == 45
    assert sum(len(step.declines) for step in opened.steps) == 11
    assert "def layer(x, rows):" in opened.sources["layer.py"]
    assert "np.exp(node.operands[0]) - 1" in opened.step("naive_expm1").source_of("naive_expm1")
    check, blame, nan, benchmark = (opened.results[name] for name in ("check", "blame", "first_nan", "benchmark"))
    assert (check.first_wrong.name, check.source.verdict, len(check.steps)) == ("naive_expm1", "same", 37)
    assert (blame.step, blame.node.op, blame.location.line) == (opened.steps[2], "expm1", 14)
    assert str(nan) == "sqrt(-0.5) from layer.py:16 makes the first nan at [1]"
    assert (len(benchmark.steps), len(benchmark.kernels), benchmark.origin) == (37, 7, "NumPy")


def test_a_stored_failure_keeps_its_rule_and_its_derived_constant():
    opened = pl.open(STORED / "failed.passlab")
    assert (opened.steps[-1].error.rule, opened.blame().node.op) == ("crashes", "cos")
    folded, _ = pl.evaluate(opened.step("fold-constants").after, *opened.args)
    np.testing.assert_array_equal(folded, np.arange(20_000) * np.tile([1, 2], 10_000))


def test_a_stored_recording_of_another_compiler_keeps_its_text_and_its_graphs():
    opened = pl.open(STORED / "llvm.passlab")
    assert (len(opened.steps), opened.last.level) == (14, "assembly")
    assert "%y = add i32 %x, %x" in opened.step("InstCombinePass").diff()
    assert [vertex.op for vertex in opened.first.vertices] == ["block"]
