"""Checks that the type rules share. Hand-written IR goes through them, so they trust no attribute."""

from __future__ import annotations

from collections.abc import Set
from typing import Any

import numpy as np

from passlab.core.bounds import Guards
from passlab.core.combiners import Combiner
from passlab.core.errors import VerifyError
from passlab.core.index import MAX_NUMBER, Index
from passlab.core.ir import Instruction
from passlab.core.op import require
from passlab.core.types import MAX_ELEMENTS, Type


def check_int(name: str, value: Any, least: int = 0, most: int = MAX_ELEMENTS) -> None:
    """Neither 2.0 nor True will do: an emitter writes the number as Python spells it."""
    if type(value) is not int or not least <= value <= most:
        raise VerifyError(f"{name} must be an int from {least} to {most}, not {value!r}")


def check_flags(**flags: Any) -> None:
    for name, value in flags.items():
        require(type(value) is bool, "{} must be True or False, not {!r}", name, value)


def check_ints(name: str, values: Any, count: int | None = None, least: int | None = 0) -> None:
    """The attribute is a tuple of `count` ints, none below `least`."""
    if type(values) is not tuple or any(type(value) is not int for value in values):
        raise VerifyError(f"{name} must be a tuple of ints, not {values!r}")
    if count is not None and len(values) != count:
        raise VerifyError(f"{name} must have {count} entries, but is {values}")
    if least is not None and values and min(values) < least:
        raise VerifyError(f"each entry of {name} must be at least {least}, but it is {values}")


def check_dtype(dtype: Any) -> None:
    require(isinstance(dtype, np.dtype), "{!r} is not a dtype", dtype)


def check_guards(guards: Guards) -> None:
    for index, size in guards:
        require(isinstance(index, Index) and type(size) is int and abs(size) <= MAX_NUMBER, "a guard is (index, size)")


def check_buffer_use(instruction: Instruction, buffers: Set[int], is_access: bool) -> None:
    """Inside a kernel, a buffer is the first operand of an access, and is nowhere else."""
    op, args = instruction.op, instruction.args
    require(not is_access or args[0] in buffers, "{} needs a buffer as its first operand", op)
    require(buffers.isdisjoint(args[is_access:]), "{} takes values, not buffers", op)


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
    require(isinstance(combiner, Combiner), "{!r} is not a combiner", combiner)
    require(arity in (None, combiner.arity), f"the combiner {combiner} has {combiner.arity} results, not {arity}")
    require(combiner.accepts(x.dtype), "the combiner {} does not apply to {}", combiner, x.dtype)
    require(not x.quant or combiner.op in ("maximum", "minimum"), f"dequantise the operand of {combiner} first")
