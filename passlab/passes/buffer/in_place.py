"""Whether a kernel may write one of its buffers over another.

It may if no store can land on an element that is still to be loaded. So the load comes first in the
kernel's text, and the different points of the stages round both of them touch different elements.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from passlab.core.buffers import IN, INOUT, Span
from passlab.core.index import Index
from passlab.core.ir import Instruction, Region
from passlab.core.op import OPS
from passlab.core.ops.kernel import NESTS


class Access(NamedTuple):
    buffer: int
    writes: bool
    at: Index | None  # None if it may be anywhere
    stages: tuple[Instruction, ...]  # those round it, outermost first


def overwrites_safely(launch: Instruction, read: int, written: int) -> bool:
    """Whether the operands at these two positions may be the same memory."""
    (region,) = launch.regions
    source, target = region.parameters[read], region.parameters[written]
    if (source.types[0].dtype, source.types[0].size) != (target.types[0].dtype, target.types[0].size):
        return False
    if any(OPS[op].regions for op in region.ops.difference(NESTS)):  # its loops are explicit already
        return False
    loads: list[Access] = []
    writing = False
    for access in _accesses(region, {source.results[0], target.results[0]}, (), set()):
        if access.buffer == source.results[0]:
            if writing:
                return False
            loads.append(access)
        elif access.writes:
            writing = True
            if not all(_keep_apart(load, access) for load in loads):
                return False
    return True


def _accesses(
    region: Region, buffers: set[int], stages: tuple[Instruction, ...], uniform: set[int]
) -> Iterator[Access]:
    """In the order of the text. `uniform` collects the values that are computed just once."""
    once = not _axes(stages)
    for instruction in region.body:
        for inner in instruction.regions:
            yield from _accesses(inner, buffers, (*stages, instruction), uniform)
        for buffer in buffers.intersection(instruction.args):
            yield Access(buffer, instruction.op != "load", _index(instruction, uniform), stages)
        if once:
            uniform.update(instruction.results)


def _index(instruction: Instruction, uniform: set[int]) -> Index | None:
    """Where a load or a store goes, with each dynamic operand named by its id."""
    if instruction.op not in ("load", "store"):
        return None
    dynamic = instruction.args[1 if instruction.op == "load" else 2 :]
    if not uniform.issuperset(dynamic):
        return None
    at: Index = instruction.attrs["at"]
    return at.substitute({f"${position}": Index.of(f"%{id}") for position, id in enumerate(dynamic)})


def _axes(stages: tuple[Instruction, ...]) -> dict[str, int]:
    return {name: size for stage in stages for name, size in stage.attrs["axes"] if size > 1}


def _keep_apart(load: Access, store: Access) -> bool:
    """Whether each point of the stages that hold both has a range of elements to itself."""
    shared = _axes(tuple(stage for stage, other in zip(load.stages, store.stages, strict=False) if stage is other))
    if not shared:
        return True
    if load.at is None or store.at is None:
        return False
    common = [*shared, *(name for name in load.at.variables | store.at.variables if name.startswith("%"))]
    strides = {name: store.at.stride(name) for name in common}
    if any(stride is None or stride != load.at.stride(name) for name, stride in strides.items()):
        return False
    origin = dict.fromkeys(common, Index())
    (low, high), (other_low, other_high) = (
        at.substitute(origin).bounds({name: size for stage in stages for name, size in stage.attrs["axes"]})
        for at, stages in ((load.at, load.stages), (store.at, store.stages))
    )
    width = max(high, other_high) - min(low, other_low) + 1
    for stride, size in sorted((abs(strides[name] or 0), size) for name, size in shared.items()):
        if stride < width:
            return False
        width += stride * (size - 1)
    return True


def with_shared_parameters(launch: Instruction, spans: list[Span]) -> Instruction:
    """With one "inout" operand wherever it writes a buffer that it also reads. So operands never alias."""
    (region,) = launch.regions
    modes, ids = list(launch.attrs["modes"]), region.parameter_ids
    writers = {span: at for at, span in enumerate(spans) if modes[at] != IN}
    merged = {}
    for at, span in enumerate(spans):
        writer = writers.get(span, at)
        if span.bytes and writer != at and launch.attrs["modes"][at] == IN:
            merged[ids[at]], modes[writer] = ids[writer], INOUT
    if not merged:
        return launch
    kept = [at for at, id in enumerate(ids) if id not in merged]
    body = tuple(instruction.renamed(merged) for instruction in region.body)
    return launch._replace(
        args=tuple(launch.args[at] for at in kept),
        attrs={**launch.attrs, "modes": tuple(modes[at] for at in kept)},
        regions=(Region(tuple(region.parameters[at] for at in kept), body, (), ()),),
    )
