"""Read a column-major matrix where it lies, by transposing one block of its rows at a time, in cache.

    stage(i: 1024) { y[i] = sum(j: 900) x[900*i + j] }
    ->  stage(b: 16) {
          stage(k: 900, r: 64) { rows[900*r + k] = xT[1024*k + 64*b + r] }
          stage(i: 64) { y[64*b + i] = sum(j: 900) rows[900*i + j] }
        }

Where a row is only reduced, each lane's partial result is worked out first, with vectors down the columns, and just
those are transposed.

It is done once the nests have their schedules, and leaves those as they are. So every sum keeps its order, and a
result has the bits that it has for a row-major input. This is no pass: the new module takes other inputs.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from passlab.core import Graph, Instruction, Module, Rebuilder, Region, Value, tensor
from passlab.core.index import Index, Ranges
from passlab.core.ops.kernel import Axes, load, scratch, stage, store
from passlab.core.target import CACHE_LINE, cpu_target
from passlab.core.types import DType
from passlab.passes.kernel.nests import (
    accesses,
    axis_names_in,
    body_of,
    fresh_name,
    rewritten,
    walk,
    with_attrs,
    with_axes,
    with_body,
)
from passlab.passes.loops.analysis import vector_width, written_by
from passlab.passes.loops.vector_axis import MAX_SQUARE

MIN_BLOCKS = 8  # for threads to share
LEAST_TURNS = 4  # of a reduction's loop; with fewer, its lanes hold nearly as much as the row
BLOCK_SHARE = 4  # a block takes this part of the second-level cache, unless it would then be less than a square high


class Matrix(NamedTuple):
    """A kernel's input, in the shape that the program gave it."""

    buffer: Value
    rows: int
    columns: int

    @property
    def row_bytes(self) -> int:
        return self.columns * self.buffer.dtype.itemsize

    def reader(self, first: Index) -> Callable[[Index, Index], Value]:
        """What loads an element, given its column and its row after the `first`."""
        return lambda column, row: load(self.buffer, column * self.rows + first + row)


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
    names, read = axis_names_in(region.body), list[int]()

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
    block, column = fresh_name("b", names), fresh_name("k", names)
    per_row = size // matrices[0].rows  # points

    reduction = _only_reduction(nest, matrices) if per_row == 1 and not others else None

    def add_block(first: Index, rows: int, ranges: Ranges) -> None:
        axes, shifted = ((name, rows * per_row), *others), {name: first * per_row + Index.of(name)}
        part = with_axes(with_attrs(nest, parallel=False), axes, shifted, ranges)
        if reduction is not None:
            body = list(body_of(part))
            body[reduction] = _from_lanes(graph, body[reduction], matrices, first, (name, rows), column)
            part = with_body(part, body)
        for matrix in matrices if reduction is None else ():
            pitch = _padded(matrix.columns, matrix.buffer.dtype) if per_row == 1 else matrix.columns
            copy = scratch(tensor(matrix.buffer.dtype, (rows * pitch,)))
            _add_transposed(copy, pitch, ((column, matrix.columns), (name, rows)), matrix.reader(first))
            offset = Index.of(name) * (pitch - matrix.columns) - first * matrix.columns
            part = _redirected(part, matrix.buffer.id, copy.id, offset)
        graph.append(graph.copied(part, {}))

    count, rest = divmod(matrices[0].rows, height)
    stage([(block, count)], lambda at: add_block(at * height, height, {block: count}), parallel=nest.attrs["parallel"])
    if rest:
        add_block(Index.of(count * height), rest, {})


