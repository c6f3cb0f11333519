"""Compute a 3x3 or 5x5 convolution by Winograd's method, with up to four times fewer multiplications.

The image is cut into patches of 6x6 pixels, each of which gives 4x4 results, or 2x2 for a 5x5 filter. Patches and
filters are transformed, multiplied as 36 independent matrix products, and transformed back. Where the filters
outweigh the image, the patches are 4x4. The bits differ from the direct sum's. The transforms magnify rounding
errors, so the points and the order of the sums are chosen to keep even a filter of one tap within the bound.

The transform would spread a NaN or an infinity over its patch, so such a patch is computed again directly.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from passlab.core import Decline, Node, Type, Value, current_graph, emit, rule, rule_pass, tensor
from passlab.core.combiners import as_combiner
from passlab.core.index import Index
from passlab.core.ops import kernel as ops
from passlab.core.target import Target

from . import template
from .packing import prefetch_next
from .products import Product
from .template import Plan
from .tile_products import rewrite_products
from .tiles import Tile, blocks, choose_tile, cycles, even_block
from .winograd_transforms import both_ways, filter_line, image_line, result_line
from .writer import Point, Writer

MEMORY_BYTES_PER_CYCLE = 6  # for each core; a model's weights come from main memory
TRANSFORM_CYCLES = 5  # for each vector of a transformed patch
MIN_GAIN = 1.15
RUN = 16  # channels
ADD = as_combiner("add")


@dataclass
class _Convolution:
    """A product whose inner axes are (dy, dx, channel), and whose left factor uses only y + dy and x + dx."""

    writer: Writer
    product: Product
    target: Target
    pixel: Sequence[str]
    step: int  # results along each side of a patch

    def __post_init__(self) -> None:
        product, itemsize = self.product, self.product.dtype.itemsize
        *self.offsets, self.channel = product.inner
        self.window = product.inner[self.offsets[0]]
        self.channels, self.side = product.inner[self.channel], self.step + self.window - 1
        self.planes, self.lanes = self.side**2, self.target.vector_bytes // itemsize
        self.grid = {
            name: blocks(size, self.step) if name in self.pixel else size for name, size in product.rows.items()
        }
        self.patches = math.prod(self.grid.values())
        self.tile = choose_tile(self.patches, product.n, self.channels, itemsize, self.target)
        self.filter_bytes = self.planes * self.channels * product.n * itemsize
        self.filters_fit_l2 = 4 * self.filter_bytes <= 3 * self.target.l2_bytes
        if product.n > self.patches and blocks(product.n, self.tile.columns) % 2 and product.n % (2 * self.lanes) == 0:
            self.tile = Tile(
                choose_tile(self.patches, 2 * self.lanes, self.channels, itemsize, self.target).rows, 2 * self.lanes
            )
        self.panels, self.row_tiles = blocks(product.n, self.tile.columns), blocks(self.patches, self.tile.rows)

    def cycles(self) -> float:
        product = self.product
        multiplying = self.planes * cycles(
            self.tile, self.patches, product.n, self.channels, product.dtype.itemsize, self.target
        )
        transforming = TRANSFORM_CYCLES * self.planes * self.patches * (self.channels + product.n) / self.lanes
        at_each_call = 0 if self.writer.is_constant(product.right) else 2 * self.filter_bytes / MEMORY_BYTES_PER_CYCLE
        return max(multiplying, self.filter_bytes / MEMORY_BYTES_PER_CYCLE) + transforming + at_each_call

    def corner(self, patch: Index) -> dict[str, Index]:
        point = self.writer.spread(patch, self.grid, wrap=True)
        return {name: index * self.step if name in self.pixel else index for name, index in point.items()}

    def transform_filters(self, result: Value) -> None:
        writer, product, width = self.writer, self.product, self.tile.columns

        def element(panel: Index, channel: Index, lane: Index) -> None:
            column = panel * width + lane
            point = {self.channel: channel, **writer.spread(column, product.columns)}

            def weight(*offsets: int) -> Value:
                taps = dict(zip(self.offsets, map(Index.of, offsets), strict=True))
                return writer.copy(product.right, point | taps, ((column, product.n),))

            for plane, value in enumerate(both_ways(lambda line: filter_line(line, self.side), self.window, weight)):
                ops.store(result, ((panel * self.planes + plane) * self.channels + channel) * width + lane, value)

        writer.loop({"panel": self.panels, "channel": self.channels, "lane": width}, element)

    def transform_patches(self, buffer: Value, first: Index, count: int, parallel: bool = False) -> None:
        writer, product = self.writer, self.product

        def element(patch: Index, channel: Index) -> None:
            corner = {**self.corner(first + patch), self.channel: channel}

            def pixel(*offsets: int) -> Value:
                inside = [
                    (corner[name] + at, product.rows[name] + self.window - 1)
                    for name, at in zip(self.pixel, offsets, strict=True)
                ]
                taps = dict(zip(self.offsets, map(Index.of, offsets), strict=True))
                return writer.copy(product.left, corner | taps, tuple(inside))

            for plane, value in enumerate(both_ways(image_line, self.side, pixel)):
                ops.store(buffer, plane * buffer.shape[1] + patch * self.channels + channel, value)

        writer.loop(
            {"patch": count, "channel": self.channels}, element, tile={"channel": self.lanes}, parallel=parallel
        )

    def planes_of(self, patches: int, width: int) -> Type:
        # One more vector keeps the planes of a patch out of each other's cache sets.
        return tensor(self.product.dtype, (self.planes, patches * width + self.lanes))

    def multiply(
        self, patches: Value, start: Index, filters: Value, first: Index, row_tiles: int, panel: Index
    ) -> None:
        """The results in one panel for a block of patches, which begins at `start` in their buffer."""
        writer, tile = self.writer, self.tile
        sums = ops.scratch(self.planes_of(row_tiles * tile.rows, tile.columns))

        def one_tile(plane: Index, rows: Index) -> None:
            def element(row: Index, lane: Index) -> None:
                row += rows * tile.rows

                def factors(channel: Index) -> tuple[Value, Value]:
                    patch = ops.load(patches, plane * patches.shape[1] + (start + row) * self.channels + channel)
                    length = self.channels * tile.columns
                    first = (panel * self.planes + plane) * length
                    if not self.filters_fit_l2:
                        prefetch_next(filters, first, length, rows * self.channels + channel, row_tiles * self.channels)
                    return patch, ops.load(filters, first + channel * tile.columns + lane)

                total = self.sum_over_channels(factors)
                ops.store(sums, plane * sums.shape[1] + row * tile.columns + lane, total)

            template.register_tile(writer, tile, element)

        writer.loop({"plane": self.planes, "rows": row_tiles}, one_tile)
        writer.loop({"patch": row_tiles * tile.rows}, lambda patch: self.finish(sums, patch, first + patch, panel))

    def sum_over_channels(self, factors: Callable[[Index], tuple[Value, Value]]) -> Value:
        """In short runs, as the transform back magnifies the rounding errors of a long one."""
        length = RUN if self.side == 6 and self.product.dtype == np.float32 else self.channels
        runs, rest = divmod(self.channels, length)

        def run(first: Index, count: int) -> Value:
            return self.writer.loop({"channel": count}, lambda at: factors(first + at), op="contract")

        def group(which: Index) -> Value:
            return self.writer.loop(
                {"run": size}, lambda at: run((which * size + at) * length, length), combiners=(ADD,)
            )

        size = max(each for each in range(1, 6) if runs % each == 0)
        parts = [run(Index.of(runs * length), rest)] if rest else []
        if runs:
            parts.append(self.writer.loop({"group": runs // size}, group, combiners=(ADD,)))
        return functools.reduce(operator.add, parts)

    def finish(self, sums: Value, slot: Index, patch: Index, panel: Index) -> None:
        writer, product, width, step = self.writer, self.product, self.tile.columns, self.step
        results, corner = ops.scratch(tensor(product.dtype, (step, step, width))), self.corner(patch)

        def transform(lane: Index) -> Value:
            at = slot * width + lane
            values = both_ways(
                lambda line: result_line(line, step),
                self.side,
                lambda y, x: ops.load(sums, (y * self.side + x) * sums.shape[1] + at),
            )
            for position, value in enumerate(values):
                ops.store(results, position * width + lane, value)
            # Every pixel of the patch reaches one of the corners.
            corners = (values[0] + values[step - 1]) + (values[-step] + values[-1])
            return corners - corners

        def each_result(use: Callable[[Point, ops.Guards, Index], None], tile: dict[str, int]) -> None:
            def element(y: Index, x: Index, lane: Index) -> None:
                column = panel * width + lane
                pixel = {name: corner[name] + at for name, at in zip(self.pixel, (y, x), strict=True)}
                guards = (*((index, product.rows[name]) for name, index in pixel.items()), (column, product.n))
                point = corner | pixel | writer.spread(column, product.columns)
                use(point, (*guards, (patch, self.patches)), (y * step + x) * width + lane)

            writer.loop({"y": step, "x": step, "lane": width}, element, tile=tile)

        def directly(point: Point, guards: ops.Guards, at: Index) -> None:
            def factors(k: Point) -> list[Value]:
                return [writer.copy(code, {**point, **k}, guards) for code in (product.left, product.right)]

            ops.store(results, at, writer.sum_of_products(product.inner, factors))

        def epilogue(point: Point, guards: ops.Guards, at: Index) -> None:
            writer.copy(product.epilogue, point, guards, {product.total: ops.load(results, at)})

        spoilt = writer.loop({"lane": width}, transform, tile={"lane": self.lanes}, combiners=(ADD,))
        emit("when", spoilt != 0, regions=(current_graph().region((), lambda: each_result(directly, {"lane": 1})),))
        each_result(epilogue, {"lane": width})

    def plan(self) -> Plan:
        writer, tile, dtype = self.writer, self.tile, self.product.dtype
        shape = (self.panels, self.planes, self.channels, tile.columns)
        filters = writer.prepare(tensor(dtype, shape), "pack_winograd", self.transform_filters)
        # Each task reads all of whichever is smaller, the filters or the patches, and its own share of the other.
        by_panel = self.product.n > self.patches and self.panels > 1
        block = even_block(self.row_tiles, 12 if by_panel else 2 if self.filters_fit_l2 else 4)
        count, size = blocks(self.row_tiles, block), block * tile.rows
        description = f"{self.side}x{self.side} patches in blocks of {size}, {tile} tiles"

        def block_task(which: Index) -> None:
            patches, first = ops.scratch(self.planes_of(size, self.channels)), which * size
            self.transform_patches(patches, first, size)
            writer.loop(
                {"panel": self.panels},
                lambda panel: self.multiply(patches, Index(), writer.buffers[filters], first, block, panel),
            )

        if not by_panel:
            return Plan(description, lambda: writer.loop({"block": count}, block_task, parallel=True))
        type = self.planes_of(count * size, self.channels)
        shared = writer.prepare(
            type, "winograd_patches", lambda out: self.transform_patches(out, Index(), count * size, True)
        )

        def panel_task(panel: Index, which: Index) -> None:
            self.multiply(writer.buffers[shared], which * size, writer.buffers[filters], which * size, block, panel)

        return Plan(description, lambda: writer.loop({"panel": self.panels, "block": count}, panel_task, parallel=True))


def _pixel_axes(product: Product) -> Sequence[str] | None:
    *offsets, _ = product.inner or [""]
    if [product.inner[name] for name in offsets] not in ([3, 3], [5, 5]) or product.batch or product.is_lanewise:
        return None
    steps = {name: [index.stride(name) for index in product.left.indices] for name in (*product.rows, *offsets)}
    pairs = itertools.permutations(product.rows, 2)
    matching = (pair for pair in pairs if all(steps[a] == steps[b] for a, b in zip(pair, offsets, strict=True)))
    return None if any(None in steps[name] for name in offsets) else next(matching, None)


def _planned(writer: Writer, product: Product, target: Target) -> Plan | str | None:
    pixel = _pixel_axes(product)
    if pixel is None:
        has_window = len(product.inner) > 1
        return "it is not a 3x3 or 5x5 convolution of stride 1, with the channels last" if has_window else None
    if product.dtype not in (np.float32, np.float64):
        return "the transform divides, so it needs floats"
    loads = [each for each in product.left.statements if each.op == "load"]
    if any(each.attrs["at"].stride(list(product.inner)[-1]) not in (0, 1) for each in loads):
        return "the image's channels are not next to each other"
    itemsize, sizes = product.dtype.itemsize, (product.m, product.n, product.k)
    direct = cycles(choose_tile(*sizes, itemsize, target), *sizes, itemsize, target)
    steps = (4, 2) if next(iter(product.inner.values())) == 3 else (2,)
    best = min((_Convolution(writer, product, target, pixel, step) for step in steps), key=_Convolution.cycles)
    if min(best.channels, product.n) < best.lanes or direct < MIN_GAIN * best.cycles():
        return "the transforms and the larger filters would cost more than they save"
    return best.plan()


@rule("kernel", kind="reassociating", ulps=168)
def winograd_convolution(node: Node) -> tuple[Value, ...] | Decline | None:
    """Transform the patches and the filters, multiply them plane by plane, and transform back."""
    return rewrite_products(node, _planned)


winograd = rule_pass("winograd", [winograd_convolution], __doc__)
