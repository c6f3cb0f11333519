"""Attribute values as text. They are spelled as in Python, where Python has a spelling."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

import numpy as np

from passlab.core.combiners import COMBINERS, Combiner
from passlab.core.errors import Error
from passlab.core.index import Index
from passlab.core.literal import Literal, Opaque
from passlab.core.text.literals import Written, element_bytes, format_elements, format_float, read_elements
from passlab.core.text.scanner import INTEGER, NAME, NUMBER, Scanner, quote
from passlab.core.text.store import Store
from passlab.core.types import DTYPES, SHORT_NAMES, Type

_WORDS: dict[str, Any] = {"None": None, "True": True, "False": False}
_TYPE_AHEAD = re.compile(r"(?=\w+[\[<])")
_INDEX = re.compile(r"\[([^\[\]]*+)\]")


def format_held(held: Literal | Opaque) -> str:
    return format_elements(held) if isinstance(held, Literal) else quote(held.label)


def format_attribute(value: Any, content: Callable[[Literal | Opaque], str] = format_held) -> str:
    """`content` spells what goes between the brackets of a literal or a live object."""
    match value:
        case None | int() | Combiner() | Type():
            return str(value)
        case Index():
            return f"[{value}]"
        case str():
            return quote(value)
        case float():
            return format_float(np.float64(value))
        case tuple() | list():
            items = [format_attribute(item, content) for item in value]
            return f"({', '.join(items)}{',' if len(items) == 1 else ''})"
        case np.dtype() if value in SHORT_NAMES:
            return SHORT_NAMES[value]
        case np.generic():
            return format_attribute(value.item())
        case Literal():
            return f"{value.type}({content(value)})"
    return f"opaque({content(value if isinstance(value, Opaque) else Opaque(value, repr(value)))})"


def read_attribute(scanner: Scanner, store: Store, depth: int = 0) -> Any:
    scanner.check_nesting(depth)
    if scanner.take("("):
        items: list[Any] = []
        while scanner.another(")", not items):
            items.append(read_attribute(scanner, store, depth + 1))
        return tuple(items)
    if scanner.sees('"'):
        return scanner.string()
    if scanner.sees("["):
        text = scanner.require(_INDEX, "an index such as [4*i + j]")[1]
        try:
            return Index.parse(text)
        except Error as error:
            raise scanner.error(str(error)) from None
    if whole := scanner.match(INTEGER):
        return int(whole[0])
    if number := scanner.match(NUMBER):
        content = element_bytes(scanner, Written(scanner.start, number[0]), DTYPES["f64"])
        return np.frombuffer(content).item()
    if scanner.match(_TYPE_AHEAD):
        return read_type_or_literal(scanner, store)
    return _read_word(scanner, store)


def read_type_or_literal(scanner: Scanner, store: Store) -> Type | Literal:
    type = scanner.type()
    if not scanner.take("("):
        return type
    written = read_elements(scanner)
    scanner.expect(")")
    return store.literal(scanner, written, type)


def _read_word(scanner: Scanner, store: Store) -> Any:
    word = scanner.require(NAME, "an attribute's value")[0]
    if word in _WORDS:
        return _WORDS[word]
    if word in DTYPES:
        return DTYPES[word]
    if word in COMBINERS:
        return COMBINERS[word]
    if word != "opaque":
        raise scanner.error(f"{word[:40]} is not a dtype, a combiner, True, False or None: a string needs quotes")
    scanner.expect("(")
    opaque = store.opaque(scanner)
    if scanner.take(","):
        captured = read_type_or_literal(scanner, store)
        if not isinstance(captured, Literal):
            raise scanner.error("expected the elements of the captured array, as in f32[2]([1.0, 2.0])")
        opaque = Opaque(captured.array, opaque.label) if opaque.target is None else opaque
    scanner.expect(")")
    return opaque
