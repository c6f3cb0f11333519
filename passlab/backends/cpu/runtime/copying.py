"""Large copies, on the pool's threads: of plain bytes, and of an array with any strides into contiguous memory.

Kernels read only contiguous buffers, so that no result depends on an input's strides. That copy goes in
tiles of rows and columns. The columns are the last axis, along which the copy is contiguous, and the
rows are the other axis with the least stride. So a transposed array uses each cache line that it loads.
"""

from __future__ import annotations

from enum import IntEnum

from passlab.backends.cpu.abi import Context
from passlab.backends.cpu.runtime import pool, system
from passlab.backends.cpu.runtime.layout import Array
from passlab.backends.cpu.runtime.words import WORD, Function, Word, define
from passlab.core.target import CACHE_LINE

ITEM_SIZES = (1, 2, 4, 8, 16)
UNROLL = 4
VECTOR_BYTES = 16  # every processor has these
TILE_ELEMENTS = 8192
TRANSPOSED_COLUMNS = 128  # each is a cache line that must stay loaded from one row to the next
SHORT_ROW = 8  # a tile with fewer columns is copied down each of them
LEAST_SHARED_ELEMENTS = 1 << 16
CHUNK_BYTES = 64 << 10


class Job(IntEnum):
    SOURCE = 0
    TARGET = 8
    ITEM_SIZE = 16
    ROW_AXIS = 24  # -1 for a vector
    TILE_ROWS = 32
    TILE_COLUMNS = 40
    SIZE = 48


def _magnitude(f: Function, word: Word) -> Word:
    return f.select(word < 0, word * -1, word)


def _tile_length(f: Function, job: Word, axis: Word) -> Word:
    is_last = axis == job[Job.SOURCE].load32(Array.RANK) - 1
    return f.select(is_last, job[Job.TILE_COLUMNS], f.select(axis == job[Job.ROW_AXIS], job[Job.TILE_ROWS], 1))


