"""Hold the first snapshot against what the program came from, and against the values that the user expects."""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from passlab.compiler import sources
from passlab.compiler.runner import named_values
from passlab.core.errors import Error
from passlab.core.ir import Module, Node, Region
from passlab.core.numerics import is_inexact, round_to, widen
from passlab.core.text.printer import format_value
from passlab.debugger.findings import SAME, Finding, worst_finding
from passlab.debugger.isolation import NATIVE_SECONDS, isolated
from passlab.debugger.judge import Expression, Shaker, Tolerance, judge
from passlab.debugger.runs import Run, evaluate
from passlab.debugger.shaking import CONTRACTION_ULPS, Shake, Shaken, hides_roundings
from passlab.frontends.source import Traced
from passlab.frontends.trees import flatten

# Another library may add a sum's terms one after the other, which can cost half a ULP for each.
_FOREIGN = Shake(ulps_per_term=0.5, running_ulps=4 * CONTRACTION_ULPS, moves_in_kernel=lambda instruction: True)


@dataclass(frozen=True)
class Origin:
    """A way to run the source without passlab."""

    name: str
    prepare: Callable[[Sequence[np.ndarray]], Callable[[], Any]]  # from the module's inputs to a call that can be timed
    outputs: Callable[[Any], dict[int, Any]]  # from that call's result to the outputs, by position
    is_native: bool = False  # then it runs in a child process, which also takes its copy of the weights away

    def run(self, inputs: Sequence[np.ndarray]) -> dict[int, Any]:
        with np.errstate(all="ignore"):
            return self.outputs(self.prepare(inputs)())


def origin_of(source: Any, call: tuple[Any, ...], traced: Traced) -> Origin | None:
    """None where nothing else can run the source, or where running it again would change something."""
    source = getattr(source, "passlab_given", source)
    if traced.module.body.has_effect or traced.module.weights:
        return None
    if sources.is_function(source):
        return _function_origin(source, call, traced)
    is_onnx = ".onnx" in sources.front_end(source).suffixes
    return _onnx_origin(source, call, traced.module) if is_onnx and importlib.util.find_spec("onnxruntime") else None


def _function_origin(function: Callable[..., Any], call: tuple[Any, ...], traced: Traced) -> Origin:
    leaves, tree = flatten(call)

    def prepare(inputs: Sequence[np.ndarray]) -> Callable[[], Any]:
        copies = list(leaves)
        for at, array in zip(traced.inputs, inputs, strict=True):
            copies[at] = array.copy() if isinstance(leaves[at], np.ndarray) else leaves[at]
        args, kwargs = tree.build(copies)
        return lambda: function(*args, **kwargs)

    return Origin("NumPy", prepare, lambda result: _by_position(result, traced))


def _by_position(result: Any, traced: Traced) -> dict[int, Any]:
    """The outputs within a result that is nested as the function nests it."""
    markers = tuple(np.empty(0) for _ in traced.module.body.outputs)
    positions = {id(marker): position for position, marker in enumerate(markers)}
    pattern = flatten(traced.rebuild(markers) if traced.rebuild else markers)[0]
    leaves = flatten(result)[0]
    if len(leaves) != len(pattern):
        raise Error(f"the program gives {len(pattern)} values, not {len(leaves)}")
    return {
        positions[id(marker)]: leaf for marker, leaf in zip(pattern, leaves, strict=True) if id(marker) in positions
    }


def _onnx_origin(model: Any, call: tuple[Any, ...], module: Module) -> Origin:
    def prepare(inputs: Sequence[np.ndarray]) -> Callable[[], Any]:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        given = os.fspath(model) if isinstance(model, str | os.PathLike) else model.SerializeToString()
        session = onnxruntime.InferenceSession(given, options, providers=["CPUExecutionProvider"])
        feed = {each.name: np.asarray(arg) for each, arg in zip(session.get_inputs(), call[0], strict=False)}
        feed |= {name: np.asarray(arg) for name, arg in call[1].items()}
        feed |= {module.names[id]: array for id, array in zip(module.body.parameter_ids, inputs, strict=True)}
        return lambda: session.run(None, feed)

    return Origin("ONNX Runtime", prepare, lambda result: dict(enumerate(result)), is_native=True)


