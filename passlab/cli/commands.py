"""One function for each command. It returns the exit code, and its docstring is its help."""

from __future__ import annotations

import json
import re
import subprocess
import sys
import tempfile
import webbrowser
from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np

import passlab as pl
from passlab.cli import arguments
from passlab.compiler import Options, runner
from passlab.debugger.follow import Statistics
from passlab.debugger.recording import Recording
from passlab.debugger.report import plain
from passlab.debugger.writing import writing
from passlab.frontends.trees import flatten

FINE, FAULT, UNCHECKED = 0, 1, 3


def opt(args: Namespace) -> int:
    """Run passes on a module, and print the result as text."""
    for file in args.load:
        arguments.load_python(file)
    if callable(source := arguments.source_of(args.source)):
        raise pl.Error("opt takes no inputs, so it cannot trace a function: write str(pl.trace(...)) to a .plir file")
    if arguments.is_recording(args.source) and not (source := pl.open(source).first.module):
        raise pl.Error(f"passlab cannot compile the program in {args.source}")
    module = pl.load(source, arguments.shapes_of(args))
    chosen = arguments.pipeline_of(args, module.target)
    options = Options.of({**arguments.options_of(args), "pipeline": chosen})
    module, completed = runner.prepare(module, options)
    recording = Recording.of(module, (), options, pipeline=completed if args.passes is None else chosen)
    for step in recording.steps:
        if step.error or (args.print_changed and step.changed):
            print(f"*** {step.headline()}", *([] if step.error else [step.diff()]), sep="\n", file=sys.stderr)
    if any(step.error for step in recording.steps):
        return FAULT
    text = str(recording.last)
    if args.json:
        text = json.dumps({**recording.to_json(), "module": text}, indent=2) + "\n"
    if args.output:
        _write(args.output, text)
    else:
        sys.stdout.write(text)
    return FINE


def run(args: Namespace) -> int:
    """Compile a program, run it once, and print its outputs."""
    if arguments.is_recording(args.source):
        recording = arguments.recording_of(args)
        result = recording.executable.run(*recording.args)
    else:
        source, inputs, options = arguments.call_of(args)
        result = pl.jit(source, **options)(*inputs)
    outputs = {f"output{at}": np.asarray(each) for at, each in enumerate(flatten(result)[0]) if each is not None}
    if args.output:
        with writing(args.output) as file:
            np.savez(file, **outputs)  # type: ignore[arg-type]
    facts = [
        {**Statistics.of(each).to_json(), **({} if args.output else {"values": plain(each.tolist())})}
        for each in outputs.values()
        if args.json
    ]
    lines = [f"{name}: {each.dtype}{list(each.shape)}, {Statistics.of(each)}\n{each}" for name, each in outputs.items()]
    _show(args, "\n".join(lines), {"outputs": facts})
    return FINE


def check(args: Namespace) -> int:
    """Give each step a verdict: same, rounding, wrong or unchecked."""
    recording = arguments.recording_of(args)
    result = recording.check(args.edges, _expected(args))
    _keep(args, recording)
    _show(args, result, result.to_json())
    return FINE if result.ok else FAULT if result.first_wrong else UNCHECKED


def blame(args: Namespace) -> int:
    """Name the first wrong rewrite."""
    recording = arguments.recording_of(args)
    found = recording.blame(args.edges, _expected(args))
    _keep(args, recording)
    _show(args, found or "No rewrite is to blame.", found and found.to_json())
    return FAULT if found else FINE


def reduce(args: Namespace) -> int:
    """Print a minimal program on which the same rule is wrong."""
    recording = arguments.recording_of(args)
    stock = pl.pipeline(recording.options.target or "cpu").names
    if recording.pipeline is None and all(step.name in stock for step in recording.steps):
        recording = recording.rerun()
    return _show_reduced(args, recording.reduce() if recording.blame(args.edges) else None, "No rewrite is to blame.")


