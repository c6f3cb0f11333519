"""From the words of a command line to pipelines, sources and arrays."""

from __future__ import annotations

import argparse
import importlib.util
import re
import sys
import zipfile
from collections.abc import Mapping, Sequence
from importlib.machinery import SourceFileLoader
from pathlib import Path
from typing import Any

import numpy as np

import passlab as pl
from passlab.core.rewrite import Rule
from passlab.core.types import DTYPES, tensor
from passlab.debugger.inputs import random_arrays
from passlab.debugger.raised import explained_with_place
from passlab.debugger.recording import Recording

DEFAULT_PLACE = "fold-constants"  # loaded rules go before this pass, unless something says otherwise


def load_python(file: str) -> dict[str, Any]:
    """Import a file under its own name, so that a generated test can import its rules too."""
    path = Path(file).resolve()
    if not path.is_file():
        raise pl.Error(f"there is no file {file}")
    if getattr(known := sys.modules.get(path.stem), "__file__", None) == str(path):
        return vars(known)
    loader = SourceFileLoader(path.stem, str(path))
    spec = importlib.util.spec_from_loader(path.stem, loader)
    assert spec
    module = importlib.util.module_from_spec(spec)
    sys.modules.setdefault(path.stem, module)
    sys.path.append(str(path.parent))
    try:
        loader.exec_module(module)
    except (Exception, SystemExit) as error:
        raise pl.Error(f"{file} failed as it was loaded: {explained_with_place(error)}") from error
    return vars(module)


def protect_inputs(args: argparse.Namespace) -> None:
    """Refuse to write over a file that the command reads. IR text and recordings may be updated in place."""
    given = vars(args)
    source = re.sub(r":\w+$", "", given.get("source", ""))
    read = [*given.get("load", ()), *given.get("inputs", ()), given.get("expected") or "", source]
    for option in ("output", "save", "test"):
        written = Path(given.get(option) or "")
        own_suffix = ".passlab" if option == "save" else ".plir" if args.command.__name__ == "opt" else None
        is_update = written.suffix.lower() == own_suffix
        if written.is_file() and not is_update and written.resolve() in (Path(each).resolve() for each in read):
            raise pl.Error(f"--{option} would write over {written}, which this command reads")


def pipeline_of(args: argparse.Namespace, target: str | None = None) -> pl.Pipeline | None:
    """None where the command line leaves it to the source."""
    loaded = {name: value for file in args.load for name, value in load_python(file).items()}
    if not (args.load or args.passes is not None or args.insert or args.without):
        return None

    def named(name: str) -> Any:
        own = loaded.get(name.replace("-", "_"))
        return own if callable(own) and not getattr(own, "__module__", "").startswith("numpy") else name

    target = args.target or target or "cpu"
    own = next(
        (each for each in (loaded.get("pipeline"), loaded.get("PIPELINE")) if isinstance(each, pl.Pipeline)), None
    )
    pipeline = own or pl.pipeline(target)
    if args.passes is not None:
        pipeline = pl.pipeline(map(named, _words(args.passes)), target=target)
    elif not own and not args.insert:
        rules = dict.fromkeys(each for each in loaded.values() if isinstance(each, Rule))
        if args.load and not rules:
            print(
                "passlab: no loaded file has a rule or a pipeline, so only stock passes run. Add one with --insert",
                file=sys.stderr,
            )
        for rule in rules:
            pipeline = pipeline.insert(rule, before=DEFAULT_PLACE)
    for text in args.insert:
        if not (match := re.fullmatch(r"([\w-]+)(?::(before|after)=(.+))?", text)):
            raise pl.Error(f"--insert takes NAME, NAME:before=PASS or NAME:after=PASS, not {text!r}")
        pipeline = pipeline.insert(named(match[1]), **{match[2] or "before": match[3] or DEFAULT_PLACE})
    return pipeline.without(*_words(args.without))


def options_of(args: argparse.Namespace) -> dict[str, Any]:
    names = ("target", "threads", "fast_math", "flush_denormals", "simulate")
    return {name: value for name in names if (value := getattr(args, name)) is not None}


def _words(text: str) -> list[str]:
    return [word.strip() for word in text.split(",") if word.strip()]


