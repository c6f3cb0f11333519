"""One file of XLA's dump as a snapshot. Its instructions are known by their names, which XLA's passes mostly keep."""

from __future__ import annotations

import re
import zlib
from collections.abc import Iterator
from functools import cached_property

from passlab.core.errors import Error, UnsupportedError
from passlab.core.ir import NOWHERE, Location, Module
from passlab.debugger.snapshot import Id, Line, Snapshot, Vertex, with_unique_keys
from passlab.frontends.hlo.importer import Importer
from passlab.frontends.hlo.parser import parse
from passlab.frontends.hlo.scanner import STRING
from passlab.frontends.hlo.syntax import Computation, HloModule, Instruction, describe

LONGEST_LITERAL = 200  # characters that a line shows
_DRAWN_INSIDE = ("fusion", "call", "while", "conditional")  # a reducer or a comparator would only clutter the graph
_FIELD = re.compile(rf"\b(\w++)=({STRING}|[0-9]{{1,18}})")


class HloSnapshot(Snapshot):
    """Text that does not parse is still shown, line by line."""

    def __init__(self, text: str, file: str) -> None:
        super().__init__(text, "hlo")
        self.file = file

    @cached_property
    def _source(self) -> HloModule | Error:
        try:
            return parse(str(self))
        except Error as error:
            return error

    @cached_property
    def _imported(self) -> tuple[Module, dict[str, int]] | Error:
        if isinstance(source := self._source, Error):
            return source
        importer = Importer(source, lambda each: self._origin(each) or Location(self.file, each.line, each.name))
        try:
            module = importer.module()
        except Error as error:
            return error.with_traceback(None)
        if "seed" in module.body.ops:
            return UnsupportedError("it draws random numbers, and XLA does not define which")
        return module, importer.ids

    @property
    def module(self) -> Module:
        if isinstance(self._imported, Error):
            raise Error(f"{self.file}: {self._imported}") from self._imported
        return self._imported[0]

    def value_id(self, id: Id) -> int | None:
        return None if isinstance(self._imported, Error) else self._imported[1].get(str(id).lstrip("%"))

    def _origin(self, instruction: Instruction) -> Location | None:
        """The Python line that its metadata names."""
        tables = {} if isinstance(self._source, Error) else self._source.tables

        def row(table: str, id: str | None) -> str:
            return tables.get(table, {}).get(id or "", "")

        metadata = _fields(instruction.attributes.get("metadata", ""))
        frame = _fields(row("StackFrames", metadata.get("stack_frame_id")))
        place = _fields(row("FileLocations", frame.get("file_location_id")))
        file = metadata.get("source_file") or row("FileNames", place.get("file_name_id"))
        line = metadata.get("source_line") or place.get("line", "")
        is_known = file and line.isdecimal()
        return Location(file.strip('"').replace("\\\\", "\\"), int(line), instruction.name) if is_known else None

    @cached_property
    def _lines(self) -> dict[object, Line]:
        """By the instruction that each shows."""
        source, lines = self._source, {}
        assert isinstance(source, HloModule)
        if source.header:
            lines[object()] = Line("HloModule", source.header)
        # XLA prints computations in an order that shifts from pass to pass, which a diff would take for changes.
        for computation in sorted(source.computations, key=lambda each: (each is source.entry, _natural(each.name))):
            lines[object()] = Line(f"{computation.name} {{", f"{computation.header} {{")
            for each in computation.instructions:
                name = f"%{each.name}" if "%" in each.text.partition("=")[0] else each.name
                lines[each] = Line(name, f"  {_shown(each)}", (name,), self._origin(each) or NOWHERE)
            lines[object()] = Line(f"{computation.name} }}", "}")
        return dict(zip(lines, with_unique_keys(lines.values()), strict=True))

    @cached_property
    def lines(self) -> list[Line]:
        return super().lines if isinstance(self._source, Error) else list(self._lines.values())

    @cached_property
    def vertices(self) -> list[Vertex]:
        return [] if isinstance(self._source, Error) else list(self._inside(self._source.entry, None, set()))

    def _inside(self, computation: Computation, parent: str | None, drawn: set[Computation]) -> Iterator[Vertex]:
        """A computation is drawn inside the first instruction that calls it."""
        drawn.add(computation)
        for each in dict.fromkeys(computation.parameters + computation.instructions):
            key, _, ids, location = self._lines[each]
            sources = tuple(self._lines[operand].key for operand in each.operands)
            type = "" if each.shape is None else describe(each.shape)
            yield Vertex(key, each.opcode, type, sources, parent, ids, location)
            for callees in each.callees.values() if each.opcode in _DRAWN_INSIDE else ():
                for callee in (callee for callee in callees if callee not in drawn):
                    yield from self._inside(callee, key, drawn)


def _natural(name: str) -> str:
    """So that fusion.9 sorts before fusion.10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(9), name)


def _fields(text: str) -> dict[str, str]:
    return dict(_FIELD.findall(text))


def _shown(instruction: Instruction) -> str:
    """On one line, without its metadata. A long literal ends in a checksum, so that a diff still sees a change."""
    text, literal = instruction.text, instruction.content
    if metadata := instruction.attributes.get("metadata"):
        text = text.replace(f", metadata={metadata}", "")
    if len(literal) > LONGEST_LITERAL:
        start = text.find("constant(") + len("constant(")
        text = f"{text[:start]}{literal[:LONGEST_LITERAL]} … /* checksum {zlib.crc32(literal.encode()):08x} */)"
    return " ".join(text.split())
