"""Activations. None overflows on the way to a result that is finite."""

from __future__ import annotations

import math

import numpy as np

from passlab.core.composite import composite
from passlab.core.ops import elementwise
from passlab.core.ops.reduction import reduce_keeping_axes
from passlab.core.types import Shape
from passlab.nn.arguments import Ints, Tensor, axes_of, operands, working


def _below_maximum(x: Tensor, axes: Shape) -> Tensor:
    wide = working(x)
    return wide - reduce_keeping_axes(wide, "maximum", axes)


@composite(name="softmax")
def _softmax(x: Tensor, *, axes: Shape) -> Tensor:
    """exp(x), divided by its sum over `axes`."""
    powers = np.exp(_below_maximum(x, axes))
    return (powers * (1 / reduce_keeping_axes(powers, "add", axes))).astype(x.dtype)


@composite(name="log_softmax")
def _log_softmax(x: Tensor, *, axes: Shape) -> Tensor:
    """x, less the logarithm of the sum of exp(x) over `axes`."""
    shifted = _below_maximum(x, axes)
    # The maximum's own term is 1. Added to the others, it would round away a confident class's small loss.
    is_maximum = shifted == 0
    others = reduce_keeping_axes(elementwise.where(is_maximum, 0, np.exp(shifted)), "add", axes)
    ties = reduce_keeping_axes(is_maximum.astype(shifted.dtype), "add", axes) - 1
    return (shifted - np.log1p(others + ties)).astype(x.dtype)


@composite(name="gelu", elementwise=True)
def _gelu(x: Tensor, *, approximate: bool = False) -> Tensor:
    """x, times the chance that a standard normal value is below it."""
    wide = working(x)
    if approximate:
        # (1 + tanh(u)) / 2 is sigmoid(2u), which is cheaper and does not cancel for a negative u.
        chance = elementwise.sigmoid(2 * math.sqrt(2 / math.pi) * wide * (1 + 0.044715 * (wide * wide)))
    else:
        chance = 0.5 * elementwise.erf(wide * math.sqrt(0.5)) + 0.5
    return (wide * chance).astype(x.dtype)


@composite(name="softplus", elementwise=True)
def _softplus(x: Tensor) -> Tensor:
    """log(1 + exp(x))."""
    wide = working(x)
    return (np.maximum(wide, 0) + np.log1p(np.exp(-abs(wide)))).astype(x.dtype)


@operands("x")
def softmax(x: Tensor, axis: Ints = -1) -> Tensor:
    """exp(x), divided by its sum over one axis or several."""
    return _softmax(x, axes=axes_of(x, axis))


@operands("x")
def log_softmax(x: Tensor, axis: Ints = -1) -> Tensor:
    """The logarithm of `softmax`, which stays finite where that underflows."""
    return _log_softmax(x, axes=axes_of(x, axis))


@operands("x")
def gelu(x: Tensor, approximate: bool = False) -> Tensor:
    """x * (1 + erf(x / sqrt(2))) / 2, or with `approximate` the usual formula with tanh."""
    return _gelu(x, approximate=bool(approximate))


@operands("x")
def softplus(x: Tensor) -> Tensor:
    """log(1 + exp(x))."""
    return _softplus(x)


@operands("x")
def relu(x: Tensor) -> Tensor:
    """max(x, 0). NaN stays NaN."""
    return np.maximum(x, 0)


@operands("x")
def sigmoid(x: Tensor) -> Tensor:
    """1 / (1 + exp(-x))."""
    return elementwise.sigmoid(x)


@operands("x")
def erf(x: Tensor) -> Tensor:
    """The error function."""
    return elementwise.erf(x)
