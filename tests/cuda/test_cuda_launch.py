"""The launch path: on a GPU where there is one, and under numba's own simulator everywhere."""

import gc
import inspect
import json
import operator
import os
import subprocess
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from cuda_programs import assert_equal, centred, needs_numba_cuda, whole

import passlab as pl
from passlab.backends.cuda import DeviceArray, dlpack, toolchain
from passlab.core.types import DTYPES


@needs_numba_cuda
def test_the_launch_path_runs_under_numbas_simulator_and_fits_the_real_signatures():
    script, environment = Path(__file__).with_name("under_cudasim.py"), {**os.environ, "NUMBA_ENABLE_CUDASIM": "1"}
    done = subprocess.run([sys.executable, script], env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    calls = json.loads(done.stdout)
    assert {name for name, _, _ in calls} >= {"jit", "device_array", "event", "external_stream", "synchronize"}
    for name, count, keywords in calls:
        real = operator.attrgetter(name)(toolchain.intrinsics().cuda)
        inspect.signature(real).bind(*range(count), **dict.fromkeys(keywords))
        assert set(keywords) <= inspect.signature(real).parameters.keys()


@pytest.mark.parametrize("dtype", ["bool", "i16", "f16", "bf16", "c64"])
def test_a_capsule_describes_its_array_and_keeps_the_owner_alive(dtype):
    owner, size = np.zeros(1), DTYPES[dtype].itemsize
    references = sys.getrefcount(owner)
    capsule = dlpack.capsule(4096, (2, 3), (size, 2 * size), DTYPES[dtype], 1, owner)
    found = dlpack.Tensor.of(capsule)
    assert (found.data + found.byte_offset, found.device_type, found.device_id) == (4096, dlpack.CUDA, 1)
    assert (found.shape[:2], found.strides[:2], found.dtype) == ([2, 3], [1, 2], DTYPES[dtype])
    assert sys.getrefcount(owner) > references
    del capsule, found
    assert sys.getrefcount(owner) == references


@pytest.fixture
def cuda():
    if reason := toolchain.why_no_gpu():
        pytest.skip(reason)
    return toolchain.intrinsics().cuda


@pytest.fixture
def torch(cuda):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("PyTorch sees no GPU")
    return torch


def twice_centred(x):
    return centred(centred(x), 0)


def test_device_arrays_in_give_device_arrays_out(cuda):
    compiled, x = pl.jit(lambda x, y, scale: {"z": centred(x) * scale + y}, target="cuda"), whole(8, 64)
    z = compiled(cuda.to_device(x), x, 2.0)["z"]
    assert isinstance(z, DeviceArray)
    assert_equal([z, cuda.as_cuda_array(z).copy_to_host()], [centred(x) * 2 + x] * 2)
    assert_equal(compiled(z, z, 1.0)["z"], centred(np.asarray(z)) + np.asarray(z))
    assert type(compiled(x, x, 2.0)["z"]) is np.ndarray


def test_strided_and_misaligned_device_arrays(cuda):
    x = whole(9, 33)
    for view in (lambda x: x[1:], lambda x: x[::2, 3:], lambda x: x[:, 4]):
        assert_equal(pl.jit(np.negative, target="cuda")(view(cuda.to_device(x))), -view(x))


def test_a_replayed_graph_reads_the_new_contents(cuda, recwarn):
    compiled, x = pl.jit(twice_centred, target="cuda"), cuda.to_device(whole(20, 36))
    for seed in range(6):
        x.copy_to_device(whole(20, 36, seed=seed))
        assert_equal(compiled(x), twice_centred(whole(20, 36, seed=seed)))
    assert any(each.graph for each in compiled.executable(x)._replays.values()), list(recwarn)


def test_results_that_are_kept_do_not_share_memory(cuda):
    compiled, x = pl.jit(lambda x, step: x + step, target="cuda"), cuda.to_device(whole(100))
    results = [compiled(x, float(step)) for step in range(5)]
    gc.collect()
    assert_equal(results, [whole(100) + step for step in range(5)])


def test_an_arrays_own_stream_and_another_thread(cuda):
    x, results = cuda.to_device(whole(4, 64), stream=cuda.stream()), []
    worker = threading.Thread(target=lambda: results.append(np.asarray(pl.jit(centred, target="cuda")(x))))
    worker.start()
    worker.join()
    assert_equal(results, [centred(whole(4, 64))])


def test_dlpack_alone_is_enough(cuda):
    compiled = pl.jit(np.negative, target="cuda")
    first = compiled(cuda.to_device(whole(50)))
    methods = {name: staticmethod(getattr(first, name)) for name in ("__dlpack__", "__dlpack_device__")}
    assert_equal(compiled(type("Foreign", (SimpleNamespace,), methods)()), whole(50))


def test_too_much_memory_is_a_clear_error(cuda):
    with pytest.raises(pl.LimitError, match="no room"):
        pl.jit(lambda x: x[:, None] * x, target="cuda")(cuda.to_device(whole(1 << 19)))


def test_the_debugger_checks_and_times_on_the_gpu(cuda):
    recording = pl.debug(centred, cuda.to_device(whole(4, 64)), target="cuda")
    assert recording.check().ok and not recording.check().simulated
    assert all(0 < each.seconds < 1 for each in recording.benchmark(seconds=0.01).kernels)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int64"])
def test_pytorchs_tensors_go_in_and_come_out_without_a_copy(torch, dtype):
    compiled = pl.jit(lambda x: x + x, target="cuda")
    with torch.cuda.stream(torch.cuda.Stream()):
        x = torch.arange(1 << 20, device="cuda").remainder(50).to(getattr(torch, dtype)).reshape(1024, -1)
        for given in (x, x.T, x[:, 1:]):
            result = compiled(given)
            tensor = torch.from_dlpack(result)
            assert tensor.data_ptr() == result.address and torch.equal(tensor, given + given)
