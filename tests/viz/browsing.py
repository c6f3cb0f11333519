"""Helpers for the tests that drive a browser."""

from dataclasses import dataclass
from pathlib import Path

import nbformat


@dataclass
class Jupyter:
    url: str
    token: str
    root: Path

    def open(self, page, name, cells, interface="lab"):
        """Write a notebook, open it in "lab" or "notebook", and wait for its kernel."""
        cells = [nbformat.v4.new_code_cell(cell) if isinstance(cell, str) else cell for cell in cells]
        kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
        nbformat.write(
            nbformat.v4.new_notebook(cells=cells, metadata={"kernelspec": kernel}), self.root / f"{name}.ipynb"
        )
        path = f"lab/workspaces/{name}/tree" if interface == "lab" else "notebooks"
        page.goto(f"{self.url}/{path}/{name}.ipynb?token={self.token}")
        page.wait_for_function(
            "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status == 'idle'"
        )
        return Notebook(page)


class Notebook:
    def __init__(self, page):
        self.page = page

    def command(self, name, **arguments):
        self.page.evaluate(
            "([name, args]) => jupyterapp.commands.execute(name, args).then(() => {})", [name, arguments]
        )

    def cell(self, index):
        return self.page.locator(".jp-Notebook .jp-Cell").nth(index)

    def run(self, index, source=None):
        """Run a cell to its end, with new source if that is given, and return its output area."""
        self.page.evaluate(
            """([index, source]) => {
                const notebook = jupyterapp.shell.currentWidget.content;
                notebook.activeCellIndex = index;
                if (source) notebook.activeCell.model.sharedModel.setSource(source);
            }""",
            [index, source],
        )
        self.command("notebook:run-cell")
        errors = self.cell(index).locator("[data-mime-type='application/vnd.jupyter.stderr']")
        assert errors.all_inner_texts() == []
        return self.cell(index).locator(".jp-OutputArea").first

    def shut_down(self):
        self.page.evaluate("jupyterapp.shell.currentWidget.sessionContext.shutdown()")


class Watched:
    """A page, with the errors on its console and the addresses that it asked for."""

    def __init__(self, browser, width=1280, height=900, **options):
        self.page = browser.new_page(viewport={"width": width, "height": height}, **options)
        self.page.set_default_timeout(60_000)
        self.errors, self.requests = [], []
        self.page.on("console", lambda message: message.type == "error" and self.errors.append(message.text))
        self.page.on("pageerror", lambda error: self.errors.append(str(error)))
        self.page.on("request", lambda request: self.requests.append(request.url))

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.page.context.close()


def go_to(widget, name):
    widget.locator(".pass[data-step]").filter(has=widget.page.get_by_text(name, exact=True)).first.click()


def show(widget, view):
    widget.get_by_role("tab", name=view).click()
    return widget.locator(".stage")
