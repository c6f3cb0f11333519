"""Fold a constant batch norm, scale or bias into the convolution or matrix product before it.

    (conv(x, w) + b) * s   ->  conv(x, w * s) + b * s
    batch_norm(conv(x, w)) ->  conv(x, w * s) + (offset - mean * s),  where s = scale / sqrt(variance + epsilon)

The new weights are a new value, which `fold-constants` then computes, so another user of the old ones is unharmed.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from passlab.core import Decline, Node, Value, decline, ops, rule, rule_pass
from passlab.core.types import Shape, is_float
from passlab.passes.graph.patterns import beneath, has_one_use, made_by, with_operands

FACTOR_RANGE = (2.0**-32, 2.0**32)  # outside it, the weights of one feature might underflow beside the others'


@dataclass(frozen=True)
class Layer:
    """product(x, constant weights) + bias, with one bias for each feature of the result."""

    product: Node
    shape: Shape  # a matmul's rows may be reshaped into a batch
    bias: Any  # a float64 vector, or None
    shared: bool  # something else needs the product, or the product with its bias

    @property
    def axis(self) -> int:
        """That of the result's features."""
        return 1 if self.product.op == "conv" else len(self.shape) - 1

    def rebuilt(self, factor: Any, bias: Any) -> Value | Decline:
        """With the weights times `factor`, if there is one, and this bias."""
        y = self.product.result
        if self.shared:
            return decline(f"the result of the {self.product.op} has another use")
        if y.dtype not in (np.float32, np.float64):
            return decline(f"weights of {y.dtype} would lose too much in being rounded again")
        if bias is not None and not np.isfinite(bias.astype(y.dtype)).all():
            return decline("a bias would not be finite")
        if factor is not None:
            x, w = self.product.operands
            if not _can_hold(w, factor):
                return decline("a factor is so large or small that the weights might not hold it")
            scaled = w * _column(factor, 0 if self.product.op == "conv" else w.ndim - 1, w)
            y = with_operands(self.product, [x, scaled])
        y = ops.reshape(y, self.shape)
        return y if bias is None else y + _column(bias, self.axis, y)


def _can_hold(weights: Value, factor: np.ndarray) -> bool:
    """Whether the largest weight, once scaled, neither overflows nor comes near enough to zero to lose digits."""
    sizes = np.abs(factor[factor != 0])
    if not ((sizes >= FACTOR_RANGE[0]) & (sizes <= FACTOR_RANGE[1])).all():
        return False
    info = np.finfo(weights.dtype)
    largest = math.prod(map(_largest, _constant_factors(weights))) * float(sizes.max(initial=0))
    return largest == 0 or float(info.tiny / info.eps) <= largest <= float(info.max) / 2


def _largest(constant: Node) -> float:
    literal = constant.attrs["value"]
    elements = literal.scalar if literal.is_splat else literal.array
    return max(float(elements.max(initial=0)), -float(elements.min(initial=0)))


def _column(vector: np.ndarray, axis: int, like: Value) -> Value:
    return ops.constant(vector.reshape(-1, *[1] * (like.ndim - axis - 1)), like.dtype)


def _per_feature(value: Value, axis: int) -> Any:
    """As a float64 vector, a constant that varies along that axis at most. Otherwise None."""
    source = made_by(beneath(value, "broadcast"), "constant")
    if source is None or not value.size or value.dtype.kind == "c":
        return None
    stored = () if source.attrs["value"].is_splat else source.result.shape
    sizes = (1,) * (value.ndim - len(stored)) + stored
    if math.prod(sizes) != sizes[axis]:
        return None
    elements: Any = value.constant
    return elements[tuple(slice(None) if each == axis else 0 for each in range(value.ndim))].astype(np.float64)


def _bare_layer(value: Value) -> Layer | None:
    view = made_by(value, "reshape")
    result = view.operands[0] if view and view.operands[0].shape[-1:] == value.shape[-1:] else value
    product = made_by(value, "conv") or made_by(result, "matmul")
    if product and is_float(value.dtype) and _constant_factors(product.operands[1]):
        return Layer(product, value.shape, None, not (has_one_use(value) and has_one_use(result)))
    return None


def _constant_factors(weights: Value) -> list[Node]:
    """The constant weights and the scales that earlier rewrites of this pass gave them, or nothing if they vary."""
    factors = []
    while scaling := made_by(weights, "multiply"):
        weights, scale = scaling.operands
        factors.append(scale)
    found = [made_by(beneath(each, "broadcast"), "constant") for each in (*factors, weights)]
    return [each for each in found if each] if all(found) else []


def _layer(value: Value) -> Layer | None:
    addition = made_by(value, "add")
    match = addition and _with_constant(addition, _bare_layer)
    if not match:
        return _bare_layer(value)
    layer, bias = match
    return Layer(layer.product, layer.shape, bias, layer.shared or not has_one_use(value))


def _with_constant(node: Node, find: Callable[[Value], Layer | None]) -> tuple[Layer, np.ndarray] | None:
    """The node's operands as a layer and a constant for each of its features."""
    a, b = node.operands
    for first, second in ((a, b), (b, a)) if node.op in ("add", "multiply") else ((a, b),):
        layer = find(first)
        if layer and (vector := _per_feature(second, layer.axis)) is not None:
            return layer, vector
    return None


@rule("batch_norm_inference", kind="reassociating")
def fold_batch_norm(node: Node) -> Value | Decline | None:
    """With constant statistics, a batch norm is one scale and one bias for each feature."""
    x, *parameters = node.operands
    if (layer := _layer(x)) is None:
        return None
    if node.attrs["feature_index"] != layer.axis:
        return decline(f"its features are not those of the {layer.product.op}")
    scale, offset, mean, variance = vectors = [_per_feature(each, 0) for each in parameters]
    if any(each is None for each in vectors):
        return decline("its scale, offset and statistics are not all constant")
    with np.errstate(all="ignore"):
        factor = scale / np.sqrt(variance + node.attrs["epsilon"])
        return layer.rebuilt(factor, ((0 if layer.bias is None else layer.bias) - mean) * factor + offset)


@rule("multiply", kind="reassociating")
def fold_scale(node: Node) -> Value | Decline | None:
    """Scaling a feature is scaling its weights and its bias."""
    if (match := _with_constant(node, _layer)) is None:
        return None
    layer, factor = match
    with np.errstate(all="ignore"):
        return layer.rebuilt(factor, None if layer.bias is None else layer.bias * factor)


@rule("add", "subtract", kind="reassociating")
def fold_bias(node: Node) -> Value | Decline | None:
    """Two biases in a row are one."""
    match = _with_constant(node, _layer)
    if match is None or match[0].bias is None:
        return None
    layer, shift = match
    with np.errstate(all="ignore"):
        bias = layer.bias + shift if node.op == "add" else layer.bias - shift
        if shift.any() and not bias.any():
            return decline("adding a number and taking it away again is a way to round")
        return layer.rebuilt(None, bias)


fold_into_weights = rule_pass("fold_into_weights", [fold_batch_norm, fold_scale, fold_bias], __doc__)
