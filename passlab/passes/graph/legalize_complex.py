"""Split each complex array into its real and imaginary parts, and compute on those.

    multiply(z, w)  ->  complex(z.real * w.real - z.imag * w.imag, z.real * w.imag + z.imag * w.real)

The next op takes its parts straight from that `complex`, which then has no use left. Pairs are interleaved only
where a whole array is needed: in inputs, outputs, weights, callbacks and the state of loops.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from passlab.core import ops
from passlab.core.errors import UnsupportedError
from passlab.core.graph import constant, emit, full
from passlab.core.ir import Module, Node
from passlab.core.literal import Literal
from passlab.core.op import OPS
from passlab.core.ops.control import while_loop
from passlab.core.ops.encoding import reinterpret, storage_type
from passlab.core.ops.promotion import convert
from passlab.core.rebuild import Rebuilder
from passlab.core.rewrite import apply_rules, rule
from passlab.core.value import Value
from passlab.passes.graph.complex_formulas import FORMULAS, Parts, bilinear, whole_power
from passlab.passes.graph.complex_reductions import accumulate_by_doubling, reduce_by_halves
from passlab.passes.graph.legalizing import nodes_that_touch
from passlab.passes.graph.patterns import splat_of

# NumPy multiplies out a whole exponent below this size, so that 1j**2 is exactly -1.
LARGEST_MULTIPLIED_POWER = 100


def legalize_complex(module: Module) -> Module:
    with Rebuilder(module) as rebuilder:
        for node in nodes_that_touch(rebuilder, lambda type: type.dtype.kind == "c"):
            if node.op == "complex":
                continue
            method = choose_method(node)
            result = method(node, *map(split, node.operands))
            joined = emit("complex", result.real, result.imag) if isinstance(result, Parts) else result
            exact = method in (on_each_part, convert_parts, count_in_reals) and not node.attrs.get("combiner")
            kind = "exact" if exact else "approximate"
            rebuilder.replace(node, joined, method.__name__, kind=kind, function=method)
    return apply_rules(rebuilder.finish(), [interleave_parts])


def split(value: Value) -> Any:
    """The parts of a complex value, and any other value as it is."""
    if value.dtype.kind != "c":
        return value
    producer = value.producer
    if producer.op == "complex":
        return Parts(*producer.operands)
    if producer.op == "constant":
        array = producer.attrs["value"].array
        return Parts(constant(Literal(array.real)), constant(Literal(array.imag)))
    pairs = reinterpret(value, storage_type(value.type))
    return Parts(0, 1).map(lambda at: ops.reshape(ops.slice_axis(pairs, -1, at, at + 1), value.shape))


@rule("complex", kind="exact")
def interleave_parts(node: Node) -> Value:
    """Store each real part next to its imaginary part, as NumPy does."""
    shape = node.result.shape
    columns = [ops.reshape(part, (*shape, 1)) for part in node.operands]
    return reinterpret(ops.concatenate(columns, len(shape)), node.result.type)


def choose_method(node: Node) -> Any:
    if node.op in METHODS:
        return METHODS[node.op]
    if node.attrs.get("combiner") in (None, "add") and not OPS[node.op].elementwise:
        return on_each_part
    if node.op in FORMULAS:
        return by_formula
    if node.op in ("reduce", "cumulative") and node.attrs["combiner"].arity == 1:
        return reduce_by_halves if node.op == "reduce" else accumulate_by_doubling
    if node.op == "scatter":
        return scatter_in_turns
    raise UnsupportedError(f"{node.op} at {node.location} cannot take complex numbers: use .real and .imag")


def on_each_part(node: Node, *operands: Any) -> Parts:
    """What only moves or adds elements does the same to both parts."""
    sides = [(each.real, each.imag) if isinstance(each, Parts) else (each, each) for each in operands]
    return Parts(*(emit(node.op, *side, **node.attrs) for side in zip(*sides, strict=True)))


def by_formula(node: Node, *operands: Any) -> Any:
    """Each elementwise op has its formula in complex_formulas.py."""
    return FORMULAS[node.op](*operands)


def by_formula_in_float64(node: Node, *operands: Parts) -> Parts:
    """exp(w * log(z)) multiplies the rounding error of its argument by that argument's size."""
    wide = [z.map(lambda part: convert(part, np.float64)) for z in operands]
    exponent = splat_of(node.operands[1]) if node.op == "power" else None
    if exponent is not None and exponent in range(1 - LARGEST_MULTIPLIED_POWER, LARGEST_MULTIPLIED_POWER):
        return convert_parts(node, whole_power(wide[0], int(exponent.real)))
    return convert_parts(node, FORMULAS[node.op](*wide))


def by_four_products(node: Node, z: Parts, w: Parts) -> Parts:
    """A matrix product or a convolution multiplies out as two complex numbers do."""
    return bilinear(lambda a, b: emit(node.op, a, b, **node.attrs), z, w)


def convert_parts(node: Node, x: Any) -> Any:
    """As in NumPy, a conversion to a real type drops the imaginary part."""
    dtype = node.result.dtype
    if dtype.kind == "b":
        return (x.real != 0) | (x.imag != 0)
    if dtype.kind != "c":
        return convert(x.real, dtype)
    real = storage_type(node.result.type).dtype
    return (
        x.map(lambda part: convert(part, real))
        if isinstance(x, Parts)
        else Parts(convert(x, real), full(x.shape, 0, real))
    )


def count_in_reals(node: Node) -> Parts:
    shape, real = node.result.shape, storage_type(node.result.type).dtype
    return Parts(ops.iota(shape, node.attrs["axis"], real), full(shape, 0, real))


def scatter_in_turns(node: Node, z: Parts, updates: Parts, *indices: Value) -> Parts:
    """An index may repeat, and a product or a maximum mixes the parts, so a loop merges one update at a time."""
    combine, mode, count = FORMULAS[node.attrs["combiner"].op], node.attrs["mode"], indices[0].size
    if not (count and z.real.size):
        return on_each_part(node, z, updates, *indices)
    updates = updates.map(lambda part: ops.reshape(part, (count, *z.real.shape[len(indices) :])))
    indices = tuple(ops.reshape(index, (count,)) for index in indices)

    def merge(turn: Value, *parts: Value) -> tuple[Value, ...]:
        at = [ops.gather(index, turn, mode="clip") for index in indices]
        old = Parts(*parts).map(lambda part: ops.gather(part, *at, mode="clip"))
        new = combine(old, updates.map(lambda part: ops.gather(part, turn, mode="clip")))
        pairs = zip(parts, (new.real, new.imag), strict=True)
        return turn + 1, *(ops.scatter(part, update, *at, mode=mode) for part, update in pairs)

    return Parts(*while_loop(lambda turn, *parts: turn < count, merge, (ops.constant(0, np.int64), z.real, z.imag))[1:])


METHODS = {
    "matmul": by_four_products,
    "conv": by_four_products,
    "convert": convert_parts,
    "iota": count_in_reals,
    **dict.fromkeys(("power", "exp2", "expm1"), by_formula_in_float64),
}
