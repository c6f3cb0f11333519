"""Give each block a tile of a matmul or a convolution, whose factors it stages in shared memory.

    stage(i, j) { y[i, j] = sum(k) a[i, k] * b[k, j] }   ->   spread=(threads=128, height=128, width=64, depth=16)

In each turn, a block multiplies `height` by `depth` elements of one factor with `depth` by `width` of the other, while
those of the next turn are on their way. Each thread keeps a part of the tile in registers, so an element is read from
global memory once for many products. A convolution's windows and padding are just the indices of those loads.

Factors of float16 or bfloat16 go to the tensor cores, which sum in float32, unless `tensor_cores=False`.
"""

from __future__ import annotations

import dataclasses
import itertools

from passlab.core import Instruction, Module
from passlab.core.index import Index
from passlab.core.lockstep import WARP
from passlab.core.ops.threads import MAX_SHARED_BYTES
from passlab.passes.cuda.multipliers import Multiplier, TensorCores, ThreadTiles
from passlab.passes.cuda.nest_code import in_blocks
from passlab.passes.cuda.spread import MULTIPROCESSORS, Spread, schedule_grids
from passlab.passes.cuda.thread_code import BLOCK, Point, ThreadCode
from passlab.passes.dense.products import Product, product_in
from passlab.passes.loops.analysis import Analysis
from passlab.passes.loops.builder import State
from passlab.passes.loops.loop_nest import PRODUCT_CHAIN

SIDES, THREADS = (128, 64, 32, 16), (256, 128, 64)
LEAST_SIDE, LEAST_DEPTH, NARROW = 4, 8, 32
SCHEDULERS, LEAST_WARPS = 4, 2  # of a multiprocessor; with fewer warps than this each, they wait
FETCH_COST, TURN_COST = 3, 60  # in instructions: to stage an element, and for the rest of a turn


def stage_products(module: Module, *, tensor_cores: bool = True) -> Module:
    def schedule(stage: Instruction, analysis: Analysis) -> tuple[Instruction, str] | str | None:
        if "contract" not in stage.regions[0].ops or stage.attrs["spread"]:
            return None
        tile = product_tile(stage, tensor_cores and not module.flush_denormals)
        if isinstance(tile, str):
            return tile
        return tile.on(stage), f"{product_of(stage)} in tiles of {tile.height}x{tile.width}"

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


def product_tile(stage: Instruction, tensor_cores: bool = True) -> Spread | str:
    """The tile that promises the least time, or why there is none."""
    product = product_of(stage)
    if isinstance(product, str):
        return product
    if min(product.m, product.n) < LEAST_SIDE or product.k < LEAST_DEPTH:
        return f"in {product}, the factors' elements are hardly used again"
    tensor = int(tensor_cores and TensorCores.factors(product) is not None)
    shapes = itertools.product(SIDES, SIDES, THREADS, (TensorCores if tensor else ThreadTiles).DEPTHS)
    tiles = (Spread(threads, height=h, width=w, depth=depth, tensor=tensor) for h, w, threads, depth in shapes)
    return min((each for each in tiles if _fits(product, each)), key=lambda tile: _time(product, tile))


def _multiplier(tile: Spread) -> type[Multiplier]:
    return TensorCores if tile.tensor else ThreadTiles


def _fits(product: Product, tile: Spread) -> bool:
    is_known = tile.height in SIDES and tile.width in SIDES and tile.threads in THREADS
    return is_known and tile.depth in _multiplier(tile).DEPTHS and _multiplier(tile).fits(product, tile)


def _tiles(product: Product, tile: Spread) -> int:
    return product.batches * -(-product.m // tile.height) * -(-product.n // tile.width)


def _time(product: Product, tile: Spread) -> float:
    """The instructions that the busiest scheduler issues for all its blocks."""
    fetched = (tile.height + tile.width) * tile.depth / tile.threads * product.dtype.itemsize / 4
    turn = _multiplier(tile).instructions(tile) + FETCH_COST * fetched / (4 if tile.tensor else 1) + TURN_COST
    warps = -(-_tiles(product, tile) // MULTIPROCESSORS) * tile.threads / WARP
    return -(-product.k // tile.depth) * turn * max(warps / SCHEDULERS, LEAST_WARPS)


def lower_product(code: ThreadCode, stage: Instruction, tile: Spread) -> bool:
    """False, with nothing written, if the schedule does not fit the stage."""
    product = product_of(stage)
    if isinstance(product, str) or not _fits(product, tile):
        return False
    down, across, turns = -(-product.m // tile.height), -(-product.n // tile.width), -(-product.k // tile.depth)
    code.begin(_tiles(product, tile), tile.threads)
    (batch,) = code.moved(Point(), product.batch, BLOCK // (down * across))
    multiplier = _multiplier(tile)(code, product, tile, BLOCK // across % down, BLOCK % across)
    factors = multiplier.left, multiplier.right
    # With room for two turns, the next one's elements can be put away while a slow warp still reads this one's.
    copies = 2 if turns > 1 and 2 * sum(each.nbytes for each in factors) <= MAX_SHARED_BYTES else 1
    for factor in factors:
        factor.allocate(copies)
    for factor, fetched in [(each, each.fetch(batch, Index())) for each in factors]:
        factor.put(fetched, Index())
    # ptxas puts loads off until they are nearly needed, but not past a barrier. That matters only to a short turn.
    loads_first = bool(tile.tensor) or min(tile.height, tile.width) <= NARROW
    if not loads_first:
        code.memory.barrier()

    def turn(number: Index, sums: State) -> State:
        following = [(each, each.fetch(batch, number + 1)) for each in factors if turns > 1]
        if loads_first:
            code.memory.barrier()
        sums = multiplier.multiply(number.modulo(copies, code.ranges), sums)
        if following and copies == 1:
            code.memory.barrier()
        for factor, fetched in following:
            factor.put(fetched, (number + 1).modulo(copies, code.ranges))
        if following and not loads_first:
            code.memory.barrier()
        return sums

    def merge(sums: State, later: State) -> State:
        return [code.b.apply("add", *pair) for pair in zip(sums, later, strict=True)]

    start = [code.b.constant(0, product.dtype)] * (tile.height * tile.width // tile.threads)
    sums = in_blocks(code, "inner", turns, PRODUCT_CHAIN // tile.depth, start, merge, turn)
    points = multiplier.points(batch)
    for point, value in zip(points, sums, strict=True):
        point.values[product.total] = value
    code.statements(product.epilogue.statements, points, None)
    return True
