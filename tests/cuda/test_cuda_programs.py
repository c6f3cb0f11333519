"""Whole programs, on the simulator and, where there is one, on a GPU."""

import numpy as np
import pytest
from cuda_programs import (
    BF16,
    EXACT,
    MANY_ROWS,
    added_at,
    as_tuple,
    assert_equal,
    assert_same_bits,
    on_each_device,
    softmax,
    whole,
    widened_product,
)

import passlab as pl
from passlab.core import numerics, ops
from passlab.debugger.fuzz.hints import Hints
from passlab.debugger.fuzz.programs import random_program

pytestmark = on_each_device


@pytest.mark.parametrize("name", EXACT)
def test_programs_give_numpys_numbers(jit, name):
    function, *arrays = EXACT[name]
    assert_equal(jit(function)(*arrays), function(*arrays))


@pytest.mark.parametrize("name", ["rows in a warp", "matmul", "scan along rows", "sort", "scatter"])
def test_the_required_passes_are_enough(jit, name):
    function, *arrays = EXACT[name]
    assert_equal(jit(function, pipeline=pl.pipeline("cuda").required_only())(*arrays), function(*arrays))


@pytest.mark.parametrize("seed", range(12))
def test_random_programs_are_right_at_every_step(simulate, seed):
    program = random_program(f"cuda/{seed}", Hints())
    found = pl.debug(program.module, *program.inputs, target="cuda", simulate=simulate).blame()
    assert found is None, str(found)


@pytest.mark.parametrize(("shape", "axis"), [((300_007,), 0), ((100_003, 2), 0), ((2, 100_003), 1), ((3000, 40), 0)])
def test_long_sums_do_not_drift(jit, shape, axis):
    x = np.full(shape, 0.1, np.float32)
    assert numerics.ulp_error(jit(lambda x: x.sum(axis))(x), x.sum(axis, np.float64)).max() <= 8


@pytest.mark.parametrize(("shape", "axis"), [((250, 4), 0), ((20_003, 2), 0), ((30_001,), 0)])
def test_long_scans_of_float64_do_not_drift(jit, shape, axis):
    x, compiled = np.full(shape, 0.1), jit(lambda x: x.cumsum(axis))
    assert numerics.ulp_error(compiled(x), np.ones(shape).cumsum(axis) * 0.1).max() <= 8
    x[:100], x[100:], x[150], x[200] = -0.0, 1, np.inf, -np.inf
    with np.errstate(invalid="ignore"):
        assert_same_bits(compiled(x), x.cumsum(axis))


def test_a_deep_product_stays_within_its_bound(jit):
    a = np.full((4, 5000), 0.1, np.float32)
    np.testing.assert_allclose(jit(np.matmul)(a, a.T), a.astype(float) @ a.T, rtol=numerics.CONTRACTION_TOLERANCE)


@pytest.mark.parametrize("dtype", [np.float16, BF16])
def test_the_tensor_cores_keep_the_bound_of_a_float32_product(jit, dtype):
    a = np.random.default_rng(0).uniform(0.9, 1, (16, 3000)).astype(dtype)
    wanted = a.astype(float) @ a.astype(float).T
    np.testing.assert_allclose(jit(widened_product)(a, a.T), wanted, rtol=numerics.CONTRACTION_TOLERANCE)


@pytest.mark.parametrize("dtype", [np.float16, BF16])
def test_the_tensor_cores_keep_infinities_and_denormals_to_their_places(jit, dtype):
    a, b = np.zeros((19, 21), dtype), np.ones((21, 13), dtype)
    a[0, 20], a[1, 0], a[2, :3], a[18, 5] = np.inf, np.nan, numerics.float_info(a.dtype).smallest_subnormal, -np.inf
    b[20, 12] = 0
    with np.errstate(invalid="ignore"):
        assert_equal(jit(widened_product)(a, b), widened_product(a, b))


@pytest.mark.parametrize("shape", [(5000,), (3000, 3)])
def test_a_product_overflows_only_where_numpys_does(jit, shape):
    x = np.full(shape, 2.0)
    x[0] = 0
    assert_equal(jit(lambda x: x.cumprod(0))(x), np.zeros(shape))
    assert_equal(jit(lambda x: x.prod(0))(x), np.zeros(shape[1:]))

    def scattered(x, rows):
        products = np.ones((1, *shape[1:]))
        np.multiply.at(products, rows, x)
        return products

    assert_equal(jit(scattered)(x, np.zeros(len(x), int)), np.zeros((1, *shape[1:])))


def test_negative_zeros_outlast_the_chunks_of_a_scan_and_the_copies_of_a_scatter(jit):
    x = np.where(np.arange(40_000) == 30_000, np.float32(0), np.float32(-0.0))
    assert_same_bits(jit(np.cumsum)(x), np.cumsum(x))
    arrays = x[:9], MANY_ROWS % 4, np.where(MANY_ROWS % 4 == 1, np.float32(0), np.float32(-0.0))
    assert_same_bits(jit(added_at)(*arrays), added_at(*arrays))


@pytest.mark.parametrize("name", ["scatter into copies", "sorted scatter"])
def test_a_scatter_that_is_spread_still_checks_its_rows(jit, name):
    function, x, rows, updates = EXACT[name]
    with pytest.raises(IndexError):
        jit(function)(x, np.append(rows[1:], len(x)), updates)


