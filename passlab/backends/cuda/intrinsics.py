"""Every name that the generated source uses, for numba. This is the one module that imports numba-cuda.

`load4(x, at)` is one 128-bit load, and `load4_if(x, at, ok)` gives zeros unless `ok`. Stores are alike.
"""

from __future__ import annotations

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
_I64 = np.dtype(np.int64)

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
    """To `count` elements of a parameter or a shared array, and its alignment."""
    data = context.make_array(type)(context, builder, buffer).data if isinstance(type, types.Array) else buffer
    element = context.get_data_type(type.dtype)
    whole = ir.VectorType(element, count) if count > 1 else element
    return builder.bitcast(builder.gep(data, [at]), whole.as_pointer()), count * _dtype(type.dtype).itemsize


def _define_load(name: str, count: int, is_guarded: bool) -> None:
    def typing(type: Any, *_: Any) -> tuple[Any, Callable[..., Any]]:
        result = types.UniTuple(type.dtype, count) if count > 1 else type.dtype

        def generate(context: Any, builder: Any, buffer: Any, at: Any, ok: Any = None) -> Any:
            (pointer, alignment), start = _pointer(context, builder, type, buffer, at, count), builder.block
            with builder.if_then(ok) if is_guarded else nullcontext():
                whole, end = builder.load(pointer, align=alignment), builder.block
                lanes = (
                    [builder.extract_element(whole, ir.IntType(32)(lane)) for lane in range(count)]
                    if count > 1
                    else [whole]
                )
            if is_guarded:
                loaded, lanes = lanes, [builder.phi(each.type) for each in lanes]
                for phi, value in zip(lanes, loaded, strict=True):
                    phi.add_incoming(value, end)
                    phi.add_incoming(value.type(None), start)
            lanes = [context.data_model_manager[type.dtype].from_data(builder, each) for each in lanes]
            return context.make_tuple(builder, result, lanes) if count > 1 else lanes[0]

        return result, generate

    _define(name, 2 + is_guarded, typing)


def _store(context: Any, builder: Any, type: Any, buffer: Any, at: Any, lanes: Sequence[Any], ok: Any) -> Any:
    pointer, alignment = _pointer(context, builder, type, buffer, at, len(lanes))
    whole, *others = lanes = [context.data_model_manager[type.dtype].as_data(builder, each) for each in lanes]
    if others:
        whole = ir.VectorType(whole.type, len(lanes))(ir.Undefined)
        for lane, value in enumerate(lanes):
            whole = builder.insert_element(whole, value, ir.IntType(32)(lane))
    with nullcontext() if ok is None else builder.if_then(ok):
        builder.store(whole, pointer, align=alignment)
    return context.get_dummy_value()


def _define_store(name: str, count: int, is_guarded: bool) -> None:
    def typing(type: Any, *_: Any) -> tuple[Any, Callable[..., Any]]:
        def generate(context: Any, builder: Any, buffer: Any, at: Any, value: Any, ok: Any = None) -> Any:
            lanes = [builder.extract_value(value, lane) for lane in range(count)] if count > 1 else [value]
            return _store(context, builder, type, buffer, at, lanes, ok)

        return types.void, generate

    _define(name, 3 + is_guarded, typing)


def _report(type: Any, _: Any) -> tuple[Any, Callable[..., Any]]:
    def generate(context: Any, builder: Any, status: Any, ok: Any) -> Any:
        return _store(context, builder, type, status, ir.IntType(64)(0), [ir.IntType(32)(1)], builder.not_(ok))

    return types.void, generate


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
    for count in (1, 2, 4, 8):
        for suffix in ("", "_if"):
            _define_load(f"load{count if count > 1 else ''}{suffix}", count, bool(suffix))
            _define_store(f"store{count if count > 1 else ''}{suffix}", count, bool(suffix))


_define_all()
globals().update(NAMES)
__all__ = list(NAMES)
