"""Whose code a function is, which decides how a trace calls it and whether its lines count as locations."""

from __future__ import annotations

import enum
import functools
import sys
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

NUMERIC_PACKAGES = {"numpy", "scipy", "ml_dtypes", "numba", "pandas", "sklearn", "matplotlib", "torch", "jax", "jaxlib"}
OWN_PACKAGES = ("passlab.core", "passlab.nn", "passlab.frontends", "passlab.compiler", "passlab.api")


class Owner(enum.Enum):
    USER = "it is followed line by line"
    NUMERIC = "it needs real arrays, so it is looked up in the function table"
    PASSLAB = "it takes traced values"
    PYTHON = "it handles traced arrays as it does any other object"


@functools.lru_cache(maxsize=4096)
def owner_of_module(name: str) -> Owner:
    package = name.partition(".")[0]
    if name.startswith(OWN_PACKAGES):
        return Owner.PASSLAB
    if package in NUMERIC_PACKAGES:
        return Owner.NUMERIC
    if package not in sys.stdlib_module_names:
        return Owner.USER
    # A user's own `signal.py` or `test.py` may stand in front of Python's.
    file = getattr(sys.modules.get(package), "__file__", None)
    return Owner.PYTHON if file is None or file.startswith((sys.base_prefix, sys.base_exec_prefix)) else Owner.USER


def module_of(thing: Any) -> str:
    """Where the code of a function, a class or an instance is, whatever `functools.wraps` has made it claim."""
    if isinstance(thing, MethodType):
        thing = thing.__func__
    if isinstance(thing, FunctionType):
        return str(thing.__globals__.get("__name__", ""))
    if isinstance(thing, ModuleType):
        return thing.__name__
    if isinstance(thing, np.ufunc):
        return "numpy"
    if isinstance(thing, type):
        return thing.__module__
    if type(thing).__name__ in ("builtin_function_or_method", "method_descriptor", "cython_function_or_method"):
        bound = getattr(thing, "__self__", None)
        holder = getattr(thing, "__objclass__", None) if bound is None else bound
        return str(getattr(thing, "__module__", "")) if holder is None else module_of(holder)
    return type(thing).__module__


def owner_of(thing: Any) -> Owner:
    return owner_of_module(module_of(thing))
