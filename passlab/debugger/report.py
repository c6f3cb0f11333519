"""What all of the debugger's answers share: they print as text, show in a notebook, and turn into JSON."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np


class Table(NamedTuple):
    headers: tuple[str, ...] = ()
    rows: Sequence[tuple[str, ...]] = ()

    def __str__(self) -> str:
        rows = [self.headers, *self.rows] if any(self.headers) else self.rows
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


class Report:
    """An answer: a sentence or two, then any tables."""

    def headline(self) -> str:
        raise NotImplementedError

    def tables(self) -> list[Table]:
        return []

    def to_json(self) -> Any:
        """The same facts as dicts, lists, strings and numbers."""
        return {"summary": self.headline(), **_fields(self)}

    def __str__(self) -> str:
        return "\n\n".join([self.headline(), *(str(table) for table in self.tables() if table.rows)])

    def __repr__(self) -> str:
        return str(self)

    def _repr_mimebundle_(self, **_: Any) -> Any:
        from passlab.viz.display import mimebundle

        return mimebundle(self)


def plain(value: Any) -> Any:
    """A value as strict JSON holds it. NaN and the infinities become the strings that `float` reads."""
    if isinstance(value, Report):
        return value.to_json()
    if dataclasses.is_dataclass(value):
        return _fields(value)
    if isinstance(value, np.generic):
        value = value.item()
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, dict):
        return {str(key): plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [plain(each) for each in value]
    if isinstance(value, float) and math.isfinite(value):
        return value
    return value if value is None or isinstance(value, int | str) else str(value)


def _fields(value: Any) -> dict[str, Any]:
    fields = dataclasses.fields(value) if dataclasses.is_dataclass(value) else ()
    return {each.name: plain(getattr(value, each.name)) for each in fields if each.repr}


def count(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return ""
    scale, unit = next((each for each in ((1, "s"), (1e-3, "ms"), (1e-6, "µs")) if seconds >= each[0]), (1e-9, "ns"))
    return f"{seconds / scale:.3g} {unit}" if seconds / scale < 999.5 else f"{seconds / scale:.0f} {unit}"


def size(number: float) -> str:
    scale, unit = next((each for each in ((1e9, "GB"), (1e6, "MB"), (1e3, "kB")) if number >= each[0]), (1, "B"))
    return f"{number / scale:.4g} {unit}"
