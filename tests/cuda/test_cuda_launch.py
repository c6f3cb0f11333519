"""The launch path: on a GPU where there is one, and on a stand-in for its driver everywhere."""

import gc
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from cuda_programs import assert_equal, centred, fibonacci, whole

import passlab as pl
from passlab.backends.cuda import DeviceArray, dlpack, toolchain
from passlab.backends.cuda.device import Device
from passlab.backends.cuda.driver import LEGACY_STREAM
from passlab.backends.cuda.gpu import Gpu, gpu
from passlab.backends.cuda.steps import upload
from passlab.core.types import DTYPES


@pytest.fixture
def real():
    if reason := toolchain.why_no_gpu():
        pytest.skip(reason)


@pytest.fixture
def fake(monkeypatch):
    package = pytest.importorskip("cuda.bindings")
    from fake_driver import FakeBindings

    bindings = FakeBindings()
    monkeypatch.setattr(package, "driver", bindings)
    monkeypatch.setattr(toolchain, "why_no_gpu", lambda: None)
    monkeypatch.setattr(toolchain, "ptx", bindings.driver.ptx)
    monkeypatch.setattr(Gpu, "prepare", Device.prepare)
    gpu.cache_clear()
    yield bindings
    gpu.cache_clear()


@pytest.fixture(params=["fake", "real"])
def either(request):
    request.getfixturevalue(request.param)


@pytest.fixture
def torch(real):
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("PyTorch sees no GPU")
    return torch


def on_gpu(array, view=lambda x: x, stream=None):
    """Another library's array: a view of a copy on the GPU."""
    block, part = gpu().allocate(array.nbytes), view(array)
    upload(gpu(), block.address, array)
    data = block.address + part.ctypes.data - array.ctypes.data, False
    interface = {**part.__array_interface__, "data": data, "stream": stream}
    return SimpleNamespace(__cuda_array_interface__=interface, block=block)


def jit(function):
    return pl.jit(function, target="cuda")


def thrice_centred(x):
    return centred(centred(centred(x), 0))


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


def test_device_arrays_in_give_device_arrays_out(either):
    compiled, x = jit(lambda x, y, scale: {"z": centred(x) * scale + y}), whole(8, 64)
    z = compiled(on_gpu(x), x, 2.0)["z"]
    assert isinstance(z, DeviceArray)
    assert_equal(z, centred(x) * 2 + x)
    assert_equal(compiled(z, z, 1.0)["z"], centred(np.asarray(z)) + np.asarray(z))
    assert type(compiled(x, x, 2.0)["z"]) is np.ndarray


@pytest.mark.parametrize("x", [whole(1, dtype=np.int8), whole(3, 0), whole(200, 100)], ids=["a byte", "empty", "large"])
def test_arrays_of_any_size_go_there_and_back(either, x):
    assert_equal([jit(np.negative)(x), jit(np.negative)(on_gpu(x))], [-x, -x])


def test_loops_and_index_checks(either):
    assert_equal(jit(fibonacci)(on_gpu(whole(24)), whole(24, seed=1)), fibonacci(whole(24), whole(24, seed=1)))
    with pytest.raises(IndexError):
        jit(lambda x, rows: x[rows])(on_gpu(whole(2, 24)), np.array([2]))


def test_strided_and_misaligned_device_arrays(either):
    x = whole(9, 33)
    for view in (lambda x: x[1:], lambda x: x[::-2, 3:], lambda x: x[:, 4]):
        assert_equal(jit(np.negative)(on_gpu(x, view)), -view(x))


def test_a_replayed_graph_reads_the_new_contents(either):
    compiled, x = jit(thrice_centred), on_gpu(whole(20, 36))
    for seed in range(6):
        upload(gpu(), x.block.address, whole(20, 36, seed=seed))
        assert_equal(compiled(x), thrice_centred(whole(20, 36, seed=seed)))
    assert any(each.graph for each in compiled.executable(x)._replays.values())


def halved_until_small(x):
    return pl.while_loop(lambda x: abs(x).max() > 1, lambda x: x / 2, x)


@pytest.mark.parametrize(("function", "repeats"), [(lambda x: fibonacci(x, -x), True), (halved_until_small, False)])
def test_a_loop_is_replayed_unless_an_input_decides_its_length(either, function, repeats):
    compiled, x = jit(function), on_gpu(whole(50))
    for scale in range(1, 7):
        upload(gpu(), x.block.address, whole(50) * scale)
        assert_equal(compiled(x), function(whole(50) * scale))
    assert any(each.graph for each in compiled.executable(x)._replays.values()) == repeats


def test_a_replay_reads_captured_arrays_and_checks_indices(either):
    table, rows = whole(5), on_gpu(np.array([1, 4]))
    compiled = jit(lambda rows: np.take(table, rows))
    for step in range(4):
        table += step
        assert_equal(compiled(rows), table[[1, 4]])
    upload(gpu(), rows.block.address, np.array([1, 5]))
    with pytest.raises(IndexError):
        compiled(rows)


def test_replays_share_the_memory_that_their_copies_pass_through(fake):
    def function(x):
        return fibonacci(x, x * 2)

    compiled, arrays = jit(function), [on_gpu(whole(900, seed=seed)) for seed in range(6)]
    counts = set()
    for seed, x in [*enumerate(arrays)] * 3:
        assert_equal(compiled(x), function(whole(900, seed=seed)))
        counts.add(len(fake.driver.blocks))
    assert len(counts) == 1 and compiled.executable(x)._asides


def test_a_model_takes_a_list_of_one_at_every_call(either):
    compiled, x = pl.compile(pl.trace(np.add, whole(1, 4), whole(1)), target="cuda"), whole(1, 4)
    for _ in range(2):
        assert_equal([compiled(on_gpu(x), [1.0]), compiled([on_gpu(x[0])], x[0, :1])], [x + 1, x + x[0, 0]])


