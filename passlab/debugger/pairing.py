"""Which value of a step's result stands for which of its input, and which expressions lie between them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from passlab.core.events import Rewrite
from passlab.core.ir import Instruction, Module, Region
from passlab.debugger.snapshot import same_attrs, same_instruction

MAX_LOOK_THROUGH = 200  # nodes that outlive a step, searched for the old expression of one replaced value

Pair = tuple[tuple[int, ...], tuple[int, ...]]  # old values, and the new ones that replace them


@dataclass
class Cone:
    """The nodes that compute some values, in order, and the values that they start from."""

    nodes: list[Instruction] = field(default_factory=list)
    leaves: set[int] = field(default_factory=set)


class Pairing:
    """The replaced values of each region that changed.

    `pairs` is None if the step moved or changed an effect, so that only whole runs can be compared.
    """

    def __init__(self, before: Module, after: Module, rewrites: Sequence[Rewrite]) -> None:
        self.before, self.after = before, after
        self.aliases = _aliases(rewrites, after)
        self.pairs = self._region(before.body, after.body)
        if self.pairs and before.level == "buffer" and self.pairs[before.body]:
            self.pairs = None
        self._order = {id: at for at, id in enumerate(before.definitions)}
        self._events: defaultdict[int | None, list[Rewrite]] = defaultdict(list)
        for rewrite in rewrites:
            for id in _ids_of(rewrite) or (None,):
                self._events[id].append(rewrite)

    def _region(self, old: Region, new: Region) -> dict[Region, list[Pair]] | None:
        if old.parameter_ids != new.parameter_ids or old.output_types != new.output_types:
            return None
        found: dict[Region, list[Pair]] = {old: []}
        twins = {each.results: each for each in old.body}
        effects = iter(each for each in old.body if not each.results)
        own = {id: type for each in old.body for id, type in zip(each.results, each.types, strict=True)}
        kept: list[Instruction] = []
        for instruction in new.body:
            twin = twins.get(instruction.results) if instruction.results else next(effects, None)
            inner = None if twin is None else self._inside(twin, instruction)
            if twin is not None and inner is not None:
                found |= inner
                kept.append(twin)
            elif not instruction.is_pure:
                return None
            elif ids := tuple(
                id for id, type in zip(instruction.results, instruction.types, strict=True) if own.get(id) == type
            ):
                found[old].append((ids, ids))
        if not _keeps_order_of_effects(old.body, kept):
            return None
        replaced = {(id, self.aliases[id]) for id in own.keys() & self.aliases.keys()}
        replaced |= {(a, b) for a, b in zip(old.outputs, new.outputs, strict=True) if self.aliases.get(a, a) != b}
        found[old] += [((a,), (b,)) for a, b in replaced]
        places = {id: at for at, id in enumerate(own)}
        found[old].sort(key=lambda pair: places.get(pair[0][0], -1))
        return found

    def _inside(self, old: Instruction, new: Instruction) -> dict[Region, list[Pair]] | None:
        """The pairs in the regions of a node that is otherwise the same."""
        if old is new or same_instruction(old.renamed(self.aliases), new):
            return {}
        args = tuple(self.aliases.get(arg, arg) for arg in old.args)
        if not old.regions or (old.op, args, *old[2:4]) != new[:4] or not same_attrs(old, new):
            return None
        found: dict[Region, list[Pair]] = {}
        for regions in zip(old.regions, new.regions, strict=True):
            if (inner := self._region(*regions)) is None:
                return None
            found |= inner
        return found

    def new_cone(self, pair: Pair, known: Collection[int]) -> Cone | None:
        """The new nodes that give a pair's values from values that are `known`, or None if one is not pure."""
        cone, done = Cone(), set()
        pending = [(id, False) for id in pair[1]]
        while pending:
            id, is_ready = pending.pop()
            instruction = self.after.definitions[id]
            if is_ready:
                cone.nodes.append(instruction)
            elif id in known and id not in pair[0] and self._keeps_type(id):
                cone.leaves.add(id)
            elif instruction.results not in done:
                if not instruction.is_pure or instruction.op == "parameter":
                    return None
                done.add(instruction.results)
                pending += [(id, True), *((used, False) for used in instruction.uses)]
        return cone

    def _keeps_type(self, id: int) -> bool:
        old, new = self.before.definitions.get(id), self.after.definitions[id]
        return old is not None and old.types[old.results.index(id)] == new.types[new.results.index(id)]

    def old_cone(self, pair: Pair, frontier: set[int]) -> Cone:
        """The expression that was replaced: its nodes that are gone, and those between it and the new one's leaves."""
        nodes = self._between(pair, frontier)
        # The new expression may use a value and also look through it, as a + (b + t) does for t + t.
        while (behind := frontier.difference(*(each.uses for each in nodes.values()))) and behind != frontier:
            nodes, frontier = nodes | self._between(pair, behind), behind
        ordered = sorted(nodes.values(), key=lambda each: self._order[each.results[0]])
        return Cone(ordered, {*pair[0], *(id for each in ordered for id in each.uses)}.difference(*nodes))

    def _between(self, pair: Pair, frontier: set[int]) -> dict[tuple[int, ...], Instruction]:
        definitions, roots = self.before.definitions, set(pair[0])
        found: dict[int, Instruction] = {}
        queue, survivors = list(pair[0]), 0
        for id in queue:
            instruction = definitions[id]
            if id in found or (id in frontier and id not in roots) or instruction.op == "parameter":
                continue
            survivors += id in self.after.definitions
            if instruction.is_pure and (id not in self.after.definitions or survivors <= MAX_LOOK_THROUGH):
                found[id] = instruction
                queue += instruction.uses
        ordered = sorted(found, key=self._order.__getitem__)
        between = set(frontier)
        for id in ordered:
            if self.aliases.get(id) in frontier or not between.isdisjoint(found[id].uses):
                between.add(id)
        needed, nodes = set(roots), {}
        for id in reversed(ordered):
            if id in needed and (id in roots or id in between or id not in self.after.definitions):
                nodes[found[id].results] = found[id]
                needed.update(found[id].uses)
        return nodes

    def rewrites_in(self, pair: Pair, nodes: Iterable[Instruction]) -> list[Rewrite]:
        """The rewrites that removed or made these nodes, and those that worked on their passing results."""
        pending: list[int | None] = list(pair[0])
        for node in nodes:
            pending += node.results
            for region in node.regions:
                pending += [None, *(id for each in region.walk() for id in each.results)]
        found: dict[int, Rewrite] = {}
        while pending:
            for rewrite in self._events.get(pending.pop(), ()):
                if rewrite.number not in found:
                    found[rewrite.number] = rewrite
                    near = (*_ids_of(rewrite), *rewrite.node.instruction.args)
                    pending += [
                        id for id in near if id not in self.before.definitions and id not in self.after.definitions
                    ]
        return [found[number] for number in sorted(found)]


def _keeps_order_of_effects(old: Sequence[Instruction], kept: Sequence[Instruction]) -> bool:
    """Whether each effect stays, and no read of state moves past one. These are the very same objects."""
    staying = set(map(id, kept))
    stateful = [each for each in old if each.has_effect or (id(each) in staying and not each.is_pure)]
    return list(map(id, stateful)) == [id(each) for each in kept if not each.is_pure]


def _ids_of(rewrite: Rewrite) -> tuple[int, ...]:
    return (*rewrite.node.instruction.results, *(id for each in rewrite.new for id in each.results))


def _aliases(rewrites: Sequence[Rewrite], after: Module) -> Mapping[int, int]:
    """For each value that was replaced by another, the one that stands for it in the end."""
    aliases: dict[int, int] = {}
    for rewrite in reversed(rewrites):
        for old, new in zip(rewrite.node.instruction.results, rewrite.replacements, strict=False):
            if old != new:
                aliases.setdefault(old, aliases.get(new, new))
    return {old: new for old, new in aliases.items() if new in after.definitions and old not in after.definitions}
