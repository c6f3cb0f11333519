"""A writer of LLVM functions as text.

No optimiser runs between this text and code generation, so the writer does the two things that translation needs:
equal pure instructions are written once, and each goes to the outermost open block that has its operands.
"""

from __future__ import annotations

import itertools
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np

from passlab.core.target import Target
from passlab.core.types import DType, is_narrow_float

BOOL, I32, I64 = np.dtype(bool), np.dtype(np.int32), np.dtype(np.int64)
F32, F64 = np.dtype(np.float32), np.dtype(np.float64)
POINTER = np.dtype(object)
RARELY = ', !prof !{!"branch_weights", i32 1, i32 2000}'


@cache
def llvm_type(dtype: DType, lanes: int = 1) -> str:
    """A 16-bit float is held as its bits, as nothing computes with it."""
    special: dict[DType, str] = {BOOL: "i1", F32: "float", F64: "double", POINTER: "ptr"}
    element = special.get(dtype, f"i{8 * dtype.itemsize}")
    return element if lanes == 1 else f"<{lanes} x {element}>"


@cache
def mangled(dtype: DType, lanes: int = 1) -> str:
    """The type as the names of intrinsics spell it."""
    element = "p0" if dtype == POINTER else f"f{8 * dtype.itemsize}" if dtype in (F32, F64) else llvm_type(dtype)
    return element if lanes == 1 else f"v{lanes}{element}"


@cache
def unsigned(size: int) -> DType:
    return np.dtype(f"u{size}")


class Operand(NamedTuple):
    """An LLVM value: a scalar, or a vector if it has several lanes."""

    text: str
    dtype: DType
    lanes: int = 1
    depth: int = 0  # of the block that defines it
    value: Any = None  # every lane's, if it is such a constant

    @property
    def type(self) -> str:
        return llvm_type(self.dtype, self.lanes)

    def __str__(self) -> str:
        return f"{llvm_type(self.dtype, self.lanes)} {self.text}"


def _literal(value: Any, dtype: DType) -> str:
    if dtype == BOOL:
        return "true" if value else "false"
    if is_narrow_float(dtype):
        return str(np.asarray(value, dtype).view(np.int16))
    if dtype.kind == "f":
        return "0x" + struct.pack(">d", float(dtype.type(value))).hex()
    half = 1 << (8 * dtype.itemsize - 1)
    return str((int(value) + half) % (2 * half) - half)


def constant(value: Any, dtype: DType, lanes: int = 1) -> Operand:
    return (_whole_number if type(value) is int else _constant)(value, dtype, lanes)


def _constant(value: Any, dtype: DType, lanes: int) -> Operand:
    text = _literal(value, dtype)
    return Operand(text if lanes == 1 else f"splat ({llvm_type(dtype)} {text})", dtype, lanes, 0, value)


def like(operand: Operand, value: Any) -> Operand:
    return constant(value, operand.dtype, operand.lanes)


def vector_constant(values: Sequence[Any], dtype: DType) -> Operand:
    return _whole_numbers(tuple(values), dtype) if dtype.kind in "bi" else _vector_constant(values, dtype)


def _vector_constant(values: Sequence[Any], dtype: DType) -> Operand:
    texts = [_literal(value, dtype) for value in values]
    if len(set(texts)) == 1:
        return constant(values[0], dtype, len(values))
    element = llvm_type(dtype)
    return Operand(f"<{', '.join([f'{element} {text}' for text in texts])}>", dtype, len(values))


# Masks and offsets repeat. Floats are not cached, as they may be equal yet differ.
_whole_number, _whole_numbers = lru_cache(maxsize=4096)(_constant), lru_cache(maxsize=1024)(_vector_constant)


@dataclass
class Unit:
    """What a kernel or a task needs beside its own function: helpers, constants and declarations."""

    target: Target
    numbers: Iterator[int] = field(default_factory=itertools.count)
    definitions: dict[str, str] = field(default_factory=dict)
    declarations: set[str] = field(default_factory=set)

    def around(self, function: str) -> tuple[str, frozenset[str]]:
        """All the definitions, and the declarations."""
        return "\n\n".join([function, *self.definitions.values()]), frozenset(self.declarations)


@dataclass(slots=True)
class Block:
    """Lines that run under one condition or in one loop. It may span several of LLVM's basic blocks."""

    label: str  # of the basic block that its next line joins
    floor: int  # instructions move out as far as the block at this depth
    lines: list[str] = field(default_factory=list)
    written: list[str] = field(default_factory=list)  # its pure instructions


