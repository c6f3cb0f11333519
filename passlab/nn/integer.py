"""Products of quantised bytes. Each operand has a zero point, the stored integer that stands for 0.

CPUs multiply unsigned bytes by signed ones fastest, and a byte less its zero point is no longer a byte. So the
zero points are taken out of the product:

    sum((a - za) * (b - zb))  =  sum(a * b) - zb * sum(a) - za * sum(b - zb)

For weights, the last sum is a constant, and `zb` is usually 0.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from passlab.core import ops
from passlab.core.composite import composite
from passlab.core.op import require
from passlab.core.ops.linear import Pads
from passlab.core.ops.reduction import reduce_keeping_axes
from passlab.core.types import Shape
from passlab.nn.arguments import Tensor


def _as_bytes(x: Tensor, zero: Tensor, dtype: Any) -> tuple[Tensor, Tensor]:
    """As `dtype`, with an int32 zero point. Flipping the top bit moves both between the signed and unsigned ranges."""
    require(x.dtype in (np.uint8, np.int8), f"it takes int8 or uint8, not {x.dtype}")
    require(zero.dtype == x.dtype, f"the zero point of {x.type} cannot be {zero.type}")
    if x.dtype == dtype:
        return x, zero.astype(np.int32)
    top = np.array(0x80).astype(dtype)[()]
    return x.astype(dtype) ^ top, (zero.astype(dtype) ^ top).astype(np.int32)


def _total(x: Tensor, axes: Shape) -> Tensor:
    return reduce_keeping_axes(x.astype(np.int32), "add", axes)


@composite(correctly_rounded=True)
def integer_matmul(a: Tensor, b: Tensor, a_zero: Tensor, b_zero: Tensor) -> Tensor:
    """`(a - a_zero) @ (b - b_zero)` in int32. A zero point is one number, or one for each row of a or column of b."""
    if a.ndim == 1:
        return integer_matmul(a[None], b, a_zero, b_zero).squeeze(-min(b.ndim, 2))
    if b.ndim == 1:
        return integer_matmul(a, b[:, None], a_zero, b_zero).squeeze(-1)
    require({*a_zero.shape[-1:], *b_zero.shape[-2:-1]} <= {1}, "a zero point cannot vary along the summed axis")
    (a, a_zero), (b, b_zero) = _as_bytes(a, a_zero, np.uint8), _as_bytes(b, b_zero, np.int8)
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    if b.ndim == 2:  # one large product, not a batch of them
        products = ops.matmul(a.reshape(math.prod(a.shape[:-1]), a.shape[-1]), b).reshape(*a.shape[:-1], b.shape[1])
    else:
        products = ops.matmul(*(ops.broadcast(x, (*batch, *x.shape[-2:])) for x in (a, b)))
    return products - b_zero * _total(a, (a.ndim - 1,)) - a_zero * (_total(b, (b.ndim - 2,)) - a.shape[-1] * b_zero)


@composite(correctly_rounded=True)
def integer_conv(
    x: Tensor, w: Tensor, x_zero: Tensor, w_zero: Tensor, *, strides: Shape, pads: Pads, dilations: Shape, groups: int
) -> Tensor:
    """The convolution of `x - x_zero` with `w - w_zero` in int32. `w_zero` is one number, or is [filter, 1, ...]."""
    per_filter = (len(w), *[1] * len(strides))
    require(not x_zero.shape and w_zero.shape in ((), per_filter), "the zero points do not fit the image and filters")
    (x, x_zero), (w, w_zero) = _as_bytes(x, x_zero, np.uint8), _as_bytes(w, w_zero, np.int8)
    x = ops.pad(x, x_zero.astype(np.uint8), (0, 0, *(low for low, _ in pads)), (0, 0, *(high for _, high in pads)))
    ones = ops.full((groups, *w.shape[1:]), 1, np.int8)
    products, windows = (ops.conv(x, each, strides, None, dilations, groups) for each in (w, ones))
    filters = _total(w, tuple(range(1, w.ndim))).reshape(per_filter) - ones.size // groups * w_zero
    return products - w_zero * windows.repeat(len(w) // groups, axis=1) - x_zero * filters
