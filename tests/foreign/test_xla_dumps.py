"""Recordings of XLA's dumps. Most tests write a small dump themselves, and need no JAX."""

import json

import numpy as np
import pytest

import passlab as pl
from passlab.cli import main
from passlab.viz.answers import Answers
from passlab.viz.describe import describe

PROGRAM = """HloModule jit_f

%below (state: (s32[], f32[4])) -> pred[] {
  %state = (s32[], f32[4]{0}) parameter(0)
  %turn = s32[] get-tuple-element(%state), index=0
  %three = s32[] constant(3)
  ROOT %less = pred[] compare(%turn, %three), direction=LT
}

%body (state.1: (s32[], f32[4])) -> (s32[], f32[4]) {
  %state.1 = (s32[], f32[4]{0}) parameter(0)
  %turn.1 = s32[] get-tuple-element(%state.1), index=0
  %one = s32[] constant(1)
  %next = s32[] add(%turn.1, %one)
  %h = f32[4]{0} get-tuple-element(%state.1), index=1
  %tanh.1 = f32[4]{0} tanh(%h)
  %thirds = f32[4]{0} constant({3, 3, 3, 3})
  %part = f32[4]{0} divide(%tanh.1, %thirds)
  ROOT %tuple.1 = (s32[], f32[4]{0}) tuple(%next, %part)
}

ENTRY %main (x: f32[4]) -> f32[4] {
  %x = f32[4]{0} parameter(0)
  %exp.2 = f32[4]{0} exponential(%x), metadata={op_name="f/exp" source_file="model.py" source_line=12}
  %root = f32[4]{0} rsqrt(%exp.2)
  %zero = s32[] constant(0)
  %start = (s32[], f32[4]{0}) tuple(%zero, %root)
  %loop = (s32[], f32[4]{0}) while(%start), condition=%below, body=%body
  ROOT %last = f32[4]{0} get-tuple-element(%loop), index=1
}
"""
SIMPLIFIED = PROGRAM.replace("{3, 3, 3, 3}", f"{{{', '.join(['0.333333343'] * 4)}}}").replace("divide", "multiply")
PASSES = [
    "simplification.after_pipeline-start.before_algsimp",
    "simplification.after_algsimp.before_cse",
    "simplification.after_cse.before_pipeline-end",
    "copy-insertion.after_adding_special-case_copies",
]
X = np.float32([0.3, -1.7, 2.2, 0.9])


def write_dump(folder, change=lambda text: text, changed=(), module="module_0007.jit_f"):
    (folder / f"{module}.before_optimizations.txt").write_text(PROGRAM)
    (folder / f"{module}.cpu_after_optimizations-buffer-assignment.txt").write_text("BufferAssignment:")
    for at, name in enumerate(PASSES):
        text = SIMPLIFIED if at else PROGRAM
        (folder / f"{module}.{at + 9998:04}.{name}.txt").write_text(change(text) if at in changed else text)
    return folder


def test_one_step_for_each_pass(tmp_path):
    recording = pl.open(write_dump(tmp_path), X)
    assert [step.name for step in recording.steps] == ["pipeline-start", "algsimp", "cse", "adding_special-case_copies"]
    assert [step.changed for step in recording.steps] == [False, True, False, False]
    step = recording.step("algsimp")
    assert "+   %part = f32[4]{0} multiply(%tanh.1, %thirds)" in step.diff()
    graph = step.graph()
    assert [(each.key, each.parent) for each in graph.vertices if graph.status[each.key] == "changed"] == [
        ("%thirds", "%loop"),
        ("%part", "%loop"),
    ]
    assert recording.check().ok and recording.blame() is None


@pytest.mark.parametrize(
    ("old", "new", "name"),
    [
        ("exponential(", "cosh(", "exp.2"),
        ("rsqrt(", "sqrt(", "root"),
        ("tanh(", "sine(", "tanh.1"),
        ("(3)", "(2)", "three"),
    ],
)
def test_blame_names_the_pass_and_the_instruction(tmp_path, old, new, name):
    recording = pl.open(write_dump(tmp_path, lambda text: text.replace(old, new), (2, 3)), X)
    blame = recording.blame()
    assert (blame.step.name, blame.location.name) == ("cse", name)
    assert f"%{name} = " in str(blame)
    assert recording.check().steps[3].verdict == "same"


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ("tanh(%h)", 'custom-call(%h), custom_call_target="fast_tanh"', "fast_tanh"),
        ("{0.333333343,", "{...,", "xla_dump_large_constants"),
        ("ENTRY", "ENTRY ?", "line 22, column 7"),
        ("tanh(%h)", "rng(f32[] constant(0), f32[] constant(1)), distribution=rng_uniform", "random"),
    ],
)
def test_a_snapshot_that_cannot_run_is_shown_and_not_checked(tmp_path, old, new, reason):
    recording = pl.open(write_dump(tmp_path, lambda text: text.replace(old, new), (2,)), X)
    check = recording.check()
    assert [each.verdict for each in check.steps[2:]] == ["unchecked", "unchecked"]
    assert reason in check.steps[2].message and not check.ok
    assert new in recording.step("cse").diff()


