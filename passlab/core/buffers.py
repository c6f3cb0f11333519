"""What can be read off the buffer IR: which memory a value names, who touches it, and how long it lives."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from passlab.core.ir import Instruction, Location, Module, Region, check_is_module
from passlab.core.op import OPS
from passlab.core.types import Type

IN, OUT, INOUT = "in", "out", "inout"  # an "out" operand is overwritten in full, and its old contents are not read
_FIXED_MODES = {"copy": (IN, OUT), "swap": (INOUT, INOUT)}
_NAMING_OPS = ("view", "dealloc")  # they name a buffer without touching it


class Span(NamedTuple):
    """The bytes that a value names. Its root is the value that is not a view."""

    root: int
    offset: int
    bytes: int

    def overlaps(self, other: Span) -> bool:
        end = min(self.offset + self.bytes, other.offset + other.bytes)
        return self.root == other.root and max(self.offset, other.offset) < end


def steps(region: Region) -> Iterator[Instruction]:
    """The instructions of a region and of its loops and branches, in order, but not those inside kernels."""
    yield from region.parameters
    for instruction in region.body:
        yield instruction
        for inner in control_regions(instruction):
            yield from steps(inner)


def control_regions(instruction: Instruction) -> tuple[Region, ...]:
    return () if OPS[instruction.op].isolated else instruction.regions


def modes(instruction: Instruction) -> tuple[str, ...]:
    """How an instruction uses each of its operands."""
    declared: tuple[str, ...] | None = _FIXED_MODES.get(instruction.op) or instruction.attrs.get("modes")
    return declared or (IN,) * len(instruction.args)


class Buffers:
    """The definition and the span of each value outside kernels."""

    def __init__(self, region: Region | None = None) -> None:
        self.definitions: dict[int, Instruction] = {}
        self.spans: dict[int, Span] = {}
        for instruction in steps(region) if region else ():
            self.add(instruction)

    def add(self, instruction: Instruction) -> None:
        for id, type in zip(instruction.results, instruction.types, strict=True):
            self.definitions[id] = instruction
            if instruction.op == "view":
                root, offset, _ = self.spans[instruction.args[0]]
                self.spans[id] = Span(root, offset + instruction.attrs["offset"], type.nbytes)
            else:
                self.spans[id] = Span(id, 0, type.nbytes)

    def root(self, id: int) -> int:
        return self.spans[id].root

    def kind(self, id: int) -> str:
        """The op that provides this value's memory."""
        return self.definitions[self.root(id)].op

    def is_whole(self, id: int) -> bool:
        return self.spans[id] == self.spans[self.root(id)]

    def is_writable(self, id: int) -> bool:
        return self.kind(id) in ("alloc", "weight")

    def accesses(self, instruction: Instruction) -> Iterator[tuple[int, str]]:
        """Each root that an instruction touches, with the mode. A write that may leave some bytes alone is "inout"."""
        if instruction.op in _NAMING_OPS:
            return
        for id, mode in zip(instruction.args, modes(instruction), strict=True):
            yield self.root(id), INOUT if mode == OUT and not self.is_whole(id) else mode
        for region in control_regions(instruction):
            for inner in region.body:
                yield from ((root, IN if mode == IN else INOUT) for root, mode in self.accesses(inner))
            yield from ((self.root(id), IN) for id in region.outputs)


class Lifetime(NamedTuple):
    """One `alloc`. It holds its memory from step `start` to step `end`, counted through loops and branches."""

    id: int
    name: str
    type: Type
    bytes: int
    start: int
    end: int
    offset: int | None  # in the arena, once it has a place there
    is_result: bool  # then it lives in the array that the caller gets, and not in the arena
    location: Location


def lifetimes(module: Module) -> list[Lifetime]:
    """The module's allocations, in order. Buffers that swap hold their memory until the last of them is freed."""
    check_is_module(module, "pl.lifetimes")
    buffers = Buffers(module.body)
    allocs: list[tuple[int, Instruction]] = []
    ends: dict[int, int] = {}
    partners: dict[int, set[int]] = {}

    def visit(region: Region, step: int) -> int:
        for instruction in region.body:
            step += 1
            if instruction.op == "alloc":
                allocs.append((step, instruction))
            elif instruction.op == "dealloc":
                ends[instruction.args[0]] = step
            elif instruction.op == "swap":
                group = set().union(*(partners.get(root, {root}) for root in map(buffers.root, instruction.args)))
                partners.update(dict.fromkeys(group, group))
            for inner in control_regions(instruction):
                step = visit(inner, step)
        for instruction in region.body:
            if instruction.op == "alloc":
                ends.setdefault(instruction.results[0], step + 1)
        return step + 1

    visit(module.body, -1)
    results = set(map(buffers.root, module.body.outputs))
    found = []
    for start, (_, _, (id,), (type,), attrs, _, location) in allocs:
        end = max(ends[each] for each in partners.get(id, (id,)))
        name = module.names.get(id, f"%{id}")
        found.append(Lifetime(id, name, type, type.nbytes, start, end, attrs.get("offset"), id in results, location))
    return found


def arena_bytes(module: Module) -> int:
    """The size of the block of memory that holds every buffer with an offset."""
    check_is_module(module, "pl.arena_bytes")
    allocs = (each for each in steps(module.body) if each.op == "alloc" and "offset" in each.attrs)
    return max((each.attrs["offset"] + each.types[0].nbytes for each in allocs), default=0)
