"""What a user's passes look for, read off their code: the ops, dtypes and numbers that it names."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from types import CodeType, FunctionType
from typing import Any

import numpy as np

from passlab.core.op import OPS
from passlab.core.pipeline import Pass
from passlab.core.types import SHORT_NAMES, DType

MAX_OBJECTS = 5_000  # that are looked at
_DTYPES = {dtype.name: dtype for dtype in SHORT_NAMES}


@dataclass
class Hints:
    ops: list[str] = field(default_factory=list)  # that rules are offered
    words: list[str] = field(default_factory=list)  # other strings: the ops of operands, combiners, modes
    dtypes: list[DType] = field(default_factory=list)
    numbers: list[float] = field(default_factory=list)

    @classmethod
    def of(cls, passes: Iterable[Pass]) -> Hints:
        own = [each for each in passes if not each.stock]
        found = list(_mentions([[rule.function for rule in each.rules] or each.function for each in own]))
        found += _mentions([each.options for each in own])
        words = sorted({each for each in found if isinstance(each, str)})
        names = {each.name for each in found if isinstance(each, _Name)}
        numbers = {each for each in found if type(each) in (int, float) and abs(each) < 2**63 and math.isfinite(each)}
        ops = [op for each in own for rule in each.rules for op in rule.ops]
        # A whole-module pass says which ops it wants only in its code.
        ops += [word for word in words if word in OPS and not all(each.rules for each in own)]
        return cls(ops, words, [_DTYPES[name] for name in sorted(names.union(words) & _DTYPES.keys())], sorted(numbers))


@dataclass(frozen=True)
class _Name:
    """An identifier in code, unlike a string."""

    name: str


def _mentions(start: Any) -> Iterator[Any]:
    """The constants and names in some functions, and in the user's own data and functions that they use."""
    pending = [start]
    seen: set[int] = set()
    for each in pending:
        if id(each) in seen or len(seen) > MAX_OBJECTS:
            continue
        seen.add(id(each))
        if isinstance(each, FunctionType) and not (each.__module__ or "").startswith(("passlab.", "numpy")):
            cells = [cell.cell_contents for cell in each.__closure__ or ()]
            used = [each.__globals__[name] for name in each.__code__.co_names if name in each.__globals__]
            pending += [each.__code__, each.__defaults__, each.__kwdefaults__, *cells, *used]
        elif isinstance(each, CodeType):
            pending += each.co_consts
            yield from map(_Name, each.co_names)
        elif isinstance(each, partial):
            pending += [each.func, each.args, each.keywords]
        elif isinstance(each, dict | tuple | list | set | frozenset) and len(each) < MAX_OBJECTS:
            pending += [*each, *each.values()] if isinstance(each, dict) else each
        elif isinstance(each, np.dtype) or (isinstance(each, type) and issubclass(each, np.generic)):
            yield _Name(getattr(each, "__name__", str(each)))
        else:
            yield each
