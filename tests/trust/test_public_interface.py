"""What scripts and rules may rely on, used as a newcomer would use it."""

import ctypes
import gc
import platform
import sys
import weakref

import numpy as np
import pytest

import passlab as pl

RNG = np.random.default_rng(0)
X = RNG.standard_normal((4, 10)).astype(np.float32)


def ops_of(module):
    return [node.op for node in module.nodes]


@pytest.mark.parametrize(
    ("ufunc", "dtype"), [(np.remainder, "f4"), (np.floor_divide, "f2"), (np.power, "i1"), (np.power, "u8")]
)
def test_a_node_has_its_ufuncs_name_in_every_dtype(ufunc, dtype):
    a, b = (abs(X) * 40).astype(dtype), (abs(X[::-1]) * 9 + 1).astype(dtype)
    for function in (lambda a, b: ufunc(a, b), lambda a, b: ufunc(a, 3), lambda a, b: ufunc(a, 1)):
        rec = pl.debug(function, a, b)
        assert ops_of(rec.module)[-1] == ufunc.__name__
        assert rec.check(edges=True).ok
        assert np.array_equal(pl.jit(function)(a, b), function(a, b))
        assert np.array_equal(pl.evaluate(pl.pipeline(["simplify"]).run(rec.module), a, b), function(a, b))


def test_a_rule_finds_a_shared_operand_with_is():
    @pl.rule("multiply", kind="exact")
    def swap_silu(node):
        x, gate = node.operands
        return gate * x if gate.producer.operands[0] is x else pl.decline("another operand")

    rec = pl.debug(lambda x, y: x * np.tanh(x) + y * np.tanh(x), X, X, pipeline=[swap_silu])
    assert (len(rec.step("swap_silu").rewrites), len(rec.step("swap_silu").declines)) == (1, 1)


def test_a_modules_values_can_be_looked_up_and_do_not_keep_it_alive():
    module = pl.trace(lambda x: np.exp(x) + x, X)
    (x,), (total,) = module.inputs, module.outputs
    assert total in module.outputs and x not in module.outputs
    assert {x: "input"}[total.producer.operands[1]] == "input"
    gone = weakref.ref(module)
    gc.disable()
    try:
        pl.pipeline([pl.rule("exp")(lambda node: np.exp2(node.operands[0]))]).run(module)
        del module, x, total
        assert gone() is None
    finally:
        gc.enable()


def test_a_rule_writes_to_arrays_in_a_jitted_helper():
    def by_halves(x, cut):
        y = np.zeros(x.shape, x.dtype)
        y[:cut], y[cut:] = -x[:cut], -x[cut:]
        return {"y": y}

    @pl.rule("negative", kind="exact")
    def inlined(node):
        return pl.jit(by_halves)(node.operands[0], 1)["y"]

    @pl.rule("negative")
    def written(node):
        node.operands[0][0] = 1

    rec = pl.debug(lambda x: -x, X, pipeline=[inlined])
    assert rec.step("inlined").changed and rec.check().ok
    with pytest.raises(pl.UnsupportedError, match=r"@pl\.jit"):
        pl.pipeline([written]).run(rec.module)


@pytest.mark.parametrize("shape", [(10,), (4, 10)])
def test_text_holds_a_captured_array(shape):
    weights = RNG.standard_normal(shape).astype(np.float32)
    module, before = pl.trace(lambda x: x * weights, X), X * weights
    text = str(module)
    weights[:] = 2
    assert str(pl.parse(text)) == text
    assert np.array_equal(pl.evaluate(pl.parse(text), X), before)
    assert np.array_equal(pl.compile(pl.parse(text))(X), before)
    assert np.array_equal(pl.evaluate(pl.parse(text, like=module), X), X * 2)


@pytest.mark.parametrize(
    "line",
    [
        '%a = external(array=opaque("a", f32[2]([1.0, 2.0]))) : f32[3]',
        '%a = external(array=opaque("a", f32[3])) : f32[3]',
        '%a = callback(function=opaque("a", f32[2]([1.0, 2.0]))) : f32[2]',
    ],
)
def test_a_captured_array_must_fit_its_node(line):
    with pytest.raises(pl.Error, match="line 1"):
        pl.parse(f"{line}\nreturn %a")


