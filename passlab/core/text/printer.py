"""A module as text: a header, one line for each node, and then the data of the large arrays."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from passlab.core.ir import NOWHERE, Instruction, Location, Module, Region
from passlab.core.literal import Literal, Opaque
from passlab.core.op import OPS
from passlab.core.text.attributes import format_attribute, format_held
from passlab.core.text.literals import encode, is_large
from passlab.core.text.scanner import format_name, quote

VERSION = 1
FLAGS = ("flush_denormals", "fast_math")
INDENT = "  "


class Line(NamedTuple):
    """`text` has neither the indent nor the location. `instruction` is set on the first line of each node."""

    text: str
    ids: tuple[int, ...] = ()  # the values that it defines
    depth: int = 0
    location: Location = NOWHERE
    instruction: Instruction | None = None


class Printer:
    """Gives the lines of one snapshot after another. A node that it has seen before costs one look-up."""

    def __init__(self) -> None:
        self._names: Mapping[int, str] = {}
        self._seen: dict[tuple[int, int], list[Line]] = {}  # a line holds its instruction, so no `id` is used twice

    def lines(self, module: Module) -> list[Line]:
        """Everything but the version, the locations' file and the data section."""
        if module.names != self._names:
            self._names, self._seen = dict(module.names), {}
        target = [f"target={format_name(module.target)}"] if module.target else []
        flags = [flag for flag in FLAGS if getattr(module, flag)]
        lines = [Line(" ".join(["module", format_name(module.name), f"level={module.level}", *target, *flags]))]
        for name, array in module.weights.items():
            literal = Literal(np.asarray(array))
            lines.append(Line(f"weight {format_name(name)} = {literal.type}({self.content(quote(name), literal)})"))
        *body, closing = self._region(module.body, 0, "return")
        if kept := sorted(module.keep and module.keep & module.definitions.keys()):
            body.append(Line(f"keep {self._values(tuple(kept))}"))
        return [*lines, *body, closing]

    def nodes(self, instructions: tuple[Instruction, ...]) -> list[Line]:
        """The lines of some nodes alone, under the names of the last module."""
        return [line for instruction in instructions for line in self._instruction(instruction, 0)]

    def instruction(self, instruction: Instruction) -> str:
        """The text of one node with its regions, under the names of the last module."""
        return "\n".join(INDENT * line.depth + line.text for line in self._instruction(instruction, 0))

    def content(self, owner: str | None, held: Literal | Opaque) -> str:
        """`owner` is what the data section would call a large literal."""
        return "..." if owner and isinstance(held, Literal) and is_large(held) else format_held(held)

    def _values(self, ids: tuple[int, ...]) -> str:
        return ", ".join([format_value(each, self._names) for each in ids])

    def _region(self, region: Region, depth: int, closing: str) -> list[Line]:
        lines: list[Line] = []
        for instruction in region.parameters + region.body:
            key = id(instruction), depth
            if key not in self._seen:
                self._seen[key] = list(self._instruction(instruction, depth))
            lines += self._seen[key]
        if region.outputs or depth == 0:
            lines.append(Line(f"{closing} {self._values(region.outputs)}".rstrip(), depth=depth))
        return lines

    def _instruction(self, instruction: Instruction, depth: int) -> Iterator[Line]:
        op, _, results, types, _, regions, location = instruction
        arguments = self._arguments(instruction)
        text = f"{format_name(op)}({arguments})" if arguments else format_name(op)
        if results:
            text = f"{self._values(results)} = {text} : {', '.join(map(str, types))}"
        yield Line(text + " {" if regions else text, results, depth, location, instruction)
        for count, region in enumerate(regions, 1):
            yield from self._region(region, depth + 1, "yield")
            yield Line("} {" if count < len(regions) else "}", depth=depth)

    def _arguments(self, instruction: Instruction) -> str:
        op, args, results, types, attrs, *_ = instruction
        if not attrs:
            return self._values(args)
        content = functools.partial(self.content, f"%{results[0]}" if results else None)
        value = attrs.get("value")
        if not args and len(attrs) == 1 and isinstance(value, Literal) and types == (value.type,):
            return content(value)
        parts = [self._values(args)] if args else []
        defaults = OPS[op].defaults if op in OPS else {}
        for key in [*(key for key in attrs if key not in defaults), *(key for key in defaults if key in attrs)]:
            if key in defaults and attrs[key] is defaults[key]:
                continue
            text = format_attribute(attrs[key], content)
            if key not in defaults or text != format_attribute(defaults[key]):
                parts.append(f"{key}={text}")
        return ", ".join(parts)


class _DataPrinter(Printer):
    """Also collects the data section."""

    def __init__(self) -> None:
        super().__init__()
        self.data: list[str] = []

    def content(self, owner: str | None, held: Literal | Opaque) -> str:
        if isinstance(held, Opaque):
            if not isinstance(held.target, np.ndarray):
                return format_held(held)
            captured = Literal(held.target)
            return f"{format_held(held)}, {captured.type}({self.content(owner, captured)})"
        literal = Literal(held.array, held.type) if held.recipe else held  # it may turn out to be a splat
        text = super().content(owner, literal)
        if text == "...":
            self.data.append(f"data {owner} {encode(literal)}")
        return text


class _StoringPrinter(Printer):
    """Hands large literals and live objects to the caller, who gives each a name."""

    def __init__(self, store: Callable[[Literal | Opaque], str]) -> None:
        super().__init__()
        self.store = store

    def content(self, owner: str | None, held: Literal | Opaque) -> str:
        return f"&{format_name(self.store(held))}" if isinstance(held, Opaque) or is_large(held) else format_held(held)


def format_value(id: int, names: Mapping[int, str]) -> str:
    return f"%{format_name(names[id])}.{id}" if id in names else f"%{id}"


def _format_location(location: Location, source: str | None) -> str:
    file, line, name = location
    parts = [format_attribute(part) for part in (name, line) if part is not None]
    if file != source or not parts:
        parts.append(f"in {format_attribute(file)}")
    return "  @" + " ".join(parts)


def print_module(
    module: Module, *, data: bool = True, locations: bool = True, store: Callable[[Literal | Opaque], str] | None = None
) -> str:
    """The text that `parse` reads back: given this module as `like` if there is no `data`, or `fetch` for `store`."""
    printer = _StoringPrinter(store) if store else _DataPrinter() if data else Printer()
    header, *lines = printer.lines(module)
    source = next((line.location.file for line in lines if line.location.file is not None), None) if locations else None
    texts = [f"plir {VERSION}", header.text, *([] if source is None else [f"source {quote(source)}"]), ""]
    for line in lines:
        place = _format_location(line.location, source) if locations and line.location != NOWHERE else ""
        texts.append(INDENT * line.depth + line.text + place)
    if isinstance(printer, _DataPrinter) and printer.data:
        texts += ["", *printer.data]
    return "\n".join(texts) + "\n"
