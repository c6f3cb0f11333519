"""The words of `.plir`, and a cursor that reads them from one line and knows its place."""

from __future__ import annotations

import json
import re

from passlab.core.errors import Error, ParseError
from passlab.core.types import DTYPES, Quantization, Type, tensor
from passlab.core.verify import MAX_NESTING

_NAME = r"[A-Za-z_][A-Za-z0-9_]*"
_STRING = r'"(?:[^"\\]|\\.)*+"'

NAME = re.compile(_NAME)
STRING = re.compile(_STRING)
INTEGER = re.compile(r"[-+]?[0-9]{1,40}(?![\w.])")
NUMBER = re.compile(
    r"(?:nan:0x[0-9a-fA-F]{1,16}|[-+]?(?:inf|nan|(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:[eE][-+]?[0-9]++)?))(?![\w.])"
)
VALUE = re.compile(rf"%(?:(?P<name>{_NAME}|{_STRING})(?:\.(?P<suffix>[0-9]{{1,9}}))?|(?P<id>[0-9]{{1,9}}))(?![\w.])")
REFERENCE = re.compile(rf"&({_NAME}|{_STRING})")
_SPACE = re.compile(r"\s*+(?:#.*)?")
_NEXT = re.compile(r'[%"]?[\w.+-]{1,24}|.')


def quote(text: str) -> str:
    """A JSON string, in which whatever would not show as itself is escaped."""
    return json.dumps(text, ensure_ascii=not text.isprintable())


def format_name(name: str) -> str:
    return name if NAME.fullmatch(name) else quote(name)


class Scanner:
    """A cursor that always rests on the start of a word, past any spaces and comment."""

    def __init__(self, text: str, line: int) -> None:
        self.text, self.line = text, line
        self.position = self.start = 0  # `start` is where the last word that was taken began
        self._move(0)

    def _move(self, end: int) -> None:
        space = _SPACE.match(self.text, end)
        self.start, self.position = self.position, space.end() if space else end

    @property
    def at_end(self) -> bool:
        return self.position == len(self.text)

    def error(self, message: str, position: int | None = None) -> ParseError:
        """An error at this position, or else at the last word taken."""
        return ParseError(message, self.line, (self.start if position is None else position) + 1)

    def expected(self, what: str) -> ParseError:
        found = _NEXT.match(self.text, self.position)
        return self.error(f"expected {what}, but {f'found {found[0]!r}' if found else 'the line ends'}", self.position)

    def sees(self, symbol: str) -> bool:
        return self.text.startswith(symbol, self.position)

    def take(self, symbol: str) -> bool:
        if seen := self.sees(symbol):
            self._move(self.position + len(symbol))
        return seen

    def take_word(self, word: str) -> bool:
        found = NAME.match(self.text, self.position)
        return found is not None and found[0] == word and self.take(word)

    def expect(self, symbol: str) -> None:
        if not self.take(symbol):
            raise self.expected(repr(symbol))

    def expect_end(self) -> None:
        if not self.at_end:
            raise self.expected("the end of the line")

    def match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := pattern.match(self.text, self.position):
            self._move(found.end())
        return found

    def require(self, pattern: re.Pattern[str], what: str) -> re.Match[str]:
        if found := self.match(pattern):
            return found
        raise self.expected(what)

    def another(self, closing: str, first: bool) -> bool:
        """Whether a list that ends with `closing` has another item. Takes the comma, or the closing symbol."""
        if not first and not self.sees(closing) and not self.take(","):
            raise self.expected(f"',' or {closing!r}")
        return not self.take(closing)

    def check_nesting(self, depth: int) -> None:
        if depth > MAX_NESTING:
            raise self.error(f"the nesting is deeper than the limit of {MAX_NESTING}")

    def integer(self) -> int:
        return int(self.require(INTEGER, "a whole number")[0])

    def string(self) -> str:
        return self.unquote(self.require(STRING, "a string in double quotes")[0])

    def name(self) -> str:
        return self.string() if self.sees('"') else self.require(NAME, "a name")[0]

    def unquote(self, word: str) -> str:
        try:
            return json.loads(word) if word.startswith('"') else word
        except ValueError:
            raise self.error("this string has a bad escape or a control character") from None

    def type(self) -> Type:
        """As in `f32[2,3]`, or `i8<0.5, -3>[4]` with a scale and an offset."""
        start = self.position
        name = self.require(NAME, "a type such as f32[2,3]")[0]
        if name not in DTYPES:
            raise self.error(f"there is no dtype {name[:40]!r}: choose from {', '.join(DTYPES)}")
        quant = None
        if self.take("<"):
            scale = self.require(NUMBER, "a scale")[0].partition(":")[0]
            self.expect(",")
            quant = Quantization(float(scale), self.integer())
            self.expect(">")
        self.expect("[")
        shape: list[int] = []
        while self.another("]", not shape):
            shape.append(self.integer())
            self.check_nesting(len(shape))
        try:
            return tensor(DTYPES[name], shape, quant)
        except Error as error:
            raise self.error(str(error), start) from None
