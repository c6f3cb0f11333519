"""The names under which the page knows values: those that the text of the IR gives them."""

from __future__ import annotations

from collections.abc import Callable

from passlab.core.text.printer import format_value
from passlab.debugger.snapshot import Id, ModuleSnapshot, Snapshot

Namer = Callable[[Id], str]


def namer(snapshot: Snapshot) -> Namer:
    """Another compiler's ids are names already."""
    names = snapshot.module.names if isinstance(snapshot, ModuleSnapshot) else {}
    return lambda id: format_value(id, names) if isinstance(id, int) else id


def clipped(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"
