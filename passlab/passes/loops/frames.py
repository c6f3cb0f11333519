"""Where lowering is in a nest: what each axis has become, and which lanes the tiles there have."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from typing import NamedTuple

from passlab.core.bounds import Facts, Guard
from passlab.core.index import Index
from passlab.core.ir import Instruction
from passlab.core.ops.loops import Guards, Lanes
from passlab.passes.kernel.nests import body_of
from passlab.passes.loops.analysis import Analysis

NO_VECTOR = ("_", 1)  # the last lane of a tile of scalars


class Frame(NamedTuple):
    facts: Facts = Facts({})
    values: Mapping[str, Index] = {}  # each axis, in loop variables and lanes
    lanes: Mapping[str, Lanes] = {}  # of each tiled axis; the very last is the vector's
    ragged: Mapping[str, Guard] = {}  # for axes whose last lanes have no point
    at_border: bool = False

    @property
    def vector_axis(self) -> str:
        return [*self.lanes][-1]

    def layout(self, axes: Collection[str]) -> Lanes:
        """The lanes of a value that varies along these axes."""
        found = [lane for axis, lanes in self.lanes.items() if axis in axes for lane in lanes]
        return (*found, NO_VECTOR) if found and self.vector_axis not in axes else tuple(found)

    def live(self, axes: Collection[str]) -> Guards:
        return tuple(guard for axis, guard in self.ragged.items() if axis in axes)

    def placed(self, index: Index) -> Index:
        return index.substitute(self.values, self.facts.ranges)

    def guards(self, guards: Guards) -> Guards:
        return self.facts.unproved((self.placed(index), size) for index, size in guards)

    def knowing(self, facts: Facts) -> Frame:
        return self._replace(facts=facts)

    def at(self, axis: str, first: Index, lanes: Lanes = (), points: int = 1) -> Frame:
        """With the axis at `points` points from `first`, in these lanes."""
        if not lanes:
            return self._replace(values={**self.values, axis: first})
        sizes = [size for _, size in lanes]
        offset = Index({name: math.prod(sizes[at + 1 :]) for at, (name, _) in enumerate(lanes)})
        return self._replace(
            facts=self.facts.over(lanes),
            values={**self.values, axis: first + offset},
            lanes={**self.lanes, axis: lanes},
            ragged={**self.ragged, axis: (offset, points)} if points < math.prod(sizes) else self.ragged,
        )

    def ordered_as(self, axes: Collection[str]) -> Frame:
        """With the lanes of these axes last, and in this order."""
        outer = {axis: lanes for axis, lanes in self.lanes.items() if axis not in axes}
        return self._replace(lanes=outer | {axis: self.lanes[axis] for axis in axes if axis in self.lanes})


def interior(statements: Collection[Instruction], frame: Frame, analysis: Analysis, *, costly: bool) -> Guards:
    """Guards on the loop variables, under which the statements' guards hold in every lane and every inner loop.

    With `costly`, those are left out that one scalar test decides for whole vectors, unless a contraction repeats it.
    """
    limits: dict[Index, tuple[float, float]] = {}
    lane_names = {name for lanes in frame.lanes.values() for name, _ in lanes}
    variables = frame.facts.ranges.keys() - lane_names

    def visit(statement: Instruction, facts: Facts, any_guard: bool) -> None:
        if "axes" in statement.attrs:
            for each in body_of(statement):
                visit(each, facts.over(statement.attrs["axes"]), any_guard or statement.op == "contract")
        for guard, size in analysis.guards(statement):
            if not (any_guard or frame.vector_axis in guard.variables):
                continue
            index = guard.substitute(frame.values, facts.ranges)
            outer = Index(
                {atom: factor for atom, factor in index.terms.items() if Index.of(atom).variables <= variables}
            )
            low, high = (index - outer).bounds(facts.ranges)
            if outer.terms and _is_usual(outer, -low, size - 1 - high, frame.facts):
                least, most = limits.get(outer, (-math.inf, math.inf))
                limits[outer] = max(least, -low), min(most, size - 1 - high)

    for statement in statements:
        visit(statement, frame.facts, not costly)
    usual = [
        (outer, int(low), int(high))
        for outer, (low, high) in limits.items()
        if _is_usual(outer, low, high, frame.facts)
    ]
    return frame.facts.unproved((outer - low, high + 1 - low) for outer, low, high in usual)


def _is_usual(index: Index, least: float, most: float, facts: Facts) -> bool:
    """Whether at least half of the index's values are in this range."""
    (low, high), step = facts.bounds(index), math.gcd(*index.terms.values())
    if not least <= most:
        return False
    inside = min(high, most) // step + -max(low, least) // step + 1
    return 2 * inside >= (high - low) // step + 1
