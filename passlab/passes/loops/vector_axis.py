"""Choose the axis along which each nest's vectors run, by counting the instructions that each choice would take.

A nest either takes one of its own axes, and everything inside it then works on lanes, or stays scalar and lets
each nest inside it choose.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field

from passlab.core import Instruction
from passlab.core.ops.kernel import NESTS, Axes
from passlab.core.target import Target
from passlab.passes.kernel.nests import body_of, points
from passlab.passes.loops.analysis import CALL_COST, Analysis, cost_of, is_free_scan, vector_width

SHORT_AXIS = 8  # points; elements this close together are loaded as whole vectors and shuffled
UNROLLED_POINTS, UNROLLED_SIZE = 27, 200  # a short loop is written out, up to this many instructions in all
TRANSPOSED_SIZE = 100  # instructions; a square tile repeats each of them once for every lane
MAX_SQUARE = 16  # lanes
LANE_COST = 3  # of each element of a gather or a scatter
CROWDING_BYTES, CROWDED_COST = 2048, 4  # lanes this far apart fall in the same sets of the cache, and evict each other
FOLD_COST = 10  # to combine the lanes of a vector, where a few rows share the work
LOOP_COST = 6  # to enter and to leave


@dataclass
class Choice:
    cost: float
    axis: str | None = None
    rows: Axes = ()  # other axes that the tile must cover, so that its accesses are dense
    transposes: bool = False
    inner: dict[int, Choice] = field(default_factory=dict)  # by position in the body, if it stays scalar


def size_of(nest: Instruction) -> int:
    """The instructions in its body, with short loops written out."""
    sizes = (
        size_of(each) * (points(each) if unrolls(each) else 1) if each.regions else min(cost_of(each), 4)
        for each in body_of(nest)
    )
    return sum(sizes) + len(nest.results)


def unrolls(nest: Instruction) -> bool:
    short = nest.op in ("stage", "contract") and points(nest) <= UNROLLED_POINTS
    return short and points(nest) * size_of(nest) <= UNROLLED_SIZE


def choose(nest: Instruction, analysis: Analysis, target: Target) -> Choice:
    inner = {at: choose(each, analysis, target) for at, each in enumerate(body_of(nest)) if each.regions}
    own = sum(cost_of(each) for each in body_of(nest) if not each.regions) + 2 * len(nest.results) + 1
    options = [Choice(points(nest) * (own + sum(each.cost for each in inner.values())) + LOOP_COST, inner=inner)]
    if nest.op in ("stage", "contract"):
        width = vector_width(nest, target)
        for name, size in reversed(nest.attrs["axes"]):
            if size > 1 and (is_free_scan(nest) or analysis.may_tile(nest, name)):
                options.append(_Estimate(nest, name, min(width, 1 << (size - 1).bit_length()), analysis).choice())
    return min(options, key=lambda option: option.cost)


class _Estimate:
    def __init__(self, nest: Instruction, axis: str, width: int, analysis: Analysis) -> None:
        self.nest, self.axis, self.width, self.analysis = nest, axis, width, analysis
        self.sizes = dict(nest.attrs["axes"])
        self.others = [name for name in self.sizes if name != axis and analysis.may_tile(nest, name)]
        self.rows: dict[str, int] = {}
        self.is_flat = nest.regions[0].ops.isdisjoint(NESTS)
        self.transposes = False

    def choice(self) -> Choice:
        loops = [(name, size, False) for name, size in self.sizes.items() if name != self.axis]
        loops.append((self.axis, -(-self.sizes[self.axis] // self.width), False))
        has_loop = math.prod(size for _, size, _ in loops) > 1
        cost = self._body(self.nest, loops) + len(self.nest.results) * FOLD_COST + LOOP_COST * has_loop
        return Choice(cost, self.axis, tuple(self.rows.items()), self.transposes)

    def _body(self, nest: Instruction, loops: list[tuple[str, int, bool]]) -> float:
        trips = math.prod(size for _, size, _ in loops)
        cost = float(trips * len(nest.results))
        for statement in body_of(nest):
            if statement.regions:
                written_out = unrolls(statement)
                own = [(name, size, written_out) for name, size in statement.attrs.get("axes", ())]
                cost += self._body(statement, loops + own) + trips * LOOP_COST * (not written_out)
                continue
            axes = self.analysis.touched(statement)
            last = max((at for at, (name, _, out) in enumerate(loops) if name in axes and not out), default=-1)
            runs = math.prod(size for at, (name, size, _) in enumerate(loops) if at <= last or name in axes)
            cost += runs * (self._vector_cost(statement) if self.axis in axes else cost_of(statement))
        return cost

    def _vector_cost(self, statement: Instruction) -> float:
        if statement.op not in ("load", "store"):
            return cost_of(statement) * (self.width if cost_of(statement) == CALL_COST else 1)
        at, dynamic = statement.attrs["at"], statement.args[1 + (statement.op == "store") :]
        by_lane = self.width * LANE_COST
        stride = at.stride(self.axis)
        if stride is None or self.axis in self.analysis.axes_of(dynamic):
            return by_lane + 4
        if stride in (0, 1):
            return 1
        between = [name for name in self.others if 0 < abs(at.stride(name) or 0) < abs(stride)]
        if abs(stride) <= min(SHORT_AXIS, self.width // 2) or stride == -1:
            if not self.transposes:
                self.rows.update((name, self.sizes[name]) for name in between if self.sizes[name] <= SHORT_AXIS)
            return abs(stride) + 1
        side = min(self.width, MAX_SQUARE)
        across = next((name for name in between if at.stride(name) == 1 and self.sizes[name] >= side), None)
        if across and self.is_flat and size_of(self.nest) <= TRANSPOSED_SIZE and self.rows.keys() <= {across}:
            self.rows[across], self.transposes = side, True
            return (side.bit_length() + 1) * self.width // side
        is_crowded = stride * self.analysis.types[statement.args[0]].dtype.itemsize % CROWDING_BYTES == 0
        return by_lane * (CROWDED_COST if is_crowded else 1)
