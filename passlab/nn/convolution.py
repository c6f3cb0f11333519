"""Convolution and its transpose, on images x[batch, channel, ...] with any number of further axes."""

from __future__ import annotations

import functools
import itertools
import math
import operator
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
    taps = [size // stride for size, stride in zip(kernel, strides, strict=True)]
    w = ops.reshape(w, (groups, channels // groups, filters, *_interleaved(taps, strides)))
    tap_axes, phase_axes = range(3, 3 + 2 * rank, 2), range(4, 4 + 2 * rank, 2)
    for axis in tap_axes:
        w = ops.slice_axis(w, axis, None, None, -1)
    w = ops.transpose(w, (0, 2, *phase_axes, 1, *tap_axes))
    return ops.reshape(w, (groups * filters * math.prod(strides), channels // groups, *taps))


def _all_phases_at_once(x: Tensor, w: Tensor, strides: Shape, dilations: Shape, groups: int) -> Tensor:
    """One convolution gives the phases as extra channels, which are then interleaved. Each must have as many taps."""
    filters, rank = _phase_filters(w, strides, groups), len(strides)
    pads = [((taps - 1) * dilation,) * 2 for taps, dilation in zip(filters.shape[2:], dilations, strict=True)]
    phases = ops.conv(x, filters, None, pads, dilations, groups)
    outer, steps = (x.shape[0], groups * w.shape[1]), phases.shape[2:]
    phases = ops.reshape(phases, (*outer, *strides, *steps))
    phases = ops.transpose(phases, (0, 1, *_interleaved(range(2 + rank, 2 + 2 * rank), range(2, 2 + rank))))
    return ops.reshape(phases, (*outer, *(count * stride for count, stride in zip(steps, strides, strict=True))))


def _phase_by_phase(x: Tensor, w: Tensor, strides: Shape, dilations: Shape, groups: int, sizes: Shape) -> Tensor:
    """Taps that are `period` apart land on the same phase. Each such set is a convolution, then spread out."""
    periods = [stride // math.gcd(stride, dilation) for stride, dilation in zip(strides, dilations, strict=True)]
    gaps = tuple(dilation // math.gcd(stride, dilation) for stride, dilation in zip(strides, dilations, strict=True))
    placed = []
    for firsts in itertools.product(*map(range, map(min, periods, w.shape[2:]))):
        taps = w[:, :, *(slice(first, None, period) for first, period in zip(firsts, periods, strict=True))]
        phase = _all_phases_at_once(x, taps, (1,) * len(strides), gaps, groups)
        lows, between = list(map(operator.mul, firsts, dilations)), [stride - 1 for stride in strides]
        spans = [max((count - 1) * stride + 1, 0) for count, stride in zip(phase.shape[2:], strides, strict=True)]
        highs = [size - low - span for size, low, span in zip(sizes, lows, spans, strict=True)]
        placed.append(ops.pad(phase, 0, (0, 0, *lows), (0, 0, *highs), (0, 0, *between)))
    return functools.reduce(operator.add, placed)


@composite(name="conv_transpose")
def _conv_transpose(x: Tensor, w: Tensor, *, strides: Shape, pads: Pads, dilations: Shape, groups: int) -> Tensor:
    """Each element of x adds a copy of w[channel], times itself, at `strides` times its position. Pads crop.

    The outputs at r, r + stride, ... are a phase, and a plain convolution of x with some of the taps. So nothing is
    multiplied by the zeros of a spread-out input or kernel, which would waste time and turn an infinity into NaN.
    """
    require(x.shape[1] == w.shape[0], f"the filters are for {w.shape[0]} channels, not {x.shape[1]}")
    require(groups > 0 and w.shape[0] % groups == 0, f"{w.shape[0]} channels do not divide into {groups} groups")
    require(all(w.shape[2:]), "the kernel is empty")
    axes = list(zip(x.shape[2:], w.shape[2:], strides, dilations, strict=True))
    sizes = tuple((length - 1) * stride + (taps - 1) * dilation + 1 for length, taps, stride, dilation in axes)
    require(all(map(operator.le, map(sum, pads), sizes)), f"pads of {pads} crop more than all")
    if all(stride == 1 or (dilation == 1 and taps % stride == 0) for _, taps, stride, dilation in axes):
        y = _all_phases_at_once(x, w, strides, dilations, groups)
    else:
        y = _phase_by_phase(x, w, strides, dilations, groups, sizes)
    return ops.pad(y, 0, (0, 0, *(-low for low, _ in pads)), (0, 0, *(-high for _, high in pads)))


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
