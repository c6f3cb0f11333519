"""Words: int32s that each hold several narrow integers, the lowest bits first, as dot instructions take them."""

from __future__ import annotations

import numpy as np

from passlab.core.op import define, require
from passlab.core.types import DType, Type

Parts = tuple[DType, ...]  # what the words of each of two factors hold; empty where they are plain numbers

WORD, UINT8, INT8, INT16 = map(np.dtype, (np.int32, np.uint8, np.int8, np.int16))
BYTES: tuple[Parts, ...] = ((UINT8, INT8), (INT8, UINT8))
HALVES: Parts = (INT16, INT16)


def check_words(type: Type, parts: Parts) -> None:
    require(type.dtype == WORD and parts in (*BYTES, HALVES), "words are int32s that hold u8 and i8, or both i16")


def unpacked(words: np.ndarray, part: DType) -> np.ndarray:
    """The parts as int32s, along a new first axis."""
    return np.stack([(words >> shift).astype(part) for shift in range(0, 32, 8 * part.itemsize)]).astype(WORD)


def _dot_add_type(a: Type, b: Type, total: Type, *, parts: Parts) -> Type:
    require(a == b == total, "it takes three operands of one shape and dtype")
    check_words(total, parts)
    return total


def _dot_add(a: np.ndarray, b: np.ndarray, total: np.ndarray, *, parts: Parts) -> np.ndarray:
    return total + (unpacked(a, parts[0]) * unpacked(b, parts[1])).sum(axis=0, dtype=WORD)


define(
    "dot_add",
    _dot_add_type,
    _dot_add,
    doc="Adds the products of two words' parts to a total.",
    elementwise=True,
    within=("launch",),
)
