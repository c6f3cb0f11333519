"""The verifier's checks of memory: no use after free, double free, leak, write to a constant or clash in the arena."""

from __future__ import annotations

import heapq
from bisect import bisect_left

from passlab.core.buffers import IN, Buffers, control_regions, lifetimes, modes
from passlab.core.errors import VerifyError
from passlab.core.ir import Instruction, Module, Region
from passlab.core.op import require
from passlab.core.types import type_of
from passlab.core.verify import node_error

_MEMORY_OPS = frozenset({"alloc", "dealloc", "view", "weight", "copy", "swap", "launch", "apply", "invoke"})


def verify_buffers(module: Module) -> None:
    if not _MEMORY_OPS.isdisjoint(module.body.ops):
        _Checker(module).region(module.body)
        _check_arena(module)


class _Checker:
    def __init__(self, module: Module) -> None:
        self.module = module
        self.buffers = Buffers(module.body)
        self.results = set(map(self.buffers.root, module.body.outputs))
        self.freed: set[int] = set()
        self.unwritten: set[int] = set()
        self.homes: dict[int, Region] = {}  # the region that allocated each buffer
        self.partners: dict[int, set[int]] = {}
        self.weights: set[str] = set()

    def name(self, id: int) -> str:
        return self.module.names.get(id, f"%{id}")

    def fault(self, id: int, message: str) -> VerifyError:
        return node_error(self.module, self.buffers.definitions[id], message)

    def region(self, region: Region) -> None:
        for step in region.body:
            try:
                self.step(step, region)
            except VerifyError as error:
                raise node_error(self.module, step, str(error)) from None
            for inner in control_regions(step):
                self.region(inner)
        outputs = set(map(self.buffers.root, region.outputs))
        for root in outputs & self.freed:
            raise self.fault(root, f"use after free: {self.name(root)} is an output")
        for id in (step.results[0] for step in region.body if step.op == "alloc"):
            if id not in self.freed and id not in outputs:
                raise self.fault(id, f"leak: {self.name(id)} is never freed")

    def step(self, step: Instruction, region: Region) -> None:
        if step.op == "dealloc":
            self.dealloc(step.args[0], region)
            return
        for root in map(self.buffers.root, step.args):
            require(root not in self.freed, f"use after free of {self.name(root)}")
        if step.op == "alloc":
            self.homes[step.results[0]] = region
            self.unwritten.update(step.results if step.types[0].size else ())
        elif step.op == "weight":
            self.weight(step, region)
        elif step.op == "view":
            require(self.buffers.spans[step.results[0]].offset % step.types[0].dtype.itemsize == 0, "it is not aligned")
        elif step.op == "swap":
            self.swap(step)
        else:
            self.operands(step)

    def dealloc(self, id: int, region: Region) -> None:
        require(id in self.homes, f"only what an alloc gave can be freed, and {self.name(id)} is not that")
        require(id not in self.freed, f"double free of {self.name(id)}")
        require(self.homes[id] is region, f"{self.name(id)} must be freed in the region that allocated it")
        self.freed.add(id)

    def weight(self, step: Instruction, region: Region) -> None:
        name, weights = step.attrs["name"], self.module.weights
        require(name in weights and type_of(weights[name])[:2] == step.types[0][:2], "the module has no such weight")
        require(name not in self.weights and region is self.module.body, "a weight is named once, outside any region")
        self.weights.add(name)

    def swap(self, step: Instruction) -> None:
        one, other = roots = [self.buffers.root(id) for id in step.args]
        require(all(root in self.homes for root in roots), "only allocated buffers can swap")
        require(all(map(self.buffers.is_whole, step.args)), "only whole buffers can swap")
        require(self.homes[one] is self.homes[other], "buffers that swap must be allocated in one region")
        group = self.partners.get(one, {one}) | self.partners.get(other, {other})
        require(len(group & self.results) < 2, "two outputs cannot swap")
        self.partners.update(dict.fromkeys(group, group))
        self.unwritten -= group

    def operands(self, step: Instruction) -> None:
        operands = [(self.buffers.spans[id], mode) for id, mode in zip(step.args, modes(step), strict=True)]
        for span, mode in operands:
            require(mode != IN or span.root not in self.unwritten, f"it reads {self.name(span.root)} before any write")
        for at, (span, mode) in enumerate(operands):
            if mode == IN:
                continue
            kind = {"parameter": "an input", "constant": "a constant"}.get(self.buffers.kind(span.root), "read-only")
            require(self.buffers.is_writable(span.root), f"it writes to {self.name(span.root)}, which is {kind}")
            self.unwritten.discard(span.root)
            if step.op == "launch":
                others = (other for position, (other, _) in enumerate(operands) if position != at)
                require(not any(map(span.overlaps, others)), f"it writes {self.name(span.root)} and has it twice")


def _check_arena(module: Module) -> None:
    """Buffers that are alive together must not overlap."""
    alive: list[tuple[int, int, str]] = []  # (offset, end, name), in order
    deaths: list[tuple[int, tuple[int, int, str]]] = []
    for buffer in lifetimes(module):
        if buffer.offset is None or not buffer.bytes:
            continue
        while deaths and deaths[0][0] < buffer.start:
            del alive[bisect_left(alive, heapq.heappop(deaths)[1])]
        place = buffer.offset, buffer.offset + buffer.bytes, buffer.name
        at = bisect_left(alive, place)
        for start, stop, name in alive[max(at - 1, 0) : at + 1]:
            if max(start, place[0]) < min(stop, place[1]):
                raise node_error(module, module.definition(buffer.id), f"it overlaps {name} in the arena")
        alive.insert(at, place)
        heapq.heappush(deaths, (buffer.end, place))
