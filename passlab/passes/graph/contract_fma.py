"""Fuse a multiply into the add that uses it. That is one instruction and one rounding in place of two.

    add(multiply(a, b), c)  ->  fma(a, b, c)

No other pass and no back end does this, so the rounding of a program is settled here. Two cases are left alone,
because the unrounded product would then meet a rounded copy of itself: a product that has another use, and a sum of
two products. So a*b - c*d is 0 for equal products.
"""

from __future__ import annotations

import numpy as np

from passlab.core import Decline, Node, Value, decline, fma, rule, rule_pass
from passlab.passes.graph.patterns import beneath, has_one_use, made_by

KEEPING_DIGITS = ("negative", "absolute", "reshape", "transpose", "broadcast", "slice")


@rule("add", "subtract", kind="approximate")
def fuse_multiply_add(node: Node) -> Value | Decline | None:
    left, right = node.operands
    product = made_by(left, "multiply") or made_by(right, "multiply")
    if product is None or left.dtype not in (np.float32, np.float64):
        return None
    if all(made_by(beneath(term, *KEEPING_DIGITS), "multiply") for term in (left, right)):
        return decline("both terms are products")
    if not has_one_use(product.result):
        return decline("the product has another use")
    a, b = product.operands
    if product.result.id == left.id:
        return fma(a, b, right if node.op == "add" else -right)
    return fma(a if node.op == "add" else -a, b, left)


contract_fma = rule_pass("contract_fma", [fuse_multiply_add], __doc__)
