"""Snapshots of programs that are functions of basic blocks. Their graph is the control-flow graph."""

from __future__ import annotations

import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from passlab.core.ir import NOWHERE, Location
from passlab.debugger.report import count
from passlab.debugger.snapshot import Line, Snapshot, Vertex, with_unique_keys


class Statement(NamedTuple):
    key: str  # what stays the same when a pass changes it
    text: str
    defines: str | None = None
    location: Location = NOWHERE


class Block(NamedTuple):
    label: str
    heading: str
    statements: list[Statement]
    successors: list[str]  # their labels

    def summary(self) -> str:
        """It differs after any change inside the block, so that a graph marks the block as changed."""
        checksum = zlib.crc32("\n".join(each.text for each in self.statements).encode())
        return f"{count(len(self.statements), 'line')}, checksum {checksum:08x}"


@dataclass
class Function:
    """Snapshots share the functions that a pass left alone."""

    name: str
    heading: str
    blocks: list[Block]
    ending: str = ""

    @cached_property
    def lines(self) -> list[Line]:
        lines = [Line(self.name, self.heading)]
        for block in self.blocks:
            lines.append(Line(self._key(block.label), block.heading))
            for key, text, defines, location in block.statements:
                lines.append(Line(f"{self.name} {key}", text, (defines,) if defines else (), location))
        return with_unique_keys([*lines, Line(f"{self.name} end", self.ending)])

    def vertices(self, parent: str | None) -> list[Vertex]:
        sources: dict[str, list[str]] = {block.label: [] for block in self.blocks}
        for block in self.blocks:
            for label in dict.fromkeys(block.successors):
                sources.get(label, []).append(self._key(block.label))
        return [
            Vertex(self._key(each.label), "block", each.summary(), tuple(sources[each.label]), parent)
            for each in self.blocks
        ]

    def _key(self, label: str) -> str:
        return f"{self.name} block {label}"


class BlockSnapshot(Snapshot):
    def __init__(self, functions: Iterable[Function], language: str, level: str) -> None:
        super().__init__("", language, level)
        self.functions = list(functions)

    @cached_property
    def lines(self) -> list[Line]:
        return [line for function in self.functions for line in function.lines]

    @cached_property
    def vertices(self) -> list[Vertex]:
        if len(self.functions) == 1:
            return self.functions[0].vertices(None)
        return [
            vertex for each in self.functions for vertex in (Vertex(each.name, each.name), *each.vertices(each.name))
        ]

    @property
    def node_count(self) -> int:
        return sum(len(block.statements) for function in self.functions for block in function.blocks)

    def same_as(self, other: Snapshot) -> bool:
        return isinstance(other, BlockSnapshot) and self.functions == other.functions

    def __str__(self) -> str:
        return "\n".join(line.text for line in self.lines)
