"""The offline page, opened from a file: URL."""

import numpy as np
import pytest
import recordings
from browsing import Watched, go_to, show
from recordings import HOSTILE, X

import passlab as pl
from passlab.compiler import Options
from passlab.debugger.recording import Recording

expect = pytest.importorskip("playwright.sync_api").expect
VIEWS = ["Diff", "Graph", "Rewrites", "Source", "Code", "Memory", "Timing", "Findings"]


@pytest.fixture(scope="module")
def pages(browser, tmp_path_factory):
    def layers():
        recording = pl.debug(recordings.layers, X)
        recording.benchmark(seconds=0.002)
        return recording

    def softmax():
        recording = pl.debug(recordings.softmax, X)
        recording.check()
        return recording

    def hostile():
        recording = recordings.hostile()
        recording.check()
        recording.blame()
        return recording

    def chain():
        module = pl.trace(recordings.chain, X)
        return Recording.of(module, [X], Options(), pipeline=pl.pipeline([recordings.naive_expm1]))

    folder, makers = (
        tmp_path_factory.mktemp("pages"),
        {each.__name__: each for each in (layers, softmax, hostile, chain)},
    )

    def page(name):
        path = folder / f"{name}.html"
        return path if path.exists() else makers[name]().to_html(path)

    return page


@pytest.fixture
def visit(browser, pages):
    """Opens a page at 900 pixels. Afterwards it must have logged no error, and asked for nothing but itself."""
    with Watched(browser, width=900, height=700) as tab:

        def open_page(name):
            tab.page.goto(pages(name).as_uri())
            expect(tab.page.locator(".stage .line").first).to_be_visible()
            return tab.page.locator(".passlab")

        yield open_page
        assert tab.errors == []
        assert tab.requests == [tab.page.url]


def test_keys_step_through_the_passes(visit):
    widget = visit("softmax")
    keyboard, name = widget.page.keyboard, widget.locator(".step-name")
    listed = widget.locator(".pass[data-step]:visible .name").all_inner_texts()
    keyboard.press("Home")
    for expected in listed:
        expect(name).to_have_text(expected)
        keyboard.press("ArrowRight")
    expect(name).to_have_text(listed[-1])
    widget.get_by_label("that changed nothing").uncheck()
    keyboard.press("Home")
    keyboard.press("ArrowRight")
    expect(name).to_have_text(pl.pipeline("cpu").names[0])


def test_diff_marks_words_folds_and_compares_any_steps(visit):
    widget = visit("chain")
    expect(widget.locator(".line.before .differs").first).to_have_text("expm1")
    expect(widget.locator(".line.after .differs").first).to_have_text("subtract")
    expect(widget.locator(".fold")).to_have_count(2)
    widget.get_by_role("button", name="Side by side").click()
    expect(widget.locator(".row.split[data-status=changed] .line")).to_have_count(2)
    widget.locator(".fold").first.click()
    expect(widget.locator(".line").first).to_contain_text("module chain")
    widget.get_by_label("Compare with").select_option("from naive_expm1 [0]")
    expect(widget.locator(".tally")).to_have_text("No change")


def test_a_large_graph_opens_on_what_changed(visit):
    widget = visit("chain")
    stage = show(widget, "Graph")
    expect(stage.locator(".node.added").first).to_be_in_viewport()
    expect(stage.locator("details[open]")).to_have_count(1)
    stage.locator("details:not([open]) summary").first.click()
    expect(stage.locator("svg")).to_have_count(2)
    width = stage.locator("svg").first.bounding_box()["width"]
    widget.get_by_label("Zoom in").click()
    assert stage.locator("svg").first.bounding_box()["width"] == pytest.approx(1.25 * width, rel=0.01)


def test_kernels_are_clusters_that_open(visit):
    widget = visit("layers")
    go_to(widget, "fuse")
    stage = show(widget, "Graph")
    expect(stage.locator(".cluster").first).to_contain_text("fusion")
    go_to(widget, "lower-loops")
    stage.locator(".node.closed").first.click()
    expect(stage.locator(".cluster").first).to_contain_text("launch")
    widget.get_by_role("button", name="Whole graph").click()
    expect(stage.locator(".node.closed").first).to_be_visible()


