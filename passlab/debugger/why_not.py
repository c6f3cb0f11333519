"""`Recording.why_not`: why a node was not rewritten, and why two nodes did not fuse."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from passlab.core.ir import Instruction, Module, Node
from passlab.core.op import OPS
from passlab.debugger.follow import aliases_of, identify
from passlab.debugger.report import Report, Table, count
from passlab.debugger.step import Step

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


def why_not(recording: Recording, node: Any, other: Any) -> WhyNot:
    ids = aliases_of(recording, identify(recording, node))
    if other is not None:
        return _why_apart(recording, ids, aliases_of(recording, identify(recording, other)))
    refusals = [each for step, id in zip(recording.steps, ids, strict=False) for each in _refusals(step, id)]
    rewritten = [
        each.rule
        for step, id in zip(recording.steps, ids, strict=False)
        for each in step.rewrites
        if id in each.node.instruction.results
    ]
    ending = f" It was rewritten by {', '.join(dict.fromkeys(rewritten))}." if rewritten else ""
    return WhyNot(f"%{ids[0]} was declined {count(len(refusals), 'time')}.{ending}", refusals)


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


def _why_apart(recording: Recording, first: list[int], second: list[int]) -> WhyNot:
    """The two are followed into the fusions and kernels that swallow them."""
    names = f"%{first[0]} and %{second[0]}"
    homes: list[set[int]] = [set(), set()]
    about_both: list[Refusal] = []
    about_one: list[Refusal] = []
    for at, step in enumerate(recording.steps):
        if step.level == "buffer" or not isinstance(step.after, Module):
            break
        homes = [home | {ids[at]} for home, ids in zip(homes, (first, second), strict=True)]
        for home in homes:
            for rewrite in step.rewrites:
                taken = (*rewrite.node.instruction.results, *_inner_ids(rewrite.node.instruction))
                made = [each for each in rewrite.new if OPS[each.op].isolated]
                if not home.isdisjoint(taken) or any(
                    not home.isdisjoint((*each.results, *_inner_ids(each))) for each in made
                ):
                    home.update(id for each in made for id in each.results)
        groups = [{step.after.definition(id).results for id in home & step.after.definitions.keys()} for home in homes]
        if groups[0] & groups[1]:
            return WhyNot(f"{names} did fuse, in {step.name}.", [], True)
        for each in step.declines:
            sides = [not home.isdisjoint(each.node.instruction.results) for home in homes]
            if any(sides) and (each.other is not None or step.name == "fuse"):
                is_pair = each.other in homes[sides[0]]
                (about_both if is_pair else about_one).append(Refusal(step.name, each.rule, each.node, each.reason))
    refusals = about_both or about_one
    reason = refusals[-1].reason if about_both else "no pass tried to join them, as neither feeds the other directly"
    return WhyNot(f"{names} did not fuse: {reason}", refusals, False)


def _inner_ids(instruction: Instruction) -> list[int]:
    return [id for region in instruction.regions for each in region.body for id in each.results]
