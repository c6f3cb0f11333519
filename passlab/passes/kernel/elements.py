"""Compute one element of a fused value, by composing index maps down to loads from the kernel's inputs.

Each primitive says here which elements of its operands it needs. A view only changes the index, an elementwise op
repeats itself on scalars, and a reduction or a contraction opens a stage.
"""

from __future__ import annotations

import itertools
import math
from collections import ChainMap
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from passlab.core import Value, constant, current_graph, emit
from passlab.core.combiners import as_combiner
from passlab.core.index import Index, linear, unravelled
from passlab.core.ir import Instruction, Region
from passlab.core.literal import Literal
from passlab.core.op import OPS
from passlab.core.ops import kernel as ops
from passlab.core.ops.kernel import Guards
from passlab.core.types import MAX_ELEMENTS, Type, row_major_strides, tensor

Indices = tuple[Index, ...]
PURE_VIEWS = ("reshape", "transpose", "broadcast", "slice", "windows")


class Place(NamedTuple):
    """An element's indices. Where a guard fails they are out of range, and the element's value does not matter."""

    indices: Indices
    guards: Guards = ()


def axis_names() -> Iterator[str]:
    for suffix in itertools.count():
        yield from (f"{letter}{suffix or ''}" for letter in "ijkmnpqrstuvw")


