"""What a long-lived notebook does to compiled code: threads, forks, interrupts and many programs."""

import ctypes
import ctypes.util
import gc
import multiprocessing
import os
import signal
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import passlab as pl
from passlab.backends.cpu import jit, llvm
from passlab.backends.cpu.runtime import system

BIG = np.random.default_rng(0).standard_normal((701, 1003), np.float32)


def statistics(x):
    return x.sum(), x.sum(0), (x * x).sum(1), x * 2


def same_bits(these, those):
    return all(a.tobytes() == b.tobytes() for a, b in zip(these, those, strict=True))


def test_every_thread_count_gives_the_same_bits():
    want = pl.jit(statistics, threads=1)(BIG)
    for threads in (2, 3, 7):
        jitted = pl.jit(statistics, threads=threads)
        assert jitted.executable(BIG).native.threads == threads
        assert all(same_bits(jitted(BIG), want) for _ in range(3))


def test_many_python_threads_share_one_function():
    jitted = pl.jit(statistics, threads=3)
    inputs = [BIG * scale for scale in range(1, 7)] * 8
    with ThreadPoolExecutor(6) as callers:
        results = list(callers.map(jitted, inputs))
    assert all(same_bits(result, jitted(x)) for result, x in zip(results, inputs, strict=True))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_runs_and_compiles():
    jitted = pl.jit(statistics, threads=2)
    want = jitted(BIG)

    def child():
        assert same_bits(jitted(BIG), want)
        assert np.array_equal(pl.jit(lambda x: x - 17)(BIG), BIG - 17)

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(60)
    assert process.exitcode == 0
    assert same_bits(jitted(BIG), want)


def interrupt(call, *args):
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.2, signal.raise_signal, [signal.SIGINT]).start()
            call(*args)
    finally:
        signal.signal(signal.SIGINT, previous)


@pytest.mark.parametrize("size", [1, 300_000])
def test_ctrl_c_stops_an_endless_loop(size):
    jitted = pl.jit(lambda x: pl.while_loop(lambda x: x[0] > 0, lambda x: x * 0.5 + 1, x))
    stops = np.zeros(size, np.float32)
    jitted(stops)
    interrupt(jitted, stops + 1)
    assert not jitted(stops).any()


@pytest.mark.parametrize("threads", [1, 3])
def test_ctrl_c_stops_one_kernel_that_would_take_hours(threads):
    jitted, x = pl.jit(lambda x: np.sin(x[:, None] * x).sum(1), threads=threads), np.ones(10**7, np.float32)
    assert len(jitted.executable(x).kernels) == 1
    interrupt(jitted, x)
    np.testing.assert_allclose(jitted(x[:2000]), 2000 * np.sin(1), rtol=1e-5)


def test_a_kernel_that_polls_gives_its_whole_result():
    jitted, x = pl.jit(lambda x: (x[:, None] < x).sum(1, np.int32), threads=2), np.arange(50_000, dtype=np.int32)
    assert "call i1 @passlab_poll" in jitted.executable(x).kernels[0].llvm()
    assert np.array_equal(jitted(x), x[::-1])


@pytest.mark.skipif(sys.platform == "win32", reason="uses the POSIX maths library")
def test_the_callers_rounding_mode_is_ignored_and_kept():
    libm = ctypes.CDLL(ctypes.util.find_library("m"))
    upward = 0x400000 if system.ARM else 0x800
    jitted, want = pl.jit(lambda x: x / 3, threads=2), BIG / 3
    jitted(BIG)
    libm.fesetround(upward)
    try:
        got, rounded_up = jitted(BIG), BIG / 3
    finally:
        libm.fesetround(0)
    assert np.array_equal(got, want)
    assert not np.array_equal(rounded_up, want)


def test_an_index_out_of_range_names_its_line():
    def pick(x, indices):
        return x[indices] + 1

    jitted = pl.jit(pick)
    for _ in range(2):
        with pytest.raises(IndexError, match=f"test_process_life.py:{pick.__code__.co_firstlineno + 1}"):
            jitted(BIG[0], np.array([1, 1003]))
    assert np.array_equal(jitted(BIG[0], np.array([1, -1])), BIG[0, [1, -1]] + 1)


def test_machine_code_is_freed_with_its_function(monkeypatch):
    monkeypatch.setattr(jit, "MAX_CACHED_KERNELS", 0)
    jitted = pl.jit(lambda x: x * 0.123)
    result = jitted(BIG)
    (code,) = map(weakref.ref, jitted.executable(BIG).native.code)
    del jitted
    gc.collect()
    assert code() is None
    assert np.array_equal(result, BIG * 0.123)


def test_equal_kernels_are_compiled_once(monkeypatch):
    texts = []
    add = llvm.Generator.add
    monkeypatch.setattr(llvm.Generator, "add", lambda self, *new, **how: texts.append(new[0]) or add(self, *new, **how))
    pl.jit(lambda x: x * 0.321)(BIG)
    assert "define void @launch" in "".join(texts)
    texts.clear()
    assert np.array_equal(pl.jit(lambda y: y * 0.321)(BIG), BIG * 0.321)
    assert "define void @launch" not in "".join(texts)


def test_a_failure_while_kernels_compile_ahead_leaves_no_thread_or_lock(monkeypatch):
    def layers(x):
        for width in range(40, 48):
            x = np.tanh(x[:, :width] @ x[:width]) * 0.789
        return x

    def fail(program):
        raise KeyboardInterrupt

    x, jitted, threads = np.eye(64, dtype=np.float32), pl.jit(layers), threading.active_count()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(jit, "EARLY_BATCH_CHARACTERS", 1)
        patch.setattr("passlab.backends.cpu.build._constant_block", fail)
        jitted(x)
    assert threading.active_count() == threads
    with ThreadPoolExecutor(1) as pool:
        np.testing.assert_allclose(pool.submit(jitted, x).result(60), layers(x), rtol=1e-4)
