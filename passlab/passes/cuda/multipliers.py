"""Two ways for a block to multiply what it has staged: each thread by itself, or each warp on a tensor core."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import ClassVar

import numpy as np

from passlab.core import tensor
from passlab.core.combiners import COMBINERS
from passlab.core.index import Index
from passlab.core.lockstep import WARP
from passlab.core.ops.threads import VECTOR_BYTES
from passlab.core.types import is_narrow_float
from passlab.passes.cuda.memory import Address
from passlab.passes.cuda.spread import Spread
from passlab.passes.cuda.staging import Factor, Staged
from passlab.passes.cuda.thread_code import THREAD, Point, ThreadCode
from passlab.passes.dense.products import Product
from passlab.passes.dense.writer import cone
from passlab.passes.loops.accumulators import ProductSum
from passlab.passes.loops.builder import State, Tile

SUM_BYTES = 256  # for one thread; they take twice that in registers, as each chain of products starts afresh
MOST_FETCHED_BYTES = 128  # that one thread has on their way
LANE, WARP_NUMBER = THREAD % WARP, THREAD // WARP
STEP = "inner_step"
WORD = np.dtype(np.uint32)


class Multiplier:
    """A block's warps form a grid over its tile, and each has `WARP_ROWS` by `WARP_COLUMNS` results at the least."""

    DEPTHS: ClassVar[tuple[int, ...]]
    MOST_AREA: ClassVar[int]
    WARP_ROWS: ClassVar[int]
    WARP_COLUMNS: ClassVar[int]

    def __init__(self, code: ThreadCode, product: Product, tile: Spread, down: Index, across: Index) -> None:
        """The block has the tile that is so many `down` and `across`."""
        self.code, self.tile, self.dtype = code, tile, product.dtype
        factors, warps = self.factors(product), self.warps(tile)
        assert factors and warps
        (left, right), (self.warps_down, self.warps_across) = factors, warps
        self.left = Staged(code, left, down, tile.height, tile.depth, bool(tile.tensor))
        self.right = Staged(code, right, across, tile.width, tile.depth, bool(tile.tensor))
        self.warp_row = WARP_NUMBER.divided(self.warps_across, code.ranges)
        self.warp_column = WARP_NUMBER.modulo(self.warps_across, code.ranges)

    @classmethod
    def warps(cls, tile: Spread) -> tuple[int, int] | None:
        """How many there are down and across: so that they read the least from shared memory."""
        count = tile.threads // WARP
        grids = ((down, count // down) for down in (1, 2, 4, 8) if down <= count)
        fitting = [(d, a) for d, a in grids if d * cls.WARP_ROWS <= tile.height and a * cls.WARP_COLUMNS <= tile.width]
        return min(fitting, key=lambda grid: sum(cls.steps(tile, *grid)), default=None)

    @classmethod
    def steps(cls, tile: Spread, down: int, across: int) -> tuple[int, int]:
        """How many times a warp's least rows and columns go into its share."""
        return tile.height // (down * cls.WARP_ROWS), tile.width // (across * cls.WARP_COLUMNS)

    @classmethod
    def fits(cls, product: Product, tile: Spread) -> bool:
        if not (factors := cls.factors(product)) or not cls.warps(tile) or tile.height * tile.width > cls.MOST_AREA:
            return False
        sums = tile.height * tile.width * max(product.dtype.itemsize, 4) // tile.threads
        fetched = (tile.height + tile.width) * tile.depth * factors[0].dtype.itemsize // tile.threads
        is_shared_out = min(tile.height, tile.width) * tile.depth >= tile.threads
        return sums <= SUM_BYTES and fetched <= MOST_FETCHED_BYTES and is_shared_out

    @staticmethod
    def factors(product: Product) -> tuple[Factor, Factor] | None:
        raise NotImplementedError

    @classmethod
    def instructions(cls, tile: Spread) -> float:
        """About how many simple instructions a warp's turn is worth."""
        raise NotImplementedError

    def multiply(self, copy: Index, sums: State) -> State:
        raise NotImplementedError

    def points(self, batch: Point) -> list[Point]:
        """Those of this thread's sums."""
        raise NotImplementedError

    def _in_steps(self, count: int, sums: State, step: Callable[[State], State]) -> State:
        """Written out, one step's loads overlap the last one's arithmetic. NVVM does that sooner than numba would."""

        def hinted(sums: State) -> State:
            self.code.b.add("unroll", (), (), {})
            return step(sums)

        self.code.ranges[STEP] = count
        return self.code.b.loop(STEP, count, sums, hinted)


class ThreadTiles(Multiplier):
    """For each step of the inner axis, a thread loads a few rows' and columns' elements and multiplies each pair."""

    DEPTHS, WARP_ROWS, WARP_COLUMNS = (16,), 4, 8
    MOST_AREA = 128 * 64  # two such blocks share a multiprocessor, and one works while the other is at a barrier

    @staticmethod
    def factors(product: Product) -> tuple[Factor, Factor]:
        return (
            Factor(product.left, product.dtype, product.rows, product.inner),
            Factor(product.right, product.dtype, product.columns, product.inner),
        )

    @classmethod
    def instructions(cls, tile: Spread) -> float:
        rows, columns = cls.steps(tile, *cls.warps(tile) or ())
        return tile.depth * max(rows * columns + (rows + columns) / 2, 2.5 * (rows + columns))

    def _taken(self) -> list[tuple[Staged, list[Index], int]]:
        """For each factor, this thread's places and how they come in runs.

        Shared memory serves 128-bit loads twice as fast where pairs of neighbouring threads ask for the same.
        """
        row = self.warp_row * self.WARP_ROWS + LANE // 16 * 2 + LANE % 2
        column = self.warp_column * self.WARP_COLUMNS + LANE // 2 % 8
        sides = self.warps_down * self.WARP_ROWS, self.warps_across * self.WARP_COLUMNS
        found = []
        for staged, thread, threads in zip((self.left, self.right), (row, column), sides, strict=True):
            lanes = min(staged.length // threads, VECTOR_BYTES // self.dtype.itemsize, 8)
            starts = range(0, staged.length, threads * lanes)
            found.append((staged, [thread * lanes + start + lane for start in starts for lane in range(lanes)], lanes))
        return found

    def multiply(self, copy: Index, sums: State) -> State:
        code, total = self.code, ProductSum(self.code.b, COMBINERS["add"], self.dtype, (), True)

        def read(staged: Staged, places: list[Index]) -> list[Tile]:
            addresses = [Address(copy * staged.size + staged.place(each, Index.of(STEP))) for each in places]
            return code.memory.load(staged.shared, addresses)

        def step(sums: State) -> State:
            pairs = itertools.product(*(read(staged, places) for staged, places, _ in self._taken()))
            return [total.step([each], pair)[0] for each, pair in zip(sums, pairs, strict=True)]

        return self._in_steps(self.tile.depth, sums, step)

    def points(self, batch: Point) -> list[Point]:
        (left, rows, row_lanes), (right, columns, lanes) = self._taken()
        return [point for row in left.points(batch, rows, row_lanes) for point in right.points(row, columns, lanes)]


class TensorCores(Multiplier):
    """A warp loads squares of 16 by 16 narrow floats, and each pair of squares takes two `mma`s."""

    DEPTHS, WARP_ROWS, WARP_COLUMNS = (64, 32), 16, 16
    MOST_AREA = 128 * 128

    @staticmethod
    def factors(product: Product) -> tuple[Factor, Factor] | None:
        """As they are before they are widened to float32, if both are of one narrow dtype."""
        found = []
        for wide in ThreadTiles.factors(product):
            made_by = {id: each for each in wide.code.statements for id in each.results}
            widening = made_by[wide.code.output or 0]
            if widening.op != "convert" or product.dtype != np.float32:
                return None
            (narrow,) = widening.args
            dtype = made_by[narrow].types[made_by[narrow].results.index(narrow)].dtype
            found.append(wide._replace(code=cone(wide.code.statements, narrow), dtype=dtype))
        left, right = found
        return (left, right) if left.dtype == right.dtype and is_narrow_float(left.dtype) else None

    @classmethod
    def instructions(cls, tile: Spread) -> float:
        rows, columns = cls.steps(tile, *cls.warps(tile) or ())
        return tile.depth / 16 * max(6 * rows * columns, 16 * (rows + columns))

    def _starts(self) -> tuple[list[Index], list[Index]]:
        """The first row, and the first column, of each of this warp's squares."""
        down, across = self.steps(self.tile, self.warps_down, self.warps_across)
        return (
            [(self.warp_row * down + each) * 16 for each in range(down)],
            [(self.warp_column * across + each) * 16 for each in range(across)],
        )

    def _square(self, staged: Staged, copy: Index, start: Index) -> list[Tile]:
        """Four words, of its quarters. They come in the order in which `mma` takes them, so none has to move."""
        own, step = (LANE // 8 % 2, LANE // 16) if staged is self.left else (LANE // 16, LANE // 8 % 2)
        own, step = start + own * 8, Index.of(STEP) * 16 + step * 8
        at = copy * staged.size + staged.place(own, step) + LANE % 8 * staged.pitch
        attrs = {"at": at.simplified(self.code.ranges), "transposed": not staged.rows_are_inner}
        b = self.code.b
        return [Tile(id, WORD, (), b.depth) for id in b.add("ld_matrices", [staged.shared], [tensor(WORD)] * 4, attrs)]

    def multiply(self, copy: Index, sums: State) -> State:
        b, (rows, columns), attrs = self.code.b, self._starts(), {"dtype": self.left.factor.dtype}

        def step(sums: State) -> State:
            lefts = [self._square(self.left, copy, each) for each in rows]
            rights = [self._square(self.right, copy, each) for each in columns]
            halves = [half for square in rights for half in (square[:2], square[2:])]
            ids: list[int] = []
            for left, right in itertools.product(lefts, halves):
                ids += b.add("mma", [*left, *right, *sums[len(ids) : len(ids) + 4]], [tensor(self.dtype)] * 4, attrs)
            return [Tile(id, self.dtype, (), b.depth) for id in ids]

        return self._in_steps(self.tile.depth // 16, sums, step)

    def points(self, batch: Point) -> list[Point]:
        rows, columns = self._starts()
        pairs = [start + half + LANE % 4 * 2 for start in columns for half in (0, 8)]
        return [
            point
            for start, pair, half in itertools.product(rows, pairs, (0, 8))
            for row in self.left.points(batch, [start + half + LANE // 4], 1)
            for point in self.right.points(row, [pair, pair + 1], 2)
        ]