@pytest.mark.parametrize("mode", ["clip", "drop"])
@pytest.mark.parametrize(("dtype", "combiner"), [(bool, "add"), (BF16, "maximum"), (np.complex64, None)])
def test_a_scatter_that_is_spread_takes_any_dtype_and_mode(jit, dtype, combiner, mode):
    def function(x, updates, rows, columns):
        return ops.scatter(x, updates, rows, columns, combiner=combiner, mode=mode)

    rows, columns = (whole(301, dtype=np.int8, seed=seed) * 2 for seed in (1, 2))
    arrays = whole(7, 5, 3, dtype=dtype), whole(301, 3, dtype=dtype, seed=3), rows, columns
    assert_same_bits(jit(function)(*arrays), pl.evaluate(pl.trace(function, *arrays), *arrays))


def test_a_variance_survives_a_large_mean(jit):
    x = np.random.default_rng(0).normal(1000, 1, (4, 96, 96, 8)).astype(np.float32)
    assert numerics.ulp_error(jit(lambda x: x.var((0, 1, 2)))(x), x.var((0, 1, 2), np.float64)).max() <= 4


def test_softmax_is_accurate_and_has_the_same_bits_each_time(jit):
    x, compiled = np.random.default_rng(0).standard_normal((5, 777), np.float32), jit(softmax)
    first = compiled(x)
    np.testing.assert_allclose(first, softmax(x.astype(float)), rtol=1e-6)
    for _ in range(4):
        assert_same_bits(compiled(x), first)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("function", [np.tan, np.sin, np.log1p, np.cbrt], ids=lambda each: each.__name__)
@pytest.mark.parametrize("left_out", [(), ("approximate-math",)], ids=["polynomial", "library"])
def test_elementary_functions_hold_their_bound_far_out(jit, function, dtype, left_out):
    x = np.geomspace(1e-30, 1e30, 301).astype(dtype)
    got = jit(function, pipeline=pl.pipeline("cuda").without(*left_out))(x)
    assert numerics.ulp_error(got, function(numerics.widen(x))).max() <= numerics.ELEMENTARY_ULPS


def test_nan_wins_wherever_it_stands(jit):
    x = np.where(np.eye(70, 600, 3, bool) | np.eye(70, 600, 500, bool), np.float32(np.nan), whole(70, 600))
    extremes = jit(lambda x: (x.max(1), x.argmin(1), x.min(0), x.argmax(0), np.sort(x[:2, -130:])))
    assert_equal(extremes(x), extremes.__wrapped__(x))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_denormals_are_kept_unless_they_are_to_be_flushed(jit, dtype):
    x = np.array([1, -1, 2**-4, -(2**-4)], dtype) * np.finfo(dtype).smallest_normal

    def function(x):
        return x * 0.5, x > 0, -x, x[2:3].sum()

    assert_same_bits(jit(function)(x), function(x))
    flushed = np.array([0.0, -0.0] * 2, dtype), np.arange(4) == 0, -x, dtype(0)
    assert_same_bits(jit(function, flush_denormals=True)(x), flushed)


def test_complex_numbers_and_strided_inputs(jit):
    z = (whole(6, 10) + 1j * whole(6, 10, seed=1))[::-1, ::2]
    assert_equal(jit(lambda z: (z * z.conj()).sum(0))(z), (z * z.conj()).sum(0))


def test_an_index_out_of_range_raises_and_the_next_call_works(jit):
    pick = jit(lambda x, rows: x[rows] + 1)
    with pytest.raises(IndexError, match="test_cuda_programs"):
        pick(whole(5, 3), np.array([0, 1 << 40]))
    assert_equal(pick(whole(5, 3), np.array([0, -1])), whole(5, 3)[[0, -1]] + 1)


def test_a_captured_array_is_read_at_each_call(jit):
    offsets = np.zeros(4, np.float32)
    shift = jit(lambda x: x + offsets)
    for step in range(3):
        offsets[:] = step
        assert_equal(shift(whole(4)), whole(4) + step)


def test_a_callback_may_call_the_same_program(jit):
    def again(x):
        return compiled(x) if x[0] < 3 else x

    def function(x):
        doubled = x * 2
        return pl.callback(again, doubled, like=x) + doubled

    compiled = jit(function)
    assert_equal(compiled(np.ones(3, np.float32)), np.full(3, 10, np.float32))


def test_weights_last_from_call_to_call(simulate):
    with pl.BufferBuilder() as b:
        total = b.weight(np.zeros(3, np.float32), "total")
        b.apply(np.add, ins=[b.input(b.type(np.float32, (3,)), "x")], inouts=[total])
        b.result(total)
    compiled = pl.compile(b.module, target="cuda", simulate=simulate)
    assert_equal([compiled(whole(3)), compiled(whole(3)), compiled.weights["total"]], [whole(3), *[2 * whole(3)] * 2])


def test_a_seed_draws_what_it_does_on_the_evaluator(jit):
    def noisy(x):
        return x + pl.nn.random_uniform((64,))

    x, compiled = whole(64), jit(noisy)
    assert_same_bits(compiled.executable(x).run(x, seed=0), as_tuple(pl.evaluate(pl.trace(noisy, x), x)))
    assert not np.array_equal(compiled(x), compiled(x))
