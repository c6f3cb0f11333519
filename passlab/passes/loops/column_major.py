"""Read a column-major matrix where it lies, by transposing one block of its rows at a time, in cache.

    stage(i: 1024) { y[i] = sum(j: 900) x[900*i + j] }
    ->  stage(b: 16) {
          stage(k: 900, r: 64) { rows[900*r + k] = xT[1024*k + 64*b + r] }
          stage(i: 64) { y[64*b + i] = sum(j: 900) rows[900*i + j] }
        }

It is done once the nests have their schedules, and leaves those as they are. So every sum keeps its order, and a
result has the bits that it has for a row-major input. This is no pass: the new module takes other inputs.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from passlab.core import Graph, Instruction, Module, Rebuilder, Region, Value, tensor
from passlab.core.index import Index, Ranges
from passlab.core.ops.kernel import Axes, load, scratch, stage, store
from passlab.core.target import CACHE_LINE, cpu_target
from passlab.passes.kernel.nests import axis_names_in, body_of, fresh_name, walk, with_attrs, with_axes, with_body
from passlab.passes.loops.vector_axis import MAX_SQUARE

MIN_BLOCKS = 8  # for threads to share
BLOCK_SHARE = 4  # a block takes this part of the second-level cache, unless it would then be less than a square high


class Matrix(NamedTuple):
    """A kernel's input, in the shape that the program gave it."""

    buffer: Value
    rows: int
    columns: int

    @property
    def row_bytes(self) -> int:
        return self.columns * self.buffer.dtype.itemsize


def take_transposed(module: Module, wanted: Collection[int]) -> tuple[Module, frozenset[int]]:
    """A module that takes the transposes of those `wanted` inputs that suit, and their positions."""
    uses, inputs = Counter(module.body.all_uses()), module.body.parameter_ids
    candidates = {inputs[at] for at in wanted if uses[inputs[at]] == 1}
    taken: set[int] = set()
    with Rebuilder(module) as rebuilder:
        for node in rebuilder.nodes("kernel"):
            kernel, (region,) = node.instruction, node.regions
            updated = {source for _, source in kernel.attrs["updates"]}
            outer = {
                region.parameter_ids[at]: id
                for at, id in enumerate(kernel.args)
                if id in candidates and at not in updated
            }
            changed, read = _in_blocks(rebuilder, region, outer) if outer else (region, [])
            if read:
                taken.update(outer[id] for id in read)
                rebuilder.replace(node, rebuilder.append(kernel._replace(regions=(changed,))))
    module = rebuilder.finish()
    return module.replace(body=_with_transposed(module.body, taken)), frozenset(map(inputs.index, taken))


def _with_transposed(region: Region, ids: Collection[int]) -> Region:
    parameters = tuple(
        each._replace(types=(each.types[0].with_shape(each.types[0].shape[::-1]),)) if each.results[0] in ids else each
        for each in region.parameters
    )
    return Region(parameters, region.body, region.outputs, region.output_types)


def _in_blocks(graph: Graph, region: Region, candidates: Collection[int]) -> tuple[Region, list[int]]:
    """The kernel's new region, and the parameters that it takes transposed."""
    graph.definitions.update(zip(region.parameter_ids, region.parameters, strict=True))
    readers = Counter(id for statement in region.body for id in set(statement.uses))
    matrices = [Matrix(graph.value(id), *graph.value(id).shape) for id in candidates if readers[id] == 1]
    names, read = axis_names_in(region.body), []

    def build() -> None:
        for statement in region.body:
            own = [each for each in matrices if _reads_by_rows(statement, each)]
            own = [each for each in own if each.rows == own[0].rows]
            if own and (height := _block_height(own)):
                _add_blocks(graph, statement, own, height, names)
                read.extend(each.buffer.id for each in own)
            else:
                graph.append(statement)

    body = graph.region((), build).body
    return _with_transposed(region.with_body(body), read), read


