"""Compute at compile time what does not depend on the inputs.

    multiply(constant(2.0), constant([1.0, 3.0]))  ->  constant([2.0, 6.0])

Folding runs the evaluator in the program's own floating-point mode, so the bits are those that the kernel would give.
A splat or a broadcast stays compact, and a large result is kept as a recipe until the program is built. A result
past `max_bytes` is folded only if it has no more elements than its operands store. With `keep_narrow`, as for
CUDA, large 16-bit floats are not widened.

A node is folded where it stands, so no work leaves a branch or a loop that may not run. What has a side effect, is
random or reads mutable state is never folded, and neither is what would raise an error: that belongs to the run.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from passlab.core import Decline, Error, Instruction, Literal, Module, Node, Rebuilder, Type, Value, decline, ops
from passlab.core.evaluate import apply
from passlab.core.literal import Recipe
from passlab.core.numerics import is_inexact
from passlab.core.op import OPS
from passlab.core.rewrite import until_unchanged
from passlab.core.types import is_narrow_float
from passlab.passes.graph.patterns import beneath, made_by
from passlab.passes.regions import holds_graph

LAZY_BYTES = 64 << 10  # a larger result is kept as a recipe
KNOWN = ("constant", "iota")  # an iota stays as it is, since it stores nothing
REARRANGING = ("reshape", "transpose", "broadcast", "slice", "windows")  # of a splat, they give a splat
NEVER = {
    "seed": "it is random",
    "read_weight": "it reads a mutable weight",
    "external": "it reads an array that may change between calls: pl.constant freezes one",
    "while": "a loop may never end",
}


def fold_constants(module: Module, *, max_bytes: int = 1 << 20, keep_narrow: bool = False) -> Module:
    # The nodes of a branch that is taken out of its `cond` get their turn in a further sweep.
    sweep = functools.partial(_sweep, max_bytes=max_bytes, keep_narrow=keep_narrow)
    return until_unchanged(sweep, module) if "cond" in module.body.ops else sweep(module)


def _check_options(max_bytes: int = 0, **_: bool) -> None:
    if type(max_bytes) is not int or max_bytes < 0:
        raise Error(f"max_bytes must be a number of bytes, not {max_bytes!r}")


vars(fold_constants)["check_options"] = _check_options


def _sweep(module: Module, max_bytes: int, keep_narrow: bool) -> Module:
    with Rebuilder(module) as rebuilder:
        for node in rebuilder.nodes(enter=holds_graph):
            if node.op == "cond" and (known := node.operands[0].constant) is not None:
                taken = rebuilder.inline(node.regions[0 if known else 1], node.operands[1:])
                rebuilder.replace(node, taken, "take_known_branch")
            elif node.op not in KNOWN and all(_is_known(rebuilder, arg) for arg in node.instruction.args):
                if keep_narrow and _widens_weights(node):
                    rebuilder.decline(node, "it would double the size of the weights", "fold")
                    continue
                answer = fold(node, max_bytes, module.flush_denormals)
                if isinstance(answer, Decline):
                    rebuilder.decline(node, answer.reason, "fold")
                else:
                    rebuilder.replace(node, answer, "fold", kind=_kind(node.instruction), function=fold)
    return rebuilder.finish()


def _widens_weights(node: Node) -> bool:
    if node.op != "convert" or not is_narrow_float(node.operands[0].dtype):
        return False
    stored = _compact(node.operands[0]).type
    return stored.nbytes > LAZY_BYTES and node.results[0].dtype.itemsize > stored.dtype.itemsize


def _is_known(rebuilder: Rebuilder, id: int) -> bool:
    producer = rebuilder.definition(id)
    while producer.op == "broadcast":
        producer = rebuilder.definition(producer.args[0])
    return producer.op in KNOWN


def _kind(instruction: Instruction) -> str:
    """Compiled code only comes close to an elementary function or a float sum, so folding one may move the result."""
    rounds = any(is_inexact(type.dtype) for type in instruction.types)
    return "approximate" if rounds and not OPS[instruction.op].correctly_rounded else "exact"


def fold(node: Node, max_bytes: int, flush_denormals: bool) -> list[Value] | Decline:
    """The constants for a node whose operands are all known."""
    op, types = OPS[node.op], node.instruction.types
    if node.op in NEVER:
        return decline(NEVER[node.op])
    if not node.instruction.is_pure:
        return decline("it has a side effect, works in place or reads what may change")
    if node.regions or op.meaning is None:
        return decline("the evaluator cannot run it by itself")
    stored = [_compact(operand) for operand in node.operands]
    if node.op in REARRANGING and stored[0].is_splat:
        return [ops.constant(Literal.splat(stored[0].scalar, types[0]))]
    if node.op == "broadcast":
        return decline("a broadcast stores less than its result would")
    if op.elementwise:  # it need not be repeated along the axes where all of its operands are
        shapes = [np.broadcast_shapes(*(each.type.shape for each in stored))] * len(stored)
        types = tuple(type.with_shape(shapes[0]) for type in types)
    else:
        shapes = [operand.shape for operand in node.operands]
    operands = [_broadcast(each, shape) for each, shape in zip(stored, shapes, strict=True)]
    elements = sum(each.type.size for each in stored)
    for type in (*types, *(each.type for each in operands)):
        if type.nbytes > max_bytes and type.size > elements:
            return decline(f"{type} takes {type.nbytes:,} bytes, and the limit is {max_bytes:,}")
    try:
        results = _evaluate(node.op, operands, node.attrs, types, flush_denormals)
    except IndexError as error:
        return decline(f"it would raise an error if it ran: {error}")
    return [_as_value(literal, old.shape) for literal, old in zip(results, node.results, strict=True)]


def _compact(value: Value) -> Literal:
    """The smallest literal that broadcasts to a known value."""
    source = beneath(value, "broadcast")
    if counter := made_by(source, "iota"):
        shape = [size if axis == counter.attrs["axis"] else 1 for axis, size in enumerate(source.shape)]
        return Literal.derived(
            Recipe("iota", (), {**counter.attrs, "shape": tuple(shape)}), source.type.with_shape(shape)
        )
    literal: Literal = source.producer.attrs["value"]
    return Literal.splat(literal.scalar, literal.type.with_shape(())) if literal.is_splat else literal


def _broadcast(literal: Literal, shape: tuple[int, ...]) -> Literal:
    type = literal.type.with_shape(shape)
    if literal.type == type:
        return literal
    if literal.is_splat:
        return Literal.splat(literal.scalar, type)
    return Literal.derived(Recipe("broadcast", (literal,), {"shape": shape}), type)


def _evaluate(
    op: str, operands: Sequence[Literal], attrs: Mapping[str, Any], types: tuple[Type, ...], flush_denormals: bool
) -> list[Literal]:
    may_raise = attrs.get("mode") == "raise" or OPS[op].expansion
    if len(types) == 1 and types[0].nbytes > LAZY_BYTES and not may_raise:
        return [Literal.derived(Recipe(op, tuple(operands), attrs, flush_denormals), types[0])]
    arrays = apply(
        op, [each.array for each in operands], attrs, flush_denormals, [each.type for each in operands], types
    )
    return [Literal(np.array(array, order="C"), type) for array, type in zip(arrays, types, strict=True)]


def _as_value(literal: Literal, shape: tuple[int, ...]) -> Value:
    return ops.constant(_broadcast(literal, shape)) if literal.is_splat else ops.broadcast(ops.constant(literal), shape)
