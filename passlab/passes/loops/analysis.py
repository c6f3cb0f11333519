"""What scheduling and lowering both need to know about a kernel's nests."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable

from passlab.core.bounds import Facts
from passlab.core.index import Index, Ranges
from passlab.core.ir import Instruction, Region
from passlab.core.op import OPS
from passlab.core.ops.kernel import NESTS, WRITERS, Guards, indices_of
from passlab.core.target import Target
from passlab.core.types import Type
from passlab.passes.kernel.nests import accesses, body_of, walk

AxisSet = frozenset[str]
NO_AXES: AxisSet = frozenset()

# In simple instructions, for one vector or one scalar. A function that was not approximated is a call for each lane.
COSTS = {"constant": 0, "scratch": 0, "bitcast": 0, "divide": 6, "sqrt": 8, "maximum": 2, "minimum": 2, "running": 8}
COSTS |= dict.fromkeys(("floor_divide", "remainder", "truncate_divide", "fmod"), 24)
CALL_COST = 200
RANKING_COST = 8  # for each key


class Analysis:
    def __init__(self, region: Region) -> None:
        self.definitions: dict[int, Instruction] = {}
        self.types: dict[int, Type] = {}
        self.varies: dict[int, AxisSet] = {}  # the axes along which each value may change
        self.ranges: dict[int, Ranges] = {}  # of the axes round each nest, by its identity
        self.walked_by_vectors: set[int] = set()  # buffers that a tiled stage uses, and that come from outside it
        self._guards: dict[int, Guards] = {}
        for parameter in region.parameters:
            self._define(parameter, NO_AXES)
        self._visit(region, {})
        self.has_guards = "inside" in region.ops or any(self._guards.values())

    def _define(self, statement: Instruction, varies: AxisSet) -> None:
        for id, type in zip(statement.results, statement.types, strict=True):
            self.definitions[id], self.types[id], self.varies[id] = statement, type, varies

    def _visit(self, region: Region, ranges: Ranges) -> None:
        for statement in region.body:
            op, attrs = statement.op, statement.attrs
            if statement.regions:
                own, self.ranges[id(statement)] = dict(attrs.get("axes", ())), ranges
                if attrs.get("tile"):
                    self.walked_by_vectors.update(statement.regions[0].captures)
                for inner in statement.regions:
                    self._visit(inner, {**ranges, **own})
                self._define(statement, self.axes_of(statement.regions[0].outputs).difference(own))
            elif op == "scratch":
                self._define(statement, frozenset(ranges))
            else:
                self._define(statement, self.touched(statement))
            if op in ("load", "store"):
                size = self.types[statement.args[0]].size
                self._guards[id(statement)] = Facts(ranges).needed(attrs["at"], size, attrs["guards"])

    def axes_of(self, ids: Iterable[int]) -> AxisSet:
        return NO_AXES.union(*map(self.varies.__getitem__, ids))

    def touched(self, statement: Instruction) -> AxisSet:
        """The axes along which a statement's operands or indices change."""
        axes = self.axes_of(statement.args)
        if statement.op == "running":
            return axes | {statement.attrs["axis"]}
        if "at" not in statement.attrs and "guards" not in statement.attrs:
            return axes
        return axes.union(name for index in indices_of(statement) for name in index.variables if name[0] != "$")

    def guards(self, statement: Instruction) -> Guards:
        """Those that may fail, with one for the ends of the buffer if it is needed."""
        return self._guards.get(id(statement), statement.attrs.get("guards", ()))

    def may_spread(self, nest: Instruction, axis: str) -> bool:
        """Whether the points along an axis may run side by side, in lanes or on threads."""
        if nest.attrs.get("ordered"):
            return False
        for store, known in walk([nest], self.ranges[id(nest)]) if nest.has_effect else ():
            shared = store.op == "store" and store.attrs["combiner"] and axis not in self.varies[store.args[0]]
            if shared and not _keeps_apart(store.attrs["at"], axis, Facts(known, store.attrs["guards"])):
                return False
        return True

    def may_tile(self, nest: Instruction, axis: str) -> bool:
        """All the lanes of a tile take the same branch."""
        (region,) = nest.regions
        conditions = [each.args[0] for each in region.walk() if each.op == "when"] if "when" in region.ops else []
        return "ranking" not in region.ops and axis not in self.axes_of(conditions) and self.may_spread(nest, axis)


