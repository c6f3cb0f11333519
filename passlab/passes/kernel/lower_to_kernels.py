"""Turn each fusion, and each primitive that is in none, into a kernel: loops over flat buffers.

    y = fusion(x) { exp(transpose(x)) }  ->  kernel { stage(i, j) { y[8*i + j] = exp(x[4*j + i]) } }

The loops run over the result's elements, and each view inside becomes part of an index. A reshape of a value that
is in memory stays as it is, since it needs no work.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence

from passlab.core import Module, Node, Rebuilder, UnsupportedError, Value, emit, tensor
from passlab.core.index import Index
from passlab.core.ir import Instruction, Region
from passlab.core.ops import kernel as ops
from passlab.passes.regions import holds_graph

from .elements import Elements, Indices, Place
from .nests import without_divisions
from .placement import CONTRACTIONS, MAX_DEPTH, UPDATES, VIEWS, WHOLE_ARRAY, is_fusible, is_splat

NAMED_OPS = 3  # a kernel is named after this many of its most telling ops
DEEPEST = 3 * MAX_DEPTH // 2  # `Elements` recurses along a fusion; other passes may add to what `fuse` allows
MAX_INTERLEAVED, THIN = 16, 64  # parts of a concatenation, and elements in a row of its result


def lower_to_kernels(module: Module) -> Module:
    if module.level == "buffer":
        return module
    module = _open_odd_fusions(module)
    with Rebuilder(module) as rebuilder:
        for node in rebuilder.nodes(enter=holds_graph):
            if node.op == "fusion":
                region, inputs = node.regions[0], list(node.operands)
            elif is_fusible(node.instruction) and node.op not in ("reshape", "constant"):
                region, inputs = _as_fusion(rebuilder, node)
            else:
                continue
            rebuilder.replace(node, _kernel(region, inputs, module.fast_math), kind=_kind(region))
    return rebuilder.finish()


def _kind(region: Region) -> str:
    """The evaluator adds up a stage's terms, and then the initial value."""
    return "reassociating" if region.ops & {"reduce", "cumulative", *CONTRACTIONS} else "exact"


def _open_odd_fusions(module: Module) -> Module:
    """A later pass, or a hand, may have put into a fusion what one kernel cannot compute."""
    if "fusion" not in module.body.ops:
        return module
    with Rebuilder(module) as rebuilder:
        for node in rebuilder.nodes("fusion"):
            if not _fits_one_kernel(node.regions[0]):
                rebuilder.replace(node, rebuilder.inline(node.regions[0], node.operands), "open_fusion")
    return rebuilder.finish()


def _fits_one_kernel(region: Region) -> bool:
    shapes = {id: each.types[0].shape for each in region.walk() for id in each.results}
    depths = dict.fromkeys(region.parameter_ids, 0)
    for each in region.body:
        depths.update(dict.fromkeys(each.results, 1 + max(map(depths.__getitem__, each.args), default=0)))
        if each.op in WHOLE_ARRAY:
            if each.results != region.outputs or each is not region.body[-1]:
                return False
        elif not is_fusible(each):
            return False
    return len({shapes[output] for output in region.outputs}) == 1 and max(depths.values()) < DEEPEST


def _as_fusion(rebuilder: Rebuilder, node: Node) -> tuple[Region, list[Value]]:
    """A region of one primitive and its splat constants, and the operands that it takes."""
    inputs = [each for each in node.operands if not is_splat(each.producer.instruction)]

    def build(*parameters: Value) -> tuple[Value, ...]:
        given = iter(parameters)
        splats = {each.id: each.producer.attrs for each in node.operands if is_splat(each.producer.instruction)}
        operands = [emit("constant", **splats[each.id]) if each.id in splats else next(given) for each in node.operands]
        return rebuilder.add(node.op, operands, node.attrs)

    return rebuilder.region([each.type for each in inputs], build), inputs


def _kernel(region: Region, inputs: Sequence[Value], fast_math: bool) -> tuple[Value, ...]:
    if type := next((type for each in region.walk() for type in each.types if type.dtype.kind == "c"), None):
        raise UnsupportedError(f"a kernel cannot compute on {type}: complex values must be legalised first")
    root = region.body[-1] if region.body and region.body[-1].op in WHOLE_ARRAY else None
    target = root.args[0] if root and root.op in UPDATES else None
    updates = ((0, region.parameter_ids.index(target)),) if target in region.parameter_ids else ()

    def build(*buffers: Value) -> None:
        elements, results = Elements(region, buffers[: len(inputs)], fast_math), buffers[len(inputs) :]
        if root is None:
            _store_each(elements, region.outputs, results)
        elif results[0].size:
            if target is not None and not updates:
                _store_each(elements, [target], results)
            _WRITERS[root.op](elements, root, results[0])

    return ops.kernel(inputs, region.output_types, build, finish=without_divisions, name=_name(region), updates=updates)