class Function:
    def __init__(self, unit: Unit) -> None:
        self.unit, self.target = unit, unit.target
        self.blocks = [Block("entry", 0)]
        self.known: dict[str, Operand] = {}
        self.holding: frozenset[str] = frozenset()  # conditions that a branch has tested on the way here
        self.reads: dict[tuple[str, str], Operand] = {}
        self.values: dict[str, Operand] = {}  # by name, for the tasks that capture them

    def name(self, prefix: str) -> str:
        return f"{prefix}{next(self.unit.numbers)}"

    def fresh(self, dtype: DType, lanes: int = 1, depth: int | None = None) -> Operand:
        name = f"%v{next(self.unit.numbers)}"
        self.values[name] = operand = Operand(name, dtype, lanes, len(self.blocks) - 1 if depth is None else depth)
        return operand

    def line(self, text: str) -> None:
        self.blocks[-1].lines.append(f"  {text}")

    def here(self, dtype: DType, lanes: int, text: str) -> Operand:
        """An instruction that stays where it is written."""
        result = self.fresh(dtype, lanes)
        self.line(f"{result.text} = {text}")
        return result

    def read(self, dtype: DType, lanes: int, text: str) -> Operand:
        """An instruction that reads memory. An equal one serves, if it is in this block and after the last write."""
        key = self.label, text
        if key not in self.reads:
            self.reads[key] = self.here(dtype, lanes, text)
        return self.reads[key]

    def write(self, text: str) -> None:
        self.reads.clear()
        self.line(text)

    def pure(self, dtype: DType, lanes: int, text: str, *operands: Operand) -> Operand:
        """An instruction that neither traps nor touches memory."""
        result = self.known.get(text)
        if result is None:
            depth = max(self.blocks[-1].floor, *[operand.depth for operand in operands], 0)
            self.known[text] = result = self.fresh(dtype, lanes, depth)
            self.blocks[depth].lines.append(f"  {result.text} = {text}")
            self.blocks[depth].written.append(text)
        return result if result.dtype == dtype else result._replace(dtype=dtype)

    def binary(self, opcode: str, a: Operand, b: Operand | float) -> Operand:
        b = b if isinstance(b, Operand) else like(a, b)
        return self.pure(a.dtype, a.lanes, f"{opcode} {a}, {b.text}", a, b)

    def compare(self, predicate: str, a: Operand, b: Operand | float) -> Operand:
        b = b if isinstance(b, Operand) else like(a, b)
        return self.pure(BOOL, a.lanes, f"{'f' if a.dtype.kind == 'f' else 'i'}cmp {predicate} {a}, {b.text}", a, b)

    def select(self, condition: Operand, a: Operand, b: Operand) -> Operand:
        if condition.value is not None:
            return a if condition.value else b
        return self.pure(a.dtype, a.lanes, f"select {condition}, {a}, {b}", condition, a, b)

    def cast(self, opcode: str, a: Operand, dtype: DType) -> Operand:
        if a.type == llvm_type(dtype, a.lanes):
            return a._replace(dtype=dtype, value=None)
        return self.pure(dtype, a.lanes, f"{opcode} {a} to {llvm_type(dtype, a.lanes)}", a)

    def call(self, name: str, returns: str, *operands: Operand) -> str:
        """The text of a call, whose function is declared unless the kernel defines it."""
        if name not in self.unit.definitions:
            self.unit.declarations.add(f"declare {returns} @{name}({', '.join([each.type for each in operands])})")
        return f"call {returns} @{name}({', '.join(map(str, operands))})"

    def intrinsic(self, name: str, first: Operand, *others: Operand) -> Operand:
        """An intrinsic whose result has its first operand's type."""
        text = self.call(f"llvm.{name}.{mangled(first.dtype, first.lanes)}", first.type, first, *others)
        return self.pure(first.dtype, first.lanes, text, first, *others)

    def hidden(self, counter: Operand) -> Operand:
        """A loop's counter, which LLVM no longer sees to be one. It would move a `freeze` of the counter itself."""
        same = self.binary("add", counter, 0)
        return self.pure(same.dtype, 1, f"freeze {same}", same)

    def splat(self, scalar: Operand, lanes: int) -> Operand:
        if scalar.lanes == lanes:
            return scalar
        if scalar.value is not None:
            return constant(scalar.value, scalar.dtype, lanes)
        return self.shuffle([0] * lanes, self.insert(Operand("poison", scalar.dtype, lanes), scalar, 0))

    def insert(self, vector: Operand, scalar: Operand, lane: int) -> Operand:
        return self.pure(vector.dtype, vector.lanes, f"insertelement {vector}, {scalar}, i32 {lane}", vector, scalar)

    def shuffle(self, picks: Sequence[int], a: Operand, b: Operand | None = None) -> Operand:
        """These lanes of `a` followed by `b`. A pick of -1 leaves the lane undefined."""
        if a.lanes == 1 and b is None:
            return self.splat(a, len(picks))
        if len(picks) == 1:
            source = b if b and picks[0] >= a.lanes else a
            return self.pure(a.dtype, 1, f"extractelement {source}, i32 {picks[0] % a.lanes}", source)
        b = b or Operand("poison", a.dtype, a.lanes)
        return self.pure(a.dtype, len(picks), f"shufflevector {a}, {b}, {_shuffle_mask(tuple(picks))}", a, b)

    @property
    def label(self) -> str:
        return self.blocks[-1].label

    def start(self, label: str) -> None:
        """Begin a basic block."""
        self.blocks[-1].lines.append(f"{label}:")
        self.blocks[-1].label = label

    @contextmanager
    def nested(self, label: str, *, loop: bool = False) -> Iterator[Block]:
        """Collect a block's lines, for the caller to place. What a loop does not change moves out of it."""
        block = Block(label, self.blocks[-1].floor if loop else len(self.blocks))
        self.blocks.append(block)
        yield block
        self.blocks.pop()
        for text in block.written:
            del self.known[text]

    def branch(
        self, condition: Operand, *sides: Callable[[], Sequence[Operand]], rarely: bool = False
    ) -> list[Operand]:
        """Run the first side if the condition holds and else the second, and give the results of the one that ran."""
        labels, join = [self.name("then"), self.name("else")], self.name("join")
        self.line(f"br {condition}, label %{labels[0]}, label %{labels[1]}{RARELY if rarely else ''}")
        arrivals = []
        for label, side in zip(labels, sides, strict=True):
            with self.nested(label) as block:
                arrivals.append([(value, self.label) for value in side()])
            self.blocks[-1].lines += [f"{label}:", *block.lines, f"  br label %{join}"]
        self.start(join)
        return [self.here(pair[0][0].dtype, pair[0][0].lanes, _phi(*pair)) for pair in zip(*arrivals, strict=True)]

    def return_unless(self, condition: Operand, *last_lines: str) -> None:
        """The condition is known to hold after this."""
        failed, passed = self.name("failed"), self.name("passed")
        self.line(f"br {self.binary('xor', condition, -1)}, label %{failed}, label %{passed}{RARELY}")
        self.blocks[-1].lines += [f"{failed}:", *(f"  {line}" for line in last_lines), "  ret void"]
        self.start(passed)
        self.holding |= {condition.text}

    def loop(
        self, start: Sequence[Operand], step: Callable[[list[Operand]], tuple[Sequence[Operand], Operand]]
    ) -> list[Operand]:
        """Run `step` on the state at least once. It gives the next state, and whether to go round again."""
        head, done = self.name("loop"), self.name("done")
        with self.nested(head, loop=True) as block:
            state = [self.fresh(value.dtype, value.lanes) for value in start]
            following, again = step(state)
        phis = [
            f"  {value.text} = {_phi((first, self.label), (later, block.label))}"
            for value, first, later in zip(state, start, following, strict=True)
        ]
        self.blocks[-1].lines += [f"  br label %{head}", f"{head}:", *phis, *block.lines]
        self.line(f"br {again}, label %{head}, label %{done}")
        self.start(done)
        return [value._replace(depth=min(value.depth, len(self.blocks) - 1)) for value in following]

    def finish(self, header: str, ending: str = "ret void") -> str:
        return "\n".join([f"define {header} nounwind {{", "entry:", *self.blocks[0].lines, f"  {ending}", "}"])


def _phi(*arrivals: tuple[Operand, str]) -> str:
    return f"phi {arrivals[0][0].type} " + ", ".join([f"[{value.text}, %{label}]" for value, label in arrivals])


@cache
def _shuffle_mask(picks: tuple[int, ...]) -> str:
    lanes = f"<{', '.join(f'i32 {pick}' if pick >= 0 else 'i32 poison' for pick in picks)}>"
    return f"<{len(picks)} x i32> {lanes if any(picks) else 'zeroinitializer'}"
