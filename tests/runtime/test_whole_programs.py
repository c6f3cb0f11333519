"""What one native call does besides its kernels: callbacks, seeds, weights, cuts, limits and listings."""

import itertools
import subprocess
import sys

import numpy as np
import pytest

import passlab as pl
from passlab.backends.cpu.build import CpuCode
from passlab.backends.cpu.runtime import system
from passlab.core.memory import memory_limit

X = np.arange(12, dtype=np.float32).reshape(3, 4)


def test_callbacks_run_in_order_inside_a_loop_and_get_arrays_of_their_own():
    seen = []

    def record(x):
        seen.append(x)
        return x[::-1] + 1

    def program(x):
        return pl.fori_loop(0, 3, lambda i, y: pl.callback(record, y * 2, like=y), x)

    got = pl.jit(program)(X)
    native, seen[:] = seen[-3:], []
    assert np.array_equal(got, program(X))
    np.testing.assert_equal(native, seen)


def test_an_exception_in_a_callback_reaches_the_caller():
    def positive(x):
        if (x < 0).any():
            raise ValueError("negative")
        return x

    jitted = pl.jit(lambda x: pl.callback(positive, x + 1, like=x) * 2)
    for _ in range(2):
        with pytest.raises(ValueError, match="negative"):
            jitted(-X)
        assert np.array_equal(jitted(X), X * 2 + 2)


def test_random_draws_are_new_in_each_call_and_turn_but_follow_a_seed():
    def draws(x):
        return pl.scan(lambda state, row: (state, row * 0 + pl.nn.random_uniform((4,), np.float32)), x[0], x)[1]

    jitted = pl.jit(draws)
    assert len(np.unique([jitted(X) for _ in range(3)])) == 3 * X.size
    assert np.array_equal(jitted.executable(X).run(X, seed=0)[0], pl.evaluate(pl.trace(draws, X), X))


def test_programs_for_different_shapes_share_a_mutable_weight():
    total = pl.nn.Weight(np.zeros(4, np.float32), "total")

    def accumulate(x):
        before = total.read()
        total.write(before + x.sum(0))
        return before

    jitted = pl.jit(accumulate)
    assert [jitted(x)[0] for x in (X, X, X[1:2], X)] == [0, 12, 24, 28]
    assert jitted.weights["total"][0] == 40


def three_steps(x):
    doubled = x * 2
    shifted = doubled + 1
    return shifted * shifted


def test_outputs_cuts_a_program_and_keep_holds_a_value():
    for source in (three_steps, pl.trace(three_steps, X)):
        cut = pl.jit(source, outputs=["shifted", "doubled"])
        for _ in range(2):
            np.testing.assert_equal(cut(X), (X * 2 + 1, X * 2))
    kept = pl.jit(three_steps, keep=["doubled"])
    assert "doubled" in [each.name for each in pl.lifetimes(kept.executable(X).module)]
    assert np.array_equal(kept(X), three_steps(X))
    for option in ("keep", "outputs"):
        with pytest.raises(pl.Error, match="Did you mean 'doubled'"):
            pl.jit(three_steps, **{option: ["dubled"]})(X)


def test_a_program_that_needs_more_memory_than_there_is_is_refused():
    with pytest.raises(pl.LimitError, match="GiB of results"):
        pl.jit(lambda x: x[:, None] * x)(np.ones(1 << 22))


def test_the_memory_limit_of_a_control_group_counts(tmp_path):
    for name, text in {"proc/self/cgroup": "0::/a", "sys/fs/cgroup/a/memory.max": "4096\n"}.items():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(text)
    assert memory_limit(tmp_path) == 4096


@pytest.mark.parametrize("dtype", [np.int8, np.float16, np.float32, np.int64, np.complex128])
def test_inputs_with_any_strides(dtype):
    rng = np.random.default_rng(0)
    identity = pl.jit(lambda x: x, threads=2)
    for shape, steps in [((131, 517, 3), (1, -1, 1)), ((5, 1, 40_001), (2, 1, -3)), ((9, 8, 7), (-2, 3, 1))]:
        whole = rng.integers(100, size=shape).astype(dtype)[tuple(slice(None, None, step) for step in steps)]
        for order in itertools.permutations(range(3)):
            assert np.array_equal(identity(whole.transpose(order)), whole.transpose(order))


def test_each_kernel_has_text_assembly_and_a_time():
    def program(x):
        return pl.fori_loop(0, 50, lambda i, y: np.tanh(y @ y.T @ y), x)

    executable = pl.jit(program).executable(X)
    seconds = executable.profile(X)
    assert len(seconds) == len(executable.kernels) > 1
    assert sum(seconds) > 0
    assert all("define" in kernel.llvm() and "ret" in kernel.assembly() for kernel in executable.kernels)
    assert "@program" in executable.llvm()
    with pytest.raises(pl.Error, match=r"float32\[3, 4\].*float32\[4, 3\]"):
        executable.run(X.T)


def test_code_for_another_machine_can_be_read_but_is_never_run(monkeypatch):
    monkeypatch.setenv("PASSLAB_CPU", "haswell" if system.ARM else "aarch64")
    lowered = pl.pipeline("cpu").run(pl.trace(np.add, X, X))
    assert ("vaddps" if system.ARM else "fadd") in CpuCode(lowered).assembly()
    with pytest.raises(pl.UnsupportedError, match="cannot run"):
        pl.compile(lowered)


def test_an_interrupted_compilation_leaves_the_function_usable():
    interrupts = [KeyboardInterrupt]

    def interrupt(module):
        if interrupts:
            raise interrupts.pop()
        return module

    jitted = pl.jit(three_steps, pipeline=pl.pipeline("cpu").insert(interrupt, after="assign-buffers"))
    with pytest.raises(KeyboardInterrupt):
        jitted(X)
    assert np.array_equal(jitted(X), three_steps(X))


def test_importing_and_compiling_load_no_slow_library():
    code = """if True:
        import sys, numpy, passlab
        slow = {"ml_dtypes", "numba", "onnx", "scipy", "anywidget", "ipywidgets", "matplotlib"}
        assert not (found := (slow | {"llvmlite", "passlab.core"}) & set(sys.modules)), found
        passlab.jit(numpy.exp)(numpy.ones(3))
        assert not (found := slow & set(sys.modules)), found
    """
    subprocess.run([sys.executable, "-c", code], check=True)
