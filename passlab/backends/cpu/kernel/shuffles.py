"""Moves between lanes. A tile is a row-major list of pieces: one LLVM vector for each row along its last axis."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from passlab.backends.cpu.kernel.function import BOOL, Function, Operand
from passlab.core.types import Shape

Pieces = Sequence[Operand]
Combine = Callable[[Operand, Operand], Operand]


def lanes_of(shape: Shape) -> int:
    return shape[-1] if shape else 1


def positions(shape: Shape) -> np.ndarray:
    """Each element's row-major position. Move these as an op moves elements, and `rearrange` does the rest."""
    return np.arange(math.prod(shape)).reshape(shape)


def rearrange(f: Function, pieces: Pieces, sources: np.ndarray) -> list[Operand]:
    """The tile whose elements come from these positions in `pieces`."""
    rows = sources.reshape(-1, lanes_of(sources.shape)).tolist()
    built: dict[tuple[int, ...], Operand] = {}
    for row in map(tuple, rows):
        if row not in built:
            built[row] = pick(f, pieces, row)
    return [built[tuple(row)] for row in rows]


def pick(f: Function, pieces: Pieces, sources: Sequence[int]) -> Operand:
    """One vector from any lanes of several. A source of -1 leaves the lane undefined."""
    width, lanes = pieces[0].lanes, len(sources)
    used = list(dict.fromkeys(source // width for source in sources if source >= 0))
    first = pieces[used[0]]
    if len(used) == 1 and width == lanes and all(s < 0 or s % width == lane for lane, s in enumerate(sources)):
        return first
    if width == 1 and len(used) > 1:
        vector = Operand("poison", first.dtype, lanes)
        for lane, source in enumerate(sources):
            vector = f.insert(vector, pieces[source], lane) if source >= 0 else vector
        return vector
    if len(used) <= 2:
        picks = [source % width + width * used.index(source // width) if source >= 0 else -1 for source in sources]
        return f.shuffle(picks, *[pieces[each] for each in used])
    early = [source >= 0 and source // width in used[: (len(used) + 1) // 2] for source in sources]
    halves = [
        pick(f, pieces, [source if is_early == wanted else -1 for source, is_early in zip(sources, early, strict=True)])
        for wanted in (True, False)
    ]
    return f.shuffle([lane if is_early else lanes + lane for lane, is_early in enumerate(early)], *halves)


def transpose(f: Function, pieces: Pieces, shape: Shape, permutation: Shape) -> list[Operand]:
    width = lanes_of(shape)
    if permutation[-1:] in ((), (len(shape) - 1,)) or shape[permutation[-1]] != width or width & (width - 1):
        return rearrange(f, pieces, positions(shape).transpose(permutation))
    # Transposing each square in place swaps the last axis with the one that takes its place.
    squares = np.moveaxis(positions(shape[:-1]), permutation[-1], -1).reshape(-1, width).tolist()
    swapped = list(pieces)
    for square in squares:
        for place, row in zip(square, _transpose_square(f, [pieces[place] for place in square]), strict=True):
            swapped[place] = row
    return rearrange(f, swapped, positions(shape).swapaxes(permutation[-1], -1).transpose(permutation))


def _transpose_square(f: Function, rows: list[Operand]) -> list[Operand]:
    """Swap the off-diagonal blocks of each size in turn."""
    width = size = len(rows)
    while size := size // 2:
        upper = [width + lane - size if lane & size else lane for lane in range(width)]
        lower = [width + lane if lane & size else lane + size for lane in range(width)]
        rows = [f.shuffle(lower if row & size else upper, rows[row & ~size], rows[row | size]) for row in range(width)]
    return rows


def fold(f: Function, pieces: Pieces, shape: Shape, axes: Shape, combine: Combine) -> list[Operand]:
    """Reduce a tile over some axes: first whole pieces with each other, and then lanes if the last axis is one."""
    last, width = len(shape) - 1, lanes_of(shape)
    result = tuple(size for axis, size in enumerate(shape) if axis not in axes)
    if last in axes and width & (width - 1):
        scalars = rearrange(f, pieces, positions((*shape, 1)))
        return rearrange(f, fold(f, scalars, (*shape, 1), axes, combine), positions(result))
    leading = [axis for axis in axes if axis != last]
    groups = np.moveaxis(positions(shape[:-1]), leading, range(-len(leading), 0))
    rows = groups.reshape(-1, math.prod(shape[axis] for axis in leading)).tolist()
    folded = [_fold_pairwise([pieces[place] for place in row], combine) for row in rows]
    return rearrange(f, _fold_lanes(f, folded, combine), positions(result)) if last in axes else folded


def _fold_pairwise(pieces: Pieces, combine: Combine) -> Operand:
    if len(pieces) == 1:
        return pieces[0]
    half = len(pieces) // 2
    return combine(_fold_pairwise(pieces[:half], combine), _fold_pairwise(pieces[half:], combine))


def _fold_lanes(f: Function, rows: Pieces, combine: Combine) -> Pieces:
    """Vectors that hold, in order, the fold of each row's lanes. Rows share vectors as they get shorter."""
    length = rows[0].lanes
    while length := length // 2:
        sharing = 1 if len(rows) % 2 else 2
        groups = [rows[start : start + sharing] for start in range(0, len(rows), sharing)]
        low = [lane for lane in range(rows[0].lanes * sharing) if not lane & length]
        high = [lane + length for lane in low]
        rows = [combine(f.shuffle(low, *group), f.shuffle(high, *group)) for group in groups]
    return rows


def any_lane(f: Function, masks: Pieces) -> Operand:
    mask = functools.reduce(lambda a, b: f.binary("or", a, b), masks)
    if mask.lanes == 1:
        return mask
    return f.pure(BOOL, 1, f.call(f"llvm.vector.reduce.or.v{mask.lanes}i1", "i1", mask), mask)
