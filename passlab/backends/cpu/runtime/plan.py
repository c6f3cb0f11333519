"""The tables that drive the native entry: what a call must look like, and what to run for it."""

from __future__ import annotations

import math
import struct
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from passlab.backends.cpu.abi import aligned
from passlab.backends.cpu.runtime import system
from passlab.backends.cpu.runtime.layout import Fetch, Object, Plan, Test

ArrayType = tuple[tuple[int, ...], np.dtype[Any]]
ABSENT: Any = object()  # as the expected object of a check: the fetch must find nothing


@dataclass(frozen=True, slots=True)
class NativeProgram:
    """Loaded code for `void program(context, pointers, constants, workspace)`, and what a call of it needs.

    `pointers` lists the data of the arguments, then of the externals, then of the outputs.
    """

    address: int
    code: Any  # keeps the machine code alive
    inputs: Sequence[ArrayType]
    outputs: Sequence[ArrayType]
    externals: Sequence[tuple[np.ndarray, ArrayType]] = ()
    constants: Sequence[np.ndarray] = ()
    arena_bytes: int = 0  # the workspace starts with this much, and each thread's scratch follows
    scratch_bytes: int = 0
    threads: int = 1
    flush_denormals: bool = False
    releases_gil: bool = True
    seed: int | None = None
    callback: Callable[[int, int], None] | None = None
    fail: Callable[[int, int], None] | None = None


class Row(NamedTuple):
    """Stands for the object that a check fetched."""

    number: int


class PlanBuilder:
    """Collects the checks for one kind of call. It keeps alive all that the tables point to."""

    def __init__(self, positional: int, keywords: tuple[str, ...] = ()) -> None:
        self._positional, self._keywords = positional, keywords
        self._checks: list[tuple[int, ...]] = []
        self._array_types: dict[Row, int] = {}
        self._kept: list[Any] = []
        if keywords:
            self.check(Fetch.KEYWORDS, None, 0, Test.EQUALS, keywords)

    def check(self, fetch: Fetch, holder: Any, key: Any, test: Test, expected: Any) -> Row:
        """Fetch an object from `holder`, which may be an earlier row, and test it."""
        row = Row(len(self._checks))
        if test == Test.ARRAY:
            address = self._array_types[row] = self._array_type(expected)
        else:
            address = 0 if expected is ABSENT else self._object(expected)
        parent = holder.number if isinstance(holder, Row) else -1
        key = self._object(key) if fetch in (Fetch.LOOKUP, Fetch.APPLY) else key
        self._checks.append((fetch, parent, self._object(holder), key, test, address))
        return row

    def finish(
        self,
        program: NativeProgram,
        inputs: Iterable[Row],
        *,
        bare: bool = False,
        scalars: bool = False,
        rebuild: Callable[[tuple[Any, ...]], Any] | None = None,
    ) -> tuple[bytes, Any]:
        """The entry's choice that runs `program` on the objects of these rows."""
        externals = [self.check(Fetch.HOLDER, array, 0, Test.ARRAY, kind) for array, kind in program.externals]
        stride = aligned(program.scratch_bytes)
        fields = {
            Plan.POSITIONAL: self._positional,
            Plan.HAS_KEYWORDS: bool(self._keywords),
            **self._rows(Plan.CHECKS, self._checks),
            **self._rows(Plan.INPUTS, [(row.number, self._array_types.get(row, 0)) for row in (*inputs, *externals)]),
            **self._rows(Plan.OUTPUTS, [(self._array_type(kind),) for kind in program.outputs]),
            Plan.PROGRAM: program.address,
            Plan.CONSTANTS: self._table(array.ctypes.data for array in program.constants),
            Plan.WORKSPACE_BYTES: aligned(program.arena_bytes) + stride * program.threads,
            Plan.SCRATCH_OFFSET: aligned(program.arena_bytes),
            Plan.SCRATCH_STRIDE: stride,
            Plan.THREADS: program.threads,
            Plan.FLOAT_MODE: system.float_mode(program.flush_denormals),
            Plan.RELEASES_GIL: program.releases_gil,
            Plan.HAS_FIXED_SEED: program.seed is not None,
            Plan.SEED: program.seed or 0,
            Plan.CALLBACK: self._object(program.callback),
            Plan.RAISE: self._object(program.fail),
            Plan.BARE: bare,
            Plan.SCALARS: scalars and any(shape == () for shape, _ in program.outputs),
            Plan.REBUILD: self._object(rebuild) if rebuild else 0,
        }
        return _pack(fields[offset] for offset in range(0, Plan.SIZE, 8)), (program, self._kept)

    def _object(self, value: Any) -> int:
        self._kept.append(value)
        return id(value)

    def _table(self, words: Iterable[int]) -> int:
        return self._object(_pack(words)) + Object.BYTES

    def _rows(self, field: Plan, rows: Sequence[tuple[int, ...]]) -> dict[int, int]:
        return {field: self._table(word for row in rows for word in row), field + 8: len(rows)}

    def _array_type(self, kind: ArrayType) -> int:
        shape, dtype = kind
        return self._table((self._object(dtype), math.prod(shape) * dtype.itemsize, dtype.itemsize, len(shape), *shape))


def _pack(words: Iterable[int]) -> bytes:
    unsigned = [word % 2**64 for word in words]
    return struct.pack(f"{len(unsigned)}Q", *unsigned)
