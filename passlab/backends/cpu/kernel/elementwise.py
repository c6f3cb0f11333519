"""The elementwise primitives in LLVM, with NumPy's results where LLVM's would be undefined or would trap."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from passlab.backends.cpu.kernel import libm
from passlab.backends.cpu.kernel.conversions import convert
from passlab.backends.cpu.kernel.dots import dot_add
from passlab.backends.cpu.kernel.function import F32, F64, I32, I64, Function, Operand, constant, like, unsigned
from passlab.backends.cpu.kernel.shuffles import any_lane
from passlab.core.errors import UnsupportedError
from passlab.core.types import is_narrow_float

Translation = Callable[..., Operand]
Pieces = Sequence[Operand]
_MOVES = ("where", "convert", "bitcast")  # all that a back end does with 16-bit floats


def _by_kind(floats: str, signed: str, others: str | None = None) -> Callable[[Operand], str]:
    return lambda x: floats if x.dtype.kind == "f" else signed if x.dtype.kind == "i" else others or signed


def _binary(*opcodes: str) -> Translation:
    opcode = _by_kind(*opcodes)
    return lambda f, a, b: f.binary(opcode(a), a, b)


def _comparison(*predicates: str) -> Translation:
    predicate = _by_kind(*predicates)
    return lambda f, a, b: f.compare(predicate(a), a, b)


def _intrinsic(name: str) -> Translation:
    return lambda f, *operands: f.intrinsic(name, *operands)


def _negative(f: Function, x: Operand) -> Operand:
    return f.pure(x.dtype, x.lanes, f"fneg {x}", x) if x.dtype.kind == "f" else f.binary("sub", like(x, 0), x)


def _absolute(f: Function, x: Operand) -> Operand:
    if x.dtype.kind == "f":
        return f.intrinsic("fabs", x)
    return f.intrinsic("smax", x, _negative(f, x)) if x.dtype.kind == "i" else x


def _extreme(beats: str, name: str) -> Translation:
    """x86 has `a > b ? a : b`, which already gives a NaN that comes second."""

    def translate(f: Function, a: Operand, b: Operand) -> Operand:
        if a.dtype.kind != "f":
            return f.intrinsic(("s" if a.dtype.kind == "i" else "u") + name, a, b)
        if b.value == 0:  # the order decides the sign of a zero, so this comparison lets a NaN through
            return f.select(f.compare(beats.replace("o", "u"), a, b), a, b)
        if b.value is not None and b.value == b.value:
            a, b = b, a
        winner = f.select(f.compare(beats, a, b), a, b)
        return winner if a.value is not None and a.value == a.value else f.select(f.compare("ord", a, a), winner, a)

    return translate


def _quotient(f: Function, a: Operand, b: Operand) -> Operand:
    """Rounded towards zero, with x / 0 = 0. The divisors that trap never reach the instruction."""
    signed = a.dtype.kind == "i"
    is_zero, negates = f.compare("eq", b, 0), f.compare("eq", b, -1)
    divisor = f.select(f.binary("or", is_zero, negates) if signed else is_zero, like(b, 1), b)
    if b.value is not None and b.value not in (0, -1):
        return f.binary("sdiv" if signed else "udiv", a, b)
    if a.lanes > 1 and a.dtype.itemsize <= 4:  # no vector unit divides integers, and these quotients are exact
        wide = F64 if a.dtype.itemsize == 4 else F32
        ratio = f.binary("fdiv", convert(f, a, wide), convert(f, divisor, wide))
        quotient = f.cast("fptosi" if signed else "fptoui", ratio, a.dtype)
    else:
        quotient = f.binary("sdiv" if signed else "udiv", a, divisor)
    return f.select(is_zero, b, f.select(negates, _negative(f, a), quotient) if signed else quotient)


def _fmod(f: Function, a: Operand, b: Operand) -> Operand:
    if a.dtype.kind == "f":
        return libm.call(f, "fmod", a, b)
    return f.select(f.compare("eq", b, 0), b, f.binary("sub", a, f.binary("mul", _quotient(f, a, b), b)))


def _was_rounded_up(f: Function, a: Operand, b: Operand) -> Operand:
    rest = _fmod(f, a, b)
    return f.binary("and", f.compare("ne", rest, 0), f.compare("slt", f.binary("xor", rest, b), 0))


def _floor_divide(f: Function, a: Operand, b: Operand) -> Operand:
    quotient = _quotient(f, a, b)
    if a.dtype.kind == "u":
        return quotient
    return f.binary("add", quotient, f.cast("sext", _was_rounded_up(f, a, b), a.dtype))


def _remainder(f: Function, a: Operand, b: Operand) -> Operand:
    rest = _fmod(f, a, b)
    return rest if a.dtype.kind == "u" else f.select(_was_rounded_up(f, a, b), f.binary("add", rest, b), rest)


def _shift(opcode: str) -> Translation:
    def translate(f: Function, a: Operand, count: Operand) -> Operand:
        bits = 8 * a.dtype.itemsize
        is_narrow = f.compare("ult", count, bits)
        if opcode == "lshr" and a.dtype.kind == "i":
            return f.binary("ashr", a, f.select(is_narrow, count, like(a, bits - 1)))
        return f.select(is_narrow, f.binary(opcode, a, count), like(a, 0))

    return translate


def _invert(f: Function, x: Operand) -> Operand:
    return f.binary("xor", x, -1)


def _bit_count(f: Function, x: Operand) -> Operand:
    return f.intrinsic("ctpop", _absolute(f, x))


TRANSLATIONS: dict[str, Translation] = {
    "add": _binary("fadd", "add"),
    "subtract": _binary("fsub", "sub"),
    "multiply": _binary("fmul", "mul"),
    "divide": _binary("fdiv", "sdiv"),
    **{f"{family}_{op}": _binary(op, op) for family in ("bitwise", "logical") for op in ("and", "or", "xor")},
    "equal": _comparison("oeq", "eq"),
    "not_equal": _comparison("une", "ne"),
    "less": _comparison("olt", "slt", "ult"),
    "less_equal": _comparison("ole", "sle", "ule"),
    "greater": _comparison("ogt", "sgt", "ugt"),
    "greater_equal": _comparison("oge", "sge", "uge"),
    **{name: _intrinsic(name) for name in ("sqrt", "floor", "ceil", "trunc", "rint", "copysign", "fma")},
    "negative": _negative,
    "absolute": _absolute,
    "maximum": _extreme("ogt", "max"),
    "minimum": _extreme("olt", "min"),
    "truncate_divide": _quotient,
    "floor_divide": _floor_divide,
    "remainder": _remainder,
    "fmod": _fmod,
    "left_shift": _shift("shl"),
    "right_shift": _shift("lshr"),
    "invert": _invert,
    "logical_not": _invert,
    "bitwise_count": _bit_count,
    "dot_add": dot_add,
    "where": Function.select,
    "convert": convert,
    "bitcast": lambda f, x, dtype: f.cast("bitcast", x, dtype),
}


def translate(f: Function, op: str, attrs: Mapping[str, Any], operands: Sequence[Pieces]) -> list[Operand]:
    """One op on all the pieces of a tile. Their chains of instructions are independent, and so overlap."""
    if op not in _MOVES and is_narrow_float(operands[0][0].dtype):
        raise UnsupportedError(f"{op} on {operands[0][0].dtype} must be widened before code is generated")
    if op == "patch":
        return _patch(f, attrs["function"], *operands)
    if op == "scale2":
        return _scale2(f, *operands)
    if op in TRANSLATIONS:
        return [TRANSLATIONS[op](f, *pieces, **attrs) for pieces in zip(*operands, strict=True)]
    return [libm.call(f, op, *pieces) for pieces in zip(*operands, strict=True)]


def _patch(f: Function, function: str, values: Pieces, rare: Pieces, *operands: Pieces) -> list[Operand]:
    def repair() -> Pieces:
        pieces = zip(values, rare, *operands, strict=True)
        return [f.select(wanted, libm.call(f, function, *inputs), value) for value, wanted, *inputs in pieces]

    return f.branch(any_lane(f, rare), repair, lambda: values, rarely=True)


def _scale2(f: Function, xs: Pieces, exponents: Pieces) -> list[Operand]:
    dtype, lanes = xs[0].dtype, xs[0].lanes
    if f.target.has_avx512 and lanes * dtype.itemsize <= 64:
        return [_scalef(f, x, n) for x, n in zip(xs, exponents, strict=True)]
    limit = 126 if dtype == F32 else 1022

    def in_one_step() -> Pieces:
        return [f.binary("fmul", x, _power_of_two(f, n)) for x, n in zip(xs, exponents, strict=True)]

    def in_three_steps() -> Pieces:
        return [_scale_far(f, x, n, limit) for x, n in zip(xs, exponents, strict=True)]

    far = [f.compare("ugt", f.intrinsic("fabs", n), limit) for n in exponents]
    return f.branch(any_lane(f, far), in_three_steps, in_one_step, rarely=True)


def _scalef(f: Function, x: Operand, n: Operand) -> Operand:
    lanes = max(x.lanes, 16 // x.dtype.itemsize)
    if lanes != x.lanes:
        picks = [lane % x.lanes for lane in range(lanes)]
        return f.shuffle(range(x.lanes), _scalef(f, f.shuffle(picks, x), f.shuffle(picks, n)))
    bits = 8 * lanes * x.dtype.itemsize
    all_lanes, current_rounding = constant(-1, unsigned(max(1, lanes // 8))), constant(4, I32)
    controls = [all_lanes, current_rounding] if bits == 512 else [all_lanes]
    name = f"llvm.x86.avx512.mask.scalef.p{'s' if x.dtype == F32 else 'd'}.{bits}"
    return f.pure(x.dtype, lanes, f.call(name, x.type, x, n, x, *controls), x, n)


def _power_of_two(f: Function, n: Operand) -> Operand:
    """Adding a large number leaves the biased exponent in the low bits."""
    fraction_bits, bias, integer = (23, 127, I32) if n.dtype == F32 else (52, 1023, I64)
    biased = f.cast("bitcast", f.binary("fadd", n, 2.0**fraction_bits + bias), integer)
    return f.cast("bitcast", f.binary("shl", biased, fraction_bits), n.dtype)


def _scale_far(f: Function, x: Operand, n: Operand, limit: int) -> Operand:
    """The largest factor comes last, so a product before it rounds only if the result is zero anyway."""
    rest, steps = n, []
    for _ in range(3):
        step = f.select(f.compare("ogt", rest, limit), like(n, limit), rest)
        steps.append(f.select(f.compare("olt", step, -limit), like(n, -limit), step))
        rest = f.binary("fsub", rest, steps[-1])
    for step in reversed(steps):
        x = f.binary("fmul", x, _power_of_two(f, step))
    return f.select(f.compare("uno", n, n), n, x)
