"""`Recording.follow`: one value through every step, from its Python line to its kernel and back."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from passlab.core.errors import Error
from passlab.core.ir import NOWHERE, Instruction, Location, Module, Node, Region
from passlab.core.numerics import widen
from passlab.core.ops.kernel import KERNELS
from passlab.core.value import Value
from passlab.debugger.report import Report, Table
from passlab.debugger.runs import Run, evaluate
from passlab.debugger.snapshot import Snapshot

if TYPE_CHECKING:
    from passlab.debugger.recording import Recording

BINS = 24


@dataclass(repr=False)
class Statistics(Report):
    """The numbers of one value. A complex one counts by its size."""

    shape: tuple[int, ...]
    dtype: str
    nans: int
    infinities: int
    minimum: float | None  # of the finite elements, like the rest
    maximum: float | None
    mean: float | None
    histogram: tuple[int, ...]  # in equal bins from the minimum to the maximum

    @classmethod
    def of(cls, array: np.ndarray) -> Statistics:
        with np.errstate(all="ignore"):
            numbers = (np.abs(array) if array.dtype.kind == "c" else widen(array)).astype(np.float64).reshape(-1)
            finite = numbers[np.isfinite(numbers)]
            counts = int(np.isnan(numbers).sum()), int(np.isinf(numbers).sum())
            if not finite.size:
                return cls(array.shape, str(array.dtype), *counts, None, None, None, ())
            low, high = float(finite.min()), float(finite.max())
            places = (finite / 2 - low / 2) / ((high / 2 - low / 2) or 1) * BINS  # halved, so that no range overflows
            histogram = np.bincount(np.clip(places, 0, BINS - 1).astype(int), minlength=BINS)
            return cls(
                array.shape, str(array.dtype), *counts, low, high, float(finite.mean()), tuple(histogram.tolist())
            )

    def headline(self) -> str:
        parts = [] if self.mean is None else [f"{self.minimum:.6g} to {self.maximum:.6g}", f"mean {self.mean:.6g}"]
        parts += [
            f"{number:,} {name}" for number, name in ((self.nans, "NaN"), (self.infinities, "infinite")) if number
        ]
        return ", ".join(parts) or "empty"


@dataclass(frozen=True)
class Stop:
    """What a value is after a step that changed it."""

    step: str  # "source" before the first
    id: int | None  # None once only the work of its line is left
    text: str
    kernel: str | None  # the one that computes it
    rules: tuple[str, ...]  # those that rewrote it in this step
    statistics: Statistics | None


@dataclass(repr=False)
class Trail(Report):
    value: str
    location: Location
    stops: list[Stop]

    def __iter__(self) -> Iterator[Stop]:
        return iter(self.stops)

    @property
    def kernel(self) -> str | None:
        return self.stops[-1].kernel

    def headline(self) -> str:
        return f"{self.value} comes from {self.location}{f', and is computed in the kernel {self.kernel}' if self.kernel else ''}"

    def tables(self) -> list[Table]:
        rows = [
            (each.step, ", ".join(each.rules), each.text[:80], each.kernel or "", str(each.statistics or ""))
            for each in self
        ]
        return [Table(("after", "rules", "it is", "kernel", "numbers"), rows)]


def identify(recording: Recording, given: Any) -> int:
    """The id of a value, of a node's result, or of the value with this name. A Python line gives its last value."""
    if isinstance(given, Node):
        given = next(iter(given.instruction.results or given.instruction.args), None)
    given = given.id if isinstance(given, Value) else given
    if isinstance(given, str) and (number := re.fullmatch(r"%(?:.*\.)?(\d{1,18})", given)):
        given = int(number[1])
    for module in _modules(recording):
        if isinstance(given, int | np.integer) and int(given) in module.definitions:
            return int(given)
        named = [id for id in module.definitions if _is_called(given, module, id)]
        if named:
            return named[-1]
    raise Error(
        f"this recording has no value {given!r}: give a node, a value, an id, a name or a place like 'model.py:12'"
    )