class Elements:
    """Adds the scalar code for a region of primitives to the kernel that is being built."""

    def __init__(self, region: Region, buffers: Sequence[Value], fast_math: bool) -> None:
        self.fast_math = fast_math
        self.definitions = {result: each for each in region.walk() for result in each.results}
        self.buffers = dict(zip(region.parameter_ids, buffers, strict=True))
        self.ranges: dict[str, int] = {}
        self.dynamic: dict[str, Value] = {}  # run-time values that indices use as variables
        self.known: ChainMap[Any, tuple[Value, ...]] = ChainMap()
        self.names = axis_names()

    def type(self, id: int) -> Type:
        producer = self.definitions[id]
        return producer.types[producer.results.index(id)]

    def element(self, id: int, place: Place) -> Value:
        producer = self.definitions[id]
        key = producer.results[0], place if producer.op != "constant" else None
        if key not in self.known:
            graph = current_graph()
            outer = graph.location
            if id not in self.buffers:  # a load belongs to the line that uses it
                graph.location = producer.location
            found = self._compute(producer, place)
            self.known[key] = found if isinstance(found, tuple) else (found,)
            graph.location = outer
        return self.known[key][producer.results.index(id)]

    def _compute(self, node: Instruction, place: Place) -> Any:
        if node.types[0].size == 0:
            return tuple(constant(0, type.dtype) for type in node.types)
        if OPS[node.op].elementwise:
            return current_graph().add(node.op, [self.element(arg, place) for arg in node.args], node.attrs)
        return getattr(self, f"_{node.op}")(node, place)

    def scalar(self, id: int) -> Value:
        return self.element(id, Place(()))

    def loop(self, sizes: Sequence[int], build: Callable[[Indices], Any], *operands: Value, **attrs: Any) -> Any:
        """A stage over these sizes. `build` gets its indices; an axis of one point needs no variable."""
        names = [None if size == 1 else next(self.names) for size in sizes]
        axes = [(name, size) for name, size in zip(names, sizes, strict=True) if name]
        self.ranges.update(axes)
        self.known = self.known.new_child()
        result = ops.stage(axes, lambda *_: build(tuple(Index.of(name or 0) for name in names)), *operands, **attrs)
        self.known = self.known.parents
        return result

    def variable(self, id: int, place: Place, size: int | None = None) -> Index:
        """An element of an integer array as an index. With a size, it is clamped into `range(size)`."""
        if (node := self.definitions[id]).op == "constant":
            return _fixed_index(int(node.attrs["value"].scalar), size)
        value = self.element(id, place)
        if size == 1:
            return Index()
        if value.constant is not None:
            return _fixed_index(int(value.constant), size)
        if value.dtype == np.uint64:
            value = emit("minimum", value, constant(np.iinfo(np.int64).max, np.uint64))
        value, name = value.astype(np.int64), f"_{len(self.dynamic)}"
        if size:
            value = emit("minimum", emit("maximum", value, constant(0, np.int64)), constant(size - 1, np.int64))
            self.ranges[name] = size
        self.dynamic[name] = value
        return Index.of(name)

    def access(
        self, op: str, *operands: Value, at: Index | None = None, guards: Guards | None = None, **attrs: Any
    ) -> Any:
        """Add an op that has indices, with the run-time values that they use as its last operands."""
        needed = [each for each in guards or () if not each[0].is_within(each[1], self.ranges)]
        indices = [*([] if at is None else [at]), *(index for index, _ in needed)]
        used = sorted({name for index in indices for name in index.variables if name in self.dynamic})
        numbered = {name: Index.of(f"${position}") for position, name in enumerate(used)}
        if at is not None:
            attrs["at"] = at.substitute(numbered)
        if guards is not None:
            attrs["guards"] = tuple((index.substitute(numbered), size) for index, size in needed)
        return emit(op, *operands, *(self.dynamic[name] for name in used), **attrs)

    def store(self, buffer: Value, place: Place, value: Value, **attrs: Any) -> None:
        at = linear(place.indices, buffer.shape, self.ranges)
        self.access("store", buffer, value, at=at, guards=place.guards, **attrs)

    def checked(self, shape: Sequence[int], index_ids: Sequence[int], place: Place, mode: str) -> Place:
        """Where index arrays point in the leading axes of an array, with the guards that the mode asks for."""
        indices, guards = [], []
        for id, size in zip(index_ids, shape, strict=False):
            counted = self._as_index(id, place)
            if counted is not None and counted.is_within(size, self.ranges):
                indices.append(counted)
                continue
            indices.append(self.variable(id, place, size if mode == "clip" else None))
            if mode != "clip":
                guards.append((indices[-1], size))
        if guards and mode == "raise":
            ok = self.access("inside", guards=tuple(guards))
            emit("check", ok | ~self.access("inside", guards=place.guards) if place.guards else ok)
        return Place(tuple(indices), place.guards + tuple(guards))

    def _as_index(self, id: int, place: Place) -> Index | None:
        """An element of an index array as an index map, if it is just a view of an iota."""
        node = self.definitions[id]
        while node.op in PURE_VIEWS:
            node, place = self.definitions[node.args[0]], self._moved(node, place)
        wide = node.op == "iota" and node.types[0].dtype == np.int64
        return place.indices[node.attrs["axis"]] if wide else None

    def _moved(self, node: Instruction, place: Place) -> Place:
        """The place in a view's operand."""
        indices, attrs, shape = place.indices, node.attrs, self.type(node.args[0]).shape
        if node.op == "reshape":
            indices = _reshaped(indices, node.types[0].shape, shape, self.ranges)
        elif node.op == "transpose":
            indices = tuple(indices[attrs["permutation"].index(axis)] for axis in range(len(shape)))
        elif node.op == "broadcast":
            trailing = indices[len(indices) - len(shape) :]
            indices = tuple(Index() if size == 1 else index for index, size in zip(trailing, shape, strict=True))
        elif node.op == "slice":
            # A step that is never taken may be too large for an address.
            steps = (step if count > 1 else 1 for step, count in zip(attrs["steps"], node.types[0].shape, strict=True))
            axes = zip(indices, attrs["starts"], steps, strict=True)
            indices = tuple(index * step + start for index, start, step in axes)
        else:
            window = zip(indices, indices[len(shape) :], attrs["strides"], attrs["dilations"], strict=False)
            indices = tuple(position * stride + offset * gap for position, offset, stride, gap in window)
        return Place(indices, place.guards)

    def _view(self, node: Instruction, place: Place) -> Value:
        return self.element(node.args[0], self._moved(node, place))

    _reshape = _transpose = _broadcast = _slice = _windows = _view

    def _parameter(self, node: Instruction, place: Place) -> Value:
        buffer = self.buffers[node.results[0]]
        return self.access("load", buffer, at=linear(place.indices, buffer.shape, self.ranges), guards=place.guards)

    def _constant(self, node: Instruction, place: Place) -> Value:
        return constant(Literal.splat(node.attrs["value"].scalar, tensor(node.types[0].dtype)))

    def _iota(self, node: Instruction, place: Place) -> Value:
        return self.access("index", at=place.indices[node.attrs["axis"]]).astype(node.types[0].dtype)

    def _pad(self, node: Instruction, place: Place) -> Value:
        x, fill = node.args
        indices, guards = [], []
        axes = zip(place.indices, self.type(x).shape, node.attrs["low"], node.attrs["interior"], strict=True)
        for index, size, low, between in axes:
            indices.append((index - low).divided(between + 1, self.ranges))
            guards += [(indices[-1], size), ((index - low).modulo(between + 1, self.ranges), 1)]
        is_zero = self._has_bits(fill, node.types[0].dtype.type(0))
        return self._filled(x, tuple(indices), guards, place, lambda: self.scalar(fill), is_zero)

    def _filled(
        self, x: int, indices: Indices, guards: Any, outer: Place, fill: Callable[[], Value], fill_is_zero: bool
    ) -> Value:
        """An element of x where the guards hold, and the fill elsewhere."""
        guards = tuple(each for each in guards if not each[0].is_within(each[1], self.ranges))
        if any(index.bounds(self.ranges)[1] < 0 or index.bounds(self.ranges)[0] >= size for index, size in guards):
            return fill()
        value = self.element(x, Place(indices, outer.guards + guards))
        if not guards or (fill_is_zero and value.producer.op == "load" and self._is_viewed_input(x)):
            return value  # a load gives 0 outside its guards
        return emit("where", self.access("inside", guards=guards), value, fill())

    def _is_viewed_input(self, id: int) -> bool:
        while self.definitions[id].op in PURE_VIEWS:
            id = self.definitions[id].args[0]
        return id in self.buffers

    def _gather(self, node: Instruction, place: Place) -> Value:
        x, *index_ids = node.args
        rank = self.type(index_ids[0]).ndim
        found = self.checked(
            self.type(x).shape, index_ids, Place(place.indices[:rank], place.guards), node.attrs["mode"]
        )
        return self.element(x, Place(found.indices + place.indices[rank:], found.guards))

    def block_starts(self, whole: Type, block: Type, start_ids: Sequence[int]) -> Indices:
        axes = zip(start_ids, whole.shape, block.shape, strict=True)
        return tuple(self.variable(id, Place(()), limit - size + 1) for id, limit, size in axes)

    def _dynamic_slice(self, node: Instruction, place: Place) -> Value:
        x, *start_ids = node.args
        starts = self.block_starts(self.type(x), node.types[0], start_ids)
        return self.element(x, Place(tuple(map(Index.__add__, place.indices, starts)), place.guards))

    def _reduce(self, node: Instruction, place: Place) -> tuple[Value, ...]:
        axes, combiner = node.attrs["axes"], node.attrs["combiner"]
        terms, inits = node.args[: combiner.arity], node.args[combiner.arity :]
        shape = self.type(terms[0]).shape

        def term(reduced: Indices) -> list[Value]:
            inner, outer = iter(reduced), iter(place.indices)
            indices = tuple(next(inner if axis in axes else outer) for axis in range(len(shape)))
            return [self.element(each, Place(indices, place.guards)) for each in terms]

        ordered = combiner.needs_order(node.types[0].dtype) and not self.fast_math
        found = self.loop([shape[axis] for axis in axes], term, combiners=(combiner,), ordered=ordered)
        totals = found if isinstance(found, tuple) else (found,)
        identities = combiner.identities(totals[0].dtype)
        if all(self._has_bits(init, identity) for init, identity in zip(inits, identities, strict=True)):
            return totals
        return tuple(combiner.combine([self.scalar(init) for init in inits], totals))

    def _has_bits(self, id: int, scalar: np.generic) -> bool:
        node = self.definitions[id]
        return node.op == "constant" and node.attrs["value"].scalar.tobytes() == scalar.tobytes()

    def _sum_of_products(self, sizes: Sequence[int], factors: Callable[[Indices], list[Value]], type: Type) -> Value:
        if type.dtype != bool:
            return self.loop(sizes, lambda at: [each.astype(type.dtype) for each in factors(at)], op="contract")
        any_of = (as_combiner("logical_or"),)
        return self.loop(sizes, lambda indices: emit("logical_and", *factors(indices)), combiners=any_of)

    def _matmul(self, node: Instruction, place: Place) -> Value:
        (a, b), (*batch, row, column) = node.args, place.indices

        def factors(inner: Indices) -> list[Value]:
            left, right = (*batch, row, *inner), (*batch, *inner, column)
            return [self.element(a, Place(left, place.guards)), self.element(b, Place(right, place.guards))]

        return self._sum_of_products(self.type(a).shape[-1:], factors, node.types[0])

    def _conv(self, node: Instruction, place: Place) -> Value:
        (x, w), (image, filter_index, *positions), attrs = node.args, place.indices, node.attrs
        filters, depth, *window = self.type(w).shape
        group = filter_index.divided(filters // attrs["groups"], self.ranges)

        def factors(inner: Indices) -> list[Value]:
            *offsets, channel = inner
            axes = zip(positions, offsets, attrs["strides"], attrs["dilations"], attrs["pads"], strict=True)
            pixel = [position * stride + offset * gap - low for position, offset, stride, gap, (low, _) in axes]
            guards = zip(pixel, self.type(x).shape[2:], strict=True)
            indices = (image, group * depth + channel, *pixel)
            value = self._filled(x, indices, guards, place, lambda: constant(0, self.type(x).dtype), True)
            return [value, self.element(w, Place((filter_index, channel, *offsets), place.guards))]

        return self._sum_of_products((*window, depth), factors, node.types[0])


def _fixed_index(number: int, size: int | None) -> Index:
    """Clamped into `range(size)`. With no size, one that is outside every array stays so, but fits an address."""
    return Index.of(min(max(number, 0), size - 1) if size else min(max(number, -1), MAX_ELEMENTS))


def _reshaped(indices: Indices, shape: Sequence[int], wanted: Sequence[int], ranges: dict[str, int]) -> Indices:
    """Runs of axes that hold the same elements in both shapes are mapped apart, which keeps the indices simple."""
    cuts = sorted({*row_major_strides(tuple(shape))} & {*row_major_strides(tuple(wanted))} | {math.prod(shape)})
    found = [Index()] * len(wanted)
    for low, high in itertools.pairwise(cuts):
        old, new = (
            [axis for axis, stride in enumerate(row_major_strides(tuple(sizes))) if low <= stride < high]
            for sizes in (shape, wanted)
        )
        position = linear([indices[axis] for axis in old], [shape[axis] for axis in old], ranges)
        for axis, index in zip(new, unravelled(position, [wanted[axis] for axis in new], ranges), strict=True):
            found[axis] = index
    return tuple(found)
