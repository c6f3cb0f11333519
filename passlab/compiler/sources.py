"""Which front end takes what, and the front end for passlab's own modules."""

from __future__ import annotations

import dataclasses
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from passlab.compiler.options import Options
from passlab.compiler.runner import named_values
from passlab.core.composite import as_value
from passlab.core.errors import Error, UnsupportedError
from passlab.core.graph import current_graph
from passlab.core.ir import Module, Region
from passlab.core.value import Value
from passlab.core.verify import verify
from passlab.frontends.source import Arguments, ModelSource, Source, Traced, read_text
from passlab.frontends.trees import flatten


class ModuleSource(ModelSource):
    """A module takes arrays of just the types that it states."""

    def __init__(self, module: Module) -> None:
        self.module, self.name = module, module.name
        names = [module.names.get(id, f"%{id}") for id in module.body.parameter_ids]
        self._names = names if len(set(names)) == len(names) else [f"%{id}" for id in module.body.parameter_ids]
        self._types = dict(zip(self._names, module.body.parameter_types, strict=True))

    def accept_call(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Arguments:
        positions = self.bind(self._names, args, kwargs)
        given = [*args, *kwargs.values()]
        for name, at in positions.items():
            given[at] = self._accept(name, given[at])
        return tuple(given[: len(args)]), dict(zip(kwargs, given[len(args) :], strict=True))

    def _accept(self, name: str, argument: Any) -> Any:
        """Python's numbers and lists take the input's dtype."""
        dtype = self._types[name].dtype
        if isinstance(argument, np.ndarray | np.generic) or (type(argument) is float and dtype == np.float64):
            return argument
        try:
            array = np.asarray(argument)
            weak = isinstance(argument, int | float | complex | list | tuple)
            return (
                np.asarray(argument, dtype)
                if weak and (array.dtype.kind in "biu" or dtype.kind not in "biu")
                else array
            )
        except (TypeError, ValueError, OverflowError) as error:
            raise Error(f"the input {name!r} of {self.name} must be an array of {dtype}: {error}") from None

    def trace(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Traced:
        positions, given = self.bind(self._names, args, kwargs), [*args, *kwargs.values()]
        for name, type in self._types.items():
            if name not in positions:
                raise Error(f"{self.name} needs the input {name!r}: its inputs are {', '.join(self._names)}")
            array = np.asarray(given[positions[name]])
            if array.shape != type.shape or array.dtype.newbyteorder("=") != type.dtype:
                wanted, got = f"{type.dtype} of shape {type.shape}", f"{array.dtype} of shape {array.shape}"
                raise Error(f"the input {name!r} of {self.name} must be {wanted}, but is {got}")
        return Traced(self.module, tuple(positions[name] for name in self._names))

    def load(self) -> Module:
        return self.module


class CutSource(Source):
    """Another source, with the values of these names for its outputs."""

    def __init__(self, source: Source, outputs: Sequence[str]) -> None:
        self.name, self._source, self._outputs = source.name, source, outputs
        self._latest: tuple[Module, Module] | None = None

    def accept_call(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Arguments:
        return self._source.accept_call(args, kwargs)

    def trace(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Traced:
        traced = self._source.trace(args, kwargs)
        return dataclasses.replace(traced, module=self._cut(traced.module), rebuild=None)

    def load(self) -> Module:
        return self._cut(self._source.load())

    def _cut(self, module: Module) -> Module:
        if self._latest is None or self._latest[0] is not module:
            ids = tuple(named[-1] for named in named_values(module, self._outputs, "outputs"))
            body = module.body
            outer = {id for each in body.parameters + body.body for id in each.results}
            if not outer.issuperset(ids) or module.level == "buffer":
                raise Error(
                    "outputs= can name only values that are outside loops, branches and kernels, and not buffers"
                )
            types = tuple(module.value(id).type for id in ids)
            self._latest = module, module.replace(body=Region(body.parameters, body.body, ids, types))
        return self._latest[1]


def _open_module(module: Module, options: Options) -> Source:
    verify(module)
    return ModuleSource(module)


def _open_plir(path: Path, options: Options) -> Source:
    from passlab.core.text.parser import parse

    text = read_text(path)
    try:
        return ModuleSource(parse(text))
    except Error as error:
        error.args = (f"{path}: {error}",)
        raise


def _open_onnx(model: Any, options: Options) -> Source:
    from passlab.frontends.onnx import OnnxSource

    return OnnxSource(model, shapes=options.shapes, outputs=options.outputs)


def _open_hlo(path: Path, options: Options) -> Source:
    from passlab.frontends.hlo import read

    return ModuleSource(read(path))


def _open_torch(model: Any, options: Options) -> Source:
    from passlab.frontends.torch import TorchSource

    return TorchSource(model)


def _open_function(function: Callable[..., Any], options: Options) -> Source:
    from passlab.frontends.numpy.source import FunctionSource

    return FunctionSource(function)


def _is_instance(library: str, kind: str) -> Callable[[Any], bool]:
    """A test that imports nothing: whoever has such an object has imported its library."""
    return lambda source: isinstance(source, getattr(sys.modules.get(library), kind, ()))


class FrontEnd(NamedTuple):
    open: Callable[[Any, Options], Source]
    suffixes: tuple[str, ...] = ()  # of the files that it reads
    takes: Callable[[Any], bool] = lambda source: False  # the objects that it reads
    cuts: bool = False  # it sees to `outputs=` and `shapes=` itself


FRONT_ENDS = (
    FrontEnd(_open_plir, (".plir",)),
    FrontEnd(_open_onnx, (".onnx",), _is_instance("onnx", "ModelProto"), cuts=True),
    FrontEnd(_open_hlo, (".hlo",)),
    FrontEnd(_open_module, takes=lambda source: isinstance(source, Module)),
    FrontEnd(_open_torch, takes=_is_instance("torch.nn", "Module")),
    FrontEnd(_open_function, takes=callable),
)


def front_end(source: Any) -> FrontEnd:
    if isinstance(source, str | os.PathLike):
        name = os.fsdecode(source)
        found = next((each for each in FRONT_ENDS if name.lower().endswith(each.suffixes)), None)
        if found is None:
            suffixes = ", ".join(suffix for each in FRONT_ENDS for suffix in each.suffixes)
            hint = " For the text of a module, use pl.parse." * ("\n" in name)
            raise UnsupportedError(
                f"cannot tell what {name[:200]!r} holds: its name must end in one of {suffixes}.{hint}"
            )
        return found
    found = next((each for each in FRONT_ENDS if each.takes(source)), None)
    if found is None:
        raise UnsupportedError(f"cannot compile {type(source).__name__}: give a function, a path, a model or a Module")
    return found


def is_function(source: Any) -> bool:
    return front_end(getattr(source, "passlab_given", source)).open is _open_function


def open_source(source: Any, options: Options) -> Source:
    source = getattr(source, "passlab_given", source)  # a compiled function stands for what it was made from
    chosen = front_end(source)
    opened = chosen.open(Path(source) if isinstance(source, str | os.PathLike) else source, options)
    if chosen.cuts:
        return opened
    if options.shapes:
        _check_shapes(opened, options.shapes)
    return CutSource(opened, options.outputs) if options.outputs else opened


def _check_shapes(source: Source, shapes: Mapping[str, Sequence[int]]) -> None:
    """This source leaves no shape open, so `shapes=` can only agree with it."""
    if not isinstance(source, ModuleSource):
        raise Error(f"shapes= is for files: {source.name} takes its shapes from its arguments")
    module = source.module
    stated = {module.names.get(value.id): value.shape for value in module.inputs}
    for name, shape in shapes.items():
        if name not in stated or not np.array_equal(stated[name], shape):
            raise Error(f"shapes= gives {name!r} the shape {shape}, but the inputs of {source.name} are {stated}")


def input_arrays(traced: Traced, leaves: Sequence[Any]) -> list[np.ndarray]:
    """The module's inputs, from the leaves of a call."""
    types = traced.module.body.parameter_types
    return [np.asarray(leaves[at], type.dtype) for at, type in zip(traced.inputs, types, strict=True)]


def takes_device_arrays(source: Any, options: Options) -> bool:
    """A PyTorch module's tensors go through NumPy on every target."""
    targets = options.target, getattr(options.pipeline, "target", options.pipeline), getattr(source, "target", None)
    return "cuda" in targets and front_end(source).open is not _open_torch


def on_host(source: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any], options: Options) -> Arguments:
    if not takes_device_arrays(source, options):
        return args, dict(kwargs)
    from passlab.compiler import device_calls

    return device_calls.on_host(args, kwargs)


def trace_call(
    source: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any], options: Options
) -> tuple[Traced, list[np.ndarray]]:
    """The trace of one call, and the arrays that its module takes."""
    opened = open_source(source, options)
    call = opened.accept_call(*on_host(source, args, kwargs, options))
    traced = opened.trace(*call)
    return traced, input_arrays(traced, flatten(call)[0])


def inline(source: Source, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
    """Add a source's nodes to the trace or the rewrite that is going on."""

    def stand_in(given: Any) -> Any:
        return np.broadcast_to(np.zeros((), given.dtype), given.shape) if isinstance(given, Value) else given

    given = [*args, *kwargs.values()]
    call = source.accept_call(tuple(map(stand_in, args)), {name: stand_in(each) for name, each in kwargs.items()})
    traced, leaves = source.trace(*call), flatten(call)[0]
    module, graph = traced.module, current_graph()
    if (
        len(leaves) != len(given)
        or any(isinstance(given[at], Value) for at in traced.pinned)
        or module.level != "graph"
    ):
        raise UnsupportedError(f"{source.name} cannot be called inside a trace: use pl.callback")
    graph.weights.update(module.weights)
    operands = [given[at] if isinstance(given[at], Value) else as_value(np.asarray(leaves[at])) for at in traced.inputs]
    outputs = graph.inline(module.body, operands)
    return traced.result(outputs)
