"""A nest's schedule on a GPU, which is its attribute `spread`, and what the scheduling passes share.

Each top-level stage of a kernel is one grid. A block takes `threads` of its points at a time, and gives each a
`team` of threads. The team shares out the points of the nests inside, and does all else in unison.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from passlab.core import Instruction, Module, Rebuilder, Region
from passlab.core.op import OPS
from passlab.core.ops.kernel import NESTS
from passlab.passes.kernel.nests import Access, accesses, body_of, points, with_attrs
from passlab.passes.loops.analysis import Analysis
from passlab.passes.loops.axis_order import in_memory_order

BLOCK = 256  # threads, unless there is a reason for another number
MULTIPROCESSORS = 132  # an H100's. Schedules do not ask the GPU, so that a sum has the same order on each.
ENOUGH_THREADS = 1 << 17  # for those to hide the latency of memory
SECTOR = 32  # bytes; memory moves no less than this


class Spread(NamedTuple):
    threads: int = 1  # how many points run side by side: in a block, or for an inner nest, in a team
    vector: int = 1  # a thread takes this many neighbouring points at once
    batch: int = 1  # and this many such vectors, so that their loads overlap
    team: int = 1  # of a top-level stage: the threads that each of its points gets
    columns: int = 0  # if 1, neighbouring threads take neighbouring points, and so are not of one team
    # A top-level stage that goes through shared memory: the rows and columns of a block's tile, and a product's depth.
    height: int = 0
    width: int = 0
    depth: int = 0
    tensor: int = 0  # if 1, the product is for the tensor cores

    @staticmethod
    def of(nest: Instruction) -> Spread:
        given = nest.attrs.get("spread", ())
        return Spread(**{name: size for name, size in given if name in Spread._fields and size})

    def on(self, nest: Instruction) -> Instruction:
        fields = zip(self._fields, self, Spread(), strict=True)
        return with_attrs(nest, spread=tuple((name, size) for name, size, usual in fields if size != usual))


def power_of_two(least: float) -> int:
    return 1 << max(math.ceil(least) - 1, 0).bit_length()


def is_free(nest: Instruction, analysis: Analysis) -> bool:
    """Whether all its points may run side by side."""
    return not nest.attrs.get("ordered") and all(analysis.may_spread(nest, name) for name, _ in nest.attrs["axes"])


def inner_nests(stage: Instruction) -> list[Instruction]:
    """Those that a team could share out. A nest of one point is only a wrapper."""
    nests = (each for each in body_of(stage) if each.op in NESTS)
    return [found for each in nests for found in (inner_nests(each) if points(each) == 1 else [each])]


def walks_columns(stage: Instruction, nests: list[Instruction], analysis: Analysis) -> bool:
    """Whether threads that lie along the stage's last axis fetch no more than those along its nests' last axes."""
    if points(stage) == 1 or not stage.attrs["axes"]:
        return False
    down = across = 0
    for nest in (each for each in nests if each.attrs["axes"]):
        for access in accesses([nest], {}):
            if analysis.definitions[access.buffer].op != "scratch" or not analysis.varies[access.buffer]:
                down += _traffic(access, nest.attrs["axes"][-1][0], analysis)
                across += _traffic(access, stage.attrs["axes"][-1][0], analysis)
    return across <= down


def _traffic(access: Access, axis: str, analysis: Analysis) -> int:
    """The bytes that it moves if neighbouring threads differ along this axis."""
    size, stride = analysis.types[access.buffer].dtype.itemsize, access.at.stride(axis)
    if axis in analysis.axes_of(access.instruction.args[1 + access.writes :]):
        stride = SECTOR  # a gather
    return math.prod(access.ranges.values()) * min(size * (2 if stride is None else abs(stride)), SECTOR)


def as_grids(region: Region) -> Region:
    """With nothing at the top but scratch and stages whose points may run side by side.

    Otherwise the whole kernel becomes the body of a stage of one point, which one block runs.
    """
    analysis = Analysis(region)

    def wrapped(*statements: Instruction) -> Instruction:
        body = Region((), statements, (), ())
        return Instruction("stage", (), (), (), {**OPS["stage"].defaults, "axes": ()}, (body,), statements[0].location)

    if any(each.op != "scratch" and (each.op != "stage" or each.results) for each in region.body):
        return region.with_body([wrapped(*region.body)])
    return region.with_body(
        each if each.op == "scratch" or is_free(each, analysis) else wrapped(each) for each in region.body
    )


# Gives the stage with its schedule and a note on it, or the reason to leave it alone, or nothing.
Scheduler = Callable[[Instruction, Analysis], tuple[Instruction, str] | str | None]


def schedule_grids(module: Module, scheduler: Scheduler) -> Module:
    """Offer the scheduler each top-level stage. Each kernel in which it changes any is one rewrite."""
    if "kernel" not in module.body.ops:
        return module
    with Rebuilder(module) as rebuilder:
        for node in rebuilder.nodes("kernel"):
            region = as_grids(in_memory_order(node.regions[0]))
            analysis, body, notes = Analysis(region), [], []
            for statement in region.body:
                outcome = scheduler(statement, analysis) if statement.op == "stage" and points(statement) else None
                if isinstance(outcome, str):
                    rebuilder.decline(node, outcome)
                elif outcome:
                    statement = outcome[0]
                    notes.append(outcome[1])
                body.append(statement)
            if notes:
                kernel = rebuilder.append(node.instruction._replace(regions=(region.with_body(body),)))
                kind = "reassociating" if has_sums(region) else "exact"
                rebuilder.replace(node, kernel, kind=kind, note="; ".join(notes))
    return rebuilder.finish(target="cuda")


def has_sums(region: Region) -> bool:
    return any(each.op in ("contract", "running") or each.attrs.get("combiners") for each in region.walk())


def statements_run(nest: Instruction) -> int:
    """About how many statements one point of a nest comes to, once its short inner nests are written out."""
    return (
        sum(
            min(points(each), 32) * statements_run(each) if each.op in NESTS else each.op != "constant"
            for each in body_of(nest)
        )
        + 1
    )
