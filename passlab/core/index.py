"""Index maps: affine expressions over named variables, with `//` and `%` by positive constants.

Given the variables' ranges, `simplified` removes the divisions that a reshape leaves behind wherever it can.
Variables named `$0`, `$1`, ... stand for an access's dynamic operands.
"""

from __future__ import annotations

import ast
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from passlab.core.errors import ParseError
from passlab.core.types import row_major_strides

Ranges = Mapping[str, int]  # each variable is in range(size); one that is absent may be anything
MAX_TEXT = 20_000
MAX_NUMBER = 1 << 62


class Division(NamedTuple):
    """`operand // divisor`, or `operand % divisor`. Both round down, as in Python."""

    operand: Index
    divisor: int
    is_remainder: bool

    def __str__(self) -> str:
        operand = self.operand.variable or f"({self.operand})"
        return f"{operand} {'%' if self.is_remainder else '//'} {self.divisor}"


Atom = str | Division


class Index:
    """`constant + sum(coefficient * atom)`. Immutable; equal sums compare equal."""

    __slots__ = ("_hash", "_variables", "constant", "terms")

    def __init__(self, terms: Mapping[Atom, int] | None = None, constant: int = 0) -> None:
        """The terms are not copied, so nothing may change them afterwards."""
        if terms and not all(terms.values()):
            terms = {atom: factor for atom, factor in terms.items() if factor}
        self.terms: Mapping[Atom, int] = terms or {}
        self.constant = constant
        self._hash: int | None = None
        self._variables: frozenset[str] | None = None

    @staticmethod
    def of(value: Index | Atom | int) -> Index:
        if isinstance(value, Index):
            return value
        return Index({value: 1}) if isinstance(value, str | Division) else Index(None, int(value))

    @staticmethod
    def sum(parts: Iterable[tuple[Index, int]], constant: int = 0) -> Index:
        """The sum of each index times its factor."""
        terms: dict[Atom, int] = {}
        for index, factor in parts:
            constant += index.constant * factor
            for atom, coefficient in index.terms.items():
                terms[atom] = terms.get(atom, 0) + coefficient * factor
        return Index(terms, constant)

    def __add__(self, other: Index | int) -> Index:
        if type(other) is int:
            return Index(self.terms, self.constant + other) if other else self
        return Index.sum([(self, 1), (Index.of(other), 1)])

    def __sub__(self, other: Index | int) -> Index:
        return Index.sum([(self, 1), (Index.of(other), -1)])

    def __rsub__(self, other: int) -> Index:
        return Index.sum([(self, -1)], other)

    def __mul__(self, factor: int) -> Index:
        return Index.sum([(self, factor)])

    def __neg__(self) -> Index:
        return self * -1

    __radd__, __rmul__ = __add__, __mul__

    def __floordiv__(self, divisor: int) -> Index:
        return self.divided(divisor, {})

    def __mod__(self, divisor: int) -> Index:
        return self.modulo(divisor, {})

    @property
    def is_constant(self) -> bool:
        return not self.terms

    @property
    def is_affine(self) -> bool:
        return all(isinstance(atom, str) for atom in self.terms)

    @property
    def variable(self) -> str | None:
        """Its name, if it is just one variable."""
        atom = self._atom()
        return atom if isinstance(atom, str) else None

    def _atom(self) -> Atom | None:
        if self.constant or len(self.terms) != 1:
            return None
        ((atom, factor),) = self.terms.items()
        return atom if factor == 1 else None

    @property
    def variables(self) -> frozenset[str]:
        if self._variables is None:
            found = [(atom,) if isinstance(atom, str) else atom.operand.variables for atom in self.terms]
            self._variables = frozenset().union(*found)
        return self._variables

    def stride(self, variable: str) -> int | None:
        """How much it grows with each step of the variable, or `None` if that varies."""
        if any(not isinstance(atom, str) and variable in atom.operand.variables for atom in self.terms):
            return None
        return self.terms.get(variable, 0)

    def bounds(self, ranges: Ranges) -> tuple[float, float]:
        """The least and the greatest value that it may take; infinite where they are not known."""
        low: float = self.constant
        high: float = self.constant
        for atom, factor in self.terms.items():
            least, most = (0, ranges[atom] - 1) if isinstance(atom, str) and atom in ranges else _bounds(atom, ranges)
            low += factor * (least if factor > 0 else most)
            high += factor * (most if factor > 0 else least)
        return low, high

    def is_within(self, size: int, ranges: Ranges) -> bool:
        """Whether `0 <= self < size` is certain."""
        low, high = self.bounds(ranges)
        return low >= 0 and high < size

    def is_small(self, ranges: Ranges) -> bool:
        """Whether no part of it that has bounds can overflow 64 bits."""
        finite = [abs(bound) for bound in self.bounds(ranges) if math.isfinite(bound)]
        parts = (atom.operand for atom in self.terms if not isinstance(atom, str))
        return max(finite, default=0) <= MAX_NUMBER and all(part.is_small(ranges) for part in parts)

    def _split(self, divisor: int) -> tuple[Index, Index]:
        """`(whole, rest)`, such that self is `whole * divisor + rest`."""
        whole = {atom: factor // divisor for atom, factor in self.terms.items() if factor % divisor == 0}
        rest = {atom: factor for atom, factor in self.terms.items() if atom not in whole}
        return Index(whole, self.constant // divisor), Index(rest, self.constant % divisor)

    def _common_step(self, divisor: int, ranges: Ranges) -> tuple[int, Index, Index] | None:
        """`(step, high, low)`, where step divides the divisor, self is `high * step + low`, and 0 <= low < step."""
        for step in sorted({math.gcd(factor, divisor) for factor in self.terms.values()} - {1}, reverse=True):
            high, low = self._split(step)
            least, most = low.bounds(ranges)
            if math.isfinite(least + most) and least // step == most // step:
                carry = int(least // step)
                return step, high + carry, low - carry * step
        return None

    def divided(self, divisor: int, ranges: Ranges) -> Index:
        whole, rest = self._split(divisor)
        least, most = rest.bounds(ranges)
        if math.isfinite(least + most) and least // divisor == most // divisor:
            return whole + int(least // divisor)
        if found := rest._common_step(divisor, ranges):
            return whole + found[1].divided(divisor // found[0], ranges)
        inner = rest._atom()
        if isinstance(inner, Division) and not inner.is_remainder:
            return whole + inner.operand.divided(inner.divisor * divisor, ranges)
        if isinstance(inner, Division) and inner.divisor % divisor == 0:
            return whole + inner.operand.divided(divisor, ranges).modulo(inner.divisor // divisor, ranges)
        return whole + Index.of(Division(rest, divisor, False))

    def modulo(self, divisor: int, ranges: Ranges) -> Index:
        rest = self._split(divisor)[1]
        least, most = rest.bounds(ranges)
        if math.isfinite(least + most) and least // divisor == most // divisor:
            return rest - int(least // divisor) * divisor
        if found := rest._common_step(divisor, ranges):
            step, high, low = found
            return high.modulo(divisor // step, ranges) * step + low
        inner = rest._atom()
        if isinstance(inner, Division) and inner.is_remainder and inner.divisor % divisor == 0:
            return inner.operand.modulo(divisor, ranges)
        return Index.of(Division(rest, divisor, True))

    def substitute(self, values: Mapping[str, Index], ranges: Ranges | None = None) -> Index:
        """With these variables replaced all at once. With `ranges`, the result is simplified."""
        if ranges is None and self.variables.isdisjoint(values):
            return self
        known = ranges or {}
        parts = []
        for atom, factor in self.terms.items():
            if isinstance(atom, str):
                part = values[atom] if atom in values else Index() if known.get(atom) == 1 else Index.of(atom)
            else:
                operand = atom.operand.substitute(values, ranges)
                part = (operand.modulo if atom.is_remainder else operand.divided)(atom.divisor, known)
            parts.append((part, factor))
        return Index.sum(parts, self.constant).rejoined(known)

    def simplified(self, ranges: Ranges) -> Index:
        return self.substitute({}, ranges)

    def rejoined(self, ranges: Ranges) -> Index:
        """With `x // n * n + x % n` made x again, and likewise for the middle digits of x."""
        for atom, factor in self.terms.items():
            if isinstance(atom, str) or not atom.is_remainder:
                continue
            quotient = atom.operand.divided(atom.divisor, ranges)
            outer = factor * atom.divisor
            divisions = [(each, k) for each, k in quotient.terms.items() if isinstance(each, Division)]
            if divisions and all(self.terms.get(each) == outer * k for each, k in divisions):
                joined = Index.sum([(self, 1), (Index.of(atom), -factor), (quotient, -outer), (atom.operand, factor)])
                return joined.rejoined(ranges)
            for other, weight in self.terms.items():
                if weight == outer and isinstance(other, Division) and other.is_remainder and other.operand == quotient:
                    wider = atom.operand.modulo(atom.divisor * other.divisor, ranges)
                    joined = Index.sum(
                        [(self, 1), (Index.of(atom), -factor), (Index.of(other), -outer), (wider, factor)]
                    )
                    return joined.rejoined(ranges)
        return self

    def evaluate(self, values: Mapping[str, Any]) -> Any:
        """Its value, for variables that are ints or integer arrays."""
        total = self.constant
        for atom, factor in self.terms.items():
            if isinstance(atom, str):
                part = values[atom]
            else:
                operand = atom.operand.evaluate(values)
                part = operand % atom.divisor if atom.is_remainder else operand // atom.divisor
            total = total + part * factor
        return total

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Index) and self.constant == other.constant and self.terms == other.terms

    def __hash__(self) -> int:
        if self._hash is None:
            self._hash = hash((frozenset(self.terms.items()), self.constant))
        return self._hash

    def __str__(self) -> str:
        text = ""
        for atom, factor in sorted(self.terms.items(), key=lambda term: (-abs(term[1]), str(term[0]))):
            bare = isinstance(atom, str) or factor == 1
            term = ("" if abs(factor) == 1 else f"{abs(factor)}*") + (str(atom) if bare else f"({atom})")
            text += f" {'-' if factor < 0 else '+'} {term}"
        if self.constant or not text:
            text += f" {'-' if self.constant < 0 else '+'} {abs(self.constant)}"
        return text[3:] if text[1] == "+" else "-" + text[3:]

    __repr__ = __str__

    @staticmethod
    def parse(text: str) -> Index:
        """The inverse of `str`. It simplifies nothing."""
        try:
            if len(text) > MAX_TEXT:
                raise ValueError("it is too long")
            if re.search(r"[^\w\s$+*/%()-]|\b\d+[^\W\d]", text):  # Python's parser would warn about some of these
                raise ValueError("it may hold only names, whole numbers, brackets and + - * // %")
            return _from_syntax(ast.parse(text.strip().replace("$", "_dynamic_"), mode="eval").body)
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            raise ParseError(f"{text[:60]!r} is not an index: {getattr(error, 'msg', error)}") from None


def _bounds(atom: Atom, ranges: Ranges) -> tuple[float, float]:
    """Of a division, or of a variable that has no range."""
    if isinstance(atom, str):
        return -math.inf, math.inf
    if atom.is_remainder:
        return 0, atom.divisor - 1
    low, high = (each // atom.divisor if math.isfinite(each) else each for each in atom.operand.bounds(ranges))
    return low, high


def _from_syntax(tree: ast.expr) -> Index:
    index = _combine_syntax(tree)
    if max(map(abs, (index.constant, *index.terms.values()))) > MAX_NUMBER:
        raise ValueError("a number in it is too large")
    return index


def _combine_syntax(tree: ast.expr) -> Index:
    match tree:
        case ast.Constant(int(number)):
            return Index.of(number)
        case ast.Name(name):
            return Index.of(name.replace("_dynamic_", "$"))
        case ast.UnaryOp(ast.USub(), operand):
            return -_from_syntax(operand)
        case ast.BinOp(first, operator, second):
            left, right = _from_syntax(first), _from_syntax(second)
            if isinstance(operator, ast.Add | ast.Sub):
                return left + right if isinstance(operator, ast.Add) else left - right
            if isinstance(operator, ast.Mult) and (left.is_constant or right.is_constant):
                return right * left.constant if left.is_constant else left * right.constant
            if isinstance(operator, ast.FloorDiv | ast.Mod) and right.is_constant and right.constant > 0:
                return Index.of(Division(left, right.constant, isinstance(operator, ast.Mod)))
    raise ValueError("it may only add, subtract, and multiply or divide by a constant")


def as_variables(dynamic: Iterable[Any]) -> dict[str, Any]:
    """An access's dynamic operands, under the names that its indices have for them."""
    return {f"${position}": operand for position, operand in enumerate(dynamic)}


def linear(indices: Sequence[Index], shape: Sequence[int], ranges: Ranges) -> Index:
    """The position of an element in a row-major array."""
    return Index.sum(zip(indices, row_major_strides(tuple(shape)), strict=True)).rejoined(ranges)


def unravelled(position: Index, shape: Sequence[int], ranges: Ranges) -> tuple[Index, ...]:
    """The inverse of `linear`, for a position that is inside the array."""
    indices = []
    for axis, size in enumerate(shape):
        index = position.divided(math.prod(shape[axis + 1 :]) or 1, ranges)
        indices.append(Index() if size <= 1 else index.modulo(size, ranges) if math.prod(shape[:axis]) > 1 else index)
    return tuple(indices)
