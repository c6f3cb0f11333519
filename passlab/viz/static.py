"""Results as plain HTML, which needs neither a kernel nor scripts."""

from __future__ import annotations

from html import escape

from passlab.debugger.diff import Diff
from passlab.debugger.recording import Recording
from passlab.debugger.report import Report, Table
from passlab.viz import assets
from passlab.viz.describe import first_step
from passlab.viz.naming import with_cells_named
from passlab.viz.results import numeric_columns

_MOST_ROWS, _MOST_LINES = 200, 400
_TAGS = {"+": "ins", "-": "del"}


def report_html(result: Report, name: str = "") -> str:
    """`name` is a further class for the whole. The other two keep MathJax away from dollar signs."""
    style = assets.read("templates/report.css")
    match result:
        case Recording():
            body = _recording(result)
        case Diff():
            body = _diff(result)
        case _:
            body = _report(result)
    return f'<div class="passlab-report tex2jax_ignore mathjax_ignore {name}"><style>{style}</style>{body}</div>'


def _text(text: str) -> str:
    return escape(with_cells_named(text))


def _report(result: Report) -> str:
    return f"<p><strong>{_text(result.headline())}</strong></p>" + "".join(map(_table, result.tables()))


def _table(table: Table) -> str:
    if not table.rows:
        return ""
    classes = [' class="amount"' * numeric for numeric in numeric_columns(table)]

    def row(cells: tuple[str, ...], tag: str) -> str:
        tagged = (f"<{tag}{kind}>{_text(cell)}</{tag}>" for kind, cell in zip(classes, cells, strict=True))
        return f"<tr>{''.join(tagged)}</tr>"

    rows = "".join(row(cells, "td") for cells in table.rows[:_MOST_ROWS])
    head = row(table.headers, "th") if any(table.headers) else ""
    return f"<table><thead>{head}</thead><tbody>{rows}</tbody></table>{_left_out(len(table.rows) - _MOST_ROWS, 'rows')}"


def _diff(diff: Diff, most: int = _MOST_LINES) -> str:
    lines = str(diff).split("\n")
    marked = (
        f"<{tag}>{escape(line)}</{tag}>" if (tag := _TAGS.get(line[:1])) else escape(line) for line in lines[:most]
    )
    return "<pre>" + "\n".join(marked) + "</pre>" + _left_out(len(lines) - most, "lines")


def _recording(recording: Recording) -> str:
    """The passes that changed it, what has been found out, and the diff at which the debugger opens."""
    parts = [_report(recording), *(_report(each) for each in recording.results.values() if isinstance(each, Report))]
    if (position := first_step(recording)) is not None and (step := recording.steps[position]).changed:
        parts += [f"<p><strong>{_text(step.headline())}</strong></p>", _diff(step.diff(), 30)]
    return "".join(parts)


def _left_out(number: int, things: str) -> str:
    return f"<p>… and {number:,} more {things}</p>" if number > 0 else ""