def test_a_frozen_array_is_not_also_captured():
    assert ops_of(pl.trace(lambda x: x * pl.constant(X), X)) == ["parameter", "constant", "multiply"]


def test_debug_takes_arguments_by_name():
    def scaled(x, *, scale=1.0, shift=None):
        return x * scale + shift

    rec = pl.debug(scaled, X, shift=X[0], scale=2.0, threads=1)
    assert rec.check().ok and rec.check().source.verdict != "unchecked"
    assert np.array_equal(pl.evaluate(rec.module, *rec.args), X * 2 + X[0])
    assert np.array_equal(pl.debug(pl.trace(lambda x: -x, X), x=X).args[0], X)
    with pytest.raises(pl.Error, match="Did you mean 'threads'"):
        pl.debug(scaled, X, thread=1)


def test_a_module_is_traced_without_arguments():
    module = pl.trace(np.exp, X)
    assert pl.trace(module) is module


def test_an_expected_scalar_may_stand_in_a_list():
    rec = pl.debug(lambda x: x.max(), X)
    assert rec.check(expected=[X.max()]).ok
    assert not rec.check(expected=[X.max() + 1]).ok


def test_scan_in_reverse():
    def suffix_sums(x):
        return pl.scan(lambda total, row: (total + row, {"sum": total + row}), np.zeros(10, x.dtype), x, reverse=True)

    wanted = X[::-1].cumsum(0)[::-1]
    for total, rows in (suffix_sums(X), pl.jit(suffix_sums)(X)):
        assert np.array_equal(rows["sum"], wanted) and np.array_equal(total, wanted[0])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pl.evaluate(np.exp, X), "takes a Module, not ufunc"),
        (lambda: pl.pipeline("cpu").run("model.onnx"), "takes a Module, not str"),
        (lambda: pl.evaluate(pl.trace(lambda x, n: x * n, X, 3), X, 3), "built into the module"),
        (lambda: pl.rule("exp", ulps=-1), "ulps"),
        (lambda: pl.rule("exp", ulps="2"), "ulps"),
    ],
)
def test_a_misuse_is_explained(call, message):
    with pytest.raises(pl.Error, match=message):
        call()


@pytest.mark.skipif(
    (sys.platform, platform.machine(), platform.libc_ver()[0]) != ("linux", "x86_64", "glibc"),
    reason="it writes to glibc's fenv_t for x86-64",
)
@pytest.mark.parametrize("control_bits", [0x4000, 0x8040], ids=["round-up", "flush"])
def test_folding_tracing_and_evaluating_ignore_the_callers_floating_point_mode(control_bits):
    numbers = np.concatenate([X[0], X[0] * np.float32(1e-38)])

    def thirds(x):
        return x / 3, pl.constant(numbers) / 3, np.arange(20, dtype=np.float32) / 3 + x

    def results():
        rec = pl.debug(thirds, numbers)
        arrays = *pl.jit(thirds)(numbers), *pl.evaluate(rec.module, numbers)
        return [each.tobytes() for each in arrays], rec.check().ok

    wanted, c = results(), ctypes.CDLL(None)
    usual, changed, left = ((ctypes.c_uint32 * 8)() for _ in range(3))  # the last word is MXCSR
    c.fegetenv(usual)
    changed[:] = [*usual[:7], usual[7] | control_bits]
    c.fesetenv(changed)
    try:
        got = results()
        c.fegetenv(left)
    finally:
        c.fesetenv(usual)
    assert got == wanted
    assert left[7] & control_bits == control_bits


@pytest.mark.parametrize("padding", [0, 3])
def test_an_attention_mask_neither_raises_a_false_alarm_nor_hides_a_fault(padding):
    def attend(scores, mask, values):
        e = scores + (1 - mask.astype(np.float32)) * np.finfo(np.float32).min
        e = np.exp(e - e.max(-1, keepdims=True))
        return e / e.sum(-1, keepdims=True) @ values

    args = X, (np.arange(10) >= padding).astype(np.int64), X.T.copy()
    rec = pl.debug(attend, *args)
    right = pl.evaluate(rec.module, *args)
    assert rec.check(expected=right + 1e-6).ok
    assert not rec.check(expected=right + 1e-2).ok
