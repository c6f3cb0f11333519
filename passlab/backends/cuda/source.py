"""A grid as numba CUDA source.

Arithmetic is written as calls, such as `add(a, b)`. With Python's operators, numba would widen every integer to 64
bits, and NVVM would fuse a multiply into an add. Indices do use operators, as they are 64-bit integers anyway.
"""

from __future__ import annotations

import itertools
import re
from collections import ChainMap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from passlab.core.errors import UnsupportedError
from passlab.core.index import Division, Index
from passlab.core.ir import Instruction, Region
from passlab.core.op import OPS
from passlab.core.ops.loops import Guards
from passlab.core.ops.threads import VECTOR_BYTES, dynamic_operands, stored_to
from passlab.core.types import DType, Type, is_bfloat16, is_float, is_narrow_float, tensor

HEADER = "from passlab.backends.cuda.intrinsics import *\n\n\n"
STATUS = "status"  # the last parameter of a kernel that checks indices; it sets the flag if one is out of range
_INDENT = "    "


@dataclass(frozen=True)
class Parameter:
    name: str
    type: Type  # as it is stored: a 16-bit float is a uint16
    is_written: bool


@dataclass(frozen=True)
class Source:
    """A kernel's function. Each parameter is a pointer."""

    name: str
    function: str
    parameters: tuple[Parameter, ...]
    blocks: int
    threads: int

    @classmethod
    def of(cls, name: str, lines: Sequence[str], parameters: Sequence[Parameter], blocks: int, threads: int) -> Source:
        name = re.sub(r"^(?=\d)|[^A-Za-z0-9]+", "_", name)[:60] + "_kernel"
        head = [
            f"def {name}({', '.join(each.name for each in parameters)}):",
            f"# {blocks} blocks of {threads} threads; " + ", ".join(f"{each.name}: {each.type}" for each in parameters),
            "block, thread = int64(cuda.blockIdx.x), int64(cuda.threadIdx.x)",
        ]
        return cls(name, f"\n{_INDENT}".join([*head, *lines]) + "\n", tuple(parameters), blocks, threads)

    def __str__(self) -> str:
        return HEADER + self.function


def stored_dtype(dtype: DType) -> DType:
    return np.dtype(np.uint16) if is_narrow_float(dtype) else dtype


def dtype_name(dtype: DType) -> str:
    return "boolean" if dtype.kind == "b" else stored_dtype(dtype).name


def emit_grid(launch: Instruction, grid: Instruction, flush_denormals: bool) -> tuple[Source, list[int]]:
    """The kernel, and for each of its parameters but `status`, the parameter or scratch of the launch that it is."""
    (region,), (program,) = launch.regions, grid.regions
    buffers = [each for each in region.parameters + region.body if set(each.results) & set(program.captures)]
    written, parameters = stored_to(program), {}
    for number, (op, _, (id,), (type,), *_) in enumerate(buffers):
        role = "scratch" if op == "scratch" else "out" if id in written else "in"
        parameters[id] = Parameter(f"{role}{number}", tensor(stored_dtype(type.dtype), type.shape), id in written)
    blocks, threads = grid.attrs["blocks"], grid.attrs["threads"]
    emitter = _Emitter({id: each.name for id, each in parameters.items()}, blocks, threads, flush_denormals)
    emitter.region(program)
    grids = [each for each in region.body if each.op == "grid"]
    name = launch.attrs["name"] + f"_{grids.index(grid) + 1}" * (len(grids) > 1)
    status = [Parameter(STATUS, tensor(np.int32), True)] * ("check" in program.ops)
    return Source.of(name, emitter.lines, [*parameters.values(), *status], blocks, threads), list(parameters)