def test_a_copied_instruction_is_not_taken_for_its_near_neighbour(tmp_path):
    text = """main { x = f32[] parameter(0)  near = f32[] add(x, f32[] constant(0.001))  %s
        ROOT t = tuple(add(a, b), add(again, x), divide(x, f32[] constant(3))) }"""
    before = text % "a = f32[] cosine(x)  again = f32[] copy(a)  b = f32[] cosine(near)"
    after = text % "a = f32[] cosine(x)  again = f32[] cosine(x)  b = f32[] cosine(near)"
    after = after.replace("divide(x, f32[] constant(3))", "multiply(x, f32[] constant(0.333333343))")
    (tmp_path / "module_0000.f.before_optimizations.txt").write_text(before)
    (tmp_path / "module_0000.f.0000.all.after_fusion.before_end.txt").write_text(after)
    assert pl.open(tmp_path, np.float32(5)).check().steps[0].verdict == "rounding"


def test_a_folder_with_several_modules(tmp_path):
    with pytest.raises(pl.Error, match="holds no dump"):
        pl.open(tmp_path)
    write_dump(write_dump(tmp_path), module="module_0009.jit_g")
    with pytest.raises(pl.Error, match=r"module_0007\.jit_f, module_0009\.jit_g"):
        pl.open(tmp_path)
    assert [pl.open(tmp_path, module=each).name for each in ("g", "jit_f", 9)] == ["jit_g", "jit_f", "jit_g"]
    with pytest.raises(pl.Error, match="must be f32"):
        pl.open(tmp_path, X[:2], module="f")
    with pytest.raises(pl.Error, match="options are: module="):
        pl.open(tmp_path, modul="f")


def test_it_is_saved_with_its_answers(tmp_path):
    recording = pl.open(write_dump(tmp_path, lambda text: text.replace("exponential(", "cosh("), (3,)), X)
    recording.blame()
    again = pl.open(recording.save(tmp_path / "xla.passlab"))
    assert again.results["blame"].location == again.blame().location == ("model.py", 12, "exp.2")
    assert str(again.step("algsimp").diff()) == str(recording.step("algsimp").diff())


def test_the_widget_has_its_graph_and_numbers(tmp_path):
    recording = pl.open(write_dump(tmp_path), X)
    assert describe(recording)["language"] == "hlo"
    answers = Answers(recording)
    assert "%part" in {node["key"] for section in answers.graph(0, 1, None) for node in section["nodes"]}
    assert answers.value(1, "%exp.2")["maximum"] == pytest.approx(np.exp(X.max()))


def test_the_command_line(tmp_path, capsys):
    write_dump(write_dump(tmp_path), lambda text: text.replace("tanh(", "sine("), (3,), "module_0009.jit_g")
    assert main(["check", str(tmp_path), "--module", "f"]) == 0
    capsys.readouterr()
    assert main(["blame", str(tmp_path), "--module", "g", "--json"]) == 1
    assert json.loads(capsys.readouterr().out)["rule"] == "adding_special-case_copies"


def test_a_jax_function():
    jax = pytest.importorskip("jax", reason="JAX makes this dump")

    def loss(weights, xs, key, scale, unused, steps):
        def step(h, x):
            return jax.numpy.tanh(h @ weights["w"] + x) / 3, h

        return jax.lax.scan(step, jax.random.uniform(key, (4,)), xs[:steps])[0].var() * scale

    xs = np.random.default_rng(0).standard_normal((4, 4))
    recording = pl.debug(jax.jit(jax.grad(loss), static_argnums=5), {"w": xs}, xs, jax.random.key(1), 2.0, X, 3)
    assert {"algsimp", "fusion"} <= {step.name for step in recording.steps if step.changed}
    check = recording.check()
    assert check.ok and check.native.verdict in ("same", "rounding")
    assert __file__ in recording.sources
    assert recording.benchmark(seconds=0.01).seconds > 0
    with pytest.raises(pl.Error, match="JAX cannot compile"):
        pl.debug_jax(lambda x: x @ x[:2], X)
