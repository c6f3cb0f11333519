"""A stand-in for CUDA's driver, so that the launch path runs without a GPU. Its kernels run on the simulator."""

import ctypes
import inspect
import itertools

from cuda.bindings import driver as real

from passlab.backends.cuda.simulator import Simulator

MEMORY_BYTES = 1 << 30


class FakeBindings:
    """Holds each call against the real function's signature, and keeps it in `calls`."""

    def __init__(self):
        self.driver, self.calls = FakeDriver(), []

    def __getattr__(self, name):
        if not name.startswith("cu"):
            return getattr(real, name)
        signature = inspect.signature(getattr(real, name))

        def call(*arguments):
            signature.bind(*arguments)
            self.calls.append((name, *arguments))
            try:
                return real.CUresult.CUDA_SUCCESS, getattr(self.driver, name, lambda *_: 0)(*arguments)
            except MemoryError:
                return real.CUresult.CUDA_ERROR_OUT_OF_MEMORY, None

        return call


class FakeDriver:
    """The functions that have an effect that a test can see. Work is done at once."""

    def __init__(self):
        self.simulator, self.blocks, self.sources, self.captured = Simulator(), {}, [], None
        self.handles = itertools.count(100)

    def ptx(self, source, architecture):
        self.sources.append(source)
        return f".entry {len(self.sources) - 1}"

    def cuModuleGetFunction(self, module, name):
        return self.sources[int(name)]

    def cuMemAlloc(self, size):
        if size > MEMORY_BYTES:
            raise MemoryError
        block = self.simulator.allocate(size)
        self.blocks[block.address] = block
        return block.address

    def cuMemFree(self, address):
        del self.blocks[address]

    def cuMemcpyHtoD(self, target, source, size, stream=None):
        ctypes.memmove(target, source, size)

    cuMemcpyHtoDAsync = cuMemcpyDtoH = cuMemcpyHtoD

    def cuMemcpyDtoDAsync(self, target, source, size, stream):
        self.queue(lambda: ctypes.memmove(target, source, size))

    def cuLaunchKernel(self, source, *details):
        *shape, _, pointers, _ = details
        assert shape == [source.blocks, 1, 1, source.threads, 1, 1, 0]
        pointers = (ctypes.c_uint64 * len(source.parameters)).from_address(pointers)
        addresses = [ctypes.c_uint64.from_address(at).value for at in pointers]
        self.queue(lambda: self.simulator.load(source)(addresses))

    def queue(self, work):
        if self.captured is None:
            work()
        else:
            self.captured.append(work)

    def cuStreamBeginCapture(self, stream, mode):
        self.captured = []

    def cuStreamEndCapture(self, stream):
        graph, self.captured = self.captured, None
        return graph

    def cuGraphInstantiate(self, graph, flags):
        return graph

    def cuGraphLaunch(self, graph, stream):
        for work in graph:
            work()

    def cuStreamCreate(self, flags):
        return next(self.handles)

    cuEventCreate = cuStreamCreate
