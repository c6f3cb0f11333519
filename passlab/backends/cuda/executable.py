"""A lowered module, ready for a GPU or the simulator. No device is touched before the first call."""

from __future__ import annotations

import functools
import operator
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from passlab.backends.cuda.arrays import DeviceArray
from passlab.backends.cuda.device import Block, Device, Loaded
from passlab.backends.cuda.gpu import gpu
from passlab.backends.cuda.kernels import aligned
from passlab.backends.cuda.layout import STATUS, Bound, Layout
from passlab.backends.cuda.replay import Replay
from passlab.backends.cuda.simulator import Simulator
from passlab.backends.cuda.steps import Asides, Call, Loader, download, raise_if_failed, upload
from passlab.backends.executable import Executable, external_array
from passlab.core.errors import Error
from passlab.core.ir import Module
from passlab.core.types import Type, type_of

MOST_REPLAYS = 16  # sets of addresses for which a program keeps its launches
_address, _kind = operator.attrgetter("address"), operator.attrgetter("dtype", "shape")


def build(module: Module, *, threads: int | None, simulate: bool, weights: Mapping[str, np.ndarray]) -> CudaExecutable:
    return CudaExecutable(module, simulate, weights)


class CudaExecutable(Executable):
    def __init__(self, module: Module, simulate: bool, weights: Mapping[str, np.ndarray]) -> None:
        super().__init__(module)
        self.simulate, self.weights, self.layout = simulate, weights, Layout(module)
        self.kernels = self.layout.kernels
        self._takes, self._gives = list(map(_kind, module.body.parameter_types)), module.body.output_types
        self._sizes = [type.nbytes for type in self._gives]
        self._replays: dict[tuple[int, ...], Replay] = {}
        self._asides: Asides = {}  # every replay uses the same
        self._loaded: dict[int, Loaded] = {}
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

    def _load(self, bound: Bound) -> Loaded:
        if not self._loaded:
            self.device.prepare([grid.source for kernel in self.kernels for grid in kernel.grids])
        if id(bound) not in self._loaded:
            self._loaded[id(bound)] = self.device.load(bound.grid.source)
        return self._loaded[id(bound)]

    def run(self, *arrays: Any, seed: int | None = None, load: Loader | None = None) -> tuple[Any, ...]:
        """If any argument is a `DeviceArray` the results are too, and the call returns before they are computed."""
        device, on_device = self.device, [each for each in arrays if type(each) is DeviceArray]
        if on_device and self.simulate:
            raise Error("simulate=True takes NumPy's arrays, and not those on a GPU")
        streams = device.begin(on_device)
        try:
            inputs, outputs = self._placed(arrays), list(map(device.allocate, self._sizes))
            with self._lock:
                self._call(tuple(map(_address, inputs + outputs)), seed, load)
        finally:
            device.end(streams)
        return tuple(map(DeviceArray.owning if on_device else self._downloaded, self._gives, outputs))

    def _placed(self, given: Sequence[Any]) -> list[Any]:
        """Each on the device, as kernels expect it."""
        arrays = [each if type(each) is DeviceArray else np.asarray(each) for each in given]
        if (got := list(map(_kind, arrays))) != self._takes:
            wanted, found = ([f"{dtype}{list(shape)}" for dtype, shape in kinds] for kinds in (self._takes, got))
            raise Error(f"the program takes {wanted}, but got {found}")
        return [each.packed(self.device) if isinstance(each, DeviceArray) else self._uploaded(each) for each in arrays]

    def _downloaded(self, type: Type, block: Block) -> np.ndarray:
        return download(self.device, block.address, type)

    def _uploaded(self, array: np.ndarray) -> DeviceArray:
        block = self.device.allocate(array.nbytes)
        upload(self.device, block.address, array)
        return DeviceArray.owning(type_of(array), block)

    def _call(self, addresses: tuple[int, ...], seed: int | None, load: Loader | None) -> None:
        device, layout = self.device, self.layout
        # A callback may call this program again, and then that call needs an arena of its own.
        arena = device.allocate(layout.size) if self._running else self._arena
        if layout.live and self.is_stale():
            raise Error("a captured array has changed its type")
        for each in layout.live:
            array = self.weights[each.attrs["name"]] if each.op == "weight" else external_array(each)
            upload(device, arena.address + layout.offsets[each.results[0]], array)
        status = arena.address + layout.offsets[STATUS]
        if layout.checking:
            upload(device, status, np.zeros(layout.status_type.shape, np.int32))
        if addresses in self._replays and not load:
            self._replays[addresses].run()
            return raise_if_failed(device, layout, status) if layout.checking else None
        replay = self._walk(arena, addresses, seed, load or self._load)
        if layout.repeats and replay.is_whole and not load:
            if len(self._replays) >= MOST_REPLAYS:
                del self._replays[next(iter(self._replays))]
            self._replays[addresses] = replay

    def _walk(self, arena: Block, addresses: tuple[int, ...], seed: int | None, load: Loader) -> Replay:
        device, layout = self.device, self.layout
        given = dict(zip(layout.given, addresses, strict=True))
        roots = self._constants[1] | {root: arena.address + offset for root, offset in layout.offsets.items()} | given
        call, was_running = Call(device, layout, roots, self._asides, load, seed), self._running
        self._running = True
        try:
            call.run(self.module.body)
        finally:
            self._running = was_running
        call.bring_home({root: given[root] for root in layout.results})
        raise_if_failed(device, layout, roots[STATUS])
        for each in (each for each in layout.live if each.op == "weight"):
            self.weights[each.attrs["name"]][...] = download(device, call.address(each.results[0]), each.types[0])
        return call.replay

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

        def watched(bound: Bound) -> Loaded:
            kernel = self._load(bound)
            return lambda arguments: watches[bound.kernel].append(gpu().stopwatch(lambda: kernel(arguments)))

        self.run(*inputs, load=watched)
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
        self.device.begin(())
        return self._placed(arrays)
