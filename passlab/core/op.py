"""The table of ops. An op is declared once, with its type rule, its meaning and its traits."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from passlab.core.errors import VerifyError
from passlab.core.types import Type

if TYPE_CHECKING:
    from passlab.core.ir import Instruction, Region


@dataclass(frozen=True, slots=True)
class Op:
    name: str
    # `infer(*operand_types, **attrs)` gives a type or a tuple of them, or raises `VerifyError`. It also gets
    # `regions=` if the op has any, and `types=` if the op is `declared`.
    infer: Callable[..., Type | Sequence[Type]]
    # `meaning(*arrays, **attrs)` gives an array or a tuple of them, and changes no operand. With `uses_machine`
    # it is `meaning(machine, instruction, *arrays)`. The evaluator rounds what it gives to the result's dtype.
    meaning: Callable[..., Any] | None = None
    doc: str = ""
    defaults: Mapping[str, Any] = field(default_factory=dict)  # attributes that may be left out
    regions: int = 0
    declared: bool = False  # its result types are stated, as they do not follow from operands and attributes
    uses_machine: bool = False
    isolated: bool = False  # its regions use no value from outside
    within: tuple[str, ...] = ()  # if any, it may only stand inside one of these ops
    effect: bool = False  # it keeps its place among other effects, and is never merged, folded or removed
    reads_state: bool = False  # it may be removed if unused, but is never merged, folded or moved past an effect
    elementwise: bool = False
    commutative: bool = False
    arithmetic: bool = False  # it computes with floats and does not just move them, so `flush_denormals` applies
    flushed_meaning: Callable[..., Any] | None = None  # under that option, if it computes only some of its elements
    rounds: bool = True  # false for arithmetic whose result is always exact, such as floor
    contraction: bool = False  # each element of its result is a sum of products of its two operands' elements
    correctly_rounded: bool = True  # native code gives the very bits that the meaning does
    expansion: Callable[..., Any] | None = None  # of a composite: a function of traced values
    stock: bool = True  # false for one from `pl.op`
    verify: Callable[[Instruction], None] | None = None  # checks what spans its inner nodes, such as a kernel's axes

    def result_types(
        self,
        operands: Sequence[Type],
        attrs: Mapping[str, Any],
        regions: tuple[Region, ...] = (),
        types: Sequence[Type] | None = None,
    ) -> tuple[Type, ...]:
        if len(regions) != self.regions:
            raise VerifyError(f"{self.name} has {self.regions} regions, not {len(regions)}")
        if self.regions:
            attrs = {**attrs, "regions": regions}
        if self.declared:
            if types is None:
                raise VerifyError(f"the result types of {self.name} must be stated")
            attrs = {**attrs, "types": tuple(types)}
        inferred = self.infer(*operands, **attrs)
        return (inferred,) if isinstance(inferred, Type) else tuple(inferred)


OPS: dict[str, Op] = {}


def define(
    name: str, infer: Callable[..., Type | Sequence[Type]], meaning: Callable[..., Any] | None = None, **traits: Any
) -> Op:
    """Declare an op. The fields of `Op` say what the traits are."""
    OPS[name] = op = Op(name, infer, meaning, **traits)
    return op


def as_declared(*operands: Type, types: tuple[Type, ...], **attrs: Any) -> tuple[Type, ...]:
    """The type rule of a `declared` op that takes any operands."""
    return types


def require(condition: object, message: str, *parts: object) -> None:
    """For type rules. The verifier adds the op and its place to the message.

    `parts` fill the message's braces. That happens only on failure, as types, dtypes and indices are slow to spell.
    """
    if not condition:
        raise VerifyError(message.format(*parts) if parts else message)
