"""`Recording.follow`: one value through every step, from its Python line to its kernel and back."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from passlab.core.ir import Location, Module, Region
from passlab.core.numerics import widen
from passlab.core.ops.kernel import KERNELS
from passlab.debugger.report import Report, Table
from passlab.debugger.runs import QUICK_LOOP_WORK, Run, evaluate, loop_work
from passlab.debugger.whereabouts import identify, like, places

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
    id: int | None  # None where no node stands for it
    text: str
    kernel: str | None  # the one that computes it
    rules: tuple[str, ...]  # those that rewrote it in this step
    statistics: Statistics | None

    def is_news_after(self, last: Stop) -> bool:
        now, then = ((each.text, each.kernel, str(each.statistics)) for each in (self, last))
        return bool(self.rules) or now != then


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
        ending = f", and is computed in the kernel {self.kernel}" if self.kernel else ""
        return f"{self.value} comes from {self.location}{ending}"

    def tables(self) -> list[Table]:
        rows = [
            (each.step, ", ".join(each.rules), each.text[:80], each.kernel or "", str(each.statistics or ""))
            for each in self
        ]
        return [Table(("after", "rules", "it is", "kernel", "numbers"), rows)]


def follow(recording: Recording, value: Any) -> Trail:
    node = identify(recording, value)
    stops: list[Stop] = []
    run: Run | None = None
    shown = node.instruction.results[0]
    for step, module, id, homes in places(recording, node):
        if step and not step.changed:
            continue
        rules = (each.rule for each in (step.rewrites if step else ()) if shown in each.node.instruction.results)
        names = tuple(dict.fromkeys(rules))
        if id in module.definitions:
            shown = id
        elif shown not in module.definitions:  # a kernel has swallowed it
            shown = next((each.results[0] for home in homes if (each := like(node.instruction, home))), shown)
        lines = (line.text.strip() for line in (step.new if step else recording.first).lines if shown in line.ids)
        kernel = next((home.attrs["name"] for home in homes if home.op in KERNELS), None)
        exists = shown in module.definitions
        run, numbers = measure(module, recording, shown, run) if exists else (run, None)
        text = next(lines, "a part of the kernel" if kernel else "not in the program")
        stop = Stop(step.name if step else "source", shown if exists else None, text, kernel, names, numbers)
        if not stops or stop.is_news_after(stops[-1]):
            stops.append(stop)
    return Trail(str(node), node.location, stops)


def measure(
    module: Module, recording: Recording, id: int, earlier: Run | None, tick: Callable[[], None] = lambda: None
) -> tuple[Run | None, Statistics | None]:
    """Inside a loop, these are the numbers of the last turn. A buffer has those that it was left with."""
    if loop_work(module.body) > QUICK_LOOP_WORK:
        return earlier, None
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
