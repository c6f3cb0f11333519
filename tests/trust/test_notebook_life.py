"""Work goes on after Ctrl-C, and a rule that is defined again takes effect."""

import multiprocessing
import signal
import sys
import threading

import numpy as np
import pytest

import passlab as pl

X = np.linspace(-1, 1, 12, dtype=np.float32)


def ctrl_c(*args):
    signal.raise_signal(signal.SIGINT)


def assert_work_goes_on():
    assert not multiprocessing.active_children()
    assert np.array_equal(pl.nn.relu(X), np.maximum(X, 0))  # so no trace was left open
    assert pl.debug(lambda x: x + 1, X).check().ok


@pytest.mark.parametrize("stage", ["trace", "pass"])
@pytest.mark.parametrize("start", [lambda jitted: jitted(X), lambda jitted: pl.debug(jitted, X)], ids=["jit", "debug"])
def test_ctrl_c_stops_a_compilation(stage, start):
    pending = [stage]

    def reach(point):
        if point in pending:
            ctrl_c(pending.clear())

    def function(x):
        return reach("trace") or -x

    jitted = pl.jit(function, pipeline=[pl.rule("negative")(lambda node: reach("pass"))])
    with pytest.raises(KeyboardInterrupt):
        start(jitted)
    assert np.array_equal(jitted(X), -X)
    assert_work_goes_on()


@pytest.mark.parametrize("question", ["check", "blame", "benchmark"])
def test_ctrl_c_stops_a_question_and_the_recording_still_answers(question):
    rec = pl.debug(lambda x: np.exp(x).sum(), X)
    with pytest.raises(KeyboardInterrupt):
        getattr(rec, question)(progress=lambda done, total, label: done > 1 and ctrl_c())
    assert question not in rec.results
    assert rec.check().ok
    assert_work_goes_on()


@pytest.mark.skipif(sys.platform == "win32", reason="it sends a signal to a thread")
@pytest.mark.parametrize(
    "ask", [lambda rec: rec.check(), lambda rec: rec.benchmark(), lambda rec: pl.evaluate(rec.module, X)]
)
def test_ctrl_c_stops_a_question_about_an_endless_loop(ask):
    rec = pl.debug(lambda x: pl.while_loop(lambda s: s[0] < 9, lambda s: s / 2, x), X)
    timer = threading.Timer(0.2, signal.pthread_kill, (threading.get_ident(), signal.SIGINT))
    try:
        with pytest.raises(KeyboardInterrupt):
            timer.start()
            ask(rec)
    finally:
        timer.cancel()
    assert_work_goes_on()


def test_a_rule_that_is_defined_again_takes_effect_and_old_recordings_keep_theirs():
    cell = "@pl.rule('negative', kind='exact')\ndef flip(node):\n    return node.operands[0] * {}"
    names, recordings = {"pl": pl}, []
    for factor in (2, -1):
        exec(cell.format(factor), names)
        pipeline = pl.pipeline("cpu").insert(names["flip"], before="simplify")
        assert np.array_equal(pl.jit(np.negative, pipeline=pipeline)(X), X * factor)
        recordings.append(pl.debug(np.negative, X, pipeline=pipeline))
    faulty, mended = recordings
    assert faulty.blame().rule == "flip"
    assert mended.blame() is None and faulty.rerun(pipeline).blame() is None


def test_an_op_that_is_defined_again_takes_effect():
    for factor in (2, 3):
        scaled = pl.op(lambda x, *, factor=factor: x * factor, name="scaled_in_a_cell")
        assert np.array_equal(pl.jit(scaled)(X), X * factor)
    del pl.core.op.OPS["scaled_in_a_cell"]
