"""The elementwise primitives: what a CPU or its C library can do to one element.

Their operands have the result's shape and one dtype. `promotion.py` inserts the nodes that make this so.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from passlab.core.composite import as_value
from passlab.core.errors import VerifyError
from passlab.core.graph import emit
from passlab.core.op import OPS, define, require
from passlab.core.ops import meanings
from passlab.core.ops.checks import check_dtype
from passlab.core.ops.promotion import aligned, common_dtype, dtype_of, kind_of, promoted
from passlab.core.types import DType, Type
from passlab.core.value import Value

# The kinds of dtype that an op takes, in NumPy's letters. bfloat16 counts as a float.
BOOL, INTEGER, FLOAT, COMPLEX = "b", "iu", "f", "c"
INEXACT = FLOAT + COMPLEX
NUMBER = INTEGER + INEXACT
ANY = BOOL + NUMBER
KIND_NAMES = {"b": "bool", "i": "signed", "u": "unsigned", "f": "float", "c": "complex"}

_ELEMENTARY: set[str] = set()


def type_rule(arity: int, kinds: str, result: Callable[[Type], Type] | None = None) -> Callable[..., Type]:
    def infer(*operands: Type) -> Type:
        if len(operands) != arity or operands.count(operands[0]) != arity:
            raise VerifyError(
                f"it takes {arity} operands of one shape and dtype" if arity > 1 else "it takes one operand"
            )
        if kind_of(operands[0].dtype) not in kinds:
            raise VerifyError(f"it takes {' or '.join(KIND_NAMES[kind] for kind in kinds)} operands")
        if operands[0].quant and kinds != ANY:  # what takes any dtype only compares, and the stored integers will do
            raise VerifyError("dequantise the operands first")
        return result(operands[0]) if result else operands[0]

    return infer


def _boolean(type: Type) -> Type:
    return type.with_dtype(bool)


def _real(type: Type) -> Type:
    return type.with_dtype(f"f{type.dtype.itemsize // 2}") if type.dtype.kind == "c" else type


def _complex(type: Type) -> Type:
    require(type.dtype.itemsize >= 4, "the parts of a complex number are float32 or float64")
    return type.with_dtype(f"c{type.dtype.itemsize * 2}")


def _primitive(name: str, arity: int, kinds: str, meaning: Any = None, result: Any = None, **traits: Any) -> None:
    traits = {"elementwise": True, "arithmetic": FLOAT in kinds, **traits}
    define(name, type_rule(arity, kinds, result), meaning or getattr(np, name), **traits)


def _ufuncs(names: str, kinds: str, **options: Any) -> None:
    for name in names.split():
        _primitive(name, getattr(np, name).nin, kinds, **options)


def _library(name: str, kinds: str, meaning: Any = None, arity: int = 1, **options: Any) -> None:
    """An elementary function: compiled code is within a few ULPs of its meaning."""
    _ELEMENTARY.add(name)
    _primitive(name, arity, kinds, meaning or meanings.wide(getattr(np, name)), correctly_rounded=False, **options)


_ufuncs("add", NUMBER, commutative=True)
_primitive("multiply", 2, NUMBER, meanings.multiply, commutative=True)
_ufuncs("subtract", NUMBER)
_ufuncs("negative", NUMBER, arithmetic=False)
_ufuncs("absolute", NUMBER, result=_real, arithmetic=False)
_ufuncs("sqrt", INEXACT)
_primitive("divide", 2, INEXACT, meanings.divide)
_ufuncs("rint", INEXACT, rounds=False)
_ufuncs("floor ceil trunc", FLOAT, rounds=False)
_ufuncs("copysign", FLOAT, arithmetic=False)
_ufuncs("fmod", INTEGER + FLOAT, rounds=False)
_ufuncs("floor_divide remainder", INTEGER + FLOAT)
_ufuncs("left_shift right_shift bitwise_count", INTEGER)
_ufuncs("bitwise_and bitwise_or bitwise_xor", BOOL + INTEGER, commutative=True)
_ufuncs("invert", BOOL + INTEGER)
_ufuncs("logical_and logical_or logical_xor", BOOL, commutative=True)
_ufuncs("logical_not", BOOL)
_ufuncs("equal not_equal", ANY, result=_boolean, commutative=True)
_ufuncs("less less_equal greater greater_equal", ANY, result=_boolean)
_ufuncs("conjugate", COMPLEX, rounds=False)
for _ufunc in (np.maximum, np.minimum):
    _doc = "NaN wins. Of two zeros, the second does."
    _primitive(_ufunc.__name__, 2, ANY, meanings.extremum(_ufunc), rounds=False, doc=_doc)
_primitive("truncate_divide", 2, INTEGER, meanings.truncate_divide, doc="Division that rounds towards zero.")
_primitive("fma", 3, FLOAT, meanings.fma, doc="a * b + c, rounded once.")
_primitive("scale2", 2, FLOAT, meanings.scale2, doc="x * 2**n for a whole float n, rounded once.")
_primitive("real", 1, COMPLEX, result=_real, rounds=False)
_primitive("imag", 1, COMPLEX, result=_real, rounds=False)
_primitive("complex", 2, FLOAT, meanings.make_complex, _complex, arithmetic=False)

for _name in ("exp", "exp2", "expm1", "log", "log2", "log10"):
    _library(_name, INEXACT)
_library("log1p", INEXACT, meanings.wide(meanings.log1p))
for _name in ("sin", "cos", "tan", "sinh", "cosh", "tanh"):
    _library(_name, INEXACT)
    _library(f"arc{_name}", INEXACT)
_library("cbrt", FLOAT)
_library("arctan2", FLOAT, arity=2)
_library("hypot", FLOAT, arity=2)
_library("power", NUMBER, meanings.power, arity=2)
_library("erf", FLOAT, meanings.from_math(math.erf))
_library("erfc", FLOAT, meanings.erfc)
_library("sigmoid", FLOAT, meanings.wide(meanings.sigmoid), doc="1 / (1 + exp(-x)).")


def _infer_where(condition: Type, if_true: Type, if_false: Type) -> Type:
    require(if_true == if_false, "the two choices must have one shape and dtype")
    require(condition == _boolean(if_true), "the condition must be bool, and have the shape of the choices")
    return if_true


def _infer_convert(x: Type, *, dtype: DType) -> Type:
    check_dtype(dtype)
    require(not x.quant, "dequantise the operand first")
    return x.with_dtype(dtype)


def _infer_bitcast(x: Type, *, dtype: DType) -> Type:
    check_dtype(dtype)
    result = x.with_dtype(dtype)
    require(result.dtype.itemsize == x.dtype.itemsize, "the two dtypes must have one width")
    require(not {x.dtype.kind, result.dtype.kind} & set(BOOL + COMPLEX), "it takes integers and floats")
    return result


def _infer_patch(value: Type, rare: Type, *operands: Type, function: str) -> Type:
    require(function in _ELEMENTARY or function == "fmod", f"{function!r} is not an elementary function")
    require(kind_of(value.dtype) == FLOAT, "it takes floats")
    return _infer_where(rare, value, OPS[function].result_types(operands, {})[0])


def _patched(value: np.ndarray, rare: np.ndarray, *operands: np.ndarray, function: str) -> Any:
    meaning = OPS[function].meaning
    return np.where(rare, meaning(*operands), value) if meaning and rare.any() else value


define("where", _infer_where, np.where, elementwise=True)
define(
    "convert",
    _infer_convert,
    meanings.converted,
    elementwise=True,
    arithmetic=True,
    doc="The nearest value of another dtype. Integers wrap. A float to an integer truncates and saturates.",
)
define(
    "bitcast",
    _infer_bitcast,
    lambda x, *, dtype: x.view(dtype),
    elementwise=True,
    doc="The same bits, as another dtype of the same width.",
)
define(
    "patch",
    _infer_patch,
    _patched,
    elementwise=True,
    correctly_rounded=False,
    doc="`value`, but where `rare` is set, the C library's function of the operands. That runs on a cold branch.",
)


def where(condition: Any, if_true: Any, if_false: Any) -> Value:
    dtype = common_dtype(if_true, if_false)
    return emit("where", *aligned((condition, if_true, if_false), (np.dtype(bool), dtype, dtype)))


def bitcast(x: Any, dtype: Any) -> Value:
    x = as_value(x)
    return x if x.type == x.type.with_dtype(dtype) else emit("bitcast", x, dtype=np.dtype(dtype))


def fma(a: Any, b: Any, c: Any) -> Value:
    return emit("fma", *promoted(a, b, c))


def scale2(x: Any, n: Any) -> Value:
    return emit("scale2", *promoted(x, n))


def patch(value: Value, rare: Value, *operands: Any, function: str) -> Value:
    dtypes = (value.dtype, rare.dtype, *[value.dtype] * len(operands))
    return emit("patch", *aligned((value, rare, *operands), dtypes), function=function)


def truncate_divide(a: Any, b: Any) -> Value:
    return emit("truncate_divide", *promoted(a, b))


def erf(x: Any) -> Value:
    return emit("erf", as_value(x))


def erfc(x: Any) -> Value:
    return emit("erfc", as_value(x))


def sigmoid(x: Any) -> Value:
    return emit("sigmoid", as_value(x))


def make_complex(real: Any, imag: Any) -> Value:
    return emit("complex", *promoted(real, imag))


def real(x: Value) -> Value:
    return emit("real", x) if x.dtype.kind == "c" else x


def imag(x: Value) -> Value:
    return emit("imag", x) if x.dtype.kind == "c" else aligned((0,), (dtype_of(x),), x.shape)[0]