@define
def copy_line(
    f: Function, target: Word, write_step: Word, source: Word, read_step: Word, count: Word, item: Word
) -> None:
    with f.when((read_step == item) & (write_step == item)):
        f.give(f.call("memmove", target, source, count * item))

    def copy_items(first: Word, number: int, size: int) -> None:
        load = f"load i{8 * size}"
        items = [f.emit(f"{load}, {source.pointer((first + at) * read_step)}, align 1") for at in range(number)]
        for at, value in enumerate(items):
            f.line(f"store i{8 * size} {value}, {target.pointer((first + at) * write_step)}, align 1")

    for size in ITEM_SIZES:
        with f.when(item == size):
            with f.range(0, count // UNROLL) as group:
                copy_items(group * UNROLL, UNROLL, size)
            with f.range(count & -UNROLL, count) as index:
                copy_items(index, 1, size)


def _transpose_square(f: Function, target: Word, write_step: Word, source: Word, read_step: Word, item: int) -> None:
    """Interleaving the first half of the vectors with the second, once for each bit of the side, transposes them."""
    side = VECTOR_BYTES // item
    kind, half = f"<{side} x i{8 * item}>", side // 2

    def interleaved(a: Word, b: Word, first: int) -> Word:
        picks = ", ".join(f"i32 {first + lane // 2 + lane % 2 * side}" for lane in range(side))
        return f.emit(f"shufflevector {kind} {a}, {kind} {b}, <{side} x i32> <{picks}>")

    vectors = [f.emit(f"load {kind}, {source.pointer(read_step * at)}, align 1") for at in range(side)]
    for _ in range(half.bit_length()):
        vectors = [interleaved(vectors[at], vectors[at + half], first) for at in range(half) for first in (0, half)]
    for at, vector in enumerate(vectors):
        f.line(f"store {kind} {vector}, {target.pointer(write_step * at)}, align 1")


def _prefetch_share(f: Function, square: Word, step: Word, turn: Word, side: int) -> None:
    """Ask for a square of the next tile. The squares that share its cache lines take turns to ask for them."""
    f.library.declarations["llvm.prefetch"] = "declare void @llvm.prefetch.p0(ptr, i32, i32, i32)"
    sharing = min(side, CACHE_LINE // VECTOR_BYTES)
    for first in range(0, side, sharing):
        line = square.pointer(((turn & sharing - 1) + first) * step)
        f.line(f"call void @llvm.prefetch.p0({line}, i32 0, i32 2, i32 1)")


@define
def transpose_tile(
    f: Function, target: Word, write_step: Word, source: Word, read_step: Word, rows: Word, columns: Word, item: Word
) -> None:
    """Copy a tile whose columns are contiguous in the source. Give 0 if it is too small for a square of vectors."""
    for size in ITEM_SIZES[:-1]:
        side = VECTOR_BYTES // size
        with f.when((item == size) & (rows >= side) & (columns >= side)):
            with f.range(0, (rows + (side - 1)) // side) as down:
                row = f.minimum(down * side, rows - side)  # the last square steps back
                with f.range(0, (columns + (side - 1)) // side) as across:
                    column = f.minimum(across * side, columns - side)
                    start, end = source + column * read_step + row * size, target + row * write_step + column * size
                    _transpose_square(f, end, write_step, start, read_step, size)
                    _prefetch_share(f, start + columns * read_step, read_step, down, side)
                    _prefetch_share(f, end + columns * size, write_step, across, side)
            f.give(1)


@define
def copy_tile(f: Function, job: Word, number: Word, _scratch: Word) -> None:
    source, target, row_axis = job[Job.SOURCE], job[Job.TARGET], job[Job.ROW_AXIS]
    last = source.load32(Array.RANK) - 1
    read, write, rest = f.variable(source[Array.DATA]), f.variable(target[Array.DATA]), f.variable(number)
    rows, columns = f.variable(1), f.variable(1)
    with f.range(0, last + 1) as from_end:
        axis = last - from_end
        size, length = source[Array.SHAPE][axis * WORD], _tile_length(f, job, axis)
        tiles = (size + length - 1) // length
        start = (rest.value - rest.value // tiles * tiles) * length
        rest.set(rest.value // tiles)
        read.set(read.value + start * source[Array.STRIDES][axis * WORD])
        write.set(write.value + start * target[Array.STRIDES][axis * WORD])
        rows.set(f.select(axis == row_axis, f.minimum(size - start, length), rows.value))
        columns.set(f.select(axis == last, f.minimum(size - start, length), columns.value))
    down = f.select(row_axis < 0, 0, row_axis) * WORD
    read_step, write_step = source[Array.STRIDES][down], target[Array.STRIDES][down]
    stride, item_size = source[Array.STRIDES][last * WORD], job[Job.ITEM_SIZE]
    with f.when((read_step == item_size) & (stride != item_size)):
        f.give_if(transpose_tile(f, write.value, write_step, read.value, stride, rows.value, columns.value, item_size))
    with f.when(columns.value < SHORT_ROW):
        with f.range(0, columns.value) as column:
            start, end = read.value + column * stride, write.value + column * item_size
            copy_line(f, end, write_step, start, read_step, rows.value, item_size)
        f.give()
    with f.range(0, rows.value) as row:
        start, end = read.value + row * read_step, write.value + row * write_step
        copy_line(f, end, item_size, start, stride, columns.value, item_size)


@define
def copy_array(f: Function, target: Word, source: Word, item_size: Word, threads: Word) -> None:
    """Fill `target` from `source`: two NumPy arrays of one shape, with at least one axis and one element."""
    job, last = f.stack(Job.SIZE), source.load32(Array.RANK) - 1
    shape, strides = source[Array.SHAPE], source[Array.STRIDES]
    row_axis, least = f.variable(-1), f.variable(2**62)
    with f.range(0, last) as axis:
        stride = _magnitude(f, strides[axis * WORD])
        with f.when((shape[axis * WORD] > 1) & (stride <= least.value)):
            row_axis.set(axis)
            least.set(stride)
    transposed = (least.value != 0) & (least.value < _magnitude(f, strides[last * WORD]))
    columns = f.minimum(shape[last * WORD], f.select(transposed, TRANSPOSED_COLUMNS, TILE_ELEMENTS))
    job[Job.SOURCE], job[Job.TARGET], job[Job.ITEM_SIZE], job[Job.ROW_AXIS] = source, target, item_size, row_axis.value
    job[Job.TILE_COLUMNS], job[Job.TILE_ROWS] = columns, f.variable(TILE_ELEMENTS).value // columns

    tiles, elements = f.variable(1), f.variable(1)
    with f.range(0, last + 1) as axis:
        size, length = shape[axis * WORD], _tile_length(f, job, axis)
        tiles.set(tiles.value * ((size + length - 1) // length))
        elements.set(elements.value * size)
    context = f.stack(Context.SIZE)
    f.call("memset", context, 0, Context.SIZE)
    context[Context.FLOAT_MODE] = system.float_mode(flush_denormals=False)
    context[Context.THREADS] = f.select(elements.value < LEAST_SHARED_ELEMENTS, 1, threads)
    pool.start_workers(f, context[Context.THREADS])
    pool.parallel(f, context, copy_tile.address(f), job, tiles.value)


@define
def copy_chunk(f: Function, job: Word, number: Word, _scratch: Word) -> None:
    target, source, size, start = job[0], job[WORD], job[2 * WORD], number * CHUNK_BYTES
    f.call("memmove", target + start, source + start, f.minimum(size - start, CHUNK_BYTES))


@define
def copy_bytes(f: Function, context: Word, target: Word, source: Word, size: Word) -> None:
    """The two ranges are either the same or apart."""
    f.give_if(target == source)
    job = f.stack(3 * WORD)
    job[0], job[WORD], job[2 * WORD] = target, source, size
    pool.parallel(f, context, copy_chunk.address(f), job, (size + CHUNK_BYTES - 1) // CHUNK_BYTES)
