"""Programs compiled for AArch64 give the right numbers when qemu runs them."""

import shutil
import subprocess
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import passlab as pl
from passlab.backends.cpu import jit, llvm
from passlab.backends.cpu.abi import ALIGNMENT, Context, aligned
from passlab.backends.cpu.build import CpuCode
from passlab.core.numerics import ELEMENTARY_ULPS, ulp_error

LINKER, SYSTEM = "aarch64-linux-gnu-ld", Path("/usr/aarch64-linux-gnu")

pytestmark = pytest.mark.skipif(
    not (shutil.which("qemu-aarch64") and shutil.which(LINKER) and (SYSTEM / "lib/libm.so.6").exists()),
    reason="needs Debian's qemu-user, binutils-aarch64-linux-gnu and libc6-arm64-cross",
)

# In place of the runtime: read all of memory from standard input, run the tasks in turn, and write it back.
HARNESS = """
@memory = global [{size} x i8] zeroinitializer, align {alignment}
@constants = global [1 x ptr] [{constants}]
@pointers = global [{count} x ptr] [{pointers}]
declare void @program(ptr, ptr, ptr, ptr)
declare i64 @read(i32, ptr, i64)
declare i64 @write(i32, ptr, i64)
declare ptr @memmove(ptr, ptr, i64)
declare void @_exit(i32)

define void @_start() {{
  call i64 @read(i32 0, ptr @memory, i64 {size})
  call void @program(ptr @memory, ptr @pointers, ptr @constants, {workspace})
  call i64 @write(i32 1, ptr @memory, i64 {size})
  call void @_exit(i32 0)
  unreachable
}}
define void @passlab_parallel(ptr %context, ptr %task, ptr %closure, i64 %count) {{
start:
  br label %turn
turn:
  %index = phi i64 [0, %start], [%next, %turn]
  call void %task(ptr %closure, i64 %index, {scratch})
  %next = add i64 %index, 1
  %more = icmp ult i64 %next, %count
  br i1 %more, label %turn, label %done
done:
  ret void
}}
define i1 @passlab_poll(ptr %context, ptr %scratch) {{
  ret i1 false
}}
define void @passlab_copy_bytes(ptr %context, ptr %target, ptr %source, i64 %bytes) {{
  call ptr @memmove(ptr %target, ptr %source, i64 %bytes)
  ret void
}}
"""
BASE = 0x10000000  # where the linker puts `@memory`


def link(code, harness, folder):
    machine = jit.machine(code.target)
    (folder / "program.o").write_bytes(llvm.object_code(code.llvm(), machine, jit.optimiser_for(code.llvm())))
    (folder / "harness.o").write_bytes(llvm.object_code(harness, machine))
    libraries = [SYSTEM / "lib" / name for name in ("libm.so.6", "libc.so.6")]
    options = ["-dynamic-linker", "/lib/ld-linux-aarch64.so.1", "-rpath-link", SYSTEM / "lib", f"-Tbss={BASE:#x}"]
    subprocess.run([LINKER, *options, "-o", "program", "harness.o", "program.o", *libraries], cwd=folder, check=True)


@pytest.fixture
def on_arm(monkeypatch, tmp_path):
    """Gives a function's results on AArch64, and on the evaluator."""
    monkeypatch.setenv("PASSLAB_CPU", "aarch64")

    def run(function, *arrays):
        module = pl.trace(function, *arrays)
        code = CpuCode(pl.pipeline("cpu").run(module))
        program, kernels = code.program, [each.code for each in code.kernels]
        types = [*module.body.parameter_types, *module.body.output_types]
        sizes = [Context.SIZE, program.constant_bytes, max(each.scratch_bytes for each in kernels)]
        sizes += [program.arena_bytes + max(each.shared_bytes for each in kernels), *(each.nbytes for each in types)]
        _, constants, scratch, workspace, *places, size = np.cumsum([0, *map(aligned, sizes)]).tolist()

        memory = np.zeros(size, np.uint8)
        np.ndarray((), np.int64, memory, Context.THREADS)[...] = 1
        np.ndarray((), np.int64, memory, Context.SCRATCH)[...] = BASE + scratch
        for literal, offset in program.constants.items():
            np.ndarray(literal.type.shape, literal.type.dtype, memory, constants + offset)[...] = literal.array
        views = [np.ndarray(each.shape, each.dtype, memory, at) for each, at in zip(types, places, strict=True)]
        for view, array in zip(views, arrays, strict=False):
            view[...] = array

        def address(offset):
            return f"ptr getelementptr (i8, ptr @memory, i64 {offset})"

        fields = {"constants": address(constants), "scratch": address(scratch), "workspace": address(workspace)}
        pointers = ", ".join(map(address, places))
        link(
            code,
            HARNESS.format(size=size, alignment=ALIGNMENT, count=len(places), pointers=pointers, **fields),
            tmp_path,
        )
        memory.tofile(tmp_path / "before")
        with (tmp_path / "before").open("rb") as before, (tmp_path / "after").open("wb") as after:
            command = ["qemu-aarch64", "-L", SYSTEM, tmp_path / "program"]
            subprocess.run(command, stdin=before, stdout=after, check=True, timeout=120)
        memory[:] = np.fromfile(tmp_path / "after", np.uint8)
        if np.ndarray((), np.int64, memory, Context.ERROR):
            raise IndexError("the program set its error code")
        return zip(views[len(arrays) :], pl.evaluate(module, *arrays), strict=True)

    return run


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def awkward(dtype):
    if np.dtype(dtype).kind in "iu":
        limits = np.iinfo(dtype)
        return np.array([*np.array([0, 1, -1, 2, 7, -7, 31, 64, 100]).astype(dtype), limits.min, limits.max], dtype)
    limits = ml_dtypes.finfo(dtype)
    sizes = np.array([0, 0.5, 1, 2.5, 300, limits.max, limits.tiny, limits.smallest_subnormal, np.inf, np.nan], dtype)
    return np.concatenate([sizes, -sizes])


