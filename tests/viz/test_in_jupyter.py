"""The widget in real JupyterLab and Notebook 7, with a kernel behind it."""

from pathlib import Path

import nbformat
import pytest
from browsing import go_to, show

expect = pytest.importorskip("playwright.sync_api").expect
TOUR = nbformat.read(Path(__file__).parents[2] / "notebooks" / "tour.ipynb", as_version=4).cells
CODE = [cell.source for cell in TOUR if cell.cell_type == "code"]

PRELUDE = f"""import sys; sys.path.insert(0, {str(Path(__file__).parent)!r})
import gc, time, weakref
from ipywidgets import Label
import passlab as pl
from passlab import viz
from recordings import *"""


@pytest.fixture
def tab(tab, jupyter):
    """Jupyter itself may log errors and ask its own server for things. The debugger must do neither."""
    yield tab
    assert [each for each in tab.errors if "Failed to load resource" not in each] == []
    assert [each for each in tab.requests if not each.startswith((jupyter.url, "blob:", "data:"))] == []


def cell_with(text):
    return next(index for index, cell in enumerate(TOUR) if cell.cell_type == "code" and text in cell.source)


def test_the_tour_in_jupyterlab(tab, jupyter):
    notebook = jupyter.open(tab.page, "tour", TOUR)
    notebook.run(cell_with("def softmax"))
    output = notebook.run(cell_with("rec = pl.debug"))
    widget = output.locator(".passlab")
    expect(widget.locator(".stage .line").first).to_be_visible()
    expect(output.locator(".passlab-report")).to_be_hidden()

    go_to(widget, "fuse")
    expect(widget.locator(".stage")).to_contain_text("= fusion(")
    tab.page.keyboard.press("ArrowRight")
    expect(widget.locator(".stage")).to_contain_text("= kernel(")
    tab.page.keyboard.press("2")
    expect(widget.locator(".cluster", has_text="kernel").first).to_be_attached()
    tab.page.keyboard.press("ArrowLeft")
    expect(widget.locator(".cluster", has_text="kernel")).to_have_count(0)
    widget.locator(".node", has_text="exp").first.click()
    expect(widget.locator(".inspector")).to_contain_text("float32 [256, 1000]")
    assert tab.page.locator(".jp-Notebook .jp-CodeCell").count() == len(CODE), "a key reached the notebook"

    for view, text in {"Rewrites": "def fuse(", "Source": "np.exp", "Code": "define", "Memory": "arena"}.items():
        expect(show(widget, view)).to_contain_text(text)
    widget.get_by_role("button", name="Switch this pass off").click()
    expect(widget.locator(".column-heads")).to_contain_text("without fuse")
    expect(widget.locator(".compare .line.before", has_text="= fusion(").first).to_be_visible()
    widget.get_by_role("button", name="Edit IR").click()
    editor = widget.get_by_label("IR text")
    editor.fill(editor.input_value().replace("= exp(", "= tanh("))
    widget.get_by_role("button", name="Compile from here").click()
    expect(widget.locator(".compare .line.after .differs")).to_have_text("tanh")
    widget.get_by_role("button", name="Check", exact=True).click()
    expect(widget.locator(".report.good")).to_contain_text("Right")
    notebook.run(cell_with("rec.benchmark("), "rec.benchmark(seconds=0.005)")
    expect(show(widget, "Timing")).to_contain_text("than NumPy")

    faulty = notebook.run(cell_with("def naive_expm1")).locator(".passlab")
    expect(faulty.locator(".step-name")).to_have_text("naive_expm1")
    faulty.get_by_role("button", name="Blame").click()
    expect(faulty.locator(".event", has_text="to blame")).to_be_visible()
    expect(faulty.locator(".job")).to_contain_text("from In[")
    expect(faulty.locator(".detail")).to_contain_text("return np.exp(x) - 1")
    faulty.get_by_role("button", name="Declined 1").click()
    expect(faulty.locator(".reason")).to_have_text("not float32")
    faulty.get_by_role("button", name="Reduce").click()
    expect(faulty.locator(".findings")).to_contain_text("def test_")
    expect(widget.locator(".step-name")).to_have_text("fuse")

    expect(notebook.run(cell_with("%%passlab")).locator(".step-name")).to_have_text("simplify")
    linked = notebook.run(cell_with("viz.link"))
    go_to(linked, "merge-kernels")
    expect(linked.locator(".single-graph .step-name")).to_have_text("merge-kernels")

    light = widget.evaluate("element => getComputedStyle(element).backgroundColor")
    notebook.command("apputils:change-theme", theme="JupyterLab Dark")
    expect(widget).not_to_have_css("background-color", light)


def test_traits_cancel_and_lifetime_in_notebook_7(tab, jupyter):
    cells = [PRELUDE, "rec = pl.debug(softmax, X)\nw = viz.Debugger(rec)\nw", "pl.debug(softmax, X)", "pass"]
    notebook = jupyter.open(tab.page, "seven", cells, "notebook")
    notebook.run(0)
    first, second = (notebook.run(index).locator(".passlab") for index in (1, 2))
    opening = second.locator(".step-name").inner_text()

    notebook.run(3, "w.step, w.view = 'schedule', 'graph'")
    expect(first.locator(".step-name")).to_have_text("schedule")
    expect(first.locator(".node").first).to_be_attached()
    notebook.run(3, "at = Label(); w.observe(lambda c: setattr(at, 'value', rec.steps[c.new].name), 'step'); at")
    go_to(first, "fuse")
    expect(notebook.cell(3).locator(".widget-label")).to_have_text("fuse")
    expect(second.locator(".step-name")).to_have_text(opening)

    notebook.run(3, "from functools import partial; rec.benchmark = partial(rec.benchmark, seconds=1)")
    first.get_by_role("button", name="Benchmark").click()
    first.get_by_role("button", name="Cancel").click()
    expect(first.locator(".job")).to_contain_text("Cancelled")

    notebook.run(3, "old = [weakref.ref(each) for each in gc.get_objects() if type(each) is type(rec)]")
    notebook.run(1)
    notebook.run(2)
    expect(notebook.run(3, "gc.collect(); print([each() is None for each in old])")).to_have_text("[True, True]")

    expect(second.locator(".stage .line").first).to_be_visible()
    notebook.command("docmanager:save")
    notebook.shut_down()
    tab.errors.clear()
    tab.page.reload()
    expect(notebook.cell(2).locator(".passlab-report")).to_contain_text("lower-to-kernels")
    expect(notebook.cell(2).locator(".passlab-report")).to_be_visible()
    tab.page.goto("about:blank")
    tab.errors.clear()  # Jupyter's own, about the widgets that went with the kernel
