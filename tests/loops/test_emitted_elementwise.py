"""Every elementwise primitive, in every dtype that it takes, against the evaluator."""

import itertools

import numpy as np
import pytest
from loop_helpers import TARGETS, as_tuple, lowered, on_each_cpu, one_kernel

import passlab as pl
from passlab.backends.cpu.build import CpuCode
from passlab.core import emit, tensor
from passlab.core.numerics import same_bits, ulp_error
from passlab.core.op import OPS
from passlab.core.types import DTYPES, is_float, is_narrow_float

INTEGERS = [f"{kind}{bits}" for kind in "iu" for bits in (8, 16, 32, 64)]
REAL = [DTYPES[name] for name in ("bool", *INTEGERS, "f16", "bf16", "f32", "f64")]
COMPUTED = [dtype for dtype in REAL if not is_narrow_float(dtype)]


def edge_values(dtype):
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        small = np.array([0, 1, -1, 2, 7, -7, -8, 63, 64, 100, limits.bits - 1, limits.bits]).astype(dtype)
        return np.concatenate([small, np.array([limits.min, limits.max, limits.min + 1, limits.max // 3], dtype)])
    ordinary = [0, 0.5, 1, 1.5, 2.5, 3, 127, 128, 255.9, 300, 2049, 65520, 2**31, 2**32, 2**64, 1e30, np.inf]
    others = [2**63, -1.5 * 2**63, 1e-7, 1e-40, 5e-324, 1 + 2**-11 + 2**-40, 1 + 2**-8 + 2**-40]
    with np.errstate(all="ignore"):
        return np.array([*ordinary, *others, *(-np.array(ordinary, float)), np.nan]).astype(dtype)


def arity_of(op, dtype):
    for arity in (1, 2, 3):
        try:
            op.result_types([tensor(dtype)] * arity, {})
        except (pl.Error, TypeError):
            continue
        return arity
    return None


def every_op(dtype, lanes):
    ops = {op.name: arity_of(op, dtype) for op in OPS.values() if op.elementwise and not op.expansion}
    ops = {name: arity for name, arity in ops.items() if arity and name != "complex"}
    first, second = (each.ravel() for each in np.meshgrid(*[edge_values(dtype)] * 2))
    arrays = first, second, np.roll(first, 5)

    def body(a, b, c):
        operands = {name: (a, b, c)[:arity] for name, arity in ops.items()}
        if "scale2" in ops:
            operands["scale2"] = a, np.rint(np.maximum(np.minimum(b, 1e9), -1e9))
        return [emit(name, *values) for name, values in operands.items()]

    return list(ops), one_kernel(body, arrays, lanes), arrays


def every_conversion(dtype, lanes):
    arrays = (edge_values(dtype),)
    return one_kernel(lambda x: [emit("convert", x, dtype=each) for each in REAL], arrays, lanes), arrays


def check_ops(dtype, lanes):
    names, module, arrays = every_op(dtype, lanes)
    compiled = pl.compile(module, pipeline=pl.pipeline([]))
    for name, got, wanted in zip(names, compiled(*arrays), pl.evaluate(module, *arrays), strict=True):
        if OPS[name].correctly_rounded:
            assert same_bits(got, wanted), name
        else:
            assert ulp_error(got, wanted).max() <= 3.5, name


@on_each_cpu
@pytest.mark.parametrize("dtype", COMPUTED, ids=str)
def test_vector_ops_give_the_evaluators_bits(cpu, dtype):
    check_ops(dtype, lanes=4 if cpu == "x86-64" else 16)


@pytest.mark.parametrize("dtype", COMPUTED, ids=str)
def test_scalar_ops_give_the_evaluators_bits(dtype):
    check_ops(dtype, lanes=1)


@on_each_cpu
@pytest.mark.parametrize("dtype", REAL, ids=str)
def test_conversions_round_and_saturate(cpu, dtype):
    module, arrays = every_conversion(dtype, 1 if cpu == "x86-64" and is_float(dtype) else 8)
    compiled = pl.compile(module, pipeline=pl.pipeline([]))
    for got, wanted in zip(compiled(*arrays), pl.evaluate(module, *arrays), strict=True):
        assert same_bits(got, wanted), wanted.dtype


@pytest.mark.parametrize("dtype", ["int8", "int32", "uint32", "int64"])
def test_division_by_constants(dtype):
    x = edge_values(np.dtype(dtype))
    divisors = np.array([0, -1, 1, 3, 8, -7]).astype(dtype)
    cases = list(itertools.product((np.floor_divide, np.remainder, np.fmod), divisors))
    module = one_kernel(lambda a: [function(a, divisor) for function, divisor in cases], [x], 8)
    with np.errstate(all="ignore"):
        for (function, divisor), got in zip(cases, pl.compile(module)(x), strict=True):
            np.testing.assert_array_equal(got, function(x, divisor))


@on_each_cpu
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_scale2_rounds_once_through_the_denormals(cpu, dtype):
    rng, reach = np.random.default_rng(0), np.finfo(dtype).maxexp
    x = np.ldexp(rng.uniform(1, 2, 4000), rng.integers(-reach - 20, reach, 4000)).astype(dtype)
    n = np.sort(rng.integers(-3 * reach, 3 * reach, 4000)).astype(dtype)
    module = one_kernel(lambda a, b: [emit("scale2", a, b)], [x, n], 16)
    with np.errstate(all="ignore"):
        assert same_bits(pl.compile(module)(x, n), np.ldexp(x, n.astype(np.int32)))


def test_patch_calls_the_library_only_for_rare_lanes():
    x = np.arange(70, dtype=np.float32)
    module = one_kernel(lambda a: [emit("patch", -a, np.fmod(a, 29) == 3, a, function="sin")], [x], 32)
    (got,) = as_tuple(pl.compile(module)(x))
    np.testing.assert_array_equal(got, np.where(x % 29 == 3, np.sin(x.astype(float)).astype(np.float32), -x))


@pytest.mark.parametrize("cpu", TARGETS[3:], indirect=True)
def test_every_op_can_be_selected_for_other_machines(cpu):
    modules = [every_op(np.dtype(dtype), 8)[1] for dtype in ("bool", "int8", "uint64", "float32", "float64")]
    modules += [every_conversion(np.dtype(dtype), 8)[0] for dtype in ("float16", "float64", "uint64")]
    for module in modules:
        assembly = CpuCode(lowered(module, pl.pipeline([]))).assembly()
        assert ("%xmm" in assembly) == (cpu != "aarch64")
