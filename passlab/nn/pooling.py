"""Pooling: a reduction over each window of an image with any number of axes."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import numpy as np

from passlab.core import ops
from passlab.core.combiners import COMBINERS, NO_POSITION
from passlab.core.composite import composite
from passlab.core.op import require
from passlab.core.ops.checks import check_ints
from passlab.core.ops.elementwise import bitcast
from passlab.core.ops.encoding import reinterpret
from passlab.core.ops.linear import Pads
from passlab.core.types import DType, Shape
from passlab.nn.arguments import Ints, Padding, Tensor, index_dtype_of, operands, pads_per_axis, per_axis, working


class Slide(NamedTuple):
    """How the window moves along one axis."""

    length: int
    kernel: int = 1
    stride: int = 1
    dilation: int = 1
    low: int = 0
    high: int = 0
    ceil_mode: bool = False

    @property
    def span(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    @property
    def windows(self) -> int:
        """The number of windows. In `ceil_mode` the last may stick out, provided that it starts before the high pad."""
        room = self.low + self.length + self.high - self.span
        if not self.ceil_mode:
            return room // self.stride + 1
        last = -(-room // self.stride)
        return last + (last * self.stride < self.low + self.length)

    @property
    def needed_high(self) -> int:
        """The pad that the last window reaches."""
        if not self.ceil_mode:
            return self.high
        return (self.windows - 1) * self.stride + self.span - self.low - self.length

    def elements(self, count_pads: bool) -> np.ndarray:
        """How many elements each window averages."""
        first, end = (-self.low, self.length + self.high) if count_pads else (0, self.length)
        starts = np.arange(self.windows) * self.stride - self.low
        skipped, reached = (np.clip(-((starts - edge) // self.dilation), 0, self.kernel) for edge in (first, end))
        return np.asarray(reached - skipped)


def _slides(
    x: Tensor, kernel: Shape, strides: Shape, pads: Pads, dilations: Shape, ceil_mode: bool, layout: str
) -> list[Slide]:
    """One for each axis of `x`. Along the batch and the channels, a window is one element."""
    require(layout in ("NCHW", "NHWC"), f"the layout is NCHW or NHWC, not {layout!r}")
    lengths = x.shape[2:] if layout == "NCHW" else x.shape[1:-1]
    image = []
    for length, size, stride, dilation, pair in zip(lengths, kernel, strides, dilations, pads, strict=True):
        check_ints("a pair of pads", pair, 2)
        image.append(Slide(length, size, stride, dilation, *pair, ceil_mode))
        require(
            image[-1].windows > 0, f"a window of {image[-1].span} does not fit an axis of {length} with pads {pair}"
        )
    batch = Slide(x.shape[0])
    return [batch, Slide(x.shape[1]), *image] if layout == "NCHW" else [batch, *image, Slide(x.shape[-1])]


def _windows(x: Tensor, fill: Any, slides: list[Slide]) -> Tensor:
    padded = ops.pad(x, fill, (each.low for each in slides), (each.needed_high for each in slides))
    _, kernel, strides, dilations, *_ = zip(*slides, strict=True)
    return ops.windows(padded, kernel, strides, dilations)


def _within_window(x: Tensor) -> range:
    return range(x.ndim, 2 * x.ndim)


@composite(name="max_pool")
def _max_pool(x: Tensor, **window: Any) -> Tensor:
    """The largest element of each window. Pads take no part."""
    lowest = COMBINERS["maximum"].identity(x.dtype)
    return ops.reduce(_windows(x, lowest, _slides(x, **window)), None, "maximum", _within_window(x))


@composite(name="max_pool_with_argmax")
def _max_pool_with_argmax(x: Tensor, *, index_dtype: DType, **window: Any) -> tuple[Tensor, Tensor]:
    """The largest element of each window, and its index in the input flattened in NCHW order."""
    slides, counter = _slides(x, **window), ops.iota((x.size,))
    if window["layout"] == "NCHW":
        positions = ops.reshape(counter, x.shape)
    else:
        channels_first = ops.reshape(counter, (x.shape[0], x.shape[-1], *x.shape[1:-1]))
        positions = ops.transpose(channels_first, (0, *range(2, x.ndim), 1))
    candidates = _windows(x, COMBINERS["maximum"].identity(x.dtype), slides), _windows(positions, NO_POSITION, slides)
    largest, where = ops.reduce(candidates, None, "argmax", _within_window(x))
    return largest, where.astype(index_dtype)


@composite(name="avg_pool")
def _avg_pool(x: Tensor, *, count_pads: bool, **window: Any) -> Tensor:
    """The mean of each window. With `count_pads`, the pads count as zeros."""
    slides, quant = _slides(x, **window), x.type.quant
    # The scale is common to the operand and the result, so only the offset matters.
    wide = bitcast(x, x.dtype).astype(f"f{max(4, 2 * x.itemsize)}") - quant.offset if quant else working(x)
    counts = [each.elements(count_pads) for each in slides]
    counts = [each[:1] if each.size and np.ptp(each) == 0 else each for each in counts]
    divisor = ops.constant(functools.reduce(np.multiply.outer, counts), wide.dtype)
    mean = ops.reduce(_windows(wide, 0, slides), None, "add", _within_window(x)) / divisor
    if quant:
        return reinterpret((np.rint(mean) + quant.offset).astype(x.dtype), x.type.with_shape(mean.shape))
    return mean.astype(x.dtype)


def _window(
    x: Tensor, kernel: Ints, strides: Ints, pads: Padding, dilations: Ints, ceil_mode: bool, layout: str
) -> dict[str, Any]:
    """The attributes that all pools have."""
    require(x.ndim >= 3, f"a pool takes a batch of images with channels, so at least 3 axes, not {x.type}")
    sizes = {"kernel": kernel, "strides": strides, "dilations": dilations}
    return {
        **{name: per_axis(name, given, x.ndim - 2) for name, given in sizes.items()},
        "pads": pads_per_axis(pads, x.ndim - 2),
        "ceil_mode": bool(ceil_mode),
        "layout": layout,
    }


@operands("x")
def max_pool(
    x: Tensor,
    kernel: Ints,
    *,
    strides: Ints = 1,
    pads: Padding = 0,
    dilations: Ints = 1,
    ceil_mode: bool = False,
    layout: str = "NCHW",
) -> Tensor:
    """The largest element of each window. Pads take no part, and NaN wins."""
    return _max_pool(x, **_window(x, kernel, strides, pads, dilations, ceil_mode, layout))


@operands("x")
def max_pool_with_argmax(
    x: Tensor,
    kernel: Ints,
    *,
    strides: Ints = 1,
    pads: Padding = 0,
    dilations: Ints = 1,
    ceil_mode: bool = False,
    layout: str = "NCHW",
    index_dtype: Any = np.int64,
) -> tuple[Tensor, Tensor]:
    """`max_pool`, and the index of each maximum in `x` flattened in NCHW order, whatever the layout."""
    window = _window(x, kernel, strides, pads, dilations, ceil_mode, layout)
    return _max_pool_with_argmax(x, index_dtype=index_dtype_of(index_dtype, x.size - 1), **window)


@operands("x")
def avg_pool(
    x: Tensor,
    kernel: Ints,
    *,
    strides: Ints = 1,
    pads: Padding = 0,
    dilations: Ints = 1,
    ceil_mode: bool = False,
    layout: str = "NCHW",
    count_pads: bool = False,
) -> Tensor:
    """The mean of each window. Pads count as zeros only with `count_pads`; what `ceil_mode` adds never counts."""
    return _avg_pool(x, count_pads=bool(count_pads), **_window(x, kernel, strides, pads, dilations, ceil_mode, layout))
