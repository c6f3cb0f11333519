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
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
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


class Unit(NamedTuple):
    """One instruction, with the empty cache entries that follow it."""

    opcode: int
    arg: int = 0
    caches: int = 0
    target: int | None = None  # of a jump, as an offset in the old code


@functools.lru_cache(maxsize=4096)
def _encoded(unit: Unit) -> bytes:
    """A jump always gets two `EXTENDED_ARG`s, so that no size depends on a distance."""
    count = 2 if unit.target is not None else max(unit.arg.bit_length() - 1, 0) // 8
    prefixes = [(dis.EXTENDED_ARG, unit.arg >> 8 * place & 255) for place in range(count, 0, -1)]
    return bytes([*itertools.chain(*prefixes), unit.opcode, unit.arg & 255]) + bytes(2 * unit.caches)


@functools.lru_cache(maxsize=4096)
def _unit(name: str, arg: int = 0) -> Unit:
    return Unit(dis.opmap[name], arg)


def _decoded(code: CodeType) -> Iterator[tuple[int, dis.Instruction, Unit]]:
    """Each instruction, with the offset at which its prefixes start."""
    instructions, start = list(dis.get_instructions(code)), 0
    for each, end in zip(instructions, [*(later.offset for later in instructions[1:]), len(code.co_code)], strict=True):
        if each.opname != "EXTENDED_ARG":
            target = each.argval if each.opcode in JUMPS else None
            yield start, each, Unit(each.opcode, each.arg or 0, (end - each.offset) // 2 - 1, target)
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
        applied = [self.load(hook), _unit("SWAP", 2), _subscript()]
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
            return [unit._replace(arg=arg - 1), _unit("PUSH_NULL"), *([] if NULL_GOES_ON_TOP else [_unit("SWAP", 2)])]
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
        sizes = [sum(map(len, map(_encoded, group))) // 2 for group in groups]  # in units of two bytes
        starts = [*(start for start, _, _ in decoded), len(self.code.co_code)]
        moved = dict(zip(starts, itertools.accumulate(sizes, initial=0), strict=True))  # where each old offset is now
        code = bytearray()
        for unit in itertools.chain(*groups):
            if unit.target is not None:
                unit = unit._replace(arg=abs(moved[unit.target] - (len(code) + len(_encoded(unit))) // 2))
            code += _encoded(unit)
        lines = [(each.positions and each.positions.lineno) or None for _, each, _ in decoded]
        return self.code.replace(
            co_code=bytes(code),
            co_consts=tuple(self.constants),
            co_stacksize=self.code.co_stacksize + 3,
            co_linetable=_line_table(zip(lines, sizes, strict=True), self.code.co_firstlineno),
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


def _line_table(runs: Iterable[tuple[int | None, int]], last: int) -> bytes:
    """From lines and how many code units each covers.

    An entry covers up to 8 code units. Its kind is 13 for a change of line alone, and 15 for no line.
    """
    table: list[int] = []
    for line, size in runs:
        for left in range(size, 0, -8):
            table.append(128 | (15 if line is None else 13) << 3 | min(left, 8) - 1)
            if line is not None:
                table += [0] if line == last else _continued(_six_bit_groups(abs(line - last) << 1 | (line < last)))
                last = line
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
