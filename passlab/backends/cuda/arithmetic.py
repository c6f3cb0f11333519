"""The elementwise primitives in NVVM's LLVM, with NumPy's results where LLVM's would be undefined."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir

from passlab.core.op import OPS
from passlab.core.types import DType

BOOL, U16, U32, F32, F64 = map(np.dtype, (bool, np.uint16, np.uint32, np.float32, np.float64))
_LIBDEVICE_NAMES = {"power": "pow", **{op: op.replace("arc", "a") for op in OPS if op.startswith("arc")}}
_ELEMENTARY = [
    name for name, op in OPS.items() if op.elementwise and op.arithmetic and not (op.correctly_rounded or op.expansion)
]


def llvm_type(dtype: DType) -> Any:
    if dtype.kind == "f":
        return ir.FloatType() if dtype == F32 else ir.DoubleType()
    return ir.IntType(1 if dtype == BOOL else 8 * dtype.itemsize)


class Scalar(NamedTuple):
    """An LLVM value. Each method adds instructions, and takes Python numbers as constants of its own dtype."""

    builder: Any
    value: Any
    dtype: DType

    def new(self, value: Any, dtype: DType | None = None) -> Scalar:
        return Scalar(self.builder, value, self.dtype if dtype is None else dtype)

    def like(self, other: Any) -> Scalar:
        if isinstance(other, Scalar):
            return other
        return self.new(llvm_type(self.dtype)(float(other) if self.dtype.kind == "f" else other))

    def do(self, instruction: str, other: Any) -> Scalar:
        return self.new(getattr(self.builder, instruction)(self.value, self.like(other).value))

    def cast(self, instruction: str, dtype: DType) -> Scalar:
        return self.new(getattr(self.builder, instruction)(self.value, llvm_type(dtype)), dtype)

    def test(self, relation: str, other: Any) -> Scalar:
        floats = "fcmp_unordered" if relation == "!=" else "fcmp_ordered"
        compare = getattr(self.builder, {"f": floats, "i": "icmp_signed"}.get(self.dtype.kind, "icmp_unsigned"))
        return self.new(compare(relation, self.value, self.like(other).value), BOOL)

    def unless(self, condition: Scalar, other: Any) -> Scalar:
        return self.new(self.builder.select(condition.value, self.like(other).value, self.value))

    def call(self, name: str, *others: Any, dtype: DType | None = None) -> Scalar:
        operands = [self.value, *(self.like(each).value for each in others)]
        kind = ir.FunctionType(llvm_type(self.dtype if dtype is None else dtype), [each.type for each in operands])
        function = self.builder.module.globals.get(name) or ir.Function(self.builder.module, kind, name)
        return self.new(self.builder.call(function, operands), dtype)

    def assembly(self, text: str, constraints: str, dtype: DType) -> Scalar:
        kind = ir.FunctionType(llvm_type(dtype), [self.value.type])
        return self.new(self.builder.asm(kind, text, constraints, [self.value], side_effect=False), dtype)

    @property
    def bits(self) -> Scalar:
        return self.cast("bitcast", np.dtype(f"u{self.dtype.itemsize}"))

    @property
    def width(self) -> int:
        return 8 * self.dtype.itemsize

    @property
    def is_nan(self) -> Scalar:
        return self.test("!=", self)


Translation = Callable[..., Scalar]


def _rounded(name: str, on_integers: str = "") -> Translation:
    """The `_rn` functions become instructions that NVVM and ptxas may not contract."""

    def translate(x: Scalar, *others: Any) -> Scalar:
        if x.dtype.kind != "f":
            return x.do(on_integers, *others)
        return x.call(f"__nv_{'f' if x.dtype == F32 else 'd'}{name}_rn", *others)

    return translate


def _library(op: str) -> Translation:
    return lambda x, *others: x.call(f"__nv_{_LIBDEVICE_NAMES.get(op, op)}{'f' * (x.dtype == F32)}", *others)


_add, _subtract, _multiply, _divide = (
    _rounded("add", "add"),
    _rounded("sub", "sub"),
    _rounded("mul", "mul"),
    _rounded("div"),
)


def _negative(x: Scalar) -> Scalar:
    return (
        x.bits.do("xor", 1 << x.width - 1).cast("bitcast", x.dtype) if x.dtype.kind == "f" else x.like(0).do("sub", x)
    )


def _absolute(x: Scalar) -> Scalar:
    if x.dtype.kind == "f":
        return x.bits.do("and_", (1 << x.width - 1) - 1).cast("bitcast", x.dtype)
    return x.unless(x.test("<", 0), _negative(x))


def _extreme(beats: str) -> Translation:
    """NaN wins, and of two zeros the second does. PTX's own max orders the zeros."""
    return lambda a, b: b.unless(a.test(beats, b).do("or_", a.is_nan), a)


