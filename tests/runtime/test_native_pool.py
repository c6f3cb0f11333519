"""The thread pool and the runtime's helpers, driven by hand-written LLVM text."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from passlab.backends.cpu import abi, jit
from passlab.backends.cpu.runtime import library, system
from passlab.backends.cpu.runtime.layout import Fetch
from passlab.backends.cpu.runtime.layout import Test as Check
from passlab.backends.cpu.runtime.plan import NativeProgram, PlanBuilder
from passlab.core.errors import Error
from passlab.core.target import named_target

BASELINE = named_target("aarch64" if system.ARM else "x86-64")
PROGRAM = f"define void @program({abi.PROGRAM_PARAMETERS})"


def native(text, inputs, outputs, **fields):
    code = jit.link(text, BASELINE, ["program"])
    plan = PlanBuilder(len(inputs))
    rows = [plan.check(Fetch.ARGUMENT, None, at, Check.ARRAY, kind) for at, kind in enumerate(inputs)]
    program = NativeProgram(code["program"], code, inputs, outputs, **fields)
    return library.runtime().entry_point([lambda *args: "no plan fits", plan.finish(program, rows, bare=True)])


def each_element(body, count, source, result, **fields):
    """A program with one task an element. `body` reads from `%from` and writes to `%to`."""
    source, result = np.dtype(source), np.dtype(result)
    text = f"""{abi.PARALLEL_DECLARATION}
    define internal void @task({abi.TASK_PARAMETERS}) {{
      %input = load ptr, ptr %closure
      %second = getelementptr ptr, ptr %closure, i64 1
      %output = load ptr, ptr %second
      %from = getelementptr [{source.itemsize} x i8], ptr %input, i64 %index
      %to = getelementptr [{result.itemsize} x i8], ptr %output, i64 %index
      {body}
      ret void
    }}
    {PROGRAM} {{
      {abi.parallel("@task", "%pointers", count)}
      ret void
    }}"""
    return native(text, [((count,), source)], [((count,), result)], **fields)


# Counts its own runs in the input, and passes its index through scratch memory.
COUNT_RUNS = """
  store volatile i64 %index, ptr %scratch
  %old = atomicrmw add ptr %from, i64 1 seq_cst
  %back = load volatile i64, ptr %scratch
  store i64 %back, ptr %to"""


@pytest.mark.parametrize("threads", [1, 2, 3, 9])
@pytest.mark.parametrize("count", [0, 1, 2, 7, 1000])
def test_each_task_runs_once_with_private_scratch(threads, count):
    call = each_element(COUNT_RUNS, count, np.int64, np.int64, threads=threads, scratch_bytes=8)
    runs = np.zeros(count, np.int64)
    for _ in range(100):
        assert np.array_equal(call(runs), np.arange(count))
    assert (runs == 100).all()


def test_calls_with_different_thread_counts_overlap():
    def hammer(threads):
        call = each_element(COUNT_RUNS, 301, np.int64, np.int64, threads=threads, scratch_bytes=5000)
        runs = np.zeros(301, np.int64)
        return all(np.array_equal(call(runs), np.arange(301)) for _ in range(500)) and (runs == 500).all()

    with ThreadPoolExecutor(4) as callers:
        assert all(callers.map(hammer, [2, 3, 4, 6]))


def test_scratch_is_aligned_and_limited_to_the_threads_asked_for():
    body = "%address = ptrtoint ptr %scratch to i64\n store i64 %address, ptr %to"
    each_element(body, 10, np.int8, np.int64, threads=8)(np.zeros(10, np.int8))
    call = each_element(body, 1_000_000, np.int8, np.int64, threads=2, scratch_bytes=100)
    addresses = np.unique(call(np.zeros(1_000_000, np.int8)))
    assert (addresses % 64 == 0).all()
    assert set(addresses - addresses[0]) <= {0, 128}


@pytest.mark.parametrize("flush", [False, True, False])
def test_every_thread_uses_the_programs_float_mode(flush):
    body = "%x = load float, ptr %from\n %y = fmul float %x, 0.5\n store float %y, ptr %to"
    call = each_element(body, 500_000, np.float32, np.float32, threads=3, flush_denormals=flush)
    tiny = np.full(500_000, 2.0**-126, np.float32)
    assert (call(tiny) == (0 if flush else 2.0**-127)).all()
    assert tiny[0] * np.float32(0.5) > 0


def test_half_conversions_match_numpy():
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    body = "%x = load half, ptr %from\n %y = fpext half %x to float\n store float %y, ptr %to"
    wide = each_element(body, halves.size, np.float16, np.float32)(halves)
    np.testing.assert_array_equal(wide, halves.astype(np.float32))

    finite = np.sort(wide[np.isfinite(wide)]).astype(np.float64)
    ties = (finite[1:] + finite[:-1]) / 2
    edges = [np.nan, np.inf, -np.inf, 65519.9, 65520, 1e300, 1e-300, -0.0]
    doubles = np.concatenate([finite, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), edges])
    body = "%x = load double, ptr %from\n %y = fptrunc double %x to half\n store half %y, ptr %to"
    got = each_element(body, doubles.size, np.float64, np.float16)(doubles)
    with np.errstate(over="ignore"):
        assert np.array_equal(got.view(np.uint16), doubles.astype(np.float16).view(np.uint16))


@pytest.mark.parametrize(
    "text",
    [
        "this is not LLVM",
        "define void @program() { %x = add i64 %x, 1\n ret void }",
        "declare void @no_such_function()\n define void @program() { call void @no_such_function()\n ret void }",
    ],
)
def test_bad_llvm_text_is_an_error_and_not_an_abort(text):
    with pytest.raises(Error, match="generated code"):
        jit.link(text, BASELINE, ["program"])


def test_a_result_that_cannot_be_allocated_is_a_memory_error():
    call = native(f"{PROGRAM} {{ ret void }}", [], [((3,), np.dtype(np.int8)), ((2**60,), np.dtype(np.int8))])
    with pytest.raises(MemoryError):
        call()


def test_a_damaged_cache_file_is_replaced(tmp_path, monkeypatch):
    monkeypatch.setenv("PASSLAB_CACHE", str(tmp_path))
    text = "define void @f() { ret void }"
    code = library._cached_object_code(text)
    (file,) = tmp_path.iterdir()
    good = file.read_bytes()
    file.write_bytes(good[:-9])
    assert library._cached_object_code(text) == code
    assert file.read_bytes() == good


@pytest.mark.skipif(os.name == "nt", reason="needs POSIX permissions")
def test_a_cache_file_that_others_may_write_is_replaced(tmp_path, monkeypatch):
    monkeypatch.setenv("PASSLAB_CACHE", str(tmp_path))
    library._cached_object_code("define void @f() { ret void }")
    (file,) = tmp_path.iterdir()
    file.chmod(0o666)
    library._cached_object_code("define void @f() { ret void }")
    assert file.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    ("files", "quotas"),
    [
        ({}, []),
        ({"proc/self/cgroup": "0::/a/b", "sys/fs/cgroup/a/b/cpu.max": "max 100000"}, []),
        ({"proc/self/cgroup": "0::/a/b", "sys/fs/cgroup/a/cpu.max": "150000 100000"}, [2]),
        (
            {
                "proc/self/cgroup": "3:memory:/\n2:cpu,cpuacct:/",
                "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us": "300000",
                "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us": "100000",
            },
            [3],
        ),
    ],
)
def test_cpu_quotas(tmp_path, files, quotas):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert system.cpu_quotas(tmp_path) == quotas
