"""Activation functions."""

from __future__ import annotations

import math

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from passlab import nn
from passlab.core.ops import elementwise
from passlab.frontends.onnx.operators.table import Tensor, choose, operator, positions


@operator("Relu")
def relu(x: Tensor) -> Tensor:
    return np.maximum(x, x.dtype.type(0))


@operator("LeakyRelu", wide=True)
def leaky_relu(x: Tensor, *, alpha: float = 0.01) -> Tensor:
    return np.where(x < 0, x * alpha, x)


@operator("PRelu")
def parametric_relu(x: Tensor, slope: Tensor) -> Tensor:
    return np.where(x < 0, x * slope, x)


@operator("ThresholdedRelu", wide=True)
def thresholded_relu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return np.where(x > alpha, x, 0)


@operator("Elu", wide=True)
def elu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return np.where(x < 0, alpha * np.expm1(x), x)


@operator("Selu", wide=True)
def selu(x: Tensor, *, alpha: float = 1.6732631921768188, gamma: float = 1.0507010221481323) -> Tensor:
    return gamma * elu(x, alpha=alpha)


@operator("Celu", wide=True)
def celu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return np.maximum(x, 0) + np.minimum(alpha * np.expm1(x / alpha), 0)


@operator("Sigmoid")
def sigmoid(x: Tensor) -> Tensor:
    return elementwise.sigmoid(x)


@operator("HardSigmoid", wide=True)
def hard_sigmoid(x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return np.minimum(np.maximum(x * alpha + beta, 0), 1)


@operator("HardSwish", wide=True)
def hard_swish(x: Tensor) -> Tensor:
    return x * hard_sigmoid(x, alpha=1 / 6)


@operator("Softplus", wide=True)
def softplus(x: Tensor) -> Tensor:
    return nn.softplus(x)


@operator("Softsign", wide=True)
def softsign(x: Tensor) -> Tensor:
    return x / (1 + np.absolute(x))


@operator("Mish", wide=True)
def mish(x: Tensor) -> Tensor:
    return x * np.tanh(softplus(x))


@operator("Gelu", wide=True)
def gelu(x: Tensor, *, approximate: str = "none") -> Tensor:
    return nn.gelu(x, approximate=choose("approximate", approximate, {"none": False, "tanh": True}))


def _over_classes(function: Tensor, x: Tensor, axis: int | None, opset: int) -> Tensor:
    """Before opset 13, all the axes from `axis` on count as one."""
    axis = normalize_axis_index((-1 if opset >= 13 else 1) if axis is None else axis, x.ndim)
    if opset >= 13 or axis == x.ndim - 1:
        return function(x, axis=axis)
    return function(x.reshape(*x.shape[:axis], math.prod(x.shape[axis:])), axis=axis).reshape(x.shape)


def _softmax(x: Tensor, axis: int) -> Tensor:
    """ONNX defines it step by step, and in float16 its results show each step's rounding. The sum must not overflow."""
    if x.dtype != np.float16 or x.shape[axis] > float(np.finfo(np.float16).max):
        return nn.softmax(x, axis=axis)
    powers = np.exp(x - np.max(x, axis=axis, keepdims=True, initial=-np.inf))
    return powers / powers.sum(axis=axis, keepdims=True)


@operator("Softmax")
def softmax(x: Tensor, *, axis: int | None = None, opset: int) -> Tensor:
    return _over_classes(_softmax, x, axis, opset)


@operator("LogSoftmax", wide=True)
def log_softmax(x: Tensor, *, axis: int | None = None, opset: int) -> Tensor:
    return _over_classes(nn.log_softmax, x, axis, opset)


@operator("Hardmax")
def hardmax(x: Tensor, *, axis: int | None = None, opset: int) -> Tensor:
    def mark_largest(scores: Tensor, axis: int) -> Tensor:
        return (np.argmax(scores, axis=axis, keepdims=True) == positions(scores.shape, axis)).astype(x.dtype)

    return _over_classes(mark_largest, x, axis, opset)
