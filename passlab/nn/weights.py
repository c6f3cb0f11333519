"""Mutable weights: arrays that a program reads and changes, and that last from one call to the next."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from passlab.core import ops
from passlab.core.composite import as_value
from passlab.core.errors import Error
from passlab.core.graph import CURRENT, current_graph
from passlab.core.types import type_of
from passlab.nn.arguments import Tensor


class Weight:
    """A named, mutable array. No pass folds what reads it.

    A jitted function starts from a copy of it, and keeps that in its `.weights[name]`. Outside a trace, `read` and
    `write` work on this object's own copy.
    """

    def __init__(self, start: ArrayLike, name: str) -> None:
        self.name = str(name)
        self._array = np.array(start, order="C")
        self.type = type_of(self._array)

    def read(self) -> Tensor:
        """What it holds at this point of the program."""
        if CURRENT.get() is None:
            return self._array.copy()
        self._declare()
        return ops.read_weight(self.name)

    def write(self, value: Tensor) -> None:
        """Change it to a value of its own shape and dtype."""
        value = as_value(value) if CURRENT.get() else np.array(value, order="C")
        if (value.dtype, value.shape) != (self.type.dtype, self.type.shape):
            raise Error(f"the weight {self.name} is {self.type}, so it cannot hold {value.dtype}{list(value.shape)}")
        if CURRENT.get() is None:
            self._array = value
        else:
            self._declare()
            ops.write_weight(value, self.name)

    def _declare(self) -> None:
        if current_graph().weights.setdefault(self.name, self._array) is not self._array:
            raise Error(f"two different weights are both named {self.name}")

    def __repr__(self) -> str:
        return f"<weight {self.name}: {self.type}>"
