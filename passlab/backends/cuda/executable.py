"""A lowered module, ready for a GPU or the simulator. No device is touched before the first call."""

from __future__ import annotations

import functools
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
from passlab.backends.cuda.steps import Call, Launcher, download, upload
from passlab.backends.executable import Executable, external_array
from passlab.core.errors import Error
from passlab.core.ir import Module


def build(module: Module, *, threads: int | None, simulate: bool, weights: Mapping[str, np.ndarray]) -> CudaExecutable:
    return CudaExecutable(module, simulate, weights)


class CudaExecutable(Executable):
    def __init__(self, module: Module, simulate: bool, weights: Mapping[str, np.ndarray]) -> None:
        super().__init__(module)
        self.simulate, self.weights, self.layout = simulate, weights, Layout(module)
        self.kernels = self.layout.kernels
        self._takes = [(type.dtype, type.shape) for type in module.body.parameter_types]
        self._gives = [(type, type.nbytes) for type in module.body.output_types]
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

    @functools.cached_property
    def _replay(self) -> Replay:
        grids = [bound for kernel in self.kernels for bound in self.layout.grids_of(kernel.instruction)]
        loaded = [(self._load(bound), bound) for bound in grids]
        return Replay(self.device, loaded, self._fixed_roots(self._arena), self.layout.given)

    def _fixed_roots(self, arena: Block) -> dict[int, int]:
        return self._constants[1] | {root: arena.address + offset for root, offset in self.layout.offsets.items()}

    def _load(self, bound: Bound) -> Loaded:
        if id(bound) not in self._loaded:
            self._loaded[id(bound)] = self.device.load(bound.grid.source)
        return self._loaded[id(bound)]

    def _launch(self, bound: Bound, addresses: list[int]) -> None:
        self._load(bound)(addresses)

    def run(self, *arrays: Any, seed: int | None = None, launcher: Launcher | None = None) -> tuple[Any, ...]:
        """If any argument is a `DeviceArray` the results are too, and the call returns before they are computed."""
        device, on_device = self.device, [each for each in arrays if isinstance(each, DeviceArray)]
        if on_device and self.simulate:
            raise Error("simulate=True takes NumPy's arrays, and not those on a GPU")
        streams = device.begin(on_device)
        try:
            inputs = self._placed(arrays)
            outputs = [device.allocate(size) for _, size in self._gives]
            addresses = tuple([each.address for each in (*inputs, *outputs)])
            with self._lock:
                if self.layout.only_launches and not launcher:
                    self._replay.run(addresses)
                else:
                    self._walk(addresses, seed, launcher or self._launch)
        finally:
            device.end(streams)
        pairs = zip(self._gives, outputs, strict=True)
        if on_device:
            return tuple([DeviceArray(type.shape, type.dtype, block.address, block) for (type, _), block in pairs])
        return tuple([download(device, block.address, type) for (type, _), block in pairs])

    def _placed(self, given: Sequence[Any]) -> list[DeviceArray]:
        arrays = [each if isinstance(each, DeviceArray) else np.asarray(each) for each in given]
        if (got := [(each.dtype, each.shape) for each in arrays]) != self._takes:
            wanted, found = ([f"{dtype}{list(shape)}" for dtype, shape in kinds] for kinds in (self._takes, got))
            raise Error(f"the program takes {wanted}, but got {found}")
        return [each.packed(self.device) if isinstance(each, DeviceArray) else self._uploaded(each) for each in arrays]

    def _uploaded(self, array: np.ndarray) -> DeviceArray:
        block = self.device.allocate(array.nbytes)
        upload(self.device, block.address, array)
        return DeviceArray(array.shape, array.dtype, block.address, block)

    def _walk(self, addresses: tuple[int, ...], seed: int | None, launcher: Launcher) -> None:
        if self.is_stale():
            raise Error("a captured array has changed its type")
        device, layout = self.device, self.layout
        # A callback may call this program again, and then that call needs an arena of its own.
        arena = device.allocate(layout.size) if self._running else self._arena
        given = dict(zip(layout.given, addresses, strict=True))
        call = Call(device, layout, self._fixed_roots(arena) | given, launcher, seed)
        for each in layout.live:
            array = self.weights[each.attrs["name"]] if each.op == "weight" else external_array(each)
            upload(device, call.address(each.results[0]), array)
        upload(device, call.roots[STATUS], np.zeros(layout.status_type.shape, np.int32))
        was_running, self._running = self._running, True
        try:
            call.run(self.module.body)
        finally:
            self._running = was_running
        call.raise_if_failed()
        call.bring_home({root: given[root] for root in layout.results})
        for each in (each for each in layout.live if each.op == "weight"):
            self.weights[each.attrs["name"]][...] = download(device, call.address(each.results[0]), each.types[0])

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

        def launch(bound: Bound, addresses: list[int]) -> None:
            watches[bound.kernel].append(gpu().stopwatch(functools.partial(self._launch, bound, addresses)))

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
        self.device.begin(())
        return self._placed(arrays)
