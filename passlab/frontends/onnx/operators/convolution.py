"""Convolutions. Inputs are [batch, channel, ...]."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from passlab import nn
from passlab.frontends.onnx.operators.indexing import scatter
from passlab.frontends.onnx.operators.shape import pad_or_crop
from passlab.frontends.onnx.operators.table import Ints, Tensor, operator, positions
from passlab.frontends.onnx.operators.window import Window


@operator("Conv", wide=True)
def conv(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    group: int = 1,
    kernel_shape: Ints | None = None,
    strides: Ints | None = None,
    dilations: Ints | None = None,
    pads: Ints | None = None,
    auto_pad: str = "NOTSET",
) -> Tensor:
    window = Window.of(w.shape[2:], strides, dilations, pads).over(x.shape[2:], auto_pad)
    return nn.conv(x, w, bias, groups=group, **window.options)


@operator("ConvTranspose", wide=True)
def conv_transpose(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    output_padding: Ints | None = None,
    output_shape: Ints | None = None,
    auto_pad: str = "NOTSET",
    pads: Ints | None = None,
    dilations: Ints | None = None,
    strides: Ints | None = None,
    kernel_shape: Ints | None = None,
    group: int = 1,
) -> Tensor:
    """Here the pads are cut from the result, and `output_padding` gives some of the high side back."""
    lengths = np.array(x.shape[2:])
    window = Window.of(w.shape[2:], strides, dilations, pads).over(x.shape[2:], auto_pad)
    extra = output_padding or [0] * lengths.size
    if output_shape or auto_pad.startswith("SAME"):
        wanted = output_shape[-lengths.size :] if output_shape else lengths * window.strides
        excess = (lengths - 1) * window.strides + window.spans + extra - wanted
        window = window.padded_by(np.maximum(excess, 0).tolist(), auto_pad)
        extra = (extra - np.minimum(excess, 0)).tolist()
    cuts = tuple((low, high - more) for (low, high), more in zip(window.pads, extra, strict=True))
    return nn.conv_transpose(x, w, bias, groups=group, **replace(window, pads=cuts).options)


def window_positions(window: Window, counts: tuple[int, ...]) -> list[np.ndarray]:
    """For each axis, where in the padded input each tap of each window lies, as [*taps, *windows]."""
    rank, grid = len(counts), (*window.sizes, *counts)
    return [
        np.broadcast_to(positions(grid, axis) * dilation + positions(grid, rank + axis) * stride, grid)
        for axis, (stride, dilation) in enumerate(zip(window.strides, window.dilations, strict=True))
    ]


@operator("Col2Im", wide=True)
def columns_to_image(
    columns: Tensor,
    image_shape: Ints,
    block_shape: Ints,
    *,
    dilations: Ints | None = None,
    pads: Ints | None = None,
    strides: Ints | None = None,
) -> Tensor:
    """Add each block into the place where a convolution would have read it."""
    window = Window.of(block_shape, strides, dilations, pads)
    padded = [length + low + high for length, (low, high) in zip(image_shape, window.pads, strict=True)]
    at = window_positions(window, window.counts(image_shape))
    batch, channels = columns.shape[0], columns.shape[1] // math.prod(block_shape)
    blocks = np.moveaxis(columns.reshape(batch, channels, *at[0].shape), (0, 1), (-2, -1))
    image = scatter(np.zeros_like(columns, shape=(*padded, batch, channels)), tuple(at), blocks, "add")
    cuts = [(0, 0), (0, 0), *((-low, -high) for low, high in window.pads)]
    return pad_or_crop(np.moveaxis(image, (-2, -1), (0, 1)), cuts)
