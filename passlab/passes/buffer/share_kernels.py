"""Make kernels equal that differ only in where they start in a buffer, so that their code is compiled once.

    launch(in %x) { load(at=i + 64) };  launch(in %x) { load(at=i + 128) }
    ->  launch(in view(%x, 64 on)) { load(at=i) };  launch(in view(%x, 128 on)) { load(at=i) }

An unrolled Python loop that takes `x[t]` at each step gives such kernels.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Hashable

from passlab.core import Instruction, Module, Node, Rebuilder, Region, Type, Value
from passlab.core.buffers import steps
from passlab.core.ops.buffers import view
from passlab.core.ops.loops import is_lowered
from passlab.passes.kernel.nests import accesses, rewritten, with_attrs

MIN_TWINS = 3  # fewer save too little to pay for finding them

Windows = dict[int, range]  # for some of a kernel's parameters, the elements that it may touch


def share_kernels(module: Module) -> Module:
    shared = _shared_regions([each.regions[0] for each in steps(module.body) if each.op == "launch"])
    if not shared:
        return module
    with Rebuilder(module) as rebuilder:
        for node in rebuilder.nodes("launch"):
            if node.regions[0] in shared:
                region, windows = shared[node.regions[0]]
                rebuilder.add("launch", _views(node, region, windows), node.attrs, (region,))
                rebuilder.replace(node, None)
    return rebuilder.finish()


def _shared_regions(kernels: list[Region]) -> dict[Region, tuple[Region, Windows]]:
    """The narrowed form of each kernel that then has enough twins."""

    def outline(kernel: Region) -> Hashable:
        return kernel.size, kernel.parameter_types

    alike = Counter(map(outline, kernels))
    twins: defaultdict[Hashable, dict[Region, tuple[Region, Windows]]] = defaultdict(dict)
    for kernel in kernels:
        if alike[outline(kernel)] >= MIN_TWINS and not is_lowered(kernel) and (windows := _windows(kernel)):
            narrowed = _narrowed(kernel, windows)
            twins[narrowed.structure()][kernel] = narrowed, windows
    shared = {}
    for group in twins.values():
        if len({tuple(windows.values()) for _, windows in group.values()}) >= MIN_TWINS:
            shared.update(group)
    return shared


def _windows(kernel: Region) -> Windows:
    """A buffer that an access may leave stays whole, as what lies outside it reads as 0."""
    bounds: defaultdict[int, list[float]] = defaultdict(list)
    for access in accesses(kernel.body, {}):
        bounds[access.buffer] += access.at.bounds(access.ranges)
    windows = {}
    for id, type in zip(kernel.parameter_ids, kernel.parameter_types, strict=True):
        first, last = min(bounds[id], default=-1), max(bounds[id], default=-1)
        if first >= 0 and last < type.size and last - first + 1 < type.size:
            windows[id] = range(int(first), int(last) + 1)
    return windows


def _narrowed(kernel: Region, windows: Windows) -> Region:
    def shifted(statement: Instruction, _: object) -> Instruction:
        if statement.op in ("load", "store", "prefetch") and statement.args[0] in windows:
            return with_attrs(statement, at=statement.attrs["at"] - windows[statement.args[0]].start)
        return statement

    def resized(parameter: Instruction) -> Instruction:
        (id,), (type,) = parameter.results, parameter.types
        return parameter._replace(types=(type.with_shape((len(windows[id]),)),)) if id in windows else parameter

    return Region(tuple(map(resized, kernel.parameters)), tuple(rewritten(kernel.body, {}, shifted)), (), ())


def _views(launch: Node, narrowed: Region, windows: Windows) -> list[Value]:
    def part(buffer: Value, id: int, type: Type) -> Value:
        return view(buffer, type, windows[id].start * type.dtype.itemsize) if id in windows else buffer

    return list(map(part, launch.operands, narrowed.parameter_ids, narrowed.parameter_types))
