"""One call of a program: the host walks its steps, and queues their work on the device.

It waits for the device only where it must see a value: at a branch, a loop's test, a callback or an index check.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from passlab.backends.cuda.device import Block, Device, Loaded, as_bytes
from passlab.backends.cuda.layout import NAMING, STATUS, Bound, Layout
from passlab.backends.cuda.replay import Replay
from passlab.core.buffers import OUT
from passlab.core.errors import UnsupportedError
from passlab.core.evaluate import Machine
from passlab.core.ir import Instruction, Region
from passlab.core.ops.buffers import run_invoke
from passlab.core.types import Type

Loader = Callable[[Bound], Loaded]
Asides = dict[tuple[int, int], Block]  # memory that copies pass through, by size and number


def upload(device: Device, address: int, array: np.ndarray) -> None:
    if array.size:
        device.upload(address, as_bytes(array))


def download(device: Device, address: int, type: Type) -> np.ndarray:
    array = np.empty(type.shape, type.dtype)
    if array.size:
        device.download(address, as_bytes(array))
    return array


def raise_if_failed(device: Device, layout: Layout, status: int) -> None:
    """Wait for the flags of the index checks."""
    flags = download(device, status, layout.status_type)
    if flags.any():
        raise layout.checking[flags.argmax()].failure()


class Call:
    def __init__(
        self, device: Device, layout: Layout, roots: dict[int, int], asides: Asides, load: Loader, seed: int | None
    ) -> None:
        self.device, self.layout, self.roots, self.load, self.seed = device, layout, roots, load, seed
        self.buffers, self.asides = layout.buffers, asides
        self.is_unchecked = False  # whether a kernel that checks indices has run since the flags were read
        self.random: Machine | None = None
        self.replay = Replay(device)

    def address(self, id: int) -> int:
        root, offset, _ = self.buffers.spans[id]
        return self.roots[root] + offset

    def run(self, region: Region) -> None:
        for step in region.body:
            if step.op not in NAMING:
                if not hasattr(self, f"_{step.op}"):
                    raise UnsupportedError(f"the CUDA back end cannot run {step.op}, from {step.location}")
                getattr(self, f"_{step.op}")(step)

    def _queue(self, kernel: Loaded, arguments: Sequence[int]) -> None:
        kernel(arguments)
        if self.layout.repeats:
            self.replay.record((kernel, arguments))

    def _aside(self, size: int, number: int = -1) -> Block:
        if (size, number) not in self.asides:
            self.asides[size, number] = self.device.allocate(size)
        return self.asides[size, number]

    def _move(self, source: int, target: int, size: int) -> None:
        if not size or source == target:
            return
        if abs(source - target) < size:
            aside = self._aside(size)
            self._queue(self.device.copy, (source, aside.address, size))
            source = aside.address
        self._queue(self.device.copy, (source, target, size))

    def bring_home(self, homes: dict[int, int]) -> None:
        """After a swap, a result may be in another's memory. So those that have moved are all set aside first."""
        sizes = {root: self.buffers.spans[root].bytes for root, home in homes.items() if self.roots[root] != home}
        asides = {root: self._aside(size, root) for root, size in sizes.items()}
        for root, size in sizes.items():
            self._move(self.roots[root], asides[root].address, size)
        for root, size in sizes.items():
            self._move(asides[root].address, homes[root], size)

    def _raise_if_failed(self) -> None:
        if self.is_unchecked:
            self.is_unchecked = False
            raise_if_failed(self.device, self.layout, self.roots[STATUS])

    def _read(self, id: int) -> np.ndarray:
        self._raise_if_failed()
        return download(self.device, self.address(id), self.layout.type_of(id))

    def _launch(self, launch: Instruction) -> None:
        for bound in self.layout.grids_of(launch):
            self.is_unchecked |= bound.grid.can_fail
            self._queue(self.load(bound), [self.roots[root] + offset for root, offset in bound.places])

    def _copy(self, copy: Instruction) -> None:
        source, target = copy.args
        self._move(self.address(source), self.address(target), self.buffers.spans[source].bytes)

    def _swap(self, swap: Instruction) -> None:
        one, other = map(self.buffers.root, swap.args)
        self.roots[one], self.roots[other] = self.roots[other], self.roots[one]

    def _seed(self, seed: Instruction) -> None:
        self.random = self.random or Machine(seed=self.seed)
        with np.errstate(over="ignore"):
            upload(self.device, self.address(seed.results[0]), *self.random.compute(seed, ()))

    def _invoke(self, invoke: Instruction) -> None:
        arrays = list(map(self._read, invoke.args))
        self._raise_if_failed()
        run_invoke(*arrays, **invoke.attrs)
        for id, array, mode in zip(invoke.args, arrays, invoke.attrs["modes"], strict=True):
            if mode == OUT:
                upload(self.device, self.address(id), array)

    def _cond(self, branch: Instruction) -> None:
        self.run(branch.regions[0 if self._read(branch.args[0]) else 1])

    def _while(self, loop: Instruction) -> None:
        test, body = loop.regions
        self.run(test)
        while self._read(test.outputs[0]):
            self.run(body)
            self.run(test)
