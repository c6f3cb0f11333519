"""Tools for passes that change the nests of stages in a kernel."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from passlab.core.index import Division, Index, Ranges
from passlab.core.ir import Instruction, Region
from passlab.core.ops.kernel import NESTS, WRITERS, Axes, indices_of

Statements = Sequence[Instruction]


class Access(NamedTuple):
    instruction: Instruction
    ranges: Ranges  # of the axes round it

    @property
    def buffer(self) -> int:
        return self.instruction.args[0]

    @property
    def writes(self) -> bool:
        return self.instruction.op in WRITERS

    @property
    def at(self) -> Index:
        """A ranking has no address: it may write anywhere."""
        return self.instruction.attrs.get("at", Index.of("$0"))


def with_attrs(instruction: Instruction, **changes: Any) -> Instruction:
    return instruction._replace(attrs={**instruction.attrs, **changes})


def with_body(nest: Instruction, body: Iterable[Instruction]) -> Instruction:
    return nest._replace(regions=(nest.regions[0].with_body(body),))


def body_of(nest: Instruction) -> tuple[Instruction, ...]:
    return nest.regions[0].body


def points(nest: Instruction) -> int:
    return math.prod(size for _, size in nest.attrs.get("axes", ()))


def inside(nest: Instruction, ranges: Ranges) -> Ranges:
    return {**ranges, **dict(nest.attrs.get("axes", ()))}


def walk(statements: Statements, ranges: Ranges) -> Iterator[tuple[Instruction, Ranges]]:
    """Each statement at any depth, with the ranges of the axes round it."""
    for statement in statements:
        yield statement, ranges
        if statement.regions:
            yield from walk(body_of(statement), inside(statement, ranges))


def innermost_runs(statement: Instruction) -> int:
    """How often its innermost statement runs."""
    return max(math.prod(ranges.values()) for _, ranges in walk([statement], {}))


def continues(outer: str, inner: str, inner_size: int, indices: Iterable[Index]) -> bool:
    """Whether a step of one axis is a whole run of another in every index, so that the two could be one axis."""
    strides = ((index.stride(outer), index.stride(inner)) for index in indices)
    return all(step is not None and leap == step * inner_size for leap, step in strides)


def accesses(statements: Statements, ranges: Ranges) -> list[Access]:
    return [Access(each, known) for each, known in walk(statements, ranges) if each.op in ("load", *WRITERS)]


def rewritten(
    statements: Statements, ranges: Ranges, change: Callable[[Instruction, Ranges], Instruction]
) -> list[Instruction]:
    """The statements after `change` has seen each, at any depth. It sees a nest after the nest's body."""
    changed = []
    for statement in statements:
        if statement.regions:
            statement = with_body(statement, rewritten(body_of(statement), inside(statement, ranges), change))
        changed.append(change(statement, ranges))
    return changed


def substituted(statements: Statements, values: Mapping[str, Index], ranges: Ranges) -> list[Instruction]:
    """With these axes replaced in every index. Guards that then always hold are dropped."""

    def change(statement: Instruction, known: Ranges) -> Instruction:
        if all(index.variables.isdisjoint(values) for index in indices_of(statement)):
            return statement
        attrs = dict(statement.attrs)
        if "at" in attrs:
            attrs["at"] = attrs["at"].substitute(values, known)
        if "guards" in attrs:
            guards = [(index.substitute(values, known), size) for index, size in attrs["guards"]]
            attrs["guards"] = tuple(each for each in guards if not each[0].is_within(each[1], known))
        return statement._replace(attrs=attrs)

    return rewritten(statements, ranges, change)


def with_axes(nest: Instruction, axes: Axes, values: Mapping[str, Index], ranges: Ranges) -> Instruction:
    """A nest over other axes. `values` gives the old ones in terms of those."""
    return with_attrs(with_body(nest, substituted(body_of(nest), values, {**ranges, **dict(axes)})), axes=axes)


def axis_names_in(statements: Statements) -> set[str]:
    return {name for each, _ in walk(statements, {}) if each.op in NESTS for name, _ in each.attrs["axes"]}


def fresh_name(like: str, taken: set[str]) -> str:
    """A new axis name, which is then taken too."""
    stem = like.rstrip("0123456789")
    name = next(each for number in range(len(taken) + 2) if (each := f"{stem}{number or ''}") not in taken)
    taken.add(name)
    return name


def without_divisions(region: Region) -> Region:
    """Split an axis in two wherever that removes a division: with i = 4*i1 + i2, `i // 4` is i1 and `i % 4` is i2."""
    if all(index.is_affine for each in region.walk() for index in indices_of(each)):
        return region
    taken = axis_names_in(region.body)

    def split(nest: Instruction, ranges: Ranges) -> Instruction:
        while nest.op in ("stage", "contract") and not nest.attrs.get("ordered") and (found := _divided_axis(nest)):
            name, inner_size = found
            inner, axes = fresh_name(name, taken), list(nest.attrs["axes"])
            position = [each for each, _ in axes].index(name)
            axes[position : position + 1] = (name, axes[position][1] // inner_size), (inner, inner_size)
            nest = with_axes(nest, tuple(axes), {name: Index.of(name) * inner_size + Index.of(inner)}, ranges)
        return nest

    return region.with_body(rewritten(region.body, {}, split))


def _divided_axis(nest: Instruction) -> tuple[str, int] | None:
    """An axis of the nest, and a factor of its size by which some index divides it."""
    sizes = dict(nest.attrs["axes"])
    pending = [index for each in nest.regions[0].walk() for index in indices_of(each)]
    while pending:
        for atom in pending.pop().terms:
            if isinstance(atom, Division):
                pending.append(atom.operand)
                for name, factor in atom.operand.terms.items():
                    if isinstance(name, str) and name in sizes and atom.divisor % factor == 0:
                        period = atom.divisor // abs(factor)
                        if 1 < period < sizes[name] and sizes[name] % period == 0:
                            return name, period
    return None
