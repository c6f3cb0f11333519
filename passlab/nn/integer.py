"""Products of quantised integers. Each operand has a zero point, the stored integer that stands for 0."""

from __future__ import annotations

import numpy as np

from passlab.core import ops
from passlab.core.composite import composite
from passlab.core.op import require
from passlab.core.ops.linear import Pads
from passlab.core.types import Shape
from passlab.nn.arguments import Tensor


def _centred(x: Tensor, zero: Tensor) -> Tensor:
    require(x.dtype.kind in "iu" and zero.dtype == x.dtype, "an operand and its zero point need one integer dtype")
    return x.astype(np.int32) - np.broadcast_to(zero.astype(np.int32), x.shape)


@composite(correctly_rounded=True)
def integer_matmul(a: Tensor, b: Tensor, a_zero: Tensor, b_zero: Tensor) -> Tensor:
    """`(a - a_zero) @ (b - b_zero)` in int32. A zero point broadcasts to its operand."""
    return _centred(a, a_zero) @ _centred(b, b_zero)


@composite(correctly_rounded=True)
def integer_conv(
    x: Tensor, w: Tensor, x_zero: Tensor, w_zero: Tensor, *, strides: Shape, pads: Pads, dilations: Shape, groups: int
) -> Tensor:
    """The convolution of `x - x_zero` with `w - w_zero` in int32. The padding stands for 0, like the zero point."""
    return ops.conv(
        _centred(x, x_zero), _centred(w, w_zero), strides=strides, pads=pads, dilations=dilations, groups=groups
    )
