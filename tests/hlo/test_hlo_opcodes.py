"""Opcodes and forms that JAX does not print for a CPU, each against its value in NumPy."""

import json
import re

import numpy as np
import pytest
import scipy.linalg

import passlab as pl
from passlab.core.types import type_of
from passlab.frontends.hlo import from_text

random = np.random.default_rng(0)


def normal(*shape):
    return random.standard_normal(shape).astype(np.float32)


def scalar_function(body, *elements):
    parameters = (
        f"{name} = {element}[] parameter({at})"
        for at, (name, element) in enumerate(zip("abcd", elements, strict=False))
    )
    return f"{{ {' '.join(parameters)} {body} }}"


def module_of(body, *arrays):
    shapes = (re.sub("^i", "s", str(type_of(each))).replace("bool", "pred") for each in arrays)
    return from_text(
        f"main {{ {' '.join(f'p{at} = {shape} parameter({at})' for at, shape in enumerate(shapes))} {body} }}"
    )


def run(body, *arrays):
    return pl.evaluate(module_of(body, *arrays), *arrays)


def assert_near(got, want):
    np.testing.assert_allclose(got, want, rtol=1e-4, atol=1e-5)


def test_bitcast_reads_the_memory_that_layouts_describe():
    x = normal(2, 3, 4)
    got = run("c = f32[2,3,4]{0,2,1} copy(p0) b = s32[6,4]{0,1} bitcast(c)", x)
    np.testing.assert_array_equal(got, x.transpose(1, 2, 0).reshape(4, 6).T.view(np.int32))
    np.testing.assert_array_equal(run("b = c64[2,3,2] bitcast(p0)", x), x.view(np.complex64))


@pytest.mark.parametrize("dtype", [np.int8, np.int64, np.uint64])
def test_high_product(dtype):
    a, b = random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, (2, 50), dtype)
    wanted = [x * y >> 8 * a.itemsize for x, y in zip(a.tolist(), b.tolist(), strict=True)]
    assert run("h = mulhi(p0, p1)", a, b).tolist() == wanted


def test_a_short_reduction_goes_in_order_and_a_long_one_keeps_its_order():
    horner = scalar_function("r = add(multiply(a, s32[] constant(10)), b)", "s32", "s32")
    assert run(f"r = reduce(p0, p1), dimensions={{0}}, to_apply={horner}", np.int32([2, 3, 4]), np.int32(1)) == 1234
    last_nonzero = scalar_function("r = select(pred[] convert(b), b, a)", "s32", "s32")
    rows = np.tril(np.arange(1, 46, dtype=np.int32) * np.ones((45, 1), np.int32))
    got = run(f"r = reduce(p0, p1), dimensions={{1}}, to_apply={last_nonzero}", rows, np.int32(0))
    assert got.tolist() == list(range(1, 46))


@pytest.mark.parametrize(("tie", "is_argmax", "position"), [("LT", True, 1), ("GT", False, 2)])
def test_only_a_true_argmax_becomes_the_primitive(tie, is_argmax, position):
    body = f"""gt = compare(a, c), direction=GT  eq = compare(a, c), direction=EQ  tie = compare(b, d), direction={tie}
        keep = or(gt, and(eq, tie))  r = tuple(select(keep, a, c), select(keep, b, d))"""
    reducer = scalar_function(body, "s32", "s32", "s32", "s32")
    arrays = np.int32([3, 9, 9, 1]), np.arange(4, dtype=np.int32), np.int32(0)
    module = module_of(f"r = reduce(p0, p1, p2, p2), dimensions={{0}}, to_apply={reducer}", *arrays)
    assert ("reduce" in module.body.ops) == is_argmax
    assert pl.compile(module)(*arrays) == (9, position)


