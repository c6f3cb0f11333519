"""The debugger in a notebook, its views as widgets of their own, and its export as a page."""

from typing import Any

__all__ = [
    "CodeView",
    "Debugger",
    "DiffView",
    "FindingsView",
    "GraphView",
    "MemoryView",
    "PassesView",
    "RewritesView",
    "SourceView",
    "TimingView",
    "ValueView",
    "link",
]


def __getattr__(name: str) -> Any:
    """The widget libraries load only when a widget is asked for: a table or an export needs none."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from passlab.viz import widget

    return getattr(widget, name)
