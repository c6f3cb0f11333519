"""What has been found out about a recording, as the page shows it."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from passlab.debugger.benchmark import Benchmark
from passlab.debugger.blame import Culprit
from passlab.debugger.check import Check
from passlab.debugger.recording import Recording
from passlab.debugger.report import Report, Table, count
from passlab.viz.describe import describe
from passlab.viz.naming import namer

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
    recording: Recording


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
    if "blame" in found and found["blame"] is None:
        results["reports"].append({"title": "Blame found no wrong step.", "tone": "good"})
    for name in ("blame", "slowdown"):
        if culprit := found.get(name):
            results[name] = _place_of(recording, culprit)
            results["reports"].append({**_report(culprit), "place": results[name]})
    if reduction := found.get("reduce"):
        results["reports"].append(_reduction(reduction))
    results["reports"] += [_report(found[name]) for name in ("first_nan", "check") if found.get(name) is not None]
    if "check" in found:
        results["check"] = {
            "steps": [{"verdict": each.verdict, "message": each.message} for each in found["check"].steps]
        }
    if "benchmark" in found:
        results["benchmark"] = _benchmark(found["benchmark"])
    if variant := found.get("vary"):
        results["vary"] = _variant(recording, variant)
    return results


def _report(result: Report) -> dict[str, Any]:
    tables = [table for table in result.tables() if table.rows]
    return {
        "title": result.headline(),
        "tone": tone(result),
        "tables": [
            {"columns": table.headers, "rows": table.rows, "numeric": numeric_columns(table)} for table in tables
        ],
    }


def _place_of(recording: Recording, culprit: Culprit) -> dict[str, Any] | None:
    """None for a fault before the first pass or after the last."""
    step, node = culprit.step, culprit.node
    if step not in recording.steps:
        return None
    return {
        "step": recording.steps.index(step),
        "rewrite": step.rewrites.index(culprit.rewrite) if culprit.rewrite in step.rewrites else None,
        "value": next(map(namer(step.old), node.instruction.results), None) if node else None,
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
        "input": timing(result.first_seconds),
        "steps": [timing(step.seconds, step.noise, verdict=step.verdict) for step in result.steps],
        "baseline": timing(result.origin_seconds, name=result.origin) if result.origin_seconds else None,
        "kernels": [{field: getattr(kernel, field) for field in fields} for kernel in result.kernels],
    }


def _variant(recording: Recording, variant: Variant) -> dict[str, Any]:
    comparison = recording.compare(variant.recording)
    return {
        "title": variant.title,
        "recording": describe(variant.recording),
        "twins": [pair.right and pair.right.index for pair in comparison.steps if pair.left],
        "report": _report(comparison),
    }
