"""Builds loop-level instructions on tiles.

Equal pure instructions are built once, and each goes outside every loop that does not change its operands.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from passlab.core import Graph, Instruction, Literal, Region, tensor
from passlab.core.combiners import Combiner
from passlab.core.index import Index
from passlab.core.op import OPS
from passlab.core.ops.loops import Guards, Lanes, shape_of
from passlab.core.types import DType, Type

BOOL = np.dtype(bool)


class Tile(NamedTuple):
    """A loop-level value. Each axis of its shape belongs to a lane variable; a scalar has none."""

    id: int
    dtype: DType
    lanes: Lanes = ()
    depth: int = 0  # of the block that defines it
    scalar: Any = None  # its element, if it is a constant

    @property
    def type(self) -> Type:
        return tensor(self.dtype, shape_of(self.lanes))


State = Sequence[Tile]


@dataclass(slots=True)
class Block:
    floor: int  # instructions move out as far as the block at this depth
    body: list[Instruction] = field(default_factory=list)
    keys: list[Any] = field(default_factory=list)  # of its pure instructions


class Builder:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph  # which hands out ids
        self.location = graph.location
        self.blocks = [Block(0)]
        self.in_task = False
        self.known: dict[Any, Tile] = {}
        self.variables: dict[str, int] = {}  # the depth of each loop's body

    @property
    def depth(self) -> int:
        return len(self.blocks) - 1

    def add(
        self,
        op: str,
        operands: State,
        types: Sequence[Type],
        attrs: Any,
        regions: tuple[Region, ...] = (),
        depth: int = -1,
    ) -> tuple[int, ...]:
        ids, args = self.graph.new_ids(len(types)), tuple([operand.id for operand in operands])
        self.blocks[depth].body.append(Instruction(op, args, ids, tuple(types), attrs, regions, self.location))
        return ids

    def outermost(self, operands: State, indices: Iterable[Index] = (), floor: int = 0) -> int:
        """The depth of the outermost block in which an instruction could stand."""
        depths = [self.variables.get(name, 0) for index in indices for name in index.variables]
        return max(floor, self.blocks[-1].floor, *depths, *[operand.depth for operand in operands])

    def pure(self, op: str, operands: State, dtype: DType, lanes: Lanes, attrs: Any, depth: int | None = None) -> Tile:
        key = op, dtype, lanes, *[operand.id for operand in operands], *attrs.values()
        if key not in self.known:
            depth = self.outermost(operands) if depth is None else depth
            (id,) = self.add(op, operands, [tensor(dtype, shape_of(lanes))], attrs, depth=depth)
            self.known[key] = Tile(id, dtype, lanes, depth)
            self.blocks[depth].keys.append(key)
        return self.known[key]

    def constant(self, scalar: Any, dtype: DType, lanes: Lanes = ()) -> Tile:
        literal = Literal.splat(scalar, tensor(dtype, shape_of(lanes)))
        return self.pure("constant", (), dtype, lanes, {"value": literal}, 0)._replace(scalar=literal.scalar)

    def spread(self, tile: Tile, lanes: Lanes) -> Tile:
        """The same value over more lanes."""
        if tile.lanes == lanes:
            return tile
        if tile.scalar is not None:
            return self.constant(tile.scalar, tile.dtype, lanes)
        own = dict(tile.lanes)
        placed = tuple([(name, own.get(name, 1)) for name, _ in lanes])
        shape, rank = shape_of(placed), len(tile.lanes)
        if shape != (1,) * (len(lanes) - rank) + shape_of(tile.lanes):
            tile = self.pure("reshape", [tile], tile.dtype, placed, {"shape": shape})
        if shape_of(tile.lanes) != shape_of(lanes):
            return self.pure("broadcast", [tile], tile.dtype, lanes, {"shape": shape_of(lanes)})
        return tile._replace(lanes=lanes)

    def apply(self, op: str, *operands: Tile, dtype: DType | None = None) -> Tile:
        """An elementwise op over the lanes of its last operand, and by default with that one's dtype."""
        last = operands[-1]
        return self.pure(op, [self.spread(each, last.lanes) for each in operands], dtype or last.dtype, last.lanes, {})

    def test(self, op: str, a: Tile, b: Tile) -> Tile:
        return self.apply(op, a, b, dtype=BOOL)

    def convert(self, tile: Tile, dtype: DType) -> Tile:
        return tile if tile.dtype == dtype else self.pure("convert", [tile], dtype, tile.lanes, {"dtype": dtype})

    def shuffle(self, tile: Tile, picks: Iterable[int]) -> Tile:
        return self.pure("shuffle", [tile], tile.dtype, tile.lanes, {"picks": tuple(picks)})

    def transpose(self, tile: Tile, lanes: Lanes) -> Tile:
        if lanes == tile.lanes:
            return tile
        return self.pure("transpose", [tile], tile.dtype, lanes, {"permutation": tuple(map(tile.lanes.index, lanes))})

    def reduce(self, tile: Tile, combiner: Combiner, kept: Lanes) -> Tile:
        """Combine the lanes that are not in `kept`."""
        axes = tuple(axis for axis, lane in enumerate(tile.lanes) if lane not in kept)
        if axes:
            identity = self.constant(combiner.identity(tile.dtype), tile.dtype)
            lanes = tuple(lane for lane in tile.lanes if lane in kept)
            tile = self.pure("reduce", [tile, identity], tile.dtype, lanes, {"axes": axes, "combiner": combiner})
        return self.spread(tile, kept)

    def indices(self, at: Index, lanes: Lanes, dtype: DType, dynamic: State = ()) -> Tile:
        attrs = {"at": at, "lanes": lanes, "dtype": dtype}
        return self.pure("indices", dynamic, dtype, lanes, attrs, self.outermost(dynamic, [at]))

    def mask(self, guards: Guards, lanes: Lanes, dynamic: State = ()) -> Tile:
        if not guards:
            return self.constant(True, BOOL, lanes)
        depth = self.outermost(dynamic, [index for index, _ in guards])
        return self.pure("mask", dynamic, BOOL, lanes, {"guards": guards, "lanes": lanes}, depth)

    def loop(self, axis: str, stop: int, state: State, step: Callable[[State], State], **bounds: Any) -> State:
        self.variables[axis] = self.depth + 1
        region, outputs = self._region(state, step, self.blocks[-1].floor)
        return self._control(
            "for", state, outputs, {**OPS["for"].defaults, "axis": axis, "stop": stop, **bounds}, region
        )

    def parallel(self, axis: str, stop: int, task: Callable[[], State]) -> None:
        self.variables[axis] = self.depth + 1
        self.in_task = True
        self._control("parallel", (), (), {"axis": axis, "stop": stop}, self._region((), lambda _: task())[0])
        self.in_task = False

    def branch(
        self, guards: Guards, conditions: State, then: Callable[[], State], otherwise: Callable[[], State]
    ) -> State:
        (first, outputs), (second, _) = self._region((), lambda _: then()), self._region((), lambda _: otherwise())
        return self._control("if", conditions, outputs, {"guards": guards}, first, second)

    def _control(self, op: str, operands: State, outputs: State, attrs: Any, *regions: Region) -> State:
        ids = self.add(op, operands, regions[0].output_types, attrs, regions)
        return [Tile(id, like.dtype, like.lanes, self.depth) for id, like in zip(ids, outputs, strict=True)]

    def _region(self, like: State, build: Callable[[State], State], floor: int | None = None) -> tuple[Region, State]:
        location, ids = self.location, self.graph.new_ids(len(like))
        self.blocks.append(block := Block(self.depth + 1 if floor is None else floor))
        state = [Tile(id, each.dtype, each.lanes, self.depth) for id, each in zip(ids, like, strict=True)]
        outputs = build(state)
        self.blocks.pop()
        self.location = location
        for key in block.keys:
            del self.known[key]
        parameters = tuple(Instruction("parameter", (), (each.id,), (each.type,), location=location) for each in state)
        types = tuple(each.type for each in outputs)
        return Region(parameters, tuple(block.body), tuple(each.id for each in outputs), types), outputs
