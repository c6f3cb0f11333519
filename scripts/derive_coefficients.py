"""Derive the polynomials and split constants of `approximate-math`, and write its coefficients module.

    python scripts/derive_coefficients.py

Each polynomial is the one of its length with the least weighted error on its interval (Remez's exchange
algorithm, in mpmath). Its coefficients are rounded one at a time, lowest first, and the rest are fitted
again after each, so that they make up for the rounding.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path

import mpmath as mp

MODULE = Path(__file__).parents[1] / "passlab/passes/kernel/approximate/coefficients.py"
PRECISIONS = {"float32": 24, "float64": 53}
WORKING_BITS = 240
GRID_POINTS = 400
MOST_EXCHANGES = 30

Real = mp.mpf
Function = Callable[[Real], Real]
Sample = tuple[Real, Real, Real]  # a point, the value wanted there, and the weight of an error there


@dataclass(frozen=True)
class Fit:
    """A polynomial P to find. `weight` turns an error in P into a relative error in the result."""

    name: str
    formula: str
    target: Function
    weight: Function
    interval: tuple[Real, Real]
    lengths: tuple[int, int]  # for float32 and for float64
    refits: bool = True  # after each rounding. The exchange may then fail on an interval that has zero off its centre.

    def samples(self) -> list[Sample]:
        """Points that crowd towards the ends, as the extremes of the error do, and miss zero."""
        low, high = self.interval
        angles = (mp.pi * (k + 0.5) / GRID_POINTS for k in range(GRID_POINTS))
        points = (low + (high - low) * (1 - mp.cos(angle)) / 2 for angle in angles)
        return [(x, self.target(x), abs(self.weight(x))) for x in points]


def odd_fit(name: str, function: Function, reach: Real, lengths: tuple[int, int]) -> Fit:
    """Fit `function(r) = r + r**3 * P(r**2)` for `|r| <= reach`."""
    return Fit(
        name,
        f"{name.lower()}(r) = r + r**3 * P(r**2)",
        lambda z: (function(mp.sqrt(z)) / mp.sqrt(z) - 1) / z,
        lambda z: z * mp.sqrt(z) / function(mp.sqrt(z)),
        (Real(0), reach**2),
        lengths,
    )


def quotient_fit(name: str, function: Function, reach: Real, lengths: tuple[int, int]) -> Fit:
    """Fit `function(r) = r / (1 + r**2 * P(r**2))` for `|r| <= reach`."""
    return Fit(
        name,
        f"{name.lower()}(r) = r / (1 + r**2 * P(r**2))",
        lambda z: (mp.sqrt(z) / function(mp.sqrt(z)) - 1) / z,
        lambda z: mp.sqrt(z) * function(mp.sqrt(z)),
        (Real(0), reach**2),
        lengths,
    )


def fits() -> Iterator[Fit]:
    # Intervals are a little wide, because the multiple that range reduction takes away comes from a rounded product.
    half_ln2 = mp.ln2 / 2 * 1.0001
    around_zero = (-half_ln2, half_ln2)
    log_interval = (Real(0), (3 - 2 * mp.sqrt(2)) ** 2 * 1.0001)

    def exp_tail(r: Real) -> Real:
        return (mp.expm1(r) - r) / r**2

    def log_tail(z: Real) -> Real:
        return (2 * mp.atanh(mp.sqrt(z)) / mp.sqrt(z) - 2) / z

    yield Fit("EXP", "exp(r) = 1 + r + r**2 * P(r)", exp_tail, lambda r: r**2 / mp.exp(r), around_zero, (5, 10))
    yield Fit("EXPM1", "expm1(r) = r + r**2 * P(r)", exp_tail, lambda r: r**2 / mp.expm1(r), around_zero, (5, 10))
    yield Fit(
        "EXP2", "2**r = 1 + r * P(r)", lambda r: (2**r - 1) / r, lambda r: r / 2**r, (Real(-0.5), Real(0.5)), (6, 11)
    )
    yield quotient_fit("TANH", mp.tanh, half_ln2 / 2, (2, 5))
    yield Fit("LOG", "2 * atanh(s) = 2 * s + s**3 * P(s**2)", log_tail, lambda z: z / 2, log_interval, (3, 7))
    yield Fit(
        "LONG_LOG",
        "2 * atanh(s) = 2 * s + 2/3 * s**3 + s**5 * P(s**2)",
        lambda z: (log_tail(z) - Real(2) / 3) / z,
        lambda z: z**2 / 2,
        log_interval,
        (3, 7),
    )
    yield odd_fit("SIN", mp.sin, mp.pi / 2 * 1.004, (4, 8))
    yield quotient_fit("TAN", mp.tan, mp.pi / 4 * 1.008, (4, 9))
    yield odd_fit("ARCTAN", mp.atan, Real(1), (8, 19))
    yield odd_fit("ARCSIN", mp.asin, Real(0.5), (5, 12))
    yield Fit(
        "ERF",
        "erf(x) = x + x * P(x**2)",
        lambda z: mp.erf(mp.sqrt(z)) / mp.sqrt(z) - 1,
        lambda z: mp.sqrt(z) / mp.erf(mp.sqrt(z)),
        (Real(0), Real(1)),
        (6, 12),
    )


def erfc_fit(precision: int) -> Fit:
    """A fit whose interval depends on the format: it ends where erf rounds to 1."""
    return Fit(
        "ERFC",
        "erfc(1 + t) = P(t)**4",
        lambda t: mp.root(mp.erfc(1 + t), 4),
        lambda t: 4 * mp.erfc(1 + t) ** 0.75 / mp.erf(1 + t) * (1 + (t / 4) ** 8),  # stricter at the end: erf(inf) is 1
        (Real(0), Real(3 if precision == PRECISIONS["float32"] else 5)),
        (8, 20),
    )


def erfc_tail_fit(precision: int) -> Fit:
    """What is left of erfc once its fall is divided out, on the axis t = (x - centre) / (x + centre)."""
    centre, end = (2, 10.5) if precision == PRECISIONS["float32"] else (4, 27.5)

    def target(t: Real) -> Real:
        x = centre * (1 + t) / (1 - t)
        return mp.erfc(x) * mp.exp(x**2) * (1 + 2 * x) - 1

    formula = "erfc(x) = exp(-x**2) * (1 + P(t)) / (1 + 2 * x)"
    interval = Real(-1), Real(end - centre) / (end + centre)
    return Fit("ERFC_TAIL", formula, target, lambda t: Real(1), interval, (11, 23), refits=False)


def errors(coefficients: Sequence[Real], samples: Sequence[Sample]) -> list[Real]:
    return [(mp.fsum(c * x**k for k, c in enumerate(coefficients)) - wanted) * weight for x, wanted, weight in samples]


def remez(samples: Sequence[Sample], length: int) -> list[Real]:
    """The coefficients, lowest first, whose largest weighted error on the samples is least."""
    reference = [(2 * k + 1) * len(samples) // (2 * length + 2) for k in range(length + 1)]
    for _ in range(MOST_EXCHANGES):
        # Make the error equal in size and alternating in sign on the reference points...
        chosen = [samples[index] for index in reference]
        rows = [[x**power for power in range(length)] + [(-1) ** k / w] for k, (x, _, w) in enumerate(chosen)]
        *coefficients, level = mp.lu_solve(rows, [wanted for _, wanted, _ in chosen])
        error = errors(coefficients, samples)
        if max(map(abs, error)) <= abs(level) * 1.01:
            return coefficients
        # ...then move the reference to where the error peaks.
        reference = alternating_peaks(error, length + 1, abs(level) * 0.999)
    raise ArithmeticError("the exchange did not converge")


def alternating_peaks(error: Sequence[Real], count: int, level: Real) -> list[int]:
    """The places of `count` errors of at least `level` that alternate in sign and include the largest."""
    large = (index for index, value in enumerate(error) if abs(value) >= level)
    peaks = [max(run, key=lambda i: abs(error[i])) for _, run in groupby(large, key=lambda i: error[i] > 0)]
    while len(peaks) > count:
        peaks.pop(0 if abs(error[peaks[0]]) < abs(error[peaks[-1]]) else -1)
    return peaks


def rounded(value: Real, precision: int, rounding: str = "n") -> Real:
    return mp.fadd(value, 0, prec=precision, rounding=rounding)


def rounded_polynomial(samples: Sequence[Sample], length: int, precision: int) -> list[Real]:
    coefficients = []
    for left in range(length, 0, -1):
        lowest = rounded(remez(samples, left)[0], precision)
        coefficients.append(lowest)
        # P(x) = lowest + x * Q(x), and Q is the next to fit.
        samples = [(x, (wanted - lowest) / x, weight * abs(x)) for x, wanted, weight in samples]
    return coefficients


def split(value: Real, parts: int, precision: int, rounding: str) -> list[Real]:
    """Floats whose sum is `value` to `parts` times the precision of one."""
    pieces: list[Real] = []
    for _ in range(parts):
        pieces.append(rounded(value - sum(pieces), precision, rounding))
    return pieces


def table(name: str, comment: str, rows: dict[str, Sequence[Real]]) -> str:
    lines = [f"# {comment}", f"{name} = {{"]
    for dtype, numbers in rows.items():
        lines += [f'    "{dtype}": (', *(f"        {float(number)!r}," for number in numbers), "    ),"]
    return "\n".join([*lines, "}"])


def polynomial_table(fit_by_format: Sequence[Fit]) -> str:
    rows, worst = {}, []
    for index, (fit, (dtype, precision)) in enumerate(zip(fit_by_format, PRECISIONS.items(), strict=True)):
        samples = fit.samples()
        if fit.refits:
            rows[dtype] = rounded_polynomial(samples, fit.lengths[index], precision)
        else:
            rows[dtype] = [rounded(each, precision) for each in remez(samples, fit.lengths[index])]
        worst.append(f"{float(max(map(abs, errors(rows[dtype], samples)))):.1e}")
    return table(fit.name, f"{fit.formula}, to a relative error of {' and '.join(worst)}.", rows)


def constant_tables() -> Iterator[str]:
    # Parts that are rounded down are all positive, so taking 0 times each from -0.0 leaves -0.0.
    for name, label, value, parts, rounding in [
        ("LN2", "log(2)", +mp.ln2, 2, "d"),
        ("PI", "pi", +mp.pi, 3, "d"),
        ("LOG10_2", "log10(2)", mp.log10(2), 2, "n"),
        ("TWO_THIRDS", "2/3", Real(2) / 3, 2, "n"),
    ]:
        rows = {dtype: split(value, parts, precision, rounding) for dtype, precision in PRECISIONS.items()}
        yield table(name, f"{label} as a sum of {parts} floats.", rows)


def module_text() -> str:
    header = (
        '"""Polynomials (lowest coefficient first) and split constants, by dtype.\n\n'
        'Written by scripts/derive_coefficients.py: change that, not this.\n"""'
    )
    with mp.workprec(WORKING_BITS):
        polynomials = [polynomial_table([fit, fit]) for fit in fits()]
        for fit_for in (erfc_fit, erfc_tail_fit):
            polynomials.append(polynomial_table([fit_for(precision) for precision in PRECISIONS.values()]))
        return "\n\n".join([header, *constant_tables(), *polynomials]) + "\n"


if __name__ == "__main__":
    MODULE.write_text(module_text(), encoding="utf-8")
