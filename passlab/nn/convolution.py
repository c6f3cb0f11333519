"""Convolution and its transpose, on images x[batch, channel, ...] with any number of further axes."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from passlab.core import ops
from passlab.core.composite import composite
from passlab.core.numerics import accumulator_dtype, is_inexact
from passlab.core.op import require
from passlab.core.ops.linear import Pads
from passlab.core.ops.promotion import common_dtype
from passlab.core.types import Shape
from passlab.nn.arguments import Ints, Padding, Tensor, along, operands, pads_per_axis, per_axis, whole_number

MAX_OVERLAPPED = 9  # past as many terms for an output, storing them costs more than further convolutions


def _interleaved(first: Iterable[int], second: Iterable[int]) -> Shape:
    return tuple(itertools.chain.from_iterable(zip(first, second, strict=True)))


class Phases(NamedTuple):
    """Along one axis, the phases from `first` up to `end`, each of which has as many taps."""

    first: int
    end: int
    taps: int


def _phases(size: int, stride: int) -> list[Phases]:
    """Where the stride does not divide the kernel's size, the first phases have one more tap than the others."""
    taps, longer = divmod(size, stride)
    return [each for each in (Phases(0, longer, taps + 1), Phases(longer, stride, taps)) if each.end and each.taps]


def _phase_filters(w: Tensor, strides: Shape, groups: int, phases: Sequence[Phases]) -> Tensor:
    """For each phase r, the taps w[r], w[r + stride], ... in reverse, as the filters of a plain convolution."""
    (channels, filters, *kernel), rank = w.shape, len(strides)
    w = ops.pad(w, 0, (0,) * w.ndim, (0, 0, *(-size % stride for size, stride in zip(kernel, strides, strict=True))))
    most_taps = map(operator.floordiv, w.shape[2:], strides)
    w = ops.reshape(w, (groups, channels // groups, filters, *_interleaved(most_taps, strides)))
    tap_axes, phase_axes = range(3, 3 + 2 * rank, 2), range(4, 4 + 2 * rank, 2)
    for axis, (first, end, taps) in zip(tap_axes, phases, strict=True):
        w = ops.slice_axis(ops.slice_axis(w, axis, taps - 1, None, -1), axis + 1, first, end)
    w = ops.transpose(w, (0, 2, *phase_axes, 1, *tap_axes))
    return ops.reshape(w, (math.prod(w.shape[: 2 + rank]), *w.shape[2 + rank :]))


def _woven(y: Tensor) -> Tensor:
    """From y[batch, channel, *phases, *steps] to the image, in which the phases of an axis take turns."""
    rank = y.ndim // 2 - 1
    phase_axes, step_axes = range(2, 2 + rank), range(2 + rank, y.ndim)
    shape = (*y.shape[:2], *map(operator.mul, y.shape[2 : 2 + rank], y.shape[2 + rank :]))
    return ops.reshape(ops.transpose(y, (0, 1, *_interleaved(step_axes, phase_axes))), shape)


def _some_phases(
    x: Tensor, w: Tensor, strides: Shape, dilations: Shape, groups: int, phases: Sequence[Phases]
) -> Tensor:
    """The outputs of these phases in their places, with zeros in those of the others."""
    rank, outer = len(strides), (x.shape[0], groups * w.shape[1])
    pads = [((each.taps - 1) * dilation,) * 2 for each, dilation in zip(phases, dilations, strict=True)]
    y = ops.conv(x, _phase_filters(w, strides, groups, phases), None, pads, dilations, groups)
    y = ops.reshape(y, (*outer, *(each.end - each.first for each in phases), *y.shape[2:]))
    before, after = [each.first for each in phases], map(operator.sub, strides, (each.end for each in phases))
    return _woven(ops.pad(y, 0, (0, 0, *before, *[0] * rank), (0, 0, *after, *[0] * rank)))


def _overlapped(x: Tensor, w: Tensor, strides: Shape, dilations: Shape, groups: int, taps: Shape) -> Tensor:
    """One pointwise convolution multiplies x by every tap. Each block of a stride's taps is then shifted and added."""
    (channels, filters, *kernel), rank, wide = w.shape, len(strides), accumulator_dtype(x.dtype)
    count = filters * math.prod(kernel)
    w = ops.transpose(ops.reshape(w, (groups, channels // groups, count)), (0, 2, 1))
    w = ops.reshape(w, (groups * count, channels // groups, *[1] * rank))
    products = ops.conv(x.astype(wide), w.astype(wide), groups=groups)
    products = ops.reshape(products, (x.shape[0], groups * filters, *kernel, *x.shape[2:]))
    terms = []
    for at in itertools.product(*map(range, taps)):
        block = products[:, :, *(slice(tap * step, (tap + 1) * step) for tap, step in zip(at, strides, strict=True))]
        missing, before = map(operator.sub, strides, block.shape[2:]), map(operator.mul, at, dilations)
        after = ((most - 1 - tap) * gap for most, tap, gap in zip(taps, at, dilations, strict=True))
        terms.append(ops.pad(block, 0, (0, 0, *[0] * rank, *before), (0, 0, *missing, *after)))
    return _woven(functools.reduce(operator.add, terms)).astype(x.dtype)


@composite(name="conv_transpose")
def _conv_transpose(x: Tensor, w: Tensor, *, strides: Shape, pads: Pads, dilations: Shape, groups: int) -> Tensor:
    """Each element of x adds a copy of w[channel], times itself, at `strides` times its position. Pads crop.

    The outputs at r, r + stride, ... are a phase, which is a plain convolution of x. One convolution gives all the
    phases that have as many taps, as extra channels, which are then interleaved. Filling the shorter ones out with
    zero taps would turn an infinity into NaNs that it does not reach. So a small kernel with phases of unequal
    lengths, which would need several convolutions, has its products overlapped instead.
    """
    require(x.shape[1] == w.shape[0], f"the filters are for {w.shape[0]} channels, not {x.shape[1]}")
    require(groups > 0 and w.shape[0] % groups == 0, f"{w.shape[0]} channels do not divide into {groups} groups")
    require(all(w.shape[2:]), "the kernel is empty")
    axes = zip(x.shape[2:], w.shape[2:], strides, dilations, pads, strict=True)
    ends = [(length - 1) * stride + (size - 1) * gap + 1 - high for length, size, stride, gap, (_, high) in axes]
    require(all(low <= end for (low, _), end in zip(pads, ends, strict=True)), f"pads of {pads} crop more than all")
    # A dilated kernel has no such phases, so along its axes the input is spread out instead.
    spread = [stride if dilation > 1 else 1 for stride, dilation in zip(strides, dilations, strict=True)]
    x = ops.pad(x, 0, (0,) * x.ndim, (0,) * x.ndim, (0, 0, *(each - 1 for each in spread)))
    strides = tuple(map(operator.floordiv, strides, spread))
    sets = list(itertools.product(*map(_phases, w.shape[2:], strides)))
    most_taps = tuple(each.taps for each in sets[0])
    if len(sets) > 1 and math.prod(most_taps) <= MAX_OVERLAPPED:
        parts = [_overlapped(x, w, strides, dilations, groups, most_taps)]
    else:
        parts = [_some_phases(x, w, strides, dilations, groups, phases) for phases in sets]
    lows = (0, 0, *(-low for low, _ in pads))
    cropped = (ops.pad(y, 0, lows, (0, 0, *map(operator.sub, ends, y.shape[2:]))) for y in parts)
    return functools.reduce(operator.add, cropped)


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
