"""Copy a product's factors into the order in which its tiles read them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from passlab.core import Value, emit, tensor
from passlab.core.index import Index, linear
from passlab.core.ops import kernel as ops
from passlab.core.target import CACHE_LINE, Target

from .products import Product
from .tiles import Tile, blocks
from .writer import Point, Sizes, Writer

Left = Callable[[Point], Value]
Right = Callable[[Point, Index, Index], Value]  # at a point of the batch and inner axes, a panel and a column in it


@dataclass(frozen=True)
class Panels:
    """A packed right factor. Calling it loads an element."""

    writer: Writer
    buffer: int
    sizes: Sizes

    def address(self, point: Point, panel: Index, lane: Index) -> Index:
        full = {**point, "panel": panel, "lane": lane}
        return linear([full.get(name, Index()) for name in self.sizes], list(self.sizes.values()), self.writer.ranges)

    def __call__(self, point: Point, panel: Index, lane: Index) -> Value:
        return ops.load(self.writer.buffers[self.buffer], self.address(point, panel, lane))


def prefetch_next(buffer: Value, start: Index, length: int, step: Index, steps: int) -> None:
    """While the stretch at `start` is in use for this many steps, fetch the next one a little at each."""
    share = blocks(length, steps)
    for offset in range(0, share, CACHE_LINE // buffer.dtype.itemsize):
        emit("prefetch", buffer, at=start + length + step * share + offset)


def column_stride(product: Product) -> int | None:
    """The step in memory between the right factor's columns, if it is read as it lies."""
    load = product.right.only_load
    return load.attrs["at"].stride(product.last_column) if load and not load.attrs["guards"] else None


def in_place_right(writer: Writer, product: Product, tile: Tile) -> Right:
    def read(point: Point, panel: Index, lane: Index) -> Value:
        column = panel * tile.columns + lane
        return writer.copy(product.right, {**point, **writer.spread(column, product.columns)}, ((column, product.n),))

    return read


