"""From source to PTX, and what ptxas makes of that. None of it needs a GPU."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from passlab.backends.cuda.source import Source
from passlab.core.errors import Error, UnsupportedError

DEFAULT_ARCHITECTURE = "sm_90"
INSTALL = "pip install '.[cuda]' in passlab's clone"
PTXAS_SECONDS = 300
MOST_COMPILED = 1024
COMPILED: dict[tuple[Source, str], str] = {}  # the latest PTX, by source and architecture


def intrinsics() -> ModuleType:
    if importlib.util.find_spec("numba_cuda") is None:
        raise UnsupportedError(f"this needs numba-cuda: {INSTALL}")
    try:
        return importlib.import_module("passlab.backends.cuda.intrinsics")
    except (ImportError, AttributeError) as error:  # as with a NumPy that is too new for it
        raise UnsupportedError(f"numba-cuda does not load ({error}): {INSTALL}") from error


def why_no_gpu() -> str | None:
    try:
        return None if intrinsics().cuda.is_available() else "no CUDA driver or GPU was found"
    except UnsupportedError as error:
        return str(error)


def has_gpu() -> bool:
    return why_no_gpu() is None


def _python_function(source: Source, capability: tuple[int, int]) -> tuple[Callable[..., None], Any]:
    """The kernel for numba to compile, and its signature."""
    names: dict[str, Any] = {"__name__": __name__}
    types = intrinsics().types
    exec(compile(str(source), f"<{source.name}>", "exec"), names)
    if capability < (8, 0):
        if "mma_bfloat16(" in source.function:
            hint = 'pl.pipeline("cuda").configure("stage-products", tensor_cores=False)'
            raise UnsupportedError(f"tensor cores take bfloat16 only from sm_80 on: compile with pipeline={hint}")
        names["mma_float16"] = names["mma_float16_in_halves"]
    pointers = (types.CPointer(intrinsics().numba_type(each.type.dtype)) for each in source.parameters)
    return names[source.name], types.void(*pointers)


def remember(source: Source, architecture: str, text: str) -> str:
    COMPILED[source, architecture] = text
    for oldest in list(COMPILED)[:-MOST_COMPILED]:
        COMPILED.pop(oldest, None)
    return text


def ptx(source: Source, architecture: str) -> str:
    return COMPILED.get((source, architecture)) or remember(source, architecture, _compiled(source, architecture))


def _compiled(source: Source, architecture: str) -> str:
    if not (found := re.fullmatch(r"sm_(\d+)(\d)", str(architecture))):
        raise Error(f"an architecture is written like 'sm_90', not {architecture!r}")
    capability = int(found[1]), int(found[2])
    function, signature = _python_function(source, capability)
    try:
        text: str = intrinsics().cuda.compile_ptx(function, signature, cc=capability, launch_bounds=source.threads)[0]
    except Exception as error:
        raise Error(f"numba-cuda could not compile {source.name} for {architecture}: {error}") from error
    return text


@dataclass(frozen=True)
class Resources:
    """What ptxas gives a kernel."""

    name: str
    blocks: int
    threads: int
    registers: int
    shared_bytes: int
    spilled_bytes: int
    stack_bytes: int

    def __str__(self) -> str:
        return (
            f"{self.name}: {self.blocks} blocks of {self.threads} threads, {self.registers} registers, "
            f"{self.shared_bytes} bytes of shared memory, {self.spilled_bytes} of spills, {self.stack_bytes} of stack"
        )


def _ptxas() -> str:
    wheels = (str(folder) for entry in sys.path for folder in Path(entry).glob("nvidia/*/bin"))
    found = next(filter(None, (shutil.which("ptxas", path=folder) for folder in (*wheels, None))), None)
    if found is None:
        raise UnsupportedError(f"this needs ptxas: {INSTALL}")
    return found


@functools.lru_cache(maxsize=256)
def resources(source: Source, architecture: str) -> Resources:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.ptx").write_text(ptx(source, architecture), encoding="utf-8")
        command = [_ptxas(), "--verbose", f"--gpu-name={architecture}", "kernel.ptx"]
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=PTXAS_SECONDS, check=False)
    report = done.stdout + done.stderr
    if done.returncode or "registers" not in report:
        raise Error(f"ptxas refused {source.name}: {report.strip()}")
    units = ("registers", "bytes smem", "bytes spill stores", "bytes stack frame")
    figures = (max(map(int, re.findall(rf"(\d+) {unit}", report)), default=0) for unit in units)
    return Resources(source.name, source.blocks, source.threads, *figures)
