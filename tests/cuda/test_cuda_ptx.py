"""What numba-cuda makes of the source: it compiles, ptxas likes it, and the PTX computes what the evaluator does."""

import itertools
import os
import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
from cuda_programs import EXACT, assert_equal, assert_same_bits, lowered, needs_numba_cuda, softmax, whole
from ptx_machine import PtxDevice

import passlab as pl
from passlab.backends.cuda import batch, toolchain
from passlab.core import Graph, emit, numerics
from passlab.core.errors import VerifyError
from passlab.core.op import OPS
from passlab.core.types import DTYPES, is_float, type_of

pytestmark = needs_numba_cuda

BENCHMARKS = Path(__file__).parents[2] / "benchmarks"
REAL = [name for name in DTYPES if name[0] != "c"]


def benchmark_programs():
    sys.path.insert(0, str(BENCHMARKS))
    try:
        programs = runpy.run_path(str(BENCHMARKS / "gpu_programs.py"))["PROGRAMS"]
        return [each for each in programs if each.group in ("ops", "fused", "dense") or each.name == "half_matmul"]
    finally:
        sys.path.pop(0)


def run_as_ptx(source, *arrays, **options):
    executable = lowered(source, *arrays, **options)
    executable.device = PtxDevice()
    return executable.run(*arrays)


def edge_values(dtype):
    if not is_float(dtype):
        low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        usual = np.array([0, 1, -1, 2, -3, 7, 8, 31, 32, 64, 100, 257, 2049, 2**24 + 1]).astype(dtype)
        return np.concatenate([usual, np.array([low, low + 1, high - 1, high], dtype)])
    info = numerics.float_info(dtype)
    sizes = [0, 0.5, 1, 1.5, 2.5, 3.3, 127.9, 130, 150, 256, 1080, 65520, 2.0**31, 2.0**63, 1 + 2.0**-8 + 2.0**-40]
    sizes += [np.inf, np.nan, *map(float, (info.max, info.smallest_normal, info.smallest_subnormal)), 1e-40]
    with np.errstate(over="ignore"):
        return np.array([*sizes, *np.negative(sizes)]).astype(dtype)


def module_of(build, *arrays, **fields):
    with Graph() as graph:
        outputs = build(*[graph.parameter(type_of(array)) for array in arrays])
    return graph.module(outputs, **fields)


def every_op(x, y, chosen):
    """Each chosen primitive that takes this dtype."""
    results = [np.where(x < y, x, y)]
    for (name, op), operands in itertools.product(list(OPS.items()), [(x,), (x, y), (x, y, x)]):
        if op.elementwise and not op.expansion and name not in ("complex", "dot_add") and chosen(op):
            try:
                results.append(emit(name, *((x, np.rint(y)) if (name, len(operands)) == ("scale2", 2) else operands)))
            except (VerifyError, TypeError):
                continue
    return results


@pytest.mark.parametrize(
    ("dtype", "flush"),
    [*((each, False) for each in ("bool", "i8", "u16", "i32", "u64", "i64", "f32", "f64")), ("f32", True)],
)
def test_the_ptx_of_every_exact_op_gives_the_evaluators_bits(dtype, flush):
    x, y = (each.ravel() for each in np.meshgrid(*[edge_values(DTYPES[dtype])] * 2))
    x, y = np.append(x, x[0]), np.append(y, y[0])  # an odd length, for one point a thread

    def is_exact(op):
        uses_library = op.name in ("fmod", "remainder", "floor_divide") and dtype[0] == "f"
        return (op.correctly_rounded or op.name == "scale2") and not uses_library

    module = module_of(lambda a, b: every_op(a, b, is_exact), x, y, flush_denormals=flush)
    assert len(module.outputs) > 12
    assert_same_bits(run_as_ptx(module, x, y), pl.evaluate(module, x, y))


def test_the_ptx_of_every_conversion_rounds_and_saturates():
    arrays = [np.resize(edge_values(DTYPES[name]), 43) for name in REAL]
    module = module_of(lambda *xs: [emit("convert", x, dtype=DTYPES[name]) for x in xs for name in REAL], *arrays)
    assert_same_bits(run_as_ptx(module, *arrays), pl.evaluate(module, *arrays))


