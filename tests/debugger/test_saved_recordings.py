import os
import random
import zipfile

import numpy as np
import pytest
from damaged_recordings import damaged, read_through, with_document
from planted_faults import FAULTS, X, naive_expm1

import passlab as pl
from passlab.core.op import OPS


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    recording = FAULTS["naive_expm1"].record()
    recording.check(), recording.blame(), recording.first_nan()
    return recording, recording.save(tmp_path_factory.mktemp("saved") / "fault.passlab")


def test_a_file_holds_the_steps_the_inputs_and_the_answers(saved):
    recording, path = saved
    opened = pl.open(path)
    assert [(str(step.after), repr(step.rewrites), repr(step.declines)) for step in opened.steps] == [
        (str(step.after), repr(step.rewrites), repr(step.declines)) for step in recording.steps
    ]
    np.testing.assert_array_equal(opened.args[0], X)
    assert str(opened.results["check"]) == str(recording.results["check"])
    assert opened.results["blame"].step is opened.step("naive_expm1")
    assert "np.exp(x) - 1" in opened.step("naive_expm1").source_of("naive_expm1")
    assert opened.sources == recording.sources


def test_an_opened_file_can_be_checked_on_other_inputs_and_saved_again(saved, tmp_path):
    assert pl.open(saved[1]).blame().rule == "naive_expm1"
    assert pl.open(saved[1], np.abs(X) + 1).blame() is None
    again = pl.open(pl.open(saved[1]).save(tmp_path / "AGAIN.PASSLAB"))
    assert again.step("naive_expm1").source_of("naive_expm1") and again.results["blame"].rule == "naive_expm1"


def test_a_pipeline_makes_it_live_again(saved):
    with pytest.raises(pl.Error, match="pipeline="):
        pl.open(saved[1]).reduce()
    live = pl.open(saved[1], pipeline=pl.pipeline([naive_expm1]))
    assert len(live.reduce().module.nodes) == 2


def test_weights_are_stored_once(tmp_path):
    weights, captured = np.random.default_rng(0).standard_normal((2, 50, 2000)).astype(np.float32)
    module = pl.trace(lambda x: x @ (pl.constant(weights) * 2) + x @ captured, X)
    recording = pl.debug(pl.pipeline(["dead-code"]).run(module), X)
    path = recording.save(tmp_path / "model.passlab")
    with zipfile.ZipFile(path) as archive:
        assert (
            sum(each.file_size for each in archive.infolist() if each.filename.startswith("arrays/"))
            < 2.1 * weights.nbytes
        )
    np.testing.assert_array_equal(pl.open(path).executable.run(X)[0], recording.executable.run(X)[0])


@pytest.mark.parametrize("name", ["crashes", "lose_a_node"])
def test_a_failed_pass_is_saved_too(name, tmp_path):
    found = pl.open(FAULTS[name].record().save(tmp_path / "failed.passlab")).blame()
    assert (found.rule, found.node.op) == (name, FAULTS[name].op)


def test_an_op_from_a_cell_is_shown_but_not_checked_without_the_cell(tmp_path):
    @pl.op
    def only_here(x):
        return x + x

    path = pl.debug(only_here, X).save(tmp_path / "cell.passlab")
    del OPS["only_here"]
    opened = pl.open(path)
    assert "only_here" in opened.step("expand-composites").diff()
    assert opened.check().steps[0].verdict == "unchecked" and not opened.check().ok


def test_a_failed_save_leaves_the_old_file(saved, tmp_path, monkeypatch):
    path = tmp_path / "precious.passlab"
    path.write_text("old")
    monkeypatch.setattr(zipfile.ZipFile, "writestr", lambda *args, **kwargs: open(tmp_path / "no" / "room"))  # noqa: SIM115
    with pytest.raises(pl.Error, match="cannot write"):
        saved[0].save(path)
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="it needs pipes, links and modes")
def test_saving_keeps_a_link_a_mode_and_a_pipe(tmp_path):
    recording = pl.debug(np.negative, X[0, :2], pipeline=[])
    private, link, pipe = (tmp_path / f"{name}.passlab" for name in ("private", "link", "pipe"))
    private.touch(0o600)
    link.symlink_to(private)
    recording.save(link)
    assert link.is_symlink() and private.stat().st_mode & 0o777 == 0o600 and pl.open(private).steps
    os.mkfifo(pipe)
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        recording.save(pipe)
        assert pipe.is_fifo() and reader.read(2) == b"PK"


@pytest.mark.parametrize("name", ["", "no/folder.passlab", "long" * 100])
def test_a_place_that_cannot_be_written_is_refused(saved, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(pl.Error, match="cannot write"):
        saved[0].save(name)


def doubling(document):
    document["objects"][:] = [["tuple"], *(["tuple", [at], [at]] for at in range(60))]


def nesting(document):
    document["objects"][:] = [["tuple"], *(["tuple", [at]] for at in range(5000))]


@pytest.mark.parametrize(
    ("change", "error", "words"),
    [
        (lambda document: document.update(version=2), pl.ParseError, "version is 2"),
        (lambda document: document["objects"].insert(4, ["eval", "1"]), pl.ParseError, "line 6.*no kind 'eval'"),
        (doubling, pl.LimitError, "stand for"),
        (nesting, pl.LimitError, "nested"),
    ],
)
def test_what_is_past_a_limit_or_unknown_is_refused(saved, tmp_path, change, error, words):
    (path := tmp_path / "bad.passlab").write_bytes(with_document(saved[1].read_bytes(), change))
    with pytest.raises(error, match=words):
        pl.open(path)


def test_a_document_that_inflates_too_far_is_not_read(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "bomb.passlab", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("recording.json", " " * 5_000_000)
    with pytest.raises(pl.LimitError):
        pl.open(path)


def test_a_damaged_file_opens_or_gives_an_error(tmp_path):
    recording = pl.debug(lambda x: np.expm1(x) * 2, X[0, :3], pipeline=[naive_expm1])
    recording.check(), recording.blame()
    path, choices = tmp_path / "damaged.passlab", random.Random(0)
    data, outcomes = recording.save(path).read_bytes(), set()
    for _ in range(40):
        path.write_bytes(damaged(data, choices))
        outcomes.add(read_through(path))
    assert outcomes == {True, False}
