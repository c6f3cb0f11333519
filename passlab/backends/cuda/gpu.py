"""The launch path: a GPU, which is given the very PTX that the debugger shows.

All work goes to the legacy default stream, which is also PyTorch's and CuPy's unless they are told otherwise. So it
is ordered with theirs.
"""

from __future__ import annotations

import ctypes
import functools
import re
import struct
import threading
import weakref
from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from passlab.backends.cuda import toolchain
from passlab.backends.cuda.batch import compile_ahead
from passlab.backends.cuda.device import Block, Device, Launch
from passlab.backends.cuda.driver import LEGACY_STREAM, Driver
from passlab.backends.cuda.pool import Pool
from passlab.backends.cuda.source import Source
from passlab.core.errors import Error

if TYPE_CHECKING:
    from passlab.backends.cuda.arrays import DeviceArray

MOST_KERNELS = 1024  # that stay loaded when no program holds them
STAGED_BYTES = 64 << 10  # the driver takes this much from ordinary memory without waiting for the GPU
UNTIMED = 2  # an event's flag


@functools.cache
def gpu() -> Gpu:
    """The GPU that is current when it is first needed."""
    if reason := toolchain.why_no_gpu():
        raise Error(f'target="cuda" cannot run here, as {reason}. With simulate=True, its kernels run on the CPU.')
    from cuda.bindings import driver

    return Gpu(Driver(driver))


class LoadedKernel:
    """Call it with the address of each parameter."""

    def __init__(self, driver: Driver, source: Source, ptx: str) -> None:
        module = driver.cuModuleLoadData(ptx.encode() + b"\0")
        weakref.finalize(self, driver.bindings.cuModuleUnload, module).atexit = False
        function = driver.cuModuleGetFunction(module, re.findall(r"\.entry ([\w$]+)", ptx)[0].encode())
        self._driver, self._function, self._source = driver, function, source
        self._launch = functools.partial(driver.cuLaunchKernel, function, source.blocks, 1, 1, source.threads, 1, 1, 0)
        # The driver takes a pointer to each argument.
        words = ctypes.c_uint64 * len(source.parameters)
        self._arguments, self._lock = words(), threading.Lock()
        self._pack = struct.Struct(f"{len(source.parameters)}Q").pack_into
        self._pointers = words(*(ctypes.addressof(self._arguments) + 8 * at for at in range(len(source.parameters))))

    def __call__(self, addresses: Sequence[int]) -> None:
        with self._lock:
            self._pack(self._arguments, 0, *addresses)
            self._launch(LEGACY_STREAM, ctypes.addressof(self._pointers), 0)

    def add_node(self, graph: Any, after: list[Any], addresses: Sequence[int]) -> Any:
        node = self._driver.bindings.CUDA_KERNEL_NODE_PARAMS()
        node.func, node.kernelParams = self._function, ctypes.addressof(self._pointers)
        node.gridDimX, node.blockDimX = self._source.blocks, self._source.threads
        node.gridDimY = node.gridDimZ = node.blockDimY = node.blockDimZ = 1
        with self._lock:
            self._pack(self._arguments, 0, *addresses)
            return self._driver.cuGraphAddKernelNode(graph, after, len(after), node)


