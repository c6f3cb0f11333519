"""What every front end gives the compiler: a `Source` that turns one call into a `Traced` module.

The compiler flattens `(args, kwargs)` with `trees.flatten`, and traces again only for a new structure
or a new kind of leaf. An array or a NumPy scalar counts by its shape and dtype, a Python float by its
type, and anything else by its value.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from passlab.core.errors import Error, LimitError, ParseError

if TYPE_CHECKING:
    from passlab.core.ir import Module

MAX_TEXT_BYTES = 1 << 32

Arguments = tuple[tuple[Any, ...], dict[str, Any]]  # of one call: by position, and by name
MISSING: Any = object()  # what a guard finds where a key, a cell or an attribute has no value


@dataclass(frozen=True, slots=True, eq=False)
class Guard:
    """Something that the trace read, and that must still be the same object at each call.

    - `item`: `holder[key]`, in a dict (globals, an instance's `__dict__`), a list or a tuple
    - `cell`: `holder.cell_contents`
    - `attribute`: `getattr(holder, key)`
    - `length`: `len(holder)`, compared by value
    - `call`: `holder()`. This one runs Python on each call, so it is the last resort.
    """

    kind: Literal["item", "cell", "attribute", "length", "call"]
    holder: Any
    key: Any
    expected: Any

    def holds(self) -> bool:
        if self.kind == "length":
            return bool(len(self.holder) == self.expected)
        return self._read() is self.expected

    def _read(self) -> Any:
        if self.kind == "call":
            return self.holder()
        if self.kind == "item" and isinstance(self.holder, dict):
            return dict.get(self.holder, self.key, MISSING)
        try:
            if self.kind == "item":
                return self.holder[self.key]
            return self.holder.cell_contents if self.kind == "cell" else getattr(self.holder, self.key)
        except (AttributeError, IndexError, ValueError):
            return MISSING


@dataclass(frozen=True, slots=True)
class Traced:
    """A module, and how it stands for the call that was traced."""

    module: Module
    # For each input of the module, its position among the leaves of `flatten((args, kwargs))`.
    # A Python float is passed as a float64 of shape ().
    inputs: tuple[int, ...]
    # Leaves whose value the trace used: a float that Python code needed, an array that decides a shape.
    pinned: frozenset[int] = frozenset()
    # Makes the call's result from the tuple of outputs. None gives one output bare and others as a
    # tuple, without running Python; so does `tuple` for a tuple of any length.
    rebuild: Callable[[tuple[Any, ...]], Any] | None = None
    scalars: bool = False  # outputs of shape () come back as NumPy scalars, as NumPy gives them
    guards: tuple[Guard, ...] = ()

    def result(self, outputs: tuple[Any, ...]) -> Any:
        """What the call gives, from the module's outputs."""
        return self.rebuild(outputs) if self.rebuild else outputs[0] if len(outputs) == 1 else outputs


class Source:
    """Something that can be compiled. A front end gives `trace`, and `load` if it reads files."""

    name: str = "program"

    def accept(self, argument: Any) -> Any:
        """One argument as `trace` wants to see it. Return the same object where nothing need change."""
        return argument

    def accept_call(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Arguments:
        return tuple(map(self.accept, args)), {name: self.accept(each) for name, each in kwargs.items()}

    def trace(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Traced:
        raise NotImplementedError

    def load(self) -> Module:
        """The module for the shapes that the source itself states."""
        raise Error(f"{self.name} does not state the shapes of its inputs: use pl.trace(source, *args)")


class ModelSource(Source):
    """A source whose arguments are all arrays, given by position or by name."""

    def accept(self, argument: Any) -> Any:
        return argument if isinstance(argument, np.generic) else np.asarray(argument)

    def bind(self, names: Sequence[str], args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, int]:
        """For each of `names` that the call gives, its position in `[*args, *kwargs.values()]`."""
        expected = f"its inputs are {', '.join(names) or 'none'}"
        if len(args) > len(names):
            raise Error(f"{self.name} takes {len(names)} inputs but got {len(args)}: {expected}")
        positions = {name: position for position, name in enumerate(names[: len(args)])}
        for position, name in enumerate(kwargs, len(args)):
            if name not in names:
                raise Error(f"{self.name} has no input {name!r}: {expected}")
            if name in positions:
                raise Error(f"{self.name} got the input {name!r} twice")
            positions[name] = position
        return positions


def read_text(path: Path) -> str:
    """The text of a program's file."""
    try:
        if path.exists() and not path.is_file():
            raise Error(f"cannot read {path}: it is not a file")
        if path.stat().st_size > MAX_TEXT_BYTES:
            raise LimitError(f"{path} is past the limit of {MAX_TEXT_BYTES >> 30} GiB for a text file")
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise ParseError(f"{path} is not UTF-8 text", error.object.count(b"\n", 0, error.start) + 1) from None
