"""What long runs of the fuzzer found, each reduced."""

import numpy as np
import pytest

import passlab as pl
from passlab.debugger.judge import Expression, Shaker, Tolerance, judge


def assert_right(function, *args):
    checked = pl.debug(function, *args).check()
    assert checked.ok, checked.headline()


@pytest.mark.parametrize(
    ("top", "bottom", "dtype"),
    [
        (5e-324, 1, np.complex128),
        (1e-45, 2e-4 + 1e-4j, np.complex64),
        (1e-45j, 1e-45, np.complex64),
        (-1e38, 3e-20, np.complex64),
        (3e38 + 3e38j, 3e38 - 3e38j, np.complex64),
    ],
)
def test_a_complex_quotient_is_right_at_the_ends_of_the_range(top, bottom, dtype):
    z, w = np.array([top], dtype), np.array([bottom], dtype)
    np.testing.assert_array_equal(pl.jit(np.divide)(z, w), pl.evaluate(pl.trace(np.divide, z, w), z, w))


def test_a_complex_power_that_vanishes_is_zero_whatever_its_angle():
    assert pl.jit(np.power)(np.array([-0.9 + 0.1j]), np.array([6e307 + 0j])) == 0


def test_a_rewrite_is_judged_on_the_operands_that_an_earlier_one_of_its_step_gave():
    assert_right(lambda z: np.arcsinh(z) == 0, np.array([-1e-45], np.complex64))
    assert_right(lambda z: 1 / np.expm1(z), np.array([1.7e308], np.complex128))


@pytest.mark.parametrize("ufunc", [np.multiply, np.maximum, np.minimum])
def test_complex_updates_merge_at_indices_that_repeat(ufunc):
    def program(z, at, updates):
        z = z.copy()
        ufunc.at(z, at, updates)
        return z

    z, at = np.arange(8).reshape(4, 2) * (1 - 2j), np.array([[1, -1], [1, 3]])
    updates = np.arange(8).reshape(2, 2, 2) + 1j
    np.testing.assert_array_equal(pl.jit(program)(z, at, updates), program(z, at, updates))
    with pytest.raises(IndexError):
        pl.jit(program)(z, at + 1, updates)


def test_a_sum_that_loses_every_digit_may_give_any_finite_value_after_it():
    x = np.zeros((2, 20), np.float32)
    x[:, [0, 9, 19]] = 1e25, -1e25, 52
    assert_right(lambda x: np.cosh(x.sum(1)), x)


def test_a_sum_that_is_nearly_whole_may_be_whole():
    x = np.float32(np.random.default_rng(0).standard_normal((4000, 20)) * 1e5)
    assert_right(lambda x, base: base ** x.sum(1), x, np.full(4000, -1, np.float32))


def test_an_exact_step_may_change_the_sign_of_a_nan():
    def program(x):
        mean, variance = pl.nn.moments(x, axes=(0, 1, 2))
        return mean, np.signbit(variance)

    x = np.float32([[[np.inf, -np.inf, 1], [1, 1, np.nan]]])
    assert_right(pl.trace(program, x), x)


def test_wide_elements_far_apart_among_bytes_make_a_kernel_of_a_fair_size():
    """Each 64 positions took 32 loads of 8 registers, and LLVM took minutes over the shuffles."""
    x = np.random.default_rng(0).integers(0, 255, (4, 32, 2, 4), np.uint8)
    recording = pl.debug(lambda x: pl.nn.max_pool_with_argmax(x, 2, strides=1, dilations=2, pads=1), x)
    assert max(kernel.llvm().count("shufflevector") for kernel in recording.executable.kernels) < 1000
    assert recording.check().ok


@pytest.mark.parametrize(("shape", "axis"), [((20_000,), 0), ((3, 4099), 1), ((4099, 19), 0), ((2, 1000, 3), 1)])
def test_a_long_float64_prefix_sum_does_not_drift(shape, axis):
    cumsum, x = pl.jit(lambda x: np.cumsum(x, axis)), np.full(shape, 0.1)
    counts = np.cumsum(np.ones(shape), axis)
    np.testing.assert_array_max_ulp(cumsum(x), counts * 0.1, 2)
    assert np.signbit(cumsum(np.full(shape, -0.0))).all()
    np.moveaxis(x, axis, 0)[500] = np.inf
    np.testing.assert_array_equal(cumsum(x) == np.inf, counts > 500)


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_a_negative_power_of_a_huge_complex_number_is_zero(dtype):
    z = np.array([-np.inf, 3e38 + 3e38j], dtype)
    assert not pl.jit(lambda z: z**-99)(z).any()
    assert not pl.evaluate(pl.trace(lambda z: z**-99, z), z).any()


def test_a_complex128_power_may_lose_the_digits_of_its_angle():
    z, w = np.array([0.6 + 0.8j, -1, -1]), np.array([1e6, 1e20, -1.7e308], np.complex128)
    assert_right(pl.trace(np.power, z, w), z, w)
    assert_right(pl.trace(np.exp2, z), z - 22458j)


def test_a_sum_whose_large_terms_cancel_may_be_its_small_terms():
    def program(x):
        total = x.sum(1)
        return np.where((abs(total) > 1) & (abs(total) < 100), 1.0, 7.0)

    x = np.zeros((64, 20), np.float32)
    x[:, :3] = 1e25, -1e25, 52
    x = np.random.default_rng(0).permuted(x, axis=1)
    assert_right(pl.trace(program, x), x)


def test_sums_that_overflow_may_each_take_their_own_sign():
    numbers = np.random.default_rng(0)
    a, b = 3 * numbers.standard_normal((15, 15)), numbers.choice([-1.7e308, 1.7e308], (15, 15))

    def program(a, b):
        return pl.nn.log_softmax(np.where((y := a @ b) != y, y, y > 0), 1)

    assert_right(pl.trace(program, a, b), a, b)


def test_an_integer_that_follows_from_flips_may_take_a_value_that_no_shake_gave():
    def verdict(shaken):
        old = np.array([10])
        shaker = Shaker(lambda trial: [old + shaken(trial)], [old])
        return judge(Expression(["x"], [old], None, [shaker], is_long=True), [old + 7], Tolerance()).verdict

    assert verdict(lambda trial: trial % 2) == "rounding"
    assert verdict(lambda trial: 0) == verdict(lambda trial: (-1) ** trial) == "wrong"


@pytest.mark.parametrize("dtype", ["i8", "u8", "i16", "u16", "u32"])
def test_merged_conversions_saturate_as_each_did(dtype):
    lines = "%x = parameter : f32[4]", "%w = convert(%x, dtype=f64)", f"%y = convert(%w, dtype={dtype})", "return %y"
    result = pl.compile(pl.parse("\n".join(lines)))(np.array([-1e5, 3.5, 5e9, np.nan], np.float32))
    assert result.tolist() == [np.iinfo(result.dtype).min, 3, np.iinfo(result.dtype).max, 0]
