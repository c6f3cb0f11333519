"""Every name that the generated source uses, for numba. This is the one module that imports numba-cuda.

`load4(x, at)` is one 128-bit load, and `load4_if(x, at, ok)` gives zeros unless `ok`. Stores are alike.
"""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
from llvmlite import ir
from numba import cuda
from numba.cuda import types
from numba.cuda.extending import intrinsic

from passlab.backends.cuda import arithmetic
from passlab.backends.cuda.arithmetic import BOOL, U32, Scalar
from passlab.core.op import OPS
from passlab.core.types import DType, tensor

_SCALARS = ["boolean", "float32", "float64", *(f"{kind}int{bits}" for kind in ("", "u") for bits in (8, 16, 32, 64))]
# Of the primitives that are not NumPy's ufuncs.
_ARITIES = {"erf": 1, "erfc": 1, "sigmoid": 1, "scale2": 2, "truncate_divide": 2, "fma": 3, "where": 3}
_I64, _I32 = np.dtype(np.int64), ir.IntType(32)
_SHARED_SPACE = 3

NAMES: dict[str, Any] = {"cuda": cuda, **{name: getattr(types, name) for name in _SCALARS}}


def numba_type(dtype: DType) -> Any:
    return NAMES["boolean" if dtype == BOOL else dtype.name]


def _dtype(type: Any) -> DType:
    return np.dtype(types.unliteral(type).name)


def _define(name: str, arity: int, typing: Callable[..., tuple[Any, Callable[..., Any]]]) -> None:
    """`typing(*operand_types)` gives the result's type, and a function from the context, builder and operands to it."""

    def declare(_: Any, *operands: Any) -> Any:
        result, generate = typing(*operands)
        return result(*map(types.unliteral, operands)), lambda context, builder, _, values: generate(
            context, builder, *values
        )

    parameters = [inspect.Parameter(f"x{at}", inspect.Parameter.POSITIONAL_OR_KEYWORD) for at in range(arity + 1)]
    declare.__name__, vars(declare)["__signature__"] = name, inspect.Signature(parameters)
    NAMES[name] = intrinsic(declare)


def _define_scalar(name: str, arity: int, result: Callable[..., DType], translate: Callable[..., Scalar]) -> None:
    """An operand that is a dtype, such as the second of `convert(x, float32)`, comes as that dtype."""

    def typing(*operands: Any) -> tuple[Any, Callable[..., Any]]:
        dtypes = [_dtype(getattr(each, "instance_type", each)) for each in operands]

        def generate(context: Any, builder: Any, *values: Any) -> Any:
            given = zip(operands, values, dtypes, strict=True)
            return translate(
                *(
                    dtype if hasattr(type, "instance_type") else Scalar(builder, value, dtype)
                    for type, value, dtype in given
                )
            ).value

        return numba_type(result(*dtypes)), generate

    _define(name, arity, typing)


def _define_primitive(name: str, translate: Callable[..., Scalar]) -> None:
    def result(*dtypes: DType) -> DType:
        return OPS[name].result_types([tensor(each) for each in dtypes], {})[0].dtype

    arity = _ARITIES[name] if name in _ARITIES else getattr(np, name).nin
    _define_scalar(name, arity, result, translate)


def _shuffle_xor(x: Scalar, distance: Scalar) -> Scalar:
    """A shuffle moves 32 bits. numba's own asks for the device, which a machine that only compiles lacks."""

    def moved(word: Scalar) -> Scalar:
        everyone, last_lane = word.like(0xFFFFFFFF), 31
        return everyone.call("llvm.nvvm.shfl.sync.bfly.i32", word, arithmetic.convert(distance, U32), last_lane)

    bits = x if x.dtype == BOOL else x.bits
    result = arithmetic.convert(moved(arithmetic.convert(bits, U32)), bits.dtype)
    if x.width == 64:
        high = moved(arithmetic.convert(bits.do("lshr", 32), U32))
        result = result.do("or_", arithmetic.convert(high, bits.dtype).do("shl", 32))
    return result.cast("bitcast", x.dtype)


def _narrow_division(instruction: str) -> Callable[[Scalar, Scalar], Scalar]:
    return lambda x, n: arithmetic.convert(arithmetic.convert(x, U32).do(instruction, arithmetic.convert(n, U32)), _I64)


