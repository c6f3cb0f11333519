"""What the hooks in a traced function's bytecode do. Outside a trace, and so on other threads, they do nothing."""

from __future__ import annotations

import functools
import inspect
import operator
import random
import sys
import weakref
from collections.abc import Callable, Hashable
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from passlab.core.ir import Node
from passlab.core.op import OPS
from passlab.core.value import Value, unsupported
from passlab.frontends.source import MISSING

from . import bytecode
from .adopt import adopt, inside, mapped, stand_in
from .array import Array, Number
from .calls import apply, converted
from .libraries import Owner, module_of, owner_of
from .selection import Selection
from .stand_ins import INDEXED, STAND_INS, kind_in_numpy, replaces, scalar_type, ufunc_method, vectorized
from .trace import Trace, active, in_library

# Nothing can be assigned to an attribute of these.
FIXED_ATTRIBUTES = {str, int, float, tuple, list, dict, set, range, slice, np.ufunc, super}
OPERATORS = "add sub mul truediv floordiv mod pow matmul and or xor lshift rshift getitem"
SET_UP_RANDOMNESS = {"default_rng", "seed", "spawn", "get_state", "set_state", "getstate", "setstate"}

_CODE: dict[int, CodeType] = {}  # by the id of the original, which is equal to a twin from another file


def _hooked_code(code: CodeType) -> CodeType:
    if id(code) not in _CODE:
        _CODE[id(code)] = bytecode.instrumented(code, HOOKS)
        weakref.finalize(code, _CODE.pop, id(code), None)
    return _CODE[id(code)]


def _hooked(trace: Trace, function: FunctionType) -> FunctionType:
    """A copy that shares the function's globals and cells."""
    if function not in trace.functions:
        copy = function
        if not bytecode.is_instrumented(function.__code__):
            code = _hooked_code(function.__code__)
            copy = FunctionType(code, function.__globals__, None, function.__defaults__, function.__closure__)
            copy.__kwdefaults__ = function.__kwdefaults__
            trace.watch.attribute(function, "__code__", function.__code__)  # IPython's autoreload replaces it
            for cell in function.__closure__ or ():
                trace.watch.cell(cell)
            trace.watch.contents((function.__defaults__, tuple((function.__kwdefaults__ or {}).values())))
        trace.functions[function] = copy
    hooked: FunctionType = trace.functions[function]
    return hooked


def callee(function: Any) -> Any:
    """What a traced function calls in place of this."""
    trace = active()
    if trace is None or not callable(function):
        return function
    if id(function) in STAND_INS:
        return STAND_INS[id(function)]
    if isinstance(function, functools.partial):
        trace.watch.contents((function.args, function.keywords), outside=False)
        return functools.partial(callee(function.func), *function.args, **function.keywords)
    if isinstance(function, MethodType) and owner_of(function) is not Owner.NUMERIC:
        trace.watch.contents(function.__self__, outside=False)
        if isinstance(function.__self__, Value | Selection):
            return function
        return _refusing_draws(function) or MethodType(callee(function.__func__), function.__self__)
    owner = owner_of(function)
    if owner is Owner.PASSLAB and hasattr(function, "passlab_source") and hasattr(function, "__wrapped__"):
        return callee(function.__wrapped__)  # a jitted function is inlined
    if owner is Owner.USER:
        return _users(trace, function)
    if owner is Owner.PASSLAB:
        return function if module_of(function).startswith(__package__) else functools.partial(_call_passlab, function)
    return _refusing_draws(function) or (_numeric(function) if owner is Owner.NUMERIC else function)


def _users(trace: Trace, function: Any) -> Any:
    if isinstance(function, FunctionType):
        return _hooked(trace, function)
    if type(function) is type and isinstance(function.__init__, FunctionType):  # type: ignore[misc]
        return functools.partial(_construct, function)
    call = inspect.getattr_static(type(function), "__call__", None)
    return MethodType(callee(call), function) if isinstance(call, FunctionType) else function


