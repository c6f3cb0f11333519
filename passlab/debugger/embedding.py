"""The imports and definitions that a generated test needs for a user's rules: by name if they live in a module."""

from __future__ import annotations

import ast
import inspect
import sys
import sysconfig
import textwrap
from collections.abc import Callable, Iterator
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from passlab.core.errors import Error
from passlab.core.op import OPS, Op
from passlab.core.pipeline import Pass
from passlab.core.rewrite import Rule

COPIED = "# Copied from a notebook cell or a script, so mend it here too, or move it to a module and import it."


class Definitions:
    def __init__(self) -> None:
        self.imports = {"import numpy as np": None, "import passlab as pl": None}
        self.folders: dict[str, None] = {}
        self.blocks: list[str] = []
        self.names: dict[int, str] = {}  # by `id`; the passes keep the objects alive

    def __str__(self) -> str:
        search = [f"sys.path.append({folder!r})" for folder in self.folders]
        return "\n\n\n".join(
            ["\n".join([*(["import sys", "", *search, ""] if search else []), *self.imports]), *self.blocks]
        )

    def imported(self, module: str) -> str:
        self.imports[f"import {module}"] = None
        return module

    def name_of_pass(self, given: Pass) -> str:
        if not given.rules or self._import(given.function):
            return self.expression(given.function)
        names, repeat = [self.expression(each) for each in given.rules], getattr(given.function, "repeat", False)
        if len(names) == 1 and not repeat and given.name == given.rules[0].name:
            return names[0]
        return f"pl.rule_pass({given.name!r}, [{', '.join(names)}], repeat={repeat})"

    def composite(self, op: Op) -> None:
        """Make sure that the op is declared when the test runs."""
        assert op.expansion
        if id(op.expansion) not in self.names and not op.expansion.__module__.startswith("passlab."):
            builder = getattr(sys.modules.get(op.expansion.__module__), op.expansion.__name__, None)
            if getattr(builder, "__wrapped__", None) is not op.expansion or not self._import(builder):
                self._embed(op.expansion, f"@pl.op(name={op.name!r})\n")

    def expression(self, value: Any) -> str:
        """Python text for an object, with whatever that needs imported or defined."""
        if isinstance(value, ModuleType):
            return self.imported(value.__name__)
        if name := self.names.get(id(value)) or self._import(value):
            return name
        if isinstance(value, Rule):
            arguments = [
                *map(repr, value.ops),
                f"kind={value.kind!r}",
                *([] if value.ulps is None else [f"ulps={value.ulps!r}"]),
            ]
            return self._embed(value.function, f"@pl.rule({', '.join(arguments)})\n", value)
        if isinstance(value, FunctionType):
            wrapped = getattr(value, "__wrapped__", None)
            op = next((each for each in OPS.values() if wrapped and each.expansion is wrapped), None)
            if op and wrapped:
                return self._embed(wrapped, f"@pl.op(name={op.name!r})\n", value)
            return self._embed(value, "")
        return self._literal(value)

    def _literal(self, value: Any) -> str:
        if isinstance(value, np.ndarray | np.generic):
            array = f"np.array({self._literal(value.tolist())}, {value.dtype.name!r})"
            return f"{array}[()]" if isinstance(value, np.generic) else array
        if isinstance(value, np.dtype | np.ufunc):
            return f"np.dtype({value.name!r})" if isinstance(value, np.dtype) else f"np.{value.__name__}"
        if type(value) in (list, tuple, set, frozenset):
            return f"{type(value).__name__}([{', '.join(map(self.expression, value))}])"
        if type(value) is dict:
            return f"{{{', '.join(f'{self.expression(key)}: {self.expression(each)}' for key, each in value.items())}}}"
        if isinstance(value, float) and not np.isfinite(value):
            return f"float('{value}')"
        if value is None or isinstance(value, int | float | complex | str | bytes | range):
            return repr(value)
        raise Error(f"a test cannot spell the {type(value).__name__} that the rule uses: move the rule to a module")

    def _import(self, value: Any) -> str | None:
        """The name of an object that a module of its own holds at the top level."""
        # A pass of rules is made by passlab, but lives with them.
        owner = next(iter(getattr(value, "rules", ())), value)
        module = sys.modules.get(getattr(owner, "__module__", None) or "")
        file = getattr(module, "__file__", None)
        if module is None or module.__name__ == "__main__" or file is None or not callable(value):
            return None
        name = next((name for name, each in vars(module).items() if each is value), None)
        if name and all(part.isidentifier() for part in module.__name__.split(".")):
            self.imports[f"from {module.__name__} import {name}"] = None
            root = Path(file).resolve().parents[module.__name__.count(".") + (Path(file).stem == "__init__")]
            is_installed = any(
                root.is_relative_to(sysconfig.get_path(each)) for each in ("purelib", "platlib", "stdlib")
            )
            if not is_installed and module.__name__.partition(".")[0] != "passlab":
                self.folders[str(root)] = None
            return name
        return None

    def _embed(self, function: Callable[..., Any], decorator: str, known_as: Any = None) -> str:
        if id(function) in self.names:
            return self.names[id(function)]
        try:
            lines = textwrap.dedent(inspect.getsource(function)).splitlines()
            (definition,) = ast.parse("\n".join(lines)).body
        except (OSError, SyntaxError, TypeError, ValueError):
            definition = None
        if not isinstance(definition, ast.FunctionDef):
            raise Error(
                f"Python does not have a `def` for {function.__name__}, so a test cannot hold it: put it in a module"
            )
        name = self.names[id(function)] = self.names[id(known_as or function)] = definition.name
        for used, value in _outer_names(function, definition):
            if isinstance(value, ModuleType):
                self.imports[f"import {value.__name__}{f' as {used}' * (used != value.__name__)}"] = None
            elif (text := self.expression(value)) != used:
                self.blocks.append(f"{used} = {text}")
        body = _at_top_level(lines[definition.lineno - 1 :])
        renaming = "" if function.__name__ == name else f"\n\n\n{name}.name = {name}.__name__ = {function.__name__!r}"
        self.blocks.append(f"{COPIED}\n{decorator}{body}{renaming}")
        return name


def _at_top_level(lines: list[str]) -> str:
    """What was a closure's variable is a global in the test."""
    return "\n".join(
        line.replace("nonlocal ", "global ", 1) if line.lstrip().startswith("nonlocal ") else line for line in lines
    )


def _outer_names(function: Any, definition: ast.FunctionDef) -> Iterator[tuple[str, Any]]:
    """The globals and closure variables that a function's code and signature name."""
    code: CodeType = function.__code__
    cells = dict(zip(code.co_freevars, (cell.cell_contents for cell in function.__closure__ or ()), strict=True))
    scope = {**function.__globals__, **cells}
    parts = [definition.args, *definition.body, *filter(None, [definition.returns])]
    names = {each.id: None for part in parts for each in ast.walk(part) if isinstance(each, ast.Name)}
    inner = {each.id for each in ast.walk(definition) if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store)}
    own = {*code.co_varnames, *code.co_cellvars, *(inner - cells.keys() - set(code.co_names))}
    return ((name, scope[name]) for name in names if name in scope and name not in own)
