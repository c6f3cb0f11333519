"""Find the functions, blocks and jumps in what LLVM prints: its IR, its machine IR and assembly."""

from __future__ import annotations

import functools
import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

from passlab.debugger.foreign.blocks import Block, Function, Statement

_NAME = r'(?:[\w.$-]+|"[^"]*")'
_NUMBERED = re.compile(r"(?<=[%!#])\d+")  # what LLVM numbers afresh whenever anything before it changes


class Syntax(NamedTuple):
    level: str
    language: str
    function: re.Pattern[str]  # with the groups heading, name, body and ending
    label: re.Pattern[str]
    jump: re.Pattern[str]
    no_way_on: re.Pattern[str] | None = None  # where blocks fall through to the next: what stops that


IR = Syntax(
    "llvm",
    "llvm",
    re.compile(rf"^(?P<heading>define [^@\n]*@(?P<name>{_NAME})\(.*)\n(?P<body>(?s:.*?))^(?P<ending>}})", re.MULTILINE),
    re.compile(rf"({_NAME}):"),
    re.compile(rf"label %({_NAME})"),
)
MACHINE_IR = Syntax(
    "machine",
    "llvm",
    re.compile(
        r"^(?P<heading># Machine code for function (?P<name>.*)):.*\n(?P<body>(?s:.*?))^(?P<ending>)# End machine code",
        re.MULTILINE,
    ),
    re.compile(r"(?:\d+B\s+)?(bb\.\d+)\b.*:$"),
    re.compile(r"%(bb\.\d+)\(0x"),  # in the list of successors, each with its probability
)
ASSEMBLY = Syntax(
    "assembly",
    "assembly",
    re.compile(
        rf"^(?P<heading>(?P<name>(?!\.?L){_NAME}):)\n(?P<body>(?:(?!\.?L?func_end|[^\s.L]).*\n)*)(?P<ending>)\.?Lfunc_end",
        re.MULTILINE,
    ),
    re.compile(r"(\.?LBB\w+):"),
    re.compile(r"(\.?LBB\w+)"),
    re.compile(r"\s*(?:jmpq?|retq?|b|br|ud2)(?:\s|$)"),
)


def functions_in(text: str, syntax: Syntax) -> dict[str, Function]:
    functions = (_function(found, syntax) for found in syntax.function.finditer(text))
    return {each.name: each for each in functions}


def _function(found: re.Match[str], syntax: Syntax) -> Function:
    blocks = [Block("entry", "entry:", [], [])]
    for text in _lines(found["body"], syntax):
        if label := syntax.label.match(text):
            blocks = blocks if blocks[0].statements or len(blocks) > 1 else []
            blocks.append(Block(label[1], label[0].partition("B\t")[2] or label[0], [], []))
        else:
            blocks[-1].successors.extend(syntax.jump.findall(text))
            if not text.lstrip().startswith("successors:"):
                blocks[-1].statements.append(_statement(text))
    for block, following in itertools.pairwise(blocks) if syntax.no_way_on else ():
        if not (block.statements and syntax.no_way_on and syntax.no_way_on.match(block.statements[-1].text)):
            block.successors.append(following.label)
    return Function(found["name"].strip('"'), found["heading"], blocks, found["ending"])


def _lines(body: str, syntax: Syntax) -> Iterator[str]:
    """Without comments and directives, and without the notes on frames and registers that open machine IR."""
    lines = (line for line in body.splitlines() if line.strip() and not re.match(r"\s*(?:;|\.cfi|\.p2align)", line))
    return itertools.dropwhile(lambda line: not syntax.label.match(line), lines) if syntax is MACHINE_IR else lines


@functools.lru_cache(maxsize=1 << 14)
def _statement(line: str) -> Statement:
    text = " ".join(re.sub(r"^\d+B\s", "", line).split())
    defined = re.match(rf"(%{_NAME})(?::\S+)? = ", text)
    has_name = defined and not defined[1][1:].isdecimal()
    return Statement(
        defined[1] if defined and has_name else _NUMBERED.sub("", text), f"  {text}", defined and defined[1]
    )