@pytest.mark.parametrize(
    ("body", "key", "is_ranked"),
    [
        ("r = compare(abs(b), abs(a)), direction=LT", lambda x: -abs(x), True),
        ("r = compare(subtract(abs(a), abs(b)), s32[] constant(0)), direction=LT", abs, False),
    ],
)
def test_sort_is_stable_by_any_comparator(body, key, is_ranked):
    x = random.integers(-5, 6, (21, 2), np.int32)
    module = module_of(f"s = sort(p0), dimensions={{0}}, to_apply={scalar_function(body, 's32', 's32')}", x)
    assert ("rank" in module.body.ops) == is_ranked
    np.testing.assert_array_equal(
        pl.evaluate(module, x), np.take_along_axis(x, np.argsort(key(x), 0, kind="stable"), 0)
    )


def test_map_of_a_computation_with_a_branch():
    branches = ", ".join(
        f"{key}={scalar_function(f'r = {op}(a)', 'f32')}"
        for key, op in (("true_computation", "sqrt"), ("false_computation", "negate"))
    )
    function = scalar_function(
        f"p = compare(a, f32[] constant(0)), direction=GT r = conditional(p, a, a), {branches}", "f32"
    )
    assert run(f"m = map(p0), dimensions={{0,1}}, to_apply={function}", np.float32([[4, -3]])).tolist() == [[2, 3]]


def test_scan():
    step = scalar_function("s = add(a, b) r = tuple(s, s)", "s32", "s32")
    text = f"s = scan(p0, p1), dimensions={{0}}, num_carries=1, is_reverse=true, to_apply={step}"
    sums, last = run(text, np.int32([1, 2, 3]), np.int32(10))
    assert (sums.tolist(), last) == ([16, 15, 13], 16)


def test_gather_clamps_and_scatter_skips_whole_windows():
    x, starts = np.arange(5, dtype=np.float32), np.int32([[-1, 1, 4]])
    text = "g = gather(p0, p1), offset_dims={0}, start_index_map={0}, index_vector_dim=0, slice_sizes={2}"
    assert run(text, x, starts).tolist() == [[0, 1, 3], [1, 2, 4]]
    text = "s = scatter(p0, p1, p2), update_window_dims={0}, scatter_dims_to_operand_dims={0}, index_vector_dim=0"
    got = run(
        f"{text}, to_apply={scalar_function('r = copy(b)', 'f32', 'f32')}", x, starts, np.full((2, 3), 9, np.float32)
    )
    assert got.tolist() == [0, 9, 9, 3, 4]


def test_batch_norm():
    x, scale, offset = normal(4, 3, 5), normal(3), normal(3)
    output, mean, variance = run("b = batch-norm-training(p0, p1, p2), epsilon=0.5, feature_index=1", x, scale, offset)
    assert_near((mean, variance), (x.mean((0, 2)), x.var((0, 2))))
    assert_near(output, (x - mean[:, None]) * (scale / np.sqrt(variance + 0.5))[:, None] + offset[:, None])
    text = "b = batch-norm-inference(p0, p1, p2, p3, p4), epsilon=0.5, feature_index=1"
    assert_near(run(text, x, scale, offset, mean, variance), output)
    text = "b = batch-norm-grad(p0, p1, p2, p3, p0), epsilon=0.5, feature_index=1"
    assert_near(run(text, x, scale, mean, variance)[2], x.sum((0, 2)))


@pytest.mark.parametrize("transpose", ["NO_TRANSPOSE", "TRANSPOSE", "ADJOINT"])
@pytest.mark.parametrize(("left", "lower"), [(True, True), (True, False), (False, True)])
def test_triangular_solve(transpose, left, lower):
    a, b = normal(3, 3) + 1j * normal(3, 3) + 4 * np.eye(3, dtype=np.float32), normal(3, 3) * 1j
    x = run(f"x = triangular-solve(p0, p1), left_side={left}, lower={lower}, transpose_a={transpose}", a, b)
    a = np.tril(a) if lower else np.triu(a)
    a = {"NO_TRANSPOSE": a, "TRANSPOSE": a.T, "ADJOINT": a.conj().T}[transpose]
    assert_near(a @ x if left else x @ a, b)


