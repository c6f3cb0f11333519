"""Tuples, calls, loops and branches, and the opcodes that only order or place work."""

from __future__ import annotations

import re
from collections.abc import Callable

import numpy as np

from passlab.core import ops
from passlab.core.errors import UnsupportedError
from passlab.core.op import require
from passlab.core.ops.control import scan
from passlab.frontends.hlo.opcodes.table import Call, Tensor, Tree, custom_call, one_or_tuple, opcode
from passlab.frontends.hlo.syntax import leaves, nested_like


@opcode("tuple")
def tuple_(call: Call, *parts: Tree) -> Tree:
    return parts


@opcode("get-tuple-element")
def element(call: Call, parts: Tree) -> Tree:
    index = call.integer("index")
    require(isinstance(parts, tuple) and 0 <= index < len(parts), f"its operand has no element {index}")
    return parts[index]


@opcode("after-all")
def token(call: Call, *tokens: Tree) -> Tree:
    return ()


@opcode("add-dependency")
def after(call: Call, x: Tree, token: Tree) -> Tree:
    return x


@opcode("copy", "opt-barrier", "domain", "async-update", "all-reduce-done")
@custom_call("Sharding", "LayoutConstraint", "annotate_device_placement", "MoveToHost", "MoveToDevice")
@custom_call("xla.sdy.FuncResultSharding", "xla.sdy.PropagationBarrier")
def unchanged(call: Call, x: Tree) -> Tree:
    return x


@opcode("call", "fusion")
def inline(call: Call, *operands: Tree) -> Tree:
    return call.importer.run(call.callees("to_apply", "calls")[0], operands)


@opcode("async-start", "call-start", "fusion-start")
def start(call: Call, *operands: Tree) -> Tree:
    """The work is done at once. After the operands and the result comes a context, which nothing reads."""
    return operands, inline(call, *operands), *_context(call)


@opcode("copy-start")
def copy_start(call: Call, x: Tree) -> Tree:
    return x, x, *_context(call)


def _context(call: Call) -> Tree:
    shapes = call.instruction.shape[2:] if isinstance(call.instruction.shape, tuple) else ()
    return nested_like(shapes, [ops.full(each.sizes, 0, each.type.dtype) for each in leaves(shapes)])


@opcode("async-done", "call-done", "fusion-done", "copy-done")
def done(call: Call, started: Tree) -> Tree:
    return started[1]


@opcode("while")
def while_(call: Call, state: Tree) -> Tree:
    def flat(key: str) -> Callable[..., Tree]:
        return lambda *values: leaves(call.run(key, nested_like(state, values)))

    return nested_like(state, ops.while_loop(flat("condition"), flat("body"), leaves(state)))


@opcode("conditional")
def conditional(call: Call, choice: Tensor, *operands: Tree) -> Tree:
    """A pred picks the first or the second branch. A number picks any, and the last if it is out of range."""
    branches = call.callees("branch_computations", "true_computation", "false_computation")
    require(len(branches) == len(operands) and not choice.shape, "it needs a scalar, and an operand for each branch")
    require(choice.dtype != bool or len(branches) == 2, "a pred picks among two branches")
    results: list[Tree] = []

    def among(first: int, stop: int) -> Tree:
        if stop - first == 1:
            results.append(call.importer.run(branches[first], [operands[first]]))
            return leaves(results[-1])
        middle = (first + stop) // 2
        is_early = choice if choice.dtype == bool else (choice >= 0) & (choice < middle)
        return ops.cond(is_early, lambda: among(first, middle), lambda: among(middle, stop))

    flat = among(0, len(branches))
    return nested_like(results[0], flat)


@opcode("map")
def map_(call: Call, *operands: Tensor) -> Tree:
    return one_or_tuple(call.function()(*operands))


@opcode("scan")
def scan_(call: Call, *operands: Tensor) -> Tree:
    """The computation takes one item of each array and then the carries, and gives outputs and then carries."""
    (axis,), carried = call.integers("dimensions", required=True), call.integer("num_carries")
    order, arrays = -1 if call.flag("is_reverse") else 1, len(operands) - carried

    def step(state: Tree, items: Tree) -> Tree:
        results = leaves(call.run("to_apply", *items, *state))
        return results[len(results) - carried :], results[: len(results) - carried]

    stacks: Tree
    last, stacks = scan(step, operands[arrays:], [np.moveaxis(x, axis, 0)[::order] for x in operands[:arrays]])
    return one_or_tuple([*(np.moveaxis(each[::order], 0, axis) for each in stacks), *last])


def _require_one_device(call: Call) -> None:
    counts = [call.importer.source.attributes.get(key, "1") for key in ("replica_count", "num_partitions")]
    if counts != ["1", "1"] or not re.fullmatch(r"[{}0\s]*|\[1,1\]<=\[1\]", call.text("replica_groups", "")):
        raise UnsupportedError("programs for several devices are not supported")


@opcode("replica-id", "partition-id")
def device_number(call: Call) -> Tensor:
    _require_one_device(call)
    return ops.constant(0, np.uint32)


@opcode("all-reduce", "all-reduce-start", "all-gather", "all-to-all", "reduce-scatter")
def collective(call: Call, *operands: Tensor) -> Tree:
    _require_one_device(call)
    return operands if isinstance(call.instruction.shape, tuple) else one_or_tuple(operands)
