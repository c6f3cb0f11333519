"""The ops that put things in order. Front ends write sorting and top-k as `rank` and a gather."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from passlab.core.composite import as_value
from passlab.core.graph import emit
from passlab.core.numerics import widen
from passlab.core.op import define, require
from passlab.core.ops.checks import check_flags
from passlab.core.types import Type, is_narrow_float, tensor

if TYPE_CHECKING:
    from passlab.core.value import Value


def _rank_type(x: Type, *, count: int, descending: bool) -> Type:
    require(x.ndim, "a scalar has no axis to sort")
    require(x.dtype.kind != "c", "complex numbers have no order")
    check_flags(descending=descending)
    require(type(count) is int and 0 <= count <= x.shape[-1], f"cannot take {count!r} of {x.shape[-1]} elements")
    return tensor(np.int64, (*x.shape[:-1], count))


def _rank(x: np.ndarray, *, count: int, descending: bool) -> np.ndarray:
    keys = widen(x) if is_narrow_float(x.dtype) else x
    if not descending:
        return np.argsort(keys, kind="stable")[..., :count]
    # Reversing both before and after the sort keeps the first of equals first, and negates nothing.
    return x.shape[-1] - 1 - np.argsort(keys[..., ::-1], kind="stable")[..., ::-1][..., :count]


define(
    "rank",
    _rank_type,
    _rank,
    defaults={"descending": False},
    doc="The positions of the first `count` elements in the stable order of the last axis. NaN is the largest.",
)


def _sort_type(x: Type, *, descending: bool) -> Type:
    _rank_type(x, count=0, descending=descending)
    return x


define(
    "sort",
    _sort_type,
    lambda x, *, descending: np.take_along_axis(x, _rank(x, count=x.shape[-1], descending=descending), -1),
    defaults={"descending": False},
    doc="The elements themselves, in the order that `rank` gives.",
)


def rank(x: Value, count: int | None = None, descending: bool = False) -> Value:
    x = as_value(x)
    return emit("rank", x, count=x.shape[-1] if count is None else int(count), descending=bool(descending))