def _quotient(a: Scalar, b: Scalar) -> Scalar:
    """Rounded towards zero, with x / 0 = 0. The divisors for which LLVM promises nothing never reach it."""
    is_zero = b.test("==", 0)
    if a.dtype.kind == "u":
        return a.do("udiv", b.unless(is_zero, 1)).unless(is_zero, 0)
    negates = b.test("==", -1)
    return a.do("sdiv", b.unless(is_zero.do("or_", negates), 1)).unless(negates, _negative(a)).unless(is_zero, 0)


def _fmod(a: Scalar, b: Scalar) -> Scalar:
    if a.dtype.kind == "f":
        return _library("fmod")(a, b)
    return a.do("sub", _quotient(a, b).do("mul", b)).unless(b.test("==", 0), 0)


def _floored(truncated: Translation, lower: Translation) -> Translation:
    def translate(a: Scalar, b: Scalar) -> Scalar:
        rest, result = _fmod(a, b), truncated(a, b)
        return result.unless(rest.test("!=", 0).do("and_", rest.do("xor", b).test("<", 0)), lower(result, b))

    return translate


def _shift(instruction: str) -> Translation:
    def translate(x: Scalar, count: Scalar) -> Scalar:
        is_wide = count.bits.test(">=", x.width)
        if instruction == "lshr" and x.dtype.kind == "i":
            return x.do("ashr", count.unless(is_wide, x.width - 1))
        return x.do(instruction, count.do("and_", x.width - 1)).unless(is_wide, 0)

    return translate


def _invert(x: Scalar) -> Scalar:
    return x.new(x.builder.not_(x.value))


def _bit_count(x: Scalar) -> Scalar:
    wide = convert(_absolute(x).bits, np.dtype(np.uint64))
    return convert(wide.call("__nv_popcll", dtype=U32), x.dtype)


def _scale2(x: Scalar, n: Scalar) -> Scalar:
    """Far from 1 it takes three factors. The largest comes last, so only the last product rounds, or else it is 0."""
    info, builder = np.finfo(x.dtype), x.builder
    limit = -int(info.minexp)

    def scaled(value: Scalar, exponent: Scalar) -> Scalar:
        biased = _add(exponent, 2.0**info.nmant + limit + 1)  # which leaves the whole number in the low bits
        return _multiply(value, biased.bits.do("shl", info.nmant).cast("bitcast", x.dtype))

    near, usual, start = _absolute(n).test("<=", limit), scaled(x, n), builder.block
    with builder.if_then(_invert(near).value, likely=False):
        rest, steps, far = n, [], x
        for _ in range(3):
            steps.append(rest.unless(rest.test(">", limit), limit).unless(rest.test("<", -limit), -limit))
            rest = _subtract(rest, steps[-1])
        for step in reversed(steps):
            far = scaled(far, step)
        far, end = far.unless(n.is_nan, n), builder.block
    result = builder.phi(x.value.type)
    result.add_incoming(usual.value, start)
    result.add_incoming(far.value, end)
    return x.new(result)


def _sigmoid(x: Scalar) -> Scalar:
    small = _library("exp")(_negative(_absolute(x)))
    return _divide(x.like(1).unless(x.test("<", 0), small), _add(small, 1))


def _flush(x: Scalar) -> Scalar:
    zero = x.bits.do("and_", 1 << x.width - 1).cast("bitcast", x.dtype)
    return x.unless(_absolute(x).test("<", np.finfo(x.dtype).smallest_normal), zero)


