"""Give each block a tile of a matmul or a convolution, whose factors it stages in shared memory.

    stage(i, j) { y[i, j] = sum(k) a[i, k] * b[k, j] }   ->   spread=(height=128, width=64, depth=16)

A block loads `height` by `depth` elements of one factor and `depth` by `width` of the other, waits at a barrier, and
multiplies them. Each of its 16 by 16 threads keeps a part of the tile in registers, so an element is read from global
memory once for many products. A convolution's windows and padding are just the indices of those loads.
"""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping

from passlab.core import Instruction, Module
from passlab.core.combiners import COMBINERS
from passlab.core.index import Index
from passlab.core.ops.threads import VECTOR_BYTES
from passlab.passes.cuda.memory import Address
from passlab.passes.cuda.nest_code import in_blocks
from passlab.passes.cuda.spread import Spread, power_of_two, schedule_grids
from passlab.passes.cuda.thread_code import BLOCK, THREAD, Point, ThreadCode
from passlab.passes.dense.products import Product, product_in
from passlab.passes.dense.writer import Code
from passlab.passes.kernel.nests import accesses
from passlab.passes.loops.accumulators import ProductSum
from passlab.passes.loops.analysis import Analysis
from passlab.passes.loops.builder import State, Tile
from passlab.passes.loops.loop_nest import PRODUCT_CHAIN

SIDE, DEPTH = 16, 16  # a block is a square of threads
HEIGHTS, WIDTHS = (16, 32, 64, 128), (16, 32, 64)
LEAST_SIDE, LEAST_DEPTH = 4, 8
ENOUGH_TILES = 128


def stage_products(module: Module) -> Module:
    def schedule(stage: Instruction, analysis: Analysis) -> tuple[Instruction, str] | str | None:
        if "contract" not in stage.regions[0].ops or stage.attrs["spread"]:
            return None
        tile = product_tile(stage)
        return (
            tile
            if isinstance(tile, str)
            else (tile.on(stage), f"{product_of(stage)} in tiles of {tile.height}x{tile.width}")
        )

    return schedule_grids(module, schedule)


def product_of(stage: Instruction) -> Product | str:
    """Threads need no run of columns in memory, so every axis that only the right factor uses is one of its columns."""
    product = product_in(stage)
    if isinstance(product, str):
        return product
    sizes, left = dict(stage.attrs["axes"]), product.left.variables
    columns = {name: size for name, size in sizes.items() if name not in left and name not in product.rows}
    batch = {name: size for name, size in sizes.items() if name not in columns and name not in product.rows}
    return dataclasses.replace(product, batch=batch, columns=columns)


def product_tile(stage: Instruction) -> Spread | str:
    """The largest tile that still gives enough blocks, or why there is none."""
    product = product_of(stage)
    if isinstance(product, str):
        return product
    if min(product.m, product.n) < LEAST_SIDE or product.k < LEAST_DEPTH:
        return f"in {product}, the factors' elements are hardly used again"
    tallest = HEIGHTS[-1 if product.dtype.itemsize <= 4 else -2]  # a thread's sums must fit in its registers
    height = min(max(power_of_two(product.m), SIDE), tallest)
    width = min(max(power_of_two(product.n), SIDE), WIDTHS[-1])
    while height > 2 * SIDE and _tiles(product, height, width) < ENOUGH_TILES:
        height //= 2
    return Spread(SIDE * SIDE, height=height, width=width, depth=DEPTH)