def _construct(kind: Any, /, *args: Any, **kwargs: Any) -> Any:
    instance = kind.__new__(kind, *args, **kwargs)
    if isinstance(instance, kind):
        callee(type(instance).__init__)(instance, *args, **kwargs)
    return instance


def _numeric(function: Any) -> Callable[..., Any]:
    bound = getattr(function, "__self__", None)
    if isinstance(function, np.ufunc):
        return functools.partial(ufunc_method, function, "__call__")
    if isinstance(bound, np.ufunc):
        return functools.partial(ufunc_method, bound, function.__name__)
    if isinstance(function, type) and issubclass(function, np.generic):
        return functools.partial(scalar_type, function)
    if isinstance(function, np.vectorize):
        return functools.partial(vectorized, function, callee(function.pyfunc))
    if isinstance(function, np.poly1d):
        return lambda x: apply(np.polyval, (function.coeffs, x), {})
    if isinstance(bound, np.generic):
        return lambda *args, **kwargs: apply(function.__call__, args, kwargs)
    hashable = function if isinstance(function, Hashable) else function.__call__
    return lambda *args, **kwargs: apply(hashable, tuple(map(_as_callee, args)), kwargs)


def _as_callee(argument: Any) -> Any:
    return callee(argument) if isinstance(argument, FunctionType) and owner_of(argument) is Owner.USER else argument


class _Seeded(random.Random):
    """One of Python's generators that the function has seeded itself, and that so draws alike at every call."""


replaces(random.Random)(lambda x=None: random.Random() if x is None else _Seeded(x))


def _refusing_draws(function: Any) -> Callable[..., Any] | None:
    bound, name = getattr(function, "__self__", None), getattr(function, "__name__", "")
    is_random = module_of(function).startswith("numpy.random") or isinstance(bound, random.Random) or name == "rvs"
    if not is_random or isinstance(function, type) or isinstance(bound, _Seeded) or name in SET_UP_RANDOMNESS:
        return None

    def refuse(*args: Any, **kwargs: Any) -> Any:
        raise unsupported(
            f"the random draw {'random' if isinstance(bound, random.Random) else 'np.random'}.{name} would be frozen "
            "into the program. Draw outside and pass the array as an argument, or use pl.nn.random_uniform or "
            "pl.nn.random_normal"
        )

    return refuse


