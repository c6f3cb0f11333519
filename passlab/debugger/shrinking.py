"""Smaller versions of a program and its inputs: fewer nodes, smaller shapes and plainer numbers."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from passlab.core.graph import Graph
from passlab.core.ir import Instruction, Module, Region
from passlab.core.literal import Literal
from passlab.core.numerics import is_inexact, round_to, widen
from passlab.core.op import require
from passlab.core.types import Shape
from passlab.core.value import Value
from passlab.debugger.runs import Run, evaluate

Cut = Callable[[Shape], tuple[slice, ...]]

MAX_EDITED_ELEMENTS = 16  # of an input whose elements are made plainer one by one


class Program:
    """A module with its inputs. `parent` is a run of the program that it was made from, which limits its loops."""

    def __init__(self, module: Module, inputs: Sequence[np.ndarray], parent: Run | None = None) -> None:
        self.module, self.inputs, self.parent = module, tuple(inputs), parent

    @property
    def nodes(self) -> tuple[Instruction, ...]:
        return self.module.body.body

    @cached_property
    def run(self) -> Run:
        return evaluate(self.module, self.inputs, self.parent)

    def _child(self, module: Module, inputs: Sequence[np.ndarray]) -> Program:
        return Program(module, inputs, self.run.without_memory())

    def only(self, kept: Collection[int]) -> Program:
        """With just the nodes at these positions. What they use becomes an input, and what they leave an output."""
        module, nodes = self.module, [self.nodes[at] for at in sorted(kept)]
        own = {id for each in nodes for id in each.results}
        used = {id: None for each in nodes for id in each.uses}
        inputs = [id for id in used if id not in own]
        parameters = [_input_for(module.value(id)) for id in inputs]
        outputs = [id for each in nodes for id in each.results if id not in used or id in module.body.outputs]
        body = Region(tuple(parameters), tuple(nodes), tuple(outputs), tuple(module.value(id).type for id in outputs))
        needs_weights = not body.ops.isdisjoint(("read_weight", "write_weight"))
        smaller = module.replace(body=body, keep=module.keep & own, weights=module.weights if needs_weights else {})
        return self._child(smaller, [np.array(self.run.values[id], order="C") for id in inputs])

    def ancestors(self, ids: Collection[int], depth: float) -> set[int]:
        """The positions of the nodes that lie at most `depth` nodes before these values. Constants come free."""
        depths, found = dict.fromkeys(ids, 0), set()
        constants: set[int] = set()
        for each in self.nodes:
            if each.is_pure and constants.issuperset(each.uses):
                constants.update(each.results)
        for at, each in reversed(list(enumerate(self.nodes))):
            reached = [depths[id] for id in each.results if id in depths]
            if reached and (min(reached) <= depth or each.results[0] in constants):
                found.add(at)
                for id in each.uses:
                    depths[id] = min(depths.get(id, len(self.nodes)), min(reached) + 1)
        return found

    def opened(self, position: int, region: Region) -> Program:
        """With a loop or a branch replaced by one run of one of its regions."""
        node, module = self.nodes[position], self.module
        renamed = dict(zip(region.parameter_ids, node.args[len(node.args) - len(region.parameters) :], strict=True))
        nodes = (*self.nodes[:position], *(each.renamed(renamed) for each in region.body))
        whole = self._child(module.replace(body=Region(module.body.parameters, nodes, (), ())), self.inputs)
        return whole.only(range(len(nodes)))

    def cut(self, cut: Cut) -> Program:
        """With every array cut down, and the types worked out again. The ops may well refuse."""
        with Graph() as graph:
            region = _cut_region(graph, self.module.body, {}, cut)
        require(_elements(region) < _elements(self.module.body), "nothing was cut")
        inputs = [np.array(each[cut(each.shape)], order="C") for each in self.inputs]
        return self._child(self.module.replace(body=region, next_id=graph.next_id, names={}, keep=frozenset()), inputs)

    def cuts(self) -> Iterator[Cut]:
        """The boldest first. Axes of one size are cut together, and then those of one shape."""
        shapes = list(dict.fromkeys(type.shape for each in self.module.body.walk() for type in each.types))
        yield lambda shape: (slice(1),) * len(shape)
        for size in sorted({size for shape in shapes for size in shape if size > 1}, reverse=True):
            halves = slice(size // 2), slice(size // 2, size)
            fractions = [slice(size // parts) for parts in (3, 5, 7) if size % parts == 0]  # a reshape may split it
            for part in (*halves, *fractions, slice(size - size // 4), slice(size - 1), slice(1, size)):
                if len(range(size)[part]) < size:
                    yield partial(_cut_axes_of_size, size, part)
        for shape in shapes:
            for axis, size in enumerate(shape):
                for part in (slice(size // 2), slice(size // 2, size)) if size > 1 else ():
                    yield partial(_cut_one_axis, shape, axis, part)

    def plainer(self, position: int) -> Iterator[Callable[[np.ndarray], np.ndarray]]:
        """Edits of one input, the boldest first."""
        yield from (np.ones_like, np.zeros_like)
        array = self.inputs[position]
        if is_inexact(array.dtype):
            yield from (partial(_rounded, digits=digits) for digits in (1, 2, 4))
        if 1 < array.size <= MAX_EDITED_ELEMENTS:
            yield from (partial(_with_one, at=at) for at in range(array.size))

    def with_input(self, position: int, array: np.ndarray) -> Program:
        return self._child(self.module, (*self.inputs[:position], array, *self.inputs[position + 1 :]))


def _input_for(value: Value) -> Instruction:
    return Instruction("parameter", (), (value.id,), (value.type,), location=value.producer.location)


def _cut_axes_of_size(size: int, part: slice, shape: Shape) -> tuple[slice, ...]:
    return tuple(part if each == size else slice(None) for each in shape)


def _cut_one_axis(of_shape: Shape, axis: int, part: slice, shape: Shape) -> tuple[slice, ...]:
    return (*[slice(None)] * axis, part) if shape == of_shape else ()


def _cut_region(graph: Graph, region: Region, values: dict[int, Any], cut: Cut) -> Region:
    def build(*parameters: Any) -> list[Any]:
        values.update(zip(region.parameter_ids, parameters, strict=True))
        pairs = zip(graph.parameters, region.parameters, strict=True)
        graph.parameters[:] = [new._replace(location=old.location) for new, old in pairs]
        for each in region.body:
            regions = tuple(_cut_region(graph, inner, values, cut) for inner in each.regions)
            types = [type.with_shape(_cut_shape(type.shape, cut)) for type in each.types]
            operands, attrs = [values[arg] for arg in each.args], _cut_attrs(each.attrs, cut)
            if each.op == "reshape":
                attrs["shape"] = _holding(attrs["shape"], operands[0].shape)
            elif each.op == "slice":
                attrs |= _within(operands[0].shape, **attrs)
            graph.location = each.location
            results = graph.add(each.op, operands, attrs, regions, types)
            values.update(zip(each.results, results, strict=True))
        return [values[id] for id in region.outputs]

    return graph.region([type.with_shape(_cut_shape(type.shape, cut)) for type in region.parameter_types], build)


def _elements(region: Region) -> int:
    return sum(type.size for each in region.walk() for type in each.types)


def _cut_shape(shape: Shape, cut: Cut) -> Shape:
    return np.broadcast_to(0, shape)[cut(shape)].shape


def _cut_attrs(attrs: Mapping[str, Any], cut: Cut) -> dict[str, Any]:
    def cut_down(name: str, value: Any) -> Any:
        if isinstance(value, Literal):
            part = np.asarray(value.array[cut(value.type.shape)])
            return Literal(part if value.is_splat else part.copy(), value.type.with_shape(part.shape))
        return _cut_shape(value, cut) if name == "shape" else value

    return {name: cut_down(name, value) for name, value in attrs.items()}


def _holding(shape: Shape, operand: Shape) -> Shape:
    """A reshape's result, with one axis scaled to fit its cut operand: if possible, one that it merged or split."""
    for axis in sorted(range(len(shape)), key=lambda axis: (shape[axis] == 1, shape[axis] in operand)):
        others = math.prod(shape[:axis] + shape[axis + 1 :])
        if others and math.prod(operand) % others == 0:
            return (*shape[:axis], math.prod(operand) // others, *shape[axis + 1 :])
    return shape


def _within(operand: Shape, starts: Shape, steps: Shape, shape: Shape) -> dict[str, Shape]:
    """A slice of a cut operand: one that starts past its end starts at its last element, and none goes beyond it."""
    starts = tuple(min(start, max(size - 1, 0)) for start, size in zip(starts, operand, strict=True))
    room = (len(range(size)[start::step]) for size, start, step in zip(operand, starts, steps, strict=True))
    return {"starts": starts, "shape": tuple(map(min, shape, room))}


def _with_one(array: np.ndarray, at: int) -> np.ndarray:
    edited = array.copy()
    edited.flat[at] = 1
    return edited


def _rounded(array: np.ndarray, digits: int) -> np.ndarray:
    """To so many significant digits."""
    with np.errstate(all="ignore"):
        wide = widen(array)
        scale = 10.0 ** (np.floor(np.log10(np.abs(wide))) + 1 - digits)
        rounded = round_to(np.round(wide / scale) * scale, array.dtype)
        return np.where(np.isfinite(rounded), rounded, array)
