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
        self.simulator, self.blocks, self.sources = Simulator(), {}, []
        self.handles = itertools.count(100)

    def ptx(self, source, architecture):
        self.sources.append(source)
        return f".entry {len(self.sources) - 1}"

    def cuModuleGetFunction(self, module, name):
        return real.CUfunction(int(name))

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

    cuMemcpyHtoDAsync = cuMemcpyDtoH = cuMemcpyDtoDAsync = cuMemcpyHtoD

    def work(self, function, shape, pointers):
        source = self.sources[int(function)]
        assert shape == [source.blocks, 1, 1, source.threads, 1, 1]
        pointers = (ctypes.c_uint64 * len(source.parameters)).from_address(pointers)
        addresses = [ctypes.c_uint64.from_address(at).value for at in pointers]
        return lambda: self.simulator.load(source)(addresses)

    def cuLaunchKernel(self, function, *details):
        *shape, _, _, pointers, _ = details
        self.work(function, shape, pointers)()

    def cuGraphCreate(self, flags):
        return []

    def add_node(self, graph, after, work):
        assert after == graph[-1:]
        graph.append(work)
        return work

    def cuGraphAddKernelNode(self, graph, after, count, node):
        shape = [getattr(node, f"{unit}Dim{axis}") for unit in ("grid", "block") for axis in "XYZ"]
        return self.add_node(graph, after, self.work(node.func, shape, node.kernelParams))

    def cuGraphAddMemcpyNode(self, graph, after, count, node, context):
        places = int(node.dstDevice), int(node.srcDevice), node.WidthInBytes
        return self.add_node(graph, after, lambda: ctypes.memmove(*places))

    def cuGraphInstantiate(self, graph, flags):
        return graph

    def cuGraphLaunch(self, graph, stream):
        for work in graph:
            work()

    def cuEventCreate(self, flags):
        return next(self.handles)
