"""A cursor over HLO text. Line ends mean nothing there, so it reads the whole text as one run of words."""

from __future__ import annotations

import functools
import re

from passlab.core.errors import Error, LimitError, ParseError
from passlab.core.types import MAX_RANK
from passlab.core.verify import MAX_NESTING
from passlab.frontends.hlo.syntax import ArrayShape, Shape

COMMENT = r"//[^\n]*+|/\*(?s:.*?)\*/"
STRING = r'"(?:[^"\\]++|\\(?s:.))*+"'
NAME = re.compile(r"%?([A-Za-z_][\w.-]*+)", re.ASCII)

_SPACE = re.compile(rf"(?:\s++|{COMMENT})*+")
_ARRAY = re.compile(r"([a-z][a-z0-9]*+)\[([^\[\]]*+)\](?:\s*+\{([0-9,\s]*+)(:[^{}]*+)?\})?")
_SIZE = re.compile(r"\s*+(?:(<=)?\s*+([0-9]{1,18})|\?)\s*+")
_PLAIN = re.compile(rf'(?:[^\s,(){{}}\[\]"/]++|{STRING})*+')
_BRACKET = re.compile(rf'{STRING}|{COMMENT}|/\*|["(){{}}\[\]]')
_NEXT = re.compile(r"%?[\w.-]{1,24}|.")
_CLOSING = {"(": ")", "{": "}", "[": "]"}


class Scanner:
    """It always rests on the start of a word, past any spaces and comments."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.position = self.end = 0  # `end` is where the last word that was taken ended
        self._counted, self._line, self._line_start = 0, 1, 0
        self.move(0)

    def move(self, end: int) -> None:
        self.end, self.position = end, _end_of(_SPACE, self.text, end)

    @property
    def at_end(self) -> bool:
        return self.position == len(self.text)

    def place(self, position: int) -> tuple[int, int]:
        """The line and the column. Counting goes on from the place before, so that it is linear in all."""
        if position < self._counted:
            self._counted, self._line, self._line_start = 0, 1, 0
        self._line += self.text.count("\n", self._counted, position)
        self._line_start = self.text.rfind("\n", self._counted, position) + 1 or self._line_start
        self._counted = position
        return self._line, position - self._line_start + 1

    def error(self, message: str, position: int | None = None) -> ParseError:
        return ParseError(message, *self.place(self.position if position is None else position))

    def past_limit(self, message: str, position: int | None = None) -> Error:
        return placed(LimitError(message), *self.place(self.position if position is None else position))

    def expected(self, what: str) -> ParseError:
        found = _NEXT.match(self.text, self.position)
        return self.error(f"expected {what}, but {f'found {found[0]!r}' if found else 'the text ends'}")

    def sees(self, symbol: str) -> bool:
        return self.text.startswith(symbol, self.position)

    def take(self, symbol: str) -> bool:
        if seen := self.sees(symbol):
            self.move(self.position + len(symbol))
        return seen

    def expect(self, symbol: str) -> None:
        if not self.take(symbol):
            raise self.expected(repr(symbol))

    def match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := pattern.match(self.text, self.position):
            self.move(found.end())
        return found

    def name(self, what: str) -> str:
        if found := self.match(NAME):
            return found[1]
        raise self.expected(what)

    def another(self, closing: str, is_first: bool) -> bool:
        """Whether a list has another item. Takes the comma before it, or else the closing symbol."""
        if self.take(closing):
            return False
        if not is_first and not self.take(","):
            raise self.expected(f"',' or {closing!r}")
        return True

    def check_nesting(self, depth: int, position: int | None = None) -> None:
        if depth > MAX_NESTING:
            raise self.past_limit(f"the nesting is deeper than the limit of {MAX_NESTING}", position)

    def value(self) -> str:
        """The text of an attribute's value: all up to the next space or comma that is outside brackets and strings."""
        start = self.position
        end = _end_of(_PLAIN, self.text, start)
        while self.text[end : end + 1] in _CLOSING:
            end = _end_of(_PLAIN, self.text, self._after_brackets(end))
        if end == start:
            raise self.expected("a value")
        self.move(end)
        return self.text[start:end]

    def bracketed(self) -> str:
        """The text inside the brackets that open here."""
        start = self.position
        self.move(self._after_brackets(start))
        return self.text[start + 1 : self.end - 1]

    def _after_brackets(self, start: int) -> int:
        awaited: list[str] = []
        for found in _BRACKET.finditer(self.text, start):
            symbol = found[0]
            if symbol in _CLOSING:
                awaited.append(_CLOSING[symbol])
                self.check_nesting(len(awaited), found.start())
            elif symbol in ('"', "/*"):
                raise self.error(f"this {symbol} is never closed", found.start())
            elif len(symbol) == 1 and symbol != (closing := awaited.pop()):
                raise self.error(f"expected {closing!r}, but found {symbol!r}", found.start())
            if not awaited:
                return found.end()
        raise self.error(f"this {self.text[start]} is never closed", start)

    def shape(self, depth: int = 0) -> Shape | None:
        """The shape that stands here, if one does."""
        start = self.position
        if self.take("("):
            self.check_nesting(depth, start)
            parts: list[Shape] = []
            while self.another(")", not parts):
                if (part := self.shape(depth + 1)) is None:
                    raise self.expected("a shape such as f32[2,3]")
                parts.append(part)
            return tuple(parts)
        if not (found := self.match(_ARRAY)):
            return None
        if found[2].count(",") >= MAX_RANK:
            raise self.past_limit(f"a shape may have {MAX_RANK} axes", start)
        try:
            return _array_shape(*found.groups())
        except ValueError:
            raise self.error(f"{found[0][:80]!r} is not a shape such as f32[2,3]{{1,0}}", start) from None


@functools.lru_cache(maxsize=1024)
def _array_shape(element: str, sizes: str, layout: str | None, details: str | None) -> Shape:
    if element == "token":
        return ()
    sizes = without_comments(sizes)
    given = [_SIZE.fullmatch(size) for size in sizes.split(",")] if sizes.strip() else []
    axes = [size for size in given if size]
    order = tuple(map(int, layout.split(","))) if layout and layout.strip() else tuple(reversed(range(len(axes))))
    if len(axes) < len(given) or sorted(order) != list(range(len(axes))):
        raise ValueError(sizes)
    is_dynamic = any(size[1] or not size[2] for size in axes)
    return ArrayShape(element, tuple(int(size[2] or 0) for size in axes), order, "T(" in (details or ""), is_dynamic)


def without_comments(text: str) -> str:
    """For text that holds no strings."""
    return re.sub(rf"{COMMENT}|/\*(?s:.*)", " ", text) if "/" in text else text


def placed(error: Error, line: int, column: int) -> Error:
    """Give an error of any kind a place, as a `ParseError` has."""
    error.args = (f"line {line}, column {column}: {error}",)
    vars(error).update(line=line, column=column)
    return error


def _end_of(pattern: re.Pattern[str], text: str, start: int) -> int:
    found = pattern.match(text, start)
    return found.end() if found else start
