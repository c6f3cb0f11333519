"""The objects of a saved recording, as a flat table that JSON can hold.

Each row is a kind and its parts. A part is a scalar, or `[n]` for the object of the earlier row n, so snapshots share
their nodes in a file as they do in memory. Only the kinds listed here can be made.
"""

from __future__ import annotations

import collections.abc
import dataclasses
import functools
import math
import types
import typing
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from passlab.core.combiners import COMBINERS, Combiner
from passlab.core.errors import Error, LimitError
from passlab.core.events import Declined, Rewrite, Surroundings
from passlab.core.index import Index
from passlab.core.ir import Instruction, Location, Module, Node, Region
from passlab.core.literal import Literal, Opaque, Recipe
from passlab.core.op import OPS, require
from passlab.core.text.printer import Printer
from passlab.core.types import DTYPES, SHORT_NAMES, Quantization, Type, tensor, type_of
from passlab.core.verify import verify
from passlab.debugger.benchmark import Benchmark, KernelTime, Slowdown, StepTime
from passlab.debugger.blame import Blame
from passlab.debugger.check import Check, StepCheck
from passlab.debugger.findings import Finding
from passlab.debugger.judge import Difference
from passlab.debugger.nans import FirstNan
from passlab.debugger.snapshot import Line, ModuleSnapshot, Snapshot, Vertex
from passlab.debugger.step import Failure, Step

MAX_DEPTH = 400  # of rows within rows
MAX_EXPANDED = 50_000_000  # rows that one row stands for, counting a shared one each time that it is reached

_IR = Instruction, Region, Location, Quantization, Recipe
_RECORDS: dict[str, Any] = {
    kind.__name__: kind
    for kind in (
        *(*_IR, Module, Surroundings, Rewrite, Declined, Failure, Step, Line, Vertex),
        *(Check, StepCheck, Finding, Difference, Blame, Benchmark, StepTime, KernelTime, Slowdown, FirstNan),
    )
}
_LIVE_FIELDS = ("live", "function", "recording")  # they hold code, and are saved as None


class SavedSnapshot(Snapshot):
    """Another compiler's program, or a module that cannot be run here."""

    def __init__(
        self, language: str, level: str, lines: list[Line], vertices: list[Vertex], module: Module | str
    ) -> None:
        super().__init__("\n".join(line.text for line in lines), language, level)
        self.lines, self.vertices, self._module_or_why_not = lines, vertices, module

    @property
    def module(self) -> Module:
        if isinstance(self._module_or_why_not, str):
            raise Error(self._module_or_why_not)
        return self._module_or_why_not


class Writer:
    def __init__(self) -> None:
        self.rows: list[list[Any]] = []
        self.arrays: list[np.ndarray] = []
        self._numbers: dict[Any, int] = {}
        self._alive: list[Any] = []  # so that no `id` is used twice

    def part(self, value: Any) -> Any:
        value = value.item() if isinstance(value, np.generic) else value
        if value is None or isinstance(value, int | str) or (isinstance(value, float) and math.isfinite(value)):
            return value
        key = _memory_of(value) if isinstance(value, np.ndarray) else id(value)
        if key not in self._numbers:
            kind, *parts = self._row(value)
            row = [kind, *(parts if kind == "array" else map(self.part, parts))]
            self._alive.append(value)
            # Equal rows are one row, but a step or a rewrite is more than its fields.
            same = repr(row) if isinstance(value, tuple | Mapping | np.dtype | Index) else key
            self._numbers[key] = self._numbers.setdefault(same, len(self.rows))
            if self._numbers[key] == len(self.rows):
                self.rows.append(row)
        return [self._numbers[key]]

    def _row(self, value: Any) -> list[Any]:
        kind: Any = type(value)
        if kind in _RECORDS.values():
            return [kind.__name__, *(_field(value, field) for field in _hints(kind))]
        match value:
            case Type():
                return ["Type", *value]
            case float():
                return ["float", str(value)]
            case tuple():
                return ["tuple", *value]
            case list():
                return ["list", *value]
            case frozenset():
                return ["frozenset", *value]
            case Mapping():
                return ["dict", *(part for item in value.items() for part in item)]
            case np.dtype():
                return ["dtype", SHORT_NAMES[value]]
            case np.ndarray():
                self.arrays.append(value)
                return ["array", self.part(type_of(value)), len(self.arrays) - 1]
            case Literal():
                content = value.recipe or (np.asarray(value.scalar) if value.is_splat else value.array)
                return ["Literal", value.type, content]
            case Opaque():
                return ["Opaque", value.label, value.target if isinstance(value.target, np.ndarray) else None]
            case Combiner() | Index():
                return ["Index" if isinstance(value, Index) else "Combiner", str(value)]
            case Node():
                return ["Node", value.graph, value.instruction]
            case ModuleSnapshot():
                return ["ModuleSnapshot", value.module]
            case Snapshot():
                return ["Snapshot", value.language, value.level, value.lines, value.vertices, _module_or_why_not(value)]
        return ["Opaque", repr(value), None]


def _field(record: Any, name: str) -> Any:
    if name in _LIVE_FIELDS:
        return None
    return _rule_sources(record) if name == "saved_sources" else getattr(record, name)


def _rule_sources(step: Step) -> dict[str, str]:
    """Of the rules that left an event, and of all the user's own."""
    rules = {step.name, *step.saved_sources}
    rules |= {each.rule for each in step.rewrites} | {each.rule for each in step.declines}
    if step.live and step.is_own:
        rules.update(each.name for each in step.live.rules)
    return {rule: text for rule in sorted(rules) if (text := step.source_of(rule))}


