"""The product of a few rows with a large matrix. Its time is that of reading the matrix, so that is read in order.

Each task takes a slab of the matrix's rows and a band of its columns, and adds a few rows at a time into sums that
stay in the L1 cache. A second kernel adds up the slabs, and runs the epilogue.
"""

from __future__ import annotations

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

STREAMS = 8  # rows that are read side by side
MAX_STEPS = 64  # in a slab; a longer chain of additions would lose accuracy
MIN_SLABS = 4
MAX_ROW_TILES = 3


def suits(writer: Writer, product: Product, target: Target) -> bool:
    itemsize = product.dtype.itemsize
    tile = choose_tile(product.m, product.n, product.k, itemsize, target)
    is_large = 2 * product.k * product.n * itemsize > target.l2_bytes and product.k >= STREAMS * MIN_SLABS
    lies_in_rows = packing.column_stride(product) == 1 and len(product.inner) == 1
    is_wide = product.n > 2 * tile.columns and not writer.is_constant(product.right)
    return is_large and lies_in_rows and is_wide and product.m <= MAX_ROW_TILES * tile.rows


def plan(writer: Writer, product: Product, target: Target) -> Plan:
    ((axis, depth),), itemsize, add = product.inner.items(), product.dtype.itemsize, as_combiner("add")
    tile = choose_tile(product.m, product.n, STREAMS, itemsize, target)
    row_tiles, panels = blocks(product.m, tile.rows), blocks(product.n, tile.columns)
    band = even_block(panels, target.l1_bytes // 2 // (row_tiles * tile.rows * tile.columns * itemsize))
    steps = even_block(depth // STREAMS, min(MAX_STEPS, depth // STREAMS // MIN_SLABS))
    slabs = depth // (steps * STREAMS)
    tasks = {**product.batch, "slab": slabs, "band": blocks(panels, band)}
    shape = (*tasks.values(), band, row_tiles * tile.rows, tile.columns)
    left, right = (
        packing.left_factor(writer, product, product.batch, tile),
        packing.in_place_right(writer, product, tile),
    )

    def part(batch: Point, start: Index, count: int, row: Index, panel: Index, lane: Index) -> Value:
        rows = writer.spread(row, product.rows, wrap=True)

        def factors(k: Point) -> tuple[Value, Value]:
            at = {**batch, axis: start + k[axis]}
            if product.m > 2:  # with less work for each line, the processor runs far enough ahead by itself
                _prefetch(writer, product, tile, {**at, axis: at[axis] + STREAMS}, panel)
            return left({**at, **rows}), right(at, panel, lane)

        return template.sum_of_products(writer, {axis: count}, factors, parts=product.parts)

    def task(sums: Value, point: dict[str, Index]) -> None:
        first = linear([*point.values(), Index(), Index(), Index()], shape, writer.ranges)
        slab, first_panel, zero = point.pop("slab"), point.pop("band") * band, constant(0, product.dtype)
        size = band * row_tiles * tile.rows * tile.columns
        writer.loop({"slot": size}, lambda slot: ops.store(sums, first + slot, zero), tile={"slot": tile.columns})

        def one_tile(step: Index, panel: Index, rows: Index) -> None:
            def element(row: Index, lane: Index) -> None:
                row += rows * tile.rows
                total = part(point, (slab * steps + step) * STREAMS, STREAMS, row, first_panel + panel, lane)
                ops.store(sums, first + linear([panel, row, lane], shape[-3:], writer.ranges), total, combiner=add)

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

            total, done = writer.loop({"slab": slabs}, of_slab, combiners=(add,)), slabs * steps * STREAMS
            if done < depth:
                total += part(point, Index.of(done), depth - done, row, which * band + panel, lane)
            template.epilogue(writer, product, point, row, (which * band + panel) * tile.columns + lane, total)

        template.register_tile(writer, tile, element)

    sizes = {**product.batch, "band": tasks["band"], "panel": band, "rows": row_tiles}
    return Plan(f"{tile} tiles, streamed in {slabs} slabs", lambda: writer.over(sizes, finish, parallel=True))


def _prefetch(writer: Writer, product: Product, tile: Tile, point: Point, panel: Index) -> None:
    """One row of a panel."""
    (load,) = product.right.statements
    start = {**point, **dict.fromkeys(product.columns, Index())}
    first = load.attrs["at"].substitute(start, writer.ranges) + panel * tile.columns
    for offset in range(0, tile.columns, CACHE_LINE // product.dtype.itemsize):
        emit("prefetch", writer.buffers[load.args[0]], at=first + offset)
