"""Memory for results and workspaces: aligned to a cache line, and reused without page faults.

The C library hands a large freed block back to the system, and the next one costs a page fault for
every 4 KB: more than most kernels. So the most recently freed large blocks are kept. Results own their
blocks through a NumPy memory handler, which brings them back here. The GIL guards all of it.
"""

from __future__ import annotations

from enum import IntEnum

from passlab.backends.cpu.abi import ALIGNMENT
from passlab.backends.cpu.runtime import system
from passlab.backends.cpu.runtime.words import WORD, Function, Word, define

SMALLEST_KEPT = 16 << 10
MAX_KEPT_BLOCKS = 64
MAX_KEPT_BYTES = 1 << 30


class Header(IntEnum):
    """What is stored just before a block."""

    ORIGIN = -8  # the address that `malloc` gave
    CAPACITY = -16


class Kept(IntEnum):
    COUNT = 0
    BYTES = 8
    STAGGER = 16
    BLOCKS = 24  # oldest first


def _kept(f: Function) -> Word:
    return f.state("kept", Kept.BLOCKS + MAX_KEPT_BLOCKS * WORD)


@define
def take_kept(f: Function, position: Word) -> None:
    kept = _kept(f)
    entry = kept + Kept.BLOCKS + position * WORD
    block = entry[0]
    kept[Kept.COUNT] -= 1
    kept[Kept.BYTES] -= block[Header.CAPACITY]
    f.call("memmove", entry, entry + WORD, (kept[Kept.COUNT] - position) * WORD)
    f.give(block)


@define
def allocate(f: Function, size: Word) -> None:
    """Give a block of at least `size` bytes, or 0."""
    kept = _kept(f)
    with f.when(size >= SMALLEST_KEPT), f.range(0, kept[Kept.COUNT]) as age:
        position = kept[Kept.COUNT] - 1 - age  # the newest block is the likeliest to be in cache
        capacity = kept[position * WORD + Kept.BLOCKS][Header.CAPACITY]
        with f.when((capacity >= size) & (capacity <= size + (size >> 2))):
            f.give(take_kept(f, position))
    block = allocate_new(f, size)
    f.give_if(block, block)
    release_kept(f)
    f.give(allocate_new(f, size))


@define
def allocate_new(f: Function, size: Word) -> None:
    kept, huge = _kept(f), size >= system.HUGE_PAGE
    # Huge blocks start at different places in their page, or streams through them would share cache sets.
    kept[Kept.STAGGER] += huge
    stagger = f.select(huge, (kept[Kept.STAGGER] * 17 & 255) * ALIGNMENT, 0)
    page = f.select(huge, system.HUGE_PAGE, ALIGNMENT)
    page_mask = f.select(huge, -system.HUGE_PAGE, -ALIGNMENT)
    span = size + stagger + ALIGNMENT
    origin = f.call("PyMem_RawMalloc", span + page)
    f.give_if(origin == 0)
    start = (origin + page - 1) & page_mask
    with f.when(huge):
        system.ask_for_huge_pages(f, start, span)
    block = start + stagger + ALIGNMENT
    block[Header.ORIGIN], block[Header.CAPACITY] = origin, size
    f.give(block)


@define
def release(f: Function, block: Word) -> None:
    kept, capacity = _kept(f), block[Header.CAPACITY]
    with f.when((capacity < SMALLEST_KEPT) | (capacity > MAX_KEPT_BYTES)):
        f.give(f.call("PyMem_RawFree", block[Header.ORIGIN]))
    with f.loop():
        f.leave_if((kept[Kept.COUNT] < MAX_KEPT_BLOCKS) & (kept[Kept.BYTES] + capacity <= MAX_KEPT_BYTES))
        f.call("PyMem_RawFree", take_kept(f, 0)[Header.ORIGIN])
    kept[kept[Kept.COUNT] * WORD + Kept.BLOCKS] = block
    kept[Kept.COUNT] += 1
    kept[Kept.BYTES] += capacity


@define
def release_kept(f: Function) -> None:
    with f.range(0, _kept(f)[Kept.COUNT]):
        f.call("PyMem_RawFree", take_kept(f, 0)[Header.ORIGIN])


@define
def numpy_malloc(f: Function, _handler: Word, size: Word) -> None:
    f.give(allocate(f, size))


@define
def numpy_calloc(f: Function, _handler: Word, count: Word, size: Word) -> None:
    block = allocate(f, count * size)
    with f.when(block):
        f.call("memset", block, 0, count * size)
    f.give(block)


@define
def numpy_realloc(f: Function, _handler: Word, old: Word, size: Word) -> None:
    block = allocate(f, size)
    with f.when((block != 0) & (old != 0)):
        f.call("memmove", block, old, f.minimum(old[Header.CAPACITY], size))
        release(f, old)
    f.give(block)


@define
def numpy_free(f: Function, _handler: Word, block: Word, _size: Word) -> None:
    with f.when(block):
        release(f, block)


# In the order of NumPy's `PyDataMemAllocator`.
NUMPY_ALLOCATOR = (numpy_malloc, numpy_calloc, numpy_realloc, numpy_free)