def _memory_of(array: np.ndarray) -> Any:
    """Two views of the same weights are stored once."""
    return array.ctypes.data, array.shape, array.strides, array.dtype


def _module_or_why_not(snapshot: Snapshot) -> Module | str:
    try:
        return snapshot.module or f"{snapshot.language} cannot be run"
    except Error as error:
        return str(error)


class Reader:
    def __init__(self, read_array: Callable[[int, Type], np.ndarray]) -> None:
        self.objects: list[Any] = []
        self._extents: list[tuple[int, int]] = []  # each row's depth, and its size when expanded
        self._printer = Printer()
        self._makers: dict[str, Callable[..., Any]] = {
            "tuple": lambda *items: items,
            "list": lambda *items: list(items),
            "frozenset": lambda *items: frozenset(items),
            "dict": lambda *parts: dict(zip(parts[::2], parts[1::2], strict=True)),
            "float": float,
            "dtype": DTYPES.__getitem__,
            "Combiner": COMBINERS.__getitem__,
            "Index": Index.parse,
            "array": lambda type, number: read_array(checked(number, int), checked(type, Type)),
            "Type": _type,
            "Literal": _literal,
            "Opaque": lambda label, array: Opaque(checked(array, np.ndarray | None), checked(label, str)),
            "Node": lambda scope, node: Node(checked(scope, Module | Surroundings), checked(node, Instruction)),
            "ModuleSnapshot": self._module_snapshot,
            "Snapshot": _snapshot,
            **{name: functools.partial(_record, kind) for name, kind in _RECORDS.items()},
        }

    def add(self, row: Any) -> None:
        kind, *parts = row
        require(kind in self._makers, f"there is no kind {kind!r}")
        values = list(map(self.value, parts))
        extents = [self._extents[part[0]] for part in parts if isinstance(part, list)]
        depth, size = 1 + max((each[0] for each in extents), default=0), 1 + sum(each[1] for each in extents)
        if depth > MAX_DEPTH or size > MAX_EXPANDED:
            raise LimitError(f"an object may be nested {MAX_DEPTH} deep, and stand for {MAX_EXPANDED:,} others")
        self.objects.append(self._makers[kind](*values))
        self._extents.append((depth, 1 if kind in ("Module", "Literal") else size))

    def value(self, part: Any) -> Any:
        if isinstance(part, list):
            (number,) = part
            require(type(number) is int and 0 <= number < len(self.objects), f"{part} is not an earlier row")
            return self.objects[number]
        require(not isinstance(part, dict), "a part is a scalar or a row's number")
        return part

    def _module_snapshot(self, module: Any) -> Snapshot:
        snapshot = ModuleSnapshot(checked(module, Module), self._printer)
        try:
            verify(module)
        except Error as error:  # as when it holds an op that a cell declared
            return SavedSnapshot(snapshot.language, snapshot.level, snapshot.lines, snapshot.vertices, str(error))
        return snapshot


def _type(dtype: Any, shape: Any, quant: Any) -> Type:
    return tensor(checked(dtype, np.dtype), checked(shape, tuple[int, ...]), checked(quant, Quantization | None))


def _literal(type: Any, content: Any) -> Literal:
    type = checked(type, Type)
    if isinstance(content, Recipe):
        op = OPS[content.op]
        given = op.result_types([each.type for each in content.operands], content.attrs, content.regions, (type,))
        require(given == (type,) and not (op.effect or op.reads_state or op.declared), "a recipe must give its literal")
        return Literal.derived(content, type)
    require(
        checked(content, np.ndarray).dtype == type.dtype and content.shape in ((), type.shape),
        "a literal's data must fit",
    )
    return Literal(content, type) if content.shape == type.shape else Literal.splat(content, type)


def _snapshot(language: Any, level: Any, lines: Any, vertices: Any, module: Any) -> Snapshot:
    parts = checked(language, str), checked(level, str), checked(lines, list[Line]), checked(vertices, list[Vertex])
    return SavedSnapshot(*parts, checked(module, Module | str))


def _record(kind: Any, *values: Any) -> Any:
    hints = _hints(kind)
    values = values[: len(hints)] if kind is Module else values  # some files have a last flag, which means nothing
    require(len(values) == len(hints), f"a {kind.__name__} has {len(hints)} parts")
    record = kind(*map(checked, values, hints.values()))
    require(kind is not Instruction or len(record.results) == len(record.types), "each result needs a type")
    return record


@functools.cache
def _hints(kind: Any) -> dict[str, Any]:
    hints = typing.get_type_hints(kind)
    return {
        name: hints[name] for name in getattr(kind, "_fields", None) or [each.name for each in dataclasses.fields(kind)]
    }


def checked(value: Any, hint: Any) -> Any:
    if not _test_for(hint)(value):
        raise Error(f"a {type(value).__name__} stands where {getattr(hint, '__name__', hint)} belongs")
    return value


@functools.cache
def _test_for(hint: Any) -> Callable[[Any], bool]:
    """Whether a value fits a field's annotation."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is typing.Literal:
        return lambda value: isinstance(value, str) and value in arguments
    if origin is collections.abc.Callable:
        return callable
    tests = [_test_for(each) for each in arguments if each is not ...]
    if origin in (typing.Union, types.UnionType):
        return lambda value: any(test(value) for test in tests)
    if origin in (dict, Mapping):
        return lambda value: (
            isinstance(value, dict) and all(map(tests[0], value)) and all(map(tests[1], value.values()))
        )
    if origin is not None:
        return lambda value: isinstance(value, origin) and not isinstance(value, str) and all(map(tests[0], value))
    return lambda value: hint is Any or isinstance(value, (int, float) if hint is float else hint)