def _reads_by_rows(statement: Instruction, matrix: Matrix) -> bool:
    """Whether the stage's first axis walks down the rows, and each of its points reads from one row only."""
    if statement.op != "stage" or statement.results or matrix.buffer.id not in statement.uses:
        return False
    axes, (region,) = statement.attrs["axes"], statement.regions
    # A prefix cannot start again at each block, and to a matmul the time for a copy is nothing.
    if not axes or statement.attrs["ordered"] or (len(axes) > 1 and "contract" in region.ops):
        return False
    name, size = axes[0]
    if size < matrix.rows or size % matrix.rows or matrix.columns % (size // matrix.rows):
        return False
    step = matrix.columns // (size // matrix.rows)
    return all(
        each.op == "prefetch" or (each.attrs["at"] - Index.of(name) * step).is_within(step, ranges)
        for each, ranges in walk([statement], {})
        if matrix.buffer.id in each.args
    )


def _block_height(matrices: Sequence[Matrix]) -> int | None:
    row_bytes, cache = sum(each.row_bytes for each in matrices), cpu_target().l2_bytes
    if matrices[0].rows < MIN_BLOCKS * MAX_SQUARE or MAX_SQUARE * row_bytes > cache:
        return None
    most = min(matrices[0].rows // MIN_BLOCKS, cache // BLOCK_SHARE // row_bytes)
    return max(most - most % MAX_SQUARE, MAX_SQUARE)


def _add_blocks(graph: Graph, nest: Instruction, matrices: Sequence[Matrix], height: int, names: set[str]) -> None:
    """Add a stage over the whole blocks, and then the same for the rows that are left."""
    (name, size), *others = nest.attrs["axes"]
    block, row, column = (fresh_name(each, names) for each in "brk")
    per_row = size // matrices[0].rows  # points

    def add_block(first: Index, rows: int, ranges: Ranges) -> None:
        axes, shifted = ((name, rows * per_row), *others), {name: first * per_row + Index.of(name)}
        part = with_axes(with_attrs(nest, parallel=False), axes, shifted, ranges)
        for matrix in matrices:
            pitch = _padded_length(matrix) if per_row == 1 else matrix.columns
            copy = _add_copy(matrix, first, ((column, matrix.columns), (row, rows)), pitch)
            offset = Index.of(name) * (pitch - matrix.columns) - first * matrix.columns
            part = _redirected(part, matrix.buffer.id, copy.id, offset)
        graph.append(graph.copied(part, {}))

    count, rest = divmod(matrices[0].rows, height)
    stage([(block, count)], lambda at: add_block(at * height, height, {block: count}), parallel=nest.attrs["parallel"])
    if rest:
        add_block(Index.of(count * height), rest, {})


def _padded_length(matrix: Matrix) -> int:
    """Long rows start on a cache line. With an odd number of lines each, they do not share their cache sets."""
    if matrix.row_bytes <= CACHE_LINE:
        return matrix.columns
    return (-(-matrix.row_bytes // CACHE_LINE) | 1) * CACHE_LINE // matrix.buffer.dtype.itemsize


def _add_copy(matrix: Matrix, first: Index, axes: Axes, pitch: int) -> Value:
    """Scratch that holds the rows from `first`, `pitch` elements apart. They are transposed a square at a time."""
    dtype = matrix.buffer.dtype
    side = min(MAX_SQUARE, cpu_target().vector_bytes // dtype.itemsize)
    copy = scratch(tensor(dtype, (axes[1][1] * pitch,)))

    def move(column: Index, row: Index) -> None:
        store(copy, row * pitch + column, load(matrix.buffer, column * matrix.rows + first + row))

    stage(axes, move, tile=tuple((name, side) for name, _ in axes))
    return copy


def _redirected(statement: Instruction, buffer: int, copy: int, offset: Index) -> Instruction:
    """With each load from the buffer going to the copy, which is in cache and needs no prefetch."""
    if statement.regions:
        kept = [each for each in body_of(statement) if each.op != "prefetch" or each.args[0] != buffer]
        return with_body(statement, [_redirected(each, buffer, copy, offset) for each in kept])
    if buffer not in statement.args:
        return statement
    return with_attrs(statement.renamed({buffer: copy}), at=statement.attrs["at"] + offset)
