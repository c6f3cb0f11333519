"""The errors that passlab raises. Each message names the cause and, where there is one, the place."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from passlab.core.ir import Node


class Error(Exception):
    """The base of all of passlab's errors."""


class UnsupportedError(Error):
    """The program is valid, but uses something that passlab cannot compile."""


class VerifyError(Error):
    """The IR breaks one of its rules. `node` is the node at fault, where it is known."""

    node: Node | None = None


class LimitError(Error):
    """The input is past a stated limit."""


class MemoryLimitError(LimitError, MemoryError):
    """The work needs more memory than this process may have."""


class ParseError(Error):
    """A file or a text is damaged. Lines and columns count from 1."""

    def __init__(self, message: str, line: int | None = None, column: int | None = None) -> None:
        place = f"line {line}, column {column}: " if column else f"line {line}: " if line else ""
        super().__init__(place + message)
        self.line, self.column = line, column


class KernelFault(Error):
    """GPU code has a data race, an access out of bounds or a divergent barrier."""


class PassError(Error):
    """A pass raised an exception, which is this one's `__cause__`."""


def explained(error: BaseException) -> str:
    """Its message, after the name of its class unless it is one of passlab's own."""
    return str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"
