"""How a call of a ufunc becomes a node: NumPy picks the dtypes, and the node is named after the ufunc."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from passlab.core.graph import current_graph, full
from passlab.core.op import OPS
from passlab.core.ops import derived
from passlab.core.ops.promotion import aligned, as_operand, common_shape, convert, dtype_or_weak, keep_bfloat16, kind_of
from passlab.core.types import DType
from passlab.core.value import FUNCTIONS, Value, no_such_function

COMPARISONS = frozenset({"equal", "not_equal", "less", "less_equal", "greater", "greater_equal"})
SAME = ""  # in place of an op's name: the result is the operand

# The op for a ufunc on one kind of dtype, where that is not the op of the ufunc's own name.
OP_FOR_KIND = {
    (name, kind): op
    for names, kinds, op in [
        ("add", "b", "logical_or"),
        ("multiply", "b", "logical_and"),
        ("absolute", "b", SAME),
        ("floor ceil trunc", "biu", SAME),
        ("conjugate", "biuf", SAME),
        ("float_power", "fc", "power"),
        ("expit", "f", "sigmoid"),
    ]
    for name in names.split()
    for kind in kinds
}

# Ufuncs that are no single elementwise node. Each entry gets its operands in the dtypes that NumPy picked.
OTHER_UFUNCS: dict[str, Callable[..., Any]] = {
    "divmod": lambda a, b: (a // b, a % b),
    "modf": derived.modf,
    "frexp": derived.frexp,
}


@functools.lru_cache(maxsize=1024)
def is_traceable(ufunc: np.ufunc) -> bool:
    name = ufunc.__name__
    # Anyone can make a ufunc and call it `add`.
    genuine = any(getattr(sys.modules.get(module), name, None) is ufunc for module in ("numpy", "scipy.special"))
    return genuine and (name in OPS or name in OTHER_UFUNCS or (name, "f") in OP_FOR_KIND)


@functools.lru_cache(maxsize=4096, typed=True)
def loop_dtypes(ufunc: np.ufunc, dtype: DType | None, casting: Any, *operands: Any) -> tuple[DType, ...]:
    """The dtypes of the operands and then of the results."""
    if ufunc.__name__.startswith("logical_"):
        return (np.dtype(bool),) * ufunc.nargs
    given = keep_bfloat16(operands)
    if not any(isinstance(each, np.dtype) for each in given):
        given = tuple(map(np.dtype, given))
    signature = (None,) * ufunc.nin + (dtype,) * ufunc.nout
    return ufunc.resolve_dtypes(given + (None,) * ufunc.nout, signature=signature, casting=casting)


def apply_ufunc(ufunc: np.ufunc, *operands: Any, dtype: Any = None, casting: str = "same_kind") -> Any:
    name = ufunc.__name__
    if not is_traceable(ufunc):
        raise no_such_function(f"np.{name}" if hasattr(np, name) else name)
    operands = tuple(map(as_operand, operands))
    dtypes = loop_dtypes(ufunc, None if dtype is None else np.dtype(dtype), casting, *map(dtype_or_weak, operands))
    if ufunc.signature:
        return OTHER_UFUNCS[name](*map(convert, operands, dtypes))
    compares_integers = name in COMPARISONS and dtypes[0].kind in "iu"
    if compares_integers and (compared := _compare_by_range(ufunc, operands, dtypes)) is not None:
        return compared
    values = aligned(operands, dtypes[: ufunc.nin])
    if name in OTHER_UFUNCS:
        return OTHER_UFUNCS[name](*values)
    op = OP_FOR_KIND.get((name, kind_of(dtypes[0])), name)
    exponent = values[1].constant if op == "power" and dtypes[0].kind == "i" else None
    if exponent is not None and exponent.min(initial=0) < 0:
        raise ValueError("Integers to negative integer powers are not allowed.")
    return convert(current_graph().add(op, values)[0] if op else values[0], dtypes[-1])


def _compare_by_range(ufunc: np.ufunc, operands: tuple[Any, ...], dtypes: tuple[DType, ...]) -> Value | None:
    """NumPy compares integers exactly, even where no dtype holds both sides. None where one does."""
    for operand, dtype in zip(operands, dtypes, strict=False):
        if type(operand) is int and not np.iinfo(dtype).min <= operand <= np.iinfo(dtype).max:
            answer = ufunc(*[(1 if each > 0 else -1) if each is operand else 0 for each in operands])
            return full(common_shape(operands), answer, bool)
    has_weak_int = any(isinstance(each, Value) and each.weak and each.dtype.kind == "i" for each in operands)
    if has_weak_int and dtypes[0] != np.int64:  # it may not fit the other side's dtype, so it must keep its own
        return ufunc(*[Value(x.graph, x.id, x.type) if isinstance(x, Value) else x for x in operands])
    if dtypes[0] == dtypes[1]:
        return None
    a, b = aligned(operands, dtypes[:2])
    negative, answer = (a < 0, ufunc(-1, 0)) if a.dtype.kind == "i" else (b < 0, ufunc(0, -1))
    compared = ufunc(convert(a, np.uint64), convert(b, np.uint64))
    return compared | negative if answer else compared & ~negative


def _dispatch_ufunc(ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
    if method == "__call__" and not options:
        return apply_ufunc(ufunc, *operands)
    # The NumPy front end knows `where=`, `reduce` and the like.
    return FUNCTIONS[getattr(np.ufunc, method)](ufunc, *operands, **options)


FUNCTIONS[np.ufunc] = _dispatch_ufunc
