"""The options that `jit`, `compile` and `debug` share."""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from passlab.core.errors import Error

# Each back end is a module with `build(module, *, threads, simulate, weights) -> Executable`.
BACKENDS = {"cpu": "passlab.backends.cpu.build", "cuda": "passlab.backends.cuda"}
MAX_THREADS = 1024


@dataclass(frozen=True)
class Options:
    """`None` leaves a choice to the module, and then to the default."""

    target: str | None = None
    pipeline: Any = None  # a `Pipeline`, or what `pl.pipeline` makes one from
    threads: int | None = None
    shapes: Mapping[str, Sequence[int]] | None = None
    keep: Sequence[str] = ()
    outputs: Sequence[str] | None = None
    flush_denormals: bool | None = None
    fast_math: bool | None = None
    simulate: bool = False

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Options:
        """The options for a call's keywords."""
        names = [field.name for field in dataclasses.fields(cls)]
        for name in given.keys() - names:
            import difflib

            close = difflib.get_close_matches(name, names, 1)
            hint = f"Did you mean {close[0]!r}?" if close else f"The options are {', '.join(names)}."
            raise Error(f"there is no option {name!r}. {hint}")
        return cls(**given)

    def __post_init__(self) -> None:
        if self.target not in (None, *BACKENDS):
            raise Error(f"target is {' or '.join(map(repr, BACKENDS))}, not {self.target!r}")
        if self.threads is not None:
            if (
                isinstance(self.threads, bool)
                or not hasattr(self.threads, "__index__")
                or not 1 <= self.threads <= MAX_THREADS
            ):
                raise Error(f"threads is a whole number from 1 to {MAX_THREADS}, not {self.threads!r}")
            object.__setattr__(self, "threads", operator.index(self.threads))
        for name in ("flush_denormals", "fast_math", "simulate"):
            if getattr(self, name) not in (None, False, True):
                raise Error(f"{name} is True or False, not {getattr(self, name)!r}")
        for name in ("keep", "outputs"):
            if (names := getattr(self, name)) is not None:
                if not isinstance(names, list | tuple | set | frozenset) or not all(
                    isinstance(each, str) for each in names
                ):
                    raise Error(f"{name} is a list of names, not {names!r}")
                object.__setattr__(self, name, tuple(names))
        if self.outputs == ():
            raise Error("outputs needs at least one name")
        if not isinstance(self.shapes, Mapping | None):
            raise Error(f"shapes maps the names of inputs to their shapes, and cannot be {self.shapes!r}")
