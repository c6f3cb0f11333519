"""What a pass reports as it works, and the gate through which the debugger stops or skips its rewrites."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar, Token
from dataclasses import dataclass, field
from typing import Any, Self

from passlab.core.errors import LimitError
from passlab.core.ir import Instruction, Location, Module, Node

KINDS = ("exact", "reassociating", "approximate")
REWRITES_PER_NODE = 50  # a pass that makes more than this, and than MIN_REWRITE_LIMIT, is taken to be endless
MIN_REWRITE_LIMIT = 2_000
PASS_SECONDS = 30.0  # and so is a user's pass that runs longer


@dataclass(frozen=True, slots=True)
class Surroundings:
    """The scope of an event's node: the producers of its operands at that moment, then the pass's input."""

    module: Module
    producers: tuple[Instruction, ...]

    def definition(self, id: int) -> Instruction:
        return next((each for each in self.producers if id in each.results), None) or self.module.definition(id)


@dataclass(frozen=True, slots=True, eq=False)
class Rewrite:
    """One node replaced, or one choice made about a node."""

    rule: str
    node: Node  # as it was before
    number: int  # its place among the rewrites that the pass tried, which is what the gate counts
    kind: str = "exact"
    ulps: float | None = None
    new: tuple[Instruction, ...] = ()  # the nodes that it added
    replacements: tuple[int, ...] = ()  # for each old result: its own id if a new node inherits it, or its alias
    note: str = ""
    function: Callable[..., Any] | None = None  # the rule's code

    @property
    def location(self) -> Location:
        return self.node.location

    def __repr__(self) -> str:
        return f"{self.rule} on {self.node} from {self.location}{f': {self.note}' if self.note else ''}"


@dataclass(frozen=True, slots=True, eq=False)
class Declined:
    """A rule was offered a node, and said why it left it alone."""

    rule: str
    node: Node
    reason: str
    other: int | None = None  # the id of a second value that the reason is about, as when two nodes did not fuse

    @property
    def location(self) -> Location:
        return self.node.location

    def __repr__(self) -> str:
        return f"{self.rule} declined {self.node} from {self.location}: {self.reason}"


@dataclass(eq=False)
class Listener:
    """Hears one run of one pass. Inside `with listener:`, every `Rebuilder` reports to it."""

    recording: bool = True
    limit: int | None = None  # only the rewrites numbered below this are made
    skip: frozenset[int] = frozenset()  # the numbers of rewrites to leave out; a required one is always made
    seconds: float | None = PASS_SECONDS
    name: str = "pass"
    required: bool = False
    max_rewrites: int = MIN_REWRITE_LIMIT
    rewrites: list[Rewrite] = field(default_factory=list)
    declines: list[Declined] = field(default_factory=list)
    tried: int = 0
    current: tuple[str, Node] | None = None  # the rule at work and its node, to blame if the pass fails
    _tokens: list[Token[Listener | None]] = field(default_factory=list)

    def __enter__(self) -> Self:
        self._tokens.append(LISTENER.set(self))
        return self

    def __exit__(self, *exception: object) -> None:
        LISTENER.reset(self._tokens.pop())

    @property
    def stopped_early(self) -> bool:
        return self.limit is not None and self.tried > self.limit

    def admits(self, optional: bool) -> bool:
        """Count one more rewrite, and say whether to make it."""
        self.tried += 1
        if self.tried > self.max_rewrites:
            raise LimitError(f"{self.name} made more than {self.max_rewrites} rewrites, so it seems endless")
        return not self.stopped_early and not (optional and self.tried - 1 in self.skip)


LISTENER: ContextVar[Listener | None] = ContextVar("listener", default=None)
