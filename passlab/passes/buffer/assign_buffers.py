"""Give every value a buffer of its own, so that kernels write to memory and give no results.

    %y = kernel(%x)   ->   %y = alloc;  launch(in %x, out %y);  ...;  dealloc(%y)

A reshape becomes a view. A loop keeps its state in buffers that the end of each turn copies into, and
both sides of a branch copy into the same ones. Wherever sharing might be wrong there is a copy: the next
passes remove those that they can prove needless.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from passlab.core.buffers import IN, INOUT, OUT, Buffers, steps
from passlab.core.graph import emit
from passlab.core.ir import Instruction, Module, Node, Region
from passlab.core.ops.buffers import alloc, copy, view
from passlab.core.rebuild import Rebuilder
from passlab.passes.buffer.editing import with_deallocs

if TYPE_CHECKING:
    from passlab.core.value import Value


def assign_buffers(module: Module) -> Module:
    module = _with_weight_buffers(module)
    with Rebuilder(module) as rebuilder:
        assigner = _Assigner(rebuilder)
        for node in rebuilder.nodes(*assigner.converters, enter=lambda each: each.op != "launch"):
            if node.op not in ("while", "cond") or _carries_values(node):
                rebuilder.replace(node, assigner.converters[node.op](node))
    return with_deallocs(_with_fresh_outputs(rebuilder.finish()))


def _carries_values(node: Node) -> bool:
    return bool(node.instruction.results) or any(region.parameters for region in node.regions)


def _same_bytes(node: Node) -> Value:
    return view(node.operands[0], node.result.type)


def _copy_of(value: Value) -> Value:
    buffer = alloc(value.type)
    copy(value, buffer)
    return buffer


class _Assigner:
    """For each op that gives values, the steps on buffers that take its place."""

    def __init__(self, rebuilder: Rebuilder) -> None:
        self.graph = rebuilder
        self.weights = {
            each.attrs["name"]: each.results[0] for each in rebuilder.source.body.body if each.op == "weight"
        }
        self.converters: dict[str, Callable[[Node], Value | Sequence[Value] | None]] = {
            "kernel": self.kernel,
            "reshape": _same_bytes,
            "reinterpret": _same_bytes,
            "read_buffer": lambda node: _copy_of(node.operands[0]),
            "read_weight": lambda node: _copy_of(self.weight(node)),
            "write_weight": lambda node: copy(node.operands[0], self.weight(node)),
            "callback": self.callback,
            "while": self.loop,
            "cond": self.branch,
        }

    def weight(self, node: Node) -> Value:
        return self.graph.value(self.weights[node.attrs["name"]])

    def kernel(self, node: Node) -> list[Value]:
        inputs, (region,), attrs = node.operands, node.regions, dict(node.attrs)
        updates = dict(attrs.pop("updates", ()))
        results = [alloc(type) for type in node.instruction.types]
        for result, updated in updates.items():
            copy(inputs[updated], results[result])
        modes = [IN] * len(inputs) + [INOUT if at in updates else OUT for at in range(len(results))]
        used = {id for instruction in region.body for id in instruction.uses}
        needed = [at for at, id in enumerate(region.parameter_ids) if id in used or modes[at] != IN]
        region = Region(tuple(region.parameters[at] for at in needed), region.body, (), ())
        operands = [*inputs, *results]
        attrs["modes"] = tuple(modes[at] for at in needed)
        emit("launch", *[operands[at] for at in needed], regions=(region,), **attrs)
        return results

    def callback(self, node: Node) -> list[Value]:
        results = [alloc(type) for type in node.instruction.types]
        modes = (IN,) * len(node.operands) + (OUT,) * len(results)
        emit("invoke", *node.operands, *results, modes=modes, **node.attrs)
        return results

    def loop(self, node: Node) -> list[Value]:
        test, body = node.regions
        state = [_copy_of(value) for value in node.operands]

        def turn() -> None:
            outputs = self.splice(body, state)
            own = {each.results[0] for each in body.body if each.op == "alloc"}
            changed = [(new, old) for new, old in zip(outputs, state, strict=True) if new.id != old.id]
            # A new value may be an old one, as in `a, b = b, a`. Those are set aside before any is overwritten.
            for new, old in [(new if new.id in own else _copy_of(new), old) for new, old in changed]:
                copy(new, old)

        emit(
            "while",
            regions=(self.graph.region((), lambda: self.splice(test, state)), self.graph.region((), turn)),
            **node.attrs,
        )
        return state

    def branch(self, node: Node) -> list[Value]:
        predicate, *operands = node.operands
        results = [alloc(type) for type in node.instruction.types]

        def side(region: Region) -> Region:
            def build() -> None:
                for output, result in zip(self.splice(region, operands), results, strict=True):
                    copy(output, result)

            return self.graph.region((), build)

        emit("cond", predicate, regions=tuple(map(side, node.regions)), **node.attrs)
        return results

    def splice(self, region: Region, operands: Sequence[Value]) -> list[Value]:
        """Add a region's steps, under their own ids, with these buffers for its parameters. Give its outputs."""
        ids = dict(zip(region.parameter_ids, (each.id for each in operands), strict=True))
        for instruction in region.body:
            self.graph.append(instruction.renamed(ids))
        return [self.graph.value(ids.get(output, output)) for output in region.outputs]


def _with_weight_buffers(module: Module) -> Module:
    """Name the buffer of each mutable weight at the top, where every step can see it."""
    if not module.weights:
        return module
    graph = Rebuilder(module)
    named = {each.attrs["name"] for each in module.body.body if each.op == "weight"}
    for instruction in steps(module.body):
        if instruction.op in ("read_weight", "write_weight") and instruction.attrs["name"] not in named:
            named.add(instruction.attrs["name"])
            types = instruction.types or (module.value(instruction.args[0]).type,)
            graph.append(Instruction("weight", (), graph.new_ids(1), types, {"name": instruction.attrs["name"]}))
    if not graph.body:
        return module
    return module.replace(body=module.body.with_body((*graph.body, *module.body.body)), next_id=graph.next_id)


def _with_fresh_outputs(module: Module) -> Module:
    """The caller owns each output, so it must be the whole of a buffer that is no input and no other output."""
    buffers, taken, outputs = Buffers(module.body), set(), []
    with Rebuilder(module) as graph:
        for id in module.body.outputs:
            node = Node(module, buffers.definitions[id])
            if buffers.kind(id) != "alloc" or not buffers.is_whole(id) or buffers.root(id) in taken:
                graph.choose(node, "copy-output", "an output may share memory with nothing else")
                if not graph.listener.stopped_early:
                    graph.location = node.location
                    outputs.append(_copy_of(graph.value(id)).id)
                    continue
            taken.add(buffers.root(id))
            outputs.append(id)
    if not graph.body:
        return module
    body = Region(module.body.parameters, (*module.body.body, *graph.body), tuple(outputs), module.body.output_types)
    return module.replace(body=body, next_id=graph.next_id)
