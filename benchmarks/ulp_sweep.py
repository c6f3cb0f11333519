"""The largest error of each function of `approximate-math`, compiled, over every float32.

    python benchmarks/ulp_sweep.py                    # every function, every value
    python benchmarks/ulp_sweep.py exp sin --step 61  # some functions, every 61st value
    python benchmarks/ulp_sweep.py --float64          # random bits and random values of every size

The reference is NumPy's or SciPy's function in the next wider dtype. A function of two operands gets one first
operand in eight, each with a seeded random second one.
The exit status is 1 if a bound is broken or a zero has the wrong sign.
"""

from __future__ import annotations

import argparse
import os
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import scipy.special

import passlab as pl
from passlab.core.numerics import ELEMENTARY_ULPS, EXP_ULPS, ulp_error, widen
from passlab.core.ops import meanings
from passlab.passes.kernel.approximate import FUNCTIONS

CHUNK = 1 << 16  # the wide copies of a chunk stay in the cache
FLOAT64_CHUNKS = 256


class Worst(NamedTuple):
    ulps: float
    operands: tuple[float, ...]


def ufunc_of(name: str) -> np.ufunc:
    return getattr(np, name, None) or getattr(scipy.special, {"sigmoid": "expit"}.get(name, name))


def reference_of(name: str, dtype: Any) -> Callable[..., np.ndarray]:
    if name == "sigmoid":
        return lambda x: np.exp(np.minimum(x, 0)) / (1 + np.exp(-abs(x)))  # SciPy's loses the denormal results
    wide = {"erf": wide_erf, "erfc": meanings.erfc} if dtype == np.float64 else {}
    return wide.get(name) or ufunc_of(name)


def wide_erf(x: np.ndarray) -> np.ndarray:
    """erf in long doubles, which SciPy lacks, from a series whose terms are all positive."""
    x = np.clip(x, -6.5, 6.5)
    total = np.ones_like(x)
    for n in range(140, 0, -1):
        total = 1 + total * (2 * x * x) / (2 * n + 1)
    return x * total * np.exp(-x * x) / np.sqrt(np.arctan(x.dtype.type(1)))


def first_operand(chunk: int, step: int, dtype: Any) -> np.ndarray:
    if dtype == np.float32:
        start = np.uint32(chunk * CHUNK * step)
        return (np.arange(0, CHUNK * step, step, dtype=np.uint32) + start).view(np.float32)
    random = np.random.default_rng(chunk)
    if chunk % 4 == 0:
        return random.integers(0, 1 << 64, CHUNK, np.uint64).view(np.float64)
    return random.standard_normal(CHUNK) * 2.0 ** random.uniform(-4, 10 * (chunk % 4 - 1), CHUNK)


def second_operand(name: str, x: np.ndarray, chunk: int) -> np.ndarray:
    """Mostly where the result is neither trivial nor out of range."""
    spread = np.random.default_rng([chunk, 1]).random(len(x), x.dtype) * 2 - 1
    if name == "power":
        return spread * (1.2 * np.finfo(x.dtype).maxexp) / np.log2(abs(x))
    return x * spread * x.dtype.type(4.0 ** (chunk % 7 - 2))


def worst_in(got: np.ndarray, wanted: np.ndarray, operands: list[np.ndarray]) -> Worst:
    """A result that has the bits of the rounded reference is within half a ULP, so only the others are measured."""
    bits = f"u{got.itemsize}"
    (off,) = np.nonzero((got.view(bits) != wanted.astype(got.dtype).view(bits)) & ~(np.isnan(got) & np.isnan(wanted)))
    if not len(off):
        return Worst(0.5, ())
    errors = ulp_error(got[off], wanted[off])
    errors[(got[off] == 0) & (np.signbit(got[off]) != np.signbit(wanted[off]))] = np.inf
    return Worst(float(errors.max()), tuple(float(each[off[errors.argmax()]]) for each in operands))


def sweep(name: str, step: int, dtype: Any) -> Worst:
    ufunc, reference = ufunc_of(name), reference_of(name, dtype)
    step *= 8 if ufunc.nin == 2 and dtype == np.float32 else 1
    compiled = pl.jit(lambda *operands: ufunc(*operands), threads=1)

    def measure(chunk: int) -> Worst:
        with np.errstate(all="ignore"):
            x = first_operand(chunk, step, dtype)
            operands = [x] if ufunc.nin == 1 else [x, second_operand(name, x, chunk)]
            return worst_in(compiled(*operands), reference(*map(widen, operands)), operands)

    chunks = -(-(1 << 32) // (CHUNK * step)) if dtype == np.float32 else -(-FLOAT64_CHUNKS // step)
    first = measure(0)
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 16)) as pool:
        return max(first, *pool.map(measure, range(chunks)))


def rows(names: list[str], step: int, dtype: Any) -> Iterator[tuple[str, bool]]:
    for name in names:
        start, bound = time.perf_counter(), EXP_ULPS if name == "exp" else ELEMENTARY_ULPS
        ulps, operands = sweep(name, step, dtype)
        at = ", ".join(str(dtype(each)) for each in operands)
        yield f"| {name} | {ulps:.2f} | {bound} | {at} | {time.perf_counter() - start:.0f} |", ulps <= bound


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("functions", nargs="*", help=f"from {', '.join(FUNCTIONS)}")
    parser.add_argument("--step", type=int, default=1, help="take one value in this many")
    parser.add_argument("--float64", action="store_true")
    arguments = parser.parse_args()
    if not set(arguments.functions) <= set(FUNCTIONS) or not 0 < arguments.step <= CHUNK // 16:
        parser.error(f"the functions are {', '.join(FUNCTIONS)}, and the step is from 1 to {CHUNK // 16}")
    if arguments.float64 and np.finfo(np.longdouble).nmant <= np.finfo(np.float64).nmant:
        parser.error("this platform has nothing wider than float64 to compare with")
    print("| Function | Largest error (ULP) | Bound | At | Seconds |\n|---|---|---|---|---|")
    passed = True
    dtype = np.float64 if arguments.float64 else np.float32
    for row, within in rows(arguments.functions or list(FUNCTIONS), arguments.step, dtype):
        print(row if within else f"{row} FAILED", flush=True)
        passed &= within
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
