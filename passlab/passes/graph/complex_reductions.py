"""Products and extremes of complex numbers. They mix the parts, so whole arrays are merged, a few times over."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from passlab.core import ops
from passlab.core.ir import Node
from passlab.core.numerics import float_info
from passlab.core.ops.derived import ldexp
from passlab.core.ops.elementwise import bitcast
from passlab.core.value import Value
from passlab.passes.graph.complex_formulas import FORMULAS, Parts


@dataclass(frozen=True)
class Terms:
    """Factors keep their powers of two apart, as a part of a product could overflow where the whole does not."""

    op: str
    arrays: tuple[Value, ...]  # the real parts, the imaginary parts and, for a product, the exponents

    @staticmethod
    def of(op: str, z: Parts, exponent: Value | int = 0) -> Terms:
        if op != "multiply":
            return Terms(op, (z.real, z.imag))
        # Unlike `frexp`, this gives zeros, denormals and infinities no care: any exact scale will do for them.
        info, size = float_info(z.real.dtype), np.maximum(abs(z.real), abs(z.imag))
        bias, bits = 1 - info.minexp, bitcast(size, f"i{size.itemsize}")
        field = np.minimum((bits >> info.nmant) & (2 * bias + 1), 2 * bias - 1)
        scale = bitcast((2 * bias - field) << info.nmant, size.dtype)
        return Terms(op, (z.real * scale, z.imag * scale, (field - bias).astype(np.int64) + exponent))

    def map(self, function: Callable[[Value], Value]) -> Terms:
        return Terms(self.op, tuple(map(function, self.arrays)))

    def along(self, axis: int, start: int | None, stop: int | None) -> Terms:
        return self.map(lambda each: ops.slice_axis(each, axis, start, stop))

    def merged(self, other: Terms) -> Terms:
        z = FORMULAS[self.op](Parts(*self.arrays[:2]), Parts(*other.arrays[:2]))
        return Terms.of(self.op, z, sum((*self.arrays[2:], *other.arrays[2:])))

    def value(self) -> Parts:
        z = Parts(*self.arrays[:2])
        return z.map(lambda part: ldexp(part, self.arrays[2])) if self.op == "multiply" else z


def reduce_by_halves(node: Node, z: Parts, init: Parts) -> Parts:
    """Merge one half of the elements into the other until one is left."""
    op, axes, shape = node.attrs["combiner"].op, node.attrs["axes"], node.result.shape
    order = [*axes, *(axis for axis in range(z.real.ndim) if axis not in axes)]
    count = math.prod(z.real.shape[axis] for axis in axes)
    terms = Terms.of(op, z.map(lambda part: ops.reshape(ops.transpose(part, order), (count, *shape))))
    total = Terms.of(op, init).map(lambda each: ops.broadcast(each, shape))
    while count:
        if count % 2:
            total = total.merged(terms.along(0, -1, None).map(lambda each: ops.reshape(each, shape)))
        count //= 2
        terms = terms.along(0, 0, count).merged(terms.along(0, count, 2 * count))
    return total.value()


def accumulate_by_doubling(node: Node, z: Parts) -> Parts:
    """After k steps, each element has merged the 2**k that end with it (Hillis and Steele's scan)."""
    terms, axis, reach = Terms.of(node.attrs["combiner"].op, z), node.attrs["axis"], 1
    while reach < z.real.shape[axis]:
        rest = terms.along(axis, None, -reach).merged(terms.along(axis, reach, None))
        pairs = zip(terms.along(axis, None, reach).arrays, rest.arrays, strict=True)
        terms = Terms(terms.op, tuple(ops.concatenate(pair, axis) for pair in pairs))
        reach *= 2
    return terms.value()
