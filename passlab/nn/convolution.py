"""Convolution and its transpose, on images x[batch, channel, ...] with any number of further axes."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable

from passlab.core import ops
from passlab.core.composite import composite
from passlab.core.numerics import is_inexact
from passlab.core.op import require
from passlab.core.ops.linear import Pads
from passlab.core.ops.promotion import common_dtype
from passlab.core.types import Shape
from passlab.nn.arguments import Ints, Padding, Tensor, along, operands, pads_per_axis, per_axis, whole_number


def _interleaved(first: Iterable[int], second: Iterable[int]) -> Shape:
    return tuple(itertools.chain.from_iterable(zip(first, second, strict=True)))


def _phase_filters(w: Tensor, strides: Shape, groups: int) -> Tensor:
    """For each phase r, the taps w[r], w[r + stride], ... in reverse, as the filters of a plain convolution."""
    (channels, filters, *kernel), rank = w.shape, len(strides)
    taps = [-(-size // stride) for size, stride in zip(kernel, strides, strict=True)]
    missing = (count * stride - size for count, stride, size in zip(taps, strides, kernel, strict=True))
    w = ops.pad(w, 0, (0,) * w.ndim, (0, 0, *missing))
    w = ops.reshape(w, (groups, channels // groups, filters, *_interleaved(taps, strides)))
    tap_axes, phase_axes = range(3, 3 + 2 * rank, 2), range(4, 4 + 2 * rank, 2)
    for axis in tap_axes:
        w = ops.slice_axis(w, axis, None, None, -1)
    w = ops.transpose(w, (0, 2, *phase_axes, 1, *tap_axes))
    return ops.reshape(w, (groups * filters * math.prod(strides), channels // groups, *taps))


@composite(name="conv_transpose")
def _conv_transpose(x: Tensor, w: Tensor, *, strides: Shape, pads: Pads, dilations: Shape, groups: int) -> Tensor:
    """Each element of x adds a copy of w[channel], times itself, at `strides` times its position. Pads crop.

    The outputs at r, r + stride, ... are a plain convolution of x. So one convolution gives all these phases as
    extra channels, which are then interleaved. That multiplies by none of the zeros of a spread-out input.
    """
    require(x.shape[1] == w.shape[0], f"the filters are for {w.shape[0]} channels, not {x.shape[1]}")
    require(groups > 0 and w.shape[0] % groups == 0, f"{w.shape[0]} channels do not divide into {groups} groups")
    rank, zeros = len(strides), (0,) * x.ndim
    w = ops.pad(w, 0, zeros, zeros, (0, 0, *(dilation - 1 for dilation in dilations)))
    filters = _phase_filters(w, strides, groups)
    phases = ops.conv(x, filters, pads=[(taps - 1, taps - 1) for taps in filters.shape[2:]], groups=groups)
    outer, steps = (x.shape[0], groups * w.shape[1]), phases.shape[2:]
    phases = ops.reshape(phases, (*outer, *strides, *steps))
    phases = ops.transpose(phases, (0, 1, *_interleaved(range(2 + rank, 2 + 2 * rank), range(2, 2 + rank))))
    y = ops.reshape(phases, (*outer, *(count * stride for count, stride in zip(steps, strides, strict=True))))
    ends = [(x.shape[2 + at] - 1) * strides[at] + w.shape[2 + at] - pads[at][1] for at in range(rank)]
    require(all(low <= end for (low, _), end in zip(pads, ends, strict=True)), f"pads of {pads} crop more than all")
    highs = (end - size for end, size in zip(ends, y.shape[2:], strict=True))
    return ops.pad(y, 0, (0, 0, *(-low for low, _ in pads)), (0, 0, *highs))


def _convolve(
    build: Tensor, x: Tensor, w: Tensor, bias: Tensor, strides: Ints, pads: Padding, dilations: Ints, groups: int
) -> Tensor:
    require(x.ndim == w.ndim >= 3, f"images and filters need the same number of axes, at least 3: {x.type}, {w.type}")
    dtype, rank = common_dtype(x, w), x.ndim - 2
    if bias is not None and is_inexact(bias.dtype):
        require(is_inexact(dtype), f"a convolution of integers cannot take a bias of {bias.dtype}")
    y = build(
        x.astype(dtype),
        w.astype(dtype),
        strides=per_axis("strides", strides, rank),
        pads=pads_per_axis(pads, rank),
        dilations=per_axis("dilations", dilations, rank),
        groups=whole_number("groups", groups),
    )
    return y if bias is None else y + along(bias, 1, y)


@operands("x", "w", "bias")
def conv(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    strides: Ints = 1,
    pads: Padding = 0,
    dilations: Ints = 1,
    groups: int = 1,
) -> Tensor:
    """Slides the filters w[filter, channel of its group, ...] over `x`, without flipping them."""
    return _convolve(ops.conv, x, w, bias, strides, pads, dilations, groups)


@operands("x", "w", "bias")
def conv_transpose(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    strides: Ints = 1,
    pads: Padding = 0,
    dilations: Ints = 1,
    groups: int = 1,
) -> Tensor:
    """The gradient of `conv` for its input, with w[channel, filter of its group, ...]. Negative pads add zeros."""
    return _convolve(_conv_transpose, x, w, bias, strides, pads, dilations, groups)
