"""All that the debugger needs of a program between two passes: lines with ids, a graph, and perhaps a way to run it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable
from functools import cached_property
from itertools import repeat
from typing import Any, NamedTuple

from passlab.core.ir import NOWHERE, Instruction, Location, Module, Region
from passlab.core.text.printer import INDENT, Printer

Id = int | str


class Line(NamedTuple):
    key: str  # unique in its snapshot, and the same in another snapshot's line for the same thing
    text: str
    ids: tuple[Id, ...] = ()  # the values that it defines
    location: Location = NOWHERE


class Vertex(NamedTuple):
    key: str  # that of its line
    op: str
    type: str = ""
    sources: tuple[str, ...] = ()  # the keys of the vertices with an edge to this one
    parent: str | None = None  # the key of the vertex whose region holds it
    ids: tuple[Id, ...] = ()
    location: Location = NOWHERE


class Snapshot:
    """Text in any language. A subclass may give better lines, a graph and a module."""

    def __init__(self, text: str, language: str = "text", level: str | None = None) -> None:
        self._text, self.language, self.level = text, language, level or language

    @property
    def module(self) -> Module | None:
        """The same program in passlab's IR, if it can be run. Reading this may raise an `Error` that says why not."""
        return None

    @property
    def program(self) -> Any:
        """What `Step.before` and `Step.after` give."""
        return self

    def value_id(self, id: Id) -> int | None:
        """Which value of `module` one of its lines' ids stands for."""
        names = self.module.names if self.module and isinstance(id, str) else {}
        return id if isinstance(id, int) else next((each for each in names if names[each] == id.lstrip("%")), None)

    @cached_property
    def lines(self) -> list[Line]:
        return with_unique_keys(Line(text.strip(), text) for text in self._text.splitlines())

    @cached_property
    def vertices(self) -> list[Vertex]:
        return []

    @property
    def node_count(self) -> int:
        return len(self.vertices or self.lines)

    def same_as(self, other: Snapshot) -> bool:
        return self is other or str(self) == str(other)

    def __str__(self) -> str:
        return self._text

    def __repr__(self) -> str:
        return f"<{self.level} snapshot: {len(self.lines)} lines>"


class ModuleSnapshot(Snapshot):
    """A module of passlab's own, at any level."""

    def __init__(self, module: Module, printer: Printer | None = None) -> None:
        """Snapshots that share a printer share the work of printing the nodes that they have in common."""
        super().__init__("", "plir", module.level)
        self._module, self.printer = module, printer or Printer()

    @property
    def module(self) -> Module:
        return self._module

    @property
    def program(self) -> Module:
        return self._module

    @cached_property
    def lines(self) -> list[Line]:
        return self._keyed(self.printer.lines(self._module))

    def lines_of(self, instructions: tuple[Instruction, ...]) -> list[Line]:
        """Some nodes alone, such as those that a rewrite made."""
        return self._keyed(self.printer.nodes(instructions))

    @staticmethod
    def _keyed(printed: Iterable[Any]) -> list[Line]:
        lines = []
        owners = [""]  # of the open regions, whose closing lines go by their keys
        for text, ids, depth, location, instruction in printed:
            if instruction:
                owners[depth + 1 :] = [key := key_of(instruction)]
            else:
                word = text.split()[0]
                key = f"{word} {owners[depth + (word == '}')]}"
            lines.append(Line(key, INDENT * depth + text, ids, location))
        return with_unique_keys(lines)

    @cached_property
    def vertices(self) -> list[Vertex]:
        vertices: list[Vertex] = []
        keys: dict[int, str] = {}
        unique = _Numbering()

        def add(region: Region, parent: str | None) -> None:
            for each in region.parameters + region.body:
                key = unique(key_of(each))
                keys.update(dict.fromkeys(each.results, key))
                sources = tuple(keys[arg] for arg in each.args if arg in keys)
                types = ", ".join(map(str, each.types))
                vertices.append(Vertex(key, each.op, types, sources, parent, each.results, each.location))
                for inner in each.regions:
                    add(inner, key)

        add(self._module.body, None)
        for position, output in enumerate(self._module.body.outputs):
            sources = (keys[output],) if output in keys else ()
            vertices.append(
                Vertex(f"output {position}", "output", str(self._module.body.output_types[position]), sources)
            )
        return vertices

    @cached_property
    def node_count(self) -> int:
        return sum(each.op != "parameter" for each in self._module.body.walk())

    def same_as(self, other: Snapshot) -> bool:
        if not isinstance(other, ModuleSnapshot):
            return False
        return self._module is other.module or (
            self.level == other.level and same_region(self.module.body, other.module.body)
        )

    def __str__(self) -> str:
        return str(self._module)


def key_of(instruction: Instruction) -> str:
    """A node goes by its first result. One without results, such as a store, goes by its op and its first operand."""
    if instruction.results:
        return f"%{instruction.results[0]}"
    return " ".join(
        [instruction.op, str(instruction.attrs.get("name", "")), *(f"%{arg}" for arg in instruction.args[:1])]
    )


def same_attrs(first: Instruction, second: Instruction, ignored: Collection[str] = ()) -> bool:
    if first.attrs is second.attrs:
        return True
    a, b = ({key: value for key, value in each.attrs.items() if key not in ignored} for each in (first, second))
    return a == b and all(repr(a[key]) == repr(b[key]) for key in a)  # 0.0 and -0.0 are equal, but spelled differently


def same_instruction(first: Instruction, second: Instruction, ignored: Collection[str] = ()) -> bool:
    """Whether they differ in nothing but their locations, and these attributes."""
    return first is second or (
        first[:4] == second[:4]
        and same_attrs(first, second, ignored)
        and len(first.regions) == len(second.regions)
        and all(map(same_region, first.regions, second.regions, repeat(ignored)))
    )


def same_region(first: Region, second: Region, ignored: Collection[str] = ()) -> bool:
    if first is second:
        return True
    a, b = (each.parameters + each.body for each in (first, second))
    return (first.outputs, len(a)) == (second.outputs, len(b)) and all(map(same_instruction, a, b, repeat(ignored)))


def with_unique_keys(lines: Iterable[Line]) -> list[Line]:
    unique = _Numbering()
    return [line if (key := unique(line.key)) is line.key else line._replace(key=key) for line in lines]


class _Numbering(Counter[str]):
    """Tells the repeats of a key apart."""

    def __call__(self, key: str) -> str:
        self[key] += 1
        return key if self[key] == 1 else f"{key}#{self[key]}"
