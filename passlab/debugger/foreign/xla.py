"""A folder that XLA filled under `--xla_dump_to` and `--xla_dump_hlo_pass_re=.*`, as a recording.

module_0000.jit_f.before_optimizations.txt
module_0000.jit_f.0008.simplification.after_algsimp.before_simplify-sorts.txt
module_0000.jit_f.cpu_after_optimizations.txt
"""

from __future__ import annotations

import contextlib
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from passlab.core.errors import Error
from passlab.core.evaluate import checked_inputs
from passlab.debugger.foreign.hlo_snapshot import HloSnapshot
from passlab.debugger.inputs import random_arrays
from passlab.debugger.recording import Recording
from passlab.debugger.snapshot import Snapshot
from passlab.debugger.step import Step
from passlab.frontends.source import read_text
from passlab.frontends.trees import flatten

_FILE = re.compile(
    r"""(?P<prefix>\d+\.)?module_(?P<id>\d+)\.(?:(?P<name>.*?)\.)??
    (?: (?P<first>before_optimizations)
      | (?P<number>\d{4,})\.(?P<pipeline>.*?)\.after_(?P<step>.+?)(?:\.before_.+)?
      | (?:(?:sm_[\d.]+\w?_)?[a-z0-9]+_)?after_optimizations
    )\.txt""",
    re.VERBOSE | re.IGNORECASE,
)
_LAST_STEP = "after_optimizations"
_HELP = {
    "pipeline-start": "The start of XLA's pipeline {pipeline}. Any change here was made outside a pass.",
    _LAST_STEP: "The module that XLA generates code from. Any change here was made outside a pass.",
}


class _File(NamedTuple):
    order: float
    step: str
    pipeline: str
    path: Path


def open_dump(folder: str | os.PathLike[str], /, *args: Any, module: str | int | None = None) -> Recording:
    """`module` is a name such as "jit_f" or "f", a number, or both as in "module_0003.jit_f"."""
    name, files = _chosen(_modules(Path(folder)), module, folder)
    first = old = HloSnapshot(read_text(files[0].path), files[0].path.name)
    steps: list[Step] = []
    for file in files[files[0].order < 0 :]:
        try:
            text = read_text(file.path)
        except Error as error:  # one damaged file must not hide the others
            text = str(error)
        new = old if text == str(old) else HloSnapshot(text, file.path.name)
        if file.step != _LAST_STEP or new is not old:
            doc = _HELP.get(file.step, "One of XLA's passes, in its pipeline {pipeline}.").format(
                pipeline=file.pipeline
            )
            steps.append(Step(file.step, old, new, len(steps), doc))
        old = new
    return Recording(name, first, steps, _inputs([first, *(step.new for step in steps)], args))


def _modules(folder: Path) -> dict[tuple[int, str], list[_File]]:
    try:
        paths = list(folder.iterdir())
    except OSError as error:
        raise Error(f"cannot read {folder}: {error.strerror}") from None
    modules = defaultdict(list)
    for path in paths:
        if found := _FILE.fullmatch(path.name):
            order = -1 if found["first"] else float(found["number"] or "inf")
            file = _File(order, found["step"] or _LAST_STEP, found["pipeline"], path)
            modules[int(found["id"]), found["name"] or "module"].append(file)
    if not modules:
        raise Error(f"{folder} holds no dump of XLA's: make one with --xla_dump_to and --xla_dump_hlo_pass_re=.*")
    return {key: sorted(modules[key], key=lambda file: (file.order, file.path)) for key in sorted(modules)}


def _chosen(
    modules: dict[tuple[int, str], list[_File]], wanted: str | int | None, folder: object
) -> tuple[str, list[_File]]:
    def labels(id: int, name: str) -> list[str]:
        return [f"module_{id:04}.{name}", f"module_{id:04}", f"{id:04}", str(id), name, name.removeprefix("jit_")]

    matching = [key for key in modules if wanted is None or str(wanted) in labels(*key)]
    if len(matching) != 1:
        problem = f"{len(matching) or 'no'} modules{'' if wanted is None else f' called {wanted!r}'}"
        choices = ", ".join(labels(*key)[0] for key in matching or modules)
        raise Error(f"{folder} has {problem}. Give module= one of: {choices}")
    return matching[0][1], modules[matching[0]]


def _inputs(snapshots: Sequence[Snapshot], args: tuple[Any, ...]) -> list[np.ndarray]:
    """The arguments' leaves, held to the first snapshot that can run. Without any, random ones."""
    given = [each for each in flatten(args)[0] if each is not None]
    given = [each if isinstance(each, int | float | complex) else np.asarray(each) for each in given]
    for snapshot in snapshots:
        module = None
        with contextlib.suppress(Error):
            module = snapshot.module
        if module:
            return checked_inputs(module, given) if given else random_arrays(module.body.parameter_types)
    return [np.array(each) for each in given]