def _pointer(context: Any, builder: Any, type: Any, buffer: Any, at: Any, count: int) -> tuple[Any, int]:
    """To `count` elements of a parameter or a shared array, and its alignment.

    Narrow elements move as whole words, since NVVM would take a vector of them apart and put it together again.
    """
    data = context.make_array(type)(context, builder, buffer).data if isinstance(type, types.Array) else buffer
    element, size = context.get_data_type(type.dtype), _dtype(type.dtype).itemsize
    whole = ir.VectorType(_I32, count * size // 4) if size < 4 <= count * size else ir.VectorType(element, count)
    whole = whole if whole.count > 1 else whole.element
    return builder.bitcast(builder.gep(data, [at]), whole.as_pointer()), count * size


def _parts(builder: Any, whole: Any) -> list[Any]:
    if not isinstance(whole.type, ir.VectorType):
        return [whole]
    return [builder.extract_element(whole, _I32(lane)) for lane in range(whole.type.count)]


def _joined(builder: Any, parts: Sequence[Any]) -> Any:
    if len(parts) == 1:
        return parts[0]
    whole = ir.VectorType(parts[0].type, len(parts))(ir.Undefined)
    for lane, value in enumerate(parts):
        whole = builder.insert_element(whole, value, _I32(lane))
    return whole


def _define_load(name: str, count: int, is_guarded: bool) -> None:
    def typing(type: Any, *_: Any) -> tuple[Any, Callable[..., Any]]:
        result = types.UniTuple(type.dtype, count) if count > 1 else type.dtype

        def generate(context: Any, builder: Any, buffer: Any, at: Any, ok: Any = None) -> Any:
            (pointer, alignment), start = _pointer(context, builder, type, buffer, at, count), builder.block
            with builder.if_then(ok) if is_guarded else nullcontext():
                parts, end = _parts(builder, builder.load(pointer, align=alignment)), builder.block
            if is_guarded:
                loaded, parts = parts, [builder.phi(each.type) for each in parts]
                for phi, value in zip(parts, loaded, strict=True):
                    phi.add_incoming(value, end)
                    phi.add_incoming(value.type(None), start)
            if (packed := count // len(parts)) > 1:
                lane = context.get_data_type(type.dtype)
                shifts = range(0, packed * lane.width, lane.width)
                parts = [builder.trunc(builder.lshr(word, _I32(shift)), lane) for word in parts for shift in shifts]
            lanes = [context.data_model_manager[type.dtype].from_data(builder, each) for each in parts]
            return context.make_tuple(builder, result, lanes) if count > 1 else lanes[0]

        return result, generate

    _define(name, 2 + is_guarded, typing)


def _store(context: Any, builder: Any, type: Any, buffer: Any, at: Any, lanes: Sequence[Any], ok: Any) -> Any:
    pointer, alignment = _pointer(context, builder, type, buffer, at, len(lanes))
    parts = [context.data_model_manager[type.dtype].as_data(builder, each) for each in lanes]
    if (size := alignment // len(parts)) < 4 <= alignment:
        shifted = [builder.shl(builder.zext(each, _I32), _I32(8 * size * n % 32)) for n, each in enumerate(parts)]
        parts = [functools.reduce(builder.or_, shifted[n : n + 4 // size]) for n in range(0, len(parts), 4 // size)]
    with nullcontext() if ok is None else builder.if_then(ok):
        builder.store(_joined(builder, parts), pointer, align=alignment)
    return context.get_dummy_value()


def _define_store(name: str, count: int, is_guarded: bool) -> None:
    def typing(type: Any, *_: Any) -> tuple[Any, Callable[..., Any]]:
        def generate(context: Any, builder: Any, buffer: Any, at: Any, value: Any, ok: Any = None) -> Any:
            lanes = [builder.extract_value(value, lane) for lane in range(count)] if count > 1 else [value]
            return _store(context, builder, type, buffer, at, lanes, ok)

        return types.void, generate

    _define(name, 3 + is_guarded, typing)


def _four(builder: Any, element: Any, text: str, constraints: str, operands: Sequence[Any]) -> list[Any]:
    """The results of a PTX instruction that a warp runs together."""
    kind = ir.FunctionType(ir.LiteralStructType([element] * 4), [each.type for each in operands])
    results = builder.asm(kind, text, constraints, operands, side_effect=True)
    return [builder.extract_value(results, each) for each in range(4)]


def _define_load_matrices(name: str, modifier: str) -> None:
    text, result = f"ldmatrix.sync.aligned.m8n8.x4{modifier}.shared.b16 {{$0, $1, $2, $3}}, [$4];", types.uint32

    def typing(type: Any, _: Any) -> tuple[Any, Callable[..., Any]]:
        def generate(context: Any, builder: Any, buffer: Any, at: Any) -> Any:
            pointer, _ = _pointer(context, builder, type, buffer, at, 1)
            address = builder.ptrtoint(builder.addrspacecast(pointer, ir.IntType(16).as_pointer(_SHARED_SPACE)), _I32)
            words = _four(builder, _I32, text, "=r,=r,=r,=r,r,~{memory}", [address])
            return context.make_tuple(builder, types.UniTuple(result, 4), words)

        return types.UniTuple(result, 4), generate

    _define(name, 2, typing)


def _define_mma(name: str, kind: str, depth: int) -> None:
    """With a depth of 8, two instructions do the work of one."""
    result, words = types.UniTuple(types.float32, 4), 3 * depth // 8
    groups = range(4), range(4, 4 + depth // 4), range(4 + depth // 4, 4 + words), range(4 + words, 8 + words)
    registers = ", ".join("{" + ", ".join(f"${number}" for number in each) + "}" for each in groups)
    text = f"mma.sync.aligned.m16n8k{depth}.row.col.f32.{kind}.{kind}.f32 {registers};"
    constraints = ",".join(["=f"] * 4 + ["r"] * words + ["f"] * 4)

    def generate(context: Any, builder: Any, a: Any, b: Any, c: Any, d: Any, e: Any, f: Any, *given: Any) -> Any:
        sums = list(given)
        for factors in [(a, b, c, d, e, f)] if depth == 16 else [(a, b, e), (c, d, f)]:
            sums = _four(builder, ir.FloatType(), text, constraints, [*factors, *sums])
        return context.make_tuple(builder, result, sums)

    _define(name, 10, lambda *_: (result, generate))


def _report(type: Any, _: Any) -> tuple[Any, Callable[..., Any]]:
    def generate(context: Any, builder: Any, status: Any, ok: Any) -> Any:
        return _store(context, builder, type, status, ir.IntType(64)(0), [_I32(1)], builder.not_(ok))

    return types.void, generate


def _unroll(context: Any, builder: Any) -> Any:
    """numba has no such hint. LLVM reads it from the branch that closes the loop, which is the next one."""
    module = builder.module

    def branch(target: Any) -> Any:
        del builder.branch
        hint = ir.values.MDValue(
            module, [module.add_metadata(["llvm.loop.unroll.full"])], name=str(len(module.metadata))
        )
        hint.operands = (hint, *hint.operands)  # a loop's metadata names itself first
        closing = builder.branch(target)
        closing.set_metadata("llvm.loop", hint)
        return closing

    builder.branch = branch
    return context.get_dummy_value()


def _define_all() -> None:
    for name, translate in arithmetic.PRIMITIVES.items():
        _define_primitive(name, translate)
    for name, (translate, dtype) in arithmetic.HELPERS.items():
        _define_scalar(name, 1, lambda given, dtype=dtype: given if dtype is None else dtype, translate)
    _define_scalar("convert", 2, lambda _, dtype: dtype, arithmetic.convert)
    _define_scalar("bitcast", 2, lambda _, dtype: dtype, lambda x, dtype: x.cast("bitcast", dtype))
    _define_scalar("shuffle_xor", 2, lambda dtype, _: dtype, _shuffle_xor)
    _define_scalar("inside", 2, lambda *_: BOOL, lambda at, size: at.bits.test("<", size))
    _define_scalar("div32", 2, lambda *_: _I64, _narrow_division("udiv"))
    _define_scalar("mod32", 2, lambda *_: _I64, _narrow_division("urem"))
    _define("report", 2, _report)
    _define("unroll", 0, lambda: (types.void, _unroll))
    _define_load_matrices("load_matrices", "")
    _define_load_matrices("load_matrices_transposed", ".trans")
    _define_mma("mma_float16", "f16", 16)
    _define_mma("mma_bfloat16", "bf16", 16)
    _define_mma("mma_float16_in_halves", "f16", 8)  # for sm_75
    for count in (1, 2, 4, 8):
        for suffix in ("", "_if"):
            _define_load(f"load{count if count > 1 else ''}{suffix}", count, bool(suffix))
            _define_store(f"store{count if count > 1 else ''}{suffix}", count, bool(suffix))


_define_all()
globals().update(NAMES)
__all__ = list(NAMES)
