"""Write a program at the buffer level by hand: its memory, and the steps that read and write it."""

from __future__ import annotations

import inspect
import operator
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from passlab import nn
from passlab.core.buffers import IN, INOUT, OUT
from passlab.core.composite import as_value
from passlab.core.errors import Error, VerifyError
from passlab.core.graph import Graph, as_values
from passlab.core.ir import Location, Module, Region
from passlab.core.literal import Literal
from passlab.core.types import Quantization, Type, row_major_strides, tensor
from passlab.core.value import Value
from passlab.core.verify import verify

_PACKAGE = str(Path(__file__).parents[1])


class _CallerGraph(Graph):
    def here(self) -> Location:
        frame = inspect.currentframe()
        while frame and frame.f_code.co_filename.startswith(_PACKAGE):
            frame = frame.f_back
        return Location(frame.f_code.co_filename, frame.f_lineno) if frame else self.location


class BufferBuilder:
    """Builds a buffer-level `Module`, which `pl.compile` and `pl.evaluate` run.

        with pl.BufferBuilder() as b:
            image = b.input(b.type(np.float32, (1, 3, 8, 8)), "image")
            pooled, argmax = b.max_pool(image, 2, strides=2)
            b.result(pooled)
        pl.compile(b.module)

    Each name is made unique with a number. Closing adds each missing dealloc, and then verifies.
    """

    def __init__(self, name: str = "main") -> None:
        self._name = name
        self._graph = _CallerGraph()
        self._repeats: Counter[str] = Counter()
        self._unfreed: dict[int, Value] = {}
        self._results: list[Value] = []
        self._module: Module | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, *details: object) -> None:
        if kind is None:
            self.close()

    def close(self) -> Module:
        """Free every buffer that is still alive, and give the verified module."""
        if self._module is None:
            for buffer in reversed(list(self._unfreed.values())):
                self.dealloc(buffer)
            module = self._graph.module(self._results, level="buffer", name=self._name)
            verify(module)
            self._module = module
        return self._module

    @property
    def module(self) -> Module:
        if self._module is None:
            raise Error("the builder is still open: call close(), or leave its `with` block")
        return self._module

    # Memory

    @staticmethod
    def type(dtype: Any, shape: Sequence[int] = (), *, scale: float | None = None, offset: int = 0) -> Type:
        """The one object for this type. With a `scale`, a stored integer n stands for `scale * (n - offset)`."""
        if scale is None and offset:
            raise Error("a quantised type needs a scale as well as an offset")
        return tensor(dtype, shape, None if scale is None else Quantization(float(scale), operator.index(offset)))

    def input(self, type: Type, name: str = "input") -> Value:
        """A buffer that each call is given. It is read-only."""
        return self._named(self._open().parameter(_checked(type)), name)

    def constant(self, array: Any, name: str = "constant", **quantization: Any) -> Value:
        """A constant weight: a frozen copy of the array. `scale=` and `offset=` make it quantised."""
        frozen = np.array(array, order="C")
        literal = Literal(frozen, self.type(frozen.dtype, frozen.shape, **quantization))
        return self._named(self._add("constant", value=literal)[0], name)

    def weight(self, array: Any, name: str = "weight", **quantization: Any) -> Value:
        """A mutable weight, which starts as a copy of the array and keeps its contents from call to call."""
        start, name = np.array(array, order="C"), self._unique(name)
        (buffer,) = self._add("weight", types=[self.type(start.dtype, start.shape, **quantization)], name=name)
        self._graph.weights[name], self._graph.names[buffer.id] = start, name
        return buffer

    def alloc(self, type: Type, name: str = "activation") -> Value:
        """An activation: a buffer for one call, which holds rubbish until it is written."""
        (buffer,) = self._add("alloc", types=[_checked(type)])
        self._unfreed[buffer.id] = buffer
        return self._named(buffer, name)

    def dealloc(self, buffer: Value) -> None:
        self._add("dealloc", buffer)
        self._unfreed.pop(buffer.id, None)

    def view(self, buffer: Value, type: Type, offsets: Sequence[int] = (), name: str = "view") -> Value:
        """The contiguous bytes that start at `buffer[offsets]`, as this type. Offsets that are left out are 0."""
        self._open().id_of(buffer)
        inside = (0 <= offset < max(size, 1) for offset, size in zip(offsets, buffer.shape, strict=False))
        if len(offsets) > len(buffer.shape) or not all(inside):
            raise VerifyError(
                f"the view at {self._graph.here()} is out of bounds: {buffer.type} has no {list(offsets)}"
            )
        first = sum(
            operator.index(at) * stride for at, stride in zip(offsets, row_major_strides(buffer.shape), strict=False)
        )
        return self._named(
            self._add("view", buffer, types=[_checked(type)], offset=first * buffer.dtype.itemsize)[0], name
        )

    def copy(self, source: Value, target: Value) -> None:
        """Both have one dtype and as many elements. They may overlap."""
        self._add("copy", source, target)

    def result(self, buffer: Value, name: str = "result") -> Value:
        """Return what a buffer now holds, by a copy into a new mutable result, which the caller gets."""
        self._open().id_of(buffer)
        result = self.alloc(buffer.type, name)
        self._results.append(self._unfreed.pop(result.id))
        self.copy(buffer, result)
        return result

    # Steps

    def apply(
        self,
        function: Callable[..., Any],
        *,
        ins: Sequence[Value] = (),
        inouts: Sequence[Value] = (),
        outs: Sequence[Value] = (),
        name: str | None = None,
    ) -> None:
        """A step that runs NumPy code: `function(*ins, *inouts)` gives the new contents of `*inouts, *outs`."""
        modes = (IN,) * len(ins) + (INOUT,) * len(inouts) + (OUT,) * len(outs)
        self._step(name or _name_of(function), self._trace(function, [*ins, *inouts]), [*ins, *inouts, *outs], modes)

    def call(self, function: Callable[..., Any], *ins: Value, name: str | None = None) -> Any:
        """As `apply`, but it works out and allocates the results. Gives one buffer, or a tuple of them."""
        name = name or _name_of(function)
        region = self._trace(function, ins)
        outs = [self.alloc(type, name) for type in region.output_types]
        self._step(name, region, [*ins, *outs], (IN,) * len(ins) + (OUT,) * len(outs))
        return outs[0] if len(outs) == 1 else tuple(outs)

    def max_pool(self, x: Value, kernel: Any, **options: Any) -> tuple[Value, Value]:
        """The maxima and their flattened NCHW positions. Options: `strides`, `pads`, `layout` and `index_dtype`."""
        return tuple(self.call(lambda x: nn.max_pool_with_argmax(x, kernel, **options), x, name="max_pool"))

    def avg_pool(self, x: Value, kernel: Any, **options: Any) -> Value:
        """Options: `strides`, `pads`, `layout` and `count_pads`."""
        return self.call(lambda x: nn.avg_pool(x, kernel, **options), x, name="avg_pool")

    def argmax(self, x: Value, axis: int, **options: Any) -> Value:
        """Options: `keepdims` and `index_dtype`."""
        return self.call(lambda x: nn.argmax(x, axis, **options), x, name="argmax")

    def top_k(self, x: Value, k: int, *, index_dtype: Any = np.int64) -> tuple[Value, Value]:
        """The k largest along the last axis, and their positions."""
        return tuple(self.call(lambda x: nn.top_k(x, k, index_dtype=index_dtype), x, name="top_k"))

    def lrn(self, x: Value, half_window: int = 2, *, beta: float = 0.75, **options: Any) -> tuple[Value, Value]:
        """Local response normalisation, and its scale buffer. Options: `alpha`, `beta`, `k` and the channel `axis`."""

        def normalise(x: Value) -> tuple[Value, Value]:
            return nn.lrn(x, half_window, beta=beta, **options), nn.lrn_scale(x, half_window, **options)

        return tuple(self.call(normalise, x, name="lrn"))

    def cross_entropy(self, probabilities: Value, labels: Value) -> Value:
        """The loss for integer labels, as a float32[1]."""
        return self.call(nn.cross_entropy, probabilities, labels, name="cross_entropy")

    def _open(self) -> Graph:
        if self._module is not None:
            raise Error("the builder is closed")
        return self._graph

    def _add(
        self, op: str, /, *operands: Value, types: Sequence[Type] | None = None, **attrs: Any
    ) -> tuple[Value, ...]:
        return self._open().add(op, operands, attrs, types=types)

    def _trace(self, function: Callable[..., Any], buffers: Sequence[Value]) -> Region:
        with self._open() as graph:
            types = [graph.value(graph.id_of(buffer)).type for buffer in buffers]
            return graph.region(types, lambda *values: [as_value(each) for each in as_values(function(*values))])

    def _step(self, name: str, region: Region, buffers: Sequence[Value], modes: tuple[str, ...]) -> None:
        if region.captures:
            used = self._graph.names.get(region.captures[0], "a buffer")
            raise Error(f"the step {name} at {self._graph.here()} uses {used}, which is not among its operands")
        self._graph.add("apply", buffers, {"name": name, "modes": modes}, (region,))

    def _unique(self, name: str) -> str:
        unique = name
        while unique in self._repeats:
            self._repeats[name] += 1
            unique = f"{name}_{self._repeats[name]}"
        self._repeats[unique] = 0
        return unique

    def _named(self, buffer: Value, name: str) -> Value:
        self._graph.names[buffer.id] = self._unique(name)
        return buffer


def _checked(type: Type) -> Type:
    if not isinstance(type, Type):
        raise Error(f"expected a type, as from BufferBuilder.type(np.float32, (2, 3)), but got {type!r}")
    return type


def _name_of(function: Callable[..., Any]) -> str:
    name: str = getattr(function, "__name__", "")
    return name if name.isidentifier() else "step"