def fuzz(args: Namespace) -> int:
    """Check random programs on a pipeline, and reduce the first fault."""
    pipeline = arguments.pipeline_of(args) or args.target or "cpu"
    found = pl.fuzz(
        pipeline, seed=args.seed, seconds=args.seconds, programs=args.programs, **arguments.options_of(args)
    )
    return _show_reduced(args, found, "No fault was found.")


def bench(args: Namespace) -> int:
    """Time the program after each pass, and each kernel."""
    result = arguments.recording_of(args).benchmark()
    slowdown = result.blame() if args.blame else None
    text = f"{result}\n\n{slowdown or 'No rewrite costs time.'}" if args.blame else result
    _show(args, text, {**result.to_json(), "blame": plain(slowdown)})
    return FAULT if slowdown else FINE


def view(args: Namespace) -> int:
    """Write the debugger as one page that works offline, and open it."""
    recording = arguments.recording_of(args)
    if args.check and not recording.check().ok:
        recording.blame()
    path = recording.to_html(args.output or Path(tempfile.mkdtemp(prefix="passlab-")) / "recording.html")
    _show(args, path, {"path": str(path)})
    if not args.output:
        webbrowser.open(path.resolve().as_uri())
    return FINE


def lab(args: Namespace) -> int:
    """Open JupyterLab on a copy of the notebooks. Other options go to JupyterLab."""
    folder = copy_notebooks(Path(args.dir))
    start = ["--LabApp.default_url=/lab/tree/tour.ipynb"] if (folder / "tour.ipynb").exists() else []
    # In a container, root is often the only user. The server still needs its token, and listens on localhost alone.
    settings = [f"--ServerApp.root_dir={folder}", "--ServerApp.allow_root=True", *start]
    process = subprocess.Popen([sys.executable, "-m", "jupyterlab", *settings, *args.jupyter])
    while True:
        try:
            return process.wait()
        except KeyboardInterrupt:
            continue  # JupyterLab got it too, and asks whether to stop


def copy_notebooks(folder: Path) -> Path:
    """Add the notebooks that the folder lacks. One that is there may have been edited, and stays as it is."""
    package = Path(pl.__file__).parent
    originals = package / "notebooks" if (package / "notebooks").is_dir() else package.parent / "notebooks"
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for original in originals.glob("[!.]*.*"):
            if not (copy := folder / original.name).exists():
                with writing(copy) as file:
                    file.write(original.read_bytes())
    except OSError as error:
        raise pl.Error(f"cannot copy the notebooks to {folder}: {error.strerror}") from error
    return folder.resolve()


def _expected(args: Namespace) -> Any:
    """What `run -o` wrote counts as the outputs."""
    expected = arguments.read_arrays(args.expected) if args.expected else None
    if isinstance(expected, dict) and all(re.fullmatch(r"(output|arr_)\d+", name) for name in expected):
        return tuple(expected.values())
    return expected


def _show_reduced(args: Namespace, reduced: Recording | None, otherwise: str) -> int:
    if not reduced:
        _show(args, otherwise, None)
        return FINE
    found = reduced.results["blame"]
    _keep(args, reduced)
    if args.test:
        _write(args.test, reduced.to_test())
    notes = [
        *str(found).splitlines(),
        *(line for at, each in enumerate(reduced.args) for line in f"input {at}: {each!r}".splitlines()),
    ]
    facts = {
        "blame": plain(found),
        "module": str(reduced.module),
        "inputs": plain([each.tolist() for each in reduced.args]),
    }
    _show(args, "\n".join([str(reduced.module), *(f"# {line}".rstrip() for line in notes)]), facts)
    return FAULT


def _keep(args: Namespace, recording: Recording) -> None:
    if args.save:
        recording.save(args.save)


def _show(args: Namespace, text: Any, facts: Any) -> None:
    print(json.dumps(facts, indent=2) if args.json else text)


def _write(path: str, text: str) -> None:
    with writing(path) as file:
        file.write(text.encode())
