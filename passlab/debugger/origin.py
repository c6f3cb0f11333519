"""Hold the first snapshot against what the program came from, and against the values that the user expects."""

from __future__ import annotations

import importlib.util
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from passlab.compiler import sources
from passlab.compiler.runner import named_values
from passlab.core.errors import Error
from passlab.core.ir import Module, Node
from passlab.core.numerics import is_inexact, round_to
from passlab.core.text.printer import format_value
from passlab.debugger.findings import SAME, Finding
from passlab.debugger.isolation import NATIVE_SECONDS, isolated
from passlab.debugger.judge import Expression, Tolerance, judge, worst
from passlab.debugger.runs import Run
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
        args = tree.build(copies)
        return lambda: function(*args)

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
        feed = {each.name: np.asarray(arg) for each, arg in zip(session.get_inputs(), call, strict=False)}
        feed |= {module.names[id]: array for id, array in zip(module.body.parameter_ids, inputs, strict=True)}
        return lambda: session.run(None, feed)

    return Origin("ONNX Runtime", prepare, lambda result: dict(enumerate(result)), is_native=True)


def against_origin(run: Run, origin: Origin) -> Finding | None:
    """None if the other library cannot run the program, which says nothing about passlab."""
    try:
        outputs = (
            isolated(origin.run, run.inputs, seconds=NATIVE_SECONDS) if origin.is_native else origin.run(run.inputs)
        )
    except Exception:
        return None
    ids = run.module.body.outputs
    return _against(run, [(f"output {at}", ids[at], np.asarray(each)) for at, each in outputs.items()], cast=False)


def against_expected(run: Run, expected: Any, origin: Origin | None) -> Finding:
    """`expected` is the outputs, nested as the program gives them or flat, or a dict from names to values."""
    module = run.module
    ids = module.body.outputs
    names = {*module.names.values(), *(f"%{id}" for id in module.definitions)}
    is_nested = (
        origin is not None and origin.name == "NumPy" and isinstance(expected, Mapping) and names.isdisjoint(expected)
    )
    if isinstance(expected, Mapping) and not is_nested:
        named = named_values(module, list(map(str, expected)), "expected")
        inner = {each[-1]: np.asarray(value) for each, value in zip(named, expected.values(), strict=True)}
        if not inner.keys() <= run.values.keys():
            raise Error("expected= can name only values that are outside loops and branches")
        ordered = (id for id in module.definitions if id in inner)
        return _against(
            run, [(f"the value {format_value(id, module.names)}", id, inner[id]) for id in ordered], cast=True
        )
    is_one_array = len(ids) == 1 and not (
        isinstance(expected, list | tuple | Mapping) and isinstance(next(iter(flatten(expected)[0]), None), np.ndarray)
    )
    leaves = [expected] if is_one_array else flatten(expected)[0]
    if len(leaves) != len(ids):
        raise Error(f"expected= has {len(leaves)} arrays, but the program has {len(ids)} outputs")
    return _against(run, [(f"output {at}", ids[at], np.asarray(each)) for at, each in enumerate(leaves)], cast=True)


def _against(run: Run, references: Sequence[tuple[str, int, np.ndarray]], cast: bool) -> Finding:
    """Here the snapshot's values are under test, but it is their expression whose bound can be measured."""
    module, findings = run.module, []
    trials: dict[int, dict[int, np.ndarray]] = {}

    def shaken(trial: int) -> dict[int, np.ndarray]:
        if trial not in trials:
            ids = tuple(id for _, id, _ in references)
            body = module.body
            outputs = Shaken(module, run, _FOREIGN, trial).run(
                type(body)(body.parameters, body.body, ids, ()), *run.inputs
            )
            trials[trial] = dict(zip(ids, outputs, strict=True))
        return trials[trial]

    expands = any(map(hides_roundings, module.body.walk()))
    for label, id, reference in references:
        value, node = run.values[id], Node(module, module.definition(id))
        if (
            cast
            and reference.dtype.kind in "biufc" + value.dtype.kind
            and (is_inexact(value.dtype) or not is_inexact(reference.dtype))
        ):
            reference = round_to(reference, value.dtype)
        if (reference.dtype, reference.shape) != (value.dtype, value.shape):
            got, want = (f"{each.dtype}{list(each.shape)}" for each in (value, reference))
            return Finding("wrong", problem=f"{label} is {got}, not {want}", node=node)
        expression = Expression([label], [value], None, lambda trial, id=id: [shaken(trial)[id]], expands)  # type: ignore[misc]
        difference = judge(expression, [reference], Tolerance(flush_denormals=module.flush_denormals))
        if difference:
            findings.append(Finding(difference.verdict, difference.reversed(), node=node))
            if difference.verdict == "wrong":
                return findings[-1]
    largest = worst([each.difference for each in findings])
    return next((each for each in findings if each.difference is largest), SAME)
