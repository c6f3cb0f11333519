"""LLVM's passes on one of passlab's kernels, or on a `.ll` file."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Any

import llvmlite.binding as binding

from passlab.backends.cpu import jit, llvm
from passlab.core.errors import Error, ParseError
from passlab.core.target import cpu_target
from passlab.debugger.foreign.llvm_trace import Replay, set_options, start_tracing, traced
from passlab.debugger.isolation import ChildError
from passlab.debugger.recording import Recording
from passlab.debugger.step import Failure, Step
from passlab.frontends.source import read_text

DEFAULT_LEVEL = 2


def record_llvm(source: Any, /, *, level: int | None = None, function: str | None = None) -> Recording:
    """`level` is that of `-O`, up to 3. Without it a file gets -O2, and a kernel just what passlab has LLVM do."""
    if level not in (None, 0, 1, 2, 3):
        raise Error(f"level is 0, 1, 2 or 3, not {level!r}")
    if isinstance(source, str | os.PathLike):
        name, text, target = Path(source).name, read_text(Path(source)), cpu_target()
        level = DEFAULT_LEVEL if level is None else level
    else:
        name, text, target = source.name, source.llvm(), source.target
    result, trace = traced(_compile, text, jit.machine(target), level, function)
    if isinstance(result, _Refusal):
        raise result.error(source if isinstance(source, str | os.PathLike) else name)
    replay = Replay(None, [], lambda each: function in (None, each))
    replay.follow(trace, "start")
    if replay.first is None or replay.last is None:
        cause = f"LLVM {result}" if isinstance(result, ChildError) else f"it defines no function {function or ''}"
        raise Error(f"{name}: {cause.strip()}")
    if isinstance(result, ChildError):
        last_words = re.findall(r"^LLVM ERROR: .*", trace, re.MULTILINE)
        failure = Failure(". ".join([f"it {result}", *last_words]))
        replay.steps.append(Step("LLVM", replay.last, replay.last, len(replay.steps), error=failure))
    else:
        replay.end_with(result)
    return Recording(name, replay.first, replay.steps)


class _Refusal(str):
    """Why LLVM does not accept a text."""

    def error(self, name: object) -> Error:
        found = re.search(r"<string>:(\d+):(\d+): error: (.*)", self)
        error = ParseError(found[3], int(found[1]), int(found[2])) if found else Error(self.strip())
        error.args = (f"{name}: {error}",)
        return error


def _compile(trace: Path, text: str, machine: llvm.Machine, level: int | None, function: str | None) -> str:
    """Gives the assembly. This runs in a child process."""
    start_tracing(trace)
    set_options(*[f"-filter-print-funcs={function}"] * bool(function))
    try:
        module = binding.parse_assembly(text)
        module.verify()
        if module.triple.partition("-")[0] not in ("", "unknown", machine.triple.partition("-")[0]):
            machine = llvm.Machine(module.triple)
        target_machine = llvm.target_machine_for(machine)
    except RuntimeError as error:
        return _Refusal(error)
    module.triple, module.data_layout = target_machine.triple, str(target_machine.target_data)
    with trace.open("a", encoding="utf-8") as file:
        file.write(f"*** IR Dump At Start ***\n{module}\n")
    if level is not None:
        tuning = binding.create_pipeline_tuning_options(speed_level=level)
        tuning.loop_vectorization = tuning.slp_vectorization = level > 1
        builder = binding.create_pass_builder(target_machine, tuning)
        builder.getModulePassManager().run(module, builder)
    elif optimiser := jit.optimiser_for(text):
        llvm.optimise(module, target_machine, optimiser)
    set_options("-print-after-all")  # the code generator's first passes, which are on IR, do not report changes
    return str(target_machine.emit_assembly(module))
