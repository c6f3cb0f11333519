"""Merge kernels that walk the same rows, so that a row is still in cache when the next stage needs it.

    m = kernel { stage(i) max }; e = kernel { stage(i, j) exp }; y = kernel { stage(i, j) divide }
    ->  y = kernel { stage(i) { max; scratch e; stage(j) exp; stage(j) divide } }

A kernel is merged with one that feeds it, or with one that reads the same array. Inner loops over the same points
become one loop, and a result that nothing else uses shrinks to scratch or to a register.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable

from passlab.core import Module, Node, Rebuilder, Region
from passlab.core.index import Index
from passlab.core.ir import Instruction
from passlab.core.ops.kernel import NESTS
from passlab.passes.graph.patterns import holds_graph

from .nests import accesses, axis_names_in, body_of, fresh_name, points, rewritten, walk, with_attrs, with_axes
from .sharing import is_plain_stage, made_private, other_axes, paired_axes, shared, split_between

MAX_STATEMENTS = 200  # a larger kernel spills registers and compiles slowly
MAX_LOOPS = 7  # inside the shared stage; a row has little left to gain by then
MAX_BUFFERS = 24  # more streams than this defeat the prefetcher
REACH = 48  # how many nodes back a partner may be, which keeps the pass linear
SMALL = 1 << 15  # points; work below this is not shared among threads anyway
ENOUGH_ROWS = 8

Objection = Callable[[Instruction, Instruction, dict[str, str], Instruction], str | None]


def merge_kernels(module: Module) -> Module:
    if "kernel" not in module.body.ops:
        return module
    merger = _Merger(module)
    body = merger.merged(module.body)
    return module if body is module.body else module.replace(body=body)


class _Merger:
    def __init__(self, module: Module) -> None:
        self.module, self.events = module, Rebuilder(module)
        self.uses = Counter([*module.body.all_uses(), *module.keep])

    def merged(self, region: Region) -> Region:
        body: list[Instruction] = []
        for instruction in region.body:
            if instruction.regions and holds_graph(instruction):
                regions = tuple(map(self.merged, instruction.regions))
                instruction = instruction if regions == instruction.regions else instruction._replace(regions=regions)
            body.append(instruction)
            position: int | None = len(body) - 1
            while position is not None and body[position].op == "kernel":
                position = self._merge_backwards(body, position)
        unchanged = len(body) == len(region.body) and all(a is b for a, b in zip(body, region.body, strict=True))
        return region if unchanged else region.with_body(body)

    def _merge_backwards(self, body: list[Instruction], position: int) -> int | None:
        """Merge this kernel with an earlier one, and say where the result is."""
        second = body[position]
        node, inputs = Node(self.module, second), set(second.args)
        nearby = [at for at in reversed(range(max(position - REACH, 0), position)) if body[at].op == "kernel"]
        feeding = [at for at in nearby if inputs & set(body[at].results)]
        siblings = [at for at in nearby if at not in feeding and self._share_main_input(body[at], second)]
        for earlier in feeding + siblings:
            first = body[earlier]
            obstacle = _obstacle(first, second)
            sides = None if obstacle else split_between(first, body[earlier + 1 : position], second, _needs)
            if not sides or not all(each.is_pure for each in sides[1]):
                outcome: Instruction | str = obstacle or "another node must run between them"
            else:
                outcome = self._merge(first, second)
            if isinstance(outcome, str):
                self.events.decline(node, f"not merged with %{first.results[0]}: {outcome}", other=first.results[0])
            elif sides and self.events.choose(node, "merge_kernels", f"with {first.attrs['name']} %{first.results[0]}"):
                self.uses.subtract(first.args + second.args)
                self.uses.update(outcome.args)
                body[earlier : position + 1] = [*sides[0], outcome, *sides[1]]
                return earlier + len(sides[0])
        return None

    def _share_main_input(self, first: Instruction, second: Instruction) -> bool:
        sizes = [[type.size for type in each.regions[0].parameter_types] for each in (first, second)]
        largest = max(*sizes[0], *sizes[1])
        return any(arg in first.args and 2 * size >= largest for arg, size in zip(second.args, sizes[1], strict=False))

    def _merge(self, first: Instruction, second: Instruction) -> Instruction | str:
        internal = {result for result in first.results if self.uses[result] == second.args.count(result)}
        return merged_kernel(first, second, internal, _why_slower)


def merged_kernel(
    first: Instruction, second: Instruction, internal: set[int], objection: Objection
) -> Instruction | str:
    """One kernel for two, or the objection to it. Only the second uses the `internal` results of the first."""
    # Each value that the two take or give gets one buffer: the first kernel's, where both have one.
    buffers = dict(zip(second.args + second.results, second.regions[0].parameters, strict=True))
    buffers |= dict(zip(first.args + first.results, first.regions[0].parameters, strict=True))
    one, other = (_only_stage(kernel, buffers) for kernel in (first, second))
    other = _with_axes_apart(other, axis_names_in([one]))
    pairs = paired_axes(one, other, {})
    stage = shared(one, other, pairs, {})
    if reason := objection(one, other, pairs, stage):
        return reason
    results = []
    for result in first.results:
        private = made_private(stage, buffers[result]) if result in internal else None
        stage = private or stage
        results += [] if private else [result]
    results += second.results
    inputs = [id for id in dict.fromkeys(first.args + second.args) if id not in first.results]
    region = Region(tuple(buffers[id] for id in inputs + results), (stage,), (), ())
    words = dict.fromkeys(f"{first.attrs['name']}_{second.attrs['name']}".split("_"))
    types = tuple(buffers[id].types[0] for id in results)
    kernel = second._replace(args=tuple(inputs), results=tuple(results), types=types, regions=(region,))
    return with_attrs(kernel, name="_".join(list(words)[:4]))


def is_single_stage(kernel: Instruction) -> bool:
    body = kernel.regions[0].body
    return len(body) == 1 and is_plain_stage(body[0]) and not body[0].results


def _needs(instruction: Instruction, earlier: list[Instruction]) -> bool:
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


def _only_stage(kernel: Instruction, buffers: dict[int, Instruction]) -> Instruction:
    (region,) = kernel.regions
    values = kernel.args + kernel.results
    ids = {own: buffers[value].results[0] for own, value in zip(region.parameter_ids, values, strict=True)}
    return region.body[0].renamed(ids)


def _with_axes_apart(stage: Instruction, taken: set[str]) -> Instruction:
    """With new names for those of its axes, at any depth, that the other stage uses."""
    own = axis_names_in([stage])
    everything = taken | own
    names = {name: fresh_name(name, everything) for name in sorted(own & taken)}

    def rename(nest: Instruction, ranges: object) -> Instruction:
        if nest.op == "running":
            return with_attrs(nest, axis=names.get(nest.attrs["axis"], nest.attrs["axis"]))
        if nest.op not in NESTS:
            return nest
        axes = tuple((names.get(name, name), size) for name, size in nest.attrs["axes"])
        return with_axes(nest, axes, {old: Index.of(names[old]) for old, _ in nest.attrs["axes"] if old in names}, {})

    return rewritten([stage], {}, rename)[0]


def _why_slower(one: Instruction, other: Instruction, pairs: dict[str, str], merged: Instruction) -> str | None:
    """Sharing outer axes fixes the order of the loops, and leaves threads only those axes to share out."""
    sides = (one, list(pairs.values())), (other, list(pairs))
    loops_before = max(1 if other_axes(stage, names) else _inner_loops(stage) for stage, names in sides)
    walkers = [stage for stage, names in sides if other_axes(stage, names) or _inner_loops(stage)]
    if not any(other_axes(stage, names) for stage, names in sides) or (
        len(walkers) == 2 and _inner_loops(merged) <= loops_before
    ):
        return None
    if not pairs:
        return "no axis lines up, as one needs all that the other makes"
    if points(merged) < ENOUGH_ROWS and max(map(_work, (one, other))) > SMALL:
        return f"they share only {points(merged)} rows, too few for the threads"
    names = set(pairs.values())
    for access in accesses(body_of(merged), dict(merged.attrs["axes"])):
        strides = {name: abs(access.at.stride(name) or 0) for name in access.at.variables if name in access.ranges}
        if strides.keys() - names and min(strides, key=strides.__getitem__) in names:
            return "the axis that they share runs along memory, so the merged loop would jump through it"
    return None


def _inner_loops(stage: Instruction) -> int:
    return sum(each.op in NESTS for each in body_of(stage))


def _work(stage: Instruction) -> int:
    return max(math.prod(ranges.values()) for _, ranges in walk([stage], {}))
