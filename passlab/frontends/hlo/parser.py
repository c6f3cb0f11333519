"""HLO text to `syntax.HloModule`. It knows the grammar and the names, but not what any opcode means.

HloModule name, key=value
add { a = f32[] parameter(0)  b = f32[] parameter(1)  ROOT sum = f32[] add(a, b) }
ENTRY %main (x: f32[8]) -> f32[] { ...  ROOT %r = f32[] reduce(f32[8]{0} %x, %zero), dimensions={0}, to_apply=add }
"""

from __future__ import annotations

import re

from passlab.core.errors import ParseError
from passlab.core.verify import MAX_NODES
from passlab.frontends.hlo.scanner import Scanner, without_comments
from passlab.frontends.hlo.syntax import Computation, HloModule, Instruction, Shape

_HEADER = re.compile(r"HloModule\s++%?([^\s,:]++):?")
_TABLE = re.compile(r"(FileNames|FunctionNames|FileLocations|StackFrames)(?=\s++[0-9A-Za-z%]|\s*+\Z)")
_ROW = re.compile(r"[0-9]{1,18}\b")
_ENTRY, _ROOT = re.compile(r"ENTRY(?![\w.-])"), re.compile(r"ROOT(?![\w.-])")
_CALLEE = ("to_apply", "calls", "condition", "body", "select", "scatter", "true_computation", "false_computation")
_CALLEE_LISTS = ("branch_computations", "called_computations")


def parse(text: str) -> HloModule:
    return _Parser(text).module()


class _Parser(Scanner):
    def __init__(self, text: str) -> None:
        super().__init__(text)
        self.computations: dict[str, Computation] = {}
        self.scope: dict[str, Instruction] = {}  # of the computation that is being read
        self.depth = self.count = 0

    def module(self) -> HloModule:
        start, header, attributes = self.position, self.match(_HEADER), {}
        while header and self.take(","):
            key = self.key()
            attributes[key] = self.value()
        heading = self.text[start : self.end]
        tables: dict[str, dict[str, str]] = {}
        entry = last = None
        while not self.at_end:
            start = self.position
            if title := self.match(_TABLE):
                rows = tables.setdefault(title[1], {})
                while number := self.match(_ROW):
                    rows[number[0]] = self.value()
                continue
            is_entry = self.match(_ENTRY)
            if is_entry and entry:
                raise self.error(f"there is an ENTRY already: {entry.name}", start)
            last = self.computation(start)
            entry = last if is_entry else entry
        if last is None:
            raise self.expected("a computation")
        entry = entry or last
        name = header[1] if header else entry.name
        return HloModule(name, heading, attributes, list(self.computations.values()), entry, tables)

    def computation(self, start: int) -> Computation:
        name = self.name("the name of a computation")
        if name in self.computations:
            raise self.error(f"there is a computation {name} already", start)
        if self.sees("("):  # the signature only repeats what the body says
            self.bracketed()
            self.expect("->")
            if self.shape() is None:
                raise self.expected("the shape of the result")
        computation = self.body(name, self.text[start : self.end])
        while self.take(","):
            self.key()
            self.value()
        return computation

    def body(self, name: str, header: str) -> Computation:
        start, outer, root = self.position, self.scope, None
        self.expect("{")
        self.scope = {}
        while not (self.scope and self.take("}")):
            begin, is_root = self.position, self.match(_ROOT)
            if is_root and root:
                raise self.error(f"{name} has a ROOT already: {root.name}", begin)
            own_name = self.name("the name of an instruction")
            self.expect("=")
            shape = self.shape()
            last = self.instruction(own_name, shape, self.name("a shape or an opcode"), begin, has_attributes=True)
            root = last if is_root else root
        instructions, self.scope = list(self.scope.values()), outer
        computation = Computation(name, header, instructions, _parameters(instructions), root or last)
        depth, size = computation.extent
        self.check_nesting(depth, start)
        if size > MAX_NODES:
            raise self.past_limit(f"with its calls inlined, {name} has more than {MAX_NODES:,} instructions", start)
        self.computations[name] = computation
        return computation

    def instruction(self, name: str, shape: Shape | None, opcode: str, start: int, has_attributes: bool) -> Instruction:
        self.depth, self.count = self.depth + 1, self.count + 1
        self.check_nesting(self.depth)
        if self.count > MAX_NODES:
            raise self.past_limit(f"a module may have {MAX_NODES:,} instructions")
        instruction = Instruction(name, opcode, shape, *self.place(start))
        if opcode in ("constant", "parameter") and self.sees("("):
            instruction.content = without_comments(self.bracketed()).strip()
        else:
            self.expect("(")
            while self.another(")", not instruction.operands):
                instruction.operands.append(self.operand())
        while has_attributes and self.take(","):
            self.attribute(instruction)
        if name in self.scope:
            raise self.error(f"there is an instruction {name} already", start)
        instruction.text, self.scope[name] = self.text[start : self.end], instruction
        self.depth -= 1
        return instruction

    def operand(self) -> Instruction:
        """A name, or a whole instruction written in place. Either may follow a shape."""
        start, shape = self.position, self.shape()
        begin, name = self.position, self.name("an operand")
        if self.sees("("):
            return self.instruction(f"{name}:{self.count}", shape, name, start, has_attributes=False)
        if name not in self.scope:
            raise self.error(f"no instruction {name} comes before this one", begin)
        return self.scope[name]

    def key(self) -> str:
        key = self.name("the name of an attribute")
        self.expect("=")
        return key

    def attribute(self, instruction: Instruction) -> None:
        start, key = self.position, self.key()
        if key in instruction.attributes or key in instruction.callees:
            raise self.error(f"{key}= is given twice", start)
        if key in _CALLEE:
            instruction.callees[key] = [self.callee()]
        elif key in _CALLEE_LISTS:
            callees = instruction.callees[key] = []
            self.expect("{")
            while self.another("}", not callees):
                callees.append(self.callee())
        else:
            if key == "literal" and not self.sees("("):
                self.shape()
            instruction.attributes[key] = self.value()

    def callee(self) -> Computation:
        start = self.position
        if self.sees("{"):
            return self.body(f"computation:{self.count}", "")
        name = self.name("the name of a computation")
        if name not in self.computations:
            raise self.error(f"no computation {name} comes before this one", start)
        return self.computations[name]


def _parameters(instructions: list[Instruction]) -> list[Instruction]:
    given = [each for each in instructions if each.opcode == "parameter"]
    numbered: dict[str, Instruction | None] = dict.fromkeys(map(str, range(len(given))))
    for each in given:
        if numbered.get(each.content, each):
            raise ParseError(
                f"the parameters must be numbered 0 to {len(given) - 1}, once each", each.line, each.column
            )
        if each.shape is None:
            raise ParseError("a parameter needs a shape", each.line, each.column)
        numbered[each.content] = each
    return [each for each in numbered.values() if each]
