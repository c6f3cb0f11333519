"""The `passlab` command. docs/command-line.md describes it."""

from __future__ import annotations

import argparse
import os
import sys
from collections.abc import Callable, Sequence

from passlab import __version__
from passlab.cli import arguments, commands
from passlab.core.errors import Error
from passlab.debugger.raised import explained_with_place

USAGE_ERROR, INTERRUPTED = 2, 130


def parser() -> argparse.ArgumentParser:
    passes = argparse.ArgumentParser(add_help=False)
    option: Callable[..., object] = passes.add_argument
    option(
        "--load",
        action="append",
        default=[],
        metavar="FILE.py",
        help="run this file, and take rules and passes from it",
    )
    option("--passes", metavar="A,B", help="these passes, by name, in place of the usual pipeline")
    option("--insert", action="append", default=[], metavar="NAME:before=PASS", help="add a pass; or NAME:after=PASS")
    option("--without", default="", metavar="A,B", help="leave these passes out")
    option("--target", choices=("cpu", "cuda"))
    option("--threads", type=int, metavar="N")
    for flag in ("--fast-math", "--flush-denormals", "--simulate"):
        option(flag, action="store_true", default=None)
    option("--json", action="store_true", help="print JSON")

    program = argparse.ArgumentParser(add_help=False, parents=[passes])
    option = program.add_argument
    option(
        "source",
        help="a .plir, .onnx, .hlo, .ll or .passlab file, a dump of XLA's, FILE.py:FUNCTION, or - for standard input",
    )
    option(
        "--shape",
        action="append",
        default=[],
        metavar="NAME=1,3,224",
        help="the shape of an input that the file leaves open",
    )

    call = argparse.ArgumentParser(add_help=False, parents=[program])
    option = call.add_argument
    option(
        "inputs", nargs="*", help=".npy and .npz files, or types such as f32[8,64] for random arrays (default: random)"
    )
    option("--seed", type=int, default=0, help="for random inputs")
    option("--module", metavar="NAME", help="which module of a folder that XLA dumped to")

    checking = argparse.ArgumentParser(add_help=False, parents=[call])
    checking.add_argument(
        "--edges", action="store_true", help="also try NaNs, infinities, signed zeros, tiny and huge inputs"
    )
    checking.add_argument("--save", metavar="FILE.passlab", help="keep the recording")

    top = argparse.ArgumentParser(prog="passlab", description="A tensor compiler that you can single-step.")
    top.add_argument("--version", action="version", version=f"passlab {__version__}")
    subparsers = top.add_subparsers(required=True, metavar="COMMAND")

    def command(
        function: Callable[[argparse.Namespace], int], *parents: argparse.ArgumentParser
    ) -> Callable[..., object]:
        own = subparsers.add_parser(
            function.__name__, parents=parents, help=function.__doc__, description=function.__doc__
        )
        own.set_defaults(command=function)
        return own.add_argument

    option = command(commands.opt, program)
    option("--print-changed", action="store_true", help="print each pass's diff on standard error")
    option("-o", "--output", metavar="FILE")
    command(commands.run, call)("-o", "--output", metavar="FILE.npz", help="write the outputs here")
    for function in (commands.check, commands.blame):
        command(function, checking)(
            "--expected", metavar="FILE", help="the right outputs (.npy), or named values (.npz)"
        )
    command(commands.reduce, checking)("--test", metavar="FILE.py", help="write a pytest file")
    command(commands.bench, call)("--blame", action="store_true", help="also look for a rewrite that costs time")
    option = command(commands.fuzz, passes)
    option("--seed", type=int, default=0)
    option("--seconds", type=float, default=60)
    option("--programs", type=int, metavar="N", help="stop after so many")
    option("--save", metavar="FILE.passlab", help="keep the reduced recording")
    option("--test", metavar="FILE.py", help="write a pytest file")
    option = command(commands.view, call)
    option("-o", "--output", metavar="FILE.html", help="write the page here, and open no browser")
    option("--check", action="store_true", help="include the verdicts and the blame")
    option = command(commands.lab)
    option("--dir", default="passlab-notebooks", help="where the copies go (default: %(default)s)")
    top.set_defaults(jupyter=[])
    return top


def main(argv: Sequence[str] | None = None) -> int:
    top = parser()
    args, others = top.parse_known_args(argv)
    if args.command is commands.lab:
        args.jupyter = [each for each in others if each != "--"]
    elif hasattr(args, "inputs") and not any(each.startswith("-") for each in others):
        args.inputs += others  # those that came after an option
    elif others:
        top.error(f"unrecognized arguments: {' '.join(others)}")
    try:
        arguments.protect_inputs(args)
        status: int = args.command(args)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return INTERRUPTED
    except BrokenPipeError:  # as under `head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except Exception as error:  # left to Python, it would exit with 1, which says that a fault was found
        print(f"passlab: {error if isinstance(error, Error) else explained_with_place(error)}", file=sys.stderr)
        return USAGE_ERROR
    return status
