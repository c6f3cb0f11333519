"""Read `.plir` text, one line at a time. Whatever is wrong with it is reported with its line and column."""

from __future__ import annotations

import difflib
import re
from collections import ChainMap
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from passlab.core.errors import Error, ParseError, VerifyError
from passlab.core.ir import LEVELS, NOWHERE, Instruction, Location, Module, Region
from passlab.core.literal import Literal, Opaque
from passlab.core.op import OPS
from passlab.core.text.attributes import read_attribute, read_type_or_literal
from passlab.core.text.literals import Written, read_elements
from passlab.core.text.printer import FLAGS, VERSION
from passlab.core.text.scanner import INTEGER, NAME, VALUE, Scanner
from passlab.core.text.store import Store
from passlab.core.types import Type
from passlab.core.verify import verify

MAX_CHARACTERS = 1 << 32
MAX_LINES = 1 << 20
MAX_LINE_LENGTH = 1 << 22  # but for data

_SETTINGS = {"level": LEVELS, "target": ("cpu", "cuda")}
_KEY = re.compile(rf"({NAME.pattern})\s*=")


def parse(
    text: str, *, like: Module | None = None, fetch: Callable[[str], Literal | Opaque | None] | None = None
) -> Module:
    """The verified module that this text describes.

    Where the text was printed from a module, pass that as `like` to get back what the text leaves out: callbacks,
    captured arrays and, if there is no data section, the large constants. `fetch` undoes the printer's `store`.
    """
    if not isinstance(text, str):
        raise Error(f"parse takes the text of a module, not {type(text).__name__}: use pl.load for a file")
    return _Parser(Store(like, fetch)).read(text)


@dataclass
class _Call:
    """A node's first line. Its regions, and perhaps its types, are still to come."""

    scanner: Scanner
    position: int
    results: list[re.Match[str]]
    instruction: Instruction


@dataclass
class _Block:
    """A region that is being read."""

    call: _Call | None
    visible: ChainMap[int | str, int]  # from what a value may be called to its id
    parameters: list[Instruction] = field(default_factory=list)
    body: list[Instruction] = field(default_factory=list)
    outputs: tuple[int, ...] | None = None


