"""An HLO module as its text states it. Attributes and constants stay text until something asks for them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeAlias

from passlab.core.errors import UnsupportedError
from passlab.core.types import DTYPES, Type, tensor

ELEMENTS = {
    "pred": "bool",
    **{f"s{bits}": f"i{bits}" for bits in (8, 16, 32, 64)},
    **{name: name for name in ("u8", "u16", "u32", "u64", "bf16", "f16", "f32", "f64", "c64", "c128")},
}
# passlab lacks these, so `narrow.py` carries them in wider types. Each float has its name in ml_dtypes.
NARROW_FLOATS = {
    **{f"f8{form}": f"float8_{form}" for form in ("e3m4", "e4m3", "e4m3fn", "e4m3fnuz", "e4m3b11fnuz")},
    "f8e5m2": "float8_e5m2",
    "f8e5m2fnuz": "float8_e5m2fnuz",
    "f4e2m1fn": "float4_e2m1fn",
}
CARRIERS = {**dict.fromkeys(NARROW_FLOATS, "f32"), "s2": "i8", "s4": "i8", "u2": "u8", "u4": "u8"}


@dataclass(frozen=True, slots=True)
class ArrayShape:
    element: str
    sizes: tuple[int, ...]
    layout: tuple[int, ...]  # the axes, from the one whose neighbours lie closest in memory to the farthest
    is_tiled: bool = False
    is_dynamic: bool = False

    @property
    def type(self) -> Type:
        if not (name := ELEMENTS.get(self.element) or CARRIERS.get(self.element)):
            raise UnsupportedError(f"the element type {self.element} is not supported")
        if self.is_dynamic:
            raise UnsupportedError("shapes with a dynamic size are not supported")
        return tensor(DTYPES[name], self.sizes)

    def __str__(self) -> str:
        return f"{self.element}[{','.join(map(str, self.sizes))}]"


# A token holds no data, so it is read as the empty tuple.
Shape: TypeAlias = "ArrayShape | tuple[Shape, ...]"


@dataclass(eq=False, slots=True)
class Instruction:
    name: str
    opcode: str
    shape: Shape | None
    line: int
    column: int
    operands: list[Instruction] = field(default_factory=list)
    content: str = ""  # a constant's literal, or a parameter's number
    attributes: dict[str, str] = field(default_factory=dict)
    callees: dict[str, list[Computation]] = field(default_factory=dict)  # by attribute
    text: str = ""


@dataclass(eq=False)
class Computation:
    name: str
    header: str
    instructions: list[Instruction]
    parameters: list[Instruction]  # by number
    root: Instruction

    @cached_property
    def extent(self) -> tuple[int, int]:
        """How deep its calls nest, and how many instructions it has once they are inlined."""
        inner = [callee.extent for each in self.instructions for group in each.callees.values() for callee in group]
        return 1 + max((depth for depth, _ in inner), default=0), len(self.instructions) + sum(n for _, n in inner)


@dataclass(eq=False)
class HloModule:
    name: str
    header: str
    attributes: Mapping[str, str]
    computations: list[Computation]
    entry: Computation
    tables: Mapping[str, Mapping[str, str]]  # of file names, file locations and stack frames, each by its id


def leaves(tree: Any) -> list[Any]:
    """The arrays, or the array shapes, in nested tuples."""
    return [leaf for part in tree for leaf in leaves(part)] if isinstance(tree, tuple) else [tree]


def refuse_carried(shape: Shape | None, what: str) -> None:
    """For where the very bits of a type matter."""
    for each in leaves(shape or ()):
        if each.element in CARRIERS:
            raise UnsupportedError(f"the element type {each.element} is not supported in {what}")


def nested_like(tree: Any, items: Iterable[Any]) -> Any:
    """The inverse of `leaves`."""
    remaining: Iterator[Any] = iter(items)
    return tuple([nested_like(part, remaining) for part in tree]) if isinstance(tree, tuple) else next(remaining)


def describe(tree: Any) -> str:
    """A shape, or the types of nested values, for a message or a label."""
    if isinstance(tree, tuple):
        return f"({', '.join(map(describe, tree))})"
    return str(tree if isinstance(tree, ArrayShape) else tree.type)
