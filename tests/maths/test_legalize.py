"""Narrow floats, complex numbers and quantised integers: as text, compiled, and folded."""

import itertools
from pathlib import Path

import numpy as np
import pytest
from ml_dtypes import bfloat16

import passlab as pl
from passlab.core import ops
from passlab.core.numerics import same_bits, ulp_error, widen
from passlab.core.ops.encoding import as_quantized, dequantize, quantize
from passlab.core.text.printer import print_module

NARROW = [np.dtype(np.float16), bfloat16]
COMPLEX = [np.complex64, np.complex128]
INTEGERS = [np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32]


def rewritten(name, text):
    lines = print_module(pl.pipeline([name]).run(pl.parse(text))).splitlines()[3:]
    return "\n".join(lines)


def normal(shape, dtype, seed=0):
    real, imag = np.random.default_rng(seed).standard_normal((2, *shape))
    return (real + 1j * imag if np.dtype(dtype).kind == "c" else real).astype(dtype)


def test_narrow_arithmetic_is_done_in_float32_and_moves_are_not():
    text = "%0 = parameter : f16[2,2]\n%1 = transpose(%0, permutation=(1, 0))\n%2 = sqrt(%1)\nreturn %2"
    assert rewritten("legalize-narrow-floats", text).splitlines()[1:] == [
        "%1 = transpose(%0, permutation=(1, 0)) : f16[2,2]",
        "%3 = convert(%1, dtype=f32) : f32[2,2]",
        "%4 = sqrt(%3) : f32[2,2]",
        "%2 = convert(%4, dtype=f16) : f16[2,2]",
        "return %2",
    ]


@pytest.mark.parametrize("dtype", NARROW, ids=str)
@np.errstate(all="ignore")
def test_narrow_floats_round_after_each_op(dtype):
    def function(a, b):
        return a * b + a, (a - b) / b, np.sqrt(a), -abs(a), np.floor(a), a < b, np.where(a == b, a, b)

    a = np.arange(1 << 16, dtype=np.uint16).view(dtype)
    b = np.random.default_rng(0).permutation(a)
    for got, wanted in zip(pl.jit(function)(a, b), function(a, b), strict=True):
        assert same_bits(got, wanted)


@pytest.mark.parametrize("dtype", NARROW, ids=str)
def test_narrow_floats_accumulate_in_float32(dtype):
    def function(x, matmul):
        return x.sum(), x.sum(0), matmul(x.T, x), np.cumsum(x, 0), np.exp(x), x.max(1), np.sort(x, 1)

    x = abs(normal((5000, 3), dtype))
    for got, wanted in zip(pl.jit(lambda x: function(x, ops.matmul))(x), function(widen(x), np.matmul), strict=True):
        assert got.dtype == dtype
        assert ulp_error(got, wanted).max() < 0.52


def test_complex_parts_are_interleaved_only_at_the_ends():
    text = "%0 = parameter : c64[3]\n%1 = conjugate(%0)\n%2 = imag(%1)\nreturn %2"
    assert rewritten("legalize-complex", text).splitlines()[1:] == [
        "%3 = reinterpret(%0) : f32[3,2]",
        "%6 = slice(%3, starts=(0, 1), steps=(1, 1), shape=(3, 1)) : f32[3,1]",
        "%7 = reshape(%6, shape=(3,)) : f32[3]",
        "%8 = negative(%7) : f32[3]",
        "return %8",
    ]


UNARY = [
    *(np.negative, np.conjugate, np.absolute, np.rint, np.sign, np.square, np.reciprocal, np.sqrt),
    *(
        np.exp,
        np.exp2,
        np.expm1,
        np.log,
        np.log2,
        np.log10,
        np.log1p,
        np.sin,
        np.cos,
        np.tan,
        np.sinh,
        np.cosh,
        np.tanh,
    ),
    *(np.arcsin, np.arccos, np.arctan, np.arcsinh, np.arccosh, np.arctanh, np.isnan, np.isinf, np.isfinite),
]
BINARY = [np.add, np.subtract, np.multiply, np.divide, np.maximum, np.minimum, np.equal, np.not_equal, np.less_equal]


