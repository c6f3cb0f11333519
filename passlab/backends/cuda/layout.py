"""Where a program's memory lies, and what each of its launches is given."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from passlab.backends.cuda.kernels import Grid, Kernel, aligned
from passlab.core.buffers import IN, OUT, Buffers, arena_bytes, steps
from passlab.core.ir import Instruction, Module
from passlab.core.types import Type, tensor

NAMING = frozenset({"alloc", "dealloc", "view", "constant", "external", "weight"})  # their memory has its place already
SCRATCH, STATUS = -1, -2  # the roots that no node has: of the launch that is running, and of the index checks' flags


class Bound(NamedTuple):
    """A grid, and for each of its parameters a root and an offset from it."""

    kernel: Kernel
    grid: Grid
    places: tuple[tuple[int, int], ...]


class Layout:
    """The arena holds everything that is not an argument, a result or a constant."""

    def __init__(self, module: Module) -> None:
        every, self.buffers = list(steps(module.body)), Buffers(module.body)
        self.kernels = tuple(Kernel(each, module.flush_denormals) for each in every if each.op == "launch")
        self.checking = [kernel for kernel in self.kernels if any(grid.can_fail for grid in kernel.grids)]
        self.status_type = tensor(np.int32, [len(self.checking)])  # a flag for each of those
        self.constants = [each for each in every if each.op == "constant"]
        self.live = [each for each in every if each.op in ("external", "weight")]  # from the host, at each call
        self.size = aligned(arena_bytes(module))
        self.offsets = {
            each.results[0]: each.attrs["offset"] for each in every if each.op == "alloc" and "offset" in each.attrs
        }
        for each in (each for each in every if each.op in ("external", "weight", "seed")):
            self.offsets[each.results[0]] = self._reserve(each.types[0].nbytes)
        self.offsets[SCRATCH] = self._reserve(max((kernel.scratch_bytes for kernel in self.kernels), default=0))
        self.offsets[STATUS] = self._reserve(self.status_type.nbytes)
        self.results = list(map(self.buffers.root, module.body.outputs))
        self.given = (*module.body.parameter_ids, *self.results)  # the roots whose memory each call brings
        self._bound = {id(kernel.instruction): self._bind(kernel) for kernel in self.kernels}
        self.repeats = self._repeats(every)

    def _repeats(self, every: list[Instruction]) -> bool:
        """Whether each call does the same work: the host has none of its own, and no input decides a branch."""
        if any(each.op in ("invoke", "seed", "weight") for each in every):
            return False
        varying = {each.results[0] for each in every if each.op in ("parameter", "external")}
        flows = [list(self.buffers.accesses(each)) for each in every if each.op in ("launch", "copy", "swap")]
        tests = [each.args[0] for each in every if each.op == "cond"]
        tests += [each.regions[0].outputs[0] for each in every if each.op == "while"]
        known = 0
        while tests and known < len(varying):
            known = len(varying)
            for flow in flows:
                if any(root in varying for root, mode in flow if mode != OUT):
                    varying.update(root for root, mode in flow if mode != IN)
        return varying.isdisjoint(map(self.buffers.root, tests))

    def _reserve(self, size: int) -> int:
        self.size += aligned(size)
        return self.size - aligned(size)

    def _bind(self, kernel: Kernel) -> list[Bound]:
        launch = kernel.instruction
        spans = (self.buffers.spans[id][:2] for id in launch.args)
        places = dict(zip(launch.regions[0].parameter_ids, spans, strict=True))
        places |= {id: (SCRATCH, offset) for id, offset in kernel.scratch.items()}
        found = []
        for grid in kernel.grids:
            status = [(STATUS, 4 * self.checking.index(kernel))] if grid.can_fail else []
            found.append(Bound(kernel, grid, (*map(places.__getitem__, grid.buffers), *status)))
        return found

    def grids_of(self, launch: Instruction) -> list[Bound]:
        return self._bound[id(launch)]

    def type_of(self, id: int) -> Type:
        return self.buffers.definitions[id].types[0]
