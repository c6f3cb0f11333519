"""Put a nest's axes in the order of memory, and merge those that walk it as one."""

from __future__ import annotations

from passlab.core import Instruction, Region
from passlab.core.index import Index, Ranges
from passlab.core.ops.kernel import SCHEDULE, indices_of
from passlab.passes.kernel.nests import accesses, body_of, continues, inside, walk, with_attrs, with_axes, with_body

STORE_WEIGHT = 1.5  # a scattered store costs more than a scattered load
FAR = 1 << 12  # elements; a longer jump leaves the page, and costs no more than this


def is_scheduled(statement: Instruction) -> bool:
    return any(any(map(each.attrs.get, SCHEDULE)) for each, _ in walk([statement], {}) if each.regions)


def in_memory_order(region: Region) -> Region:
    def ordered(statement: Instruction, ranges: Ranges) -> Instruction:
        if not statement.regions or statement.attrs.get("tile"):
            return statement
        statement = with_body(statement, [ordered(each, inside(statement, ranges)) for each in body_of(statement)])
        if statement.op not in ("stage", "contract") or is_scheduled(statement):
            return statement
        return _sorted(_flattened(statement), ranges)

    return region.with_body(ordered(each, {}) for each in region.body)


def _sorted(nest: Instruction, ranges: Ranges) -> Instruction:
    if len(nest.attrs["axes"]) < 2 or nest.attrs.get("ordered"):
        return nest
    found = accesses([nest], ranges)
    spans = [len(each.at.variables) for each in found]
    main = [each for each, span in zip(found, spans, strict=True) if span == max(spans) or each.writes]

    def jump(axis: tuple[str, int]) -> float:
        return sum((STORE_WEIGHT if each.writes else 1) * _distance(each.at, axis[0]).bit_length() for each in main)

    axes = tuple(sorted(nest.attrs["axes"], key=jump, reverse=True))
    return _merged(nest if axes == nest.attrs["axes"] else with_attrs(nest, axes=axes), ranges)


def _distance(at: Index, axis: str) -> int:
    """Between the elements of neighbouring points. An axis that a gather's address lacks may pick its row."""
    stride = at.stride(axis)
    return FAR if stride is None or (not stride and "$0" in at.variables) else min(abs(stride), FAR)


def _merged(nest: Instruction, ranges: Ranges) -> Instruction:
    indices = [index for each in nest.regions[0].walk() for index in indices_of(each)]
    axes, dropped = [nest.attrs["axes"][-1]], {}
    for name, size in reversed(nest.attrs["axes"][:-1]):
        inner, length = axes[0]
        if continues(name, inner, length, indices):
            axes[0], dropped[name] = (inner, size * length), Index()
        else:
            axes.insert(0, (name, size))
    return with_axes(nest, tuple(axes), dropped, ranges) if dropped else nest


def _flattened(nest: Instruction) -> Instruction:
    """A stage that holds just one other, as one stage. Lowering moves the scalars before it out of its loops again."""
    *scalars, inner = body_of(nest) or (nest,)
    if inner is nest or any(each.op != "stage" or each.attrs["ordered"] for each in (nest, inner)):
        return nest
    if nest.regions[0].outputs != inner.results or nest.attrs["combiners"] != inner.attrs["combiners"]:
        return nest
    if any(each.has_effect or each.regions or each.op == "scratch" for each in scalars):
        return nest
    written = {each.buffer for each in accesses([inner], {}) if each.writes}
    if any(each.buffer in written for each in accesses(scalars, {})):
        return nest
    joined = nest._replace(regions=(inner.regions[0].with_body([*scalars, *body_of(inner)]),))
    return with_attrs(joined, axes=nest.attrs["axes"] + inner.attrs["axes"])
