"""Rules for arithmetic that gives back an operand, or a constant."""

from __future__ import annotations

from typing import Any

import numpy as np

from passlab.core import Decline, Node, Value, decline, rewriting, rule
from passlab.core.numerics import is_inexact
from passlab.core.op import OPS
from passlab.core.ops.promotion import convert
from passlab.core.types import DType, is_float, is_narrow_float
from passlab.passes.graph.patterns import made_by, splat_of

# For each op, the right operand that leaves the left one as it is. -1 has all of its bits set.
NEUTRAL = {
    **dict.fromkeys(("add", "subtract", "left_shift", "right_shift"), 0),
    **dict.fromkeys(("bitwise_or", "bitwise_xor", "logical_or", "logical_xor"), 0),
    **dict.fromkeys(("multiply", "divide", "floor_divide", "truncate_divide", "power"), 1),
    **dict.fromkeys(("bitwise_and", "logical_and"), -1),
}
# The operand that is the result, whatever the other one is.
ABSORBING = {"multiply": 0, "bitwise_and": 0, "logical_and": 0, "bitwise_or": -1, "logical_or": -1}
# What an op gives for two operands that are the same value.
ON_ITSELF = {
    **dict.fromkeys(("subtract", "bitwise_xor", "logical_xor", "not_equal", "less", "greater"), 0),
    **dict.fromkeys(("divide", "equal", "less_equal", "greater_equal"), 1),
}
FLUSHES = decline("with flush_denormals, it turns a denormal into zero")


def _beside(node: Node, number: int) -> tuple[Value, Any] | None:
    """The other operand and the splat's element, if the right one (or either, where they commute) is this number."""
    left, right = node.operands
    for other, operand in ((left, right), (right, left))[: 1 + OPS[node.op].commutative]:
        scalar = splat_of(operand)
        if scalar is not None and scalar == np.array(number).astype(operand.dtype):
            return other, scalar
    return None


def _beside_neutral(node: Node) -> tuple[Value, Any] | None:
    rounds_down = node.op == "floor_divide" and is_float(node.result.dtype)  # 2.5 // 1 is 2
    return None if rounds_down else _beside(node, NEUTRAL[node.op])


def _flushes(dtype: DType) -> bool:
    return is_inexact(dtype) and rewriting().source.flush_denormals


def _is_exactly_neutral(node: Node, scalar: Any) -> bool:
    """Only -0.0 can be added to -0.0 unnoticed, and a complex 1 has a 0 that meets the other operand's infinities."""
    if not is_inexact(scalar.dtype):
        return True
    return is_float(scalar.dtype) and (scalar != 0 or bool(np.signbit(scalar)) == (node.op == "add"))


@rule(*NEUTRAL, kind="exact")
def remove_neutral(node: Node) -> Value | Decline | None:
    """x * 1 and x - 0 are x, and so is x + 0 for integers."""
    if (match := _beside_neutral(node)) is None:
        return None
    other, scalar = match
    if not _is_exactly_neutral(node, scalar):
        reason = "it changes the sign of a zero" if scalar == 0 else "it turns an infinite part into NaN"
        return None if rewriting().source.fast_math else decline(f"{reason}: fast_math=True allows that")
    return FLUSHES if _flushes(other.dtype) else other


def _fixed_result(node: Node) -> Any:
    """The number that the node gives for any finite, non-zero operand, or None."""
    if node.op in ABSORBING and (match := _beside(node, ABSORBING[node.op])):
        return match[1].item()
    left, right = node.instruction.args
    return ON_ITSELF.get(node.op) if left == right else None


@rule(*ABSORBING, *ON_ITSELF, kind="exact")
def remove_fixed_result(node: Node) -> Any:
    """x * 0 and x - x are 0 for integers."""
    result = _fixed_result(node)
    if result is None or not is_inexact(node.operands[0].dtype):
        return result
    if node.result.dtype == bool or rewriting().source.fast_math:
        return None
    return decline("it is NaN for an infinite or NaN operand: fast_math=True ignores that")


@rule("add", "subtract", "multiply", "divide", kind="approximate")
def assume_finite_math(node: Node) -> Any:
    """With `fast_math`, floats obey the identities of real numbers."""
    if not rewriting().source.fast_math or not is_inexact(node.result.dtype):
        return None
    if match := _beside_neutral(node):
        return match[0]
    left, right = node.operands
    if node.op in ("subtract", "divide") and splat_of(left) == 0:
        return -right if node.op == "subtract" else 0
    return _fixed_result(node)


@rule("negative", "invert", "logical_not", "conjugate", kind="exact")
def cancel_involution(node: Node) -> Value | None:
    """-(-x) is x."""
    inner = made_by(node.operands[0], node.op)
    return inner.operands[0] if inner else None


@rule("maximum", "minimum", "bitwise_and", "bitwise_or", "logical_and", "logical_or", kind="exact")
def remove_idempotent(node: Node) -> Value | Decline | None:
    """maximum(x, x) is x."""
    left, right = node.operands
    if left.id != right.id:
        return None
    return FLUSHES if _flushes(left.dtype) else left


@rule("where", kind="exact")
def settle_choice(node: Node) -> Value | None:
    """A choice with a known condition, or between a value and itself, is none."""
    condition, if_true, if_false = node.operands
    known = True if if_true.id == if_false.id else splat_of(condition)
    return None if known is None else if_true if known else if_false


@rule("convert", kind="exact")
def merge_conversions(node: Node) -> Value | Decline | None:
    """A conversion that only widens can be skipped on the way to another."""
    (x,), wanted = node.operands, node.result.type
    if x.type == wanted and not _flushes(x.dtype):
        return x
    if (inner := made_by(x, "convert")) is None:
        return None
    (source,) = inner.operands
    same_family = is_float(source.dtype) == is_float(x.dtype) and x.dtype.kind != "c"
    if not (same_family and np.can_cast(source.dtype, x.dtype, "safe")):
        return None
    if is_narrow_float(source.dtype) and source.dtype != wanted.dtype:
        return None  # a narrow float reaches every other dtype through float32 anyway
    return FLUSHES if _flushes(source.dtype) else convert(source, wanted.dtype)


RULES = [
    remove_neutral,
    remove_fixed_result,
    assume_finite_math,
    cancel_involution,
    remove_idempotent,
    settle_choice,
    merge_conversions,
]
