"""The table of operators. An operator is a NumPy function whose signature says how a node calls it.

    @operator("Squeeze")
    def squeeze(data: Tensor, axes: Ints | None = None) -> Tensor: ...

A node's inputs fill the parameters in order, and its attributes fill them by name. So `axes` serves
both the opsets where it is an attribute and those where it is an input. The annotation says what
an input arrives as:

- `Tensor`: a traced value, or in an operator that `folds`, perhaps an array;
- `int`, `float`, `Ints`, `Floats`, `Known`: its value, which the importer works out while it traces;
- `Any`: whatever the importer holds, be it a traced value, an array or a sequence.

A keyword `opset`, `outputs` or `scope` gets the opset's version, the number of outputs, or the scope.
`**options` takes any other attributes.
"""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import numpy as np

from passlab.core.errors import UnsupportedError

Tensor: TypeAlias = Any
Ints: TypeAlias = list[int]
Floats: TypeAlias = list[float]
Known: TypeAlias = np.ndarray

MAX_FOLDED_SIZE = 256  # shapes and axes are smaller. The rest is left to fold-constants, where a step shows it.

READERS: dict[str, Callable[[np.ndarray], Any]] = {
    "int": lambda array: int(array.item()),
    "float": lambda array: float(array.item()),
    "Ints": lambda array: array.astype(np.int64).ravel().tolist(),
    "Floats": lambda array: array.astype(np.float64).ravel().tolist(),
    "Known": lambda array: array,
}


@dataclass(frozen=True, slots=True)
class Operator:
    function: Callable[..., Any]
    kinds: Mapping[str, str]  # each parameter's annotation by name, less "| None"
    inputs: tuple[str, ...]  # the parameters that inputs fill
    rest: str | None  # the one that takes any further inputs
    required: frozenset[str]
    folds: bool  # runs at once on small integer arrays, as shape arithmetic needs
    wide: bool  # computes float16 and bfloat16 in float32, and rounds once, to the type of its first input

    def bind(self, inputs: Sequence[Any], attributes: Mapping[str, Any]) -> list[tuple[str, Any]]:
        """The inputs that are present, each with the name of its parameter."""
        if self.rest is None and any(value is not None for value in inputs[len(self.inputs) :]):
            raise TypeError(f"it takes at most {len(self.inputs)} inputs")
        names = itertools.chain(self.inputs, itertools.repeat(self.rest or ""))
        given = [(name, value) for name, value in zip(names, inputs, strict=False) if value is not None]
        if "options" not in self.kinds and (unknown := attributes.keys() - self.kinds.keys()):
            raise UnsupportedError(f"the attribute {min(unknown)!r} is not supported")
        if missing := self.required.difference(attributes, (name for name, _ in given)):
            raise TypeError(f"it lacks {' and '.join(sorted(missing))}")
        return given

    def call(self, given: Sequence[tuple[str, Any]], attributes: Mapping[str, Any]) -> Any:
        named = dict(given)
        if self.rest is None:
            return self.function(**named, **attributes)
        rest = [value for name, value in given if name == self.rest]
        return self.function(*map(named.get, self.inputs), *rest, **attributes)


OPERATORS: dict[str, Operator] = {}

Function = TypeVar("Function", bound=Callable[..., Any])
Choice = TypeVar("Choice")


def operator(*names: str, folds: bool = False, wide: bool = False) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        parameters = inspect.signature(function).parameters.values()
        rest = next((each.name for each in parameters if each.kind is each.VAR_POSITIONAL), None)
        named = [each for each in parameters if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)]
        entry = Operator(
            function,
            kinds={each.name: _kind(each.annotation) for each in parameters},
            inputs=tuple(each.name for each in parameters if each.kind is each.POSITIONAL_OR_KEYWORD),
            rest=rest,
            required=frozenset(each.name for each in named if each.default is each.empty),
            folds=folds,
            wide=wide,
        )
        OPERATORS.update(dict.fromkeys(names, entry))
        return function

    return register


def _kind(annotation: Any) -> str:
    """Annotations are text under `from __future__ import annotations`, and objects elsewhere."""
    if isinstance(annotation, str):
        return annotation.removesuffix(" | None")
    kinds: dict[Any, str] = {int: "int", float: "float", Ints: "Ints", Floats: "Floats", Known: "Known"}
    return next((name for kind, name in kinds.items() if annotation in (kind, kind | None)), "Tensor")


def choose(attribute: str, value: str, choices: Mapping[str, Choice]) -> Choice:
    if value not in choices:
        raise UnsupportedError(f"{attribute} is {value!r}, but must be one of {', '.join(choices)}")
    return choices[value]


def one_of(attribute: str, value: str, *choices: str) -> None:
    choose(attribute, value, dict.fromkeys(choices))


def is_integer(x: Tensor) -> bool:
    return bool(x.dtype.kind in "biu")


def along(vector: Tensor, axis: int, rank: int) -> Tensor:
    """A vector, shaped to broadcast along one axis of an array of this rank."""
    shape = [1] * rank
    shape[axis] = vector.size
    return vector.reshape(shape)


def positions(shape: tuple[int, ...], axis: int) -> np.ndarray:
    """Each element's position along one axis, shaped to broadcast."""
    result: np.ndarray = along(np.arange(shape[axis]), axis, len(shape))
    return result


def part(x: Tensor, axis: int, start: int | None, stop: int | None, step: int | None = None) -> Tensor:
    """`x[start:stop:step]` along one axis."""
    index = [slice(None)] * x.ndim
    index[axis] = slice(start, stop, step)
    return x[tuple(index)]
