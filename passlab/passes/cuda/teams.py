"""How a team combines its values: by shuffles inside a warp, and through shared memory between warps."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from passlab.core.index import Index
from passlab.core.lockstep import WARP
from passlab.passes.cuda.memory import Address, Memory
from passlab.passes.loops.builder import State, Tile

Merge = Callable[[State, State], State]


def in_pairs(merge: Merge, states: Sequence[State]) -> State:
    """All the states merged as a balanced tree, which rounds less than a chain and waits less too."""
    half = len(states) // 2
    return merge(in_pairs(merge, states[:half]), in_pairs(merge, states[half:])) if half else states[0]


@dataclass
class Team:
    """`size` threads that are `stride` apart. A block has `count` teams, and this one is its `number`-th."""

    memory: Memory
    size: int
    stride: int
    count: int
    number: Index
    member: Index

    @property
    def in_warp(self) -> int:
        """How many of its members share a warp."""
        return min(self.size, max(WARP // self.stride, 1))

    @property
    def warps(self) -> int:
        return self.size // self.in_warp

    def reduce(self, states: Sequence[State], merge: Merge) -> list[State]:
        """For each state, that of all the members merged. Every member gets the results."""
        states = [self._butterfly(each, merge, self.in_warp) for each in states]
        if self.warps == 1:
            return states
        fetch = self._publish(states)
        if self.warps <= self.in_warp:
            return [self._butterfly(each, merge, self.warps) for each in fetch(self.member % self.warps)]
        of_warps = [fetch(Index.of(warp)) for warp in range(self.warps)]
        return [in_pairs(merge, each) for each in zip(*of_warps, strict=True)]

    def scan(self, total: State, identity: State, merge: Merge) -> tuple[State, State]:
        """The merge of the earlier members' states, and that of them all."""
        b, before = self.memory.b, identity

        def including(other: State, is_earlier: Index, size: int) -> State:
            mask = b.mask(self.memory.needed([(is_earlier, size)]), ())
            return [b.apply("where", mask, *pair) for pair in zip(merge(before, other), before, strict=True)]

        for distance in _distances(self.in_warp):
            other = self._shuffled(total, distance)
            before, total = including(other, self.member // distance % 2 - 1, 1), merge(total, other)
        if self.warps == 1:
            return before, total
        fetch = self._publish([total])
        totals = [fetch(Index.of(warp))[0] for warp in range(self.warps)]
        for warp, other in enumerate(totals[:-1]):
            before = including(other, self.member // self.in_warp - warp - 1, self.warps)
        self.memory.barrier()  # the next turn writes the same memory
        return before, in_pairs(merge, totals)

    def _shuffled(self, state: State, distance: int) -> State:
        b, attrs = self.memory.b, {"distance": distance * self.stride}
        return [Tile(b.add("shuffle_xor", [each], [each.type], attrs)[0], each.dtype, (), b.depth) for each in state]

    def _butterfly(self, state: State, merge: Merge, members: int) -> State:
        for distance in _distances(members):
            state = merge(state, self._shuffled(state, distance))
        return state

    def _publish(self, states: Sequence[State]) -> Callable[[Index], list[State]]:
        """One member of each warp writes its states to shared memory. Gives the way to read any warp's."""
        memory, copies = self.memory, len(states)
        buffers = [memory.shared(each.dtype, self.warps * self.count * copies) for each in states[0]]

        def addresses(warp: Index, *guards: tuple[Index, int]) -> list[Address]:
            return [Address((warp * self.count + self.number) * copies + copy, guards) for copy in range(copies)]

        for buffer, values in zip(buffers, zip(*states, strict=True), strict=True):
            memory.store(buffer, addresses(self.member // self.in_warp, (self.member % self.in_warp, 1)), values)
        memory.barrier()
        return lambda warp: list(zip(*(memory.load(buffer, addresses(warp)) for buffer in buffers), strict=True))


def _distances(members: int) -> Iterator[int]:
    return (1 << bit for bit in range(members.bit_length() - 1))
