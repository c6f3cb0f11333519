"""What values and files are called on the page."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable
from pathlib import PurePath

from passlab.core.text.printer import format_value
from passlab.debugger.snapshot import Id, ModuleSnapshot, Snapshot

Namer = Callable[[Id], str]

_CELL = re.compile(r"(?<![^\s(])[^\s(]*ipykernel_\d+[/\\]\d+\.py")


def namer(snapshot: Snapshot) -> Namer:
    """A value goes by what the IR's text calls it. Another compiler's ids are such names already."""
    names = snapshot.module.names if isinstance(snapshot, ModuleSnapshot) else {}
    return lambda id: format_value(id, names) if isinstance(id, int) else id


def with_cells_named(text: str) -> str:
    """A cell's code goes by the path of a temporary file, which tells a reader nothing. `In[3]` does."""

    def label(path: re.Match[str]) -> str:
        shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
        known = shell and shell.compile.format_code_name(path[0])
        return str(known[1]) if known else "cell"

    return _CELL.sub(label, text) if "ipykernel_" in text else text


def file_label(file: str | None) -> str | None:
    return file and PurePath(with_cells_named(file)).name


def clipped(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"
