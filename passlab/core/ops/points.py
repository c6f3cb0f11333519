"""What the kernel ops mean. The evaluator runs a stage at all of its points at once, and ignores its schedule.

A scalar is an array with one axis for each enclosing loop variable, of length 1 where it does not vary. Inner
variables come first, so NumPy's broadcasting lines a stage's values up with those from outside it.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from passlab.core.combiners import Combiner
from passlab.core.evaluate import apply
from passlab.core.index import Index, as_variables
from passlab.core.numerics import rubbish
from passlab.core.ops.loops import lane_values
from passlab.core.ops.words import unpacked

if TYPE_CHECKING:
    from passlab.core.evaluate import Arrays, Machine
    from passlab.core.ir import Instruction


def grouped(combiners: Sequence[Combiner], items: Sequence[Any]) -> Iterator[tuple[Combiner, Sequence[Any]]]:
    """Each combiner of a stage with its share of the outputs."""
    start = 0
    for combiner in combiners:
        yield combiner, items[start : start + combiner.arity]
        start += combiner.arity


def run_kernel(machine: Machine, instruction: Instruction, *inputs: np.ndarray) -> list[np.ndarray]:
    results = [rubbish(type.shape, type.dtype) for type in instruction.types]
    for result, source in instruction.attrs["updates"]:
        results[result] = inputs[source].copy()
    machine.run(instruction.regions[0], *(np.asarray(each, order="C") for each in inputs), *results)
    return results


def _extent(machine: Machine) -> tuple[int, ...]:
    """The shape of a scalar that varies with every variable."""
    return np.broadcast_shapes(*(variable.shape for variable in machine.axes.values()))


def _run_region(machine: Machine, instruction: Instruction) -> list[np.ndarray]:
    """A nest's outputs, each with the nest's own axes first and in full."""
    outer, axes = machine.axes, instruction.attrs["axes"]
    machine.axes = outer | lane_values(axes, len(outer))
    try:
        outputs = machine.run(instruction.regions[0])
    finally:
        machine.axes = outer
    shape = (*(size for _, size in axes), *[1] * len(outer))
    return [np.broadcast_to(output, np.broadcast_shapes(output.shape, shape)) for output in outputs]


def run_stage(machine: Machine, instruction: Instruction) -> list[np.ndarray]:
    own = tuple(range(len(instruction.attrs["axes"])))
    results: list[np.ndarray] = []
    for combiner, terms in grouped(instruction.attrs["combiners"], _run_region(machine, instruction)):

        def reduce(*arrays: np.ndarray, combiner: Combiner = combiner) -> Arrays:
            return combiner.reduce(np.broadcast_arrays(*arrays), own)

        results += machine.combine(instruction, combiner.name, reduce, *terms)
    return results


def run_contract(machine: Machine, instruction: Instruction) -> Arrays:
    parts = instruction.attrs["parts"]
    count = len(instruction.attrs["axes"]) + bool(parts)

    def sum_of_products(left: np.ndarray, right: np.ndarray) -> Arrays:
        if parts:
            left, right = unpacked(left, parts[0]), unpacked(right, parts[1])
        # As one batched matmul: an outer axis is a batch, a row or a column, by which factors vary along it.
        sizes = np.broadcast_shapes(left.shape, right.shape)
        own, outer = list(range(count)), range(count, len(sizes))
        batch = [axis for axis in outer if left.shape[axis] == right.shape[axis]]
        rows = [axis for axis in outer if axis not in batch and right.shape[axis] == 1]
        columns = [axis for axis in outer if axis not in batch + rows]

        def matrices(x: np.ndarray, first: list[int], second: list[int], absent: list[int]) -> np.ndarray:
            shape = [math.prod(sizes[axis] for axis in axes) for axes in (batch, first, second)]
            return x.transpose(batch + first + second + absent).reshape(shape)

        (product,) = apply("matmul", [matrices(left, rows, own, columns), matrices(right, own, columns, rows)], {})
        order = batch + rows + columns
        return (product.reshape([sizes[axis] for axis in order]).transpose(np.argsort(order).astype(int)),)

    return machine.combine(instruction, "add", sum_of_products, *_run_region(machine, instruction))


def run_running(machine: Machine, instruction: Instruction, value: np.ndarray) -> Arrays:
    variable, combiner = machine.axes[instruction.attrs["axis"]], instruction.attrs["combiner"]
    terms = np.broadcast_to(value, np.broadcast_shapes(value.shape, variable.shape))
    axis = terms.ndim - variable.ndim
    return machine.combine(instruction, combiner.name, lambda x: (combiner.accumulate(x, axis),), terms)


def run_ranking(machine: Machine, instruction: Instruction, positions: np.ndarray) -> None:
    (keys,), attrs = _run_region(machine, instruction), instruction.attrs
    (order,) = apply("rank", [np.moveaxis(keys, 0, -1)], {"count": attrs["count"], "descending": attrs["descending"]})
    if attrs["values"]:
        order = np.take_along_axis(np.moveaxis(keys, 0, -1), order, -1)
    at = _start(machine, instruction, positions)[..., None] + np.arange(attrs["count"])
    at, order = np.broadcast_arrays(at, order)
    positions.reshape(-1)[at] = order


def run_scratch(machine: Machine, instruction: Instruction) -> np.ndarray:
    (type,) = instruction.types
    return rubbish((*_extent(machine), *type.shape), type.dtype)


def _start(machine: Machine, access: Instruction, buffer: np.ndarray) -> np.ndarray:
    """Where this point's copy of the buffer begins: scratch has one for each point round it."""
    type = machine.types[access.args[0]]
    copies = buffer.shape[: buffer.ndim - type.ndim]
    return np.arange(math.prod(copies)).reshape(copies) * type.size


