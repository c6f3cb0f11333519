"""Pooling. Inputs are [batch, channel, ...]."""

from __future__ import annotations

import math

import numpy as np

from passlab import nn
from passlab.core import ops
from passlab.frontends.onnx.operators.indexing import scatter
from passlab.frontends.onnx.operators.table import Ints, Tensor, operator
from passlab.frontends.onnx.operators.window import Window


@operator("MaxPool")
def max_pool(
    x: Tensor,
    *,
    storage_order: int = 0,
    outputs: int,
    kernel_shape: Ints,
    strides: Ints | None = None,
    dilations: Ints | None = None,
    pads: Ints | None = None,
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
) -> Tensor:
    window = Window.of(kernel_shape, strides, dilations, pads).over(x.shape[2:], auto_pad)
    if outputs == 1:
        return nn.max_pool(x, window.sizes, ceil_mode=bool(ceil_mode), **window.options)
    largest, at = nn.max_pool_with_argmax(x, window.sizes, ceil_mode=bool(ceil_mode), **window.options)
    if storage_order:  # column-major, within each channel
        area = math.prod(x.shape[2:])
        renumbered = np.arange(area).reshape(x.shape[:1:-1]).T.ravel()
        at = at - at % area + ops.gather(ops.constant(renumbered), at % area)
    return largest, at


@operator("AveragePool", wide=True)
def average_pool(
    x: Tensor,
    *,
    kernel_shape: Ints,
    count_include_pad: int = 0,
    ceil_mode: int = 0,
    auto_pad: str = "NOTSET",
    pads: Ints | None = None,
    strides: Ints | None = None,
    dilations: Ints | None = None,
) -> Tensor:
    window = Window.of(kernel_shape, strides, dilations, pads).over(x.shape[2:], auto_pad)
    # ONNX's text leaves open whether the part of a last window that hangs over the pads counts as padding. Its tests
    # count it, but have only dilated windows. PyTorch, whose models have only plain ones, does not.
    if ceil_mode and count_include_pad and max(window.dilations) > 1:
        window, ceil_mode = window.overhanging(x.shape[2:]), 0
    return nn.avg_pool(x, window.sizes, ceil_mode=bool(ceil_mode), count_pads=bool(count_include_pad), **window.options)


@operator("LpPool", wide=True)
def norm_pool(
    x: Tensor,
    *,
    p: int = 2,
    dilations: Ints | None = None,
    kernel_shape: Ints,
    pads: Ints | None = None,
    ceil_mode: int = 0,
    strides: Ints | None = None,
    auto_pad: str = "NOTSET",
) -> Tensor:
    lengths = x.shape[2:]
    window = Window.of(kernel_shape, strides, dilations, pads).over(lengths, auto_pad)
    whole = window.overhanging(lengths) if ceil_mode else window
    mean = nn.avg_pool(np.absolute(x) ** p, whole.sizes, count_pads=True, **whole.options)
    return (mean * math.prod(kernel_shape)) ** (1 / p)


@operator("GlobalAveragePool", wide=True)
def global_average_pool(x: Tensor) -> Tensor:
    return x.mean(axis=tuple(range(2, x.ndim)), keepdims=True)


@operator("GlobalMaxPool")
def global_max_pool(x: Tensor) -> Tensor:
    return x.max(axis=tuple(range(2, x.ndim)), keepdims=True)


@operator("GlobalLpPool", wide=True)
def global_norm_pool(x: Tensor, *, p: int = 2) -> Tensor:
    return (np.absolute(x) ** p).sum(axis=tuple(range(2, x.ndim)), keepdims=True) ** (1 / p)


@operator("MaxUnpool")
def max_unpool(
    x: Tensor,
    indices: Tensor,
    output_shape: Ints | None = None,
    *,
    kernel_shape: Ints,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Tensor:
    window = Window.of(kernel_shape, strides, None, pads)
    lengths = (np.array(x.shape[2:]) - 1) * window.strides + window.sizes - np.sum(window.pads, axis=1)
    shape = output_shape or (*x.shape[:2], *lengths.tolist())
    return scatter(np.zeros_like(x, shape=math.prod(shape)), (indices,), x).reshape(shape)
