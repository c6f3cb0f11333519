"""XLA's HLO text, before or after optimisation, as a graph module. docs/other-compilers.md lists what is covered."""

from __future__ import annotations

from pathlib import Path

from passlab.core.errors import Error
from passlab.core.ir import Location, Module
from passlab.frontends.hlo.importer import Importer
from passlab.frontends.hlo.parser import parse
from passlab.frontends.source import read_text

__all__ = ["from_text", "read"]


def from_text(text: str, file: str | None = None) -> Module:
    """Tuples among the inputs and the outputs are flattened, in order."""
    return Importer(parse(text), lambda instruction: Location(file, instruction.line, instruction.name)).module()


def read(path: Path) -> Module:
    text = read_text(path)
    try:
        return from_text(text, str(path))
    except Error as error:
        error.args = (f"{path}: {error}",)
        raise