def _op_name(instruction: Instruction) -> str:
    if instruction.op != "reduce":
        return instruction.op
    return "sum" if instruction.attrs["combiner"] == "add" else instruction.attrs["combiner"].name


def _name(region: Region) -> str:
    names = [_op_name(each) for each in region.body]
    plain = {"add", "subtract", "multiply", "fma", "convert", "where"}
    ranked = sorted(dict.fromkeys(reversed(names)), key=lambda name: (name == "constant", name in VIEWS, name in plain))
    telling = [name for name in ranked[:NAMED_OPS] if name not in VIEWS and name != "constant"] or ranked[:1]
    return "_".join(sorted(telling, key=names.index)) or "copy"


def _store_each(elements: Elements, ids: Sequence[int], results: Sequence[Value]) -> None:
    def point(indices: Indices) -> None:
        for id, result in zip(ids, results, strict=True):
            elements.store(result, Place(indices), elements.element(id, Place(indices)))

    elements.loop(results[0].shape, point)


def _concatenate(elements: Elements, node: Instruction, result: Value) -> None:
    """Each part writes its own stretch. Thin neighbours of one shape share a loop, as their elements interleave."""
    axis = node.attrs["axis"]
    shapes = [elements.type(part).shape for part in node.args]
    starts = itertools.accumulate((shape[axis] for shape in shapes), initial=0)
    has_product = any(each.op in CONTRACTIONS for each in elements.definitions.values())
    interleaved = not has_product and len(shapes) <= MAX_INTERLEAVED and math.prod(result.shape[axis:]) <= THIN
    parts = zip(shapes, node.args, starts, strict=False)
    for _, run in itertools.groupby(parts, key=lambda part: part[0] if interleaved else part):
        group = list(run)

        def point(indices: Indices, group: list[tuple[tuple[int, ...], int, int]] = group) -> None:
            for _, part, start in group:
                shifted = (*indices[:axis], indices[axis] + start, *indices[axis + 1 :])
                elements.store(result, Place(shifted), elements.element(part, Place(indices)))

        if 0 not in group[0][0]:
            elements.loop(group[0][0], point)


def _scatter(elements: Elements, node: Instruction, result: Value) -> None:
    """Two updates may meet at one element, so they go in order. The elements of one update are independent."""
    _, updates, *index_ids = node.args

    def update(which: Indices) -> None:
        target = elements.checked(result.shape, index_ids, Place(which), node.attrs["mode"])

        def point(rest: Indices) -> None:
            value = elements.element(updates, Place(which + rest))
            elements.store(result, Place(target.indices + rest, target.guards), value, combiner=node.attrs["combiner"])

        rest = result.shape[len(index_ids) :]
        if math.prod(rest) > 1:
            elements.loop(rest, point)
        else:
            point((Index(),) * len(rest))

    elements.loop(elements.type(index_ids[0]).shape, update, ordered=True)


def _dynamic_update(elements: Elements, node: Instruction, result: Value) -> None:
    _, update, *start_ids = node.args

    def point(indices: Indices) -> None:
        starts = elements.block_starts(result.type, elements.type(update), start_ids)
        shifted = tuple(index + start for index, start in zip(indices, starts, strict=True))
        elements.store(result, Place(shifted), elements.element(update, Place(indices)))

    elements.loop(elements.type(update).shape, point)


def _cumulative(elements: Elements, node: Instruction, result: Value) -> None:
    axis, shape = node.attrs["axis"], result.shape

    def line(others: Indices) -> None:
        def point(along: Indices) -> None:
            place = Place((*others[:axis], *along, *others[axis:]))
            value = elements.element(node.args[0], place)
            if along[0].variable:
                value = emit("running", value, axis=along[0].variable, combiner=node.attrs["combiner"])
            elements.store(result, place, value)

        elements.loop([shape[axis]], point, ordered=True)

    elements.loop(shape[:axis] + shape[axis + 1 :], line)


def _rank(elements: Elements, node: Instruction, result: Value) -> None:
    (keys,), (*rows, count) = node.args, result.shape
    length = elements.type(keys).shape[-1]
    attrs = {**node.attrs, "count": count, "values": node.op == "sort"}

    def row(outer: Indices) -> None:
        if length == 1:
            only = Place((*outer, Index()))
            elements.store(result, only, elements.element(keys, only) if attrs["values"] else emit("index", at=Index()))
            return
        positions = ops.scratch(tensor(result.dtype, (count,)))
        elements.loop([length], lambda at: elements.element(keys, Place(outer + at)), positions, op="ranking", **attrs)
        elements.loop([count], lambda at: elements.store(result, Place(outer + at), ops.load(positions, at[0])))

    elements.loop(rows, row)


_WRITERS: dict[str, Callable[[Elements, Instruction, Value], None]] = {
    "concatenate": _concatenate,
    "scatter": _scatter,
    "dynamic_update": _dynamic_update,
    "cumulative": _cumulative,
    "rank": _rank,
    "sort": _rank,
}