def _tiles(product: Product, height: int, width: int) -> int:
    return product.batches * -(-product.m // height) * -(-product.n // width)


def lower_product(code: ThreadCode, stage: Instruction, spread: Spread) -> bool:
    """False, with nothing written, if the schedule does not fit the stage."""
    product, b, memory = product_of(stage), code.b, code.memory
    if isinstance(product, str) or spread.height not in HEIGHTS or spread.width not in WIDTHS or spread.depth != DEPTH:
        return False
    down, across = -(-product.m // spread.height), -(-product.n // spread.width)
    code.begin(_tiles(product, spread.height, spread.width), SIDE * SIDE)
    (batch,) = code.moved(Point(), product.batch, BLOCK // (down * across))
    left = _Factor(code, product, product.left, product.rows, BLOCK // across % down, spread.height)
    right = _Factor(code, product, product.right, product.columns, BLOCK % across, spread.width)
    rows, columns = left.taken(THREAD // SIDE), right.taken(THREAD % SIDE)
    total = ProductSum(b, COMBINERS["add"], product.dtype, (), True)

    def multiply(sums: State) -> State:
        pairs = [(x, y) for x in left.read(rows) for y in right.read(columns)]
        return [total.step([each], pair)[0] for each, pair in zip(sums, pairs, strict=True)]

    def turn(number: Index, sums: State) -> State:
        for factor, fetched in [(each, each.fetch(batch, number)) for each in (left, right)]:
            memory.store(factor.shared, *fetched)
        memory.barrier()
        code.ranges["inner_step"] = DEPTH
        sums = b.loop("inner_step", DEPTH, sums, multiply)
        memory.barrier()
        return sums

    def merge(sums: State, later: State) -> State:
        return [total.merge([one], [other])[0] for one, other in zip(sums, later, strict=True)]

    start = [*total.start()] * (len(rows) * len(columns))
    sums = in_blocks(code, "inner", -(-product.k // DEPTH), PRODUCT_CHAIN // DEPTH, start, merge, turn)
    points = [point for row in left.points(batch, rows) for point in right.points(row, columns)]
    for point, value in zip(points, sums, strict=True):
        point.values[product.total] = value
    code.statements(product.epilogue.statements, points, None)
    return True


class _Factor:
    """One factor's tile in shared memory: a row of `length` elements for each step of the inner axis."""

    def __init__(
        self, code: ThreadCode, product: Product, factor: Code, own: Mapping[str, int], tile: Index, length: int
    ) -> None:
        self.code, self.factor, self.own, self.inner, self.length = code, factor, own, product.inner, length
        self.first, self.pitch = tile * length, length + 4  # the padding spreads a column over the memory's banks
        self.lanes = min(length // SIDE, VECTOR_BYTES // product.dtype.itemsize)
        self.shared = code.memory.shared(product.dtype, DEPTH * self.pitch)

    def taken(self, thread: Index) -> list[Index]:
        """The places in a row that a thread multiplies: vectors that lie beside those of its neighbours."""
        starts = range(0, self.length, SIDE * self.lanes)
        return [thread * self.lanes + start + lane for start in starts for lane in range(self.lanes)]

    def read(self, places: list[Index]) -> list[Tile]:
        return self.code.memory.load(
            self.shared, [Address(Index.of("inner_step") * self.pitch + each) for each in places]
        )

    def points(self, outer: Point, places: list[Index]) -> list[Point]:
        return _runs(self.code, outer, self.own, [self.first + each for each in places], self.lanes)

    def fetch(self, batch: Point, turn: Index) -> tuple[list[Address], list[Tile]]:
        """This thread's share of the tile, and where it goes. Neighbouring threads lie along the factor's memory."""
        code, lanes, places, points = self.code, self.lanes, [], []
        along_inner = self._jump(self.inner) < self._jump(self.own)
        for first in range(0, DEPTH * self.length, SIDE * SIDE * lanes):
            run = [THREAD * lanes + first + lane for lane in range(lanes)]
            minor = DEPTH if along_inner else self.length
            slow, fast = run[0].divided(minor, code.ranges), [each.modulo(minor, code.ranges) for each in run]
            if along_inner:
                (row,) = code.moved(batch, self.own, self.first + slow)
                points += _runs(code, row, self.inner, [turn * DEPTH + each for each in fast], lanes)
                places += [each * self.pitch + slow for each in fast]
            else:
                (step,) = code.moved(batch, self.inner, turn * DEPTH + slow)
                points += self.points(step, fast)
                places += [slow * self.pitch + each for each in fast]
        code.statements(self.factor.statements, points, None)
        return list(map(Address, places)), [self._value(point) for point in points]

    def _value(self, point: Point) -> Tile:
        """Past the end of the inner axis it is 0, whatever the factor's formula makes of that."""
        b, value = self.code.b, point.values[self.factor.output or 0]
        guards = tuple(guard for axes, guard in point.live if axes == self.inner.keys())
        if not guards or (self.factor.only_load and not self.factor.variables.isdisjoint(self.inner)):
            return value
        return b.apply("where", b.mask(guards, ()), value, b.constant(0, value.dtype))

    def _jump(self, sizes: Mapping[str, int]) -> float:
        last = next(reversed(list(sizes)), "")
        return min((abs(each.at.stride(last) or math.inf) for each in accesses(self.factor.statements, {})), default=0)


def _runs(code: ThreadCode, outer: Point, sizes: Mapping[str, int], positions: list[Index], lanes: int) -> list[Point]:
    """The points at positions that come in aligned runs. A run has one guard, if the axes cannot end inside it."""
    lanes = math.gcd(lanes, math.prod(sizes.values()))
    vectors = (each.divided(lanes, code.ranges) for each in positions[::lanes])
    return [point for vector in vectors for point in code.moved(outer, sizes, vector, lanes)]
