"""A launch with its code: one numba kernel for each of its grids."""

from __future__ import annotations

from typing import NamedTuple

from passlab.backends.cuda import toolchain
from passlab.backends.cuda.source import HEADER, Source, emit_grid
from passlab.backends.cuda.toolchain import DEFAULT_ARCHITECTURE, Resources
from passlab.core.errors import UnsupportedError
from passlab.core.ir import Instruction

ALIGNMENT = 256  # bytes, as cuMemAlloc's


def aligned(size: int) -> int:
    return size + -size % ALIGNMENT


class Grid(NamedTuple):
    source: Source
    buffers: list[int]  # the launch's parameters and scratch that it takes

    @property
    def can_fail(self) -> bool:
        return len(self.source.parameters) > len(self.buffers)


class Report(tuple[Resources, ...]):
    def __str__(self) -> str:
        return "\n".join(map(str, self))


class Kernel:
    def __init__(self, launch: Instruction, flush_denormals: bool) -> None:
        (region,) = launch.regions
        self.instruction, self.name, self.location = launch, launch.attrs["name"], launch.location
        self.grids: list[Grid] = []
        self.scratch: dict[int, int] = {}  # the offset of each, in memory that only this launch uses
        self.scratch_bytes = 0
        for each in region.body:
            if each.op == "grid":
                self.grids.append(Grid(*emit_grid(launch, each, flush_denormals)))
            elif each.op == "scratch":
                self.scratch[each.results[0]] = self.scratch_bytes
                self.scratch_bytes += aligned(each.types[0].nbytes)
            else:
                raise UnsupportedError(f"the kernel {self.name} from {self.location} was not lowered for CUDA")

    def source(self) -> str:
        return HEADER + "\n\n".join(grid.source.function for grid in self.grids)

    def ptx(self, architecture: str = DEFAULT_ARCHITECTURE) -> str:
        return "\n\n".join(toolchain.ptx(grid.source, architecture) for grid in self.grids)

    def resources(self, architecture: str = DEFAULT_ARCHITECTURE) -> Report:
        """For each grid, the registers, shared memory and spills that ptxas reports."""
        return Report(toolchain.resources(grid.source, architecture) for grid in self.grids)

    def failure(self) -> IndexError:
        places = dict.fromkeys(str(each.location) for each in self.instruction.regions[0].walk() if each.op == "check")
        return IndexError(f"an index is out of range at {' or '.join(places)}")

    def __repr__(self) -> str:
        grids = ", ".join(f"{grid.source.blocks}x{grid.source.threads}" for grid in self.grids)
        return f"<kernel {self.name} from {self.location}: {grids} threads>"
