"""When widgets end. ipywidgets keeps each one until it is closed, and with it a recording and a model's weights.

So running a cell again, or deleting it, closes the widgets that it made before. IPython's `Out` would keep a
recording that was the cell's result, so that entry goes too.
"""

from __future__ import annotations

import weakref
from collections import defaultdict
from typing import TYPE_CHECKING, Any

from IPython import get_ipython

if TYPE_CHECKING:
    from passlab.viz.widget import View


class Cells:
    """The widgets that each cell of one IPython shell has made."""

    def __init__(self, shell: Any) -> None:
        self.shell = shell
        self.widgets: dict[str, weakref.WeakSet[View]] = defaultdict(weakref.WeakSet)
        shell.events.register("pre_run_cell", self.before_cell)
        shell.events.register("post_run_cell", self.after_cell)

    def request(self) -> dict[str, Any]:
        """What the notebook said about the cell that is running."""
        return dict(getattr(self.shell, "parent_header", {}).get("metadata", {}))

    def add(self, widget: View) -> None:
        self.widgets[self.request().get("cellId", "")].add(widget)

    def before_cell(self, _: Any) -> None:
        request = self.request()
        for cell in filter(None, [request.get("cellId"), *request.get("deletedCells", ())]):
            for widget in list(self.widgets.pop(cell, ())):
                self.forget_result(widget.shows)
                widget.close()

    def after_cell(self, _: Any) -> None:
        """A cell may have called `check` or `benchmark` on a recording that is on show."""
        for widget in [widget for widgets in self.widgets.values() for widget in widgets]:
            widget.refresh()

    def forget_result(self, shown: object) -> None:
        if shown is None:
            return
        names, hook = self.shell.user_ns, self.shell.displayhook
        history = names.get("_oh", {})
        counts = [count for count, result in history.items() if result is shown]
        for count in counts:
            del history[count]
        for name in ["_", "__", "___", *(f"_{count}" for count in counts)]:
            for holder in (names, self.shell.user_ns_hidden, vars(hook)):
                if holder.get(name) is shown:
                    holder[name] = ""


_cells: weakref.WeakKeyDictionary[Any, Cells] = weakref.WeakKeyDictionary()


def end_with_cell(widget: View) -> None:
    if (shell := get_ipython()) is not None:
        if shell not in _cells:
            _cells[shell] = Cells(shell)
        _cells[shell].add(widget)
