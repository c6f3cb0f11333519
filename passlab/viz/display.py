"""How the debugger's results show in a notebook."""

from __future__ import annotations

import uuid
from typing import TYPE_CHECKING, Any

from passlab.debugger.diff import GraphDiff
from passlab.debugger.recording import Recording
from passlab.debugger.report import Report
from passlab.debugger.step import Step
from passlab.viz.static import report_html

if TYPE_CHECKING:
    from passlab.viz.widget import View


def mimebundle(result: Report) -> dict[str, Any]:
    """Text and a table. A graph is a widget too, where there is a notebook to show one."""
    bundle = {"text/plain": str(result), "text/html": report_html(result)}
    if isinstance(result, GraphDiff) and _in_kernel():
        from passlab.viz.widget import GraphView

        pair = Recording("graph", result.old, [Step("changes", result.old, result.new, 0, result.headline())])
        return {**_bundle(GraphView(pair, step=0)), **bundle}
    return bundle


def show(recording: Recording) -> None:
    """Two outputs: a static summary, and the debugger, which hides the summary while it is alive.

    One would not do, as JupyterLab shows only an error for an output whose widget has gone with its kernel.
    """
    from IPython.display import display

    name = f"passlab-summary-{uuid.uuid4().hex}"
    display({"text/plain": str(recording), "text/html": report_html(recording, name)}, raw=True)
    if _in_kernel():
        from passlab.viz.widget import Debugger

        display(Debugger(recording, _summary=name))


def _bundle(view: View) -> dict[str, Any]:
    data, _ = view._repr_mimebundle_() or ({}, {})
    return data


def _in_kernel() -> bool:
    from IPython import get_ipython

    return hasattr(get_ipython(), "kernel")