def test_cholesky():
    root = normal(4, 4) + 1j * normal(4, 4)
    a = root @ root.conj().T + np.eye(4, dtype=np.float32)
    upper, failed = run("c = cholesky(p0), lower=false", np.stack([a, -a]))
    assert_near(upper, scipy.linalg.cholesky(a))
    assert np.isnan(failed).all()


def test_a_long_fourier_transform():
    z = normal(2, 600) + 1j * normal(2, 600)
    assert_near(run("f = fft(p0), fft_type=IFFT, fft_length={600}", z), np.fft.ifft(z))


def test_random_numbers_have_their_distribution():
    text = """u = s32[4000] rng(p0, p1), distribution=rng_uniform  n = f32[4000] rng(p2, p2), distribution=rng_normal
        t = tuple(u, n)"""
    uniform, gaussian = run(text, np.int32(-2), np.int32(3), np.float32(5))
    assert set(uniform.tolist()) == {-2, -1, 0, 1, 2}
    np.testing.assert_allclose([gaussian.mean(), gaussian.std()], 5, atol=0.3)


def test_work_that_starts_and_ends():
    negate = scalar_function("r = negate(a)", "f32")
    text = f"""s = ((f32[]), f32[], s32[]) async-start(p0), calls={negate}  d = f32[] async-done(s)
        c = (f32[], f32[], u32[]) copy-start(d)  t = token[] after-all()  e = add-dependency(copy-done(c), t)"""
    assert run(text, np.float32(2)) == -2


def test_cublas():
    a, b, c, bias = normal(4, 2), normal(4, 3), normal(2, 3), normal(3)
    axes = {"lhs_contracting_dimensions": ["0"], "rhs_contracting_dimensions": ["0"]}
    config = {"alpha_real": 2, "beta": 1, "dot_dimension_numbers": axes, "epilogue": "BIAS_RELU"}
    text = 'g = (f32[2,3]{1,0}, s8[64]) custom-call(p0, p1, p2, p3), custom_call_target="__cublas$lt$matmul"'
    for spelling in (json.dumps({"gemm_backend_config": config}), json.dumps(json.dumps(config))):
        assert_near(run(f"{text}, backend_config={spelling}", a, b, c, bias)[0], np.maximum(2 * a.T @ b + c + bias, 0))


def test_cudnn_gradients_are_the_transposes_of_its_convolution():
    x, filters, gradient = normal(2, 8, 4), normal(3, 2, 6), normal(2, 3, 6)
    settings = (
        "window={size=3 stride=2 pad=1_1 rhs_dilate=2 rhs_reversal=1}, dim_labels=b0f_0io->b0f, feature_group_count=2"
    )

    def cudnn(target, like, *arrays):
        call = f'c = ({type_of(like)}, u8[0]) custom-call(p0, p1), custom_call_target="__cudnn$conv{target}"'
        return run(f"{call}, {settings}", *arrays)[0]

    y = cudnn("Forward", gradient, x, filters)
    assert_near(y, run(f"c = convolution(p0, p1), {settings}", x, filters))
    assert_near(np.vdot(x, cudnn("BackwardInput", x, gradient, filters)), np.vdot(y, gradient))
    assert_near(np.vdot(filters, cudnn("BackwardFilter", filters, x, gradient)), np.vdot(y, gradient))


def test_cub_sort():
    text = 's = (f32[3], s32[3], u8[8]) custom-call(p0, p1), custom_call_target="__cub$DeviceRadixSort"'
    keys, values, _ = run(f'{text}, backend_config={{"descending":true}}', np.float32([1, 3, -2]), np.int32([7, 8, 9]))
    assert (keys.tolist(), values.tolist()) == ([3, 1, -2], [8, 7, 9])
