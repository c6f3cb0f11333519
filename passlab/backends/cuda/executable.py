"""A lowered module, ready for a GPU or the simulator. No device is touched before the first call."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from passlab.backends.cuda.arrays import DeviceArray
from passlab.backends.cuda.device import Block, Device, Launch
from passlab.backends.cuda.gpu import gpu
from passlab.backends.cuda.kernels import Kernel, aligned
from passlab.backends.cuda.simulator import Simulator
from passlab.backends.cuda.steps import NAMING, Call, Launcher, download, upload
from passlab.backends.executable import Executable, external_array
from passlab.core.buffers import Buffers, arena_bytes, steps
from passlab.core.errors import Error
from passlab.core.ir import Instruction, Module
from passlab.core.types import Type, tensor

MOST_REPLAYS = 16  # sets of addresses for which a program keeps its launches
GRAPH_AFTER = 3  # calls with the same addresses; a graph costs time to make, and then saves numba's for each launch


def build(module: Module, *, threads: int | None, simulate: bool, weights: Mapping[str, np.ndarray]) -> CudaExecutable:
    return CudaExecutable(module, simulate, weights)


class Layout:
    """A program's kernels, and the place in the arena of everything that is not an argument, a result or a constant."""

    def __init__(self, module: Module) -> None:
        every, self.buffers = list(steps(module.body)), Buffers(module.body)
        self._kernels = {id(each): Kernel(each, module.flush_denormals) for each in every if each.op == "launch"}
        self.kernels = tuple(self._kernels.values())
        self.checking = [kernel for kernel in self.kernels if any(grid.can_fail for grid in kernel.grids)]
        self.status_type = tensor(np.int32, [len(self.checking)])  # a flag for each of those
        self.size = aligned(arena_bytes(module))
        self.offsets = {
            each.results[0]: each.attrs["offset"] for each in every if each.op == "alloc" and "offset" in each.attrs
        }
        self.live = [
            each for each in every if each.op in ("external", "weight")
        ]  # they come from the host at each call
        for each in (each for each in every if each.op in ("external", "weight", "seed")):
            self.offsets[each.results[0]] = self._reserve(each.types[0].nbytes)
        self.scratch = self._reserve(max((kernel.scratch_bytes for kernel in self.kernels), default=0))
        self.status = self._reserve(self.status_type.nbytes)
        self.constants = [each for each in every if each.op == "constant"]
        self.only_launches = all(each.op in (*NAMING, "parameter", "launch") for each in every)

    def _reserve(self, size: int) -> int:
        self.size += aligned(size)
        return self.size - aligned(size)

    def kernel_of(self, launch: Instruction) -> Kernel:
        return self._kernels[id(launch)]

    def type_of(self, id: int) -> Type:
        return self.buffers.definitions[id].types[0]


@dataclass
class Replay:
    """The launches that a call made, which are the same whenever its arrays are at the same addresses."""

    launches: list[Launch]
    calls: int = 1
    graph: Callable[[], None] | None = None

    def run(self, device: Device) -> None:
        self.calls += 1
        if self.calls == GRAPH_AFTER and self.launches:
            self.graph = device.recorded(self.launches)
        if self.graph:
            return self.graph()
        for launch in self.launches:
            device.launch(*launch)


