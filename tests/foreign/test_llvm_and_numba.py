"""Recordings of LLVM's passes and of numba's."""

import numba
import numpy as np
import pytest

import passlab as pl
from passlab.viz.answers import Answers
from passlab.viz.results import describe_results

LOOP = """define void @double_all(ptr noalias %x, i64 %n) {
start:
  br label %loop
loop:
  %i = phi i64 [ 0, %start ], [ %next, %loop ]
  %at = getelementptr i32, ptr %x, i64 %i
  %old = load i32, ptr %at
  %new = mul i32 %old, 2
  store i32 %new, ptr %at
  %next = add nuw i64 %i, 1
  %more = icmp ult i64 %next, %n
  br i1 %more, label %loop, label %done
done:
  ret void
}

define i32 @same(i32) {
  %2 = add i32 %0, 0
  ret i32 %2
}
"""


def edges(snapshot):
    return {(source.split()[-1], each.key.split()[-1]) for each in snapshot.vertices for source in each.sources}


@pytest.fixture
def file(tmp_path):
    (path := tmp_path / "LOOP.LL").write_bytes(b"\xef\xbb\xbf" + LOOP.replace("\n", "\r\n").encode())
    return path


def test_a_file(file, tmp_path):
    recording = pl.debug(file)
    assert edges(recording.first) == {("start", "loop"), ("loop", "loop"), ("loop", "done")}
    step = next(step for step in recording.steps if "shl i32 %old, 1" in step.diff())
    assert step.name == "InstCombinePass" and step.graph().status["double_all block loop"] == "changed"
    assert any("vectorized loop" in each for each in recording.step("LoopVectorizePass").remarks)
    assert list(dict.fromkeys(step.new.level for step in recording.steps)) == ["llvm", "machine", "assembly"]
    assert [each.name for each in recording.last.functions] == ["double_all", "same"]
    assert any(source == target for source, target in edges(recording.last))
    assert {each.verdict for each in recording.check().steps} == {"unchecked"}
    again = pl.open(recording.save(tmp_path / "llvm.passlab"))
    assert again.remarks == recording.remarks and str(again.steps[step.index].diff()) == str(step.diff())
    assert Answers(again).graph(0, 1, None)


def test_one_function_and_a_level(file):
    recording = pl.open(file, function="same", level=1)
    assert "double_all" not in str(recording.first) + str(recording.last) and recording.steps
    with pytest.raises(pl.Error, match="defines no function other"):
        pl.open(file, function="other")


def test_bad_text(file):
    file.write_text(LOOP.replace("mul i32", "mull i32"))
    with pytest.raises(pl.ParseError, match="line 8, column 10"):
        pl.debug(file)


def test_an_abort_of_llvm_is_a_failed_step(file):
    file.write_text("define i32 @f() {\n  %x = call i32 @llvm.amdgcn.workitem.id.x()\n  ret i32 %x\n}\n")
    assert "Cannot select" in pl.debug(file).blame().message


def test_a_kernel_of_ours():
    (kernel,) = pl.debug(lambda x: x * x + 1, np.ones(1000, np.float32)).executable.kernels
    recording = pl.debug(kernel)
    assert "virtregrewriter" in [step.name for step in recording.steps]
    assembly = " ".join(kernel.assembly().split())
    assert all(" ".join(line.text.split()) in assembly for line in recording.last.lines[2:])


@numba.njit
def clamp_and_sum(x, y, low=0):
    total = 0.0
    for i in range(len(x)):
        x[i] = max(x[i], low)
    for i in range(len(y)):
        total += y[i]
    return total


def test_a_numba_function(capfd):
    x, settings = np.arange(-50, 50), {key: repr(value) for key, value in vars(numba.config).items() if key.isupper()}
    recording = pl.debug(clamp_and_sum, x, np.ones(100))
    assert list(dict.fromkeys(step.new.level for step in recording.steps)) == ["numba", "llvm", "machine", "assembly"]
    assert "; array(int64, 1d, C)" in recording.step("nopython_type_inference").diff()
    assert edges(recording.first) and __file__ in recording.sources
    assert any("vectorized loop" in each for each in recording.remarks)
    assert any("reorder floating-point" in each for each in recording.remarks)
    assert not clamp_and_sum.signatures
    benchmark = recording.benchmark(seconds=0.01)
    assert benchmark.seconds > 0 and benchmark.origin == "Python" and x[0] == -50
    assert describe_results(recording, recording.results)["reports"][0]["tables"]
    # That compiled the function here too, and LLVM said nothing.
    assert capfd.readouterr() == ("", "")
    assert settings == {key: repr(value) for key, value in vars(numba.config).items() if key.isupper()}


def test_a_typing_error_ends_the_recording():
    blame = pl.debug(numba.njit(lambda x: x.no_such_thing), np.ones(3)).blame()
    assert blame.step.name == "nopython_type_inference" and "no_such_thing" in blame.message
