"""The public calls that start the debugger."""

from __future__ import annotations

import inspect
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from passlab.compiler import Options, sources
from passlab.core.errors import Error
from passlab.core.events import PASS_SECONDS
from passlab.core.memory import check_memory
from passlab.frontends.trees import flatten

if TYPE_CHECKING:
    from passlab.debugger.progress import Progress
    from passlab.debugger.recording import Recording


def debug(source: Any, /, *args: Any, pass_seconds: float | None = PASS_SECONDS, **options: Any) -> Recording:
    """Record how `jit` compiles a source for these arguments. Keywords are the options of `jit`, or arguments.

    A pass that raises, does not end or leaves broken IR ends the recording, and `blame` names it. A pass of your
    own may run for `pass_seconds`; give None to step through one in a Python debugger.

    A `numba.njit` or `jax.jit` function, a `.ll` file or a compiled kernel gives the passes of numba, XLA or LLVM.
    """
    from passlab.debugger.foreign import record_with, recorder_of
    from passlab.debugger.origin import origin_of
    from passlab.debugger.recording import Recording

    if recorder := recorder_of(source):
        return record_with(recorder, source, args, options)
    inherited = vars(source.options) if hasattr(source, "passlab_given") else {}
    named = {name: options.pop(name) for name in list(options) if _is_argument(source, name, options[name])}
    checked = Options.of({**inherited, **options})
    if pass_seconds is not None and not (isinstance(pass_seconds, int | float) and pass_seconds > 0):
        raise Error(f"pass_seconds is a positive number or None, not {pass_seconds!r}")
    opened = sources.open_source(source, checked)
    if not args and not named and not sources.is_function(source):
        from passlab.debugger.inputs import random_arrays

        args = tuple(random_arrays(opened.load().body.parameter_types))
    call = opened.accept_call(*sources.on_host(source, args, named, checked))
    traced = opened.trace(*call)
    arrays = _copies(sources.input_arrays(traced, flatten(call)[0]))
    origin = None if checked.outputs else origin_of(source, call, traced)
    return Recording.of(traced.module, arrays, checked, origin, pass_seconds=pass_seconds)


def debug_jax(function: Any, /, *args: Any, **compiler_options: Any) -> Recording:
    """Record XLA's passes on a JAX function, jitted or not. Keywords are XLA's flags, for this compilation only."""
    from passlab.debugger.foreign.jax import record_jax

    return record_jax(function, *args, **compiler_options)


def open(path: str | os.PathLike[str], /, *args: Any, pipeline: Any = None, **options: Any) -> Recording:
    """The recording in a `.passlab` file, or in a folder that XLA dumped its passes to. Opening one runs no code.

    `args` replace the saved inputs. With a `pipeline`, the saved program is compiled again, so that all the
    questions that need live passes can be asked. Where a folder holds several modules, `module=` picks one.
    """
    from passlab.core.evaluate import checked_inputs
    from passlab.debugger.foreign import record_with, recorder_of
    from passlab.debugger.storage import load

    if recorder := recorder_of(path):
        recording = record_with(recorder, path, args, options)
    else:
        recording = record_with(load, Path(path), (), options)
        if args and recording.first.module:
            recording.args, recording.results = tuple(checked_inputs(recording.first.module, args)), {}
    return recording if pipeline is None else recording.rerun(pipeline)


def fuzz(
    pipeline: Any = "cpu",
    *,
    seed: int = 0,
    seconds: float = 60,
    programs: int | None = None,
    native: bool = True,
    progress: Progress | None = None,
    **options: Any,
) -> Recording | None:
    """Check random programs on a pipeline, and give the reduced recording of the first fault, or None.

    The programs favour the ops that your own rules match. It stops after `seconds`, or after so many `programs`.
    """
    from passlab.debugger.fuzz.search import search

    return search(Options.of({**options, "pipeline": pipeline}), seed, seconds, programs, native, progress)


def _is_argument(source: Any, name: str, value: Any) -> bool:
    """Whether a keyword is meant for the source. Any other is held to be an option, so a misspelt one is reported."""
    if name in vars(Options()):
        return False
    if not sources.is_function(source):
        return hasattr(value, "__array__")
    try:
        inspect.signature(source).bind_partial(**{name: value})
    except (TypeError, ValueError):
        return False
    return True


def _copies(arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
    """The caller may go on to change the arrays, and the recording must not."""
    check_memory("the recording", inputs=sum(each.nbytes for each in arrays))
    return [np.array(each, order="C") for each in arrays]
