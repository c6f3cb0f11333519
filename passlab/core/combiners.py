"""Combiners: the associative, commutative ways in which reductions, scans and scatters merge two values."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from passlab.core.errors import UnsupportedError
from passlab.core.numerics import is_inexact, round_to, widen

# The position of "no element yet": it loses every tie.
NO_POSITION = np.iinfo(np.int64).max


@dataclass(frozen=True, slots=True, eq=False)
class Combiner:
    """Merges with the elementwise primitive `op`. It compares equal to its name."""

    name: str
    op: str
    arity: int = 1

    def __eq__(self, other: object) -> bool:
        return self.name == (other.name if isinstance(other, Combiner) else other)

    def __hash__(self) -> int:
        return hash(self.name)

    def __repr__(self) -> str:
        return self.name

    @property
    def ufunc(self) -> np.ufunc:
        return getattr(np, self.op)

    def accepts(self, dtype: DTypeLike) -> bool:
        """Whether it merges two values of this dtype into a third."""
        if self.op.startswith("logical"):
            return np.dtype(dtype).kind == "b"
        return np.dtype(dtype).kind in "biu" or not self.op.startswith("bitwise")

    def rounds(self, dtype: DTypeLike) -> bool:
        """Whether the order of merging can change the result's bits."""
        return self.op in ("add", "multiply") and is_inexact(dtype)

    def needs_order(self, dtype: DTypeLike) -> bool:
        """Whether ordinary values must merge from first to last: a part of a product may overflow on its own."""
        return self.op == "multiply" and is_inexact(dtype)

    def identity(self, dtype: Any) -> Any:
        """The NumPy scalar that leaves any value as it is, or None. With several results, that of the first."""
        kind = np.dtype(dtype).kind
        if self.op not in ("maximum", "minimum"):
            return np.asarray(self.ufunc.identity).astype(dtype)[()]
        if kind == "c":
            return None
        if is_inexact(dtype):
            lowest, highest = -np.inf, np.inf
        else:
            lowest, highest = (0, 1) if kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        return np.asarray(lowest if self.op == "maximum" else highest, dtype)[()]

    def identities(self, dtype: DTypeLike) -> tuple[Any, ...]:
        """One identity for each result, where the first has this dtype."""
        return (self.identity(dtype),)

    def combine(self, left: Sequence[Any], right: Sequence[Any]) -> tuple[Any, ...]:
        """Merge two tuples of `arity` arrays or traced values, element by element."""
        return (self.ufunc(left[0], right[0]),)

    def reduce(
        self, arrays: Sequence[NDArray[Any]], axes: tuple[int, ...], inits: Sequence[Any] | None = None
    ) -> tuple[NDArray[Any], ...]:
        """Reduce `arity` arrays over `axes`, from `inits` or else the identity: wide, and rounded once."""
        (x,) = arrays
        init = self.identity(x.dtype) if inits is None else inits[0]
        rows = _as_rows(x, axes)
        if not self.rounds(x.dtype):
            return (np.asarray(self.ufunc.reduce(rows, axis=-1, dtype=x.dtype, initial=np.asarray(init)[()])),)
        return (round_to(self.ufunc(widen(init), self.ufunc.reduce(widen(rows), axis=-1)), x.dtype),)

    def accumulate(self, x: NDArray[Any], axis: int) -> NDArray[Any]:
        """The inclusive prefixes along `axis`: wide, and each rounded once."""
        wide = widen(x)
        return round_to(self.ufunc.accumulate(wide, axis=axis, dtype=wide.dtype), x.dtype)


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class ArgCombiner(Combiner):
    """Merges (value, position) pairs, keeping the value that `op` picks. NaN wins, and so does the first of equals."""

    arity: int = 2

    def identities(self, dtype: DTypeLike) -> tuple[Any, ...]:
        return (self.identity(dtype), np.int64(NO_POSITION))

    def combine(self, left: Sequence[Any], right: Sequence[Any]) -> tuple[Any, ...]:
        (a, a_position), (b, b_position) = left, right
        better, tied = (b > a if self.op == "maximum" else b < a), a == b
        if is_inexact(a.dtype):
            # x != x finds a NaN with primitives alone, which kernels need.
            better, tied = better | ((b != b) & (a == a)), tied | ((a != a) & (b != b))
        take = better | (tied & (b_position < a_position))
        return np.where(take, b, a), np.where(take, b_position, a_position)

    def reduce(
        self, arrays: Sequence[NDArray[Any]], axes: tuple[int, ...], inits: Sequence[Any] | None = None
    ) -> tuple[NDArray[Any], ...]:
        starts = self.identities(arrays[0].dtype) if inits is None else inits
        values, positions = (_as_rows(array, axes) for array in arrays)
        if values.shape[-1] == 0:
            return tuple(np.full(values.shape[:-1], start) for start in starts)
        best = self.ufunc.reduce(values, axis=-1, keepdims=True)
        candidates = np.where((values == best) | np.isnan(values), positions, NO_POSITION)
        winner = candidates.argmin(axis=-1, keepdims=True)
        found = [np.take_along_axis(array, winner, axis=-1)[..., 0] for array in (values, candidates)]
        return self.combine([np.asarray(start) for start in starts], found)


def _as_rows(x: NDArray[Any], axes: tuple[int, ...]) -> NDArray[Any]:
    """`x` with the reduced axes merged into a last, contiguous one: NumPy sums pairwise only along that."""
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    length = int(np.prod([x.shape[axis] for axis in axes]))
    return np.ascontiguousarray(x.transpose(*kept, *axes)).reshape(*(x.shape[axis] for axis in kept), length)


_BITS = [f"{family}_{op}" for family in ("logical", "bitwise") for op in ("and", "or", "xor")]

COMBINERS: dict[str, Combiner] = {
    **{name: Combiner(name, name) for name in ("add", "multiply", "maximum", "minimum", *_BITS)},
    "argmax": ArgCombiner("argmax", "maximum"),
    "argmin": ArgCombiner("argmin", "minimum"),
}


def as_combiner(combiner: Combiner | np.ufunc | str) -> Combiner:
    """The combiner that has this name or applies this ufunc."""
    name = combiner.__name__ if isinstance(combiner, np.ufunc) else str(combiner)
    if name not in COMBINERS:
        raise UnsupportedError(f"there is no combiner {name!r}; there are {', '.join(COMBINERS)}")
    return COMBINERS[name]
