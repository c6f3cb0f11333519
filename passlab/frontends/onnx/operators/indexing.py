"""Gathers and scatters. A negative index counts from the end, and one out of range is an IndexError."""

from __future__ import annotations

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from passlab.core import ops
from passlab.frontends.onnx.operators.table import Tensor, along, choose, is_integer, one_of, operator, positions

_COMBINERS = {"none": None, "add": "add", "mean": "add", "mul": "multiply", "max": "maximum", "min": "minimum"}


@operator("Gather", folds=True)
def gather(data: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return np.take(data, indices, axis=axis)


def _element_coordinates(indices: Tensor, axis: int) -> tuple[Tensor, ...]:
    """An element's own position on every axis but one, where the index stands instead."""
    axis = normalize_axis_index(axis, indices.ndim)
    return tuple(indices if each == axis else positions(indices.shape, each) for each in range(indices.ndim))


def _tuple_coordinates(indices: Tensor, batch_dims: int = 0) -> tuple[Tensor, ...]:
    batch = (positions(indices.shape[:-1], axis) for axis in range(batch_dims))
    return *batch, *(indices[..., axis] for axis in range(indices.shape[-1]))


@operator("GatherElements", folds=True)
def gather_elements(data: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return data[_element_coordinates(indices, axis)]


@operator("GatherND", folds=True)
def gather_tuples(data: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    return data[_tuple_coordinates(indices, batch_dims)]


def scatter(data: Tensor, coordinates: tuple[Tensor, ...], updates: Tensor, reduction: str = "none") -> Tensor:
    combiner = choose("reduction", reduction, _COMBINERS)
    at = np.broadcast_arrays(*(each.astype(np.int64) for each in coordinates))
    if reduction != "mean":
        return ops.scatter(data, updates, *at, combiner=combiner)
    wide: Tensor = np.int64 if is_integer(data) else np.float64
    total = ops.scatter(data.astype(wide), updates.astype(wide), *at, combiner=combiner)
    count = scatter(np.ones_like(total), coordinates, np.ones_like(updates, wide), "add")
    return (total // count if is_integer(data) else total / count).astype(data.dtype)


@operator("ScatterElements", "Scatter")
def scatter_elements(
    data: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: str = "none"
) -> Tensor:
    return scatter(data, _element_coordinates(indices, axis), updates, reduction)


@operator("ScatterND")
def scatter_tuples(data: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none") -> Tensor:
    if indices.shape[-1] == 0:  # each empty tuple stands for the whole of the data
        return scatter(data[None], (np.zeros(indices.shape[:-1], np.int64),), updates, reduction)[0]
    return scatter(data, _tuple_coordinates(indices), updates, reduction)


@operator("TensorScatter")
def write_to_cache(
    cache: Tensor, update: Tensor, write_indices: Tensor | None = None, *, axis: int = -2, mode: str = "linear"
) -> Tensor:
    one_of("mode", mode, "linear", "circular")
    axis = normalize_axis_index(axis, cache.ndim)
    *leading, slots = (positions(update.shape[: axis + 1], each) for each in range(axis + 1))
    if write_indices is not None:
        slots = along(write_indices, 0, axis + 1) + slots
    return scatter(cache, (*leading, slots % cache.shape[axis] if mode == "circular" else slots), update)


@operator("ReverseSequence")
def reverse_sequence(x: Tensor, lengths: Tensor, *, batch_axis: int = 1, time_axis: int = 0) -> Tensor:
    time, length = positions(x.shape[:2], time_axis), along(lengths, batch_axis, 2)
    source = np.where(time < length, length - 1 - time, time)
    return x[_element_coordinates(source, time_axis)]
