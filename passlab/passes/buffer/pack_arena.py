"""Give each buffer an offset in one block of memory, so that a call allocates only once.

A buffer takes the lowest gap that fits it, among those whose lifetime is over. So a program keeps
coming back to the same few addresses, which stay in the cache. Outputs are not in the arena: kernels
write them straight into the arrays that the caller gets.
"""

from __future__ import annotations

import heapq
from bisect import bisect_left

from passlab.core.buffers import Lifetime, arena_bytes, lifetimes
from passlab.core.ir import Module
from passlab.core.rebuild import Rebuilder

LINE = 64
PAGE = 4096
# Streams that start a whole number of pages apart compete for the same cache sets, and make the processor
# suspect that each load depends on the last store. So a few lines are left after such a buffer.
STAGGER = 5 * LINE


def pack_arena(module: Module) -> Module:
    buffers = [each for each in lifetimes(module) if each.offset is None and not each.is_result]
    if not buffers:
        return module
    offsets = first_fit(buffers, _whole_lines(arena_bytes(module)))
    with Rebuilder(module) as rebuilder:
        for node in rebuilder.nodes("alloc"):
            (id,), (type,) = node.instruction.results, node.instruction.types
            if id in offsets:
                note = f"bytes {offsets[id]} to {offsets[id] + type.nbytes}"
                rebuilder.update(node, attrs={"offset": offsets[id]}, note=note)
    return rebuilder.finish()


def first_fit(buffers: list[Lifetime], base: int) -> dict[int, int]:
    """An offset from `base` up for each buffer, such that those that are alive together do not overlap."""
    offsets: dict[int, int] = {}
    gaps: list[tuple[int, int]] = []  # (start, stop), in order; from `top` up everything is free
    alive: list[tuple[int, int, int]] = []  # a heap of (end of life, start, stop)
    top = base
    for buffer in buffers:
        while alive and alive[0][0] < buffer.start:
            _free(gaps, *heapq.heappop(alive)[1:])
        if gaps and gaps[-1][1] == top:
            top = gaps.pop()[0]
        size = _whole_lines(buffer.bytes)
        size += STAGGER if size % PAGE == 0 else 0
        fitting = next((at for at, (start, stop) in enumerate(gaps) if stop - start >= size), None)
        if fitting is None:
            start, top = top, top + size
        else:
            start, stop = gaps[fitting]
            gaps[fitting : fitting + 1] = [(start + size, stop)] if start + size < stop else []
        offsets[buffer.id] = start
        heapq.heappush(alive, (buffer.end, start, start + size))
    return offsets


def _whole_lines(size: int) -> int:
    return -(-size // LINE) * LINE


def _free(gaps: list[tuple[int, int]], start: int, stop: int) -> None:
    """Add a gap, joined to those that touch it."""
    at = bisect_left(gaps, (start, stop))
    if at < len(gaps) and gaps[at][0] == stop:
        stop = gaps.pop(at)[1]
    if at and gaps[at - 1][1] == start:
        at -= 1
        start = gaps.pop(at)[0]
    gaps.insert(at, (start, stop))