def is_compact(product: Product, tile: Tile, target: Target) -> bool:
    """Whether the right factor is as good as packed already: one panel wide, or small enough for the L1 cache."""
    if column_stride(product) != 1:
        return False
    low, high = product.right.indices[0].bounds({**dict.fromkeys(product.right.variables, 1), **product.inner})
    span = high - low + tile.columns
    return span <= max(product.k * tile.columns, target.l1_bytes // 2 // product.dtype.itemsize)


def packed_right(writer: Writer, product: Product, tile: Tile, outer: Sizes) -> Panels:
    """Panels of a tile's width, one after another, each with its inner axes in order. The last is filled up."""
    batch = {name: size for name, size in outer.items() if name in product.right.variables}
    sizes = {**batch, "panel": blocks(product.n, tile.columns), **product.inner, "lane": tile.columns}
    shape, source = list(sizes.values()), in_place_right(writer, product, tile)

    def pack(result: Value) -> None:
        def element(point: dict[str, Index]) -> None:
            at = linear(list(point.values()), shape, writer.ranges)
            panel, lane = point.pop("panel"), point.pop("lane")
            ops.store(result, at, source(point, panel, lane))

        writer.over(sizes, element)

    return Panels(writer, writer.prepare(tensor(product.dtype, shape), "pack", pack), sizes)


def own_panel(writer: Writer, product: Product, tile: Tile, batch: Point, panel: Index) -> Right:
    """One panel, packed into scratch by the task that then uses it, so that it stays in that core's cache."""
    shape, source = [*product.inner.values(), tile.columns], in_place_right(writer, product, tile)
    scratch = ops.scratch(tensor(product.dtype, shape))

    def address(point: Point, lane: Index) -> Index:
        return linear([*(point[name] for name in product.inner), lane], shape, writer.ranges)

    def element(point: dict[str, Index]) -> None:
        lane = point.pop("lane")
        ops.store(scratch, address(point, lane), source({**batch, **point}, panel, lane))

    writer.over({**product.inner, "lane": tile.columns}, element, tile={"lane": tile.columns})
    return lambda point, _, lane: ops.load(scratch, address(point, lane))


class Window(NamedTuple):
    """Two axes that a factor uses only as `stride * position + gap * offset`, as a convolution's image does."""

    position: str
    offset: str
    stride: int
    gap: int

    def length(self, positions: int, offsets: int) -> int:
        return self.stride * (positions - 1) + self.gap * (offsets - 1) + 1


def windows_of(product: Product) -> list[Window]:
    """The pairs of a row axis and an inner axis whose points overlap, those that overlap most first."""
    candidates, indices = [], product.left.indices
    for position, offset in itertools.product(product.rows, product.inner):
        steps = [(each.stride(position), each.stride(offset)) for each in indices]
        stride, gap = next((step for step in steps if step != (0, 0)), (0, 0))
        if not stride or not gap or min(stride, gap) < 0:
            continue
        if all(a is not None and b is not None and a * gap == b * stride for a, b in steps):
            window = Window(position, offset, stride // math.gcd(stride, gap), gap // math.gcd(stride, gap))
            positions, offsets = product.rows[position], product.inner[offset]
            candidates.append((window.length(positions, offsets) / (positions * offsets), window))
    found: list[Window] = []
    for share, window in sorted(candidates):
        if share < 1 and all(window.position != each.position and window.offset != each.offset for each in found):
            found.append(window)
    return found


def packed_left(writer: Writer, product: Product, outer: Sizes) -> Left:
    """The left factor with its padding, conversions and other work done once. A window's overlap is not copied."""
    sizes = {
        name: size
        for name, size in {**outer, **product.rows, **product.inner}.items()
        if name in product.left.variables
    }
    windows = windows_of(product)
    for window in windows:
        sizes[window.position] = window.length(sizes[window.position], sizes.pop(window.offset))
    shape = list(sizes.values())

    def pack(result: Value) -> None:
        def element(point: dict[str, Index]) -> None:
            at = linear(list(point.values()), shape, writer.ranges)
            for position, offset, stride, gap in windows:
                # Any position and offset that add up to this pixel will do, even outside their ranges.
                times = pow(stride, -1, gap) if gap > 1 else 0
                point[offset] = point[position] * ((1 - times * stride) // gap)
                point[position] *= times
            ops.store(result, at, writer.copy(product.left, point))

        writer.over(sizes, element)

    packed = writer.prepare(tensor(product.dtype, shape), "pad" if windows else "pack", pack)

    def read(point: Point) -> Value:
        pixels = {each.position: point[each.position] * each.stride + point[each.offset] * each.gap for each in windows}
        at = linear([pixels[name] if name in pixels else point[name] for name in sizes], shape, writer.ranges)
        return ops.load(writer.buffers[packed], at)

    return read


def left_factor(writer: Writer, product: Product, outer: Sizes, tile: Tile) -> Left:
    """Tiles read the left factor one scalar at a time, so it may lie in any order, but must take no work to read."""
    load = product.left.only_load
    if load and not load.attrs["guards"]:
        steps = [abs(load.attrs["at"].stride(name) or 0) for name in product.inner]
        # If each step took a new cache line, then a copy pays as soon as several panels read it.
        jumps = min(steps, default=0) >= 256 and product.k > 64 and blocks(product.n, tile.columns) >= 4
        if not jumps:
            return lambda point: writer.copy(product.left, point)
    return packed_left(writer, product, outer)


def with_next_rows(writer: Writer, product: Product, tile: Tile, left: Left, batch: Point, first: Index) -> Left:
    """The left factor, which also prefetches the rows of the next tile if they follow these in memory."""
    load = product.left.only_load
    if load is None or len(product.rows) != 1 or len(product.inner) != 1:
        return left
    (row,), (inner,), at = product.rows, product.inner, load.attrs["at"]
    if (at.stride(row), at.stride(inner)) != (product.k, 1):
        return left
    start = at.substitute({**batch, row: first, inner: Index()}, writer.ranges)

    def read(point: Point) -> Value:
        prefetch_next(writer.buffers[load.args[0]], start, tile.rows * product.k, point[inner], product.k)
        return left(point)

    return read