def _padded(length: int, dtype: DType) -> int:
    """Long rows start on a cache line. With an odd number of lines each, they do not share their cache sets."""
    lines = -(-length * dtype.itemsize // CACHE_LINE)
    return (lines | 1) * CACHE_LINE // dtype.itemsize if lines > 1 else length


def _add_transposed(
    buffer: Value, pitch: int, axes: Axes, element: Callable[[Index, Index], Value], start: int = 0
) -> None:
    """Add a stage over columns and rows that fills rows of the buffer from `start`, a square at a time."""
    side = min(MAX_SQUARE, cpu_target().vector_bytes // buffer.dtype.itemsize)
    stage(
        axes,
        lambda column, row: store(buffer, row * pitch + start + column, element(column, row)),
        tile=tuple((name, side) for name, _ in axes),
    )


def _redirected(statement: Instruction, buffer: int, copy: int, offset: Index) -> Instruction:
    """With each load from the buffer going to the copy, which is in cache and needs no prefetch."""
    if statement.regions:
        kept = [each for each in body_of(statement) if each.op != "prefetch" or each.args[0] != buffer]
        return with_body(statement, [_redirected(each, buffer, copy, offset) for each in kept])
    if buffer not in statement.args:
        return statement
    return with_attrs(statement.renamed({buffer: copy}), at=statement.attrs["at"] + offset)


def _only_reduction(nest: Instruction, matrices: Sequence[Matrix]) -> int | None:
    """The position of a plain reduction along a row, if nothing else reads the matrices and it can run first."""
    buffers, body, row = {each.buffer.id for each in matrices}, body_of(nest), nest.attrs["axes"][0][0]
    at, *others = (at for at, each in enumerate(body) if not buffers.isdisjoint(each.uses))
    found = body[at]
    if others or found.op != "stage" or len(found.results) != 1 or found.has_effect or found.attrs["ordered"]:
        return None
    axes, tile, target = found.attrs["axes"], found.attrs["tile"], cpu_target()
    if len(axes) != 1 or len(tile) != 1 or axes[0][1] < LEAST_TURNS * tile[0][1]:
        return None
    # With another width, the lanes would be combined in another order.
    if vector_width(found, target) * found.types[0].dtype.itemsize != target.vector_bytes:
        return None
    made_here = written_by(nest).union(*(each.results for each in body))
    if any(each.regions for each in body_of(found)) or not made_here.isdisjoint(found.uses):
        return None
    return (
        None if any(row in each.at.variables and each.buffer not in buffers for each in accesses([found], {})) else at
    )


def _from_lanes(
    graph: Graph, reduction: Instruction, matrices: Sequence[Matrix], first: Index, rows: tuple[str, int], lane: str
) -> Instruction:
    """Add stages that give what each lane holds after the whole tiles, and then the terms that are left over.

    The reduction of those, with the same tile, makes the remaining additions in their old order.
    """
    ((axis, length),), ((_, lanes),), dtype = reduction.attrs["axes"], reduction.attrs["tile"], reduction.types[0].dtype
    (turns, rest), row, by_id = divmod(length, lanes), Index.of(rows[0]), {each.buffer.id: each for each in matrices}

    def in_place(access: Instruction, _: Ranges) -> Instruction:
        if access.op != "load" or not (matrix := by_id.get(access.args[0])):
            return access
        column = access.attrs["at"] - (first + row) * matrix.columns
        return with_attrs(access, at=column * matrix.rows + first + row)

    (terms,) = rewritten([with_attrs(reduction, tile=())], {}, in_place)

    def one_lane(start: Index, count: int) -> Value:
        part = with_axes(terms, ((axis, count),), {axis: start + Index.of(axis) * lanes}, {})
        return graph.append(graph.copied(part, {}))[0]

    pitch = _padded(lanes + rest, dtype)
    partials = scratch(tensor(dtype, (rows[1] * pitch,)))
    _add_transposed(partials, pitch, ((lane, lanes), rows), lambda at, _: one_lane(at, turns))
    if rest:
        _add_transposed(partials, pitch, ((lane, rest), rows), lambda at, _: one_lane(at + turns * lanes, 1), lanes)
    region = graph.region((), lambda: load(partials, row * pitch + Index.of(axis)))
    return with_attrs(reduction._replace(regions=(region,)), axes=((axis, lanes + rest),))
