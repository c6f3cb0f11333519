"""When two buffers can be one. It is the test that register allocators use to coalesce two variables:

neither may be written while the other holds something that is still to be read, unless the write is a
copy from the one to the other.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right, insort
from collections import defaultdict
from collections.abc import Iterator

from passlab.core.buffers import IN, INOUT, OUT, Buffers, Span, steps
from passlab.core.ir import Instruction, Module, Region
from passlab.passes.buffer.editing import edited
from passlab.passes.buffer.in_place import overwrites_safely, with_shared_parameters


class Sharing(Buffers):
    """The buffers of a module, as a pass merges them."""

    def __init__(self, module: Module) -> None:
        super().__init__(module.body)
        self.module = module
        self.order = {id: position for position, id in enumerate(self.definitions)}
        self.results = {self.spans[id].root for id in module.body.outputs}
        self.swapped = {self.spans[id].root for each in steps(module.body) if each.op == "swap" for id in each.args}
        self.protected = {self.spans[id].root for id in module.keep if id in self.spans}
        self.merged: dict[int, int] = {}

    def root(self, id: int) -> int:
        root = start = self.spans[id].root
        while root in self.merged:
            root = self.merged[root]
        if root != start:
            self.merged[start] = root
        return root

    def span(self, id: int) -> Span:
        return self.spans[id]._replace(root=self.root(id))

    def is_whole(self, id: int) -> bool:
        return self.spans[id].bytes == self.spans[self.root(id)].bytes

    def is_self_copy(self, instruction: Instruction) -> bool:
        return instruction.op == "copy" and self.span(instruction.args[0]) == self.span(instruction.args[1])

    def name(self, id: int) -> str:
        return self.module.names.get(id, f"%{id}")

    def why_fixed(self, root: int) -> str | None:
        """Why this buffer must stay as it is, if it must."""
        if root in self.protected:
            return f"the option keep= protects {self.name(root)}"
        if "offset" in self.definitions[root].attrs:
            return f"{self.name(root)} has its place in the arena already"
        return None

    def finish(self) -> Module:
        """The module in which each merged buffer is a view, and copies onto themselves are gone."""
        return edited(self.module, self._edit) if self.merged else self.module

    def _edit(self, instruction: Instruction) -> Iterator[Instruction]:
        if instruction.op == "alloc" and instruction.results[0] in self.merged:
            yield instruction._replace(op="view", args=(self.root(instruction.results[0]),), attrs={"offset": 0})
        elif instruction.op == "launch":
            yield with_shared_parameters(instruction, [self.span(arg) for arg in instruction.args])
        elif not self.is_self_copy(instruction):
            yield instruction


class Timeline:
    """When each buffer is touched in one region. A loop or a branch counts as one step."""

    def __init__(self, buffers: Sharing, region: Region) -> None:
        self.buffers, self.body = buffers, region.body
        self.local = {each.results[0] for each in region.body if each.op == "alloc"}
        self.dead_at_end = self.local - set(map(buffers.root, region.outputs))
        self.positions: defaultdict[int, list[int]] = defaultdict(list)  # in order
        self.modes: dict[tuple[int, int], str] = {}
        for position, instruction in enumerate(region.body):
            for root, mode in buffers.accesses(instruction):
                self._note(root, position, mode)

    def _note(self, root: int, position: int, mode: str) -> None:
        old = self.modes.get((root, position))
        self.modes[root, position] = mode if old in (None, mode) else INOUT
        if old is None:
            insort(self.positions[root], position)

    def is_live_after(self, root: int, position: int) -> bool:
        """Whether what the buffer holds after this step may yet be read."""
        positions = self.positions[root]
        following = bisect_right(positions, position)
        if following == 0 and root in self.local:
            return False
        if following == len(positions):
            return root not in self.dead_at_end
        return self.modes[root, positions[following]] != OUT

    def why_apart(self, one: int, other: int) -> str | None:
        """Why the buffers of these two values cannot be one, or `None` if they can."""
        buffers = self.buffers
        if not (buffers.is_whole(one) and buffers.is_whole(other)):
            return "one side is only a part of its buffer"
        first, second = sorted(map(buffers.root, (one, other)), key=buffers.order.__getitem__)
        if second not in self.local:
            return f"{buffers.name(first)} and {buffers.name(second)} both outlive this code"
        if second in buffers.results and (first in buffers.results or buffers.kind(first) != "alloc"):
            return "an output may share memory with nothing else"
        if not buffers.swapped.isdisjoint((first, second)):
            return "one of them swaps with a third buffer"
        return (
            buffers.why_fixed(first)
            or buffers.why_fixed(second)
            or self._why_clobbered(first, second)
            or self._why_clobbered(second, first)
        )

    def _why_clobbered(self, written: int, other: int) -> str | None:
        """Why the writes to one buffer would spoil the other."""
        buffers, positions = self.buffers, self.positions[written]
        # Only steps in the other's lifetime matter, so a long chain of merges takes linear time.
        start, stop = 0, len(positions)
        if other in self.local and self.positions[other]:
            start = bisect_left(positions, self.positions[other][0])
            stop = bisect_right(positions, self.positions[other][-1]) if other in self.dead_at_end else stop
        for position in positions[start:stop]:
            step = self.body[position]
            if self.modes[written, position] == IN or self._copies_between(step, written, other):
                continue
            if not buffers.is_writable(other):
                return f"{buffers.name(written)} is written, and {buffers.name(other)} is read-only"
            if self.is_live_after(other, position):
                return f"{buffers.name(written)} is written while {buffers.name(other)} is still to be read"
            if (other, position) in self.modes and not self._reads_first(step, other, written):
                target, source = buffers.name(written), buffers.name(other)
                return f"the step that writes {target} may overwrite what it still has to read of {source}"
        return None

    def _copies_between(self, step: Instruction, one: int, other: int) -> bool:
        if step.op != "copy" or not all(map(self.buffers.is_whole, step.args)):
            return False
        return set(map(self.buffers.root, step.args)) <= {one, other}

    def _reads_first(self, step: Instruction, read: int, written: int) -> bool:
        """Whether one step is done with each element of `read` before it writes that of `written`."""
        buffers = self.buffers
        if any(root == read and mode != IN for root, mode in buffers.accesses(step)):
            return False
        if step.op == "cond":
            sides = [Timeline(buffers, region) for region in step.regions]
            for side in sides:
                side.dead_at_end.add(read)
            return not any(side._why_clobbered(written, read) for side in sides)
        if step.op != "launch":
            return False
        sources = [at for at, arg in enumerate(step.args) if buffers.root(arg) == read]
        targets = [
            at for at, arg in enumerate(step.args) if buffers.root(arg) == written and step.attrs["modes"][at] != IN
        ]
        whole = all(buffers.is_whole(step.args[at]) for at in sources + targets)
        return whole and all(overwrites_safely(step, source, target) for source in sources for target in targets)

    def merge(self, one: int, other: int) -> None:
        """Make the later of two buffers a view of the earlier."""
        buffers = self.buffers
        first, second = sorted(map(buffers.root, (one, other)), key=buffers.order.__getitem__)
        buffers.merged[second] = first
        if second in buffers.results:
            buffers.results.add(first)
        if second not in self.dead_at_end:
            self.dead_at_end.discard(first)
        for position in self.positions.pop(second, ()):
            self._note(first, position, self.modes.pop((second, position)))