class _Emitter:
    def __init__(self, names: dict[int, str], blocks: int, threads: int, flush_denormals: bool) -> None:
        self.names, self.flush_denormals = names, flush_denormals
        self.dtypes: dict[int, DType] = {}
        self.ranges, self.variables = {"block": blocks, "thread": threads}, {"block": "block", "thread": "thread"}
        self.lines: list[str] = []
        self.indent = ""
        self.numbers = itertools.count()
        self.common: ChainMap[str, str] = ChainMap()  # the names of index expressions that are in scope
        self.flushed: set[int] = set()

    def line(self, text: str) -> None:
        self.lines.append(self.indent + text)

    @contextmanager
    def block(self, head: str) -> Iterator[None]:
        self.line(head)
        outer, start = (self.indent, self.common), len(self.lines)
        self.indent, self.common = self.indent + _INDENT, self.common.new_child()
        yield
        if len(self.lines) == start:
            self.line("pass")
        self.indent, self.common = outer

    def declare(self, instruction: Instruction, prefix: str = "v") -> list[str]:
        for id, type in zip(instruction.results, instruction.types, strict=True):
            self.names[id], self.dtypes[id] = f"{prefix}{next(self.numbers)}", type.dtype
        return self.named(instruction.results)

    def named(self, ids: Sequence[int]) -> list[str]:
        return [self.names[id] for id in ids]

    def once(self, prefix: str, expression: str) -> str:
        if expression not in self.common:
            self.common[expression] = f"{prefix}{next(self.numbers)}"
            self.line(f"{self.common[expression]} = {expression}")
        return self.common[expression]

    def region(self, region: Region) -> None:
        for instruction in region.body:
            if OPS[instruction.op].elementwise:
                self.define(instruction, self.elementwise(instruction))
            else:
                getattr(self, f"_{instruction.op}")(instruction)

    def define(self, instruction: Instruction, expression: str, prefix: str = "v") -> None:
        self.line(f"{', '.join(self.declare(instruction, prefix))} = {expression}")

    def assign(self, names: list[str], values: list[str]) -> None:
        pairs = [(name, value) for name, value in zip(names, values, strict=True) if name != value]
        if any(value in names for _, value in pairs):  # they trade places, so they must move at once
            pairs = [(", ".join(names), ", ".join(values))]
        for name, value in pairs:
            self.line(f"{name} = {value}")

    def index(self, index: Index, user: Instruction) -> str:
        variables = self.variables | {f"${at}": name for at, name in enumerate(self.named(dynamic_operands(user)))}
        terms: dict[str | Division, int] = {}
        for atom, factor in index.terms.items():
            name = variables[atom] if isinstance(atom, str) else self.division(atom, user)
            terms[name] = terms.get(name, 0) + factor
        if len(terms) > 1:  # a thread's accesses differ mostly in their constants
            terms = {self.once("at", str(Index(terms))): 1}
        return str(Index(terms, index.constant))

    def division(self, atom: Division, user: Instruction) -> str:
        """A GPU divides 64-bit integers slowly."""
        operand, divisor = self.index(atom.operand, user), atom.divisor
        if divisor & divisor - 1 and divisor < 1 << 32 and atom.operand.is_within(1 << 32, self.ranges):
            return self.once("i", f"{'mod32' if atom.is_remainder else 'div32'}({operand}, {divisor})")
        operand = operand if operand.isidentifier() else f"({operand})"
        if divisor & divisor - 1:
            return self.once("i", f"{operand} {'%' if atom.is_remainder else '//'} {divisor}")
        return self.once(
            "i", f"{operand} & {divisor - 1}" if atom.is_remainder else f"{operand} >> {divisor.bit_length() - 1}"
        )

    def guards(self, guards: Guards, user: Instruction) -> list[str]:
        tests = [self.once("ok", f"inside({self.index(index, user)}, {max(size, 0)})") for index, size in guards]
        return [self.once("ok", " & ".join(tests))] if len(tests) > 1 else tests

    def elementwise(self, instruction: Instruction) -> str:
        op, (result,), given = OPS[instruction.op], instruction.types, self.dtypes[instruction.args[0]]
        operands, flushes = self.named(instruction.args), self.flush_denormals and op.arithmetic
        if flushes:
            pairs = zip(operands, instruction.args, strict=True)
            operands = [text if id in self.flushed else _flushed(text, self.dtypes[id]) for text, id in pairs]
            self.flushed.update(instruction.results)
        if op.name == "convert":
            text = _converted(operands[0], given, result.dtype)
        elif op.name == "bitcast":
            text = f"bitcast({operands[0]}, {dtype_name(result.dtype)})"
        elif (
            (is_narrow_float(given) and op.name != "where")
            or instruction.attrs
            or "c" in (given.kind, result.dtype.kind)
        ):
            raise UnsupportedError(f"CUDA has no {op.name} of {given}, from {instruction.location}: legalise it first")
        else:
            text = f"{op.name}({', '.join(operands)})"
        return _flushed(text, result.dtype) if flushes else text

    def _constant(self, instruction: Instruction) -> None:
        scalar = instruction.attrs["value"].array.reshape(())
        if is_narrow_float(scalar.dtype) or not np.isfinite(scalar):
            bits = scalar.view(f"u{scalar.itemsize}")
            text = f"bitcast({bits.dtype}({int(bits):#x}), {dtype_name(scalar.dtype)})  # {scalar}"
        else:
            text = f"{dtype_name(scalar.dtype)}({scalar.item()!r})"
        self.define(instruction, text, "c")

    def _indices(self, instruction: Instruction) -> None:
        self.define(instruction, f"{instruction.types[0].dtype}({self.index(instruction.attrs['at'], instruction)})")

    def _mask(self, instruction: Instruction) -> None:
        (id,), tests = instruction.results, self.guards(instruction.attrs["guards"], instruction)
        self.names[id], self.dtypes[id] = tests[0] if tests else "True", np.dtype(bool)

    def _shared(self, instruction: Instruction) -> None:
        (type,) = instruction.types
        self.define(instruction, f"cuda.shared.array({type.size}, {dtype_name(type.dtype)}, {VECTOR_BYTES})", "shared")

    def access(self, verb: str, instruction: Instruction, *values: str) -> str:
        attrs, buffer = instruction.attrs, self.names[instruction.args[0]]
        operands = [buffer, self.index(attrs["at"], instruction), *values, *self.guards(attrs["guards"], instruction)]
        name = verb + str(attrs["count"]) * (attrs["count"] > 1) + "_if" * bool(attrs["guards"])
        return f"{name}({', '.join(operands)})"

    def _ld(self, instruction: Instruction) -> None:
        self.define(instruction, self.access("load", instruction))

    def _st(self, instruction: Instruction) -> None:
        values = self.named(instruction.args[1 : 1 + instruction.attrs["count"]])
        self.line(self.access("store", instruction, values[0] if len(values) == 1 else f"({', '.join(values)})"))

    def _ld_matrices(self, instruction: Instruction) -> None:
        name = "load_matrices" + "_transposed" * instruction.attrs["transposed"]
        at = self.index(instruction.attrs["at"], instruction)
        self.define(instruction, f"{name}({self.names[instruction.args[0]]}, {at})")

    def _mma(self, instruction: Instruction) -> None:
        self.define(instruction, f"mma_{instruction.attrs['dtype'].name}({', '.join(self.named(instruction.args))})")

    def _barrier(self, instruction: Instruction) -> None:
        self.line("cuda.syncthreads()")

    def _unroll(self, instruction: Instruction) -> None:
        """`_for` writes it, as it must come last."""

    def _shuffle_xor(self, instruction: Instruction) -> None:
        self.define(instruction, f"shuffle_xor({self.names[instruction.args[0]]}, {instruction.attrs['distance']})")

    def _check(self, instruction: Instruction) -> None:
        self.line(f"report({STATUS}, {self.names[instruction.args[0]]})")

    def _for(self, loop: Instruction) -> None:
        (body,), axis = loop.regions, loop.attrs["axis"]
        carried = self.declare(loop, "sum")
        for parameter, name in zip(body.parameters, carried, strict=True):
            self.names[parameter.results[0]], self.dtypes[parameter.results[0]] = name, parameter.types[0].dtype
        self.assign(carried, self.named(loop.args))
        self.ranges[axis], self.variables[axis] = loop.attrs["stop"], f"{axis}_{next(self.numbers)}"
        with self.block(f"for {self.variables[axis]} in range({loop.attrs['stop']}):"):
            self.region(body)
            self.assign(carried, self.named(body.outputs))
            if any(each.op == "unroll" for each in body.body):
                self.line("unroll()")

    def _if(self, branch: Instruction) -> None:
        condition = " & ".join([*self.named(branch.args), *self.guards(branch.attrs["guards"], branch)]) or "True"
        results = self.declare(branch)
        for head, region in zip((f"if {condition}:", "else:"), branch.regions, strict=True):
            if region is branch.regions[0] or region.body or results:
                with self.block(head):
                    self.region(region)
                    self.assign(results, self.named(region.outputs))


def _converted(text: str, given: DType, wanted: DType) -> str:
    if given == wanted:
        return text
    if is_narrow_float(given):
        return _converted(f"from_{given.name}({text})", np.dtype(np.float32), wanted)
    if is_narrow_float(wanted):
        exact = given if is_float(given) else np.dtype(np.float32 if given.itemsize < 4 else np.float64)
        return f"to_{wanted.name}({_converted(text, given, exact)})"
    return f"convert({text}, {dtype_name(wanted)})"


def _flushed(text: str, dtype: DType) -> str:
    if is_bfloat16(dtype):
        return f"to_bfloat16(flush(from_bfloat16({text})))"
    return f"flush({text})" if dtype.kind == "f" and dtype.itemsize > 2 else text
