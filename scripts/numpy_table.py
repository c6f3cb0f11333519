"""Rewrite the table of supported functions in docs/numpy.md, from the tables that the front end itself uses."""

from __future__ import annotations

import operator
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import scipy.special

from passlab.core.ops.ufuncs import is_traceable
from passlab.core.value import FUNCTIONS, call_name
from passlab.frontends.numpy.array import Array
from passlab.frontends.numpy.functions.table import UPDATES

PAGE = Path(__file__).parent.parent / "docs" / "numpy.md"
MARK = "<!-- The rest of this page is written by scripts/numpy_table.py. -->\n"
HEADINGS = {
    "arithmetic": "Elementwise, and differences",
    "creation": "Making and converting",
    "shapes": "Shapes and views",
    "joining": "Joining and padding",
    "indexing": "Indexing",
    "reductions": "Reductions",
    "statistics": "Statistics and norms",
    "ordering": "Sorting and searching",
    "linear": "Products",
    "einsum": "Products",
    "fourier": "Fourier transforms",
    "ufunc_methods": "Methods of ufuncs",
    "special": "SciPy",
}


def heading_of(implementation: Any) -> str:
    return HEADINGS[getattr(implementation, "func", implementation).__module__.rpartition(".")[2]]


def rows() -> dict[str, set[str]]:
    found: dict[str, set[str]] = defaultdict(set)
    for heading, module, prefix in (("Ufuncs", np, ""), ("SciPy", scipy.special, "scipy.special.")):
        ufuncs = [each for each in vars(module).values() if isinstance(each, np.ufunc) and is_traceable(each)]
        found[heading] |= {prefix + each.__name__ for each in ufuncs}
    for function, implementation in (FUNCTIONS | UPDATES).items():
        name = function if isinstance(function, str) else call_name(function)
        if function not in (np.ufunc, np.ufunc.__call__, operator.getitem, operator.setitem) and "ndarray." not in name:
            found["In place" if function in UPDATES else heading_of(implementation)].add(name.removeprefix("np."))
    found["Array attributes"] = {name for name in dir(np.ndarray) if name[0] != "_" and hasattr(Array, name)}
    return found


def table() -> str:
    found = rows()
    order = dict.fromkeys(["Ufuncs", *HEADINGS.values(), "In place", "Array attributes"])
    lines = [f"| {heading} | {', '.join(f'`{name}`' for name in sorted(found[heading]))} |" for heading in order]
    return "\n".join(["", "| Kind | Supported |", "|---|---|", *lines, ""])


if __name__ == "__main__":
    PAGE.write_text(PAGE.read_text(encoding="utf-8").partition(MARK)[0] + MARK + table(), encoding="utf-8")
