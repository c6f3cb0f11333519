"""Merge kernels that walk the same rows, so that a row is still in cache when the next stage needs it.

    m = kernel { stage(i) max }; e = kernel { stage(i, j) exp }; y = kernel { stage(i, j) divide }
    ->  y = kernel { stage(i) { max; scratch e; stage(j) exp; stage(j) divide } }

A kernel is merged with one that feeds it, or with one that reads the same array. Inner loops over the same points
become one loop, and a result that nothing else uses shrinks to scratch or to a register.
"""

from __future__ import annotations

from collections import Counter

from passlab.core import Instruction, Module, Node, Rebuilder, Region
from passlab.core.ops.kernel import NESTS
from passlab.passes.regions import map_regions

from .nests import Statements, accesses, body_of, innermost_runs, points
from .pairs import Pair, is_single_stage
from .sharing import other_axes, split_between

MAX_STATEMENTS = 200  # a larger kernel spills registers and compiles slowly
MAX_LOOPS = 7  # inside the shared stage; a row has little left to gain by then
MAX_BUFFERS = 24  # more streams than this defeat the prefetcher
REACH = 48  # how many nodes back a partner may be, which keeps the pass linear
SMALL = 1 << 15  # points; work below this is not shared among threads anyway
ENOUGH_ROWS = 8


def merge_kernels(module: Module) -> Module:
    if "kernel" not in module.body.ops:
        return module
    body = map_regions(module.body, _Merger(module).merged)
    return module if body is module.body else module.replace(body=body)


class _Merger:
    def __init__(self, module: Module) -> None:
        self.module, self.events = module, Rebuilder(module)
        self.uses = Counter([*module.body.all_uses(), *module.keep])

    def merged(self, region: Region) -> list[Instruction]:
        body: list[Instruction] = []
        for instruction in region.body:
            body.append(instruction)
            position: int | None = len(body) - 1
            while position is not None and body[position].op == "kernel":
                position = self._merge_backwards(body, position)
        return body

    def _merge_backwards(self, body: list[Instruction], position: int) -> int | None:
        """Merge this kernel with an earlier one, and say where the result is."""
        second = body[position]
        node, inputs = Node(self.module, second), set(second.args)
        nearby = [at for at in reversed(range(max(position - REACH, 0), position)) if body[at].op == "kernel"]
        feeding = [at for at in nearby if inputs & set(body[at].results)]
        siblings = [at for at in nearby if at not in feeding and _share_main_input(body[at], second)]
        for earlier in feeding + siblings:
            first = body[earlier]
            outcome = self._merge(first, body[earlier + 1 : position], second)
            if isinstance(outcome, str):
                self.events.decline(node, f"not merged with %{first.results[0]}: {outcome}", other=first.results[0])
            elif self.events.choose(node, "merge_kernels", f"with {first.attrs['name']} %{first.results[0]}"):
                before, merged, after = outcome
                self.uses.subtract(first.args + second.args)
                self.uses.update(merged.args)
                body[earlier : position + 1] = [*before, merged, *after]
                return earlier + len(before)
        return None

    def _merge(
        self, first: Instruction, between: Statements, second: Instruction
    ) -> tuple[Statements, Instruction, Statements] | str:
        """The merged kernel, with the nodes that go before it and after it. Or why there is none."""
        if obstacle := _obstacle(first, second):
            return obstacle
        sides = split_between(first, between, second, _needs)
        if sides is None or not all(each.is_pure for each in sides[1]):
            return "another node must run between them"
        pair = Pair.of(first, second)
        if reason := _why_slower(pair):
            return reason
        internal = {result for result in first.results if self.uses[result] == second.args.count(result)}
        return sides[0], pair.kernel(internal), sides[1]


def _share_main_input(first: Instruction, second: Instruction) -> bool:
    largest = max(type.size for each in (first, second) for type in each.regions[0].parameter_types)
    inputs = zip(second.args, second.regions[0].parameter_types, strict=False)
    return any(arg in first.args and 2 * type.size >= largest for arg, type in inputs)


def _needs(instruction: Instruction, earlier: Statements) -> bool:
    uses = set(instruction.uses)
    return any(not uses.isdisjoint(each.results) for each in earlier)


def _obstacle(first: Instruction, second: Instruction) -> str | None:
    for kernel in (first, second):
        (region,) = kernel.regions
        if kernel.attrs["updates"]:
            return "one updates an array in place"
        if not is_single_stage(kernel):
            return "one is not a single stage"
        if "contract" in region.ops:
            return "one is a matmul or a convolution, which has its own template"
        if any(0 in type.shape for type in region.parameter_types):
            return "one has an empty array"
    if first.regions[0].size + second.regions[0].size > MAX_STATEMENTS:
        return f"together they have more than {MAX_STATEMENTS} statements"
    if sum(_inner_loops(each.regions[0].body[0]) for each in (first, second)) >= MAX_LOOPS:
        return f"together they have more than {MAX_LOOPS} inner loops"
    if len({*first.args, *first.results, *second.args, *second.results}) > MAX_BUFFERS:
        return f"together they use more than {MAX_BUFFERS} buffers"
    return None


def _why_slower(pair: Pair) -> str | None:
    """Sharing outer axes fixes the order of the loops, and leaves threads only those axes to share out."""
    merged, shared_names = pair.stage, set(pair.axes.values())
    sides = (pair.one, shared_names), (pair.other, set(pair.axes))
    loops_before = max(1 if other_axes(stage, names) else _inner_loops(stage) for stage, names in sides)
    walkers = [stage for stage, names in sides if other_axes(stage, names) or _inner_loops(stage)]
    shares_every_axis = not any(other_axes(stage, names) for stage, names in sides)
    if shares_every_axis or (len(walkers) == 2 and _inner_loops(merged) <= loops_before):
        return None
    if not shared_names:
        return "no axis lines up, as one needs all that the other makes"
    if points(merged) < ENOUGH_ROWS and max(innermost_runs(pair.one), innermost_runs(pair.other)) > SMALL:
        return f"they share only {points(merged)} rows, too few for the threads"
    for access in accesses(body_of(merged), dict(merged.attrs["axes"])):
        strides = {name: abs(access.at.stride(name) or 0) for name in access.at.variables if name in access.ranges}
        if strides.keys() - shared_names and min(strides, key=strides.__getitem__) in shared_names:
            return "the axis that they share runs along memory, so the merged loop would jump through it"
    return None


def _inner_loops(stage: Instruction) -> int:
    return sum(each.op in NESTS for each in body_of(stage))
