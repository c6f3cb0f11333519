"""Make a copy of a function's code that shows a hook each thing that it loads or calls.

NumPy's dispatch sees only calls that have a traced argument. It misses `np.zeros(3)`, and `WEIGHTS * 2` on a global.
Patching `numpy` or the user's globals would catch those, but every thread would see it. So the trace runs a private
copy of the bytecode instead, in which `np.zeros(n)` has become

    value[callee[owner[np].zeros](n)]

A hook is applied as a subscript, which is one instruction in each version of Python, as a call is not.
"""

from __future__ import annotations

import dis
import functools
import inspect
import itertools
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from types import CodeType
from typing import Any, NamedTuple

from passlab.core.errors import UnsupportedError

NEWEST_PYTHON = (3, 14)  # a wrong guess at a later one's bytecode would crash the interpreter
NULL_GOES_ON_TOP = sys.version_info >= (3, 13)  # of a callee that is not a method; before, it went underneath
GIVE_A_VALUE = {"CALL", "CALL_KW", "CALL_FUNCTION_EX", "FOR_ITER", "LOAD_DEREF"}
LEAD_INTO_A_CALL = {"KW_NAMES", "PRECALL"}
JUMPS = frozenset(dis.hasjrel)


@dataclass(frozen=True, eq=False)
class Hook:
    function: Callable[[Any], Any]

    def __getitem__(self, value: Any) -> Any:
        return self.function(value)


class Hooks(NamedTuple):
    """Each gives what to use in place of what it gets."""

    value: Hook  # a parameter, a variable from outside, an item, or the result of a call
    owner: Hook  # an object, before one of its attributes is read
    operand: Hook  # what stands left of an operator, or of a subscript
    callee: Hook
    global_name: Hook  # gets the name before it is read, and its result is dropped
    imported: Hook  # gets the module and the name of a `from ... import`, and its result is dropped
    leaving: Hook  # gets None before the function returns, and its result is dropped


@dataclass(slots=True)
class Unit:
    """One instruction, with the empty cache entries that follow it."""

    opcode: int
    arg: int = 0
    caches: int = 0
    target: int | None = None  # of a jump, as an offset in the old code
    line: int | None = None

    @property
    def prefixes(self) -> int:
        """How many `EXTENDED_ARG`s it needs. A jump always gets room, so that no size depends on a distance."""
        return 2 if self.target is not None else max(self.arg.bit_length() - 1, 0) // 8

    @property
    def size(self) -> int:
        return self.prefixes + 1 + self.caches

    def encoded(self) -> bytes:
        prefixes = [(dis.EXTENDED_ARG, self.arg >> 8 * place & 255) for place in range(self.prefixes, 0, -1)]
        return bytes([*itertools.chain(*prefixes), self.opcode, self.arg & 255]) + bytes(2 * self.caches)


def _unit(name: str, arg: int = 0) -> Unit:
    return Unit(dis.opmap[name], arg)


