"""The random choices from which a program is built: dtypes, shapes, numbers and operands."""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from passlab.core import ops
from passlab.core.graph import Graph
from passlab.core.numerics import is_inexact
from passlab.core.types import DTYPES, DType, Shape, Type, tensor
from passlab.core.value import Value
from passlab.debugger.edges import edge_values
from passlab.debugger.fuzz.hints import Hints
from passlab.debugger.inputs import standard_array

T = TypeVar("T")

SIZES = (1, 1, 2, 2, 3, 3, 4, 4, 5, 6, 7, 8, 9, 15, 16, 17, 31, 32, 33, 64, 65, 100, 129)
LONG_SIZES = (257, 1000, 1024, 4099, 20_000, 70_001)  # past the sizes at which passes tile, split and use threads
USUAL_ELEMENTS, MAX_ELEMENTS = 2_000, 150_000
NUMBERS = (0, 0, 1, 1, -1, 2, 2, -2, 3, 4, 7, 8, 10, 0.5, -0.5, 0.25, 0.1, -0.0, 1e-3, 255, 1000)
_COMMON_DTYPES = [DTYPES[name] for name in ["f32"] * 14 + ["f64"] * 5 + ["i32"] * 3 + ["i64"] * 2] + [*DTYPES.values()]


class Maker:
    """One program in the making."""

    def __init__(
        self, seed: str, hints: Hints, known: list[str], nested: Callable[[Maker, Type], Value | None]
    ) -> None:
        self.random, self.hints, self.nested = random.Random(seed), hints, nested
        self.known = known  # the ops that it can add
        self.numbers = np.random.default_rng(self.random.getrandbits(64))
        self.graph = Graph()
        self.pool: list[Value] = []  # the values that a new node may use
        self.inputs: list[np.ndarray] = []
        self.depth = 0  # of regions. Inputs can be added only outside them.
        self.has_edges = self.chance(0.25)

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def pick(self, options: Sequence[T]) -> T:
        """Often one that the user's code names."""
        named = [each for each in options if isinstance(each, str) and each in self.hints.words]
        return self.random.choice(named if named and self.chance(0.6) else options)

    def between(self, low: int, high: int) -> int:
        return self.random.randint(low, max(low, high))

    def dtype(self) -> DType:
        return self.pick(self.hints.dtypes if self.hints.dtypes and self.chance(0.5) else _COMMON_DTYPES)

    def size(self) -> int:
        named = [int(each) for each in self.hints.numbers if 2 <= each < MAX_ELEMENTS // 2 and each == int(each)]
        if named and self.chance(0.25):
            return self.pick(named) + self.pick((0, 0, 1, 1, -1))
        return 0 if self.chance(0.01) else self.pick(LONG_SIZES if self.chance(0.02) else SIZES)

    def shape(self, rank: int | None = None) -> Shape:
        rank = self.pick((0, 1, 1, 1, 2, 2, 2, 2, 3, 3, 4)) if rank is None else rank
        sizes = [self.size()] * rank if self.chance(0.2) else [self.size() for _ in range(rank)]
        limit = MAX_ELEMENTS if self.chance(0.1) else max([USUAL_ELEMENTS, *sizes])
        while math.prod(sizes) > limit:
            sizes[self.between(0, rank - 1)] = self.between(1, 4)
        return tuple(sizes)

    def axis(self, x: Value) -> int:
        return self.between(0, x.ndim - 1)

    def axes(self, x: Value) -> Shape:
        return tuple(sorted(self.random.sample(range(x.ndim), self.between(min(1, x.ndim), x.ndim))))

    def number(self, dtype: DType) -> np.ndarray:
        edges = edge_values(dtype)
        if edges.size and self.chance(0.08):
            return np.asarray(self.pick(list(edges)))
        if is_inexact(dtype) and self.chance(0.15):
            return standard_array(self.numbers, tensor(dtype))
        named = self.hints.numbers and self.chance(0.4)
        return np.asarray(self.pick(self.hints.numbers if named else NUMBERS)).astype(dtype)

    def array(self, type: Type) -> np.ndarray:
        """Ordinary numbers, or ill-conditioned, far-flung or whole ones. In some programs, with edge values."""
        shape, dtype, numbers = type.shape, type.dtype, self.numbers
        array: Any = standard_array(numbers, type)
        if is_inexact(dtype):
            normal = array.astype(np.result_type(np.float64, np.complex128 if dtype.kind == "c" else np.float64))
            scaled = normal * 10.0 ** self.between(-4, 4)
            spread = normal * 10.0 ** numbers.uniform(-6, 6, shape)
            array = self.pick(
                [normal] * 4 + [abs(normal), np.tanh(normal), normal + 1000, scaled, spread, np.round(3 * normal)]
            )
        elif dtype.kind != "b":
            info = np.iinfo(dtype)
            low, high = self.pick([(-9, 9), (-9, 9), (0, 100), (-100, 100), (info.min, info.max)])
            array = numbers.integers(max(low, info.min), min(high, info.max), shape, dtype, endpoint=True)
        array = np.array(array).astype(dtype)
        specials = [*edge_values(dtype)] if self.has_edges else []
        specials += [self.number(dtype) for _ in range(2 * self.chance(0.3))]
        if specials and array.size:
            for special in self.random.choices(specials, k=self.between(1, min(array.size, 6))):
                array.flat[self.between(0, array.size - 1)] = special
        return array

    def given(self, array: np.ndarray, type: Type | None = None) -> Value:
        """An input that holds this array, or a constant where there can be no new input."""
        if self.depth:
            return ops.constant(array)
        self.inputs.append(array)
        return self.graph.parameter(type or tensor(array.dtype, array.shape))

    def fresh(self, type: Type) -> Value:
        return self.given(self.array(type))

    def weights(self, dtype: DType, shape: Sequence[int]) -> Value:
        type = tensor(dtype, shape)
        return ops.constant(self.array(type)) if self.chance(0.5) else self.fresh(type)

    def operand(self, dtype: DType, shape: Sequence[int]) -> Value:
        """A value of this type, from anywhere."""
        type = tensor(dtype, shape)
        known = [each for each in self.pool if each.type == type]
        if self.chance(0.15) and (made := self.nested(self, type)) is not None:
            return made
        if known and self.chance(0.4):
            return self.pick(known)
        if self.chance(0.45):
            return ops.full(shape, self.number(dtype), dtype)
        if shape and self.chance(0.25):
            return ops.broadcast(self.weights(dtype, [self.pick((size, 1)) for size in shape]), shape)
        return self.weights(dtype, shape) if self.chance(0.2) else self.fresh(type)

    def like(self, x: Value) -> Value:
        return self.operand(x.dtype, x.shape)

    def positions(self, size: int, shape: Shape, may_stray: bool) -> Value:
        margin = 3 if may_stray else 0
        array = np.asarray(self.numbers.integers(-size - margin, size + margin, shape), self.pick((np.int64, np.int32)))
        return ops.constant(array) if self.chance(0.3) else self.given(array)
