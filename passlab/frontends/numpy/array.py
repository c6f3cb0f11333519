"""The stand-ins that a traced function sees in place of arrays, NumPy scalars and Python numbers."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np

from passlab.core.errors import Error
from passlab.core.ir import NO_ATTRS
from passlab.core.ops.promotion import WEAK_TYPES
from passlab.core.types import Shape, row_major_strides, type_of
from passlab.core.value import FUNCTIONS, Value, no_such_function, unsupported

from .functions.table import checked
from .storage import Step, Storage, is_row_major
from .trace import Trace, active

LEAKED = "a traced array was used outside the call that made it: return it from the function"


def current_trace() -> Trace:
    trace = active()
    if trace is None:
        raise Error(LEAKED)
    return trace


def _in_place(ufunc: np.ufunc) -> Callable[[Any, Any], Any]:
    def update(self: Array, other: Any) -> Any:
        if isinstance(self, Scalar):
            return NotImplemented
        return self.dispatch(np.ufunc, (ufunc, "__call__", self, other), {"out": (self,)})

    return update


def _refuse_new_shape() -> None:
    raise unsupported("an assignment to .shape cannot be traced. Write x = x.reshape(...)")


def _method(function: Any) -> Callable[..., Any]:
    return lambda *args, **kwargs: args[0].dispatch(function, args, kwargs)


class Flags(NamedTuple):
    c_contiguous: bool
    f_contiguous: bool
    contiguous: bool
    writeable: bool


class Array(Value):
    """An array that can be written to, or a view of one. As a `Value`, it is what it holds at the moment."""

    __slots__ = ("_cached", "parent", "step", "steps_apart", "storage")
    __hash__ = None  # type: ignore[assignment]
    apply: ClassVar[Callable[..., Any]]  # set by `calls.py`, which needs this class itself

    def __init__(
        self, content: Any, strides: Shape | None = None, parent: Array | None = None, step: Step | None = None
    ) -> None:
        trace = active()
        scope = trace.scopes[-1] if trace else None
        self.type = content.type if isinstance(content, Value) else type_of(content)
        self.storage: Storage = Storage(content, scope) if parent is None else parent.storage
        self.parent, self.step, self.steps_apart = parent, step, strides
        self._cached: tuple[int, object, Any] = (self.storage.version, scope, content)

    @property
    def layout(self) -> Shape:
        """The strides that it would have in NumPy, in elements."""
        return self.steps_apart or row_major_strides(self.shape)

    @property
    def strides(self) -> Shape:
        return tuple(stride * self.itemsize for stride in self.layout)

    @property
    def flags(self) -> Flags:
        is_c, is_f = (is_row_major(self.shape[::way], self.layout[::way]) for way in (1, -1))
        return Flags(is_c, is_f, is_c, not self.storage.refusal)

    @property
    def graph(self) -> Any:  # type: ignore[override]
        return self.traced().graph

    @property
    def id(self) -> int:  # type: ignore[override]
        return self.traced().id

    def _is_current(self) -> bool:
        version, scope, content = self._cached
        if version != self.storage.version:
            return False
        return not isinstance(content, Value) or scope in getattr(active(), "scopes", ())

    def _remember(self, content: Any) -> None:
        self._cached = self.storage.version, current_trace().scopes[-1] if isinstance(content, Value) else None, content

    def content(self) -> Any:
        """What it holds now: a `Value`, or a real array if nothing traced has gone into it."""
        if self.parent is None:
            content = self.storage.content
            if isinstance(content, Value) and self.storage.scope not in current_trace().scopes:
                if content.graph is active():
                    raise unsupported("an array made in a loop or branch was used after it: return it")
                raise Error(LEAKED)
            return content
        stale, array = [], self
        while array.parent is not None and not array._is_current():
            stale.append(array)
            array = array.parent
        for array in reversed(stale):
            assert array.parent is not None and array.step is not None
            array._remember(array.step.get(array.parent.traced() if array.step.is_traced else array.parent.content()))
        return self._cached[2]

    @property
    def is_real(self) -> bool:
        return not isinstance(self.storage.content, Value) and not isinstance(self.content(), Value)

    def traced(self) -> Value:
        content = self.content()
        if isinstance(content, Value):
            return content
        trace, key = current_trace(), (id(self), self.storage.version)
        if key not in trace.constants:
            trace.constants[key] = self, trace.frozen(content)
        return trace.constants[key][1]

    def latest(self, trace: Trace) -> Value | None:
        """The value of this trace that it holds, if that can be had without adding a node."""
        version, _, content = self._cached
        value = self.storage.content if self.parent is None else content if version == self.storage.version else None
        return value if isinstance(value, Value) and value.graph is trace else None

    def check_writable(self) -> list[tuple[Array, Step]]:
        """The steps back to the array that owns the memory, each with the array that it was taken from."""
        if self.storage.refusal:
            raise unsupported(self.storage.refusal)
        if (trace := active()) and self.storage.scope is not trace.scopes[-1]:
            raise unsupported("a loop or branch writes to an array from outside it. Pass it in as state, and return it")
        steps, array = [], self
        while array.parent is not None and array.step is not None:
            steps.append((array.parent, array.step))
            array = array.parent
        if any(step.put is None for _, step in steps):
            raise ValueError("assignment destination is read-only")
        return steps

    def write(self, value: Value) -> None:
        """Replace all of it, by a value of its own type."""
        whole = value
        for parent, step in self.check_writable():
            assert step.put is not None
            whole = step.put(parent.traced(), whole)
        self.storage.content = whole
        self.storage.version += 1
        self._remember(value)

    def dispatch(self, function: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any] = NO_ATTRS) -> Any:
        return Array.apply(function, args, kwargs)

    def known(self, need: str) -> np.ndarray:
        content = self.content()
        return content.known(need) if isinstance(content, Value) else content

    def __setitem__(self, key: Any, value: Any) -> None:
        # `x[key] += y` has changed the view already, and then assigns it to itself.
        if not (type(value) is Array and value.parent is self and value.step and value.step.key is key):
            self.dispatch(operator.setitem, (self, key, value))

    def __pow__(self, exponent: Any) -> Any:
        # NumPy takes these short cuts, and they show: sqrt differs from pow at -0.0 and -inf, and square in its dtype.
        if self.dtype.kind in "fc" and type(exponent) in (int, float) and exponent in (0.5, -1) and not self.weak:
            return self.operate(np.sqrt if exponent == 0.5 else np.reciprocal, self)
        if self.dtype.kind == "b" and type(exponent) is int and exponent == 2 and not isinstance(self, Scalar):
            return self.operate(np.square, self)
        return self.operate(np.power, self, exponent)

    def __contains__(self, item: Any) -> bool:
        return bool((self == item).any())

    def __copy__(self) -> Any:
        return self if isinstance(self, Scalar) else self.copy()

    def __deepcopy__(self, memo: Any) -> Any:
        return self.__copy__()

    def __repr__(self) -> str:
        return repr(self.content()) if self.is_real else f"<traced {self.type}>"

    def __format__(self, spec: str) -> str:
        return format(self.content(), spec) if self.is_real else repr(self)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(f"an array has no attribute {name!r}")
        if not self.is_real:
            raise no_such_function(f"ndarray.{name}")
        return getattr(self.content(), name)

    __iadd__, __isub__, __imul__ = _in_place(np.add), _in_place(np.subtract), _in_place(np.multiply)
    __itruediv__, __ifloordiv__, __imod__ = _in_place(np.divide), _in_place(np.floor_divide), _in_place(np.remainder)
    __ipow__, __imatmul__ = _in_place(np.power), _in_place(np.matmul)
    __iand__, __ior__, __ixor__ = _in_place(np.bitwise_and), _in_place(np.bitwise_or), _in_place(np.bitwise_xor)
    __ilshift__, __irshift__ = _in_place(np.left_shift), _in_place(np.right_shift)
    fill, put = _method(np.ndarray.fill), _method(np.ndarray.put)
    sort, partition = _method(np.ndarray.sort), _method(np.ndarray.partition)
    real = property(_method(np.real), lambda self, value: self.real.__setitem__(..., value))
    imag = property(_method(np.imag), lambda self, value: self.imag.__setitem__(..., value))
    shape = property(lambda self: self.type.shape, lambda self, _: _refuse_new_shape())
    flat = property(lambda self: Flat(self), lambda self, value: Flat(self).__setitem__(slice(None), value))

    def item(self, *index: Any) -> Any:
        if self.is_real:
            return self.content().item(*index)
        return Number(self.reshape(()) if not index else self.flat[index[0]] if len(index) == 1 else self[index])

    def tolist(self) -> Any:
        if self.is_real or (active() and current_trace().is_knowable(self)):
            return self.known("").tolist()
        return [each.tolist() for each in self] if self.ndim else self.item()  # type: ignore[attr-defined]


class Flat:
    """`x.flat`."""

    def __init__(self, array: Array) -> None:
        self.array = array

    def __len__(self) -> int:
        return self.array.size

    def __iter__(self) -> Any:
        return iter(self.array.flatten())

    def __getitem__(self, key: Any) -> Any:
        return self.array.flatten()[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        elements: Any = self.array.flatten()
        elements[key] = value
        self.array[...] = elements.reshape(self.array.shape)


class Scalar(Array):
    """A NumPy scalar. It never changes, so `total += x` makes a new one."""

    __slots__ = ()

    def __setitem__(self, key: Any, value: Any) -> None:
        raise TypeError(f"'numpy.{self.dtype}' object does not support item assignment")

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(self.known("a key of a dict or a set needs one. Index an array with it").item())

    def is_knowable(self) -> bool:
        return bool(active()) and current_trace().is_knowable(self)

    def __format__(self, spec: str) -> str:
        """An integer may be part of a name, as in `weights[f"layer{depths[0]}"]`."""
        return format(int(self), spec) if self.dtype.kind in "iu" and self.is_knowable() else super().__format__(spec)

    def __str__(self) -> str:
        return format(self)

    def __mul__(self, other: Any) -> Any:
        if isinstance(other, list | tuple | str):  # `n * [0]` repeats the list
            return other * operator.index(self)
        return self.operate(np.multiply, self, other)

    __rmul__ = __mul__

    def _whole(self, rounding: np.ufunc) -> Any:
        return as_python(int, self.operate(rounding, self) if self.dtype.kind == "f" else self)

    def __round__(self, digits: int | None = None) -> Any:
        return self._whole(np.rint) if digits is None else self.round(digits)

    def __floor__(self) -> Any:
        return self._whole(np.floor)

    def __ceil__(self) -> Any:
        return self._whole(np.ceil)

    def __trunc__(self) -> Any:
        return self._whole(np.trunc)


class WeakValue(Value):
    __slots__ = ()
    weak = True


def with_weakness(value: Value, weak: bool) -> Value:
    """The same node as a bare value, which adapts to the dtype of an array only if it is `weak`."""
    return (WeakValue if weak else Value)(value.graph, value.id, value.type)


def _power(base: Any, exponent: Any) -> Any:
    """An int to a negative power is a float in Python. Where the sign is not plain to see, it must not be negative."""
    if np.result_type(base, exponent).kind != "i":
        return np.power(base, exponent)
    if exponent < 0 if type(exponent) is int else exponent.producer.op == "negative":
        return np.power(base, exponent * 1.0)
    result = np.power(base, exponent)
    return result if type(exponent) is int else checked(result, (exponent >= 0) | (abs(base) == 1))


class Number(Scalar):
    """A Python float, int or bool. It is computed as a float64 or an int64, and adapts to the arrays that it meets."""

    __slots__ = ()
    weak = True

    def __init__(self, value: Value) -> None:
        value = value.traced() if isinstance(value, Array) else value
        dtype = {"b": bool, "i": int, "u": int, "c": complex}.get(value.dtype.kind, float)
        super().__init__(with_weakness(FUNCTIONS[np.astype](with_weakness(value, False), dtype), True))

    def operate(self, ufunc: np.ufunc, *operands: Any) -> Any:
        if not all(isinstance(each, Number) or type(each) in (bool, *WEAK_TYPES) for each in operands):
            return super().operate(ufunc, *operands)
        values = [each.traced() if isinstance(each, Number) else each for each in operands]
        if not ufunc.__name__.startswith("bitwise"):  # Python counts with its bools
            values = [each + 0 if np.result_type(each) == np.dtype(bool) else each for each in values]
        return Number(_power(*values) if ufunc is np.power else ufunc(*values))

    def number(self) -> Any:
        return self.known("Python code needs one").item()

    def __round__(self, digits: int | None = None) -> Any:
        if self.is_knowable():
            return round(self.number(), digits)
        return super().__round__() if digits is None else Number(self.round(digits))

    def __format__(self, spec: str) -> str:
        return format(self.number(), spec) if self.is_knowable() else repr(self)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.number(), name) if hasattr(math.pi, name) else super().__getattr__(name)


def as_python(kind: type, value: Any) -> Any:
    """`float(x)`, `int(x)` or `bool(x)`. A float stays traced. The others are for Python code, if they can be known."""
    if value.is_real or (kind is not float and current_trace().is_knowable(value)):
        return kind(value.known(""))
    if value.size != 1:
        raise TypeError("only arrays of one element can be converted to Python scalars")
    return Number(value.traced().reshape(()).astype(kind))
