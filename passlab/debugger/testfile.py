"""`Recording.to_test`: a reduced fault as the text of a pytest file."""

from __future__ import annotations

import re
import textwrap
from typing import TYPE_CHECKING

import numpy as np

from passlab.core.errors import Error
from passlab.core.numerics import is_inexact
from passlab.core.op import OPS
from passlab.core.pipeline import Pass
from passlab.core.types import is_bfloat16
from passlab.debugger.blame import Blame
from passlab.debugger.embedding import Definitions
from passlab.debugger.progress import silent

if TYPE_CHECKING:
    from passlab.debugger.recording import Recording

TEMPLATE = """\
{summary}

{definitions}


PROGRAM = {program}


def test_{name}():
    inputs = [
{inputs}    ]
    pipeline = {pipeline}
    recording = pl.debug(pl.parse(PROGRAM), *inputs, pipeline=pipeline{options})
    assert recording.blame() is None
"""


def as_pytest(reduced: Recording) -> str:
    found: Blame | None = reduced.results["blame"]
    if found is None:
        raise Error("the fault does not come back when the passes run again, so no test can show it")
    module, definitions = reduced.module, Definitions()
    for op in sorted(module.body.ops):
        if OPS[op].expansion:
            definitions.composite(OPS[op])
    passes = _needed_passes(reduced, found)
    target = reduced.live_pipeline("to_test").target
    listed = ", ".join(repr(each.name) if each.stock else definitions.name_of_pass(each) for each in passes)
    pipeline = f"pl.pipeline([{listed}]{'' if target == 'cpu' else f', target={target!r}'})"
    for each in passes:
        if each.options:
            options = ", ".join(f"{name}={definitions.expression(value)}" for name, value in each.options.items())
            pipeline += f".configure({each.name!r}, {options})"
    return TEMPLATE.format(
        summary=_quoted(f"Reduced from a recording of {reduced.name}.\n\n{found.message}\n"),
        inputs="".join(_wrapped(f"{_array(each, definitions)},") for each in found.inputs),
        definitions=definitions,
        program=_quoted(f"\n{module}"),
        name=re.sub(r"\W", "_", found.rule, flags=re.ASCII),
        pipeline=pipeline,
        options=", simulate=True" * reduced.options.simulate,
    )


def _needed_passes(reduced: Recording, found: Blame) -> list[Pass]:
    """The blamed pass, and those before it without which it is not blamed."""
    pipeline = reduced.live_pipeline("to_test")
    steps = reduced.steps if found.step.index is None else reduced.steps[: found.step.index + 1]
    passes = [step.live for step in steps if step.live and (step.changed or step is found.step)]
    if found.step.error and found.step.error.is_overdue:
        return passes
    for each in passes[:-1]:
        fewer = [other for other in passes if other is not each]
        completed = pipeline.with_passes(fewer).completed(reduced.module.level)
        again = reduced.of(reduced.module, found.inputs, reduced.options, pipeline=completed).blame(progress=silent)
        if again and again.rule == found.rule:
            passes = fewer
    return passes


def _array(array: np.ndarray, definitions: Definitions) -> str:
    """An expression with the very same bits."""
    dtype = f"np.{array.dtype.name}"
    if is_bfloat16(array.dtype):
        dtype = f"{definitions.imported('ml_dtypes')}.bfloat16"

    def spelled(number: np.generic) -> str:
        if np.iscomplexobj(number):
            return f"complex({spelled(number.real)}, {spelled(number.imag)})"
        text = str(float(number) if is_bfloat16(array.dtype) else number)
        return re.sub("inf|nan", r"np.\g<0>", text) if is_inexact(array.dtype) else text

    shape = "" if array.ndim == 1 else f".reshape({array.shape})"
    return f"np.array([{', '.join(map(spelled, array.reshape(-1)))}], {dtype}){shape}"


def _wrapped(item: str) -> str:
    """As the lines of one item in the list of inputs."""
    return textwrap.fill(item, 120, initial_indent=" " * 8, subsequent_indent=" " * 12, break_on_hyphens=False) + "\n"


def _quoted(text: str) -> str:
    """A triple-quoted string, in which no name from a model can end the string."""
    lines = (line.encode("unicode_escape").decode().replace('"""', '\\"\\"\\"') for line in text.split("\n"))
    return '"""' + "\n".join(lines) + '"""'
