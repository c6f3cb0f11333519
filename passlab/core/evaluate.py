"""The reference evaluator: each op's NumPy meaning, in order. It says what a module computes."""

from __future__ import annotations

import contextlib
import os
import reprlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from passlab.core import numerics
from passlab.core.errors import Error, MemoryLimitError, UnsupportedError
from passlab.core.float_mode import standard_floats
from passlab.core.graph import CURRENT
from passlab.core.ir import Instruction, Module, Region, check_is_module
from passlab.core.memory import check_memory
from passlab.core.op import OPS
from passlab.core.types import Type, type_of

FEW_ELEMENTS = 1 << 24  # that fit any machine's memory

Arrays = tuple[np.ndarray, ...]
Observer = Callable[[Instruction, Arrays, Arrays], None]  # gets each node with its operands and its results


class Machine:
    """The state of one evaluation."""

    def __init__(
        self, flush_denormals: bool = False, weights: Mapping[str, np.ndarray] | None = None, seed: int | None = 0
    ) -> None:
        self.flush_denormals = flush_denormals
        self.weights = {name: array.copy() for name, array in (weights or {}).items()}
        self.seed = int.from_bytes(os.urandom(8)) if seed is None else seed
        self.draws = [0]  # how many seeds were drawn; a list, so that nested machines share the count
        self.observer: Observer | None = None
        self.values: dict[int, np.ndarray] = {}
        self.types: dict[int, Type] = {}
        self.axes: dict[str, np.ndarray] = {}  # inside a kernel: each loop variable, at all of its points
        self.active = np.asarray(True)  # and the points at which its statements take effect
        self.threads: Any = None  # inside a grid: the wave of blocks that is running, and its memory

    def nested(self) -> Machine:
        """A machine for a region whose ids are its own, such as a composite's expansion."""
        inner = Machine(self.flush_denormals, seed=self.seed)
        inner.weights, inner.draws = self.weights, self.draws
        return inner

    def operand_types(self, instruction: Instruction) -> tuple[Type, ...]:
        return tuple(self.types[arg] for arg in instruction.args)

    def bind(self, instruction: Instruction, arrays: Sequence[np.ndarray]) -> None:
        for id, type, array in zip(instruction.results, instruction.types, arrays, strict=True):
            self.values[id], self.types[id] = array, type

    def run(self, region: Region, *arrays: np.ndarray) -> Arrays:
        """The region's outputs. They may share memory with its inputs."""
        for parameter, array in zip(region.parameters, arrays, strict=True):
            self.bind(parameter, (array,))
        with np.errstate(all="ignore"):
            for instruction, expired in zip(region.body, region.expiries, strict=True):
                self.execute(instruction)
                for id in expired:
                    del self.values[id]
        return tuple(self.values[output] for output in region.outputs)

    def execute(self, instruction: Instruction) -> Arrays:
        operands = tuple([self.values[arg] for arg in instruction.args])
        results = self.compute(instruction, operands)
        self.bind(instruction, results)
        if self.observer:
            self.observer(instruction, operands, results)
        return results

    def compute(self, instruction: Instruction, operands: Sequence[np.ndarray]) -> Arrays:
        op = OPS[instruction.op]
        if op.meaning is None:
            raise UnsupportedError(f"{op.name} at {instruction.location} has no meaning on the evaluator")
        if op.arithmetic and instruction.types and (size := instruction.types[0].size) > FEW_ELEMENTS:
            # It computes wide, so the operands and the result take 8 bytes for each element.
            check_memory(f"evaluating {op.name} at {instruction.location}", arrays=8 * size * (len(operands) + 1))
        flush = self.flush_denormals and op.arithmetic
        if flush:
            operands = [numerics.flush_denormals(operand) for operand in operands]
        meaning = op.flushed_meaning if self.flush_denormals and op.flushed_meaning else op.meaning
        given = meaning(self, instruction, *operands) if op.uses_machine else meaning(*operands, **instruction.attrs)
        given = () if given is None else given if isinstance(given, tuple | list) else (given,)
        results = [_as_type(each, type) for each, type in zip(given, instruction.types, strict=True)]
        return tuple(map(numerics.flush_denormals, results) if flush else results)

    def combine(self, instruction: Instruction, combiner: str, merge: Callable[..., Arrays], *terms: Any) -> Arrays:
        """Every reduction inside a kernel goes through here, so that a subclass can see its terms."""
        if not self.flush_denormals:
            return merge(*terms)
        return tuple(map(numerics.flush_denormals, merge(*map(numerics.flush_denormals, terms))))


