"""Sequences and optional values. They exist only while tracing: as a Python list, and as a value or None."""

from __future__ import annotations

from typing import Any

import numpy as np

from passlab.frontends.onnx.operators.shape import split
from passlab.frontends.onnx.operators.table import Known, Tensor, operator


@operator("SequenceEmpty")
def empty_sequence(*, dtype: int = 1) -> list[Tensor]:
    return []


@operator("SequenceConstruct")
def construct(*xs: Any) -> list[Tensor]:
    return list(xs)


@operator("SequenceLength")
def length(sequence: Any) -> Known:
    return np.array(len(sequence), np.int64)


@operator("SequenceAt")
def item(sequence: Any, position: int) -> Tensor:
    return sequence[position]


@operator("SequenceInsert")
def insert(sequence: Any, x: Any, position: int | None = None) -> list[Tensor]:
    at = len(sequence) if position is None else position
    if abs(at) > len(sequence):
        raise IndexError(f"there is no position {at} in a sequence of {len(sequence)}")
    return [*sequence[:at], x, *sequence[at:]]


@operator("SequenceErase")
def erase(sequence: Any, position: int = -1) -> list[Tensor]:
    remaining = list(sequence)
    del remaining[position]
    return remaining


@operator("SplitToSequence")
def split_to_sequence(x: Tensor, sizes: Known | None = None, *, axis: int = 0, keepdims: int = 1) -> list[Tensor]:
    if sizes is not None and sizes.ndim:
        return list(split(x, sizes.tolist(), axis=axis, outputs=sizes.size))
    total, step = x.shape[axis], 1 if sizes is None else int(sizes)
    lengths = [min(step, total - start) for start in range(0, total, step)]
    parts = split(x, lengths, axis=axis, outputs=len(lengths)) if lengths else ()
    return [np.squeeze(each, axis) if sizes is None and not keepdims else each for each in parts]


@operator("ConcatFromSequence")
def join(sequence: Any, *, axis: int, new_axis: int = 0) -> Tensor:
    return np.stack(sequence, axis) if new_axis else np.concatenate(sequence, axis)


@operator("Optional", "OptionalGetElement")
def optional(x: Any = None, *, type: Any = None) -> Any:
    return x


@operator("OptionalHasElement")
def has_element(x: Any = None) -> Known:
    return np.array(x is not None)
