"""Turn each nest of stages into explicit loops over tiles of vectors, as its schedule says.

    stage {axes=(j: 1000), tile=(j: 64)} { y[j] = x[j] * 2 }
    ->  for j in range(15) { y[64*j + lanes] = x[64*j + lanes] * 2 }     each value is f32[4,16]
        y[960 + lanes] = x[960 + lanes] * 2                              f32[3,16], guarded by lanes < 40

A reduction carries a partial result in each lane, and a long sum is added up in blocks, so that its error grows
like a pairwise sum's. Where guards hold for most tiles, those tiles get a copy of the body without them. What a
loop does not change is computed before it. A nest with no schedule becomes plain scalar loops.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from passlab.core import Graph, Instruction, Module, Rebuilder, Region, tensor
from passlab.core.buffers import steps
from passlab.core.combiners import COMBINERS
from passlab.core.index import Index
from passlab.core.op import OPS
from passlab.core.ops.loops import Guards, Lanes, is_lowered, lane_values, shape_of
from passlab.core.target import CACHE_LINE, Target, cpu_target
from passlab.passes.loops import accumulators
from passlab.passes.loops.analysis import Analysis, AxisSet, written_by
from passlab.passes.loops.builder import Builder, State, Tile
from passlab.passes.loops.frames import Frame, interior
from passlab.passes.loops.loop_nest import LoopNest

ROW_ALIGNMENT = 16  # elements; each lane's copy of a scratch buffer starts on a vector


def lower_loops(module: Module) -> Module:
    if "launch" not in module.body.ops:
        return module
    twins: dict[object, tuple[Region, Region]] = {}  # a model's layers repeat: each kind before lowering, and after
    is_alone = sum(each.op == "launch" for each in steps(module.body)) == 1
    with Rebuilder(module) as rebuilder:
        for node in rebuilder.nodes("launch"):
            (region,) = node.regions
            if not is_lowered(region) and region.ops - {"constant", "scratch"}:
                key = None if is_alone else region.structure()
                loops = _like(region, *twins[key], rebuilder) if key in twins else _lowered(region, rebuilder)
                twins.setdefault(key, (region, loops))
                lowered = rebuilder.append(node.instruction._replace(regions=(loops,)))
                sums = any(each.op in ("contract", "running") or each.attrs.get("combiners") for each in region.walk())
                rebuilder.replace(node, lowered, kind="reassociating" if sums else "exact")
    return rebuilder.finish()


def _like(region: Region, twin: Region, lowered_twin: Region, graph: Graph) -> Region:
    ids = dict(zip(twin.parameter_ids, region.parameter_ids, strict=True))
    moves = {old.location: new.location for old, new in zip(twin.walk(), region.walk(), strict=True)}
    return region.with_body([graph.copied(each, ids, moves) for each in lowered_twin.body])


def _lowered(region: Region, graph: Graph) -> Region:
    target = cpu_target()
    if "ranking" in region.ops:
        from passlab.passes.loops.ranking import expand_rankings

        region = expand_rankings(region, graph, target)
    lowering = Lowering(region, graph, target)
    lowering.statements(region.body, Frame(), tuple)
    body = lowering.b.blocks[0].body
    return region.with_body(body if any(each.has_effect for each in body) else ())


class Lowering:
    """Lowers statements. A statement may be lowered several times, for a tail or a border."""

    def __init__(self, region: Region, graph: Graph, target: Target) -> None:
        self.b, self.target, self.analysis = Builder(graph), target, Analysis(region)
        self.tiles = {each.results[0]: Tile(each.results[0], each.types[0].dtype) for each in region.parameters}
        # For each `running`: its accumulator, and what that carries before this point and after it.
        self.carries: dict[int, tuple[accumulators.Prefix, State, State]] = {}
        self.copies: dict[int, tuple[int, Index]] = {}  # of scratch in lanes: an element is at `at * step + start`
        self.nests: list[tuple[int, set[int]]] = []  # the open ones: the depth before each, and what it writes
        self.index_dtypes: dict[int, accumulators.DType] = {}

    def statements(self, body: Sequence[Instruction], frame: Frame, then: Callable[[], State]) -> State:
        """Lower the statements, and give what `then` makes of their values."""
        for position, statement in enumerate(body):
            self.b.location = statement.location
            op, results = statement.op, None
            if OPS[op].elementwise:
                lanes = frame.layout(self.analysis.varies[statement.results[0]])
                operands = [self.b.spread(self.tiles[id], lanes) for id in statement.args]
                self.tiles[statement.results[0]] = self.b.pure(
                    op, operands, statement.types[0].dtype, lanes, statement.attrs
                )
                continue
            if guards := self._interior(body, position, frame):
                inside, border = frame.knowing(frame.facts.given(guards)), frame._replace(at_border=True)
                return self._either(guards, body[position:], inside, border, then)
            if op in ("stage", "contract"):
                self.nests.append((self.b.depth, written_by(statement)))
                results = LoopNest(self, statement, frame).lower()
                self.nests.pop()
            elif tile := getattr(self, f"lower_{op}")(statement, frame):
                results = [tile]
            self.tiles.update(zip(statement.results, results or (), strict=True))
        return then()

    def _interior(self, body: Sequence[Instruction], position: int, frame: Frame) -> Guards:
        if frame.at_border or not frame.lanes or not self.analysis.has_guards:
            return ()
        worthwhile = interior(body[position : position + 1], frame, self.analysis, costly=True)
        return worthwhile and interior(body[position:], frame, self.analysis, costly=False)

    def _either(
        self, guards: Guards, rest: Sequence[Instruction], inside: Frame, border: Frame, then: Callable[[], State]
    ) -> State:
        inside = inside._replace(at_border=any(not inside.facts.prove(*guard) for guard in guards))
        return self.b.branch(
            guards, (), lambda: self.statements(rest, inside, then), lambda: self.statements(rest, border, then)
        )

    def lower_constant(self, statement: Instruction, frame: Frame) -> Tile:
        literal = statement.attrs["value"]
        return self.b.constant(literal.array.reshape(()), literal.type.dtype)

    def lower_index(self, statement: Instruction, frame: Frame) -> Tile:
        lanes, dtype = self._lanes(statement, frame), self.index_dtypes.get(statement.results[0], accumulators.INT64)
        return self.b.indices(frame.placed(statement.attrs["at"]), lanes, dtype, self._dynamic(statement.args, lanes))

    def lower_inside(self, statement: Instruction, frame: Frame) -> Tile:
        lanes = self._lanes(statement, frame)
        return self.b.mask(frame.guards(statement.attrs["guards"]), lanes, self._dynamic(statement.args, lanes))

    def lower_check(self, statement: Instruction, frame: Frame) -> None:
        b, ok = self.b, self.tiles[statement.args[0]]
        ok = b.spread(ok, self._lanes(statement, frame))
        if live := frame.live(self.analysis.touched(statement)):
            ok = b.apply("logical_or", b.apply("logical_not", b.mask(live, ok.lanes)), ok)
        b.add("check", [b.reduce(ok, COMBINERS["logical_and"], ())], (), {})

    def lower_prefetch(self, statement: Instruction, frame: Frame) -> None:
        """One hint for each cache line that a tile covers."""
        buffer, lanes = self.tiles[statement.args[0]], self._lanes(statement, frame)
        at, line = frame.placed(statement.attrs["at"]), CACHE_LINE // buffer.dtype.itemsize
        first = at.substitute({name: Index() for name, _ in lanes})
        if (at - first).variables <= dict(lanes).keys():
            for lines in sorted(set(np.ravel((at - first).evaluate(lane_values(lanes)) // line).tolist())):
                self.b.add("prefetch", [buffer], (), {"at": first + lines * line})

    def lower_running(self, statement: Instruction, frame: Frame) -> Tile:
        (id,), attrs, term = statement.results, statement.attrs, self.tiles[statement.args[0]]
        accumulator, carried, _ = self.carries[id]
        prefix, following = accumulator.advance(carried, term, attrs["axis"] in frame.lanes)
        self.carries[id] = accumulator, carried, following
        return prefix

    def lower_when(self, when: Instruction, frame: Frame) -> None:
        self.b.branch(
            (), [self.tiles[when.args[0]]], lambda: self.statements(when.regions[0].body, frame, tuple), tuple
        )

    def lower_scratch(self, statement: Instruction, frame: Frame) -> Tile:
        """Each lane has a copy. They interleave, unless an inner stage runs its vectors along each."""
        (id,), (type,), lanes = statement.results, statement.types, frame.layout(frame.lanes)
        lane, count = Index(), 1
        for name, size in lanes:
            lane, count = lane * size + Index.of(name if size > 1 else 0), count * size
        row = -(-type.size // ROW_ALIGNMENT) * ROW_ALIGNMENT if count > 1 else type.size
        self.copies[id] = (1, lane * row) if id in self.analysis.walked_by_vectors else (count, lane)
        (new,) = self.b.add("scratch", (), [tensor(type.dtype, (row * count,))], {})
        return Tile(new, type.dtype, (), self.b.depth)

    def lower_load(self, load: Instruction, frame: Frame) -> Tile:
        """It leaves the loops of those nests that do not write to its buffer."""
        unchanged_since = next((depth for depth, written in self.nests if load.args[0] not in written), self.b.depth)
        return self._read(load, load.args[1:], frame, unchanged_since)

    def _read(self, access: Instruction, dynamic: Sequence[int], frame: Frame, floor: int) -> Tile:
        b, buffer, lanes = self.b, self.tiles[access.args[0]], self._lanes(access, frame)
        at, guards, order = self._place(access, dynamic, frame)
        operands = [buffer, *self._dynamic(dynamic, lanes)]
        depth = b.outermost(operands, [at, *(index for index, _ in guards)], floor)
        attrs = {"at": at, "guards": guards, "lanes": order}
        (id,) = b.add("read", operands, [tensor(buffer.dtype, shape_of(order))], attrs, depth=depth)
        return b.transpose(Tile(id, buffer.dtype, order, depth), lanes)

    def lower_store(self, store: Instruction, frame: Frame) -> None:
        """One test of its guards serves both the read and the write of a scattered update."""
        dynamic = store.args[2:]
        if store.attrs["combiner"] and dynamic and store.attrs["guards"] and not self._lanes(store, frame):
            operands = self._dynamic(dynamic, ())
            holds = [self.b.mask(frame.guards((guard,)), (), operands) for guard in store.attrs["guards"]]
            self.b.branch((), holds, lambda: self._write(store, frame), tuple)
        else:
            self._write(store, frame)

    def _write(self, store: Instruction, frame: Frame) -> State:
        b, (buffer, value, *dynamic), lanes = self.b, store.args, self._lanes(store, frame)
        tile = b.spread(self.tiles[value], lanes)
        if combiner := store.attrs["combiner"]:
            tile = accumulators.merged(b, combiner, self._read(store, dynamic, frame, b.depth), tile)
        at, guards, order = self._place(store, dynamic, frame)
        operands = [self.tiles[buffer], b.transpose(tile, order), *self._dynamic(dynamic, lanes)]
        b.add("write", operands, (), {"at": at, "guards": guards, "lanes": order})
        return ()

    def _lanes(self, statement: Instruction, frame: Frame) -> Lanes:
        return frame.layout(self.analysis.touched(statement))

    def _dynamic(self, ids: Sequence[int], lanes: Lanes) -> list[Tile]:
        return [self.b.spread(tile, lanes) if tile.lanes else tile for tile in map(self.tiles.__getitem__, ids)]

    def _place(self, access: Instruction, dynamic: Sequence[int], frame: Frame) -> tuple[Index, Guards, Lanes]:
        """The address, the guards, and the lanes in the order that suits memory."""
        axes: AxisSet = self.analysis.touched(access)
        at, lanes = frame.placed(access.attrs["at"]), frame.layout(axes)
        if access.args[0] in self.copies:
            step, start = self.copies[access.args[0]]
            at = at * step + start
        guards = (*frame.guards(self.analysis.guards(access)), *frame.live(axes))
        if len(lanes) > 1 and not dynamic and abs(at.stride(lanes[-1][0]) or 0) >= lanes[-1][1] > 1:
            # A square that is contiguous the other way is read or written that way, and transposed in registers.
            for axis, (name, size) in enumerate(lanes[:-1]):
                if at.stride(name) == 1 and size == lanes[-1][1]:
                    return at, guards, (*lanes[:axis], lanes[-1], *lanes[axis + 1 : -1], lanes[axis])
        return at, guards, lanes
