"""The loops of one stage or contraction: tasks, blocks of a long sum, whole tiles, and the tail."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from passlab.core import Instruction, UnsupportedError
from passlab.core.combiners import COMBINERS
from passlab.core.index import Index
from passlab.core.ops.loops import MAX_TILE, Lanes
from passlab.core.ops.points import grouped
from passlab.passes.loops.accumulators import (
    FLOAT64,
    Accumulator,
    BestPosition,
    CompensatedPrefix,
    Prefix,
    ProductSum,
    is_float_sum,
    position_dtype,
    running_dtype,
)
from passlab.passes.loops.analysis import is_free_scan, may_repeat, vector_width, work
from passlab.passes.loops.builder import State, Tile
from passlab.passes.loops.frames import Frame

if TYPE_CHECKING:
    from passlab.passes.loops.lower_loops import Lowering

# How many terms one lane adds up in a row. Blocks of blocks bound the error of any length.
SUM_CHAIN, PRODUCT_CHAIN = 32, 256
MAX_UNROLLED = 64  # copies of a body
RUN = 16  # copies in each turn of a loop that is too long to be written out
MAX_OVERLAP = 1 / 24  # of an axis
TASK_WORK, MIN_TASKS, MAX_TASKS = 12_000, 8, 512
TASK = "_task"

Step = Callable[[Index, Frame, State], State]  # lowers the body of a loop, given its variable


class Axis(NamedTuple):
    name: str
    size: int
    step: int  # points in a whole tile

    @property
    def whole(self) -> int:
        return self.size // self.step

    @property
    def tiles(self) -> int:
        return -(-self.size // self.step)


class Share(NamedTuple):
    """A task takes the `number`-th run of `tiles` tiles along an axis."""

    number: Index
    tiles: int


class LoopNest:
    def __init__(self, lowering: Lowering, nest: Instruction, frame: Frame) -> None:
        self.lowering, self.b, self.analysis = lowering, lowering.b, lowering.analysis
        self.nest, (self.region,), self.outer = nest, nest.regions, frame
        self.runnings = [each for each in self.region.body if each.op == "running"]
        self.ranges = self.analysis.ranges[id(nest)]
        self.width = vector_width(nest, lowering.target) if nest.attrs["tile"] else 1
        self.tile = self._usable_tile()
        self.axes = [Axis(name, size, self.tile.get(name, 1)) for name, size in self._loop_order()]
        self.unrolled = nest.attrs["unroll"] and math.prod(axis.tiles for axis in self.axes) <= MAX_UNROLLED
        self.shares: dict[str, Share] = {}
        self.accumulators = list(self._accumulators())
        self.blocks = self._blocks()

    def _usable_tile(self) -> dict[str, int]:
        """A schedule changes no value, so a tile that would is left out."""
        sizes, tile = dict(self.nest.attrs["axes"]), dict(self.nest.attrs["tile"])
        tile = {name: min(points, sizes.get(name, 1)) for name, points in tile.items()}
        tile = {name: points for name, points in tile.items() if points > 1}
        around = math.prod(size for lanes in self.outer.lanes.values() for _, size in lanes)
        if not tile or 2 * around * math.prod(tile.values()) > MAX_TILE:
            return {}
        if self.nest.attrs.get("ordered"):
            return {
                name: min(self.width, 1 << points.bit_length() - 1)
                for name, points in tile.items()
                if is_free_scan(self.nest)
            }
        return {name: points for name, points in tile.items() if self.analysis.may_tile(self.nest, name)}

    def _loop_order(self) -> list[tuple[str, int]]:
        along = {each.attrs["axis"] for each in self.runnings}
        if len(along) > 1:
            raise UnsupportedError(f"the stage at {self.nest.location} has prefixes along more than one axis")
        return sorted(self.nest.attrs["axes"], key=lambda axis: axis[0] in along)

    def _lanes(self, name: str, points: int) -> Lanes:
        if name not in self.tile:
            return ()
        if name != next(reversed(self.tile)):
            return ((f"{name}_1", points),)
        width = min(self.width, 1 << (points - 1).bit_length())
        vector = (f"{name}_0", width)
        return ((f"{name}_1", -(-points // width)), vector) if points > width else (vector,)

    def _is_square(self) -> bool:
        """A square may be transposed in registers, so it stays one in the tails."""
        return len(self.tile) == 2 and set(self.tile.values()) == {self._lanes(*[*self.tile.items()][-1])[-1][1]}

    def _whole_tile(self) -> Frame:
        frame = self.outer
        for name, points in self.tile.items():
            frame = frame.at(name, Index(), self._lanes(name, points), points)
        return frame

    def _accumulators(self) -> Iterator[Accumulator]:
        """One for each combiner, and then one for each `running`."""
        frame = self._whole_tile()

        def lanes(ids: tuple[int, ...]) -> Lanes:
            return frame.layout(self.analysis.axes_of(ids).union(self.tile))

        outputs, types = self.region.outputs, self.analysis.types
        if self.nest.op == "contract":
            yield ProductSum(
                self.b,
                COMBINERS["add"],
                types[outputs[0]].dtype,
                lanes(outputs),
                self.lowering.target.has_fma,
                self.nest.attrs["parts"],
            )
        for combiner, ids in grouped(self.nest.attrs.get("combiners", ()), outputs):
            details = self.b, combiner, types[ids[0]].dtype, lanes(outputs)
            yield Accumulator(*details) if combiner.arity == 1 else BestPosition(*details, self._first_position(ids[1]))
        for each in self.runnings:
            combiner, dtype = each.attrs["combiner"], each.types[0].dtype
            drifts = combiner == "add" and dtype == FLOAT64 and self.axes[-1].tiles > SUM_CHAIN
            kind = CompensatedPrefix if drifts else Prefix
            yield kind(self.b, combiner, running_dtype(combiner, dtype), lanes(each.results))

    def _first_position(self, id: int) -> Tile | None:
        source, axes = self.analysis.definitions[id], tuple(self._loop_order())
        uses = Counter(self.region.all_uses())[id]
        if source.op != "index" or uses > 1 or source not in self.region.body or any(size == 0 for _, size in axes):
            return None
        dtype = position_dtype(source.attrs["at"], axes, {**self.ranges, **dict(axes)})
        if dtype is None:
            return None
        self.lowering.index_dtypes[id] = dtype
        first = source.attrs["at"].substitute({name: Index() for name, _ in axes})
        return self.b.indices(self.outer.placed(first), self.outer.layout(first.variables), dtype)

    def _blocks(self) -> dict[str, list[int]]:
        """For each axis, the lengths of the nested blocks that each start their sum afresh, outermost first."""
        blocks: dict[str, list[int]] = {axis.name: [] for axis in self.axes}
        if self.runnings or not any(is_float_sum(each.combiner, each.dtype) for each in self.accumulators):
            return blocks
        is_wide = all(each.dtype.itemsize > 4 for each in self.accumulators)
        limit, chain = PRODUCT_CHAIN * (1 + 15 * is_wide) if self.nest.op == "contract" else SUM_CHAIN, 1
        for axis in reversed(self.axes if not self.unrolled else ()):
            trips = axis.whole
            while chain * trips > limit + limit // 4:
                count = -(-trips // max(1, limit // chain))
                blocks[axis.name].insert(0, -(-trips // count))
                trips, limit, chain = -(-trips // blocks[axis.name][0]), SUM_CHAIN, 1
            chain *= max(trips, 1)
        return blocks

    def _start(self, afresh: bool = False) -> State:
        return [tile for each in self.accumulators for tile in each.start(afresh)]

    def _merge(self, totals: State, later: State) -> State:
        return [total for each, *parts in self._each(totals, later) for total in each.merge(*parts)]

    def _each(self, *states: State) -> Iterator[tuple[Any, ...]]:
        """Each accumulator with its part of each state."""
        remaining = [iter(state) for state in states]
        for each in self.accumulators:
            yield each, *(list(itertools.islice(tiles, each.size)) for tiles in remaining)

    def lower(self) -> State:
        """The nest's results."""
        state = self._start()
        has_points = all(axis.size for axis in self.axes)
        if has_points and (tasks := self._share_out()) > 1:
            frame = self.outer.knowing(self.outer.facts.over([(TASK, tasks)]))
            self.b.parallel(TASK, tasks, lambda: self._over(0, frame, state))
        elif has_points:
            state = self._over(0, self.outer, state)
        self.b.location = self.nest.location
        kept = self.outer.layout(self.analysis.axes_of(self.nest.results))
        finished = list(self._each(state))[: len(self.accumulators) - len(self.runnings)]
        return [tile for each, totals in finished for tile in each.finish(totals, kept)]

    def _share_out(self) -> int:
        """Cut the leading axes into tasks, and count those. No result depends on the cuts."""
        if not self.nest.attrs["parallel"] or self.accumulators or self.b.in_task or self.outer.lanes:
            return 1
        wanted = min(max(int(work(self.nest, self.lowering.target)) // TASK_WORK, MIN_TASKS), MAX_TASKS)
        cuts = []
        for axis in self.axes:
            if wanted > 1 and axis.tiles > 1 and self.analysis.may_spread(self.nest, axis.name):
                tiles = -(-axis.tiles // wanted)
                cuts.append((axis.name, -(-axis.tiles // tiles), tiles))
                wanted = 1 if tiles > 1 else wanted // axis.tiles + (wanted % axis.tiles > 0 and axis.tiles < MIN_TASKS)
        tasks = later = math.prod(count for _, count, _ in cuts)
        for name, count, tiles in cuts:
            later //= count
            self.shares[name] = Share(Index.of(TASK).divided(later, {TASK: tasks}).modulo(count, {TASK: tasks}), tiles)
        return tasks

    def _over(self, level: int, frame: Frame, state: State) -> State:
        """The loops from this one inwards."""
        if level == len(self.axes):
            return self._body(frame.ordered_as(self.tile) if len(self.tile) > 1 else frame, state)
        axis = self.axes[level]
        share, rest = self.shares.get(axis.name), axis.size % axis.step
        bounds = {"start": share.number * share.tiles, "count": share.tiles} if share else {}

        def from_point(first: Index, frame: Frame, state: State, points: int = axis.step) -> State:
            # Accumulators keep their shape in the tail, where the lanes that have no point leave them alone.
            lanes = self._lanes(axis.name, axis.step if self.accumulators or self._is_square() else points)
            return self._over(level + 1, frame.at(axis.name, first, lanes, points), state)

        def tile(number: Index, frame: Frame, state: State) -> State:
            return from_point(number * axis.step, frame, state)

        def tile_inside(number: Index, frame: Frame, state: State) -> State:
            name, stop = f"{axis.name}_first", axis.size - axis.step + 1
            return self._loop(name, stop, frame, state, from_point, start=number * axis.step, count=1, clamp=True)

        def tail() -> State:
            return from_point(Index.of(axis.size - rest), frame, state, rest)

        if rest and self._overlaps(axis):
            return self._loop(axis.name, axis.tiles, frame, state, tile_inside, **bounds)
        if not share and (self.unrolled or axis.whole == 1):
            for number in range(axis.whole):
                if self.nest.op == "stage" and level + 1 < len(self.axes) and not self.runnings:
                    # Each row of a window is combined by itself, so that the windows that share a row share that work.
                    state = self._merge(state, tile(Index.of(number), frame, self._start(afresh=True)))
                else:
                    state = tile(Index.of(number), frame, state)
        elif self._is_partly_unrolled(axis):
            state = self._in_runs(axis, frame, state, tile)
        else:
            state = self._in_blocks(axis, self.blocks[axis.name], frame, state, tile, **bounds)
        if rest and share:
            return self.b.branch(((share.number - axis.whole // share.tiles, 1),), (), tail, tuple)
        return tail() if rest else state

    def _overlaps(self, axis: Axis) -> bool:
        """Whether the last tile steps back to end with the axis, which saves a second copy of the code."""
        repeated = axis.tiles * axis.step - axis.size
        is_cheap = repeated <= axis.size * (1 if self._is_square() else MAX_OVERLAP)
        return is_cheap and not self.accumulators and not self.unrolled and may_repeat(self.nest)

    def _is_partly_unrolled(self, axis: Axis) -> bool:
        is_plain = axis.name not in self.shares and not self.blocks[axis.name]
        return self.nest.attrs["unroll"] and axis is self.axes[-1] and axis.whole > MAX_UNROLLED and is_plain

    def _in_runs(self, axis: Axis, frame: Frame, state: State, tile: Step) -> State:
        def run(number: Index, frame: Frame, state: State) -> State:
            for offset in range(RUN):
                state = tile(number * RUN + offset, frame, state)
            return state

        count, rest = divmod(axis.whole, RUN)
        state = self._loop(axis.name, count, frame, state, run)
        return self._loop(axis.name, axis.whole, frame, state, tile, start=Index.of(count * RUN)) if rest else state

    def _in_blocks(self, axis: Axis, blocks: list[int], frame: Frame, state: State, tile: Step, **bounds: Any) -> State:
        if not blocks:
            return self._loop(axis.name, axis.whole, frame, state, tile, **bounds)

        def block(number: Index, frame: Frame, totals: State) -> State:
            inner = {"start": number * blocks[0], "count": blocks[0]}
            return self._merge(totals, self._in_blocks(axis, blocks[1:], frame, self._start(), tile, **inner))

        stop = -(-axis.whole // math.prod(blocks))
        return self._loop(f"{axis.name}_block{len(blocks)}", stop, frame, state, block, **bounds)

    def _loop(self, name: str, stop: int, frame: Frame, state: State, step: Step, **bounds: Any) -> State:
        inner = frame.knowing(frame.facts.over([(name, stop)]))
        return self.b.loop(name, stop, state, lambda carried: step(Index.of(name), inner, carried), **bounds)

    def _body(self, frame: Frame, state: State) -> State:
        b, lowering, parts = self.b, self.lowering, list(self._each(state))
        reductions = parts[: len(parts) - len(self.runnings)]
        for running, (accumulator, carried) in zip(self.runnings, parts[len(reductions) :], strict=True):
            if len(self.axes) > 1:
                is_first = b.mask(frame.guards(((Index.of(running.attrs["axis"]), 1),)), ())
                carried = [b.apply("where", is_first, *pair) for pair in zip(accumulator.start(), carried, strict=True)]
            lowering.carries[running.results[0]] = accumulator, carried, carried

        def accumulate() -> State:
            b.location, live, following = self.nest.location, frame.live(self.tile), list[Tile]()
            terms = [lowering.tiles[id] for id in self.region.outputs]
            for each, totals in reductions:
                count = 2 if self.nest.op == "contract" else each.combiner.arity
                updated, terms = each.step(totals, terms[:count]), terms[count:]
                for new, old in zip(updated, totals, strict=True):
                    following.append(b.apply("where", b.mask(live, each.lanes), new, old) if live else new)
            return [*following, *(tile for each in self.runnings for tile in lowering.carries[each.results[0]][2])]

        return lowering.statements(self.region.body, frame, accumulate)
