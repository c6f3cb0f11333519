"""Choose the register tile of a product from the target's description."""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

from passlab.core.target import Target

# In cycles, for a core with two FMA units of latency 4 that loads two vectors a cycle.
FMA_LATENCY = 4
L2_BYTES_PER_CYCLE = 28
L3_BYTES_PER_CYCLE = 14
TILE_OVERHEAD = 30
MAX_ROWS = 8  # each may need an address register, and a way of the L1 cache


class Tile(NamedTuple):
    """The accumulators that stay in registers while the inner axes run."""

    rows: int
    columns: int

    def __str__(self) -> str:
        return f"{self.rows}x{self.columns}"


def blocks(size: int, block: int) -> int:
    return -(-size // block)


def cycles(tile: Tile, m: int, n: int, k: int, itemsize: int, target: Target) -> float:
    """An estimate for one core. A ragged tile costs as much as a whole one."""
    vectors = blocks(tile.columns * itemsize, target.vector_bytes)
    step_bytes = vectors * target.vector_bytes
    in_l1, in_l2 = 2 * k * step_bytes <= target.l1_bytes, 2 * k * step_bytes <= target.l2_bytes
    streaming = 0 if in_l1 else step_bytes / (L2_BYTES_PER_CYCLE if in_l2 else L3_BYTES_PER_CYCLE)
    loads = tile.rows + vectors
    step = max(tile.rows * vectors / 2, loads / 2, FMA_LATENCY, streaming) + 0.1 * loads
    return blocks(m, tile.rows) * blocks(n, tile.columns) * (k * step + TILE_OVERHEAD + tile.rows * vectors)


@functools.lru_cache(maxsize=1024)
def choose_tile(m: int, n: int, k: int, itemsize: int, target: Target) -> Tile:
    """Besides the accumulators, a step needs a register for each vector of the right factor and one for the left."""
    lanes = target.vector_bytes // itemsize
    candidates = [
        Tile(rows, min(vectors * lanes, n) if n < lanes else vectors * lanes)
        for vectors in range(1, min(blocks(n, lanes), 8) + 1)
        for rows in range(1, min(m, MAX_ROWS) + 1)
        if rows * vectors + (vectors if rows > 1 else 0) + 1 <= target.registers
    ]
    return min(candidates, key=lambda tile: cycles(tile, m, n, k, itemsize, target))


def even_block(count: int, most: int) -> int:
    """A block size of up to `most` that wastes little when `count` things are cut into such blocks."""
    sizes = range(max(min(most, count) // 2, 1), min(max(most, 1), count) + 1)
    return min(sizes, key=lambda size: (math.ceil(100 * blocks(count, size) * size / count), -size))
