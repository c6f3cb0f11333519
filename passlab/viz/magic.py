"""The `%%passlab` cell magic, which debugs the IR text in a cell."""

from __future__ import annotations

from typing import Any

from IPython.core import magic_arguments
from IPython.core.error import UsageError
from IPython.core.magic import Magics, cell_magic, magics_class

from passlab.compiler import Options, runner
from passlab.core.errors import Error
from passlab.core.evaluate import checked_inputs
from passlab.core.text.parser import parse
from passlab.debugger.inputs import random_arrays
from passlab.debugger.recording import Recording
from passlab.pipelines import pipeline


@magics_class
class PasslabMagics(Magics):
    @magic_arguments.magic_arguments()
    @magic_arguments.argument(
        "inputs", nargs="*", help="variables that hold the input arrays; without any, they are random"
    )
    @magic_arguments.argument(
        "-p", "--passes", help="run only these: stock names and variables that hold rules, with commas"
    )
    @magic_arguments.argument("-t", "--target", help="cpu or cuda")
    @magic_arguments.argument("-o", "--out", help="a variable in which to keep the recording")
    @cell_magic
    def passlab(self, line: str, cell: str) -> Recording:
        """Record the compilation of the IR text in this cell, and show the debugger."""
        given = magic_arguments.parse_argstring(self.passlab, line)
        try:
            recording = self._record(given, cell)
        except Error as error:  # the fault is in the cell, so a traceback would only hide it
            raise UsageError(str(error)) from None
        if given.out:
            self.shell.user_ns[given.out] = recording
        return recording

    def _record(self, given: Any, text: str) -> Recording:
        variables = self.shell.user_ns
        if given.out and not given.out.isidentifier():
            raise Error(f"--out takes the name of a variable, not {given.out!r}")
        for name in given.inputs:
            if name not in variables:
                raise Error(f"there is no variable {name!r} to take an input from")
        module = parse("\n" + text)  # so that an error's line counts the magic's own
        options = Options.of({"target": given.target} if given.target else {})
        inputs = [variables[name] for name in given.inputs]
        arrays = checked_inputs(module, inputs) if inputs else random_arrays(module.body.parameter_types)
        if not given.passes:
            return Recording.of(module, arrays, options)
        module, usual = runner.prepare(module, options)
        stock = {each.name for each in usual.table}
        chosen = [name if name in stock else variables.get(name, name) for name in given.passes.split(",")]
        return Recording.of(module, arrays, options, pipeline=pipeline(chosen, target=usual.target))


def register(shell: Any) -> None:
    shell.register_magics(PasslabMagics)