def test_every_library_function_links():
    x = np.ones(3, np.float32)
    module = module_of(lambda a, b: every_op(a, b, lambda op: not op.correctly_rounded or op.name == "fmod"), x, x)
    assert len(module.outputs) > 25
    for kernel in lowered(module, x, x, pipeline=pl.pipeline("cuda").without("approximate-math")).kernels:
        assert ".extern" not in kernel.ptx()


@pytest.mark.parametrize(
    "name",
    ["vectors", "narrow floats", "rows across warps", "arg and any", "scan along rows", "convolution", "scatter"],
)
def test_the_ptx_of_whole_programs_gives_numpys_numbers(name):
    function, *arrays = EXACT[name]
    assert_equal(run_as_ptx(function, *arrays), function(*arrays))


def test_the_ptx_reports_an_index_out_of_range():
    with pytest.raises(IndexError, match="test_cuda_ptx"):
        run_as_ptx(lambda x, rows: x[rows], whole(5), np.array([0, 5]))


def test_the_ptx_of_a_softmax_has_wide_loads_and_the_simulators_bits():
    x = np.random.default_rng(0).standard_normal((2, 512), np.float32) * 40
    executable = lowered(softmax, x)
    assert_same_bits(run_as_ptx(softmax, x), executable.run(x))
    (kernel,) = executable.kernels
    assert re.findall(r"(?:ld|st)\.global\S*", kernel.ptx()) == ["ld.global.v4.f32", "st.global.v4.f32"]


def test_nothing_is_contracted_after_the_passes():
    pipeline = pl.pipeline("cuda").without("contract-fma")
    (kernel,) = lowered(lambda x, y: x * y + x, whole(3), whole(3), pipeline=pipeline).kernels
    assert re.findall(r"(?:mul|add|fma)\S*\.f32", kernel.ptx()) == ["mul.rn.f32", "add.rn.f32"]


@pytest.mark.parametrize("program", benchmark_programs(), ids=lambda program: program.name)
def test_the_benchmarks_kernels_compile_without_spills_or_stray_float64(program):
    for kernel in lowered(program.function, *program.stand_ins()).kernels:
        has_float64 = any(
            type.dtype == np.float64 for each in kernel.instruction.regions[0].walk() for type in each.types
        )
        for architecture in ("sm_80", "sm_90"):
            assert f".target {architecture}" in kernel.ptx(architecture)
            assert has_float64 or ".f64" not in kernel.ptx(architecture)
            for grid in kernel.resources(architecture):
                assert grid.spilled_bytes == 0 and 0 < grid.registers * grid.threads <= 1 << 16, str(grid)


def test_the_oldest_tensor_cores_take_float16_and_refuse_bfloat16():
    (kernel,) = lowered(np.matmul, *[whole(32, 32, dtype=np.float16)] * 2).kernels
    assert "m16n8k8" in kernel.ptx("sm_75") and kernel.resources("sm_75")
    (kernel,) = lowered(np.matmul, *[whole(32, 32, dtype=DTYPES["bf16"])] * 2).kernels
    with pytest.raises(pl.UnsupportedError, match="tensor_cores=False"):
        kernel.ptx("sm_75")


def test_other_processes_compile_their_share(monkeypatch, tmp_path):
    (tmp_path / "numpy.py").write_text("raise SystemExit(1)")  # which they must not import
    monkeypatch.setattr(sys, "path", list(map(os.path.abspath, sys.path)))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(batch, "WORKER_LINES", 1)
    monkeypatch.setattr(batch, "available_cores", lambda: 2)
    monkeypatch.setattr(toolchain, "COMPILED", {})
    sources = [lowered(each, whole(5)).kernels[0].grids[0].source for each in (np.negative, np.square)]
    batch.compile_ahead(sources, "sm_80")
    assert all(each.name in toolchain.COMPILED[each, "sm_80"] for each in sources)


def test_a_bad_architecture_is_refused():
    (kernel,) = lowered(np.negative, whole(3)).kernels
    for architecture, message in (("hopper", "written like 'sm_90'"), ("sm_11", "could not compile")):
        with pytest.raises(pl.Error, match=message):
            kernel.ptx(architecture)
