"""`convert` between any two dtypes, with the evaluator's rounding and no undefined result."""

from __future__ import annotations

import numpy as np

from passlab.backends.cpu.kernel.function import BOOL, F32, F64, Function, Operand, like, unsigned
from passlab.core.types import DType, is_bfloat16, is_narrow_float

U16, U32, U64 = unsigned(2), unsigned(4), unsigned(8)


def convert(f: Function, x: Operand, dtype: DType) -> Operand:
    if x.dtype == dtype:
        return x
    if is_narrow_float(x.dtype):
        return convert(f, _widen(f, x), dtype)
    if is_narrow_float(dtype):
        return _narrow(f, _as_float32_to_narrow(f, x), dtype)
    if dtype == BOOL:
        return f.compare("une" if x.dtype.kind == "f" else "ne", x, 0)
    grows = dtype.itemsize >= x.dtype.itemsize
    if x.dtype.kind == "f":
        return f.cast("fpext" if grows else "fptrunc", x, dtype) if dtype.kind == "f" else _saturate(f, x, dtype)
    signed = x.dtype.kind == "i"
    if dtype.kind == "f":
        return f.cast("sitofp" if signed else "uitofp", x, dtype)
    return f.cast(("sext" if signed else "zext") if grows else "trunc", x, dtype)


def _saturate(f: Function, x: Operand, dtype: DType) -> Operand:
    """LLVM's own saturating conversion takes x86 vectors apart lane by lane."""
    limits = np.iinfo(dtype)
    whole = f.cast("fptosi" if dtype.kind == "i" else "fptoui", x, dtype)
    whole = f.select(f.compare("oge", x, limits.max + 1), like(whole, limits.max), whole)
    if dtype.kind == "u":
        return f.select(f.compare("ogt", x, 0), whole, like(whole, 0))
    whole = f.select(f.compare("olt", x, limits.min), like(whole, limits.min), whole)
    return f.select(f.compare("ord", x, x), whole, like(whole, 0))


def _halves(lanes: int) -> str:
    return "half" if lanes == 1 else f"<{lanes} x half>"


def _widen(f: Function, x: Operand) -> Operand:
    if is_bfloat16(x.dtype):
        return f.cast("bitcast", f.binary("shl", f.cast("zext", x, U32), 16), F32)
    half = f.pure(x.dtype, x.lanes, f"bitcast {x} to {_halves(x.lanes)}", x)
    wide = Operand("", F32, x.lanes).type
    return f.pure(F32, x.lanes, f"fpext {_halves(x.lanes)} {half.text} to {wide}", half)


def _as_float32_to_narrow(f: Function, x: Operand) -> Operand:
    """A float32 that rounds to the 16-bit float that x itself would: an inexact one is made odd, so it is no tie."""
    if x.dtype == F32 or x.dtype.itemsize < 4:
        return convert(f, x, F32)
    x = convert(f, x, F64)
    single = f.cast("fptrunc", x, F32)
    back = f.cast("fpext", single, F64)
    too_large = f.compare("ogt", f.intrinsic("fabs", back), f.intrinsic("fabs", x))
    towards_zero = f.binary("sub", f.cast("bitcast", single, U32), f.cast("zext", too_large, U32))
    return f.cast("bitcast", f.binary("or", towards_zero, f.cast("zext", f.compare("one", back, x), U32)), F32)


def _narrow(f: Function, x: Operand, dtype: DType) -> Operand:
    if not is_bfloat16(dtype):
        half = f.pure(dtype, x.lanes, f"fptrunc {x} to {_halves(x.lanes)}", x)
        return f.pure(dtype, x.lanes, f"bitcast {_halves(x.lanes)} {half.text} to {half.type}", half)
    bits = f.cast("bitcast", x, U32)
    is_odd = f.binary("and", f.binary("lshr", bits, 16), 1)
    rounded = f.binary("add", f.binary("add", bits, 0x7FFF), is_odd)
    quiet = f.binary("or", bits, 1 << 22)
    return f.cast("trunc", f.binary("lshr", f.select(f.compare("uno", x, x), quiet, rounded), 16), dtype)