def _keeps_apart(at: Index, axis: str, facts: Facts) -> bool:
    """Whether two points that differ along the axis have different addresses, whatever the other variables are."""
    stride = abs(at.stride(axis) or 0)
    low, high = facts.bounds(Index({atom: factor for atom, factor in at.terms.items() if abs(factor) < stride}))
    period = math.gcd(*(factor for atom, factor in at.terms.items() if abs(factor) >= stride and atom != axis))
    return high - low < stride and (period == 0 or period >= stride * facts.ranges[axis])


def written_by(nest: Instruction) -> set[int]:
    return {each.args[0] for region in nest.regions for each in region.walk() if each.op in WRITERS}


def may_repeat(nest: Instruction) -> bool:
    """Whether running some of its points twice changes nothing."""
    (region,) = nest.regions
    found = [each for each in accesses([nest], {}) if each.buffer in region.captures]
    read = {each.buffer for each in found if not each.writes or each.instruction.attrs.get("combiner")}
    writes = Counter(each.buffer for each in found if each.writes)
    # Another thread may be at the same point, so there must be no earlier value to write over the final one.
    return read.isdisjoint(writes) and max(writes.values(), default=1) == 1


def is_free_scan(nest: Instruction) -> bool:
    """Whether a stage is ordered only for the sake of `running`, so that its parts may run side by side."""
    (region,), axes = nest.regions, nest.attrs["axes"]
    if len(axes) != 1 or region.outputs or "running" not in region.ops or not region.ops.isdisjoint(NESTS):
        return False
    if any(each.op == "running" and each.attrs["combiner"].needs_order(each.types[0].dtype) for each in region.body):
        return False
    ((axis, size),), found = axes, accesses(region.body, {})
    for store in (each for each in found if each.writes):
        # Each point has its own elements of a written buffer: all its addresses there move together, and far apart.
        stride = abs(store.at.stride(axis) or 0)
        gaps = [each.at - store.at for each in found if each.buffer == store.buffer]
        if not stride or len(store.instruction.args) > 2:
            return False
        if not all(gap.is_constant and (not gap.constant or abs(gap.constant) >= stride * size) for gap in gaps):
            return False
    return True


def vector_width(nest: Instruction, target: Target) -> int:
    """How many lanes fill a vector, for the size of element that most of the nest's work has."""
    sizes: Counter[int] = Counter()
    for each, ranges in walk([nest], {}):
        if each.op not in ("index", "constant", "scratch") and each.types and each.types[0].dtype.kind != "b":
            sizes[each.types[0].dtype.itemsize] += math.prod(ranges.values())
    return target.vector_bytes // max(sizes, key=lambda size: (sizes[size], size), default=4)


def cost_of(statement: Instruction) -> int:
    if statement.op in COSTS:
        return COSTS[statement.op]
    op = OPS[statement.op]
    return CALL_COST if op.elementwise and not op.correctly_rounded and op.name not in ("patch", "scale2") else 1


def work(nest: Instruction, target: Target, lanes: int = 1) -> float:
    """About how many instructions a scheduled nest runs."""
    sizes, tile = dict(nest.attrs["axes"]), nest.attrs.get("tile")
    if tile:
        lanes = max(lanes, min(vector_width(nest, target), tile[-1][1]))
    each_point = RANKING_COST if nest.op == "ranking" else 1 / lanes
    for statement in body_of(nest):
        each_point += work(statement, target, lanes) if statement.op in NESTS else cost_of(statement) / lanes
    return math.prod(sizes.values()) * each_point
