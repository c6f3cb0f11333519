"""Walk the regions of loops and branches, but not those of fusions and kernels."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from passlab.core.buffers import control_regions
from passlab.core.ir import Instruction, Region


def holds_graph(instruction: Instruction) -> bool:
    """Whether it has regions of whole-array ops, as control flow does."""
    return bool(control_regions(instruction))


def regions(region: Region) -> Iterator[Region]:
    """A region and those of its loops and branches, innermost first."""
    for instruction in region.body:
        for inner in control_regions(instruction):
            yield from regions(inner)
    yield region


def regions_around(region: Region, outer: tuple[Region, ...] = ()) -> dict[int, tuple[Region, ...]]:
    """For each result of a node, the regions that hold it, outermost first. It can use only what those define."""
    around = (*outer, region)
    found: dict[int, tuple[Region, ...]] = {}
    for instruction in region.body:
        found.update(dict.fromkeys(instruction.results, around))
        for inner in control_regions(instruction):
            found.update(regions_around(inner, around))
    return found


def map_regions(region: Region, change: Callable[[Region], list[Instruction]]) -> Region:
    """With `change` giving each region a new body, innermost first. What stays the same is the same object."""
    body = []
    for instruction in region.body:
        inner = tuple(map_regions(each, change) for each in control_regions(instruction))
        body.append(instruction._replace(regions=inner) if inner and inner != instruction.regions else instruction)
    region = _with_body(region, body)
    return _with_body(region, change(region))


def _with_body(region: Region, body: list[Instruction]) -> Region:
    same = len(body) == len(region.body) and all(new is old for new, old in zip(body, region.body, strict=True))
    return region if same else region.with_body(body)
