"""Is a new value the same as the old one, a rounding of it, or wrong?"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from passlab.core import numerics
from passlab.core.errors import Error
from passlab.core.numerics import is_inexact, same_bits, ulp_error, widen
from passlab.core.types import is_bfloat16
from passlab.debugger.shaking import COHERENT_TRIALS, STILL, TRIALS

Verdict = Literal["same", "rounding", "wrong", "unchecked"]
Arrays = Sequence[np.ndarray]

SEVERITY: tuple[Verdict, ...] = ("same", "rounding", "unchecked", "wrong")
EARLY_TRIALS = 6  # enough where many elements are far out
FAR_OUT = 100
FLIP_ULPS = 1024  # a larger move may come from flips, which real roundings can combine in yet another way
MOST_ULPS = 1e300  # from 0 to 1 is more ULPs of float64 than a float64 can count


@dataclass(frozen=True)
class Difference:
    """The worst element of a value that changed."""

    verdict: Verdict
    value: str  # which value it is, in words
    error: float  # in ULPs
    index: tuple[int, ...]
    got: str
    want: str
    count: int  # of the elements that have this verdict
    size: int
    allowed: float = 0  # in ULPs, at this element

    @property
    def is_in_ulps(self) -> bool:
        """Whether its error tells a reader anything. Among integers and bools, the two values say it all."""
        return self.error < np.inf and not re.fullmatch(r"-?\d+|True|False", self.got)

    def reversed(self) -> Difference:
        return replace(self, got=self.want, want=self.got)

    def __str__(self) -> str:
        place = f"{self.value} at {list(self.index)}" if self.index else self.value
        distance = f": {self.error:.3g} ULP off" if self.is_in_ulps else ""
        limit = f", {'past' if self.verdict == 'wrong' else 'within'} its bound of {self.allowed:.3g}"
        limit = limit if distance and self.allowed and (self.verdict == "wrong" or self.error <= self.allowed) else ""
        share = f" ({self.count:,} of {self.size:,} elements)" if self.size > 1 else ""
        return f"{place} is {self.got}, not {self.want}{distance}{limit}{share}"


@dataclass(frozen=True)
class Tolerance:
    exact: bool = False
    ulps: float | None = None  # a rule's own limit, in place of the old expression's bound
    fast_math: bool = False
    flush_denormals: bool = False


class Shaker(NamedTuple):
    """Evaluates an expression with its roundings made worse."""

    trial: Callable[[int], Arrays]
    # What trials are measured from. None where they go through expansions, which may be faulty and are then run still.
    still: Arrays | None


@dataclass(frozen=True)
class Expression:
    """The old values, and the ways to compute them again."""

    labels: Sequence[str]
    values: Arrays
    wide: Callable[[], Arrays] | None = None
    shakers: Sequence[Shaker] = ()  # none where one op's ULP is the whole bound
    is_long: bool = False  # a kernel, a loop or a whole program


def judge(old: Expression, new: Arrays, tolerance: Tolerance) -> Difference | None:
    """The worst difference, or None if every bit is kept."""
    pairs = (np.broadcast_arrays(*pair) for pair in zip(old.values, new, strict=True))  # in a kernel, axes may be 1
    changed = {at: (want, got) for at, (want, got) in enumerate(pairs) if want is not got and not same_bits(want, got)}
    if not changed:
        return None
    with np.errstate(all="ignore"):
        cases = {at: _Case(old.labels[at], want, got, tolerance) for at, (want, got) in changed.items()}
        is_strict = tolerance.ulps is not None
        if is_strict:
            _widen(old, cases)
        for shaker in old.shakers:
            _shake(shaker, cases, old.is_long, COHERENT_TRIALS if tolerance.exact else TRIALS)
        if not (tolerance.exact or is_strict) and any(map(_Case.is_open, cases.values())):
            _widen(old, cases)  # last, as it is slow for large contractions and seldom decides
        return max(
            (case.difference() for case in cases.values()), key=lambda each: (each.verdict == "wrong", each.error)
        )


def _widen(old: Expression, cases: dict[int, _Case]) -> None:
    wide = old.wide() if old.wide else ()
    for at, case in cases.items() if wide else ():
        case.hold_against(wide[at], not old.shakers)


def _shake(shaker: Shaker, cases: dict[int, _Case], is_long: bool, trials: int) -> None:
    shaken, still = shaker
    for trial in range(trials):
        open_cases = {at: case for at, case in cases.items() if case.is_open()}
        if not open_cases or (trial >= EARLY_TRIALS and any(case.is_far_out() for case in open_cases.values())):
            return
        try:
            still = still or shaken(STILL)
            values = shaken(trial)
        except (Error, IndexError):
            continue  # a shaken index may stray, and a shaken loop may never end
        for at, case in open_cases.items():
            if len(values) == len(still) and values[at].shape == still[at].shape:
                case.widen_by(values[at], still[at], is_long)


class _Case:
    """One changed value, with the distance that each element has moved and the distance that it may."""

    def __init__(self, label: str, want: np.ndarray, got: np.ndarray, tolerance: Tolerance) -> None:
        self.label, self.shape, self.tolerance = label, want.shape, tolerance
        self.where = np.flatnonzero(_differs(want, got))
        self.want, self.got = self._pick(want), self._pick(got)
        self.is_float = is_inexact(got.dtype)
        self.reference = self.want
        self.error = np.minimum(ulp_error(self.got, self.want), MOST_ULPS)
        self.changes_class = _class_of(self.want) != _class_of(self.got)
        limit = numerics.REWRITE_SLACK if tolerance.ulps is None else tolerance.ulps
        self.allowed = np.full(self.where.shape, float(limit if self.is_float and not tolerance.exact else 0))
        self.excused = np.zeros(self.where.shape, bool)
        self.trials, self.largest = 0, np.zeros(self.where.shape)
        self.stays = np.zeros(self.where.shape, int)  # how many shakes left each element as it was
        if self.is_float and tolerance.fast_math:
            self.excused = ~np.isfinite(self.want) | (self.want == self.got)
        if self.is_float and not tolerance.exact:
            self.excused |= ~np.isfinite(self.want) & ~self.changes_class
            if tolerance.flush_denormals:
                tiny = numerics.float_info(got.dtype).smallest_normal
                self.excused |= np.abs(widen(self.got) - widen(self.want)) <= 2 * float(tiny)

    def _pick(self, array: np.ndarray) -> np.ndarray:
        return np.broadcast_to(array, self.shape).reshape(-1)[self.where]

    def _is_wrong(self) -> np.ndarray:
        wrong: np.ndarray = ~self.excused & (self.tolerance.exact | self.changes_class | (self.error > self.allowed))
        return wrong

    def is_open(self) -> bool:
        return bool(self._is_wrong().any())

    def is_far_out(self) -> bool:
        far = self._is_wrong() & ~self.changes_class & (self.error > FAR_OUT * self.allowed)
        return bool(self.is_float and far.sum() > max(FAR_OUT, self.where.size // 2))

    def hold_against(self, wide: np.ndarray, is_one_op: bool) -> None:
        """Measure from the wide value. Without a limit of the rule's own, the old value will do where it is nearer."""
        if self.is_float:
            wide = self._pick(wide)
            error = ulp_error(self.got, wide)
            better = np.isfinite(wide) & ((error < self.error) | (self.tolerance.ulps is not None))
            self.error, self.reference = (
                np.where(better, error, self.error),
                np.where(better, wide, widen(self.reference)),
            )
            if is_one_op:
                self._excuse_the_edge(wide, error)

    def _excuse_the_edge(self, wide: np.ndarray, error: np.ndarray) -> None:
        """A result within the limit of the largest float may fall on either side of it."""
        largest = float(numerics.float_info(self.got.dtype).max)
        on_edge = np.abs(np.abs(wide) - largest) <= self.allowed * numerics.ulp(largest, self.got.dtype)
        overflows = np.isinf(self.got) & (np.sign(widen(self.got).real) == np.sign(wide.real))
        self.excused |= on_edge & (overflows | (error <= self.allowed))

    def widen_by(self, shaken: np.ndarray, still: np.ndarray, is_long: bool) -> None:
        shaken, still = self._pick(shaken), self._pick(still)
        if self.tolerance.exact:  # only what follows from the sign of a NaN has moved
            self.excused |= _differs(shaken, still)
            return
        moved = ulp_error(shaken, still)
        if not self.is_float:
            self.allowed = np.maximum(self.allowed, 2 * moved)
            # One that only some shakes move follows from flips, and a few trials do not show all their combinations.
            self.stays += moved == 0
            self.excused |= is_long & (self.allowed > 0) & (self.stays > 1)
            return
        self.excused |= self.changes_class & (_class_of(shaken) != _class_of(self.want))
        if self.tolerance.ulps is None:
            # A shake that overflows has passed every finite number on its way.
            largest = float(numerics.float_info(self.got.dtype).max)
            gap = np.abs(np.nan_to_num(widen(shaken), nan=np.nan, posinf=largest, neginf=-largest) - widen(still))
            # Where no digit survives, a long computation may be chaotic, and a few trials say nothing about its range.
            self.excused |= is_long & np.isfinite(gap) & (gap > np.abs(widen(still)) / 4) & ~self.changes_class
            moved = gap / numerics.ulp(self.reference, self.got.dtype)
            moved = np.where(moved > FLIP_ULPS, 2 * moved, moved)
            self.allowed = np.maximum(self.allowed, np.where(np.isfinite(gap), np.minimum(moved, MOST_ULPS), 0))
            # Next to a pole, every shake makes the value far smaller, though a slighter one could make it anything.
            self.trials += 1
            self.largest = np.fmax(self.largest, np.where(np.isfinite(gap), np.abs(widen(shaken) / widen(still)), 0))
            if self.trials == EARLY_TRIALS:
                self.excused |= (self.largest > 0) & (self.largest < 0.5)

    def difference(self) -> Difference:
        wrong = self._is_wrong()
        chosen = wrong if wrong.any() else np.ones_like(wrong)
        errors = np.where(self.changes_class, np.inf, np.maximum(self.error, self.tolerance.exact))
        at = int(np.argmax(np.where(chosen, errors, -1)))
        want = (
            numerics.round_to(self.reference[at], self.got.dtype)[()] if not self.changes_class[at] else self.want[at]
        )
        return Difference(
            "wrong" if wrong.any() else "rounding",
            self.label,
            float(errors[at]),
            tuple(map(int, np.unravel_index(self.where[at], self.shape))),
            _spelled(self.got[at]),
            _spelled(want),
            int(chosen.sum()),
            int(np.prod(self.shape)),
            float(self.allowed[at]),
        )


def _spelled(number: Any) -> str:
    """A float always looks like one, though bfloat16 would print 2.0 as 2."""
    return str(np.float32(number) if is_bfloat16(number.dtype) else number)


def _differs(first: np.ndarray, second: np.ndarray) -> Any:
    if first.dtype.kind == "c":
        return _differs(first.real, second.real) | _differs(first.imag, second.imag)
    if not is_inexact(first.dtype):
        return first != second
    return ((first != second) | (np.signbit(first) != np.signbit(second))) & ~(np.isnan(first) & np.isnan(second))


def _class_of(array: np.ndarray) -> np.ndarray:
    """0 for a finite number, 1 or -1 for an infinity and 2 for NaN. A complex number is finite or it is not."""
    if array.dtype.kind == "c" or not is_inexact(array.dtype):
        return 2 * ~np.isfinite(array)
    return np.where(np.isnan(array), 2, np.isinf(array) * np.where(np.signbit(array), -1, 1))
