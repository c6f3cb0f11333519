"""numba's passes on a `numba.njit` function, and then LLVM's.

A child process compiles a copy of the function. So no setting of numba's or LLVM's changes here, and the function
gains no signature until it is timed.
"""

from __future__ import annotations

import copy
import re
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numba
import numpy as np
from numba.core import compiler_machinery, errors, ir

from passlab.core.errors import Error
from passlab.core.ir import NOWHERE, Location
from passlab.debugger.foreign.blocks import Block, BlockSnapshot, Function, Statement
from passlab.debugger.foreign.llvm_trace import Replay, start_tracing, traced
from passlab.debugger.isolation import ChildError
from passlab.debugger.origin import Origin
from passlab.debugger.recording import Recording
from passlab.debugger.snapshot import Snapshot
from passlab.debugger.step import Failure, Step

_PARALLEL_LOOP = re.compile(r"_ZN\w+?__numba_parfor_gufunc_\w+")  # the function that numba makes of one
_CLUTTER = [  # in a statement's text: addresses, a call's operands over again, and each variable's place
    (re.compile(r" at 0x[0-9a-fA-F]+"), ""),
    (re.compile(r"(?:, )?func=\S+, args=.*, kws=[(\[][)\]], vararg=None, varkwarg=None, target=None"), ""),
    (re.compile(r"Var\(([^,]+), [^()]*\)"), r"\1"),
]


class _Pass(NamedTuple):
    name: str
    doc: str
    seconds: float
    result: Function | None  # None before there is any IR
    error: str = ""


class _Compilation(NamedTuple):
    passes: list[_Pass]
    symbol: str = ""  # the function's name in LLVM
    assembly: str = ""
    error: str = ""


def record_numba(dispatcher: Any, /, *args: Any) -> Recording:
    name = dispatcher.py_func.__name__
    dispatcher.targetctx.refresh()  # numba loads its library on first use, and no child should have to again
    done, trace = traced(_compile, dispatcher, args)
    if isinstance(done, ChildError):
        raise Error(f"numba's compilation of {name} {done}")
    if not any(each.result for each in done.passes):
        raise Error(f"numba cannot compile {name}: {done.error}")
    first, steps = _steps(done.passes)
    replay = Replay(steps[-1].new if steps else first, steps, lambda each: each == name or "parallel_loop" in each)
    if done.symbol:
        loops = {each: f"parallel_loop_{at}" for at, each in enumerate(dict.fromkeys(_PARALLEL_LOOP.findall(trace)))}
        replay.follow(_unmangled(trace, {done.symbol: name, **loops}), "llvm-input")
        replay.end_with(_unmangled(done.assembly, {done.symbol: name, **loops}))
    recording = Recording(name, first, steps, [np.array(each) for each in args if isinstance(each, np.ndarray)])
    if not done.error:
        kept = _copies(args)
        recording.machine_code = Origin("numba", _caller(dispatcher, kept), lambda result: {})
        recording.origin = Origin("Python", _caller(dispatcher.py_func, kept), lambda result: {})
    elif not any(step.error for step in steps):
        steps = recording.steps
        steps.append(Step("numba", recording.last, recording.last, len(steps), error=Failure(done.error)))
    return recording


def _unmangled(text: str, names: dict[str, str]) -> str:
    for symbol, name in names.items():
        text = text.replace(symbol, name)
    return text


def _copies(args: Sequence[Any]) -> list[Any]:
    """The function may write to its arrays. A copy of a strided one would be of another type, so it keeps its gaps."""

    def copied(argument: Any) -> Any:
        if not isinstance(argument, np.ndarray):
            return tuple(_copies(argument)) if type(argument) is tuple else argument
        if argument.flags.forc:
            return copy.copy(argument)
        spaced = np.empty((*argument.shape, 2), argument.dtype)[..., 0]
        spaced[...] = argument
        return spaced

    return list(map(copied, args))


def _caller(function: Callable[..., Any], args: Sequence[Any]) -> Callable[[Any], Callable[[], Any]]:
    def prepare(inputs: Any) -> Callable[[], Any]:
        own = _copies(args)
        return lambda: function(*own)

    return prepare


