"""`approximate-math`: what it writes, when it declines, and the bounds that compiled code then meets."""

import importlib.util
import itertools
import sys
from pathlib import Path

import numpy as np
import pytest

import passlab as pl
from passlab.core.events import Listener
from passlab.core.numerics import ELEMENTARY_ULPS, EXP_ULPS, flush_denormals, same_bits, ulp_error, widen
from passlab.passes.graph.simplify.strength import POWERS
from passlab.passes.kernel.approximate import FUNCTIONS

ROOT = Path(__file__).parents[2]
APPROXIMATE = pl.pipeline(["approximate-math"])
FLOATS = [np.float32, np.float64]


def load_script(path):
    spec = importlib.util.spec_from_file_location(Path(path).stem, ROOT / path)
    sys.modules[spec.name] = script = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(script)
    return script


sweep = load_script("benchmarks/ulp_sweep.py")


def edges(dtype):
    info = np.finfo(dtype)
    sizes = [0, info.smallest_subnormal, info.smallest_normal, info.eps, 0.5, 1 - info.epsneg, 1, 1 + info.eps, 2, 3]
    sizes += [np.pi / 2, np.pi, 1e5, 1e22, np.log(info.max), np.log(info.smallest_subnormal), info.max, np.inf, np.nan]
    return np.concatenate([sizes, np.negative(sizes)]).astype(dtype)


def sample(name, dtype):
    """Edge values, random bits, and values of ordinary sizes."""
    random = np.random.default_rng(0)
    bits = np.frombuffer(random.bytes(3000 * np.dtype(dtype).itemsize), dtype)
    x = np.concatenate([bits, random.standard_normal(9000) * 2 ** random.uniform(-3, 9, 9000)]).astype(dtype)
    if sweep.ufunc_of(name).nin == 1:
        return [np.concatenate([edges(dtype), x])]
    pairs = np.array(list(itertools.product(edges(dtype), repeat=2))).T
    return [np.concatenate(each) for each in zip(pairs, (x, sweep.second_operand(name, x, 2)), strict=True)]


def ops_after(function, *args, **options):
    return APPROXIMATE.configure("approximate-math", **options).run(pl.trace(function, *args)).body.ops


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", FUNCTIONS)
@np.errstate(all="ignore")
def test_compiled_functions_meet_their_bounds(name, dtype):
    if dtype == np.float64 and np.finfo(np.longdouble).nmant == 52:
        pytest.skip("this platform has nothing wider than float64 to compare with")
    ufunc, operands = sweep.ufunc_of(name), sample(name, dtype)
    assert name not in ops_after(lambda *xs: ufunc(*xs), *operands)
    got = pl.jit(lambda *xs: ufunc(*xs))(*operands)
    worst = sweep.worst_in(got, sweep.reference_of(name, dtype)(*map(widen, operands)), operands)
    assert worst.ulps <= (EXP_ULPS if name == "exp" else ELEMENTARY_ULPS), worst


@pytest.mark.parametrize("name", FUNCTIONS)
@np.errstate(all="ignore")
def test_bounds_hold_when_denormals_are_flushed(name):
    ufunc, operands = sweep.ufunc_of(name), [flush_denormals(each) for each in sample(name, np.float32)]
    got = pl.jit(lambda *xs: ufunc(*xs), flush_denormals=True)(*operands)
    wanted = sweep.reference_of(name, np.float32)(*map(widen, operands))
    tiny = np.finfo(np.float32).smallest_normal
    flushed = (got == 0) & (abs(wanted) < tiny * (1 + 1e-6))
    assert ulp_error(got, wanted)[~flushed].max() <= (EXP_ULPS if name == "exp" else ELEMENTARY_ULPS)


@pytest.mark.parametrize("dtype", FLOATS)
def test_range_reduction_near_multiples_of_half_pi(dtype):
    random = np.random.default_rng(0)
    multiples = np.concatenate([np.arange(90_000), np.rint(2 ** random.uniform(16, 40, 20_000))])
    x = (multiples * np.arccos(np.longdouble(0))).astype(dtype)
    for ufunc, got in zip(
        (np.sin, np.cos, np.tan), pl.jit(lambda x: (np.sin(x), np.cos(x), np.tan(x)))(x), strict=True
    ):
        assert ulp_error(got, ufunc(widen(x))).max() <= ELEMENTARY_ULPS


@pytest.mark.parametrize("name", ["exp", "log", "sin", "erf"])
@np.errstate(all="ignore")
def test_the_evaluator_gives_the_bits_of_compiled_code(name):
    ufunc, (x,) = sweep.ufunc_of(name), sample(name, np.float32)
    x = x[abs(x) < 1e5]  # past that, sin is the C library's
    module = APPROXIMATE.run(pl.trace(lambda x: ufunc(x), x))
    assert same_bits(pl.evaluate(module, x), pl.jit(lambda x: ufunc(x))(x))


