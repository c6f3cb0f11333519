"""What "right" means for floats: the tolerances, distances in ULPs, wide arithmetic and flushing.

A ULP is the gap between a float and the next one of its dtype.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from passlab.core.types import is_bfloat16, is_narrow_float

EXP_ULPS = 1.5
ELEMENTARY_ULPS = 3.5
# Of the largest sum of absolute products among the outputs of a float32 matmul or convolution.
CONTRACTION_TOLERANCE = 1e-5
# By default a rewrite may be off by this many times the bound of the expression that it replaces.
REWRITE_SLACK = 16

# Where the platform's long double is only a double, float64 has nothing wider and is its own reference.
_WIDER: dict[np.dtype, np.dtype] = {
    np.dtype(np.float16): np.dtype(np.float64),
    np.dtype(np.float32): np.dtype(np.float64),
    np.dtype(np.float64): np.dtype(np.longdouble),
    np.dtype(np.complex64): np.dtype(np.complex128),
    np.dtype(np.complex128): np.dtype(np.clongdouble),
}


def is_inexact(dtype: DTypeLike) -> bool:
    """Whether arithmetic in this dtype rounds: it is a float or a complex number."""
    dtype = np.dtype(dtype)
    return dtype.kind in "fc" or is_bfloat16(dtype)


def float_info(dtype: DTypeLike) -> Any:
    """`np.finfo`, which also knows bfloat16."""
    if not is_bfloat16(np.dtype(dtype)):
        return np.finfo(np.dtype(dtype))
    import ml_dtypes

    return ml_dtypes.finfo(dtype)


def wide_dtype(dtype: DTypeLike) -> np.dtype:
    """The dtype in which the evaluator computes before it rounds once. Exact dtypes are their own."""
    dtype = np.dtype(dtype)
    return np.dtype(np.float64) if is_bfloat16(dtype) else _WIDER.get(dtype, dtype)


def accumulator_dtype(dtype: DTypeLike) -> np.dtype:
    """The dtype in which compiled code sums: float32 for the narrow floats."""
    dtype = np.dtype(dtype)
    return np.dtype(np.float32) if is_narrow_float(dtype) else dtype


def rubbish(shape: Sequence[int], dtype: DTypeLike) -> NDArray[Any]:
    """What the evaluator holds in memory that nothing has written. NaN makes a read of it show."""
    return np.full(shape, np.nan if is_inexact(dtype) else 0x55, dtype)


def widen(array: ArrayLike) -> NDArray[Any]:
    """The same values, contiguous and in the wide dtype."""
    array = np.asarray(array)
    return array.astype(wide_dtype(array.dtype), order="C", copy=False)


def round_to(array: ArrayLike, dtype: DTypeLike) -> NDArray[Any]:
    """Convert with a single rounding. `astype` reaches the narrow floats through float32, and so rounds twice."""
    array, dtype = np.asarray(array), np.dtype(dtype)
    with np.errstate(all="ignore"):
        if is_narrow_float(dtype) and array.dtype.kind == "f" and array.itemsize > 4:
            array = _round_to_odd(array)
        return array.astype(dtype, copy=False)


def _round_to_odd(wide: NDArray[Any]) -> NDArray[np.float32]:
    """Truncate to float32, and set the last bit if that lost any: a later rounding cannot mistake it for a tie."""
    nearest = wide.astype(np.float32)
    truncated = nearest.view(np.uint32) - (np.abs(nearest) > np.abs(wide)).astype(np.uint32)
    return np.asarray(truncated | ((nearest != wide) & ~np.isnan(wide)), np.uint32).view(np.float32)


def flush_denormals(array: ArrayLike) -> NDArray[Any]:
    """Replace each denormal by a zero of its sign, as `flush_denormals=True` does to operands and results.

    float16 is left alone: it is computed in float32, where its denormals are normal numbers.
    """
    array = np.asarray(array)
    if array.dtype.kind == "c":
        flushed = np.empty_like(array)
        flushed.real, flushed.imag = flush_denormals(array.real), flush_denormals(array.imag)
        return flushed
    if not is_inexact(array.dtype) or array.dtype == np.float16:
        return array
    with np.errstate(all="ignore"):
        tiny = np.abs(array) < float_info(array.dtype).smallest_normal
        return np.where(tiny, np.copysign(np.zeros((), array.dtype), array), array)


def ulp(values: ArrayLike, dtype: DTypeLike) -> NDArray[Any]:
    """The size of one ULP of `dtype` at each of these values, in the wide dtype."""
    info = float_info(dtype)
    size = np.abs(np.asarray(values)).astype(wide_dtype(info.dtype))
    size = np.clip(np.nan_to_num(size), size.dtype.type(info.smallest_normal), size.dtype.type(info.max))
    return np.asarray(np.ldexp(size.dtype.type(1), np.frexp(size)[1] - 1 - info.nmant))


def ulp_error(got: ArrayLike, want: ArrayLike) -> NDArray[np.float64]:
    """How far each element of `got` is from `want`, which may be wider, in ULPs of `got`'s dtype.

    It is 0 for two NaNs and for an infinity that `want` rounds to, and infinite for any other NaN or infinity.
    In an exact dtype, a ULP is 1.
    """
    got, want = np.asarray(got), np.asarray(want)
    with np.errstate(all="ignore"):
        if not is_inexact(got.dtype):
            gap = np.abs(got.astype(np.longdouble) - want.astype(np.longdouble)).astype(np.float64)
            return np.where(got == want, 0.0, np.maximum(gap, 1.0))
        wide = widen(got)
        error = (np.abs(wide - widen(want)) / ulp(want, got.dtype)).astype(np.float64)
        agree = (np.isnan(wide) & np.isnan(want)) | (np.isinf(wide) & (got == round_to(want, got.dtype)))
        return np.where(agree, 0.0, np.where(np.isnan(error), np.inf, error))


def same_bits(first: ArrayLike, second: ArrayLike) -> bool:
    """Whether two arrays have the same dtype, shape and bits. All NaNs count as equal; 0.0 and -0.0 do not."""
    first, second = np.asarray(first), np.asarray(second)
    if first.dtype != second.dtype or first.shape != second.shape:
        return False
    if first.dtype.kind == "c":
        return same_bits(first.real, second.real) and same_bits(first.imag, second.imag)
    if not is_inexact(first.dtype):
        return bool(np.array_equal(first, second))
    with np.errstate(invalid="ignore"):
        equal = (first == second) & (np.signbit(first) == np.signbit(second))
        return bool(np.all(equal | (np.isnan(first) & np.isnan(second))))
