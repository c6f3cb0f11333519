"""`Recording.why_not`: why a node was not rewritten, and why two nodes did not fuse."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, Any

from passlab.core.ir import Node
from passlab.debugger.report import Report, Table, count
from passlab.debugger.step import Step
from passlab.debugger.whereabouts import Place, identify, ids_in, places

if TYPE_CHECKING:
    from passlab.debugger.recording import Recording


@dataclass(frozen=True)
class Refusal:
    step: str
    rule: str
    node: Node
    reason: str


@dataclass(repr=False)
class WhyNot(Report):
    summary: str
    declines: list[Refusal]
    fused: bool | None = None  # for two nodes: whether they end in one kernel

    def __iter__(self) -> Iterator[Refusal]:
        return iter(self.declines)

    def __len__(self) -> int:
        return len(self.declines)

    def __getitem__(self, position: int) -> Refusal:
        return self.declines[position]

    def headline(self) -> str:
        return self.summary

    def tables(self) -> list[Table]:
        return [
            Table(
                ("step", "rule", "node", "reason"),
                [(each.step, each.rule, str(each.node), each.reason) for each in self],
            )
        ]


def why_not(recording: Recording, given: Any, other: Any) -> WhyNot:
    node = identify(recording, given)
    trail = list(places(recording, node))
    if other is not None:
        return _why_apart(trail, list(places(recording, identify(recording, other))))
    offers = [(after.step, before.id) for before, after in pairwise(trail) if after.step]
    refusals = [each for step, id in offers for each in _refusals(step, id)]
    takers = [each.rule for step, id in offers for each in step.rewrites if id in each.node.instruction.results]
    ending = f" It was rewritten by {', '.join(dict.fromkeys(takers))}." if takers else ""
    return WhyNot(f"{node} was declined {count(len(refusals), 'time')}.{ending}", refusals)


def _refusals(step: Step, id: int) -> list[Refusal]:
    own = (each for each in step.declines if id in each.node.instruction.results)
    stated = {(each.rule, each.reason): Refusal(step.name, each.rule, each.node, each.reason) for each in own}
    refusals = list(stated.values())
    if step.live and not step.error and id in step.before.definitions and id in step.after.definitions:
        # A rule that returns None leaves no event. It was offered the node if no rule before it took the node.
        node = Node(step.before, step.before.definition(id))
        taker = next((each.rule for each in step.rewrites if id in each.node.instruction.results), None)
        for rule in step.live.rules:
            if rule.name == taker:
                break
            if node.op in rule.ops and all(name != rule.name for name, _ in stated):
                refusals.append(Refusal(step.name, rule.name, node, "it did not match"))
    return refusals


def _why_apart(first: list[Place], second: list[Place]) -> WhyNot:
    """The two are followed into the fusions and kernels that swallow them."""
    names = f"%{first[0].id} and %{second[0].id}"
    known: tuple[set[int], set[int]] = set(), set()  # the ids that each has gone by, and those of its kernels
    about_both: list[Refusal] = []
    about_one: list[Refusal] = []
    for pair in zip(first, second, strict=True):
        step = pair[0].step
        if step and any(one is other for one in pair[0].homes for other in pair[1].homes):
            return WhyNot(f"{names} did fuse, in {step.name}.", [], True)
        for ids, place in zip(known, pair, strict=True):
            ids.update([place.id], ids_in(*place.homes))
        for each in step.declines if step else ():
            sides = [not ids.isdisjoint(each.node.instruction.results) for ids in known]
            if step and any(sides) and (each.other is not None or step.name == "fuse"):
                refusal = Refusal(step.name, each.rule, each.node, each.reason)
                (about_both if each.other in known[sides[0]] else about_one).append(refusal)
    refusals = about_both or about_one
    reason = refusals[-1].reason if refusals else "no pass tried to join them"
    return WhyNot(f"{names} did not fuse: {reason}", refusals, False)
