"""The shape of a value, as a value. The pass `materialize-shapes` turns these nodes into constants."""

from __future__ import annotations

import numpy as np

from passlab.core.composite import composite
from passlab.core.graph import constant
from passlab.nn.arguments import Tensor


@composite(name="shape_of")
def shape(x: Tensor) -> Tensor:
    """The sizes of the axes, as an int64 vector."""
    return constant(x.shape, np.int64)


@composite(name="size_of")
def size(x: Tensor) -> Tensor:
    """The number of elements, as an int64 scalar."""
    return constant(x.size, np.int64)


@composite(name="rank_of")
def rank(x: Tensor) -> Tensor:
    """The number of axes, as an int64 scalar."""
    return constant(x.ndim, np.int64)