@pytest.mark.parametrize("dtype", FLOATS)
@np.errstate(all="ignore")
def test_constant_exponents(dtype):
    (x,), cheap = sample("exp", dtype), list(POWERS)
    assert "patch" not in ops_after(lambda x: [np.power(x, y) for y in cheap], x)
    exponents = [*cheap, 5, -6, 2.25]
    powers = pl.jit(lambda x: [np.power(x, y) for y in exponents])(x)
    for y, got in zip(exponents, powers, strict=True):
        worst = sweep.worst_in(got, np.power(widen(x), np.full_like(widen(x), y)), [x])
        assert worst.ulps <= ELEMENTARY_ULPS, (y, worst)


@pytest.mark.parametrize("dtype", FLOATS)
def test_exact_answers_stay_exact(dtype):
    def answers(zero, whole, powers, five, twelve):
        return np.exp(zero), np.cos(zero), np.log10(powers), np.power(10, whole), np.exp2(whole), np.hypot(five, twelve)

    whole = np.arange(9, dtype=dtype)
    got = pl.jit(answers)(dtype(0), whole, 10**whole, dtype(5), dtype(12))
    for each, wanted in zip(got, [1, 1, whole, 10**whole, 2**whole, 13], strict=True):
        assert np.array_equal(each, wanted)


@pytest.mark.parametrize("dtype", FLOATS)
def test_the_cube_root_of_a_cube_is_exact(dtype):
    roots = np.outer(np.arange(-255, 256), [1, 2.0**-49, 2.0**30]).astype(dtype)
    assert same_bits(pl.jit(lambda x: np.cbrt(x))(roots * roots * roots), roots)


@pytest.mark.parametrize("dtype", FLOATS)
@np.errstate(all="ignore")
def test_remainders_of_floats_have_numpys_bits(dtype):
    def divisions(x, y):
        return np.fmod(x, y), x % y, x // y

    x, y = sample("fmod", dtype)
    multiples = y * np.rint(2 ** np.random.default_rng(1).uniform(0, np.finfo(dtype).nmant + 3, len(y))).astype(dtype)
    compiled = pl.jit(divisions)
    for dividends in (x, multiples, np.nextafter(multiples, 0), np.nextafter(multiples, np.inf)):
        assert all(map(same_bits, compiled(dividends, y), divisions(dividends, y)))


def test_the_evaluators_erfc_is_within_one_ulp():
    mpmath, x = pytest.importorskip("mpmath"), np.concatenate([np.linspace(-2, 3, 301), np.linspace(3, 26, 50)])
    if np.finfo(np.longdouble).nmant == 52:
        pytest.skip("this platform has nothing wider than float64")
    with mpmath.workprec(100):
        wanted = np.array([float(mpmath.erfc(each)) for each in x])
    assert ulp_error(pl.evaluate(pl.trace(sweep.ufunc_of("erfc"), x), x), wanted).max() <= 1


def test_exp_as_text():
    module = APPROXIMATE.run(pl.parse("%0 = parameter : f32[]\n%1 = exp(%0)\nreturn %1"))
    steps = [node.op for node in module.nodes if node.op not in ("parameter", "constant")]
    assert steps == ["less", "where", "greater", "where", "fma", "subtract", *["fma"] * 8, "scale2"]
    assert "%1 = scale2(" in str(module)


def test_an_op_that_is_left_out_calls_the_c_library():
    def function(x):
        return np.exp(x), np.log(x), x**x

    x = np.linspace(0.5, 2, 37, dtype=np.float32)
    assert ops_after(function, x, ops=["exp", "pow"]) & {"exp", "log", "power"} == {"log"}
    got = pl.jit(function, pipeline=pl.pipeline("cpu").configure("approximate-math", ops=[]))(x)
    assert max(ulp_error(*pair).max() for pair in zip(got, function(widen(x)), strict=True)) < 1


@pytest.mark.parametrize(("ops", "message"), [(["expp"], "has no function 'expp'"), (3, "is a list of names")])
def test_a_bad_option_is_an_error(ops, message):
    with pytest.raises(pl.Error, match=message):
        pl.pipeline("cpu").configure("approximate-math", ops=ops)


@pytest.mark.parametrize(
    ("type", "cpu", "reason"),
    [("f16", "haswell", "float16 is neither float32 nor float64"), ("f32", "x86-64", "this CPU has no fused")],
)
def test_declines(type, cpu, reason, monkeypatch):
    monkeypatch.setenv("PASSLAB_CPU", cpu)
    module, listener = pl.parse(f"%0 = parameter : {type}[4]\n%1 = exp(%0)\nreturn %1"), Listener()
    assert APPROXIMATE.passes[0].run(module, listener) is module
    assert listener.declines[0].reason.startswith(reason)


def test_the_script_derives_the_coefficients_in_use():
    mpmath = pytest.importorskip("mpmath")
    script = load_script("scripts/derive_coefficients.py")
    with mpmath.workprec(script.WORKING_BITS):
        fit = next(each for each in script.fits() if each.name == "TANH")
        assert script.polynomial_table([fit, fit]) in script.MODULE.read_text(encoding="utf-8")


def test_a_first_power_flushes_a_denormal():
    x = np.array([1e-42, -1e-42, 2], np.float32)
    assert pl.jit(lambda x: np.power(x, 1), flush_denormals=True)(x).tolist() == [0, 0, 2]
