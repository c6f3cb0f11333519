"""The loops of the matmul template, from the register tile outwards."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from passlab.core import Value
from passlab.core.index import Index, linear
from passlab.core.target import Target

from . import packing
from .packing import Left, Right
from .products import Product
from .tiles import Tile, blocks, choose_tile, even_block
from .writer import Point, Writer

PARALLEL_WORK = 1 << 18  # multiply-adds; less is over before another thread can start
ENOUGH_TASKS = 8


class Plan(NamedTuple):
    """How a stage will be written, once the kernels that it needs first are there."""

    description: str
    write: Callable[[], None]


def register_tile(writer: Writer, tile: Tile, build: Callable[[Index, Index], None]) -> None:
    sizes = {"row": tile.rows, "lane": tile.columns}
    writer.loop(sizes, build, tile=sizes)


def epilogue(writer: Writer, product: Product, batch: Point, row: Index, column: Index, total: Value) -> None:
    point = {**batch, **writer.spread(row, product.rows), **writer.spread(column, product.columns)}
    writer.copy(product.epilogue, point, ((row, product.m), (column, product.n)), {product.total: total})


def multiply_tile(
    writer: Writer, product: Product, tile: Tile, left: Left, right: Right, batch: Point, rows: Index, panel: Index
) -> None:
    """One tile of the result. Rows past the end compute the first rows again, and store nothing."""

    def element(row: Index, lane: Index) -> None:
        row += rows * tile.rows
        point = {**batch, **writer.spread(row, product.rows, wrap=True)}
        total = writer.sum_of_products(
            product.inner,
            lambda k: (left({**point, **k}), right({**batch, **k}, panel, lane)),
            parts=product.parts,
        )
        epilogue(writer, product, batch, row, panel * tile.columns + lane, total)

    register_tile(writer, tile, element)


def is_parallel(product: Product) -> bool:
    return product.batches * product.m * product.n * product.k >= PARALLEL_WORK


def plan(writer: Writer, product: Product, target: Target) -> Plan:
    itemsize = product.dtype.itemsize
    tile = choose_tile(product.m, product.n, product.k, itemsize, target)
    row_tiles, panels = blocks(product.m, tile.rows), blocks(product.n, tile.columns)
    left = packing.left_factor(writer, product, product.batch, tile)
    right: Right
    # Constants are always packed, as that costs nothing at run time.
    may_stay = packing.column_stride(product) == 1 and not writer.is_constant(product.right)
    fits_l2 = 2 * product.k * product.n * itemsize <= target.l2_bytes
    if may_stay and (packing.is_compact(product, tile, target) or row_tiles <= 3):
        right, how = packing.in_place_right(writer, product, tile), "read in place"
    elif may_stay and product.batches * panels >= ENOUGH_TASKS and product.batches * panels % 2 == 0:
        return _panel_tasks(writer, product, tile, left, target)
    else:
        right, how = packing.packed_right(writer, product, tile, product.batch), "packed first"
    # A block of rows stays in the cache while the panels pass, unless the panels are the smaller and all fit.
    panels_stay = fits_l2 and (product.n < product.m or panels == 1)
    block = 1 if panels_stay else even_block(row_tiles, _row_tiles_in_cache(product, tile, target))

    def task(point: dict[str, Index]) -> None:
        first, rows, panel = point.pop("block") * block, point.pop("rows"), point.pop("panel")

        def prefetching(at: Point, panel: Index, lane: Index) -> Value:
            assert isinstance(right, packing.Panels)
            step = rows * product.k + linear([at[name] for name in product.inner], [*product.inner.values()], {})
            start, buffer = right.address(point, panel, Index()), writer.buffers[right.buffer]
            packing.prefetch_next(buffer, start, product.k * tile.columns, step, block * product.k)
            return right(at, panel, lane)

        # Weights come from main memory, and without a hint only while their panel's first tile waits for them.
        is_cold = block > 1 and writer.is_constant(product.right)
        multiply_tile(writer, product, tile, left, prefetching if is_cold else right, point, first + rows, panel)

    sizes = {**product.batch, "block": blocks(row_tiles, block), "panel": panels, "rows": block}
    return Plan(f"{tile} tiles, {how}", lambda: writer.over(sizes, task, parallel=is_parallel(product)))


def _row_tiles_in_cache(product: Product, tile: Tile, target: Target) -> int:
    """A left factor comes at a few bytes a cycle, which the L3 cache can give: a block may be larger than L2."""
    return max(2 * target.l2_bytes // (tile.rows * product.k * product.dtype.itemsize), 16)


def _panel_tasks(writer: Writer, product: Product, tile: Tile, left: Left, target: Target) -> Plan:
    row_tiles = blocks(product.m, tile.rows)
    block = even_block(row_tiles, max(_row_tiles_in_cache(product, tile, target), 512))
    is_far = 2 * product.m * product.k * product.dtype.itemsize > target.l2_bytes

    def task(point: dict[str, Index]) -> None:
        first, panel = point.pop("block") * block, point.pop("panel")
        right = packing.own_panel(writer, product, tile, point, panel)

        def one_tile(rows: Index) -> None:
            start = (first + rows) * tile.rows
            factor = packing.with_next_rows(writer, product, tile, left, point, start) if is_far else left
            multiply_tile(writer, product, tile, factor, right, point, first + rows, panel)

        writer.loop({"rows": block}, one_tile)

    sizes = {**product.batch, "block": blocks(row_tiles, block), "panel": blocks(product.n, tile.columns)}
    return Plan(f"{tile} tiles, packed by each task", lambda: writer.over(sizes, task, parallel=is_parallel(product)))


def plan_lanewise(writer: Writer, product: Product) -> Plan:
    """Both factors vary along the vectors, so a tile would reuse neither: pack the right one, and keep the loops."""
    right = packing.packed_right(writer, product, Tile(1, product.n), product.batch)

    def element(point: dict[str, Index]) -> None:
        lane = point[product.last_column]

        def factors(k: Point) -> tuple[Value, Value]:
            return writer.copy(product.left, {**point, **k}), right({**point, **k}, Index(), lane)

        writer.copy(product.epilogue, point, given={product.total: writer.sum_of_products(product.inner, factors)})

    return Plan("weights packed", lambda: writer.over({**product.batch, **product.rows, **product.columns}, element))
