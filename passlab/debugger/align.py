"""Pair the values of two modules when the pass between them reported no rewrites, and may have kept no ids.

A new node takes the ids of an old one that plainly stands for the same value: it is built alike from the same operands,
or it has nearly the same numbers and the same kind of use. Any other node gets fresh ids, and so is judged as part of
a larger expression.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator
from itertools import chain, islice

import numpy as np

from passlab.core.ir import Instruction, Module, Node, Region
from passlab.core.numerics import is_inexact, same_bits, widen
from passlab.debugger.runs import Run
from passlab.debugger.snapshot import same_attrs

NEAR = 1e-2  # of a value's largest element
MAX_CANDIDATES = 8
MAX_LOOK_AHEAD = 64  # nodes


class Alignment:
    def __init__(self, old: Run, new: Run) -> None:
        self.old, self.new = old, new
        self.ids: dict[int, int] = {}  # from the new module's to the aligned module's
        self.next_id = max(old.module.next_id, new.module.next_id)
        self.taken: set[tuple[int, ...]] = set()
        self.strays: list[Instruction] = []  # old nodes whose namesakes have other values
        self.origins: list[Instruction] = []  # those whose namesakes are another op, or have operands that are right
        self.old_uses, self.new_uses = _uses(old.module), _uses(new.module)
        self.positions = {each.results: at for at, each in enumerate(new.module.body.body)}
        self.by_name = {name: id for id, name in old.module.names.items()}
        self.ids_agree = ids_agree(old.module, new.module)
        body = self._region(old.module.body, new.module.body, is_top=True)
        self.module = new.module.replace(body=body, next_id=self.next_id)

    def first_stray(self, node: Node | None) -> Node | None:
        """Where a wrong value first went astray, among the nodes that it was computed from."""
        needed = set(node.instruction.results if node else ())
        for instruction in reversed(self.old.module.body.body):
            if not needed.isdisjoint(instruction.results):
                needed.update(instruction.uses)
        owners = [each for each in self.old.module.body.body if each.regions and not needed.isdisjoint(each.results)]
        rebuilt = [each for each in owners if each.results not in self.taken or (node and each is node.instruction)]
        # The surest evidence comes first.
        suspects = chain(
            (
                each
                for each in self.origins
                if each.results[0] in needed and not each.regions and each.results not in self.taken
            ),
            self._changed_inside(rebuilt),
            (each for each in self.strays if each.results[0] in needed and each.results not in self.taken),
        )
        return next((Node(self.old.module, each) for each in suspects), node)

    def _changed_inside(self, owners: list[Instruction]) -> Iterator[Instruction]:
        """No values are kept from inside a loop or a branch, so this goes by the names that a file gave its nodes."""
        news = {each.location.name: each for each in self.new.module.body.walk() if each.location.name}
        olds = {each.location.name: each for owner in owners for region in owner.regions for each in region.walk()}
        pairs = [(old, news[name]) for name, old in olds.items() if name in news and old.op != "parameter"]
        yield from (old for old, new in pairs if old.op != new.op or not same_attrs(old, new))

        def operands(instruction: Instruction, module: Module) -> list[str | None]:
            return [module.definition(arg).location.name for arg in instruction.args]

        yield from (old for old, new in pairs if operands(old, self.old.module) != operands(new, self.new.module))

    def _region(self, old: Region | None, new: Region, is_top: bool = False) -> Region:
        if old is not None and old.parameter_types != new.parameter_types:
            old = None
        twins = old.parameters if old else (None,) * len(new.parameters)
        parameters = tuple(self._renumbered(each, twin) for each, twin in zip(new.parameters, twins, strict=True))
        index: defaultdict[Hashable, dict[tuple[int, ...], Instruction]] = defaultdict(dict)
        for each in old.body if old else ():
            for key in (each[:2], each.results, *self._roles(each, self.old_uses)) if each.results else ():
                index[key][each.results] = each
        effects = iter(each for each in (old.body if old else ()) if not each.results)
        keeps_ids = old is not None and old.outputs == new.outputs and old.parameter_ids == new.parameter_ids
        body = []
        for each in new.body:
            twin = self._twin(each, index, is_top, keeps_ids) if each.results else next(effects, None)
            body.append(self._renumbered(each, twin))
        return Region(parameters, tuple(body), tuple(self.ids[id] for id in new.outputs), new.output_types)

    def _twin(
        self, new: Instruction, index: dict[Hashable, dict[tuple[int, ...], Instruction]], is_top: bool, keeps_ids: bool
    ) -> Instruction | None:
        def free(key: Hashable) -> Iterator[Instruction]:
            for results in [each for each in islice(index[key], 4 * MAX_CANDIDATES) if each in self.taken]:
                del index[key][results]
            return (each for each in index[key].values() if each.types == new.types and each.results not in self.taken)

        namesake = self.by_name.get(
            self.new.module.names.get(new.results[0], ""), new.results[0] if self.ids_agree else -1
        )
        namesakes = list(free((namesake, *new.results[1:])))
        built = new.op, tuple(self.ids[arg] for arg in new.args)
        alike = [each for each in namesakes if each[:2] == built and same_attrs(each, new)]
        alike = alike or list(islice((each for each in free(built) if same_attrs(each, new)), MAX_CANDIDATES))
        if is_top and namesakes and namesakes[0].op != new.op:
            self.origins += [each for each in namesakes if self._distance(each, new) > NEAR]
        if alike and not (new.regions and is_top and new.is_pure):
            return alike[0]
        roles = self._roles(new, self.new_uses)
        in_role = [each for each in namesakes if not roles.isdisjoint(self._roles(each, self.old_uses))]
        if not is_top:
            return in_role[0] if in_role and keeps_ids and self.ids_agree else None
        candidates = (
            alike + in_role + [each for role in sorted(roles, key=str) for each in islice(free(role), MAX_CANDIDATES)]
        )
        distances = [self._distance(each, new) for each in candidates]
        if distances and min(distances) <= NEAR:
            nearest = candidates[int(np.argmin(distances))]
            if min(distances) == 0 or not (self._has_nearer(nearest, new, min(distances)) or self._is_copy(new)):
                return nearest
        if alike and alike[0] in namesakes:
            return alike[0]
        has_right_operands = all(arg < self.old.module.next_id for arg in built[1])
        self.origins += (
            namesakes or [each for each in candidates if each.args and each.args == built[1]]
        ) * has_right_operands
        self.strays += (namesakes + candidates)[:1]
        return None

    def _has_nearer(self, old: Instruction, new: Instruction, distance: float) -> bool:
        """Whether a later node has a better claim: the first terms of a formula may already be near its value."""
        later = islice(self.new.module.body.body, self.positions[new.results] + 1, None)
        rivals = (each for each in islice(later, MAX_LOOK_AHEAD) if each.types == old.types)
        return any(self._distance(old, each) < distance for each in rivals)

    def _is_copy(self, new: Instruction) -> bool:
        """Fusion copies nodes. A copy of one must not be taken for another whose numbers happen to be near."""
        olds = (each for each in self.old.module.body.body if (each.op, each.types) == (new.op, new.types))
        return any(self._distance(each, new) == 0 for each in olds if each.results in self.taken)

    def _roles(self, instruction: Instruction, uses: dict[int, set[Hashable]]) -> set[Hashable]:
        return {(instruction.types, at, use) for at, id in enumerate(instruction.results) for use in uses.get(id, ())}

    def _distance(self, old: Instruction, new: Instruction) -> float:
        pairs = [
            (self.old.values.get(a), self.new.values.get(b)) for a, b in zip(old.results, new.results, strict=True)
        ]
        return max(np.inf if want is None or got is None else _distance(want, got) for want, got in pairs)

    def _renumbered(self, new: Instruction, twin: Instruction | None) -> Instruction:
        if twin is None:
            results = tuple(range(self.next_id, self.next_id + len(new.results)))
            self.next_id += len(results)
        else:
            results = twin.results
            self.taken.add(results)
        olds = twin.regions if twin and twin.op == new.op else (None,) * len(new.regions)
        regions = tuple(self._region(a, b) for a, b in zip(olds, new.regions, strict=True))
        self.ids.update(zip(new.results, results, strict=True))
        return new._replace(args=tuple(self.ids[arg] for arg in new.args), results=results, regions=regions)


def ids_agree(old: Module, new: Module) -> bool:
    """Two texts that were read one by one have equal ids by chance, which their names give away."""
    return all(old.names.get(id, name) == name for id, name in new.names.items())


def _uses(module: Module) -> dict[int, set[Hashable]]:
    """For each value, the ops that use it and as which operand."""
    uses: defaultdict[int, set[Hashable]] = defaultdict(set)
    regions = [module.body]
    for instruction in module.body.walk():
        regions += instruction.regions
        for position, arg in enumerate(instruction.args):
            uses[arg].add((instruction.op, position))
    for region in regions:
        for position, output in enumerate(region.outputs):
            uses[output].add(("output", position))
    return uses


def _distance(want: np.ndarray, got: np.ndarray) -> float:
    if want is got or same_bits(want, got):
        return 0.0
    if not is_inexact(want.dtype):
        return np.inf
    with np.errstate(all="ignore"):
        finite = np.isfinite(want) & np.isfinite(got)
        want, got = widen(want)[finite], widen(got)[finite]
        gap = np.abs(want - got).max() if want.size else np.inf
        # Not 0, so that a value with the very same bits comes first.
        return float(max(gap / np.abs(want).max(), 1e-300)) if 0 < gap < np.inf else NEAR if gap == 0 else np.inf