def against_origin(run: Run, origin: Origin) -> Finding | None:
    """None if the other library cannot run the program, which says nothing about passlab."""
    if run.module.flush_denormals:  # which the other library does not
        run = evaluate(run.module.replace(flush_denormals=False), run.inputs)
    finding = _against_origin(run, origin, run.inputs, cast=False)
    if finding and finding.difference and finding.verdict == "wrong" and not origin.is_native:
        # It may be NumPy that is off, as where it squares float16 numbers in float16. Then it is right on wider inputs.
        wide = _against_origin(run, origin, list(map(widen, run.inputs)), cast=True)
        return wide if wide and wide.verdict != "wrong" else finding
    return finding


def _against_origin(run: Run, origin: Origin, inputs: Sequence[np.ndarray], cast: bool) -> Finding | None:
    try:
        outputs = isolated(origin.run, inputs, seconds=NATIVE_SECONDS) if origin.is_native else origin.run(inputs)
    except Exception:
        return None
    return _against_outputs(run, outputs, cast)


def _against_outputs(run: Run, outputs: Mapping[int, Any], cast: bool) -> Finding:
    ids = run.module.body.outputs
    return _against(run, [(f"output {at}", ids[at], np.asarray(each)) for at, each in outputs.items()], cast)


def against_expected(run: Run, expected: Any, origin: Origin | None) -> Finding:
    """`expected` is the outputs, nested as the program gives them or flat, or a dict from names to values."""
    module = run.module
    ids = module.body.outputs
    names = {*module.names.values(), *(f"%{id}" for id in module.definitions)}
    if origin and origin.name == "NumPy" and not (isinstance(expected, Mapping) and names.issuperset(expected)):
        with contextlib.suppress(Error):  # it is not nested as the function's result is
            return _against_outputs(run, origin.outputs(expected), cast=True)
    if isinstance(expected, Mapping):
        named = named_values(module, list(map(str, expected)), "expected")
        inner = {each[-1]: np.asarray(value) for each, value in zip(named, expected.values(), strict=True)}
        if not inner.keys() <= run.values.keys():
            raise Error("expected= can name only values that are outside loops and branches")
        labels = {id: f"the value {format_value(id, module.names)}" for id in module.definitions if id in inner}
        return _against(run, [(label, id, inner[id]) for id, label in labels.items()], cast=True)
    is_one_array = len(ids) == 1 and not (
        isinstance(expected, list | tuple | Mapping) and _is_whole(flatten(expected)[0], module)
    )
    leaves = [expected] if is_one_array else flatten(expected)[0]
    if len(leaves) != len(ids):
        raise Error(f"expected= has {len(leaves)} arrays, but the program has {len(ids)} outputs")
    return _against_outputs(run, dict(enumerate(leaves)), cast=True)


def _is_whole(leaves: list[Any], module: Module) -> bool:
    """Whether a nest holds the one output as an array or a scalar, and not the elements of that output."""
    return bool(leaves) and (isinstance(leaves[0], np.ndarray) or not module.body.output_types[0].shape)


def _against(run: Run, references: Sequence[tuple[str, int, np.ndarray]], cast: bool) -> Finding:
    """Here the snapshot's values are under test, but it is their expression whose bound can be measured."""
    module, ids = run.module, tuple(id for _, id, _ in references)
    cut = Region(module.body.parameters, module.body.body, ids, ())
    trial = functools.cache(lambda number: Shaken(module, run, _FOREIGN, number).run(cut, *run.inputs))
    expands = any(map(hides_roundings, module.body.walk()))

    def finding_for(at: int, label: str, id: int, reference: np.ndarray) -> Finding:
        value, node = run.values[id], Node(module, module.definition(id))
        if cast and _has_kind_of(reference.dtype, value.dtype):
            reference = round_to(reference, value.dtype)
        if (reference.dtype, reference.shape) != (value.dtype, value.shape):
            got, want = (f"{each.dtype}{list(each.shape)}" for each in (value, reference))
            return Finding("wrong", problem=f"{label} is {got}, not {want}", node=node)
        shaker = Shaker(lambda number: [trial(number)[at]], None if expands else [value])
        expression = Expression([label], [value], None, [shaker], is_long=True)
        difference = judge(expression, [reference], Tolerance(flush_denormals=module.flush_denormals))
        return Finding(difference.verdict, difference.reversed(), node=node) if difference else SAME

    return worst_finding(finding_for(at, *each) for at, each in enumerate(references))


def _has_kind_of(given: np.dtype[Any], wanted: np.dtype[Any]) -> bool:
    """Whether numbers of one dtype can stand for those of the other."""

    def rank(dtype: np.dtype[Any]) -> int:
        return 3 if dtype.kind == "c" else 2 if is_inexact(dtype) else 1 if dtype.kind in "biu" else 4

    return rank(given) <= rank(wanted)