def pairs(dtype):
    return [each.ravel() for each in np.meshgrid(awkward(dtype), awkward(dtype))]


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float32, np.float64])
def test_float_arithmetic_is_exact(on_arm, dtype):
    def arithmetic(a, b):
        conversions = [a.astype(each) for each in (np.float16, np.float64, np.int8, np.uint32, np.int64, bool)]
        return a + b, a * b, a / b, np.sqrt(a), np.rint(a), np.floor(a), np.maximum(a, b), a < b, *conversions

    for got, wanted in on_arm(arithmetic, *pairs(dtype)):
        assert ulp_error(got, wanted).max() == 0
        assert np.array_equal(np.signbit(got[got == 0]), np.signbit(wanted[got == 0]))


@pytest.mark.parametrize("dtype", [np.int8, np.uint16, np.int32, np.uint64])
def test_integer_arithmetic_is_exact(on_arm, dtype):
    def arithmetic(a, b):
        return a * b, a // b, a % b, a // 7, a << b, a >> b, abs(a), a.sum(), a.cumsum(), a.argmax(), a.astype("f4")

    for got, wanted in on_arm(arithmetic, *pairs(dtype)):
        assert np.array_equal(got, wanted)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_elementary_functions_keep_their_bounds(on_arm, dtype):
    functions = np.exp, np.expm1, np.log, np.log1p, np.tanh, np.sin, np.cos, pl.nn.erf, pl.nn.sigmoid
    spread = normal(999, dtype=dtype) * np.logspace(-8, 8, 999, dtype=dtype)
    a, b = (np.concatenate([each, spread[::step]]) for each, step in zip(pairs(dtype), (1, -1), strict=True))
    for got, wanted in on_arm(lambda a, b: (*(each(a) for each in functions), np.arctan2(a, b), a**b), a, b):
        assert ulp_error(got, wanted).max() <= ELEMENTARY_ULPS


def attention(q, k):
    return pl.nn.softmax(q @ k.mT / 4) @ k, pl.nn.layer_norm(q)


FILTERS = pl.constant(normal(32, 32, 3, 3))


def convolution(x, w):
    y = pl.nn.relu(pl.nn.conv(x, w, pads=1))
    return pl.nn.max_pool(y, 2, strides=2), pl.nn.conv(x, FILTERS)


def diffusion(u):
    return pl.fori_loop(0, 5, lambda i, u: (u + np.roll(u, 1, 0) + np.roll(u, -1, 1)) / 3, u), u.T.copy()


PROGRAMS = {
    "reductions": (lambda x: (x.sum(0), x.sum(), x.var((0, 2)), x.max(2), x.argmin(1)), normal(130, 33, 65)),
    "products": (lambda a, b: (a @ b, a[0] @ b, b.T.astype("f8") @ a.T), normal(67, 130), normal(130, 45)),
    "bytes": (
        lambda a, b: (pl.nn.integer_matmul(a.astype("u1"), b.astype("i1"), np.uint8(3), np.int8(0)), a),
        abs(normal(19, 70)) * 50,
        normal(70, 21) * 30,
    ),
    "attention": (attention, normal(2, 50, 16), normal(2, 37, 16)),
    "convolution": (convolution, normal(1, 32, 18, 18), normal(8, 32, 3, 3)),
    "ordering": (lambda x: (np.sort(x), *pl.nn.top_k(x, 5), x[0][x.argsort()]), normal(7, 300)),
    "loop": (diffusion, normal(37, 41)),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_whole_programs_agree_with_the_evaluator(on_arm, name):
    for got, wanted in on_arm(*PROGRAMS[name]):
        allowed = 1e-5 * abs(wanted).max() if wanted.dtype.kind == "f" else 0
        np.testing.assert_allclose(got, wanted, rtol=0, atol=allowed)


def test_an_index_out_of_range_is_caught(on_arm):
    with pytest.raises(IndexError, match="error code"):
        on_arm(lambda x, at: (x[at], at), normal(5), np.array([0, 5]))