def _steps(passes: Sequence[_Pass]) -> tuple[Snapshot, list[Step]]:
    """The first pass that gives any IR, from the bytecode, makes the first snapshot."""
    results = [(each, each.result) for each in passes if each.result]
    first = old = BlockSnapshot([results[0][1]], "llvm", "numba")
    steps: list[Step] = []
    for each, result in results[1:]:
        new = old if [result] == old.functions else BlockSnapshot([result], "llvm", "numba")
        failure = Failure(each.error) if each.error else None
        steps.append(Step(each.name, old, new, len(steps), each.doc, each.seconds, error=failure))
        old = new
    return first, steps


def _compile(trace: Path, dispatcher: Any, args: Sequence[Any]) -> _Compilation:
    """This runs in a child process, which is why it may patch numba."""
    passes: list[_Pass] = []
    run_pass, depth = compiler_machinery.PassManager._runPass, 0

    def watched(manager: Any, index: int, step: Any, state: Any) -> None:
        nonlocal depth
        is_own, start, error = depth == 0 and state.func_id.func is dispatcher.py_func, time.perf_counter(), ""
        if is_own and "lowering" in step.name() and step.name().startswith("native"):
            start_tracing(trace)  # no sooner, as typing compiles all the library code that the function calls
        depth += 1
        try:
            run_pass(manager, index, step, state)
        except errors.NumbaError as failure:
            error = _plain(failure)
            raise
        finally:
            depth -= 1
            if is_own:
                doc, seconds = f"numba's pass: {manager.passes[index][1]}.", time.perf_counter() - start
                result = state.func_ir and _function(state.func_ir, state.typemap or {})
                passes.append(_Pass(step.name(), doc, seconds, result, error))

    compiler_machinery.PassManager._runPass = watched
    options = {"locals": dispatcher.locals, "pipeline_class": dispatcher._compiler.pipeline_class}
    fresh = numba.jit(**options, **dispatcher.targetoptions)(dispatcher.py_func)
    try:
        if dispatcher._can_compile:
            bound = dispatcher._compiler.fold_argument_types([numba.typeof(each) for each in args], {})[1]
            fresh.compile(tuple(bound))
        else:  # it was given its signatures
            given = tuple(map(numba.typeof, args))
            known = [each.signature for each in dispatcher.overloads.values()]
            fresh.compile(dispatcher.typingctx.resolve_overload(dispatcher.py_func, known, given, {}) or given)
    except (errors.NumbaError, TypeError, ValueError) as failure:
        return _Compilation(passes, error=_plain(failure))
    (compiled,) = fresh.overloads.values()
    size = trace.stat().st_size
    assembly = compiled.library.get_asm_str()
    with trace.open("r+b") as file:  # that ran the code generator once more
        file.truncate(size)
    return _Compilation(passes, compiled.fndesc.mangled_name, assembly)


def _plain(failure: Exception) -> str:
    return re.sub(r"\x1b\[\d*m", "", str(failure)).strip()


def _function(program: Any, types: Any) -> Function:
    """numba's IR, with the type of each variable once it is known."""
    blocks = []
    for label, block in sorted(program.blocks.items()):
        statements = [each for statement in block.body for each in _statements(statement, types, "  ")]
        targets = block.terminator.get_targets() if block.is_terminated else ()
        blocks.append(Block(str(label), f"block {label}:", statements, list(map(str, targets))))
    name = program.func_id.func_name
    return Function(name, f"def {name}({', '.join(program.arg_names)}):", blocks)


def _statements(statement: Any, types: Any, indent: str) -> list[Statement]:
    location = Location(statement.loc.filename, statement.loc.line) if statement.loc.line else NOWHERE
    if hasattr(statement, "loop_nests"):  # a parallel loop holds blocks of its own
        ranges = ", ".join(f"{each.index_variable} in {each.start}..{each.stop}" for each in statement.loop_nests)
        blocks = [statement.init_block, *(block for _, block in sorted(statement.loop_body.items()))]
        inner = [each for block in blocks for own in block.body for each in _statements(own, types, indent + "  ")]
        return [Statement(f"parfor {statement.id}", f"{indent}parfor {ranges}", None, location), *inner]
    text = " ".join(str(statement).split())
    for clutter, replacement in _CLUTTER:
        text = clutter.sub(replacement, text)
    if not isinstance(statement, ir.Assign):
        return [Statement(text, indent + text, None, location)]
    name = statement.target.name
    return [Statement(name, f"{indent}{text}{f'  ; {types[name]}' if name in types else ''}", name, location)]
