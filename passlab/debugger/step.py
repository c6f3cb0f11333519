"""One pass of a recorded compilation: what it got, what it gave, and what it reported."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from passlab.core.events import Declined, Rewrite
from passlab.core.ir import Node
from passlab.core.pipeline import Pass
from passlab.debugger.diff import Diff, GraphDiff
from passlab.debugger.report import Report, Table, count
from passlab.debugger.snapshot import Snapshot

MAX_LISTED = 30  # rewrites that a step prints


@dataclass(frozen=True)
class Failure:
    """Why a pass gave no module."""

    message: str
    rule: str | None = None  # the rule that was at work, and its node
    node: Node | None = None
    traceback: str = ""
    is_refusal: bool = False  # an `UnsupportedError`: the pass knows that it cannot do this

    @property
    def is_overdue(self) -> bool:
        """Whether the pass ran out of time, so that each further try would take as long."""
        return "seconds, so it seems endless" in self.message

    def __str__(self) -> str:
        return self.message


@dataclass(eq=False, repr=False)
class Step(Report):
    name: str
    old: Snapshot = field(repr=False)
    new: Snapshot = field(repr=False)  # the same as `old` if the pass failed
    index: int | None = None  # None for the source and the native code, which come before and after the passes
    doc: str = field(default="", repr=False)
    seconds: float | None = None  # of compile time
    options: Mapping[str, Any] = field(default_factory=dict)
    required: bool = False
    error: Failure | None = None
    rewrites: Sequence[Rewrite] = field(default=(), repr=False)
    declines: Sequence[Declined] = field(default=(), repr=False)
    live: Pass | None = field(default=None, repr=False)  # the pass itself, if it can be run again
    saved_sources: Mapping[str, str] = field(default_factory=dict, repr=False)  # of its rules, by name
    remarks: Sequence[str] = ()  # what another compiler's pass had to say, such as why it vectorised no loop

    @property
    def before(self) -> Any:
        """A `Module`, or the `Snapshot` of another compiler's program."""
        return self.old.program

    @property
    def after(self) -> Any:
        return self.new.program

    @property
    def level(self) -> str:
        return self.old.level

    @property
    def is_own(self) -> bool:
        """Whether its pass is the user's."""
        return self.live is not None and not self.live.stock

    @cached_property
    def changed(self) -> bool:
        return not self.old.same_as(self.new)

    def diff(self) -> Diff:
        return Diff.between(self.old, self.new)

    def graph(self) -> GraphDiff:
        return GraphDiff.between(self.old, self.new)

    def function_of(self, rule: str) -> Callable[..., Any] | None:
        """The code that goes by this name in its events: a rule's, or else the whole pass's."""
        if self.live is None:
            return None
        rules = (each.function for each in self.live.rules if each.name == rule)
        reported = (each.function for each in self.rewrites if each.rule == rule and each.function)
        return next(rules, None) or next(reported, self.live.function)

    def source_of(self, rule: str) -> str:
        """The text of that code, or "" where Python does not have it."""
        try:
            return self.saved_sources.get(rule) or inspect.getsource(self.function_of(rule))  # type: ignore[arg-type]
        except (OSError, TypeError):
            return ""

    def headline(self) -> str:
        if self.error:
            return f"{self.name} failed: {self.error}"
        nodes = f"{self.old.node_count:,} -> {count(self.new.node_count, 'node')}" if self.changed else "no change"
        return f"{self.name}: {count(len(self.rewrites), 'rewrite')}, {count(len(self.declines), 'decline')}, {nodes}"

    def tables(self) -> list[Table]:
        rows = [(each.rule, str(each.node), str(each.location), each.note) for each in self.rewrites[:MAX_LISTED]]
        if len(self.rewrites) > MAX_LISTED:
            rows.append((f"and {len(self.rewrites) - MAX_LISTED:,} more", "", "", ""))
        return [Table(("rule", "node", "from", "note"), rows), Table(("remark",), [(each,) for each in self.remarks])]

    def __repr__(self) -> str:
        return f"<step {self.headline()}>"
