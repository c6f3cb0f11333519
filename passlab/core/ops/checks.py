"""Checks that the type rules share. Hand-written IR goes through them, so they trust no attribute."""

from __future__ import annotations

from typing import Any

from passlab.core.combiners import Combiner
from passlab.core.errors import VerifyError
from passlab.core.op import require
from passlab.core.types import Type


def check_ints(name: str, values: Any, count: int | None = None, least: int | None = 0) -> None:
    """The attribute is a tuple of `count` ints, none below `least`."""
    if type(values) is not tuple or any(type(value) is not int for value in values):
        raise VerifyError(f"{name} must be a tuple of ints, not {values!r}")
    if count is not None and len(values) != count:
        raise VerifyError(f"{name} must have {count} entries, but is {values}")
    if least is not None and values and min(values) < least:
        raise VerifyError(f"each entry of {name} must be at least {least}, but it is {values}")


def check_axis(axis: Any, ndim: int) -> None:
    if type(axis) is not int or not 0 <= axis < ndim:
        raise VerifyError(f"there is no axis {axis!r} in an array of {ndim} axes")


def check_same_elements(name: str, given: Type, like: Type) -> None:
    if given.dtype != like.dtype or given.quant != like.quant:
        raise VerifyError(f"{name} is {given}, but must have the element type of {like}")


def check_scalar_of(name: str, given: Type, like: Type) -> None:
    """`given` is one element of `like`. For quantised elements, the stored integer will do."""
    if given.shape or given.dtype != like.dtype or given.quant not in (None, like.quant):
        raise VerifyError(f"{name} must be {like.with_shape(())}, not {given}")


def check_combiner(combiner: Any, x: Type, arity: int | None = None) -> None:
    require(isinstance(combiner, Combiner), f"{combiner!r} is not a combiner")
    require(arity in (None, combiner.arity), f"the combiner {combiner} has {combiner.arity} results, not {arity}")
    require(combiner.accepts(x.dtype), f"the combiner {combiner} does not apply to {x.dtype}")
    require(not x.quant or combiner.op in ("maximum", "minimum"), f"dequantise the operand of {combiner} first")
