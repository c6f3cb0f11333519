"""What is certain about an index at some place in a loop nest, and so which of an access's guards are needed."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from passlab.core.index import Index, Ranges

Guard = tuple[Index, int]  # 0 <= index < size
Guards = tuple[Guard, ...]


class Facts(NamedTuple):
    """The ranges of the variables, and the guards that are known to hold."""

    ranges: Ranges
    guards: Guards = ()

    def over(self, axes: Iterable[tuple[str, int]]) -> Facts:
        return Facts({**self.ranges, **dict(axes)}, self.guards)

    def given(self, guards: Iterable[Guard]) -> Facts:
        return Facts(self.ranges, (*guards, *self.guards))

    def bounds(self, index: Index) -> tuple[float, float]:
        """The least and the greatest value. Taking multiples of guarded indices out of it may narrow them."""
        low, high = index.bounds(self.ranges)
        for guards in (self.guards, self.guards[::-1])[: len(self.guards)]:
            least, most = _bounds_by_parts(index, self.ranges, guards)
            low, high = max(low, least), min(high, most)
        return low, high

    def prove(self, index: Index, size: int) -> bool:
        if index.is_within(size, self.ranges):
            return True
        low, high = self.bounds(index)
        return low >= 0 and high < size

    def unproved(self, guards: Iterable[Guard]) -> Guards:
        return tuple(dict.fromkeys(guard for guard in guards if not self.prove(*guard)))

    def needed(self, at: Index, size: int, guards: Sequence[Guard]) -> Guards:
        """The guards that an access must test, with one for the ends of its buffer unless the others imply that."""
        needed = self.unproved(guards)
        if self.given(guards).prove(at, size):
            return needed
        # A gathered row is inside the buffer if its number is, which is one test for all its elements.
        row = math.gcd(size, *(factor for atom, factor in at.terms.items() if atom not in self.ranges)) or 1
        number = at.divided(row, self.ranges)
        return (*needed, (number, size // row) if number.is_affine else (at, size))


def _bounds_by_parts(index: Index, ranges: Ranges, guards: Sequence[Guard]) -> tuple[float, float]:
    low, high = index.bounds(ranges)
    below: float = 0  # the bounds of what has been taken out
    above: float = 0
    for guarded, size in guards:
        factors = [index.terms.get(atom, 0) // factor for atom, factor in guarded.terms.items()]
        multiple = min(factors, key=abs, default=0)
        least, most = guarded.bounds(ranges)
        ends = multiple * max(least, 0), multiple * min(most, size - 1)
        if not multiple or size <= 0 or least >= size or most < 0:
            continue
        rest = Index.sum([(index, 1), (guarded, -multiple)])
        least, most = rest.bounds(ranges)
        if most - least + above - below + max(ends) - min(ends) <= high - low:
            index, below, above = rest, below + min(ends), above + max(ends)
            low, high = least + below, most + above
    return low, high
