"""Write new kernels from the statements of an old one."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from passlab.core import Node, Region, Type, Value, current_graph, emit
from passlab.core.index import Index, unravelled
from passlab.core.ir import Instruction
from passlab.core.ops import kernel as ops
from passlab.core.ops.kernel import Guards, indices_of
from passlab.passes.kernel.nests import Statements, axis_names_in, fresh_name, rewritten, substituted, walk, with_attrs

Point = Mapping[str, Index]  # the old axes, in terms of the new ones
Sizes = Mapping[str, int]


class Code(NamedTuple):
    """Statements that can be copied to any point, and the value that they give, if any."""

    statements: Statements
    output: int | None = None

    @property
    def indices(self) -> list[Index]:
        return [index for each, _ in walk(self.statements, {}) for index in indices_of(each)]

    @property
    def variables(self) -> frozenset[str]:
        return frozenset().union(*(index.variables for index in self.indices))

    @property
    def only_load(self) -> Instruction | None:
        """The load, if it is nothing more."""
        first = self.statements[0] if len(self.statements) == 1 else None
        return first if first and first.op == "load" else None


def cone(statements: Statements, output: int | None = None) -> Code:
    """The statements that a value needs or, without one, that the effects need."""
    needed, kept = {output}, []
    for statement in reversed(statements):
        if not needed.isdisjoint(statement.results) or (output is None and statement.has_effect):
            kept.append(statement)
            needed.update(statement.uses)
    return Code(kept[::-1], output)


class Writer:
    """Buffers are named by the ids of the old kernel's parameters, or by those of the values that `prepare` gives."""

    def __init__(self, node: Node) -> None:
        (region,) = node.regions
        self.node = node
        self.inputs = dict(zip(region.parameter_ids, node.operands, strict=False))
        self.ranges: dict[str, int] = {}
        self.taken = axis_names_in(region.body)
        self.buffers: dict[int, Value] = {}

    def is_constant(self, code: Code) -> bool:
        loads = [each for each, _ in walk(code.statements, {}) if each.op == "load"]
        return all(
            each.args[0] in self.inputs and self.inputs[each.args[0]].producer.op == "constant" for each in loads
        )

    def prepare(self, type: Type, name: str, build: Callable[[Value], None]) -> int:
        """Add a kernel that runs first and fills one buffer."""
        (result,) = self._kernel([type], build, name=name)
        self.inputs[result.id] = result
        return result.id

    def finish(self, build: Callable[[], None]) -> tuple[Value, ...]:
        """Add the kernel that gives the old one's results."""
        result_ids = self.node.regions[0].parameter_ids[len(self.node.operands) :]

        def with_results(*results: Value) -> None:
            self.buffers.update(zip(result_ids, results, strict=True))
            build()

        return self._kernel(self.node.instruction.types, with_results, **self.node.attrs)

    def _kernel(self, types: Sequence[Type], build: Callable[..., None], **attrs: Any) -> tuple[Value, ...]:
        def body(*buffers: Value) -> None:
            self.buffers = dict(zip(self.inputs, buffers, strict=False))
            build(*buffers[len(self.inputs) :])

        graph, inputs = current_graph(), list(self.inputs.values())
        region = graph.region([*(each.type for each in inputs), *types], body)
        used = set(region.all_uses())
        kept = [at for at, id in enumerate(region.parameter_ids) if id in used or at >= len(inputs)]
        region = Region(tuple(region.parameters[at] for at in kept), region.body, (), ())
        return graph.add("kernel", [inputs[at] for at in kept if at < len(inputs)], attrs, (region,))

    def loop(self, sizes: Sizes, build: Callable[..., Any], tile: Sizes | None = None, **attrs: Any) -> Any:
        """A stage with new axes, named like the keys of `sizes`. One of a single point is just the index 0."""
        names = {key: fresh_name(key, self.taken) for key, size in sizes.items() if size != 1}
        self.ranges.update({name: sizes[key] for key, name in names.items()})
        indices = [Index.of(names.get(key, 0)) for key in sizes]
        if tile:
            attrs["tile"] = tuple((names[key], lanes) for key, lanes in tile.items() if key in names)
        if not names and not attrs.keys() & {"op", "combiners"}:
            return build(*indices)
        return ops.stage(((name, sizes[key]) for key, name in names.items()), lambda *_: build(*indices), **attrs)

    def over(self, sizes: Sizes, build: Callable[[dict[str, Index]], Any], **attrs: Any) -> Any:
        """As `loop`, but `build` gets the indices by key."""
        return self.loop(sizes, lambda *indices: build(dict(zip(sizes, indices, strict=True))), **attrs)

    def sum_of_products(self, inner: Sizes, factors: Callable[[Point], Any], **attrs: Any) -> Value:
        total: Value = self.over(inner, factors, op="contract", **attrs)
        return total

    def spread(self, position: Index, sizes: Sizes, wrap: bool = False) -> dict[str, Index]:
        """The point at a row-major position. With `wrap`, one past the end starts again, and so needs no guard."""
        position = position.modulo(math.prod(sizes.values()), self.ranges) if wrap else position
        return dict(zip(sizes, unravelled(position, list(sizes.values()), self.ranges), strict=True))

    def copy(self, code: Code, point: Point, guards: Guards = (), given: Mapping[int, Value] | None = None) -> Any:
        """Add the code at a point, with further guards on its accesses. `given` has the values that it captures."""
        graph = current_graph()
        guards = tuple((index, size) for index, size in guards if not index.is_within(size, self.ranges))
        ids = {id: value.id for id, value in (self.buffers | dict(given or {})).items()}
        outside = ~emit("inside", guards=guards) if guards and any(s.op == "check" for s in code.statements) else None

        def guarded(statement: Instruction, _: object) -> Instruction:
            if statement.op not in ("load", "store"):
                return statement
            return with_attrs(statement, guards=statement.attrs["guards"] + guards)

        statements = substituted(code.statements, point, self.ranges)
        for statement in rewritten(statements, {}, guarded) if guards else statements:
            if statement.op == "check" and outside is not None:
                emit("check", graph.value(ids[statement.args[0]]) | outside)
            else:
                graph.append(graph.copied(statement, ids))
        return None if code.output is None else graph.value(ids[code.output])
