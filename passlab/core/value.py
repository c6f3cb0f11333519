"""A traced value: one result of a node, which looks like a NumPy array. Operating on it adds nodes to the graph."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar

import numpy as np

from passlab.core.errors import UnsupportedError
from passlab.core.graph import CURRENT
from passlab.core.ir import NO_ATTRS, NOWHERE, Node, Scope
from passlab.core.types import DType, Shape, Type

# What each NumPy call does to traced values. A key is a function, an attribute of `np.ndarray`, or `np.ufunc`,
# whose entry gets the ufunc and its method's name first. `ops/ufuncs.py` and the NumPy front end fill the table.
FUNCTIONS: dict[Any, Callable[..., Any]] = {}


def unsupported(message: str) -> UnsupportedError:
    """An error that names the line being traced."""
    graph = CURRENT.get()
    place = graph.here() if graph else NOWHERE
    return UnsupportedError(message if place == NOWHERE else f"{place}: {message}")


def call_name(function: Any) -> str:
    """`np.linalg.solve`, as a user would write it."""
    owner = getattr(function, "__objclass__", None)
    module = owner.__name__ if owner else getattr(function, "__module__", None) or ""
    public = [part for part in module.split(".") if part and not part.startswith("_")]
    return ".".join([*public, getattr(function, "__name__", type(function).__name__)]).replace("numpy.", "np.")


def no_such_function(name: str) -> UnsupportedError:
    return unsupported(f"{name} cannot be traced. Run it as an opaque node with pl.callback({name}, ...)")


def _unary(ufunc: np.ufunc) -> Callable[[Value], Value]:
    return lambda self: self.operate(ufunc, self)


def _binary(ufunc: np.ufunc) -> Callable[[Value, Any], Value]:
    return lambda self, other: self.operate(ufunc, self, other)


def _reflected(ufunc: np.ufunc) -> Callable[[Value, Any], Value]:
    return lambda self, other: self.operate(ufunc, other, self)


def _method(function: Any) -> Callable[..., Value]:
    return lambda *args, **kwargs: args[0].dispatch(function, args, kwargs)


class Value:
    """It is immutable, so `x += 1` rebinds `x`. The NumPy front end has a subclass that can be written to."""

    __slots__ = ("__weakref__", "graph", "id", "type")
    weak: ClassVar[bool] = False  # it stands for a Python number, and so adapts to the dtype of an array

    def __init__(self, graph: Scope, id: int, type: Type) -> None:
        self.graph, self.id, self.type = graph, id, type

    @property
    def shape(self) -> Shape:
        return self.type.shape

    @property
    def dtype(self) -> DType:
        return self.type.dtype

    @property
    def ndim(self) -> int:
        return len(self.type.shape)

    @property
    def size(self) -> int:
        return math.prod(self.type.shape)

    @property
    def itemsize(self) -> int:
        return self.type.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self.type.nbytes

    @property
    def producer(self) -> Node:
        return Node(self.graph, self.graph.definition(self.id))

    @property
    def constant(self) -> np.ndarray | None:
        """Its elements if they are known, read-only. It sees through `broadcast` and `convert`."""
        from passlab.core.ops.meanings import converted

        conversions = []
        instruction = self.graph.definition(self.id)
        while instruction.op in ("broadcast", "convert"):
            if instruction.op == "convert":
                conversions.append(instruction.types[0].dtype)
            instruction = self.graph.definition(instruction.args[0])
        if instruction.op != "constant":
            return None
        literal = instruction.attrs["value"]
        array = np.asarray(literal.scalar) if literal.is_splat else literal.array
        for dtype in reversed(conversions):
            array = converted(array, dtype=dtype)
        return np.broadcast_to(array, self.shape)

    def __repr__(self) -> str:
        return f"<%{self.id}: {self.type}>"

    def dispatch(self, function: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any] = NO_ATTRS) -> Any:
        """Every operation comes through here."""
        if function not in FUNCTIONS:
            raise no_such_function(call_name(function))
        return FUNCTIONS[function](*args, **kwargs)

    def operate(self, ufunc: np.ufunc, *operands: Any) -> Any:
        """What an operator such as `+` does."""
        return self.dispatch(np.ufunc, (ufunc, "__call__", *operands))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **kwargs: Any) -> Any:
        return self.dispatch(np.ufunc, (ufunc, method, *operands), kwargs)

    def __array_function__(self, function: Any, types: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        return self.dispatch(function, args, kwargs)

    def known(self, need: str) -> np.ndarray:
        """Its elements, for Python code that cannot go on without them. `need` says why, and what to do instead."""
        array = self.constant
        if array is None and hasattr(self.graph, "pin"):
            array = self.graph.pin(self)  # a front end may know it, and trace again when it changes
        if array is None:
            raise unsupported(f"a traced {self.type} has no value until the program runs, but {need}")
        return array

    def __bool__(self) -> bool:
        return bool(self.known("an `if`, `while`, `and` or `or` needs one. Use np.where, pl.cond or pl.while_loop"))

    def __index__(self) -> int:
        if self.dtype.kind not in "iu" or self.ndim:
            raise TypeError(f"a traced {self.type} cannot be interpreted as an integer")
        return int(self.known("a size, a bound or a list index needs one. Pass a Python int, or use pl.fori_loop"))

    def __int__(self) -> int:
        return int(self.known("int() needs one. Use .astype(int)"))

    def __float__(self) -> float:
        return float(self.known("a Python float needs one. Use NumPy's functions on it, or pl.callback"))

    def __complex__(self) -> complex:
        return complex(self.known("complex() needs one. Use .astype(complex)"))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.known("code that is not traced needs its elements. Call that with pl.callback"), dtype)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of unsized object")
        return self.shape[0]

    def __iter__(self) -> Iterator[Value]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, key: Any) -> Value:
        return self.dispatch(operator.getitem, (self, key))

    def __setitem__(self, key: Any, value: Any) -> None:
        raise unsupported("a rule's values cannot be written to. Do that in a function with @pl.jit, and call it")

    def __pow__(self, exponent: Any) -> Value:
        if type(exponent) is int and exponent == 2 and self.dtype.kind != "b":
            return self * self
        return self.operate(np.power, self, exponent)

    def __divmod__(self, other: Any) -> tuple[Value, Value]:
        return self // other, self % other

    def __rdivmod__(self, other: Any) -> tuple[Value, Value]:
        return other // self, other % self

    def __eq__(self, other: object) -> Any:
        return self is other if self._compares_by_identity(other) else self.operate(np.equal, self, other)

    def __ne__(self, other: object) -> Any:
        return self is not other if self._compares_by_identity(other) else self.operate(np.not_equal, self, other)

    def _compares_by_identity(self, other: object) -> bool:
        """`==` is NumPy's, but for code that only reads a module, as in `value in module.outputs`."""
        return other is None or isinstance(other, str) or (CURRENT.get() is None and type(other) is Value)

    __hash__ = object.__hash__

    __neg__, __pos__ = _unary(np.negative), _unary(np.positive)
    __abs__, __invert__ = _unary(np.absolute), _unary(np.invert)
    __lt__, __le__ = _binary(np.less), _binary(np.less_equal)
    __gt__, __ge__ = _binary(np.greater), _binary(np.greater_equal)
    __add__, __radd__ = _binary(np.add), _reflected(np.add)
    __sub__, __rsub__ = _binary(np.subtract), _reflected(np.subtract)
    __mul__, __rmul__ = _binary(np.multiply), _reflected(np.multiply)
    __truediv__, __rtruediv__ = _binary(np.divide), _reflected(np.divide)
    __floordiv__, __rfloordiv__ = _binary(np.floor_divide), _reflected(np.floor_divide)
    __mod__, __rmod__ = _binary(np.remainder), _reflected(np.remainder)
    __matmul__, __rmatmul__ = _binary(np.matmul), _reflected(np.matmul)
    __and__, __rand__ = _binary(np.bitwise_and), _reflected(np.bitwise_and)
    __or__, __ror__ = _binary(np.bitwise_or), _reflected(np.bitwise_or)
    __xor__, __rxor__ = _binary(np.bitwise_xor), _reflected(np.bitwise_xor)
    __lshift__, __rlshift__ = _binary(np.left_shift), _reflected(np.left_shift)
    __rshift__, __rrshift__ = _binary(np.right_shift), _reflected(np.right_shift)
    __rpow__ = _reflected(np.power)

    @property
    def T(self) -> Value:
        return self.transpose()

    @property
    def mT(self) -> Value:
        return self.swapaxes(-1, -2)

    @property
    def real(self) -> Value:
        return self.dispatch(np.real, (self,))

    @property
    def imag(self) -> Value:
        return self.dispatch(np.imag, (self,))

    astype, view, copy = _method(np.ndarray.astype), _method(np.ndarray.view), _method(np.ndarray.copy)
    reshape, transpose = _method(np.ndarray.reshape), _method(np.ndarray.transpose)
    ravel, flatten, squeeze = _method(np.ravel), _method(np.ndarray.flatten), _method(np.squeeze)
    swapaxes, diagonal, repeat, take = _method(np.swapaxes), _method(np.diagonal), _method(np.repeat), _method(np.take)
    sum, prod, max, min = _method(np.sum), _method(np.prod), _method(np.max), _method(np.min)
    mean, var, std, trace = _method(np.mean), _method(np.var), _method(np.std), _method(np.trace)
    any, all, argmax, argmin = _method(np.any), _method(np.all), _method(np.argmax), _method(np.argmin)
    cumsum, cumprod, dot, choose = _method(np.cumsum), _method(np.cumprod), _method(np.dot), _method(np.choose)
    argsort, argpartition, searchsorted = _method(np.argsort), _method(np.argpartition), _method(np.searchsorted)
    clip, round, nonzero = _method(np.ndarray.clip), _method(np.round), _method(np.nonzero)
    conj = conjugate = _method(np.ndarray.conjugate)
