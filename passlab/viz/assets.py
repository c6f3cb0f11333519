"""The page's code, read from the ES modules in `js/` and the style sheets in `css/`.

A widget and an offline page each take one script, and neither has a server to fetch an import from. So the modules
are joined when first needed: each runs in a function of its own, and an import reads that function's result.
"""

from __future__ import annotations

import posixpath
import re
from functools import cache
from graphlib import TopologicalSorter
from pathlib import Path

_HERE = Path(__file__).parent
_IMPORT = re.compile(r'^import (\{[^}]*\}) from "(\.[^"]+)";$', re.MULTILINE)
_EXPORT = re.compile(r"^export ((?:async function|function|class|const) (\w+))", re.MULTILINE)


def read(name: str) -> str:
    return (_HERE / name).read_text(encoding="utf-8")


@cache
def style() -> str:
    return "\n".join(read(f"css/{path.name}") for path in sorted((_HERE / "css").glob("*.css")))


@cache
def script(entry: str) -> str:
    """One ES module that does what `js/<entry>` does with everything that it imports."""
    imports: dict[str, list[str]] = {}
    code: dict[str, str] = {}
    waiting = [entry]
    while waiting:
        name = waiting.pop()
        if name not in code:
            code[name], imports[name] = _without_imports(name)
            waiting += imports[name]
    libraries = [_scoped(name, code[name]) for name in TopologicalSorter(imports).static_order() if name != entry]
    return "\n".join(["const modules = {};", *libraries, code[entry]])


def _without_imports(name: str) -> tuple[str, list[str]]:
    imported: list[str] = []

    def look_up(statement: re.Match[str]) -> str:
        imported.append(posixpath.normpath(posixpath.join(posixpath.dirname(name), statement[2])))
        return f'const {statement[1]} = modules["{imported[-1]}"];'

    return _IMPORT.sub(look_up, read(f"js/{name}")), imported


def _scoped(name: str, code: str) -> str:
    exported = ", ".join(match[2] for match in _EXPORT.finditer(code))
    body = _EXPORT.sub(r"\1", code)
    return f'modules["{name}"] = (() => {{\n{body}\nreturn {{ {exported} }};\n}})();'