def test_a_value_is_marked_in_every_view(visit):
    widget = visit("softmax")
    go_to(widget, "input")
    widget.locator(".line", has_text="= exp(").locator(".token-value").first.click()
    inspector = widget.locator(".inspector")
    expect(inspector).to_contain_text("e = np.exp(x - x.max(axis=-1, keepdims=True))")
    expect(inspector).to_contain_text("float32 [8, 48]")
    expect(inspector).to_contain_text(f"{np.exp(X - X.max(axis=-1, keepdims=True)).min():.3g} to 1")
    expect(inspector.locator("rect.bar").first).to_be_attached()
    for step in ("fuse", "lower-loops"):
        go_to(widget, step)
        for view in ("Diff", "Graph", "Source"):
            expect(show(widget, view).locator("[data-mark], .holds").first).to_be_visible()
    widget.page.keyboard.press("Escape")
    expect(widget.locator("[data-mark]")).to_have_count(0)


def test_search_and_rewrites_by_keyboard(visit):
    widget = visit("softmax")
    keyboard = widget.page.keyboard
    keyboard.press("/")
    keyboard.type("fuse")
    keyboard.press("Enter")
    expect(widget.locator(".step-name")).to_have_text("fuse")
    keyboard.press("3")
    expect(widget.locator(".detail")).to_contain_text("def fuse(")
    first = widget.locator(".detail .block").first.inner_text()
    keyboard.press("Shift+ArrowRight")
    expect(widget.locator(".event[aria-current=true] .gutter")).to_have_text("1")
    expect(widget.locator(".detail .block").first).not_to_have_text(first, use_inner_text=True)
    keyboard.press("n")
    expect(widget.locator(".inspector")).to_be_visible()


def test_code_memory_and_timing(visit):
    widget = visit("layers")
    expect(show(widget, "Code")).to_contain_text("define")
    widget.get_by_role("button", name="Assembly").click()
    expect(widget.locator(".stage")).not_to_contain_text("define")
    expect(show(widget, "Memory").locator(".buffer").first).to_be_visible()
    stage = show(widget, "Timing")
    expect(stage.locator(".timing-row.baseline")).to_contain_text("NumPy")
    expect(stage.get_by_label("Roofline").locator(".dot").first).to_be_attached()
    stage.locator("tbody tr").first.click()
    expect(widget.get_by_role("tab", name="Code")).to_have_attribute("aria-selected", "true")


def test_hostile_names_stay_text(visit):
    widget = visit("hostile")
    page = widget.page
    assert page.title().startswith("</title><script>")
    for view in ("Diff", "Graph", "Rewrites", "Source", "Findings"):
        expect(show(widget, view)).to_contain_text(HOSTILE[0])
    widget.get_by_role("button", name="Show it").click()
    expect(widget.locator(".event", has_text="to blame")).to_have_count(1)
    expect(widget.locator(".inspector .origin")).to_contain_text('"]; {a|b}')
    widget.get_by_role("button", name="Declined 1").click()
    expect(widget.locator(".reason")).to_have_text(" ".join(HOSTILE))
    go_to(widget, "lower-loops")
    for view in VIEWS:
        expect(show(widget, view)).not_to_contain_text("Waiting")
        assert widget.locator("script, img").count() == 0
    assert page.evaluate("window.hacked") is None


def test_both_themes_fit_900_pixels(visit):
    widget = visit("softmax")
    grounds = set()
    for _ in range(2):
        grounds.add(widget.evaluate("element => getComputedStyle(element).backgroundColor"))
        widget.get_by_label("Switch between light and dark").click()
    assert len(grounds) == 2
    for view in VIEWS:
        expect(show(widget, view)).not_to_contain_text("Waiting")
        overflowing = "all => all.filter(each => each.scrollWidth > each.clientWidth).map(each => each.className)"
        assert widget.locator(".header, .tabs, .stage, .toolbar, .page, .rows").evaluate_all(overflowing) == []