def _decoded(code: CodeType) -> Iterator[tuple[int, dis.Instruction, Unit]]:
    """Each instruction, with the offset at which its prefixes start."""
    instructions, start = list(dis.get_instructions(code)), 0
    for each, end in zip(instructions, [*(later.offset for later in instructions[1:]), len(code.co_code)], strict=True):
        if each.opname != "EXTENDED_ARG":
            target, line = each.argval if each.opcode in JUMPS else None, each.positions and each.positions.lineno
            yield start, each, Unit(each.opcode, each.arg or 0, (end - each.offset) // 2 - 1, target, line or None)
            start = end


@functools.cache
def _subscript() -> Unit:
    return next(unit for _, each, unit in _decoded((lambda a, b: a[b]).__code__) if each.opname.startswith("BINARY"))


class _Rewriter:
    def __init__(self, code: CodeType, hooks: Hooks) -> None:
        self.code, self.hooks = code, hooks
        self.constants = [instrumented(each, hooks) if isinstance(each, CodeType) else each for each in code.co_consts]
        self.places: dict[int, int] = {}

    def load(self, constant: Any) -> Unit:
        if id(constant) not in self.places:
            self.places[id(constant)] = len(self.constants)
            self.constants.append(constant)
        return _unit("LOAD_CONST", self.places[id(constant)])

    def apply(self, hook: Hook, depth: int = 1) -> list[Unit]:
        """Replace the item at this depth of the stack by what the hook makes of it."""
        applied = [self.load(hook), _unit("SWAP", 2), replace(_subscript())]
        return applied if depth == 1 else [_unit("SWAP", depth), *applied, _unit("SWAP", depth)]

    def tell(self, hook: Hook, constant: Any) -> list[Unit]:
        return [self.load(constant), *self.apply(hook), _unit("POP_TOP")]

    def parameters(self) -> Iterator[Unit]:
        for place, name in enumerate(self.code.co_varnames[: self.code.co_argcount + self.code.co_kwonlyargcount]):
            if name not in self.code.co_cellvars:
                yield from (_unit("LOAD_FAST", place), *self.apply(self.hooks.value), _unit("STORE_FAST", place))

    def around(self, each: dis.Instruction, unit: Unit) -> list[Unit]:
        """An instruction with its hooks, but for the callee's."""
        name, arg, hooks = each.opname, unit.arg, self.hooks
        if name in ("BINARY_OP", "BINARY_SUBSCR"):
            return [*self.apply(hooks.operand, 2), unit, *self.apply(hooks.value)]
        if name in GIVE_A_VALUE:
            return [unit, *self.apply(hooks.value)]
        if name == "LOAD_GLOBAL":
            depth = 2 if NULL_GOES_ON_TOP and arg & 1 else 1
            return [*self.tell(hooks.global_name, each.argval), unit, *self.apply(hooks.value, depth)]
        if name == "IMPORT_FROM":
            pair = [_unit("COPY", 1), self.load(each.argval), _unit("BUILD_TUPLE", 2)]
            return [*pair, *self.apply(hooks.imported), _unit("POP_TOP"), unit, *self.apply(hooks.value)]
        if name in ("LOAD_ATTR", "LOAD_METHOD"):
            return [*self.apply(hooks.owner), unit]
        if name == "LOAD_SUPER_ATTR" and arg & 1:  # as a bound method, which the callee's hook can find
            unit.arg -= 1
            return [unit, _unit("PUSH_NULL"), *([] if NULL_GOES_ON_TOP else [_unit("SWAP", 2)])]
        if name in ("UNPACK_SEQUENCE", "UNPACK_EX"):
            count = arg if name == "UNPACK_SEQUENCE" else sum(divmod(arg, 256)) + 1
            return [unit, *itertools.chain(*(self.apply(hooks.value, depth + 1) for depth in range(count)))]
        if name in ("RETURN_VALUE", "RETURN_CONST"):
            return [*self.tell(hooks.leaving, None), unit]
        return [unit, *self.parameters()] if name == "RESUME" and not arg & 3 else [unit]

    def rewritten(self) -> CodeType:
        decoded = list(_decoded(self.code))
        groups = [self.around(each, unit) for _, each, unit in decoded]
        for place, (_, each, unit) in enumerate(decoded):
            if depth := _callee_depth(each.opname, unit.arg):
                while decoded[place - 1][1].opname in LEAD_INTO_A_CALL:
                    place -= 1
                groups[place][:0] = self.apply(self.hooks.callee, depth)
        units: list[Unit] = []
        moved, size = {}, 0  # where each old offset is now, in units of two bytes
        for (start, _, old), group in zip(decoded, groups, strict=True):
            moved[start] = size
            for unit in group:
                unit.line, size = old.line, size + unit.size
            units += group
        moved[len(self.code.co_code)] = size
        for unit, end in zip(units, itertools.accumulate(unit.size for unit in units), strict=True):
            if unit.target is not None:
                unit.arg = abs(moved[unit.target] - end)
        return self.code.replace(
            co_code=b"".join(unit.encoded() for unit in units),
            co_consts=tuple(self.constants),
            co_stacksize=self.code.co_stacksize + 3,
            co_linetable=_line_table(units, self.code.co_firstlineno),
            co_exceptiontable=_exception_table(self.code, moved),
        )


def _callee_depth(name: str, arg: int) -> int | None:
    if name == "CALL_FUNCTION_EX":
        above = 2 if sys.version_info >= (3, 14) else 1 + (arg & 1)
    elif name in ("CALL", "CALL_KW"):
        above = arg + (name == "CALL_KW")
    else:
        return None
    return above + 1 + NULL_GOES_ON_TOP


def _six_bit_groups(number: int) -> list[int]:
    """Lowest first."""
    return [number >> shift & 63 for shift in range(0, max(number.bit_length(), 1), 6)]


def _continued(groups: list[int]) -> list[int]:
    return [*(group | 64 for group in groups[:-1]), groups[-1]]


def _line_table(units: list[Unit], line: int) -> bytes:
    """An entry covers up to 8 code units. Its kind is 13 for a change of line alone, and 15 for no line."""
    table: list[int] = []
    for unit in units:
        for left in range(unit.size, 0, -8):
            table.append(128 | (15 if unit.line is None else 13) << 3 | min(left, 8) - 1)
            if unit.line is not None:
                table += _continued(_six_bit_groups(abs(unit.line - line) << 1 | (unit.line < line)))
                line = unit.line
    return bytes(table)


def _exception_table(code: CodeType, moved: dict[int, int]) -> bytes:
    table: list[int] = []
    for start, end, target, depth, lasti in dis.Bytecode(code).exception_entries:  # type: ignore[attr-defined]
        fields = moved[start], moved[end] - moved[start], moved[target], depth << 1 | lasti
        first, *rest = itertools.chain(*(_continued(_six_bit_groups(field)[::-1]) for field in fields))
        table += [first | 128, *rest]
    return bytes(table)


def is_instrumented(code: CodeType) -> bool:
    return any(isinstance(constant, Hook) for constant in code.co_consts)


def instrumented(code: CodeType, hooks: Hooks) -> CodeType:
    """The code with the hooks in it, and in the functions that it defines."""
    if sys.implementation.name != "cpython" or sys.version_info[:2] > NEWEST_PYTHON:
        raise UnsupportedError("tracing a function needs CPython 3.11 to {}.{}".format(*NEWEST_PYTHON))
    if code.co_flags & (inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR):
        return code
    return _Rewriter(code, hooks).rewritten()
