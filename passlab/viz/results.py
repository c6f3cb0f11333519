"""What has been found out about a recording, as the page shows it."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from passlab.debugger.benchmark import Benchmark
from passlab.debugger.blame import Culprit
from passlab.debugger.check import Check
from passlab.debugger.comparison import Comparison
from passlab.debugger.recording import Recording
from passlab.debugger.report import Report, Table, count
from passlab.viz.describe import describe
from passlab.viz.naming import namer, with_cells_named

NOTHING_FOUND = {
    "blame": "No step is wrong.",
    "slowdown": "The program is no faster without any one pass.",
    "first_nan": "The outputs hold no NaN or infinity.",
}
_AMOUNT = re.compile(r"[-+]?(?:[\d.,]+(?:e[-+]?\d+)?|inf) ?\S{0,3}|")


@dataclass(frozen=True)
class Reduction:
    whole: Recording
    smaller: Recording
    test: str

    @property
    def title(self) -> str:
        return f"Reduced from {self.whole.first.node_count:,} to {count(self.smaller.first.node_count, 'node')}"


@dataclass(frozen=True)
class Variant:
    title: str
    comparison: Comparison


def tone(result: Report) -> str:
    if isinstance(result, Check):
        return "good" if result.ok else "bad" if result.first_wrong else "warn"
    return "bad" if isinstance(result, Culprit) else "plain"


def numeric_columns(table: Table) -> list[bool]:
    """Which columns hold only amounts, and so are set flush right."""
    return [all(map(_AMOUNT.fullmatch, column)) and any(column) for column in zip(*table.rows, strict=True)]


def describe_results(recording: Recording, found: Mapping[str, Any]) -> dict[str, Any]:
    """`reports` has every finding, in the order in which they are shown; the rest is for the other views."""
    results: dict[str, Any] = {"reports": []}
    for name, title in NOTHING_FOUND.items():
        if name in found and found[name] is None:
            results["reports"].append({"title": title, "tone": "good"})
    for name in ("blame", "slowdown"):
        if culprit := found.get(name):
            results[name] = _place_of(recording, culprit)
            results["reports"].append({**_report(culprit), "place": results[name]})
    if reduction := found.get("reduce"):
        results["reports"].append(_reduction(reduction))
    others = (each for name, each in found.items() if name not in ("blame", "slowdown", "benchmark"))
    results["reports"] += [_report(each) for each in others if isinstance(each, Report)]
    if recording.remarks:
        table = _table(recording.remark_table())
        results["reports"].append({"title": "The vectorisers' remarks", "tone": "plain", "tables": [table]})
    if "check" in found:
        results["check"] = {
            "steps": [{"verdict": each.verdict, "message": each.message} for each in found["check"].steps]
        }
    if "benchmark" in found:
        results["benchmark"] = _benchmark(found["benchmark"])
    if variant := found.get("vary"):
        results["vary"] = _variant(variant)
    return results


def _table(table: Table) -> dict[str, Any]:
    rows = [list(map(with_cells_named, row)) for row in table.rows]
    return {"columns": table.headers, "rows": rows, "numeric": numeric_columns(table)}


def _report(result: Report) -> dict[str, Any]:
    tables = [_table(each) for each in result.tables() if each.rows]
    return {"title": with_cells_named(result.headline()), "tone": tone(result), "tables": tables}


def _place_of(recording: Recording, culprit: Culprit) -> dict[str, Any] | None:
    """None for a fault before the first pass or after the last."""
    step, node, line = culprit.step, culprit.node, culprit.shown_line
    if step not in recording.steps:
        return None
    return {
        "step": recording.steps.index(step),
        "rewrite": step.rewrites.index(culprit.rewrite) if culprit.rewrite in step.rewrites else None,
        "value": next(map(namer(step.old), line.ids if line else node.instruction.results), None) if node else None,
    }


def _reduction(reduction: Reduction) -> dict[str, Any]:
    program = "\n".join(line.text for line in reduction.smaller.first.lines)
    listings = [
        {"title": "The smallest program on which the same rule is wrong", "language": "plir", "text": program},
        {"title": "A test that fails until the rule is mended", "language": "python", "text": reduction.test},
    ]
    return {"title": reduction.title, "tone": "plain", "listings": listings}


def _benchmark(result: Benchmark) -> dict[str, Any]:
    def timing(seconds: float, noise: float = 0.0, **more: Any) -> dict[str, Any]:
        return {"seconds": seconds, "low": max(0.0, seconds - noise), "high": seconds + noise, **more}

    fields = ("name", "seconds", "bytes", "flops", "roofline", "bandwidth")
    return {
        "seconds": result.seconds,
        "peakBytes": result.peak_bytes,
        "peakFlops": result.peak_flops,
        "input": timing(result.first_seconds) if result.steps else None,
        "steps": [timing(step.seconds, step.noise, verdict=step.verdict) for step in result.steps],
        "baseline": timing(result.origin_seconds, name=result.origin) if result.origin_seconds else None,
        "kernels": [{field: getattr(kernel, field) for field in fields} for kernel in result.kernels],
    }


def _variant(variant: Variant) -> dict[str, Any]:
    return {
        "title": variant.title,
        "recording": describe(variant.comparison.right),
        "twins": [pair.right and pair.right.index for pair in variant.comparison.steps if pair.left],
        "report": _report(variant.comparison),
    }
