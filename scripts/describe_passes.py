"""Write docs/passes.md from the passes' own docstrings."""

from __future__ import annotations

import re
import textwrap
from pathlib import Path

import passlab as pl
from passlab.compiler.options import BACKENDS
from passlab.core import Pass

PAGE = Path(__file__).parent.parent / "docs" / "passes.md"
INTRODUCTION = """# The passes

Each pass in the order of its first run. `print(pl.pipeline("cpu"))` shows a whole pipeline.
This page is written by `scripts/describe_passes.py` from the docstrings, which the widget shows as help.
"""


def section(described: Pass, targets: list[str]) -> str:
    facts = [f"{described.level} level", " and ".join(targets), *["required"] * described.required]
    facts += [f"option `{name}={default!r}`" for name, default in described.defaults.items()]
    if described.rules:
        facts.append("rules " + ", ".join(f"`{rule.name}`" for rule in described.rules))
    text = re.sub(
        r"(?m)(?:^    .*\n)+", lambda block: f"```text\n{textwrap.dedent(block[0])}```\n", described.doc + "\n"
    )
    return f"## {described.name}\n\n*{'; '.join(facts)}*\n\n{text}"


def page() -> str:
    pipelines = {target: pl.pipeline(target) for target in BACKENDS}
    passes = {each.name: each for pipeline in pipelines.values() for each in pipeline}
    sections = (
        section(each, [target for target, pipeline in pipelines.items() if name in pipeline.names])
        for name, each in passes.items()
    )
    return "\n".join([INTRODUCTION, *sections])


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