class Gpu(Device):
    def __init__(self, driver: Driver) -> None:
        self.driver, self.pool = driver, Pool(driver)
        driver.cuInit(0)
        self.number = int(driver.cuCtxGetDevice()) if int(driver.cuCtxGetCurrent()) else 0
        self._context = int(driver.cuDevicePrimaryCtxRetain(self.number))
        self.capability = self._attribute("COMPUTE_CAPABILITY_MAJOR"), self._attribute("COMPUTE_CAPABILITY_MINOR")
        self.architecture = "sm_{}{}".format(*self.capability)
        self._loaded = functools.lru_cache(MOST_KERNELS)(self._load)
        self._attach()

    def _attribute(self, name: str) -> int:
        attribute = getattr(self.driver.bindings.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(self.driver.cuDeviceGetAttribute(attribute, self.number))

    def _attach(self) -> None:
        """Give a new thread its context."""
        if not (current := int(self.driver.cuCtxGetCurrent())):
            self.driver.cuCtxSetCurrent(self._context)
        elif current != self._context:
            other = int(self.driver.cuCtxGetDevice())
            raise Error(f"passlab runs in the primary context of GPU {self.number}, but one of GPU {other} is current")

    def allocate(self, size: int) -> Block:
        return self.pool.allocate(size)

    def upload(self, address: int, data: np.ndarray) -> None:
        if data.size > STAGED_BYTES:
            self.driver.cuMemcpyHtoD(address, data.ctypes.data, data.size)
        else:  # from a copy, since the driver would read pinned memory only later
            data = data.copy()
            self.driver.cuMemcpyHtoDAsync(address, data.ctypes.data, data.size, LEGACY_STREAM)

    def download(self, address: int, data: np.ndarray) -> None:
        self.driver.cuMemcpyDtoH(data.ctypes.data, address, data.size)

    def copy(self, arguments: Sequence[int]) -> None:
        source, target, size = arguments
        self.driver.cuMemcpyDtoDAsync(target, source, size, LEGACY_STREAM)

    def prepare(self, sources: Sequence[Source]) -> None:
        compile_ahead(sources, self.architecture)

    def load(self, source: Source) -> LoadedKernel:
        return self._loaded(source)

    def _load(self, source: Source) -> LoadedKernel:
        return LoadedKernel(self.driver, source, toolchain.ptx(source, self.architecture))

    def synchronize(self) -> None:
        self._attach()
        self.driver.cuCtxSynchronize()

    def order(self, first: int, then: int) -> None:
        """Make one stream's later work wait for another's so far."""
        self._attach()
        event = self.driver.cuEventCreate(UNTIMED)
        self.driver.cuEventRecord(event, first)
        self.driver.cuStreamWaitEvent(then, event, 0)
        self.driver.cuEventDestroy(event)

    def begin(self, arrays: Sequence[DeviceArray]) -> Collection[int]:
        self._attach()
        streams = set()
        for array in arrays:
            if array.device_number not in (None, self.number):
                raise Error(f"passlab runs on GPU {self.number}, but an argument is on GPU {array.device_number}")
            if array.stream != LEGACY_STREAM:
                streams.add(array.stream)
        for stream in streams:
            self.order(stream, LEGACY_STREAM)
        return streams

    def end(self, streams: Collection[int]) -> None:
        for stream in streams:
            self.order(LEGACY_STREAM, stream)

    def peak_bandwidth(self) -> float:
        """In bytes a second, from the memory's clock in kHz, both of whose edges move data."""
        return 2e3 * self._attribute("MEMORY_CLOCK_RATE") * self._attribute("GLOBAL_MEMORY_BUS_WIDTH") / 8

    def peak_flops(self) -> float:
        """In float32, without tensor cores."""
        lanes = 64 if self.capability <= (8, 0) else 128
        return 2e3 * self._attribute("CLOCK_RATE") * self._attribute("MULTIPROCESSOR_COUNT") * lanes

    def stopwatch(self, work: Callable[[], None]) -> Callable[[], float]:
        """Queue the work between two events. Gives a function that waits for it, and says how many seconds it took."""
        self._attach()
        driver = self.driver
        start, end = driver.cuEventCreate(0), driver.cuEventCreate(0)

        def seconds() -> float:
            driver.cuEventSynchronize(end)
            return float(driver.cuEventElapsedTime(start, end)) / 1000

        for event in (start, end):
            weakref.finalize(seconds, driver.bindings.cuEventDestroy, event).atexit = False
        driver.cuEventRecord(start, LEGACY_STREAM)
        work()
        driver.cuEventRecord(end, LEGACY_STREAM)
        return seconds

    def recorded(self, launches: Sequence[Launch]) -> Callable[[], None]:
        """The launches as one CUDA graph, which is good for as long as their kernels live.

        It is built node by node: while a stream is being captured, no other thread could wait for the GPU.
        """
        driver, last = self.driver, list[Any]()
        graph = driver.cuGraphCreate(0)
        try:
            for kernel, arguments in launches:
                add_node = kernel.add_node if isinstance(kernel, LoadedKernel) else self._add_copy
                last = [add_node(graph, last, arguments)]
            executable = driver.cuGraphInstantiate(graph, 0)
        finally:
            driver.cuGraphDestroy(graph)
        replay = functools.partial(driver.cuGraphLaunch, executable, LEGACY_STREAM)
        weakref.finalize(replay, driver.bindings.cuGraphExecDestroy, executable).atexit = False
        return replay

    def _add_copy(self, graph: Any, after: list[Any], arguments: Sequence[int]) -> Any:
        node = self.driver.bindings.CUDA_MEMCPY3D()
        node.srcDevice, node.dstDevice, node.WidthInBytes = arguments
        node.srcMemoryType = node.dstMemoryType = self.driver.bindings.CUmemorytype.CU_MEMORYTYPE_DEVICE
        node.Height = node.Depth = 1
        return self.driver.cuGraphAddMemcpyNode(graph, after, len(after), node, self._context)