def _value(machine: Machine, index: Index, dynamic: Sequence[np.ndarray]) -> np.ndarray:
    return np.asarray(index.evaluate(machine.axes | as_variables(dynamic)), np.int64)


def _holding(machine: Machine, guards: Sequence[tuple[Index, int]], dynamic: Sequence[np.ndarray]) -> np.ndarray:
    ranges = {name: variable.size for name, variable in machine.axes.items()}
    holds = np.asarray(True)
    for index, size in guards:
        if not index.is_within(size, ranges):
            value = _value(machine, index, dynamic)
            holds = holds & (value >= 0) & (value < size)
    return np.asarray(holds)


def _address(machine: Machine, access: Instruction, buffer: np.ndarray, dynamic: Sequence[np.ndarray]) -> Arrays:
    """The flat position that each point accesses, and whether it does."""
    at = access.attrs["at"]
    holds = _holding(machine, [*access.attrs["guards"], (at, machine.types[access.args[0]].size)], dynamic)
    holds = holds & machine.active if access.op == "store" else holds
    return _start(machine, access, buffer) + _value(machine, at, dynamic), holds


def _strided_view(machine: Machine, access: Instruction, buffer: np.ndarray) -> np.ndarray | None:
    """The elements of a plain affine access, without an array of addresses, which would be larger than they are."""
    at, type = access.attrs["at"], machine.types[access.args[0]]
    ranges = {name: variable.size for name, variable in machine.axes.items()}
    certain = all(index.is_within(size, ranges) for index, size in [*access.attrs["guards"], (at, type.size)])
    if not (certain and at.is_affine and buffer.shape == type.shape and all(ranges.values())):
        return None
    shape, strides = [1] * len(ranges), [0] * len(ranges)
    for name, step in at.terms.items():
        axis = -machine.axes[name].ndim
        shape[axis], strides[axis] = ranges[name], step * buffer.itemsize
    flat = buffer.reshape(-1).view(np.uint8)
    return np.ndarray(shape, buffer.dtype, flat, at.constant * buffer.itemsize, strides)


def run_load(machine: Machine, instruction: Instruction, buffer: np.ndarray, *dynamic: np.ndarray) -> Any:
    if (view := _strided_view(machine, instruction, buffer)) is not None:
        return view.copy(order="K")
    at, holds = _address(machine, instruction, buffer, dynamic)
    zero = np.zeros((), buffer.dtype)
    loaded = buffer.reshape(-1).take(at, mode="clip") if buffer.size else zero
    return loaded if holds.shape == () and holds else np.where(holds, loaded, zero)


def run_store(machine: Machine, instruction: Instruction, buffer: np.ndarray, value: np.ndarray, *dynamic: Any) -> None:
    combiner, extent = instruction.attrs["combiner"], _extent(machine)
    if 0 in extent:
        return
    view = _strided_view(machine, instruction, buffer) if not combiner and machine.active.all() else None
    if view is not None and view.shape == extent:
        view[...] = value
        return
    at, holds = _address(machine, instruction, buffer, dynamic)
    shape = extent if combiner else np.broadcast_shapes(at.shape, value.shape, holds.shape)
    at, value = np.broadcast_to(at, shape), np.broadcast_to(value, shape)
    at, value = (at.ravel(), value.ravel()) if holds.all() else (x[np.broadcast_to(holds, shape)] for x in (at, value))
    flat = buffer.reshape(-1)
    if combiner:
        (flat[:],) = apply(
            "scatter", [flat, value, at], {"combiner": combiner, "mode": "drop"}, machine.flush_denormals
        )
    else:
        flat[at] = value


def run_prefetch(machine: Machine, instruction: Instruction, buffer: np.ndarray) -> None:
    """It changes nothing but the time."""


def run_index(machine: Machine, instruction: Instruction, *dynamic: np.ndarray) -> np.ndarray:
    return _value(machine, instruction.attrs["at"], dynamic)


def run_inside(machine: Machine, instruction: Instruction, *dynamic: np.ndarray) -> np.ndarray:
    return _holding(machine, instruction.attrs["guards"], dynamic)


def run_when(machine: Machine, instruction: Instruction, condition: np.ndarray) -> None:
    outer = machine.active
    machine.active = np.asarray(outer & condition)
    if machine.active.any():
        machine.run(instruction.regions[0])
    machine.active = outer


def run_check(machine: Machine, instruction: Instruction, ok: np.ndarray) -> None:
    if (machine.active & ~ok).any() and 0 not in _extent(machine):
        raise IndexError(f"an index is out of range at {instruction.location}")