class _Parser:
    def __init__(self, store: Store) -> None:
        self.store = store
        self.next_id = store.like.next_id if store.like else 0
        self.blocks = [_Block(None, ChainMap())]
        self.types: dict[int, Type] = {}
        self.calls: dict[int, _Call] = {}  # by the `id` of each finished instruction
        self.source: str | None = None
        self.fields: dict[str, Any] = {"names": {}, "weights": {}, "keep": frozenset()}

    def read(self, text: str) -> Module:
        statements = {
            "plir": self.version,
            "module": self.settings,
            "source": self.source_file,
            "weight": self.weight,
            "keep": self.keep,
            "return": self.outputs,
            "yield": self.outputs,
        }
        scanner = Scanner("", 1)
        for scanner, results in self.split(text):
            word = None if results else NAME.match(scanner.text, scanner.position)
            if not results and scanner.take("}"):
                self.close_region(scanner)
            elif self.blocks[-1].outputs is not None:
                raise scanner.error(
                    "only '}' may follow yield" if self.blocks[1:] else "only data may follow return", 0
                )
            elif word and word[0] in statements:
                scanner.take(word[0])
                statements[word[0]](scanner)
            else:
                self.node(scanner, results)
            scanner.expect_end()
        if unclosed := self.blocks[-1].call:
            raise unclosed.scanner.error("the region of this node has no closing '}'", unclosed.position)
        if self.blocks[0].outputs is None:
            raise scanner.error("the text ends before its return line", len(scanner.text))
        return self.verified(Module(self.region(self.blocks[0]), self.next_id, **self.fields), scanner)

    def split(self, text: str) -> list[tuple[Scanner, list[re.Match[str]]]]:
        """The lines that say something, read up to the end of their results. Those of data are set aside."""
        if len(text) > MAX_CHARACTERS or max(text.count("\n"), text.count("\r")) > MAX_LINES:
            raise ParseError(f"the text is past the limits of {MAX_LINES} lines and {MAX_CHARACTERS} characters", 1, 1)
        scanners = []
        for number, line in enumerate(
            text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n").split("\n")
        ):
            scanner = Scanner(line, number + 1)
            if scanner.take_word("data"):
                self.store.add(scanner)
            elif len(line) > MAX_LINE_LENGTH:
                raise scanner.error(f"the line is longer than the limit of {MAX_LINE_LENGTH} characters")
            elif not scanner.at_end:
                scanners.append((scanner, _results(scanner)))
        stated = (_stated_id(result) for _, results in scanners for result in results)
        self.next_id = max(self.next_id, max((id + 1 for id in stated if id is not None), default=0))
        return scanners

    def version(self, scanner: Scanner) -> None:
        if (version := scanner.integer()) != VERSION:
            raise scanner.error(f"this is version {version} of the format, and this passlab reads version {VERSION}")

    def settings(self, scanner: Scanner) -> None:
        if "name" in self.fields:
            raise scanner.error("a text holds just one module")
        self.fields["name"] = "main" if _KEY.match(scanner.text, scanner.position) else scanner.name()
        while not scanner.at_end:
            key = scanner.require(NAME, "a setting")[0]
            if key not in FLAGS and key not in _SETTINGS:
                raise scanner.error(f"there is no setting {key[:40]}: choose from {', '.join([*_SETTINGS, *FLAGS])}")
            self.fields[key] = True
            if key in _SETTINGS:
                scanner.expect("=")
                self.fields[key] = scanner.name()
                if self.fields[key] not in _SETTINGS[key]:
                    raise scanner.error(f"the {key} must be one of {', '.join(_SETTINGS[key])}")

    def source_file(self, scanner: Scanner) -> None:
        self.source = scanner.string()

    def weight(self, scanner: Scanner) -> None:
        self.store.owner = name = scanner.name()
        if name in self.fields["weights"]:
            raise scanner.error("there is already a weight with this name")
        scanner.expect("=")
        literal = read_type_or_literal(scanner, self.store)
        if not isinstance(literal, Literal):
            raise scanner.expected("the weight's first value, as in f32[2]([1.0, 2.0])")
        self.fields["weights"][name] = literal.array

    def keep(self, scanner: Scanner) -> None:
        while True:  # a kept value may lie in a region that has ended
            found = VALUE.match(scanner.text, scanner.position)
            stated = _stated_id(found) if found else None
            self.fields["keep"] |= {stated if stated in self.types and scanner.match(VALUE) else self.use(scanner)}
            if not scanner.take(","):
                return

    def outputs(self, scanner: Scanner) -> None:
        if scanner.text.startswith("yield", scanner.start) != (len(self.blocks) > 1):
            raise scanner.error("a module ends with return, and a region with yield")
        outputs = [] if scanner.at_end else [self.use(scanner)]
        while scanner.take(","):
            outputs.append(self.use(scanner))
        self.blocks[-1].outputs = tuple(outputs)

    def use(self, scanner: Scanner) -> int:
        value = scanner.require(VALUE, "a value such as %x")
        id = self.blocks[-1].visible.get(_key(scanner, value))
        if id is None:
            raise scanner.error(f"{value[0][:40]} is not defined here")
        if value["name"] and self.fields["names"].get(id) != scanner.unquote(value["name"]):
            raise scanner.error(f"%{id} was not defined with this name")
        return id

    def node(self, scanner: Scanner, results: list[re.Match[str]]) -> None:
        if results:
            scanner.expect("=")
        self.store.owner = _stated_id(results[0]) if results else None
        position, op = scanner.position, scanner.name()
        if op not in OPS:
            similar = "".join(f": did you mean {each}?" for each in difflib.get_close_matches(op[:40], OPS, 1))
            raise scanner.error(f"there is no op {op[:40]!r}{similar}")
        args, attrs, written = self.arguments(scanner) if scanner.take("(") else ((), {}, None)
        types = [scanner.type()] if scanner.take(":") else []
        while types and scanner.take(","):
            types.append(scanner.type())
        if written:
            if not types:
                raise scanner.expected("the type of these elements, as in ': f32[2]'")
            attrs = {"value": self.store.literal(scanner, written, types[0])}
        opens = scanner.take("{")
        attrs = {**OPS[op].defaults, **attrs}
        call = _Call(
            scanner, position, results, Instruction(op, args, (), tuple(types), attrs, (), self.place(scanner))
        )
        if opens:
            self.open_region(scanner, call)
        else:
            self.finish(call)

    def arguments(self, scanner: Scanner) -> tuple[tuple[int, ...], dict[str, Any], Written | None]:
        """Operands and then attributes, or else the elements of a constant."""
        args: list[int] = []
        attrs: dict[str, Any] = {}
        while scanner.another(")", not args and not attrs):
            if key := scanner.match(_KEY):
                if key[1] in attrs:
                    raise scanner.error(f"the attribute {key[1][:40]} is given twice")
                attrs[key[1]] = read_attribute(scanner, self.store)
            elif attrs:
                raise scanner.expected("an attribute, as operands come first")
            elif args or scanner.sees("%"):
                args.append(self.use(scanner))
            else:
                written = read_elements(scanner)
                scanner.expect(")")
                return (), {}, written
        return tuple(args), attrs, None

    def place(self, scanner: Scanner) -> Location:
        if not scanner.take("@"):
            return NOWHERE
        name = scanner.string() if scanner.sees('"') else None
        line = scanner.match(INTEGER)
        file = self.source
        if scanner.take_word("in"):
            file = None if scanner.take_word("None") else scanner.string()
        elif name is None and line is None:
            raise scanner.expected('a location such as @12 in "model.py"')
        return Location(file, int(line[0]) if line else None, name)

    def open_region(self, scanner: Scanner, call: _Call) -> None:
        scanner.check_nesting(len(self.blocks))
        isolated = OPS[call.instruction.op].isolated
        self.blocks.append(_Block(call, ChainMap() if isolated else self.blocks[-1].visible.new_child()))

    def close_region(self, scanner: Scanner) -> None:
        call = self.blocks[-1].call
        if call is None:
            raise scanner.error("there is no open region to close")
        regions = (*call.instruction.regions, self.region(self.blocks.pop()))
        call.instruction = call.instruction._replace(regions=regions)
        if not scanner.take("{"):
            self.finish(call)
        elif len(regions) < OPS[call.instruction.op].regions:
            self.open_region(scanner, call)
        else:
            raise scanner.error(f"{call.instruction.op} has no further region")

    def region(self, block: _Block) -> Region:
        outputs = block.outputs or ()
        return Region(tuple(block.parameters), tuple(block.body), outputs, tuple(self.types[id] for id in outputs))

    def finish(self, call: _Call) -> None:
        instruction, block = call.instruction, self.blocks[-1]
        op, types = OPS[instruction.op], instruction.types
        operands = [self.types[arg] for arg in instruction.args]
        try:
            stated = types if types or not call.results else None
            inferred = op.result_types(operands, instruction.attrs, instruction.regions, stated)
        except Exception as error:  # a type rule trusts its attributes to be of the kind that the builders give
            raise _verify_error(call, f"{op.name}({', '.join(map(str, operands[:8]))}): {_reason(error)}") from None
        if (types and types != inferred) or len(inferred) != len(call.results):
            claim = ", ".join(map(str, types)) if types != inferred and types else f"{len(call.results)} results"
            raise _verify_error(call, f"{op.name} gives {', '.join(map(str, inferred)) or 'nothing'}, not {claim}")
        results = tuple(self.define(call.scanner, *each) for each in zip(call.results, inferred, strict=True))
        instruction = instruction._replace(results=results, types=inferred)
        (block.parameters if op.name == "parameter" else block.body).append(instruction)
        self.calls[id(instruction)] = call

    def define(self, scanner: Scanner, value: re.Match[str], type: Type) -> int:
        visible, id = self.blocks[-1].visible, _stated_id(value)
        if id in self.types or _key(scanner, value) in visible.maps[0]:
            raise scanner.error(f"{value[0][:40]} is already defined", value.start())
        if id is None:
            id, self.next_id = self.next_id, self.next_id + 1
        visible[id], self.types[id] = id, type
        if value["name"]:
            self.fields["names"][id] = name = scanner.unquote(value["name"])
            visible[name] = id
        return id

    def verified(self, module: Module, last: Scanner) -> Module:
        try:
            verify(module)
        except Exception as error:
            node = getattr(error, "node", None)
            call = self.calls.get(id(node.instruction)) if node else None
            place = f"line {call.scanner.line}, column {call.position + 1}" if call else f"line {last.line}, column 1"
            raise VerifyError(f"{place}: {_reason(error)}") from None
        return module


def _results(scanner: Scanner) -> list[re.Match[str]]:
    results = [scanner.require(VALUE, "a value such as %x")] if scanner.sees("%") else []
    while results and scanner.take(","):
        results.append(scanner.require(VALUE, "a value such as %x"))
    return results


def _stated_id(value: re.Match[str]) -> int | None:
    digits = value["id"] or value["suffix"]
    return int(digits) if digits else None


def _key(scanner: Scanner, value: re.Match[str]) -> int | str:
    id = _stated_id(value)
    return scanner.unquote(value["name"]) if id is None else id


def _reason(error: Exception) -> str:
    return str(error)[:1000] if isinstance(error, Error) else f"the operands or attributes do not fit ({error})"[:1000]


def _verify_error(call: _Call, message: str) -> VerifyError:
    return VerifyError(f"line {call.scanner.line}, column {call.position + 1}: {message}")