def shapes_of(args: argparse.Namespace) -> dict[str, tuple[int, ...]] | None:
    shapes = {}
    for text in args.shape:
        if not (match := re.fullmatch(r"(.+)=((?:\d{1,15}[,x]?)*)", text)):
            raise pl.Error(f"--shape takes NAME=1,3,224,224, not {text!r}")
        shapes[match[1]] = tuple(map(int, re.findall(r"\d+", match[2])))
    return shapes or None


def source_of(text: str) -> Any:
    if text == "-":
        try:
            return pl.parse(sys.stdin.buffer.read().decode("utf-8-sig"))
        except UnicodeDecodeError as error:
            raise pl.ParseError(f"standard input is not UTF-8 text: {error}") from None
    if match := re.fullmatch(r"(.+\.py)(?::(\w+))?", text, re.IGNORECASE):
        if not callable(function := load_python(match[1]).get(match[2] or "")):
            raise pl.Error(f"name a function of {match[1]}, as in {match[1]}:softmax")
        return function
    return text


def is_recording(text: str) -> bool:
    return text.lower().endswith((".passlab", ".ll")) or Path(text).is_dir()


def read_arrays(file: str) -> np.ndarray | dict[str, np.ndarray]:
    try:
        with open(file, "rb") as opened:
            if not opened.read(6).startswith((np.lib.format.MAGIC_PREFIX, b"PK")):
                raise ValueError("it is not an .npy or .npz file")  # NumPy would advise unpickling it
        content = np.load(file, allow_pickle=False)
        if isinstance(content, np.ndarray):
            return content
        with content:
            return dict(content)
    except (OSError, ValueError, EOFError, MemoryError, zipfile.BadZipFile) as error:
        raise pl.Error(f"cannot read arrays from {file}: {error}") from None


def inputs_of(args: argparse.Namespace, names: Sequence[str] = ()) -> list[np.ndarray]:
    """An .npz file gives its arrays by the inputs' names where it has just those, and else in its own order."""
    arrays: list[np.ndarray] = []
    for text in args.inputs:
        if match := re.fullmatch(r"(\w+)\[([\d, ]*)\]", text):
            if match[1] not in DTYPES:
                raise pl.Error(f"there is no dtype {match[1]!r}: the dtypes are {', '.join(DTYPES)}")
            arrays += random_arrays([tensor(DTYPES[match[1]], map(int, _words(match[2])))], args.seed + len(arrays))
        elif isinstance(content := read_arrays(text), Mapping):
            arrays += [content[name] for name in (names if content.keys() == set(names) else content)]
        else:
            arrays.append(content)
    return arrays


def call_of(args: argparse.Namespace) -> tuple[Any, list[np.ndarray], dict[str, Any]]:
    """The source, its inputs and the options."""
    for file in args.load:
        load_python(file)  # first, as the source may hold an op that it declares
    source, shapes = source_of(args.source), shapes_of(args)
    options = {**options_of(args), **({"shapes": shapes} if shapes else {})}
    if callable(source):
        if not args.inputs:
            raise pl.Error("a function needs inputs: give .npy files, or types such as 'f32[8,64]'")
        code = getattr(source, "__code__", None)
        inputs, target = inputs_of(args, code.co_varnames[: code.co_argcount] if code else ()), None
    else:
        inputs, target = _inputs_and_target(args, source, shapes)
    return source, inputs, {**options, "pipeline": pipeline_of(args, target)}


def _inputs_and_target(args: argparse.Namespace, source: Any, shapes: Any) -> tuple[list[np.ndarray], str | None]:
    try:
        module = pl.load(source, shapes)
    except pl.Error:
        if not args.inputs:
            raise
        return inputs_of(args), None  # they may give the shapes that the file leaves open
    names = [module.names.get(id, f"%{id}") for id in module.body.parameter_ids]
    return inputs_of(args, names) or random_arrays(module.body.parameter_types, args.seed), module.target


def recording_of(args: argparse.Namespace) -> Recording:
    if not is_recording(args.source):
        source, inputs, options = call_of(args)
        return pl.debug(source, *inputs, **options)
    pipeline, options = pipeline_of(args), options_of(args)
    recording = pl.open(args.source, *inputs_of(args), **({"module": args.module} if args.module else {}))
    return recording.rerun(pipeline, **options) if pipeline is not None or options else recording
