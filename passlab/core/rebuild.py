"""The one way to change a module: walk its nodes in order, and replace some."""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

from passlab.core.errors import VerifyError
from passlab.core.events import LISTENER, REWRITES_PER_NODE, Declined, Listener, Rewrite, Surroundings
from passlab.core.graph import Graph, as_values
from passlab.core.ir import Instruction, Module, Node, Region

if TYPE_CHECKING:
    from passlab.core.value import Value


class Rebuilder(Graph):
    """Copies a module node by node, and records each replacement, so that `blame` can name it.

        with Rebuilder(module) as rebuilder:
            for node in rebuilder.nodes("square"):
                (x,) = node.operands
                rebuilder.replace(node, x * x)
        return rebuilder.finish()

    A node that is not replaced stays. A new node inherits the id of the value that it replaces. Pure nodes that
    lose their last use are removed, and so are those built for a node that then stays.
    """

    def __init__(self, module: Module) -> None:
        super().__init__(module.next_id)
        self.source = module
        self.weights = dict(module.weights)
        self.keep = set(module.keep)
        self.listener = LISTENER.get() or Listener(recording=False)
        if self.listener.required or not self.listener.tried:  # a limit that grew with the module would never be met
            self.listener.max_rewrites = max(self.listener.max_rewrites, REWRITES_PER_NODE * module.body.size)
        self.enclosing: list[Instruction] = []  # the nodes whose regions the walk is in, outermost first
        self.note = ""  # a rule may say here what it chose for the node in hand
        self.views: dict[int, Value] = {}
        self._aliases: dict[int, int] = {}
        self._dead: set[int] = set()  # the first results of orphaned nodes
        self._offered: Instruction | None = None  # the node in hand, until it is replaced
        self._mark = 0  # where the nodes built for it begin
        self._result: Region | None = None

    def __exit__(self, *exception: object) -> None:
        super().__exit__(*exception)
        self.views.clear()  # they refer back to this, and the cycle would keep the old module alive

    def nodes(self, *ops: str, enter: Callable[[Instruction], bool] | None = None) -> Iterator[Node]:
        """Each node of these ops, or of all. Those inside a node's regions come before it, unless `enter` refuses."""
        body, wanted = self.source.body, frozenset(ops)
        self._result = (yield from self._walk(body, wanted, enter)) if _holds((body,), wanted) else body

    __iter__ = nodes

    def _walk(self, region: Region, ops: frozenset[str], enter: Callable[[Instruction], bool] | None) -> Any:
        outer = self.body
        body: list[Instruction] = []
        self.body = body
        definitions, aliases = self.definitions, self._aliases
        for parameter in region.parameters:
            definitions[parameter.results[0]] = parameter
        for instruction in region.body:
            if instruction.regions and _holds(instruction.regions, ops) and (enter is None or enter(instruction)):
                self.enclosing.append(instruction)
                regions = []
                for inner in instruction.regions:
                    regions.append((yield from self._walk(inner, ops, enter)))
                self.enclosing.pop()
                if tuple(regions) != instruction.regions:
                    instruction = instruction._replace(regions=tuple(regions))
            if aliases:
                instruction = instruction.renamed(aliases)
            for result in instruction.results:
                definitions[result] = instruction
            if not ops or instruction.op in ops:
                self._offered, self._mark, self.location = instruction, len(body), instruction.location
                node, self.note = Node(self, instruction), ""
                self.listener.current = self.listener.name, node
                yield node
                if self._offered is None:
                    continue
                self._offered = None
                if len(body) > self._mark:
                    self._adopt(body[self._mark :])
            body.append(instruction)
        self.body = outer
        self.listener.current = None
        return self._closed(region, body)

    def _closed(self, region: Region, body: list[Instruction]) -> Region:
        if self._dead:
            body = [each for each in body if not (each.results and each.results[0] in self._dead)]
        outputs = tuple(self._aliases.get(output, output) for output in region.outputs)
        unchanged = len(body) == len(region.body) and all(map(operator.is_, body, region.body))
        if unchanged and outputs == region.outputs:
            return region
        return Region(region.parameters, tuple(body), outputs, region.output_types)

    def definition(self, id: int) -> Instruction:
        return self.definitions.get(id) or self.source.definition(id)

    def id_of(self, value: Value) -> int:
        id = value.id if getattr(value, "graph", None) is self.source else super().id_of(value)
        return self._aliases.get(id, id)

    def use_count(self, value: Value) -> int:
        """How many operands and outputs, in the module as it now stands, are this value."""
        return self._uses[self.id_of(value)]

    def replace(
        self,
        node: Node,
        values: Value | Sequence[Value] | None,
        rule: str | None = None,
        *,
        kind: str = "exact",
        ulps: float | None = None,
        note: str = "",
        function: Callable[..., Any] | None = None,
    ) -> bool:
        """Put these values in place of the results of the node in hand. False if the node has to stay."""
        old, news = self._in_hand(node), as_values(values)
        ids = tuple(map(self.id_of, news))
        if tuple(value.type for value in news) != old.types:
            got, wanted = (", ".join(map(str, types)) or "nothing" for types in ([v.type for v in news], old.types))
            raise self._error(node, rule, f"gave {got} in place of {wanted}")
        built = self.body[self._mark :]
        redefined = {result for each in built for result in each.results}
        if ids == old.results and old.results and not built:
            return False
        still_used = {used for each in built for used in each.uses}.union(ids).intersection(old.results) - redefined
        if still_used:
            # The replacement is made from the old node's result, so the old node lives on under new ids.
            fresh = dict(zip(old.results, self.new_ids(len(old.results)), strict=True))
            built = [old._replace(results=tuple(fresh.values())), *(each.renamed(fresh) for each in built)]
            ids = tuple(fresh.get(id, id) for id in ids)
            redefined.update(fresh.values())
        if not self._may_change(node, rule):
            return False
        inherited: dict[int, int] = {}  # from the id of a new node's result to the old id that it takes over
        for old_id, new_id in zip(old.results, ids, strict=True):
            if new_id in redefined and new_id >= self.source.next_id and old_id not in redefined:
                inherited.setdefault(new_id, old_id)
        built = [_redefined(each.renamed(inherited), inherited) for each in built]
        replacements = tuple(inherited.get(id, id) for id in ids)
        self._report(node, rule, kind, ulps, tuple(built), replacements, note or self.note, function)
        self._aliases.update(inherited)
        self._commit(old, built, replacements)
        return True

    def update(self, node: Node, rule: str | None = None, *, note: str = "", **fields: Any) -> bool:
        """Replace the node in hand by one with other fields, such as `attrs=` or `regions=`, and the same meaning."""
        return self.replace(node, self.append(self._in_hand(node)._replace(**fields)), rule, note=note)

    def erase(self, node: Node, rule: str | None = None, *, note: str = "") -> bool:
        """Remove the node in hand, whose results must have no use left by the end of the pass."""
        old = self._in_hand(node)
        if not self._may_change(node, rule):
            return False
        self._report(node, rule, "exact", None, (), (), note, None)
        self._commit(old, [], ())
        return True

    def choose(self, node: Node, rule: str, note: str = "", *, kind: str = "exact") -> bool:
        """Report a choice that later replacements carry out. False if the pass must do without it."""
        if not self.listener.admits(optional=True):
            return False
        self._report(node, rule, kind, None, (), (), note, None)
        return True

    def decline(self, node: Node, reason: str, rule: str | None = None, *, other: int | None = None) -> None:
        if self.listener.recording:
            self.listener.declines.append(Declined(rule or self.listener.name, self._frozen(node), reason, other))

    def finish(self, **changes: Any) -> Module:
        """The new module, or the old one itself if nothing changed."""
        if self._result is None:
            raise VerifyError("a Rebuilder must walk through all of its nodes before it can finish")
        source = self.source
        changes = {field: value for field, value in changes.items() if getattr(source, field) != value}
        if self._result is source.body and not changes:
            return source
        names = {**source.names, **self.names} if self.names else source.names
        fields = {"names": names, "keep": frozenset(self.keep), "weights": self.weights, **changes}
        return source.replace(body=self._result, next_id=self.next_id, **fields)

    def _in_hand(self, node: Node) -> Instruction:
        if self._offered is None or node != Node(self, self._offered):
            raise self._error(node, None, "can only replace the node in hand, and only once")
        return self._offered

    def _error(self, node: Node, rule: str | None, what: str) -> VerifyError:
        error = VerifyError(f"{rule or self.listener.name} {what}, on {node} from {node.location}")
        error.node = self._frozen(node)
        return error

    def _may_change(self, node: Node, rule: str | None) -> bool:
        required = self.listener.required
        if not required and not self.keep.isdisjoint(node.instruction.results):
            self.decline(node, "the option keep= protects this value", rule)
        elif self.listener.admits(optional=not required):
            return True
        self.discard()
        return False

    def discard(self) -> None:
        """Drop the nodes that were built for the node in hand."""
        del self.body[self._mark :]
        if self._offered:
            self._declare(self._offered)

    def _frozen(self, node: Node) -> Node:
        producers = tuple(self.definition(arg) for arg in node.instruction.args)
        return Node(Surroundings(self.source, (node.instruction, *producers)), node.instruction)

    def _report(self, node: Node, rule: str | None, *details: Any) -> None:
        listener = self.listener
        if listener.recording:
            listener.rewrites.append(Rewrite(rule or listener.name, self._frozen(node), listener.tried - 1, *details))

    def _commit(self, old: Instruction, built: list[Instruction], replacements: tuple[int, ...]) -> None:
        self.body[self._mark :] = built
        self._offered = None
        for old_id, new_id in zip(old.results, replacements, strict=False):
            if new_id != old_id:
                self._aliases[old_id] = new_id
                self._count([new_id] * self._uses.pop(old_id, 0), +1)
                if old_id in self.keep:
                    self.keep.add(new_id)
        self._adopt(built, replacements)
        self._count(old.uses, -1)

    def _adopt(self, built: list[Instruction], needed: Collection[int] = ()) -> None:
        """Count the uses that new nodes make, and orphan those that are not needed."""
        uses = self._uses
        for instruction in built:
            self._declare(instruction)
            self._count(instruction.uses, +1)
        for instruction in reversed(built):
            unused = instruction.results and not any(uses[each] or each in needed for each in instruction.results)
            if unused and not instruction.has_effect and instruction.results[0] not in self._dead:
                self._dead.add(instruction.results[0])
                self._count(instruction.uses, -1)

    @cached_property
    def _uses(self) -> Counter[int]:
        """How often each value is used, in the module as it now stands."""
        return Counter([*self.source.body.all_uses(), *self.source.keep])

    def _count(self, ids: Sequence[int], change: int) -> None:
        """Add or take away uses. A node that loses its last one is an orphan, until it is used again."""
        uses, pending = self._uses, list(ids)
        while pending:
            id = pending.pop()
            uses[id] += change
            producer = self.definitions.get(id)
            if producer is None or producer.op == "parameter":
                continue
            first = producer.results[0]
            if change > 0 and first in self._dead:
                self._dead.remove(first)
            elif change < 0 and not any(uses[each] for each in producer.results) and not producer.has_effect:
                if first in self._dead:
                    continue
                self._dead.add(first)
            else:
                continue
            pending += producer.uses


def _holds(regions: Sequence[Region], ops: frozenset[str]) -> bool:
    return not ops or any(not ops.isdisjoint(region.ops) for region in regions)


def _redefined(instruction: Instruction, ids: dict[int, int]) -> Instruction:
    if ids.keys().isdisjoint(instruction.results):
        return instruction
    return instruction._replace(results=tuple(ids.get(result, result) for result in instruction.results))
