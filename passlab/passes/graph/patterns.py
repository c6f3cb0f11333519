"""Questions that several passes ask about a value."""

from __future__ import annotations

from typing import Any

from passlab.core import Node, Value, rewriting
from passlab.core.graph import current_graph
from passlab.core.literal import Literal
from passlab.core.op import OPS
from passlab.core.ops import constant
from passlab.core.types import Shape


def made_by(value: Value, *ops: str) -> Node | None:
    """Its producer, if that is one of these ops."""
    return value.producer if value.graph.definition(value.id).op in ops else None


def beneath(value: Value, *ops: str) -> Value:
    """What is left when these ops, each of one operand, are peeled off."""
    while node := made_by(value, *ops):
        value = node.operands[0]
    return value


def has_one_use(value: Value) -> bool:
    """Whether its producer goes away with the node in hand. `keep=` counts as a use."""
    return rewriting().use_count(value) == 1


def splat_of(value: Value) -> Any:
    """The NumPy scalar in every element, or None. It never computes a derived literal to find out."""
    source = beneath(value, "broadcast", "convert")
    producer = source.graph.definition(source.id)
    if producer.op != "constant" or not producer.attrs["value"].is_splat or value.type.quant or not value.size:
        return None
    if source is value:
        return producer.attrs["value"].scalar
    converted: Any = value.constant
    return converted[(0,) * value.ndim]


def splat_like(value: Value, shape: Shape) -> Value:
    """The same splat in another shape."""
    return constant(Literal.splat(splat_of(value), value.type.with_shape(shape)))


def with_operands(node: Node, operands: list[Value], **attrs: Any) -> Value:
    """A node like this one, on other operands."""
    return current_graph().add(node.op, operands, {**node.attrs, **attrs})[0]


def elementwise_primitives() -> list[str]:
    return [name for name, op in OPS.items() if op.elementwise and not op.expansion]
