"""What every back end gives the compiler.

A back end is a module with `build(module, *, threads, simulate, weights) -> Executable`. `weights` has an array
for each mutable weight, which the program updates in place.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from passlab.core.buffers import steps
from passlab.core.ops.effects import live_object

if TYPE_CHECKING:
    from passlab.backends.cpu.runtime.plan import NativeProgram
    from passlab.core.ir import Instruction, Module


class Executable:
    """A fully lowered module, ready to run."""

    native: NativeProgram | None = None  # if the native entry can run it with no Python in between

    def __init__(self, module: Module) -> None:
        self.module = module
        self._externals = [each for each in steps(module.body) if each.op == "external"]

    def run(self, *arrays: np.ndarray, seed: int | None = None) -> tuple[np.ndarray, ...]:
        """Fresh outputs, for arrays of the module's shapes and dtypes with any strides."""
        raise NotImplementedError

    def is_stale(self) -> bool:
        """Whether an array that the program reads at each call has changed its shape or dtype."""
        arrays = [(external_array(each), each.types[0]) for each in self._externals]
        return any(array.shape != type.shape or array.dtype != type.dtype for array, type in arrays)


def external_array(external: Instruction) -> np.ndarray:
    """The live array that an `external` node reads."""
    array: np.ndarray = live_object(external.attrs["array"])
    return array