def _as_type(result: Any, type: Type) -> np.ndarray:
    return np.asanyarray(result).astype(type.dtype, copy=False)


def apply(
    op: str,
    operands: Sequence[np.ndarray],
    attrs: Mapping[str, Any],
    flush_denormals: bool = False,
    operand_types: Sequence[Type] | None = None,
    types: tuple[Type, ...] | None = None,
    regions: tuple[Region, ...] = (),
) -> Arrays:
    """The results of one op, whose regions capture nothing."""
    operand_types = operand_types or [type_of(operand) for operand in operands]
    attrs = {**OPS[op].defaults, **attrs}
    types = types or OPS[op].result_types(operand_types, attrs, regions)
    machine = Machine(flush_denormals)
    machine.types = dict(enumerate(operand_types))
    with np.errstate(all="ignore"):
        return machine.compute(Instruction(op, tuple(machine.types), (), types, attrs, regions), operands)


def checked_inputs(module: Module, args: Sequence[Any], kwargs: Mapping[str, Any] | None = None) -> list[np.ndarray]:
    """Contiguous copies of the arguments, in the order of the module's inputs."""
    parameters = module.body.parameters
    names = [module.names.get(each.results[0], f"%{each.results[0]}") for each in parameters]
    given = dict(kwargs or {})
    if len(args) + len(given) != len(names) or not given.keys() <= set(names[len(args) :]):
        got = f"{len(args)} by position" + f" and {', '.join(given)} by name" * bool(given)
        raise Error(
            f"{module.name} takes {len(names)} inputs ({', '.join(names)}) but got {got}. A traced function's inputs "
            "are its arrays and floats, with no nesting: its other arguments are built into the module"
        )
    arrays = []
    for name, parameter, arg in zip(names, parameters, [*args, *map(given.get, names[len(args) :])], strict=True):
        (type,) = parameter.types
        array = np.array(arg, order="C") if isinstance(arg, np.ndarray | np.generic) else _from_python(name, arg, type)
        if array.shape != type.shape or array.dtype != type.dtype:
            raise Error(f"the input {name} must be {type}, but is {array.dtype}{list(array.shape)}")
        arrays.append(array)
    return arrays


def _from_python(name: str, given: Any, type: Type) -> np.ndarray:
    """Python's numbers and lists take the input's dtype, unless that does more than round a float."""
    with contextlib.suppress(OverflowError, TypeError, ValueError):
        array, exact = np.array(given, type.dtype, order="C"), np.asarray(given)
        if exact.dtype.kind not in "OSU" and (numerics.is_inexact(type.dtype) or np.array_equal(array, exact)):
            return array
    raise Error(f"the input {name} must be {type}, but is {reprlib.repr(given)}")


@standard_floats()
def run_module(module: Module, arrays: Sequence[Any], named: Mapping[str, Any] | None = None) -> Arrays:
    """All of a module's outputs, each a fresh array. The mutable weights start afresh too."""
    token = CURRENT.set(None)  # a callback must see plain arrays, even if a rule is running this
    try:
        machine = Machine(module.flush_denormals, module.weights)
        outputs = machine.run(module.body, *checked_inputs(module, arrays, named))
        return tuple(np.array(output, order="C") for output in outputs)
    except MemoryError as error:
        raise MemoryLimitError(f"the evaluator has too little memory for {module.name}: {error}") from None
    finally:
        CURRENT.reset(token)


def evaluate(module: Module, /, *args: Any, **kwargs: Any) -> Any:
    """Run any snapshot on the reference interpreter. Gives one array, or a tuple of them."""
    check_is_module(module, "pl.evaluate")
    outputs = run_module(module, args, kwargs)
    return outputs[0] if len(outputs) == 1 else outputs
