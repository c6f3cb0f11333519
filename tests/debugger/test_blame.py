import itertools
from types import SimpleNamespace

import numpy as np
import pytest
from planted_faults import FAULTS, X, changed, naive_expm1, swap_operands

import passlab as pl
from passlab.backends.cpu import build
from passlab.core.rewrite import rewriting
from passlab.passes.buffer import sharing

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


def test_a_rule_that_raises_is_blamed_with_its_own_line():
    @pl.rule("sin")
    def expects_two(node):
        _, second = node.operands
        return second

    line = expects_two.function.__code__.co_firstlineno + 2
    text = str(pl.debug(np.sin, X, pipeline=before_folding(expects_two)).blame())
    assert f"{__file__}:{line}, in `_, second = node.operands`" in text and "ULP" not in text


@pytest.mark.parametrize("program", [np.sin, lambda x: np.sin(np.sin(x))])
def test_a_pass_that_fails_without_its_rewrites_too_is_blamed_as_a_whole(program):
    def forgets_to_finish(module):
        with pl.Rebuilder(module) as rebuilder:
            for node in rebuilder.nodes("sin"):
                rebuilder.replace(node, -np.sin(-node.operands[0]))

    found = pl.debug(program, X, pipeline=before_folding(forgets_to_finish)).blame()
    assert (found.rule, found.rewrite, found.node) == ("forgets_to_finish", None, None)


def test_blame_shows_a_nodes_attributes_and_counts_no_ulps_between_integers():
    @pl.rule("cumulative", kind="exact")
    def other_axis(node):
        return changed(node, axis=1 - node.attrs["axis"])

    text = str(pl.debug(lambda n: n.cumsum(0), np.eye(3, k=1, dtype=int), pipeline=before_folding(other_axis)).blame())
    assert "axis=0" in text and "is 1, not 0" in text and "ULP" not in text and "every bit" not in text


@pytest.mark.parametrize(
    ("op", "program"),
    [
        ("reshape", lambda x: x.T.reshape(-1)),
        ("reshape", lambda x: x.T.reshape(5, 10, 20)),
        ("slice", lambda x: x.T[7:41, 3:]),
    ],
)
def test_reduce_cuts_through_reshapes_and_slices(op, program):
    @pl.rule(op, kind="exact")
    def ignores_a_transpose(node):
        (x,) = node.operands
        if x.producer.op == "transpose":
            shuffled = x.producer.operands[0].reshape(x.shape)
            return rewriting().add(op, [shuffled], node.attrs)

    reduced = pl.debug(program, X, pipeline=before_folding(ignores_a_transpose)).reduce()
    assert reduced.results["blame"].rule == "ignores_a_transpose" and reduced.args[0].size <= 20


def test_a_rewrite_that_makes_a_loop_endless_is_blamed():
    def count_down(n):
        return pl.while_loop(lambda i: i > 0, lambda i: i - 1, n)

    @pl.rule("subtract")
    def stand_still(node):
        return node.operands[0]

    assert pl.debug(count_down, np.int32(3), pipeline=before_folding(stand_still)).blame().rule == "stand_still"


def edit_the_emitted_kernels(monkeypatch, edit):
    emit = build.emit_kernel

    def edited(node):
        return edit(node)._replace(regions=tuple(region.with_body(map(edited, region.body)) for region in node.regions))

    monkeypatch.setattr(build, "emit_kernel", lambda launch, *rest: emit(edited(launch), *rest))


@pytest.mark.parametrize("size", [8, 200_000])
def test_a_fault_in_the_emitter_lies_after_the_last_pass(monkeypatch, size):
    edit_the_emitted_kernels(monkeypatch, lambda each: each._replace(op="add") if each.op == "subtract" else each)
    recording = pl.debug(lambda x: x - x[::-1], np.arange(size, dtype=np.float32))
    checked = recording.check()
    assert {each.verdict for each in checked.steps} <= {"same", "rounding"}
    assert checked.native.verdict == "wrong" and "after the last pass" in str(checked)
    assert recording.blame().step.name == "native"


def mirrored(x):
    sums = np.cumsum(x)
    return sums - sums[::-1] / 3


@pytest.mark.parametrize("size", [100, 50_000])
def test_a_buffer_rewrite_that_only_loops_show_to_be_wrong_is_blamed(monkeypatch, size):
    monkeypatch.setattr(sharing, "overwrites_safely", lambda *args: True)
    recording = pl.debug(mirrored, np.ones(size), pipeline=pl.pipeline("cpu").without("merge-kernels"))
    found = recording.blame()
    assert (found.step.name, found.node.op) == ("reuse-buffers", "launch")
    assert found.location.line == mirrored.__code__.co_firstlineno + 2


def test_a_users_schedule_is_blamed_where_a_stock_one_only_exposes_the_emitter(monkeypatch):
    @pl.rule("stage", kind="exact")
    def by_eight(node):
        return changed(node, tile=((node.attrs["axes"][-1][0], 8),))

    def wrong_in_vectors(each):
        return each._replace(op="add") if each.op == "subtract" and each.types[0].shape else each

    def program(x, y):
        return x * 2, x[:10] - y[:10]

    edit_the_emitted_kernels(monkeypatch, wrong_in_vectors)
    assert pl.debug(program, X, X[::-1]).blame().step.name == "native"
    recording = pl.debug(program, X, X[::-1], pipeline=pl.pipeline("cpu").insert(by_eight, before="schedule"))
    found = recording.blame()
    assert found.rule == "by_eight" and "subtract" in found.node.regions[0].ops
    assert recording.reduce(seconds=1).results["blame"].rule == "by_eight"


def test_a_race_is_blamed_on_the_schedule_that_asked_for_threads(monkeypatch):
    def racing(lowered, *, threads, **options):
        """A real race may be won every time."""
        executable = real_build(lowered, threads=threads, **options)
        if threads != 1 and "parallel" in str(lowered):
            return SimpleNamespace(run=lambda *args, **kwargs: [each + 1 for each in executable.run(*args, **kwargs)])
        return executable

    real_build = build.build
    monkeypatch.setattr(build, "build", racing)
    found = pl.debug(lambda x, y: (x[0] * 2, np.exp(y)), X, np.ones(50_000, np.float32)).blame()
    assert (found.rule, found.node.attrs["name"]) == ("schedule", "exp")


def test_a_wrong_kernel_is_found_where_a_deep_programs_bound_excuses_anything(monkeypatch):
    def chaotic(x, w):
        x = np.sin(x - w[0])
        for _ in range(14):
            x = np.sin(x @ w)
        return x

    inputs = X[:2, :20], X[:, :20] * 3
    assert pl.debug(chaotic, *inputs).check().ok
    edit_the_emitted_kernels(monkeypatch, lambda each: each._replace(op="add") if each.op == "subtract" else each)
    found = pl.debug(chaotic, *inputs).blame()
    assert (found.step.name, found.location.line) == ("native", chaotic.__code__.co_firstlineno + 1)


def test_reduce_passes_over_inputs_on_which_a_loop_never_ends():
    @pl.rule("while")
    def one_more(node):
        return [each + 1 for each in changed(node)]

    def squared_up(x):
        return pl.while_loop(lambda y: y < 10, lambda y: y * y, x)

    reduced = pl.debug(squared_up, np.float32(1.54321), pipeline=before_folding(one_more)).reduce()
    assert reduced.results["blame"].rule == "one_more" and reduced.args[0] == 2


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
