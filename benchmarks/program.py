"""What a benchmark is: one computation, spelled for each library."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

Maker = Callable[[np.random.Generator], np.ndarray]


@dataclass(frozen=True)
class Program:
    """`formula(xp, *arrays)` serves every library that has no spelling of its own here.

    A spelling of `False` leaves the library out. Any other takes its library's module first.
    """

    name: str
    inputs: Sequence[Maker]
    formula: Callable[..., Any] | None = None
    torch: Any = None
    jax: Any = None
    passlab: Any = None
    loops: Callable[..., Any] | None = None  # for numba.njit
    model: Callable[[], Path] | None = None  # gives an ONNX file, for the engines that read one
    tolerance: float = 1e-4  # relative to the largest element of the right answer

    def arrays(self) -> list[np.ndarray]:
        rng = np.random.default_rng(0)
        return [make(rng) for make in self.inputs]


def normal(*shape: int, dtype: Any = np.float32) -> Maker:
    return lambda rng: rng.standard_normal(shape, np.float64 if dtype == np.float64 else np.float32).astype(
        dtype, copy=False
    )


def positive(*shape: int, dtype: Any = np.float32) -> Maker:
    return lambda rng: rng.uniform(0.25, 4, shape).astype(dtype)


def whole(limit: int, *shape: int, dtype: Any = np.int64) -> Maker:
    return lambda rng: rng.integers(0, limit, shape, dtype)


def viewed(make: Maker, view: Callable[[np.ndarray], np.ndarray]) -> Maker:
    return lambda rng: view(make(rng))