def _call_passlab(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Such as `pl.nn.softmax`. It gets what each array holds now, and may give that very value back."""

    def value(item: Any) -> Any:
        item = adopt(item)
        return item.traced() if isinstance(item, Array) else item

    def setting(item: Any) -> Any:
        return item.number() if isinstance(item, Number) and item.is_knowable() else value(item)

    operands, settings = mapped(value, args), converted(setting, (), kwargs)[1]
    with in_library():
        results = function(*operands, **settings)
    for node in {each.producer for each in inside(results) if type(each) is Value}:
        if not OPS[node.op].stock:
            _watch_expansion(node)
    return mapped(stand_in, results)


def _watch_expansion(node: Node) -> None:
    """A pass expands an op from `pl.op`, where no hook sees what its function reads. So trace that once, aside."""
    trace, expansion = active(), OPS[node.op].expansion
    assert trace and expansion

    def expand(*operands: Value) -> None:
        callee(expansion)(*map(stand_in, operands), **node.attrs)

    for id in trace.region([each.type for each in node.operands], expand).captures:
        if (source := trace.definition(id)).op == "external":
            trace.watch.elements(source.attrs["array"].target)


def read_attribute(owner: Any, name: str) -> Any:
    trace = active()
    if trace is None or type(owner) in FIXED_ATTRIBUTES or isinstance(owner, Value | Selection):
        return adopt(getattr(owner, name))
    if isinstance(owner, ModuleType):
        value = getattr(owner, name)
        if owner_of(owner) is Owner.USER:
            trace.watch.global_name(vars(owner), name)
        return _loaded(value)
    if owner_of(owner) is Owner.NUMERIC:
        return adopt(getattr(owner, name))
    declared = inspect.getattr_static(owner, name, MISSING)
    if isinstance(declared, property) and not isinstance(owner, type) and declared.fget:
        return adopt(callee(declared.fget)(owner))
    fallback = inspect.getattr_static(type(owner), "__getattr__", None)
    if declared is MISSING and isinstance(fallback, FunctionType):
        return adopt(callee(fallback)(owner, name))
    value = getattr(owner, name, MISSING)
    if isinstance(value, MethodType) and value is not declared:  # made anew at each read
        trace.watch.attribute(type(owner), name, value.__func__)
    else:
        trace.watch.attribute(owner, name, value)
    return adopt(getattr(owner, name) if value is MISSING else value)


class _Reader:
    """Stands in for an object for the one instruction that reads its attribute."""

    __slots__ = ("owner",)

    def __init__(self, owner: Any) -> None:
        self.owner = owner

    def __getattribute__(self, name: str) -> Any:
        return read_attribute(object.__getattribute__(self, "owner"), name)


class _Operand:
    """Stands in for an object of the user's own class for the one instruction that applies an operator to it."""

    def __init__(self, operand: Any) -> None:
        self.operand = operand

    def apply(self, names: tuple[str, ...], other: Any) -> Any:
        for name in names:
            method = getattr(type(self.operand), name, None)
            if method is not None and (result := callee(method)(self.operand, other)) is not NotImplemented:
                return result
        return getattr(operator, names[0])(self.operand, other)


for _name in OPERATORS.split():
    for _names in ((f"__{_name}__",), (f"__i{_name}__", f"__{_name}__")):
        setattr(_Operand, _names[0], functools.partialmethod(_Operand.apply, _names))


def _operand(operand: Any) -> Any:
    is_users = not isinstance(operand, Value | type) and owner_of(type(operand)) is Owner.USER
    return _Operand(operand) if is_users and active() else operand


def _loaded(value: Any) -> Any:
    return INDEXED[id(value)] if id(value) in INDEXED and active() else adopt(value)


def _owner(owner: Any) -> Any:
    return owner if isinstance(owner, Value) or active() is None else _Reader(adopt(owner))


def _global_name(name: str) -> None:
    frame = sys._getframe(2)
    if (trace := active()) and (name in frame.f_globals or name not in frame.f_builtins):
        trace.watch.global_name(frame.f_globals, name)


def _imported(place: tuple[Any, str]) -> None:
    module, name = place
    if (trace := active()) and isinstance(module, ModuleType) and owner_of(module) is Owner.USER:
        trace.watch.global_name(vars(module), name)


def _leaving(_: None) -> None:
    """Name values after the variables that hold them, for the printer and for `keep=`."""
    if trace := active():
        for name, item in sys._getframe(2).f_locals.items():
            if isinstance(item, Array) and name.isidentifier() and (value := item.latest(trace)) is not None:
                trace.variables.pop(name, None)
                trace.variables[name] = value.id


HOOKS = bytecode.Hooks(*map(bytecode.Hook, (_loaded, _owner, _operand, callee, _global_name, _imported, _leaving)))


@replaces(getattr)
def _getattr(owner: Any, name: str, *default: Any) -> Any:
    try:
        return read_attribute(owner, name)
    except AttributeError:
        if not default:
            raise
        return default[0]


@replaces(vars)
def _vars(*owner: Any) -> Any:
    return read_attribute(owner[0], "__dict__") if owner else sys._getframe(1).f_locals


@replaces(hasattr)
def _hasattr(owner: Any, name: str) -> bool:
    if isinstance(owner, Array):
        return hasattr(kind_in_numpy(owner), name)
    return _getattr(owner, name, MISSING) is not MISSING


replaces(map)(
    lambda function, *columns, **options: map(callee(function), *[map(adopt, each) for each in columns], **options)
)
replaces(functools.reduce)(
    lambda function, items, *start: functools.reduce(callee(function), map(adopt, items), *start)
)
replaces(np.fromfunction)(
    lambda function, shape, *, dtype=float, **kw: callee(function)(*apply(np.indices, (shape, dtype), {}), **kw)
)