def test_results_that_are_kept_do_not_share_memory(either):
    compiled, x = jit(lambda x, step: thrice_centred(x) + step), on_gpu(whole(5, 20))
    results = [compiled(x, float(step)) for step in range(20)]
    gc.collect()
    assert_equal(results, [thrice_centred(whole(5, 20)) + step for step in range(20)])


def test_threads_call_one_program_at_once(either):
    compiled, results = jit(thrice_centred), {}

    def work(seed):
        results[seed] = [compiled(whole(4, 64, seed=seed)) for _ in range(5)]

    workers = [threading.Thread(target=work, args=(seed,)) for seed in range(4)]
    for step in ("start", "join"):
        for worker in workers:
            getattr(worker, step)()
    for seed in range(4):
        assert_equal(results[seed], [thrice_centred(whole(4, 64, seed=seed))] * 5)


def test_dlpack_alone_is_enough(either):
    first = jit(np.negative)(on_gpu(whole(50)))
    methods = {name: staticmethod(getattr(first, name)) for name in ("__dlpack__", "__dlpack_device__")}
    assert_equal(jit(np.negative)(type("Foreign", (SimpleNamespace,), methods)()), whole(50))


def test_too_much_memory_is_a_clear_error(either):
    with pytest.raises(pl.LimitError, match="no room"):
        jit(lambda x: x[:, None] * x)(on_gpu(whole(1 << 19)))


def test_a_call_waits_for_an_arguments_stream_which_then_waits_for_the_call(fake):
    compiled, x = jit(np.negative), on_gpu(whole(4), stream=77)
    compiled(x)
    fake.calls.clear()
    compiled(x)
    order = [
        each[1] if "Wait" in each[0] else "launch" for each in fake.calls if "Wait" in each[0] or "Launch" in each[0]
    ]
    assert order == [LEGACY_STREAM, "launch", 77]


@pytest.mark.parametrize(("stream", "waits"), [(LEGACY_STREAM, False), (77, True)])
def test_memory_that_another_stream_read_is_used_again_only_after_a_wait(fake, stream, waits):
    compiled, x = jit(np.negative), on_gpu(whole(4000))
    result = compiled(x)
    address = result.address
    result.__dlpack__(stream=stream)
    del result
    fake.calls.clear()
    assert compiled(x).address == address
    assert (("cuCtxSynchronize",) in fake.calls) == waits


def test_released_memory_goes_back_to_the_driver(fake):
    kept, _ = gpu().allocate(10), gpu().allocate(1000).address
    gpu().pool.release()
    assert list(fake.driver.blocks) == [kept.address]


def test_the_debugger_checks_and_times_on_the_gpu(real):
    recording = pl.debug(centred, on_gpu(whole(4, 64)), target="cuda")
    assert recording.check().ok and not recording.check().simulated
    assert all(0 < each.seconds < 1 for each in recording.benchmark(seconds=0.01).kernels)


def test_the_code_for_the_oldest_tensor_cores_runs_on_later_ones(real, monkeypatch):
    monkeypatch.setattr(gpu(), "architecture", "sm_75")
    a, b = whole(52, 150, dtype=np.float16), whole(150, 44, dtype=np.float16, seed=1)
    assert_equal(jit(np.matmul)(a, b), a @ b)


def test_another_thread_may_wait_for_the_gpu_while_graphs_are_made(real):
    x, done = on_gpu(whole(50)), threading.Event()

    def keep_waiting():
        while not done.is_set():
            gpu().synchronize()

    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(keep_waiting)
        try:
            compiled = jit(lambda x: pl.fori_loop(0, 501, lambda _, x: x[::-1] + 1, x))
            for _ in range(5):
                assert_equal(compiled(x), whole(50)[::-1] + 501)
        finally:
            done.set()
        waiting.result()


def test_numbas_arrays_on_their_own_stream(real):
    cuda, x = toolchain.intrinsics().cuda, whole(4, 64)
    result = jit(centred)(cuda.to_device(x, stream=cuda.stream()))
    assert_equal(cuda.as_cuda_array(result).copy_to_host(), centred(x))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int64"])
def test_pytorchs_tensors_go_in_and_come_out_without_a_copy(torch, dtype):
    compiled = jit(lambda x: x + x)
    with torch.cuda.stream(torch.cuda.Stream()):
        x = torch.arange(1 << 20, device="cuda").remainder(50).to(getattr(torch, dtype)).reshape(1024, -1)
        for given in (x, x.T, x[:, 1:], x[:1].expand(3, -1), x[0, 5], x[:0]):
            result = compiled(given)
            tensor = torch.from_dlpack(result)
            assert torch.equal(tensor, given + given) and (tensor.data_ptr() == result.address or not result.size)


def test_a_tensors_pending_conjugation_or_negation_counts(torch):
    z = torch.tensor([1 + 2j, 3 - 4j], device="cuda").conj()
    for given in (z, z.imag):
        assert torch.equal(torch.from_dlpack(jit(lambda x: x + x)(given)), given + given)


def test_a_tensor_that_needs_a_gradient_is_refused(torch):
    x = torch.nn.Parameter(torch.ones(3, device="cuda"))
    with pytest.raises(pl.Error, match="gradients"):
        jit(np.negative)(x)
    with torch.no_grad():
        assert_equal(jit(np.negative)(x), -np.ones(3, np.float32))


def test_a_slow_stream_is_waited_for(torch):
    compiled, x = jit(np.negative), torch.zeros(1 << 20, device="cuda")
    compiled(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**8)
        result = compiled(x.fill_(1))
        x.fill_(2)
    assert (np.asarray(result) == -1).all()