def _is_called(name: Any, module: Module, id: int) -> bool:
    instruction = module.definition(id)
    if isinstance(name, Location):
        return name == instruction.location
    file, line, own_name = instruction.location
    return isinstance(name, str) and (
        name in (module.names.get(id), own_name, instruction.attrs.get("name"))
        or (line is not None and ":" in name and f"{file}:{line}".endswith(name))
    )


def _modules(recording: Recording) -> Iterator[Module]:
    snapshots = dict.fromkeys([recording.first, *(step.new for step in recording.steps)])
    return (each.program for each in snapshots if isinstance(each.program, Module))


def aliases_of(recording: Recording, id: int) -> list[int]:
    """The id that stands for a value before each step, and after the last."""
    ids = [id]
    for step in recording.steps:
        for rewrite in step.rewrites:
            id = dict(zip(rewrite.node.instruction.results, rewrite.replacements, strict=False)).get(id, id)
        ids.append(id)
    return ids


def follow(recording: Recording, value: Any) -> Trail:
    id = identify(recording, value)
    home = next(module for module in _modules(recording) if id in module.definitions)
    location = home.definition(id).location
    ids, stops = aliases_of(recording, id), []
    run: Run | None = None
    for at, step in enumerate([None, *recording.steps]):
        snapshot = step.new if step else recording.first
        if (step and not step.changed) or not isinstance(snapshot.program, Module):
            continue
        module, current = snapshot.program, ids[at]
        exists = current in module.definitions
        # A value that a pass made later goes back to its line, and so does one that a kernel has swallowed.
        instruction = module.definition(current) if exists else _last_from(module, location)
        kernel = instruction and kernel_of(module, instruction)
        lines = (line.text.strip() for line in snapshot.lines if instruction and instruction.results[0] in line.ids)
        text = next(lines, "nothing is left of it")
        rules = (each.rule for each in (step.rewrites if step else ()) if ids[at - 1] in each.node.instruction.results)
        numbers = None
        if exists:
            run, numbers = measure(module, recording, current, run)
        stop = Stop(
            step.name if step else "source",
            current if exists else None,
            text,
            kernel,
            tuple(dict.fromkeys(rules)),
            numbers,
        )
        if (
            not stops
            or stop.rules
            or (stop.text, stop.kernel, str(numbers)) != (stops[-1].text, stops[-1].kernel, str(stops[-1].statistics))
        ):
            stops.append(stop)
    return Trail(str(Node(home, home.definition(id))), location, stops)


def _last_from(module: Module, location: Location) -> Instruction | None:
    own = [each for each in module.body.walk() if each.results and each.location == location != NOWHERE]
    return own[-1] if own else None


def kernel_of(module: Module, instruction: Instruction) -> str | None:
    """The name of the kernel that is this node, holds it, or writes to it."""
    for each in module.body.walk():
        if each.op in KERNELS:
            written = [arg for arg, mode in zip(each.args, each.attrs.get("modes", ()), strict=False) if mode != "in"]
            inside = (inner is instruction for inner in each.regions[0].walk())
            if each is instruction or not set(written).isdisjoint(instruction.results) or any(inside):
                return str(each.attrs["name"])
    return None


def statistics(recording: Recording, snapshot: Snapshot, id: int) -> Statistics | None:
    module = snapshot.module
    return measure(module, recording, id, None)[1] if module and id in module.definitions else None


def measure(
    module: Module, recording: Recording, id: int, earlier: Run | None, tick: Callable[[], None] = lambda: None
) -> tuple[Run, Statistics | None]:
    """Inside a loop, these are the numbers of the last turn. A buffer has those that it was left with."""
    seen: dict[int, np.ndarray] = {}
    regions = (region for each in module.body.walk() for region in each.regions)
    home: Region | None = next(
        (each for each in regions if any(id in node.results for node in each.parameters + each.body)), None
    )
    run = evaluate(
        module, recording.args, earlier, {home: lambda values: seen.update({id: values[id]})} if home else None, tick
    )
    array = seen.get(id, run.values.get(id))
    return run, None if array is None else Statistics.of(array)
