"""A product with a large right factor and a small result. That factor is read once, in order, and never packed.

Each task takes a slab of the factor's rows and a band of its columns, and adds a few rows at a time into sums that
stay in the cache. A second kernel adds up the slabs, and runs the epilogue.
"""

from __future__ import annotations

from typing import NamedTuple

from passlab.core import Value, constant, emit, tensor
from passlab.core.combiners import as_combiner
from passlab.core.index import Index, linear
from passlab.core.ops import kernel as ops
from passlab.core.target import CACHE_LINE, Target

from . import packing, template
from .products import Product
from .template import Plan
from .tiles import Tile, blocks, choose_tile, even_block
from .writer import Point, Writer

FEW_ROW_TILES = 3  # with no more than these, the time is that of reading the right factor
STREAMS = 8  # rows of that factor which are then read side by side
DEEP_STEP = 64  # rows at a time otherwise, so that a tile's trip to the sums costs little
MAX_STEPS = 64  # in a slab; a longer chain of additions would lose accuracy
MIN_SLABS = 4
ADD = as_combiner("add")


class Cut(NamedTuple):
    """How the right factor is divided."""

    tile: Tile
    step: int  # the rows that a tile adds up in registers
    band: int  # in panels
    prefetches: bool


def cut_for(writer: Writer, product: Product, target: Target) -> Cut | None:
    """`None` if another plan suits the product better. A constant, for one, is packed at no cost."""
    m, n, k, itemsize = product.m, product.n, product.k, product.dtype.itemsize
    lies_in_rows = packing.column_stride(product) == 1 and len(product.inner) == 1
    if 2 * k * n * itemsize <= target.l2_bytes or not lies_in_rows or writer.is_constant(product.right):
        return None
    usual = choose_tile(m, n, k, itemsize, target)
    if m > FEW_ROW_TILES * usual.rows:
        if not _is_long_and_narrow(product, target):
            return None
        tile = choose_tile(m, n, DEEP_STEP, itemsize, target)
        return Cut(tile, DEEP_STEP, blocks(n, tile.columns), prefetches=False)
    if n <= 2 * usual.columns or k < STREAMS * MIN_SLABS:
        return None
    tile = choose_tile(m, n, STREAMS, itemsize, target)
    panel_bytes = blocks(m, tile.rows) * tile.rows * tile.columns * itemsize
    band = even_block(blocks(n, tile.columns), target.l1_bytes // 2 // panel_bytes)
    # With less work for each line, the processor runs far enough ahead by itself.
    return Cut(tile, STREAMS, band, prefetches=m > 2)


def _is_long_and_narrow(product: Product, target: Target) -> bool:
    """Whether a whole result stays in the cache while slabs of both factors pass, as in `a.T @ b` of tall arrays."""
    m, n, (axis,) = product.m, product.n, product.inner
    is_long = product.k >= max(8 * m, 8 * n, DEEP_STEP * MIN_SLABS)
    # A left factor that runs along the inner axis would be read in short pieces, which matters if it is the larger.
    is_cut_short = m > n and any(index.stride(axis) == 1 for index in product.left.indices)
    return is_long and not is_cut_short and 8 * m * n * product.dtype.itemsize <= target.l2_bytes


def plan(writer: Writer, product: Product, cut: Cut) -> Plan:
    ((axis, depth),), tile, band = product.inner.items(), cut.tile, cut.band
    row_tiles, bands = blocks(product.m, tile.rows), blocks(blocks(product.n, tile.columns), band)
    steps = even_block(depth // cut.step, min(MAX_STEPS, depth // cut.step // MIN_SLABS))
    slabs, left_over = divmod(depth, steps * cut.step)
    tasks = {**product.batch, "slab": slabs, "band": bands}
    shape = (*tasks.values(), band, row_tiles * tile.rows, tile.columns)
    left = packing.left_factor(writer, product, product.batch, tile)
    right = packing.in_place_right(writer, product, tile)

    def part(batch: Point, start: Index, count: int, row: Index, panel: Index, lane: Index) -> Value:
        rows = writer.spread(row, product.rows, wrap=True)

        def factors(k: Point) -> tuple[Value, Value]:
            at = {**batch, axis: start + k[axis]}
            if cut.prefetches:
                _prefetch(writer, product, tile, {**at, axis: at[axis] + cut.step}, panel)
            return left({**at, **rows}), right(at, panel, lane)

        return writer.sum_of_products({axis: count}, factors)

    def task(sums: Value, point: dict[str, Index]) -> None:
        first = linear([*point.values(), Index(), Index(), Index()], shape, writer.ranges)
        slab, first_panel, zero = point.pop("slab"), point.pop("band") * band, constant(0, product.dtype)
        size = band * row_tiles * tile.rows * tile.columns
        writer.loop({"slot": size}, lambda slot: ops.store(sums, first + slot, zero), tile={"slot": tile.columns})

        def one_tile(step: Index, panel: Index, rows: Index) -> None:
            def element(row: Index, lane: Index) -> None:
                row += rows * tile.rows
                total = part(point, (slab * steps + step) * cut.step, cut.step, row, first_panel + panel, lane)
                ops.store(sums, first + linear([panel, row, lane], shape[-3:], writer.ranges), total, combiner=ADD)

            template.register_tile(writer, tile, element)

        writer.loop({"step": steps, "panel": band, "rows": row_tiles}, one_tile, ordered=True)

    def all_tasks(sums: Value) -> None:
        writer.over(tasks, lambda point: task(sums, point), parallel=True)

    partial = writer.prepare(tensor(product.dtype, shape), "partial_products", all_tasks)

    def finish(point: dict[str, Index]) -> None:
        which, panel, rows = point.pop("band"), point.pop("panel"), point.pop("rows")

        def element(row: Index, lane: Index) -> None:
            row += rows * tile.rows

            def of_slab(slab: Index) -> Value:
                at = linear([*point.values(), slab, which, panel, row, lane], shape, writer.ranges)
                return ops.load(writer.buffers[partial], at)

            total = writer.loop({"slab": slabs}, of_slab, combiners=(ADD,))
            if left_over:
                total += part(point, Index.of(depth - left_over), left_over, row, which * band + panel, lane)
            template.epilogue(writer, product, point, row, (which * band + panel) * tile.columns + lane, total)

        template.register_tile(writer, tile, element)

    sizes = {**product.batch, "band": bands, "panel": band, "rows": row_tiles}
    return Plan(f"{tile} tiles, streamed in {slabs} slabs", lambda: writer.over(sizes, finish, parallel=True))


def _prefetch(writer: Writer, product: Product, tile: Tile, point: Point, panel: Index) -> None:
    """One row of a panel."""
    (load,) = product.right.statements
    start = {**point, **dict.fromkeys(product.columns, Index())}
    first = load.attrs["at"].substitute(start, writer.ranges) + panel * tile.columns
    for offset in range(0, tile.columns, CACHE_LINE // product.dtype.itemsize):
        emit("prefetch", writer.buffers[load.args[0]], at=first + offset)
