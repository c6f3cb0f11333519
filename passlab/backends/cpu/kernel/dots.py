"""`dot_add` on x86's integer dot instructions, and in plain arithmetic for a width or a target that has none."""

from __future__ import annotations

from passlab.backends.cpu.kernel.function import Function, Operand
from passlab.core.ops.words import HALVES, INT16, UINT8, Parts
from passlab.core.types import DType

_PMADDWD = {16: "sse2.pmadd.wd", 32: "avx2.pmadd.wd", 64: "avx512.pmaddw.d.512"}


def dot_add(f: Function, a: Operand, b: Operand, total: Operand, parts: Parts) -> Operand:
    size = total.lanes * total.dtype.itemsize
    is_native = f.target.is_x86 and size in _PMADDWD and size <= f.target.vector_bytes
    if is_native and parts == HALVES:
        halves = [f.pure(INT16, 2 * x.lanes, f"bitcast {x} to <{2 * x.lanes} x i16>", x) for x in (a, b)]
        text = f.call(f"llvm.x86.{_PMADDWD[size]}", total.type, *halves)
        return f.binary("add", total, f.pure(total.dtype, total.lanes, text, *halves))
    if is_native and f.target.has_vnni:
        operands = (total, a, b) if parts[0] == UINT8 else (total, b, a)
        text = f.call(f"llvm.x86.avx512.vpdpbusd.{8 * size}", total.type, *operands)
        return f.pure(total.dtype, total.lanes, text, *operands)
    for shift in range(0, 32, 8 * parts[0].itemsize):
        total = f.binary("add", total, f.binary("mul", _part(f, a, parts[0], shift), _part(f, b, parts[1], shift)))
    return total


def _part(f: Function, word: Operand, dtype: DType, shift: int) -> Operand:
    spare = 32 - 8 * dtype.itemsize
    return f.binary("lshr" if dtype.kind == "u" else "ashr", f.binary("shl", word, spare - shift), spare)
