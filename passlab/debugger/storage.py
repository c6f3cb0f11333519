"""The `.passlab` file: a ZIP archive of one JSON document and each array's bytes. See docs/passlab-files.md."""

from __future__ import annotations

import functools
import json
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from passlab.compiler import Options
from passlab.core.errors import Error, LimitError, ParseError, explained
from passlab.core.evaluate import checked_inputs
from passlab.core.op import require
from passlab.core.types import Type
from passlab.debugger.benchmark import Benchmark, Slowdown
from passlab.debugger.blame import Blame
from passlab.debugger.check import Check
from passlab.debugger.nans import FirstNan
from passlab.debugger.objects import Reader, Writer, checked
from passlab.debugger.recording import Recording
from passlab.debugger.snapshot import ModuleSnapshot, Snapshot
from passlab.debugger.step import Step
from passlab.debugger.writing import writing

FORMAT, VERSION = "passlab recording", 1
DOCUMENT = "recording.json"
MAX_DOCUMENT_BYTES = 256 << 20
MAX_COMPRESSION = 200  # of the document. Arrays are stored as they are, so none is larger than the file.

_RESULTS = {"check": Check, "blame": Blame, "benchmark": Benchmark, "slowdown": Slowdown, "first_nan": FirstNan}


def save(recording: Recording, path: Path) -> Path:
    writer = Writer()
    options = {**vars(recording.options), "pipeline": None}
    fields = {name: getattr(recording, name) for name in ("name", "first", "steps", "args", "sources")}
    results = {name: each for name, each in recording.results.items() if name in _RESULTS}
    parts = {name: writer.part(value) for name, value in {**fields, "options": options, "results": results}.items()}
    # One row to a line, so that an error can say where it is.
    rows = ",\n".join(json.dumps(row, separators=(",", ":")) for row in writer.rows)
    document = f'{json.dumps({"format": FORMAT, "version": VERSION, **parts})[:-1]}, "objects": [\n{rows}\n]}}\n'
    if len(document) > MAX_DOCUMENT_BYTES:
        raise LimitError(f"the recording's description would take more than {MAX_DOCUMENT_BYTES >> 20} MiB")
    with writing(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(DOCUMENT, document, zipfile.ZIP_DEFLATED, compresslevel=1)
        for number, array in enumerate(writer.arrays):
            archive.writestr(f"arrays/{number}", np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return path


def load(path: Path) -> Recording:
    try:
        size = path.stat().st_size
        if not path.is_file():
            raise Error(f"{path} is not a file")
        file = path.open("rb")
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror}") from error
    reader: Reader | None = None
    try:
        with file, zipfile.ZipFile(file) as archive:
            document = _document(archive, size)
            reader = Reader(functools.cache(functools.partial(_array, archive)))
            for row in document["objects"]:
                reader.add(row)
        return _recording({name: reader.value(part) for name, part in document.items() if name != "objects"})
    except LimitError as error:
        raise LimitError(f"{path} is past a limit: {error}") from None
    except json.JSONDecodeError as error:
        raise ParseError(f"{DOCUMENT} in {path} is damaged: {error.msg}", error.lineno, error.colno) from None
    except Exception as error:
        # Whatever a damaged archive, row or module trips over, it means this one thing.
        cause = str(error) if isinstance(error, zipfile.BadZipFile) else explained(error)
        line = len(reader.objects) + 2 if reader and len(reader.objects) < len(document.get("objects") or ()) else 1
        raise ParseError(f"{path} is not a passlab recording, or is damaged: {cause}", line, 1) from error


def _document(archive: zipfile.ZipFile, file_size: int) -> dict[str, Any]:
    require(sum(each.compress_size for each in archive.infolist()) <= file_size, "its members overlap")
    member = archive.getinfo(DOCUMENT)
    if member.file_size > min(MAX_DOCUMENT_BYTES, MAX_COMPRESSION * file_size):
        raise LimitError(
            f"{DOCUMENT} may hold {MAX_DOCUMENT_BYTES >> 20} MiB, and {MAX_COMPRESSION} times the file's size"
        )
    require(member.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED), "its compression is unknown")
    with archive.open(member) as stream:
        document = json.loads(stream.read(member.file_size).decode("utf-8-sig"))
    require(isinstance(document, dict) and document.get("format") == FORMAT, "it does not name this format")
    require(
        document.get("version") == VERSION,
        f"its version is {document.get('version')!r}, and this passlab reads {VERSION}",
    )
    require(isinstance(document.get("objects"), list), "it has no objects")
    return dict(document)


def _array(archive: zipfile.ZipFile, number: int, type: Type) -> np.ndarray:
    member = archive.getinfo(f"arrays/{number}")
    is_plain = member.compress_type == zipfile.ZIP_STORED and member.compress_size == member.file_size
    require(
        is_plain and member.file_size == type.nbytes, f"{member.filename} must hold the {type.nbytes:,} bytes of {type}"
    )
    data = np.frombuffer(archive.read(member), np.uint8)
    return np.array((data != 0) if type.dtype == bool else data.view(type.dtype)).reshape(type.shape)


def _recording(fields: dict[str, Any]) -> Recording:
    first, steps = checked(fields["first"], Snapshot), checked(fields["steps"], list[Step])
    require(all(step.index == at for at, step in enumerate(steps)), "its steps are out of order")
    require(
        all(step.old is old for step, old in zip(steps, [first, *(each.new for each in steps)], strict=False)),
        "a step is missing",
    )
    args = checked(fields["args"], tuple[np.ndarray, ...])
    for snapshot in {first, *(step.new for step in steps)}:
        if isinstance(snapshot, ModuleSnapshot):
            checked_inputs(snapshot.module, args)
    options = Options.of({**checked(fields["options"], dict[str, Any]), "pipeline": None})
    recording = Recording(checked(fields["name"], str), first, steps, args, options=options)
    recording.sources = checked(fields["sources"], dict[str, str])
    for name, result in checked(fields["results"], dict[str, Any]).items():
        recording.results[name] = checked(result, _RESULTS[name] | None)
    if benchmark := recording.results.get("benchmark"):
        benchmark.recording = recording
    return recording
