"""Ops whose results do not follow from their operands alone: live arrays, mutable weights, seeds and callbacks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from passlab.core.composite import as_value
from passlab.core.errors import Error, UnsupportedError
from passlab.core.graph import current_graph, emit
from passlab.core.ir import Instruction, Module
from passlab.core.literal import Opaque
from passlab.core.op import define, require
from passlab.core.types import Type, tensor, type_of
from passlab.core.verify import MODULE_CHECKS, node_error

if TYPE_CHECKING:
    from passlab.core.evaluate import Machine
    from passlab.core.value import Value


def _one_type(types: tuple[Type, ...]) -> Type:
    require(len(types) == 1, "it has one result")
    return types[0]


def live_object(opaque: Opaque) -> Any:
    """The Python object, which a module that was read from text no longer has."""
    if opaque.target is None:
        raise UnsupportedError(f"{opaque.label} was a live Python object, which text does not hold: trace it again")
    return opaque.target


def _external_type(*, array: Opaque, types: tuple[Type, ...]) -> Type:
    require(isinstance(array, Opaque), "array must be a live object")
    declared = _one_type(types)
    if isinstance(array.target, np.ndarray):
        require(type_of(array.target) == declared, f"the captured array is {type_of(array.target)}, not {declared}")
    return declared


define(
    "external",
    _external_type,
    lambda *, array: np.array(live_object(array), order="C"),
    declared=True,
    reads_state=True,
    doc="A Python array that is read again at each call.",
)


def external(array: np.ndarray, label: str = "array") -> Value:
    return emit("external", array=Opaque(array, label), types=(type_of(array),))


def _read_weight(machine: Machine, instruction: Instruction) -> np.ndarray:
    return machine.weights[instruction.attrs["name"]].copy()


def _write_weight(machine: Machine, instruction: Instruction, x: np.ndarray) -> None:
    machine.weights[instruction.attrs["name"]][...] = x


define(
    "read_weight",
    lambda *, name, types: _one_type(types),
    _read_weight,
    declared=True,
    uses_machine=True,
    reads_state=True,
    doc="What a mutable weight holds at this point.",
)
define(
    "write_weight",
    lambda x, *, name: (),
    _write_weight,
    uses_machine=True,
    effect=True,
    doc="Changes a mutable weight, for the rest of this call and for later ones.",
)


def read_weight(name: str) -> Value:
    return emit("read_weight", name=name, types=(type_of(current_graph().weights[name]),))


def write_weight(x: Value, name: str) -> None:
    emit("write_weight", as_value(x), name=name)


def _check_weights(module: Module) -> None:
    if module.body.ops.isdisjoint(("read_weight", "write_weight")):
        return
    for node in module.walk():
        if node.op in ("read_weight", "write_weight"):
            name, (value,) = node.attrs["name"], node.results or node.operands
            if name not in module.weights:
                raise node_error(module, node.instruction, f"there is no weight {name!r}")
            if (declared := type_of(module.weights[name])) != value.type._replace(quant=None):
                raise node_error(module, node.instruction, f"the weight {name} is {declared}")


MODULE_CHECKS.append(_check_weights)

# SplitMix64: the n-th number of the stream for a key is `scramble(key + n * GOLDEN_STEP)`.
GOLDEN_STEP = np.uint64(0x9E3779B97F4A7C15)
_SCRAMBLING = ((30, np.uint64(0xBF58476D1CE4E5B9)), (27, np.uint64(0x94D049BB133111EB)))


def scramble(bits: Any) -> Any:
    """Spread each bit of a uint64 array or traced value over all 64."""
    for shift, factor in _SCRAMBLING:
        bits = (bits ^ (bits >> shift)) * factor
    return bits ^ (bits >> 31)


def _seed_type(*, fixed: int | None = None) -> Type:
    require(fixed is None or (type(fixed) is int and 0 <= fixed < 2**64), f"a seed is a uint64, not {fixed!r}")
    return tensor(np.uint64)


def _seed(machine: Machine, instruction: Instruction) -> Any:
    if (fixed := instruction.attrs.get("fixed")) is not None:
        return np.uint64(fixed)
    machine.draws[0] += 1
    return scramble(np.uint64((machine.seed + machine.draws[0] * int(GOLDEN_STEP)) % 2**64))


# It is an effect, so that no pass changes which draw a node gets.
define(
    "seed",
    _seed_type,
    _seed,
    uses_machine=True,
    effect=True,
    doc="64 random bits, new each time that it runs. With `fixed`, that number, which still is never folded.",
)


def seed(fixed: int | None = None) -> Value:
    return emit("seed") if fixed is None else emit("seed", fixed=int(fixed) % 2**64)


def _callback_types(*operands: Type, function: Opaque, types: tuple[Type, ...]) -> tuple[Type, ...]:
    require(isinstance(function, Opaque), "function must be a live object")
    require(function.target is None or callable(function.target), "function cannot be an array")
    return types


def run_callback(function: Opaque, arrays: Sequence[np.ndarray], types: Sequence[Type]) -> tuple[np.ndarray, ...]:
    """Call the function on copies of the arrays, and check that its results have the promised shapes."""
    given = live_object(function)(*[np.array(array, order="C") for array in arrays])
    if not types:
        return ()
    results = tuple(map(np.asarray, given if isinstance(given, tuple | list) else (given,)))
    fitting = (
        result.shape == type.shape and np.can_cast(result.dtype, type.dtype, "same_kind")
        for result, type in zip(results, types, strict=True)
    )
    if len(results) != len(types) or not all(fitting):
        got = ", ".join(f"{result.dtype}{list(result.shape)}" for result in results)
        raise Error(f"the callback {function.label} gave {got}, but was traced as giving {', '.join(map(str, types))}")
    return tuple(result.astype(type.dtype) for result, type in zip(results, types, strict=True))


define(
    "callback",
    _callback_types,
    lambda _, instruction, *arrays: run_callback(instruction.attrs["function"], arrays, instruction.types),
    declared=True,
    uses_machine=True,
    effect=True,
    doc="Runs a Python function on plain arrays.",
)


def callback(function: Callable[..., Any] | Opaque, operands: Sequence[Any], types: Sequence[Type]) -> Any:
    """Gives its results as a tuple."""
    opaque = function if isinstance(function, Opaque) else Opaque(function, getattr(function, "__name__", "function"))
    return current_graph().add("callback", [as_value(each) for each in operands], {"function": opaque}, types=types)