def convert(x: Scalar, dtype: DType) -> Scalar:
    if dtype == BOOL:
        return x.test("!=", 0)
    is_signed, grows = x.dtype.kind == "i", dtype.itemsize >= x.dtype.itemsize
    if x.dtype.kind != "f":
        to_float = "sitofp" if is_signed else "uitofp"
        return x.cast(
            to_float if dtype.kind == "f" else "trunc" if not grows else "sext" if is_signed else "zext", dtype
        )
    if dtype.kind == "f":
        return x.cast("fpext" if grows else "fptrunc", dtype)
    limits = np.iinfo(dtype)
    too_high, too_low = x.test(">=", limits.max + 1), x.test("<=", limits.min)
    safe = x.unless(too_high.do("or_", too_low).do("or_", x.is_nan), 0)
    return (
        safe.cast("fptosi" if limits.min else "fptoui", dtype).unless(too_high, limits.max).unless(too_low, limits.min)
    )


def _to_bfloat16(x: Scalar) -> Scalar:
    if x.dtype == F64:  # an inexact float32 is made odd, so that the second rounding cannot take it for a tie
        truncated = x.call("__nv_double2float_rz", dtype=F32)
        x = truncated.bits.do("or_", convert(convert(truncated, F64).test("!=", x), U32)).cast("bitcast", F32)
    rounded = x.bits.do("add", 0x7FFF).do("add", x.bits.do("lshr", 16).do("and_", 1))
    return rounded.unless(x.is_nan, x.bits.do("or_", 1 << 22)).do("lshr", 16).cast("trunc", U16)


def _to_float16(x: Scalar) -> Scalar:
    return x.assembly(f"cvt.rn.f16.f{x.width} $0, $1;", "=h,f" if x.dtype == F32 else "=h,d", U16)


def _instruction(name: str) -> Translation:
    return lambda a, b: a.do(name, b)


def _comparison(relation: str) -> Translation:
    return lambda a, b: a.test(relation, b)


_RELATIONS = {"equal": "==", "not_equal": "!=", "less": "<", "less_equal": "<=", "greater": ">", "greater_equal": ">="}
_BITWISE = {"and": "and_", "or": "or_", "xor": "xor"}

# Those with as many operands as the primitive of the same name, and a result of the type that it has.
PRIMITIVES: dict[str, Translation] = {
    **{name: _library(name) for name in _ELEMENTARY},
    **{name: _library(name) for name in ("floor", "ceil", "trunc", "rint", "copysign", "fma")},
    **{name: _comparison(relation) for name, relation in _RELATIONS.items()},
    **{f"{kind}_{op}": _instruction(name) for kind in ("bitwise", "logical") for op, name in _BITWISE.items()},
    "add": _add,
    "subtract": _subtract,
    "multiply": _multiply,
    "divide": _divide,
    "sqrt": _rounded("sqrt"),
    "negative": _negative,
    "absolute": _absolute,
    "maximum": _extreme(">"),
    "minimum": _extreme("<"),
    "truncate_divide": _quotient,
    "fmod": _fmod,
    "floor_divide": _floored(_quotient, lambda quotient, _: quotient.do("sub", 1)),
    "remainder": _floored(_fmod, _add),
    "left_shift": _shift("shl"),
    "right_shift": _shift("lshr"),
    "invert": _invert,
    "logical_not": _invert,
    "bitwise_count": _bit_count,
    "scale2": _scale2,
    "sigmoid": _sigmoid,
    "where": lambda condition, a, b: b.unless(condition, a),
}

# Those of one operand, with the dtype of their result, or None if it is the operand's.
HELPERS: dict[str, tuple[Translation, DType | None]] = {
    "flush": (_flush, None),
    "from_float16": (lambda bits: bits.assembly("cvt.f32.f16 $0, $1;", "=f,h", F32), F32),
    "from_bfloat16": (lambda bits: bits.cast("zext", U32).do("shl", 16).cast("bitcast", F32), F32),
    "to_float16": (_to_float16, U16),
    "to_bfloat16": (_to_bfloat16, U16),
}