def legalized(function, *args):
    """The function's results on the evaluator, after the pass: quicker than compiling each formula."""
    return pl.evaluate(pl.pipeline(["expand-composites", "legalize-complex"]).run(pl.trace(function, *args)), *args)


def grid(parts, dtype):
    signed = [*parts, *np.negative(parts)]
    return np.array([complex(*pair) for pair in itertools.product(signed, repeat=2)], dtype)


@pytest.mark.parametrize("dtype", COMPLEX)
@pytest.mark.parametrize("ufunc", UNARY + BINARY, ids=lambda ufunc: ufunc.__name__)
def test_complex_formulas(ufunc, dtype):
    operands = [np.concatenate([normal((300,), dtype, seed), grid([0.0, 0.5, 3.0], dtype) + seed]) for seed in (0, 7)]
    operands[0][300:] = grid([0.0, 0.5, 3.0], dtype)  # both sides of each branch cut
    with np.errstate(all="ignore"):
        wanted = ufunc(*map(widen, operands[: ufunc.nin]))
    got = legalized(lambda *zs: ufunc(*zs), *operands[: ufunc.nin])
    assert ulp_error(got, wanted)[np.isfinite(wanted)].max() <= (0 if got.dtype == bool else 8)


def test_the_sign_of_a_complex_number_with_one_infinite_part():
    z = np.complex64([complex(np.inf, -1), complex(2, -np.inf), complex(-np.inf, np.nan)])
    assert legalized(np.sign, z).tolist() == [1, -1j, -1]


@pytest.mark.parametrize("ufunc", UNARY, ids=lambda ufunc: ufunc.__name__)
@np.errstate(all="ignore")
def test_complex_formulas_on_extreme_values(ufunc):
    z = grid([0.0, 1e-30, 1.0, 89.0, 1e30, 3e38, np.inf, np.nan], np.complex64)
    got, wanted = legalized(lambda z: ufunc(z), z), pl.evaluate(pl.trace(lambda z: ufunc(z), z), z)
    assert np.array_equal(np.isfinite(got), np.isfinite(wanted)), z[np.isfinite(got) != np.isfinite(wanted)]


@pytest.mark.parametrize("dtype", COMPLEX)
def test_complex_programs_compile(dtype):
    def function(z, w, order):
        grown = pl.fori_loop(0, 3, lambda _, state: state * z + 1j, w)
        moved = np.concatenate([z.T[order], np.pad(w, 1)[1:, 2:-1]]).reshape(-1)[::-2]
        mixed = np.where(z.real > 0, z / w, z.imag).astype(np.complex128).astype(dtype)
        return grown, moved, mixed, z @ w.T, z.sum(0), z.prod(1), np.cumprod(z, 1), z**3, z**w, abs(z), z.astype(bool)

    args = normal((4, 5), dtype), normal((4, 5), dtype, 1), np.array([3, 0, -1])
    for got, wanted in zip(pl.jit(function)(*args), function(*args), strict=True):
        assert got.dtype == wanted.dtype
        np.testing.assert_allclose(got, wanted, rtol=50 * np.finfo(dtype).eps)


@pytest.mark.parametrize("size", [1e-44, 1e-38, 1e38])
def test_a_complex_quotient_of_extreme_operands(size):
    z, w = (np.complex64(each) * np.float32(size) for each in ([3 + 2j, -1j], [2 + 3j, 3 - 3j]))
    assert ulp_error(pl.jit(lambda z, w: z / w)(z, w), widen(z) / widen(w)).max() <= 2


def test_a_complex_power_with_a_large_exponent():
    z = np.complex64([0.7 - 0.2j, 1.1 + 0.5j])
    assert ulp_error(pl.jit(lambda z: z**-100)(z), widen(z) ** -100).max() <= 1


