"""LLVM's own account of its passes, which it writes to standard error, and the steps in it.

Its options hold for a whole process and cannot be taken back, so `start_tracing` is for a child process only.
"""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from passlab.core.errors import LimitError
from passlab.debugger.foreign.blocks import BlockSnapshot, Function
from passlab.debugger.foreign.llvm_text import ASSEMBLY, IR, MACHINE_IR, Syntax, functions_in
from passlab.debugger.isolation import ChildError, isolated
from passlab.debugger.snapshot import Snapshot
from passlab.debugger.step import Step

COMPILE_SECONDS = 120
MAX_TRACE_BYTES = 1 << 29

_VECTORISERS = "loop-vectorize|slp-vectorizer"
_OPTIONS = (
    *("-print-changed", "-print-loop-func-scope"),
    *(f"-pass-remarks={_VECTORISERS}", "-pass-remarks-missed=loop-vectorize", "-pass-remarks-analysis=loop-vectorize"),
)
_BANNER = re.compile(r"^(?:# |; )?\*\*\* IR (.*) \*\*\*:?$", re.MULTILINE)
_TITLE = re.compile(r"Dump After (?P<name>.+?)(?: \((?P<flag>[\w-]*)\))?(?: on (?P<unit>.+?))?(?P<idle> omitted .*)?")
_REMARK = re.compile(r"^(?:remark|warning): (?:<unknown>:0:0: )?(.*)\n?", re.MULTILINE)


def set_options(*options: str) -> None:
    import llvmlite.binding

    for option in options:
        llvmlite.binding.set_option("passlab", option)


def start_tracing(trace: Path) -> None:
    os.dup2(os.open(trace, os.O_WRONLY | os.O_APPEND), 2)
    set_options(*_OPTIONS)


@contextmanager
def _trace_file() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="passlab-") as folder:
        (trace := Path(folder, "trace.txt")).touch()
        yield trace


def traced(work: Callable[..., Any], *args: Any) -> tuple[Any, str]:
    """Run `work(trace, *args)` in a child process. Gives its result, or the `ChildError` if it died, and the trace."""
    with _trace_file() as trace:

        def watch_size(*_: object) -> None:
            if trace.stat().st_size > MAX_TRACE_BYTES:
                raise LimitError(f"LLVM's account of its passes is past the limit of {MAX_TRACE_BYTES >> 20} MiB")

        try:
            result = isolated(work, trace, *args, seconds=COMPILE_SECONDS, progress=watch_size)
        except ChildError as error:
            result = error
        return result, trace.read_text(encoding="utf-8", errors="replace")


class Replay:
    """Follows a trace. LLVM prints only the function that a pass changed, so this keeps the others."""

    def __init__(self, last: Snapshot | None, steps: list[Step], is_shown: Callable[[str], bool]) -> None:
        self.last, self.steps, self.is_shown = last, steps, is_shown
        self.first = last
        self.functions: dict[str, Function] = {}

    def follow(self, trace: str, start_name: str) -> None:
        """A step for each pass that changed a function or remarked on one."""
        before, *parts = _BANNER.split(trace)
        for title, text in zip(parts[::2], parts[1::2], strict=True):
            remarks, before = _REMARK.findall(before), text  # a pass makes its remarks before its banner
            found = _TITLE.fullmatch(title)
            if title == "Dump At Start" or (found and (remarks or not found["idle"])):
                syntax = MACHINE_IR if "# Machine code for function" in text else IR
                if not found:
                    self.update(start_name, "The module as LLVM got it.", text, syntax)
                    continue
                unit = (found["unit"] or "").rpartition(" in function ")[2].strip("()")
                doc = f"LLVM's pass {found['name']}{f', on {unit}' if unit else ''}."
                remarks = [f"{unit}: {remark}" for remark in dict.fromkeys(remarks) if self.is_shown(unit)]
                self.update(found["flag"] or found["name"], doc, text, syntax, remarks, is_whole=unit == "[module]")

    def update(
        self, name: str, doc: str, text: str, syntax: Syntax, remarks: list[str] | None = None, is_whole: bool = False
    ) -> None:
        printed = {key: each for key, each in functions_in(text, syntax).items() if self.is_shown(key)}
        printed = {
            key: self.functions[key] if self.functions.get(key) == each else each for key, each in printed.items()
        }
        functions = printed if is_whole and printed else self.functions | printed
        is_new = functions != self.functions
        if is_new or remarks:
            # One function may be machine code while the next is still IR. A level never goes back.
            level = (
                syntax.level if self.last is None or self.last.level != "machine" or syntax is ASSEMBLY else "machine"
            )
            new = BlockSnapshot(functions.values(), syntax.language, level) if is_new or not self.last else self.last
            if self.last:
                self.steps.append(Step(name, self.last, new, len(self.steps), doc, remarks=tuple(remarks or ())))
            self.first, self.last, self.functions = self.first or new, new, functions

    def end_with(self, assembly: str) -> None:
        self.update("assembly", "The machine code, as text.", assembly, ASSEMBLY, is_whole=True)
