"""`Recording.compare`: two compilations side by side, with their steps paired by name."""

from __future__ import annotations

import difflib
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import zip_longest
from typing import TYPE_CHECKING

from passlab.debugger.diff import Diff
from passlab.debugger.report import Report, Table, duration
from passlab.debugger.snapshot import Snapshot
from passlab.debugger.step import Step
from passlab.debugger.timing import Speed, Timing, call_of, race

if TYPE_CHECKING:
    from passlab.debugger.recording import Recording

RACE_SECONDS = 0.3


@dataclass(frozen=True)
class StepPair:
    name: str
    same: bool  # whether the two programs are the same at this point
    left: Step | None = field(repr=False)  # None where only the other recording has this step
    right: Step | None = field(repr=False)
    snapshots: tuple[Snapshot, Snapshot] = field(repr=False)

    def diff(self) -> Diff:
        return Diff.between(*self.snapshots)


@dataclass(repr=False)
class Comparison(Report):
    steps: list[StepPair]
    left: Recording = field(repr=False)
    right: Recording = field(repr=False)

    @property
    def first_difference(self) -> StepPair | None:
        return next((each for each in self.steps if not each.same), None)

    def diff(self) -> Diff:
        """Between the two final programs."""
        return Diff.between(self.left.last, self.right.last)

    @cached_property
    def timings(self) -> list[Timing]:
        """Of the two compiled programs, measured when first asked for."""
        return race([call_of(each.executable, each.args) for each in (self.left, self.right)], RACE_SECONDS)

    @property
    def verdict(self) -> Speed:
        """The other recording's program beside this one's."""
        return self.timings[1].against(self.timings[0])

    def headline(self) -> str:
        if not self.left.first.same_as(self.right.first):
            text = "The programs differ from the start."
        elif first := self.first_difference:
            ending = "the same" if self.steps[-1].same else "differently"
            text = f"The programs part at {first.name}, and end {ending}."
        else:
            text = "The programs are the same at every step."
        if "timings" in vars(self):
            left, right = (duration(each.seconds) for each in self.timings)
            text += f" The second is {self.verdict}: {right} against {left}."
        return text

    def tables(self) -> list[Table]:
        def cell(step: Step | None) -> str:
            return f"{len(step.rewrites):,} rewrites, {step.new.node_count:,} nodes" if step else "(absent)"

        rows = [
            (each.name, cell(each.left), cell(each.right), "same" if each.same else "different") for each in self.steps
        ]
        return [Table(("step", "first", "second", "programs"), rows)]


def compare_recordings(left: Recording, right: Recording) -> Comparison:
    pairs, snapshots = [], (left.first, right.first)
    for one, other in _paired(left.steps, right.steps):
        snapshots = one.new if one else snapshots[0], other.new if other else snapshots[1]
        name = next(step.name for step in (one, other) if step)
        pairs.append(StepPair(name, snapshots[0].same_as(snapshots[1]), one, other, snapshots))
    return Comparison(pairs, left, right)


def _paired(left: list[Step], right: list[Step]) -> Iterator[tuple[Step | None, Step | None]]:
    matcher = difflib.SequenceMatcher(None, [each.name for each in left], [each.name for each in right], autojunk=False)
    for kind, left_start, left_end, right_start, right_end in matcher.get_opcodes():
        ones, others = left[left_start:left_end], right[right_start:right_end]
        if kind == "equal":
            yield from zip(ones, others, strict=True)
        else:
            yield from zip_longest(ones, ())
            yield from zip_longest((), others)
