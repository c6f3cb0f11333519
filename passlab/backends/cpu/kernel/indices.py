"""Index arithmetic. An index over a tile is a scalar part, a constant for each lane, and seldom anything else."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from passlab.backends.cpu.kernel.conversions import convert
from passlab.backends.cpu.kernel.function import BOOL, I32, I64, Function, Operand, constant, vector_constant
from passlab.backends.cpu.kernel.shuffles import Pieces, lanes_of
from passlab.core.bounds import Facts, Guard
from passlab.core.index import Atom, Division, Index
from passlab.core.ops.loops import Lanes, lane_values, shape_of
from passlab.core.types import DType

Offsets = list[list[int]]  # for each piece, for each of its lanes
_DEPTH = operator.attrgetter("depth")


class Parts(NamedTuple):
    base: Index  # the same in every lane
    offsets: Offsets
    irregular: Index  # differs between lanes, by amounts that are not known until it runs


class Condition(NamedTuple):
    """Which lanes of a piece pass their guards: those for which all three parts hold."""

    known: tuple[bool, ...]
    uniform: Operand | None = None
    varying: Operand | None = None


class Indexer:
    """Computes indices for the pieces of one tile."""

    def __init__(
        self,
        f: Function,
        variables: Mapping[str, Operand],
        facts: Facts,
        lanes: Lanes = (),
        dynamic: Sequence[Pieces] = (),
    ) -> None:
        self.f, self.lanes, self.facts = f, lanes, facts.over(lanes)
        self.width = lanes_of(shape_of(lanes))
        self.count = math.prod(shape_of(lanes)[:-1])
        self.tiles: dict[str, Pieces] = {}
        self.scalars = dict(variables)
        for position, pieces in enumerate(dynamic):
            if len(pieces) == 1 and pieces[0].lanes == 1:
                self.scalars[f"${position}"] = pieces[0]
            else:
                self.tiles[f"${position}"] = pieces
        self.lane_names = frozenset(name for name, _ in lanes)

    def parts(self, index: Index) -> Parts:
        base: dict[Atom, int] = {}
        regular: dict[Atom, int] = {}
        irregular: dict[Atom, int] = {}
        for atom, factor in index.terms.items():
            names = {atom} if isinstance(atom, str) else atom.operand.variables
            part = base if names <= self.scalars.keys() else regular if names <= self.lane_names else irregular
            part[atom] = factor
        return Parts(Index(base), _offsets(Index(regular, index.constant), self.lanes), Index(irregular))

    def scalar(self, index: Index) -> Operand:
        return self._sum([*self.by_loop(index), *[constant(index.constant, I64)] * bool(index.constant)], I64)

    def by_loop(self, index: Index) -> list[Operand]:
        """The sum of each loop's terms, outermost first. Added in this order, they leave the inner loops."""
        terms = sorted((self._term(atom, factor, 0, I64) for atom, factor in index.terms.items()), key=_DEPTH)
        return [self._sum(list(group), I64) for _, group in itertools.groupby(terms, _DEPTH)]

    def vector(self, parts: Parts, piece: int, dtype: DType) -> Operand:
        """The index in each lane of a piece. It wraps round if the dtype is too narrow."""
        terms = [vector_constant(parts.offsets[piece], dtype)]
        if parts.base.terms:
            terms.append(self.f.splat(convert(self.f, self.scalar(parts.base), dtype), self.width))
        terms += [self._term(atom, factor, piece, dtype) for atom, factor in parts.irregular.terms.items()]
        return self._sum([term for term in terms if term.value != 0] or terms, dtype)

    def narrowest(self, index: Index) -> DType:
        """Vectors of 32-bit integers do twice the work, and can be multiplied on any CPU."""
        low, high = index.bounds(self.facts.ranges)
        return I32 if self.width > 1 and low > -(1 << 30) and high < 1 << 30 else I64

    def _sum(self, terms: Sequence[Operand], dtype: DType) -> Operand:
        return functools.reduce(functools.partial(self.f.binary, "add"), terms) if terms else constant(0, dtype)

    def _term(self, atom: Atom, factor: int, piece: int, dtype: DType) -> Operand:
        if isinstance(atom, str):
            value = self.scalars[atom] if atom in self.scalars else self.tiles[atom][piece]
        else:
            operand, is_scalar = atom.operand, atom.operand.variables <= self.scalars.keys()
            working = self.narrowest(operand) if atom.divisor < 1 << 30 else I64
            value = self.scalar(operand) if is_scalar else self.vector(self.parts(operand), piece, working)
            value = self._divide(value, atom)
        value = convert(self.f, value, dtype)
        return value if factor == 1 else self.f.binary("mul", value, factor)

    def _divide(self, x: Operand, division: Division) -> Operand:
        binary, (operand, divisor, is_remainder) = self.f.binary, division
        if divisor & (divisor - 1) == 0:
            return binary("and", x, divisor - 1) if is_remainder else binary("ashr", x, divisor.bit_length() - 1)
        if operand.bounds(self.facts.ranges)[0] >= 0:
            quotient = binary("udiv", x, divisor)
        else:
            sign = binary("ashr", x, 8 * x.dtype.itemsize - 1)  # x // n is ~(~x // n)
            quotient = binary("xor", binary("udiv", binary("xor", x, sign), divisor), sign)
        return binary("sub", x, binary("mul", quotient, divisor)) if is_remainder else quotient

    def conditions(self, guards: Sequence[Guard]) -> list[Condition]:
        """For each piece, what is left of the guards once intervals have decided what they can."""
        conditions = [Condition((True,) * self.width)] * self.count
        for index, size in guards:
            parts = self.parts(index)
            low, high = self.facts.bounds(parts.base + parts.irregular)
            dtype = self.narrowest(index) if size < 1 << 30 else I64
            for piece, (offsets, (known, uniform, varying)) in enumerate(zip(parts.offsets, conditions, strict=True)):
                if low + min(offsets) >= 0 and high + max(offsets) < size and low <= high:
                    continue
                passes = [low + offset >= 0 and high + offset < size for offset in offsets]
                known = tuple(
                    live and size > 0 and -high <= at < size - low for live, at in zip(known, offsets, strict=True)
                )
                if any(live and not sure for live, sure in zip(known, passes, strict=True)):
                    if not parts.irregular.terms and min(offsets) == max(offsets):
                        uniform = self._both(uniform, self.f.compare("ult", self.scalar(parts.base + offsets[0]), size))
                    elif self.width == 1:
                        uniform = self._both(uniform, self.f.compare("ult", self.vector(parts, piece, I64), size))
                    else:
                        varying = self._both(varying, self.f.compare("ult", self.vector(parts, piece, dtype), size))
                conditions[piece] = Condition(known, uniform, varying)
        return conditions

    def mask(self, condition: Condition) -> Operand:
        mask = vector_constant(condition.known, BOOL)
        for part in (condition.uniform, condition.varying):
            if part and any(condition.known):
                mask = self._both(None if mask.value else mask, self.f.splat(part, self.width)) or mask
        return mask

    def _both(self, first: Operand | None, second: Operand) -> Operand | None:
        if second.text in self.f.holding:
            return first
        return self.f.binary("and", first, second) if first else second


@functools.lru_cache(maxsize=1024)
def _offsets(index: Index, lanes: Lanes) -> Offsets:
    if index.constant:  # a tile's accesses often differ in this alone
        return [[each + index.constant for each in piece] for piece in _offsets(Index(index.terms), lanes)]
    shape = shape_of(lanes)
    offsets: Offsets = np.broadcast_to(index.evaluate(lane_values(lanes)), shape).reshape(-1, lanes_of(shape)).tolist()
    return offsets