class CudaExecutable(Executable):
    def __init__(self, module: Module, simulate: bool, weights: Mapping[str, np.ndarray]) -> None:
        super().__init__(module)
        self.simulate, self.weights, self.layout = simulate, weights, Layout(module)
        self.kernels = self.layout.kernels
        self._replays: dict[tuple[int, ...], Replay] = {}
        self._lock, self._running = threading.RLock(), False  # there is one arena, so calls queue their work in turn

    @functools.cached_property
    def device(self) -> Device:
        return Simulator() if self.simulate else gpu()

    @functools.cached_property
    def _arena(self) -> Block:
        return self.device.allocate(self.layout.size)

    @functools.cached_property
    def _constants(self) -> tuple[Block, dict[int, int]]:
        """Their memory, and the address of each."""
        literals = dict.fromkeys((each.attrs["value"] for each in self.layout.constants), 0)
        block = self.device.allocate(sum(aligned(each.type.nbytes) for each in literals))
        address = block.address
        for literal in literals:
            upload(self.device, address, np.broadcast_to(literal.array, literal.type.shape))
            literals[literal], address = address, address + aligned(literal.type.nbytes)
        return block, {each.results[0]: literals[each.attrs["value"]] for each in self.layout.constants}

    def run(self, *arrays: Any, seed: int | None = None, launcher: Launcher | None = None) -> tuple[Any, ...]:
        """If any argument is a `DeviceArray` the results are too, and the call returns before they are computed."""
        device, types = self.device, self.module.body.output_types
        on_device = [each for each in arrays if isinstance(each, DeviceArray)]
        if on_device and self.simulate:
            raise Error("simulate=True takes NumPy's arrays, and not those on a GPU")
        with self._lock, device.using(on_device):
            inputs = self._placed(arrays)
            outputs = [device.allocate(type.nbytes) for type in types]
            # A callback may call this program again, and then that call needs an arena of its own.
            arena = device.allocate(self.layout.size) if self._running else self._arena
            was_running, self._running = self._running, True
            try:
                self._call(arena, inputs, outputs, seed, launcher)
            finally:
                self._running = was_running
            pairs = zip(types, outputs, strict=True)
            if on_device:
                return tuple(DeviceArray(type.shape, type.dtype, block.address, block) for type, block in pairs)
            return tuple(download(device, block.address, type) for type, block in pairs)

    def _placed(self, arrays: Sequence[Any]) -> list[DeviceArray]:
        arrays = [each if isinstance(each, DeviceArray) else np.asarray(each) for each in arrays]
        wanted, got = (
            [(each.dtype, each.shape) for each in kinds] for kinds in (self.module.body.parameter_types, arrays)
        )
        if wanted != got:
            takes, given = ([f"{dtype}{list(shape)}" for dtype, shape in kinds] for kinds in (wanted, got))
            raise Error(f"the program takes {takes}, but got {given}")
        return [each.packed(self.device) if isinstance(each, DeviceArray) else self._uploaded(each) for each in arrays]

    def _uploaded(self, array: np.ndarray) -> DeviceArray:
        block = self.device.allocate(array.nbytes)
        upload(self.device, block.address, array)
        return DeviceArray(array.shape, array.dtype, block.address, block)

    def _call(
        self, arena: Block, inputs: list[DeviceArray], outputs: list[Block], seed: int | None, launcher: Launcher | None
    ) -> None:
        device, layout, body = self.device, self.layout, self.module.body
        addresses = (*(each.address for each in inputs), *(each.address for each in outputs))
        if launcher is None and addresses in self._replays:
            return self._replays[addresses].run(device)
        launches: list[Launch] = []
        repeats = layout.only_launches and not layout.live and not layout.checking

        def launch(kernel: Kernel, *details: Any) -> None:
            device.launch(*details)
            if repeats:
                launches.append(details)

        results = [layout.buffers.root(id) for id in body.outputs]
        roots = self._constants[1] | dict(zip((*body.parameter_ids, *results), addresses, strict=True))
        call = Call(device, layout, roots, arena.address, launcher or launch, seed)
        if self.is_stale():
            raise Error("a captured array has changed its type")
        for each in layout.live:
            array = self.weights[each.attrs["name"]] if each.op == "weight" else external_array(each)
            upload(device, call.address(each.results[0]), array)
        upload(device, call.status, np.zeros(layout.status_type.shape, np.int32))
        call.run(body)
        call.raise_if_failed()
        self._bring_home(call, results, outputs)
        for each in (each for each in layout.live if each.op == "weight"):
            self.weights[each.attrs["name"]][...] = download(device, call.address(each.results[0]), each.types[0])
        if repeats and launcher is None:
            if len(self._replays) >= MOST_REPLAYS:
                del self._replays[next(iter(self._replays))]
            self._replays[addresses] = Replay(launches)

    def _bring_home(self, call: Call, results: list[int], outputs: list[Block]) -> None:
        """After a swap, a result may be in another's memory. So those that have moved are all set aside first."""
        moved = [
            (root, block) for root, block in zip(results, outputs, strict=True) if call.roots[root] != block.address
        ]
        sizes = [self.layout.buffers.spans[root].bytes for root, _ in moved]
        asides = [self.device.allocate(size) for size in sizes]
        for (root, _), aside, size in zip(moved, asides, sizes, strict=True):
            call.copy(call.roots[root], aside.address, size)
        for (_, block), aside, size in zip(moved, asides, sizes, strict=True):
            call.copy(aside.address, block.address, size)

    def timed_call(self, *arrays: np.ndarray) -> Callable[[], Any]:
        """Its arguments are on the GPU already, and it waits for the results."""
        inputs = self._on_gpu(arrays)

        def call() -> None:
            self.run(*inputs)
            gpu().synchronize()

        return call

    def profile(self, *arrays: np.ndarray) -> list[float]:
        """Run once, and give the seconds that each of `kernels` took, by CUDA's events."""
        inputs, watches = self._on_gpu(arrays), {kernel: list[Callable[[], float]]() for kernel in self.kernels}
        self.run(*inputs)  # which compiles

        def launch(kernel: Kernel, *details: Any) -> None:
            watches[kernel].append(gpu().stopwatch(functools.partial(gpu().launch, *details)))

        self.run(*inputs, launcher=launch)
        return [sum(seconds() for seconds in each) for each in watches.values()]

    @property
    def peak_flops(self) -> float:
        return gpu().peak_flops()

    @property
    def peak_bandwidth(self) -> float:
        return gpu().peak_bandwidth()

    def _on_gpu(self, arrays: Sequence[np.ndarray]) -> list[DeviceArray]:
        if self.simulate:
            raise Error("the simulator's times say nothing about a GPU's, so timing needs one")
        return self._placed(arrays)
