"""Run two stages in one loop, where the order of their accesses allows it.

Two stages can share an axis if each element that both touch is touched at the same point of that axis. With
`y[1000*i + j]` stored and `y[1000*k + m]` loaded, `address // 1000` is i in one and k in the other, so i and k pair up.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from passlab.core.index import Index, Ranges
from passlab.core.ir import Instruction, Region
from passlab.core.ops.kernel import NESTS, Axes

from .nests import Access, Statements, accesses, body_of, inside, points, substituted, with_attrs, with_body


class Digit(NamedTuple):
    """The part `address // stride % size` of an address."""

    stride: int
    size: int


def digit_of(access: Access, axis: str) -> Digit | None:
    """The digit of the address that is exactly this axis, if there is one."""
    stride, size = access.at.stride(axis), access.ranges[axis]
    if not stride or stride < 0:
        return None
    digit = access.at.divided(stride, access.ranges).modulo(size, access.ranges)
    return Digit(stride, size) if digit.variable == axis else None


def by_buffer(statements: Statements, ranges: Ranges) -> dict[int, list[Access]]:
    found = defaultdict(list)
    for access in accesses(statements, ranges):
        found[access.buffer].append(access)
    return found


def paired_axes(first: Instruction, second: Instruction, ranges: Ranges) -> dict[str, str]:
    """For each axis of the second stage that can be shared, its partner in the first."""
    early, late = by_buffer([first], ranges), by_buffer([second], ranges)
    common = [(early[buffer], late[buffer]) for buffer in early if buffer in late]
    ordered = [(ours, theirs) for ours, theirs in common if any(each.writes for each in ours + theirs)]
    first_axes, second_axes = first.attrs["axes"], second.attrs["axes"]
    if not ordered and [size for _, size in first_axes] == [size for _, size in second_axes]:
        return {theirs: ours for (ours, _), (theirs, _) in zip(first_axes, second_axes, strict=True)}
    pairs: dict[str, str] = {}
    for theirs, size in second_axes:
        for ours in (name for name, other in first_axes if other == size and name not in pairs.values()):
            agreement = [_same_digit(a, ours, b, theirs) for a, b in ordered or common]
            if all(agreement) if ordered else any(agreement):
                pairs[theirs] = ours
                break
    return pairs


def _same_digit(early: list[Access], ours: str, late: list[Access], theirs: str) -> bool:
    digit = digit_of(early[0], ours)
    rest = [*((each, ours) for each in early[1:]), *((each, theirs) for each in late)]
    return digit is not None and all(digit_of(each, axis) == digit for each, axis in rest)


def shared(first: Instruction, second: Instruction, pairs: dict[str, str], ranges: Ranges) -> Instruction:
    """One stage over the paired axes, in which what is left of the first runs, and then what is left of the second."""
    axes = tuple(axis for axis in first.attrs["axes"] if axis[0] in pairs.values())
    inner = {**ranges, **dict(axes)}
    early = _inside(first, pairs.values())
    late = substituted(_inside(second, pairs), {theirs: Index.of(ours) for theirs, ours in pairs.items()}, inner)
    one, other = first.regions[0], second.regions[0]
    region = Region((), (*early, *late), one.outputs + other.outputs, one.output_types + other.output_types)
    merged = first._replace(results=first.results + second.results, types=first.types + second.types)
    combiners = first.attrs["combiners"] + second.attrs["combiners"]
    return with_attrs(merged._replace(regions=(_tidied(region, inner),)), axes=axes, combiners=combiners)


def _inside(stage: Instruction, shared_axes: Iterable[str]) -> Statements:
    rest = other_axes(stage, shared_axes)
    return [with_attrs(stage, axes=rest)] if rest else body_of(stage)


def other_axes(stage: Instruction, names: Iterable[str]) -> Axes:
    taken = set(names)
    return tuple(axis for axis in stage.attrs["axes"] if axis[0] not in taken)


def _tidied(region: Region, ranges: Ranges) -> Region:
    region = forwarded(region, {})
    body = list(region.body)
    position = 0
    while position < len(body):
        joined = _joined_to_earlier(body, position, ranges)
        body, position = (joined, 0) if joined else (body, position + 1)
    return region.with_body(body)


def _joined_to_earlier(body: list[Instruction], position: int, ranges: Ranges) -> list[Instruction] | None:
    """The statements with this inner stage run in the loop of an earlier one, if there is one over the same points."""
    second = body[position]
    for earlier in reversed(range(position) if is_plain_stage(second) else ()):
        first = body[earlier]
        if not is_plain_stage(first) or points(first) != points(second) or set(first.results) & set(second.uses):
            continue
        if "contract" in first.regions[0].ops | second.regions[0].ops:
            continue  # a product keeps a loop of its own, for the matmul template
        pairs = paired_axes(first, second, ranges)
        if len(pairs) == len(first.attrs["axes"]) == len(second.attrs["axes"]):
            sides = split_between(first, body[earlier + 1 : position], second, _statement_needs)
            if sides:
                merged = shared(first, second, pairs, ranges)
                return [*body[:earlier], *sides[0], merged, *sides[1], *body[position + 1 :]]
    return None


def is_plain_stage(statement: Instruction) -> bool:
    """Whether it is a stage that may run in any order, and has no schedule yet."""
    attrs = statement.attrs
    return statement.op == "stage" and not (attrs["ordered"] or attrs["tile"] or attrs["parallel"])


def split_between(
    first: Instruction,
    between: Sequence[Instruction],
    second: Instruction,
    needs: Callable[[Instruction, list[Instruction]], bool],
) -> tuple[list[Instruction], list[Instruction]] | None:
    """What must go before the two once they are one, and what after. `None` if something must stay between them."""
    before: list[Instruction] = []
    after: list[Instruction] = []
    for each in between:
        (after if needs(each, [first, *after]) else before).append(each)
    return None if needs(second, after) else (before, after)


def _statement_needs(statement: Instruction, earlier: list[Instruction]) -> bool:
    if not {result for each in earlier for result in each.results}.isdisjoint(statement.uses):
        return True
    ours = {(each.buffer, each.writes) for each in accesses([statement], {})}
    return bool(ours) and any(
        (each.buffer, True) in ours or (each.writes and (each.buffer, False) in ours) for each in accesses(earlier, {})
    )


def forwarded(region: Region, outer: dict[tuple[Any, ...], int]) -> Region:
    """Use a stored value instead of loading it again, and compute equal values once."""
    known, aliases, body = dict(outer), dict[int, int](), []
    for statement in region.body:
        statement = statement.renamed(aliases)
        attrs = statement.attrs
        if statement.has_effect:
            written = {each.buffer for each in accesses([statement], {}) if each.writes}
            known = {key: id for key, id in known.items() if key[0] != "load" or key[1][0] not in written}
        if statement.op in NESTS:
            statement = statement._replace(regions=(forwarded(statement.regions[0], known),))
        elif statement.op == "store":
            if not (attrs["guards"] or attrs["combiner"]) and len(statement.args) == 2:
                known["load", statement.args[:1], attrs["at"], ()] = statement.args[1]
        elif len(statement.results) == 1 and statement.op != "scratch":
            details = (attrs["at"], attrs["guards"]) if statement.op == "load" else attrs.items()
            earlier = known.setdefault((statement.op, statement.args, *details), statement.results[0])
            if earlier != statement.results[0]:
                aliases[statement.results[0]] = earlier
                continue
        body.append(statement)
    return Region(
        region.parameters, tuple(body), tuple(aliases.get(id, id) for id in region.outputs), region.output_types
    )


def made_private(stage: Instruction, buffer: Instruction) -> Instruction | None:
    """The stage with a buffer that only it uses made scratch: of one point's share, or gone if it is never loaded."""
    (id,), (type,) = buffer.results, buffer.types
    found = by_buffer([stage], {})[id]
    if all(access.writes for access in found):
        return _edited(stage, {}, id, None)
    digits = []
    for axis, _ in stage.attrs["axes"]:
        digit = digit_of(found[0], axis)
        if digit is None or any(digit_of(access, axis) != digit for access in found[1:]):
            return None
        digits.append(digit)

    def shrunk(at: Index, ranges: Ranges) -> Index:
        for stride, size in sorted(digits, reverse=True):
            at = at.divided(stride * size, ranges) * stride + at.modulo(stride, ranges)
        return at

    private = _edited(stage, {}, id, shrunk)
    size = max(shrunk(access.at, access.ranges).bounds(access.ranges)[1] for access in found if access.writes) + 1
    scratch = buffer._replace(op="scratch", types=(type.with_shape((int(min(size, type.size)),)),))
    return with_body(private, (scratch, *body_of(private)))


def _edited(
    nest: Instruction, ranges: Ranges, buffer: int, move: Callable[[Index, Ranges], Index] | None
) -> Instruction:
    """With each access to the buffer moved, or else removed."""
    ranges, body = inside(nest, ranges), []
    for statement in body_of(nest):
        if statement.op in NESTS:
            statement = _edited(statement, ranges, buffer, move)
            if not (statement.results or statement.has_effect):
                continue
        elif statement.args[:1] == (buffer,):
            if move is None:
                continue
            statement = with_attrs(statement, at=move(statement.attrs["at"], ranges))
        body.append(statement)
    return with_body(nest, body)