def test_a_hand_written_kernel_on_complex_numbers_is_refused():
    text = (Path(__file__).parents[1] / "text/samples/kernel.plir").read_text(encoding="utf-8")
    with pytest.raises(pl.UnsupportedError, match="cannot hold complex numbers"):
        pl.compile(pl.parse(text.replace("f32", "c64")))


def test_a_whole_complex_power_is_multiplied_out():
    assert pl.jit(lambda z: z**6)(np.array([1j, 1 + 1j])).tolist() == [-1, -8j]


def test_quantised_moves_work_on_the_stored_integers():
    text = "%0 = parameter : i8<0.5, 3>[2]\n%1 = reshape(%0, shape=(2, 1))\n%2 = maximum(%1, %1)\nreturn %2"
    assert rewritten("legalize-quantized", text).splitlines()[1:] == [
        "%3 = reinterpret(%0) : i8[2]",
        "%4 = reshape(%3, shape=(2, 1)) : i8[2,1]",
        "%6 = maximum(%4, %4) : i8[2,1]",
        "%2 = reinterpret(%6) : i8<0.5, 3>[2,1]",
        "return %2",
    ]


@pytest.mark.parametrize("dtype", INTEGERS)
def test_quantize_rounds_to_even_and_saturates(dtype):
    def function(x):
        q = quantize(x, scale=0.5, offset=10, dtype=dtype)
        return q, dequantize(q, dtype=np.float64)

    stored, numbers = pl.jit(function)(np.array([0.25, 0.75, -1.3, np.nan, np.inf, -1e30], np.float32))
    wanted = [10, 12, 7, 10, np.iinfo(dtype).max, np.iinfo(dtype).min]
    assert (stored.dtype, stored.tolist()) == (dtype, wanted)
    assert numbers.tolist() == [(n - 10) / 2 for n in wanted]


def quantised_arithmetic(m, n):
    a, b = as_quantized(m, scale=0.5, offset=3), as_quantized(n, scale=0.25, offset=1)
    return quantize(a * b + a, scale=2.0, dtype=m.dtype), a @ b.T, a.sum(), a.T.max(1), a > b, a.astype(float)


@pytest.mark.parametrize("dtype", INTEGERS)
def test_arithmetic_on_quantised_integers_uses_the_numbers_that_they_stand_for(dtype):
    m, n = np.random.default_rng(0).integers(0, 100, (2, 3, 5)).astype(dtype)
    a, b, limits = (m - 3.0) * 0.5, (n - 1.0) * 0.25, np.iinfo(dtype)
    wanted = np.clip(np.rint((a * b + a) / 2), limits.min, limits.max), a @ b.T, a.sum(), a.max(0), a > b, a
    for got, each in zip(pl.jit(quantised_arithmetic)(m, n), wanted, strict=True):
        assert np.array_equal(got, each)


@pytest.mark.parametrize("call", ["add(%q, %q)", "negative(%q)", "convert(%q, dtype=f32)", "matmul(%q, %q)"])
def test_the_ir_refuses_arithmetic_on_the_stored_integers(call):
    with pytest.raises(pl.VerifyError, match="dequantise"):
        pl.parse(f"%q = parameter : i8<0.5, 3>[2,2]\n%r = {call}\nreturn %r")


@pytest.mark.parametrize("dtype", NARROW + COMPLEX + INTEGERS, ids=lambda dtype: np.dtype(dtype).name)
def test_folded_constants_have_the_bits_that_kernels_give(dtype):
    def function(a, b):
        return quantised_arithmetic(a, b)[0] if a.dtype.kind in "iu" else a * b - a

    a, b = (
        abs(normal((3, 5), float, seed) * 30).astype(dtype) if dtype in INTEGERS else normal((3, 5), dtype, seed)
        for seed in (0, 1)
    )
    recording = pl.debug(lambda: function(pl.constant(a), pl.constant(b)))
    assert not {"kernel", "launch"} & recording.steps[-1].after.body.ops
    assert same_bits(pl.jit(lambda: function(pl.constant(a), pl.constant(b)))(), pl.jit(function)(a, b))
