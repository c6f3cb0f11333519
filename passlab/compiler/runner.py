"""From a module to something that runs. `pl.debug` takes the same steps, and listens to each pass."""

from __future__ import annotations

import importlib
from collections.abc import Collection, Iterable

import numpy as np

from passlab import pipelines
from passlab.backends.executable import Executable
from passlab.compiler.options import BACKENDS, Options
from passlab.core.errors import Error, UnsupportedError
from passlab.core.float_mode import standard_floats
from passlab.core.garbage import without_collection
from passlab.core.ir import Module
from passlab.core.memory import check_memory
from passlab.core.pipeline import Pass, Pipeline
from passlab.passes.buffer import open_applies

_OPEN_APPLIES = Pass("open-applies", open_applies, level="buffer", required=True)


def prepare(module: Module, options: Options) -> tuple[Module, Pipeline]:
    """The module with the options written into it, and all the passes that compile it."""
    changes = {
        name: bool(value) for name in ("flush_denormals", "fast_math") if (value := getattr(options, name)) is not None
    }
    module = module.replace(**changes) if changes else module
    if options.keep:
        module = module.replace(keep=module.keep.union(*named_values(module, options.keep, "keep")))
    return module, passes_for(module, options)


def passes_for(module: Module, options: Options) -> Pipeline:
    pipeline, target = options.pipeline, options.target or module.target or "cpu"
    if not isinstance(pipeline, Pipeline):
        pipeline = pipelines.pipeline(target if pipeline is None else pipeline, target=target)
    for owner, wanted in (("the option target", options.target), ("the module", module.target)):
        if wanted not in (None, pipeline.target):
            raise Error(f"{owner} says {wanted}, but the pipeline is for {pipeline.target}")
    if options.simulate and pipeline.target != "cuda":
        raise Error('simulate=True is for target="cuda"')
    if "apply" in module.body.ops:  # a hand-built buffer program, whose high-level steps start from the top
        return pipeline.with_passes([_OPEN_APPLIES, *pipeline.completed()])
    return pipeline.completed(module.level)


def named_values(module: Module, names: Iterable[str], option: str) -> list[list[int]]:
    """For each name, the ids that have it. `%7` names the value of that id."""
    known: dict[str, list[int]] = {}
    for id in module.definitions:
        known[f"%{id}"] = [id]
        if id in module.names:
            known.setdefault(module.names[id], []).append(id)
    for name in names:
        if name not in known:
            import difflib

            close = difflib.get_close_matches(name, [each for each in known if each[:1] != "%"], 3)
            hint = (
                f"Did you mean {' or '.join(map(repr, close))}?" if close else "Print pl.trace(...) to see its values."
            )
            raise Error(f"{option}= names {name!r}, which {module.name} does not have. {hint}")
    return [known[name] for name in names]


@standard_floats()
def build(lowered: Module, target: str, options: Options, weights: dict[str, np.ndarray] | None = None) -> Executable:
    """Hand a module that has been through every required pass to its back end.

    `weights` holds the mutable weights that programs share. Any that it lacks are added, as the module starts them.
    """
    try:
        backend = importlib.import_module(BACKENDS[target])
    except ModuleNotFoundError as error:
        raise UnsupportedError(f"the {target} target needs {error.name}, which is not installed") from error
    check_memory(lowered.name, weights=sum(each.nbytes for each in lowered.weights.values()))
    weights = {} if weights is None else weights
    for name, start in lowered.weights.items():
        if name not in weights or (weights[name].shape, weights[name].dtype) != (start.shape, start.dtype):
            weights[name] = np.array(start, order="C")
    executable: Executable = backend.build(lowered, threads=options.threads, simulate=options.simulate, weights=weights)
    return executable


@without_collection()
def compile_module(module: Module, options: Options, weights: dict[str, np.ndarray] | None = None) -> Executable:
    module, pipeline = prepare(module, options)
    return build(pipeline.run(module), pipeline.target, options, weights)


@without_collection()
def compile_for_transposes(
    module: Module, options: Options, weights: dict[str, np.ndarray], wanted: Collection[int]
) -> tuple[Executable, frozenset[int]]:
    """A CPU program with the same results that takes some of the `wanted` inputs transposed, and their positions."""
    from passlab.passes.loops.column_major import take_transposed

    module, pipeline = prepare(module, options)
    cut = pipeline.names.index("assign-buffers")
    module, transposed = take_transposed(pipeline.with_passes(pipeline.passes[:cut]).run(module), wanted)
    return build(pipeline.with_passes(pipeline.passes[cut:]).run(module), "cpu", options, weights), transposed


def finish(snapshot: Module, options: Options) -> Executable:
    """Compile any snapshot with the required passes alone, so that it runs as it stands."""
    pipeline = passes_for(snapshot, options).required_only()
    return build(pipeline.run(snapshot), pipeline.target, options)
