"""The launch path: a GPU, through numba-cuda.

All work goes to the legacy default stream, which is also PyTorch's and CuPy's unless they are told otherwise. So it
is ordered with theirs, and memory can be used again as soon as its last use has been queued.
"""

from __future__ import annotations

import functools
import warnings
import weakref
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from passlab.backends.cuda import toolchain
from passlab.backends.cuda.device import Block, Device, Launch
from passlab.backends.cuda.source import Source
from passlab.core.errors import Error, LimitError

if TYPE_CHECKING:
    from passlab.backends.cuda.arrays import DeviceArray

LEGACY_STREAM = 1  # its handle in CUDA, and its number in `__cuda_array_interface__` and DLPack
GRAIN = 512  # bytes; blocks that round up to the same size can stand in for each other
MOST_SPARE_BYTES = 4 << 30
MOST_KERNELS = 1024
OUT_OF_MEMORY = 2  # CUDA_ERROR_OUT_OF_MEMORY


@functools.cache
def gpu() -> Gpu:
    """The GPU that is current when it is first needed."""
    if reason := toolchain.why_no_gpu():
        raise Error(f'target="cuda" cannot run here, as {reason}. With simulate=True, its kernels run on the CPU.')
    return Gpu(toolchain.intrinsics().cuda)


class Gpu(Device):
    def __init__(self, cuda: Any) -> None:
        self.cuda, self.number = cuda, int(cuda.get_current_device().id)
        # Allocating and freeing wait for the GPU, so blocks are kept for later calls. Any thread may hand one back.
        self._spare: dict[int, deque[Any]] = defaultdict(deque)
        self._kernel = functools.lru_cache(MOST_KERNELS)(self._compile)
        self._configured = functools.lru_cache(MOST_KERNELS)(self._configure)

    def allocate(self, size: int) -> Block:
        size += -size % GRAIN if size else GRAIN
        spare = self._spare[size]
        try:
            array, address = spare.pop()
        except IndexError:
            array = self._new_array(size)
            address = array.__cuda_array_interface__["data"][0]
        block = Block(address, array)
        weakref.finalize(block, spare.append, (array, address)).atexit = False
        return block

    def _new_array(self, size: int) -> Any:
        if sum(each * len(arrays) for each, arrays in list(self._spare.items())) > MOST_SPARE_BYTES:
            self.release()
        for is_last_try in (False, True):
            try:
                return self.cuda.device_array(size, np.uint8)
            except Exception as error:
                if getattr(error, "code", None) != OUT_OF_MEMORY:
                    raise
                if is_last_try:
                    raise LimitError(f"the GPU has no room for {size / 2**30:,.2f} GiB more") from None
                self.release()

    def release(self) -> None:
        """Free the blocks that are not in use."""
        self.synchronize()
        for arrays in list(self._spare.values()):
            arrays.clear()

    def _bytes_at(self, address: int, size: int) -> Any:
        interface = {"shape": (size,), "typestr": "|u1", "data": (address, False), "version": 3}
        return self.cuda.from_cuda_array_interface(interface)

    def upload(self, address: int, data: np.ndarray) -> None:
        self._bytes_at(address, data.size).copy_to_device(data)

    def download(self, address: int, data: np.ndarray) -> None:
        self._bytes_at(address, data.size).copy_to_host(data)

    def copy(self, source: int, target: int, size: int) -> None:
        self._bytes_at(target, size).copy_to_device(self._bytes_at(source, size))

    def _compile(self, source: Source) -> Any:
        """Without link-time optimisation, so that what runs is the PTX that the debugger shows."""
        function, signature = toolchain.python_function(source)
        return self.cuda.jit(signature, launch_bounds=source.threads, lto=False)(function)

    def _configure(self, source: Source, stream: Any = 0) -> Callable[..., None]:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", message=".*Grid size.*")
            launcher: Callable[..., None] = self._kernel(source)[source.blocks, source.threads, stream]
        return launcher

    def launch(self, source: Source, addresses: Sequence[int]) -> None:
        self._configured(source)(*addresses)

    def synchronize(self) -> None:
        self.cuda.synchronize()

    def order(self, first: int, then: int) -> None:
        """Make one stream's later work wait for another's so far."""
        event = self.cuda.event(timing=False)
        event.record(self.cuda.external_stream(first))
        event.wait(self.cuda.external_stream(then))

    @contextmanager
    def using(self, arrays: Sequence[DeviceArray]) -> Iterator[None]:
        """An array's stream may still be writing it before the call, and may write it again right after."""
        if (current := int(self.cuda.get_current_device().id)) != self.number:  # this gives a new thread its context
            raise Error(f"passlab runs on GPU {self.number}, but GPU {current} is current")
        for array in arrays:
            if array.device_number not in (None, self.number):
                raise Error(f"passlab runs on GPU {self.number}, but an argument is on GPU {array.device_number}")
        streams = {array.stream for array in arrays} - {LEGACY_STREAM}
        for stream in streams:
            self.order(stream, LEGACY_STREAM)
        try:
            yield
        finally:
            for stream in streams:
                self.order(LEGACY_STREAM, stream)

    def peak_bandwidth(self) -> float:
        """In bytes a second, from the memory's clock in kHz, both of whose edges move data."""
        device = self.cuda.get_current_device()
        return float(2e3 * device.MEMORY_CLOCK_RATE * device.GLOBAL_MEMORY_BUS_WIDTH / 8)

    def peak_flops(self) -> float:
        """In float32, without tensor cores."""
        device = self.cuda.get_current_device()
        lanes = 64 if tuple(device.compute_capability) <= (8, 0) else 128
        return float(2e3 * device.CLOCK_RATE * device.MULTIPROCESSOR_COUNT * lanes)

    def stopwatch(self, work: Callable[[], None]) -> Callable[[], float]:
        """Queue the work between two events. Gives a function that waits for it, and says how many seconds it took."""
        start, end = self.cuda.event(), self.cuda.event()
        start.record()
        work()
        end.record()

        def seconds() -> float:
            end.synchronize()
            return float(start.elapsed_time(end)) / 1000

        return seconds

    def recorded(self, launches: Sequence[Launch]) -> Callable[[], None] | None:
        """The launches as one CUDA graph. numba-cuda has no calls for graphs, so these are the driver's."""
        from cuda.bindings import driver

        def checked(result: Sequence[Any]) -> Any:
            if result[0] != driver.CUresult.CUDA_SUCCESS:
                raise Error(repr(result[0]))
            return result[-1]

        stream = self.cuda.stream()
        launchers = [(self._configure(source, stream), addresses) for source, addresses in launches]
        try:
            checked(driver.cuStreamBeginCapture(int(stream), driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED))
            try:
                for launcher, addresses in launchers:
                    launcher(*addresses)
            finally:
                graph = checked(driver.cuStreamEndCapture(int(stream)))
            executable = checked(driver.cuGraphInstantiate(graph, 0))
            checked(driver.cuGraphDestroy(graph))
        except Exception as error:  # nothing has run, and the plain launches still work
            warnings.warn(f"no CUDA graph could be made, so kernels are launched one by one: {error}", stacklevel=2)
            return None

        def replay() -> None:
            checked(driver.cuGraphLaunch(executable, 0))

        replay.kernels = launchers  # type: ignore[attr-defined]  # the graph needs their code to stay loaded
        weakref.finalize(replay, driver.cuGraphExecDestroy, executable).atexit = False
        return replay
