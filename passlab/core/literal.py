"""Attributes that hold data: the arrays of constants, and live Python objects."""

from __future__ import annotations

import weakref
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from passlab.core.types import Type, type_of

MAX_RECIPE_DEPTH = 12  # a longer chain is computed at once, so that reading a literal never recurses far
SAMPLE = 16  # elements that a hash looks at


class Recipe(NamedTuple):
    """How to compute a literal: one op on other literals."""

    op: str
    operands: tuple[Literal, ...]
    attrs: Mapping[str, Any]
    flush_denormals: bool = False
    regions: tuple[Any, ...] = ()  # of a kernel, such as one that packs weights


class Literal:
    """An immutable array. Two are equal only when their types and bits are.

    A splat stores one element. A derived literal stores a recipe, and holds its bytes only while someone uses them.
    """

    __slots__ = ("__weakref__", "_array", "_bits", "_computed", "_depth", "_hash", "recipe", "scalar", "type")

    def __init__(self, array: np.ndarray, type: Type | None = None) -> None:
        """The array is not copied, so nothing may change it afterwards."""
        self.type = type or type_of(array)
        self.recipe: Recipe | None = None
        self.scalar: Any = None  # the element of a splat, as a NumPy scalar
        self._bits = b""  # and as bytes
        self._array: np.ndarray | None = None
        self._computed: Any = None
        self._depth = 0
        self._hash: int | None = None
        if array.size == 1 or (array.size and _is_uniform(array)):
            self.scalar = array[(0,) * array.ndim]
            self._bits = self.scalar.tobytes()
        else:
            self._array = array.view()
            self._array.flags.writeable = False

    @classmethod
    def splat(cls, scalar: Any, type: Type) -> Literal:
        return cls(np.asarray(scalar, type.dtype), type) if type.size else cls(np.empty(type.shape, type.dtype), type)

    @classmethod
    def derived(cls, recipe: Recipe, type: Type) -> Literal:
        literal = cls(np.empty(0, type.dtype), type)
        literal._array, literal.recipe = None, recipe
        literal._depth = 1 + max((operand._depth for operand in recipe.operands), default=0)
        return literal if literal._depth <= MAX_RECIPE_DEPTH else cls(literal.array, type)

    @property
    def is_splat(self) -> bool:
        return self.scalar is not None

    @property
    def array(self) -> np.ndarray:
        """The elements, read-only."""
        if self._array is not None:
            return self._array
        if self.recipe is None:
            return np.ndarray(self.type.shape, self.scalar.dtype, self._bits, strides=(0,) * self.type.ndim)
        array = self._computed and self._computed()
        if array is None:
            from passlab.core.evaluate import apply

            op, operands, attrs, flush_denormals, regions = self.recipe
            types = [operand.type for operand in operands]
            (array,) = apply(
                op, [each.array for each in operands], attrs, flush_denormals, types, (self.type,), regions
            )
            array = array.view()
            array.flags.writeable = False
            self._computed = weakref.ref(array)
        return array

    def __hash__(self) -> int:
        if self._hash is None:
            if self.recipe:
                content: Any = self.recipe.op, self.recipe.operands
            else:
                content = self._bits or self.array.flat[:SAMPLE].tobytes()
            self._hash = hash((self.type, content))
        return self._hash

    def __eq__(self, other: object) -> bool:
        if self is other:
            return True
        if not isinstance(other, Literal) or self.type != other.type or hash(self) != hash(other):
            return False
        if self.recipe or other.recipe:
            return self.recipe == other.recipe
        if self._bits or other._bits:
            return self._bits == other._bits
        return self.array.tobytes() == other.array.tobytes()

    def __repr__(self) -> str:
        return f"Literal({self.type}{f', {self.scalar}' if self.is_splat else ''})"


def _is_uniform(array: np.ndarray) -> bool:
    if not any(array.strides):
        return True
    first = array[(0,) * array.ndim].tobytes()
    sample = array.flat[:SAMPLE]
    return sample.tobytes() == first * sample.size and array.tobytes() == first * array.size


class Opaque:
    """A live Python object, such as a callback or a captured array. Text holds its label, and an array's elements."""

    __slots__ = ("label", "target")

    def __init__(self, target: Any, label: str) -> None:
        self.target, self.label = target, label

    def __hash__(self) -> int:
        return hash(self.label)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Opaque) and self.target is other.target and self.label == other.label

    def __repr__(self) -> str:
        return f"Opaque({self.label!r})"
