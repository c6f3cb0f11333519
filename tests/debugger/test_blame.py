import itertools

import numpy as np
import pytest
from planted_faults import FAULTS, X, naive_expm1, swap_operands

import passlab as pl
from passlab.backends.cpu import build

GRAPH_FAULTS = [name for name, fault in FAULTS.items() if fault.is_graph]


def before_folding(*passes):
    pipeline = pl.pipeline("cpu")
    for each in passes:
        pipeline = pipeline.insert(each, before="fold-constants")
    return pipeline


@pytest.mark.parametrize("name", FAULTS)
def test_a_planted_fault_is_blamed_and_reduced(name):
    fault = FAULTS[name]
    recording = fault.record()
    if fault.edges:
        assert recording.blame() is None
    found = recording.blame(edges=fault.edges)
    assert found.step.name == name
    assert found.rule == ("swap_operands" if name == "two_at_once" else name)
    assert found.node.op == fault.op
    assert found.error > 0
    if fault.line:
        assert (found.location.file, found.location.line) == (fault.program.__code__.co_filename, fault.line)
    if fault.is_graph:
        reduced = recording.reduce()
        assert reduced.results["blame"].rule == found.rule
        assert sum(node.op not in ("parameter", "constant") for node in reduced.module.walk()) <= 5
        assert sum(each.size for each in reduced.args) <= 32


def test_enough_faults_are_planted_at_every_level():
    levels = {fault.pipeline.passes[fault.pipeline.names.index(name)].level for name, fault in FAULTS.items()}
    assert len(FAULTS) >= 30 and levels == {"graph", "kernel", "buffer"}


def test_later_steps_do_not_inherit_a_fault():
    recording = pl.debug(lambda x: np.expm1(x) - x * x, X, pipeline=before_folding(swap_operands, naive_expm1))
    checked = recording.check()
    wrong = [step.name for step, each in zip(recording.steps, checked.steps, strict=True) if each.verdict == "wrong"]
    assert wrong == ["swap_operands", "naive_expm1"]
    assert checked.native.verdict != "wrong" and not checked.ok
    assert recording.blame().rule == "swap_operands"


def test_a_rule_that_counts_its_calls_is_blamed_without_a_replay():
    calls = itertools.count()

    @pl.rule("sin")
    def third_time_unlucky(node):
        return np.cos(node.operands[0]) if next(calls) == 2 else np.sin(node.operands[0])

    recording = pl.debug(lambda x: np.sin(np.sin(np.sin(np.sin(x)))), X, pipeline=before_folding(third_time_unlucky))
    assert recording.blame().node == recording.module.nodes[3]
    assert recording.reduce().results["blame"].rule == "third_time_unlucky"


def test_the_wrong_one_of_rewrites_that_build_on_each_other_is_blamed():
    @pl.rule("expm1")
    def by_tanh(node):
        half = np.tanh(node.operands[0] / 2)
        return 2 * half / (1 - half)

    @pl.rule("tanh")
    def by_sinh(node):
        return np.sinh(node.operands[0])

    both = pl.rule_pass("both", [by_tanh, by_sinh], repeat=True)
    found = pl.debug(lambda x: np.expm1(x), X / 4, pipeline=before_folding(both)).blame()
    assert (found.rule, found.node.op) == ("by_sinh", "tanh")


@pytest.mark.parametrize("name", ["crashes", "changes_the_dtype", "commute_for_ever"])
def test_a_failing_pass_ends_the_recording_and_jit_points_to_debug(name):
    fault = FAULTS[name]
    recording = fault.record()
    assert recording.steps[-1].name == name and recording.blame().error == np.inf
    assert recording.check().steps[-1].verdict == "wrong"
    with pytest.raises(pl.Error, match=r"pl\.debug"):
        pl.jit(fault.program, pipeline=fault.pipeline)(*fault.inputs)


def test_a_rewrite_that_makes_a_loop_endless_is_blamed():
    def count_down(n):
        return pl.while_loop(lambda i: i > 0, lambda i: i - 1, n)

    @pl.rule("subtract")
    def stand_still(node):
        return node.operands[0]

    assert pl.debug(count_down, np.int32(3), pipeline=before_folding(stand_still)).blame().rule == "stand_still"


@pytest.mark.parametrize("size", [8, 200_000])
def test_a_fault_in_the_emitter_lies_after_the_last_pass(monkeypatch, size):
    emit = build.emit_kernel

    def faulty(launch, *rest):
        (region,) = launch.regions
        return emit(launch._replace(regions=(swapped(region),)), *rest)

    def swapped(region):
        body = (each._replace(regions=tuple(map(swapped, each.regions))) for each in region.body)
        return region.with_body(each._replace(op="add") if each.op == "subtract" else each for each in body)

    monkeypatch.setattr(build, "emit_kernel", faulty)
    recording = pl.debug(lambda x: x - x[::-1], np.arange(size, dtype=np.float32))
    checked = recording.check()
    assert {each.verdict for each in checked.steps} <= {"same", "rounding"}
    assert checked.native.verdict == "wrong" and "after the last pass" in str(checked)
    assert recording.blame().step.name == "native"


def test_a_crash_in_native_code_costs_only_the_child(monkeypatch):
    import ctypes

    monkeypatch.setattr(build.CpuExecutable, "run", lambda *args, **kwargs: ctypes.string_at(0))
    found = pl.debug(lambda x: x + 1, X).blame()
    assert "SIGSEGV" in found.message and found.error == np.inf


def test_a_rewrite_that_grows_the_program_for_ever_meets_the_limit_of_rewrites():
    @pl.rule("exp")
    def halve(node):
        return np.exp(node.operands[0] / 2) * np.exp(node.operands[0] / 2)

    found = pl.debug(np.exp, X, pipeline=before_folding(pl.rule_pass("grow", [halve], repeat=True))).blame()
    assert found.rule == "halve" and "rewrites" in found.message
