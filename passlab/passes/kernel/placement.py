"""Decide which values go to memory. Every other value is computed inside each kernel that uses it.

The walk runs from the outputs backwards, so each node knows every way in which it would be read: by which kernel,
through which views, and how many times. A value goes to memory when computing it that often costs more.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from passlab.core.ir import Instruction, Module, Region
from passlab.core.op import OPS
from passlab.core.types import Type, is_narrow_float
from passlab.passes.regions import regions

VIEWS = frozenset({"reshape", "transpose", "broadcast", "slice", "windows", "pad", "dynamic_slice", "iota"})
CONTRACTIONS = frozenset({"matmul", "conv"})
LOOPS = CONTRACTIONS | {"reduce"}
UPDATES = frozenset({"scatter", "dynamic_update"})  # of their first operand
# Each of these can only be a kernel's last op.
WHOLE_ARRAY = UPDATES | {"concatenate", "cumulative", "rank", "sort"}
FUSIBLE = VIEWS | LOOPS | WHOLE_ARRAY | {"gather"}

# Costs are in simple vector instructions.
MEMORY_COST = 2
COSTS = {"divide": 4, "sqrt": 4, "gather": 8, "floor_divide": 16, "remainder": 16, "truncate_divide": 16, "fmod": 16}
FUNCTION_COST = 16
UNCACHED_BYTES = 1 << 20
SCALAR_BUDGET = 40  # a scalar is computed once before the loops, so it may cost this much
SHORT_REDUCTION = 16  # terms; one this short is unrolled, like elementwise work
MAX_DEPTH = 100  # a longer chain is cut, which keeps kernels small and compile time linear


class Read(NamedTuple):
    """One way in which a kernel reads a value."""

    elements: int
    depth: int  # nodes between the value and the kernel's result
    in_order: bool  # only elementwise ops and reshapes lie between them
    part: int = 0  # of a concatenation, each of which is a stage of its own


Reads = dict[tuple[int, int], Read]  # by the id of the kernel's result, and a number for the views between them


@dataclass
class Placement:
    """Nodes are named by their first result."""

    roots: set[int] = field(default_factory=set)  # each ends a kernel
    inlined: dict[int, set[int]] = field(default_factory=dict)  # with the roots of the kernels that compute it
    reasons: dict[int, tuple[str, int]] = field(default_factory=dict)  # why a root is not inlined, and into which


def is_splat(instruction: Instruction) -> bool:
    """Whether a kernel can make this constant from one scalar. No kernel sees complex or quantised types."""
    if instruction.op != "constant" or not instruction.attrs["value"].is_splat:
        return False
    return instruction.types[0].dtype.kind != "c" and not instruction.types[0].quant


def is_fusible(instruction: Instruction) -> bool:
    return instruction.op in FUSIBLE or OPS[instruction.op].elementwise or is_splat(instruction)


def place(module: Module, keep_narrow: bool) -> Placement:
    placement = Placement()
    for region in regions(module.body):
        _Placer(module, region, placement, keep_narrow).run()
    return placement


class _Placer:
    def __init__(self, module: Module, region: Region, placement: Placement, keep_narrow: bool) -> None:
        self.keep_narrow = keep_narrow
        self.region, self.definitions, self.placement = region, module.definitions, placement
        self.in_memory = dict.fromkeys(module.keep, "the option keep= protects it")
        self.in_memory.update(dict.fromkeys(region.outputs, "it is an output"))
        self.reads: defaultdict[int, Reads] = defaultdict(dict)
        self.shuffled: set[int] = set()  # reshapes that are worth a kernel
        self.paths: dict[tuple[int, object], int] = {}
        self.with_loop: dict[tuple[int, int], str] = {}  # the long loop that each root and part has taken in
        self.costs = self._estimate_costs()

    def type(self, id: int) -> Type:
        producer = self.definitions[id]
        return producer.types[producer.results.index(id)]

    def shape(self, id: int) -> tuple[int, ...]:
        return self.type(id).shape

    def _estimate_costs(self) -> dict[int, float]:
        """What one element of each value costs, with all that would be inlined into it."""
        users = Counter(arg for instruction in self.region.body for arg in set(instruction.args))
        costs: dict[int, float] = {}

        def operand_cost(id: int) -> float:
            cost = costs.get(id, MEMORY_COST)
            return MEMORY_COST if users[id] > 1 and cost > 3 * MEMORY_COST else cost

        for instruction in filter(is_fusible, self.region.body):
            op = instruction.op
            if op in LOOPS:
                cost = math.inf
            elif op in WHOLE_ARRAY:
                cost = MEMORY_COST
            elif op == "broadcast" and instruction.types[0].size > 2 * math.prod(self.shape(instruction.args[0])):
                cost = 0
            else:
                usual = 1 if OPS[op].correctly_rounded else FUNCTION_COST
                own = 0 if op in VIEWS or op == "constant" else COSTS.get(op, usual)
                cost = own + sum(map(operand_cost, set(instruction.args)))
            costs.update(dict.fromkeys(instruction.results, cost))
        return costs

    def run(self) -> None:
        for instruction in reversed(self.region.body):
            if not is_fusible(instruction):
                needed = [id for id in instruction.uses if id in instruction.args or not is_splat(self.definitions[id])]
                self.in_memory.update(dict.fromkeys(needed, f"{instruction.op} needs it in memory"))
                continue
            name, reads = instruction.results[0], {}
            for result in instruction.results:
                reads.update(self.reads.pop(result, {}))
            reason = self._reason_for_memory(instruction, reads)
            if reason is None:
                self.placement.inlined[name] = {root for root, _ in reads}
            elif instruction.op == "reshape" and name not in self.shuffled:
                self.in_memory.setdefault(instruction.args[0], reason)  # it stays, as a view of its operand
                continue
            elif is_splat(instruction) and instruction.types[0].size == 1:
                continue
            else:
                self.placement.roots.add(name)
                if reads:
                    self.placement.reasons[name] = reason, next(iter(reads))[0]
                if instruction.op in LOOPS:
                    self.with_loop[name, 0] = instruction.op
                reads = {(name, 0): Read(instruction.types[0].size, 0, True)}
            self._read_operands(instruction, reads)

    def _reason_for_memory(self, instruction: Instruction, reads: Reads) -> str | None:
        op, size = instruction.op, instruction.types[0].size
        for result in instruction.results:
            if result in self.in_memory:
                return self.in_memory[result]
        if not reads:
            return "nothing uses it"
        if op in WHOLE_ARRAY:
            return f"{op} makes its result as a whole"
        if op == "constant":
            return None
        if max(read.depth for read in reads.values()) >= MAX_DEPTH or len(reads) > MAX_DEPTH:
            return "its kernels would grow too large"
        if op in VIEWS or (
            self.keep_narrow and op == "convert" and is_narrow_float(self.type(instruction.args[0]).dtype)
        ):
            return None
        repeats = sum(read.elements for read in reads.values()) / max(size, 1)
        if op in LOOPS:
            return self._reason_for_own_loop(instruction, reads, repeats)
        cost = self.costs[instruction.results[0]]
        # Read through views, a large value would leave the cache before its use, so storing it costs twice as much.
        is_far = instruction.types[0].nbytes >= UNCACHED_BYTES and not any(read.in_order for read in reads.values())
        in_memory = MEMORY_COST * (1 + is_far + repeats)
        if repeats <= 1 or (repeats - 1) * cost <= in_memory or (size == 1 and cost <= SCALAR_BUDGET):
            return None
        return f"each element would be computed {repeats:.3g} times"

    def _reason_for_own_loop(self, instruction: Instruction, reads: Reads, repeats: float) -> str | None:
        ((root, _), read), *others = reads.items()
        if others or repeats > 1:
            return f"each element would be computed {max(repeats, len(reads)):.3g} times"
        if instruction.op == "reduce" and self._terms(instruction) <= SHORT_REDUCTION and read.depth < MAX_DEPTH // 2:
            return None
        if not read.in_order:
            return "its user takes it in another order than the one that suits its loop"
        earlier = self.with_loop.get((root, read.part))
        if earlier and CONTRACTIONS & {earlier, instruction.op}:
            return f"its user's kernel already has a {earlier}, and registers for only one"
        self.with_loop[root, read.part] = instruction.op
        return None

    def _terms(self, instruction: Instruction) -> int:
        """How many elements of an operand go into one element of a loop's result."""
        first, second = map(self.shape, instruction.args[:2])
        if instruction.op == "reduce":
            return math.prod(first[axis] for axis in instruction.attrs["axes"])
        return first[-1] if instruction.op == "matmul" else math.prod(second[1:])

    def _read_operands(self, instruction: Instruction, reads: Reads) -> None:
        op, name = instruction.op, instruction.results[0]
        same_place = OPS[op].elementwise
        in_order = same_place or op in ("reshape", "concatenate")
        terms = self._terms(instruction) if op in LOOPS else 1
        if op in UPDATES:
            self._keep_update_apart(instruction)
        if op == "conv":
            self._keep_channels_in_order(instruction)
        for position, arg in enumerate(instruction.args):
            size = math.prod(self.shape(arg))
            # The operands of a reduction with several results are read at one index.
            step = name if op == "reduce" else (name, position)
            for (root, path), read in reads.items():
                count = read.elements * terms if self.shape(arg) or same_place else 1
                if op in WHOLE_ARRAY:
                    count = size
                elif op == "pad" or (op == "gather" and position):
                    count = count * size // max(instruction.types[0].size, 1)
                key = root, path if same_place else self.paths.setdefault((path, step), len(self.paths) + 1)
                depth = max(read.depth + 1, self.reads[arg].get(key, read).depth)
                part = position if op == "concatenate" else read.part
                self.reads[arg][key] = Read(count, depth, read.in_order and in_order, part)

    def _keep_channels_in_order(self, conv: Instruction) -> None:
        """A depthwise convolution loads vectors of channels many times, so a shuffle of them is done once, before."""
        image = self.definitions[conv.args[0]]
        if self.shape(conv.args[1])[1] == 1 and image.op == "reshape":
            source = self.definitions[image.args[0]]
            if source.op == "transpose" and len(self.shape(image.args[0])) > len(self.shape(conv.args[0])):
                self.shuffled.add(conv.args[0])
                self.in_memory[conv.args[0]] = "a depthwise convolution needs its channels in order"

    def _keep_update_apart(self, instruction: Instruction) -> None:
        """To update an array in place, the kernel must not read it."""
        target, *others = instruction.args
        self.in_memory[target] = f"{instruction.op} writes into it"
        for operand in others:
            pending, seen = [operand], {operand}
            while pending and target not in seen and len(seen) < MAX_DEPTH:
                producer = self.definitions[pending.pop()]
                fresh = set(producer.args) - seen if is_fusible(producer) else set()
                pending += fresh
                seen |= fresh
            if pending or target in seen:
                self.in_memory[operand] = f"it reads the array that {instruction.op} overwrites"
