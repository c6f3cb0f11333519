"""What a line refers to and does not hold: large arrays, and live Python objects."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from passlab.core.ir import Module
from passlab.core.literal import Literal, Opaque
from passlab.core.text.literals import Written, as_literal, decode, is_large
from passlab.core.text.scanner import REFERENCE, VALUE, Scanner
from passlab.core.types import Type

Owner = int | str | None  # the id of a node's first result, or a weight's name


class Store:
    """Looks in the text's data section, and then in the module that the text is `like`. An `&name` is fetched."""

    def __init__(self, like: Module | None, fetch: Callable[[str], Literal | Opaque | None] | None) -> None:
        self.like, self.fetch = like, fetch
        self.owner: Owner = None  # of the line that is being read
        self._data: defaultdict[Owner, deque[Scanner]] = defaultdict(deque)

    def add(self, scanner: Scanner) -> None:
        """Take note of a `data` line."""
        value = scanner.match(VALUE)
        if value and not (value["id"] or value["suffix"]):
            raise scanner.error("data belongs to a value by its id, as in %12")
        self._data[int(value["id"] or value["suffix"]) if value else scanner.name()].append(scanner)

    def literal(self, scanner: Scanner, written: Written, type: Type) -> Literal:
        if isinstance(written.content, str) and written.content.startswith("&"):
            fetched = self.fetch and self.fetch(scanner.unquote(written.content[1:]))
            if not isinstance(fetched, Literal) or fetched.type != type:
                raise scanner.error(f"no {type} is stored under this name", written.position)
            return fetched
        if written.content != "...":
            return as_literal(scanner, written, type)
        if self._data[self.owner]:
            return decode(self._data[self.owner].popleft(), type)
        known = [each for each in self._held() if isinstance(each, Literal) and each.type == type and is_large(each)]
        if len(known) != 1:
            raise scanner.error("the data of this array is missing: is the text cut short?", written.position)
        return known[0]

    def opaque(self, scanner: Scanner) -> Opaque:
        """The object that this node had, or else the only one with this label, or else a stand-in."""
        if reference := scanner.match(REFERENCE):
            fetched = self.fetch and self.fetch(scanner.unquote(reference[1]))
            if not isinstance(fetched, Opaque):
                raise scanner.error("no object is stored under this name")
            return fetched
        label = scanner.string()
        everywhere = _leaves(tuple(each.attrs.values()) for each in (self.like.body.walk() if self.like else ()))
        for candidates in (self._held(), everywhere):
            found = {each for each in candidates if isinstance(each, Opaque) and each.label == label}
            if len(found) == 1:
                return found.pop()
        return Opaque(None, label)

    def _held(self) -> Iterator[Any]:
        if self.like and isinstance(self.owner, str) and self.owner in self.like.weights:
            yield Literal(np.asarray(self.like.weights[self.owner]))
        elif self.like and isinstance(self.owner, int) and self.owner in self.like.definitions:
            yield from _leaves(self.like.definitions[self.owner].attrs.values())


def _leaves(attributes: Iterable[Any]) -> Iterator[Any]:
    for attribute in attributes:
        yield from _leaves(attribute) if isinstance(attribute, tuple) else (attribute,)
