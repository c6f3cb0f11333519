"""How fast the debugger is on a large model: to open, to step, and to export.

    python benchmarks/widget.py [model.onnx]

Without a file it uses the ResNet-50 that the onnx package ships. It needs Playwright and Chromium.
"""

from __future__ import annotations

import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper
from playwright.sync_api import Page, sync_playwright

import passlab as pl
from passlab.viz import Debugger

VIEWS = ("Diff", "Graph", "Rewrites", "Source")
STEPPING = Path(__file__).with_name("widget_steps.js").read_text(encoding="utf-8")


def resnet50(path: Path) -> Path:
    """The shipped file makes each weight from a shape alone, which would fold away. These are random."""
    model = onnx.load(Path(onnx.__file__).parent / "backend/test/data/light/light_resnet50.onnx")
    graph, random = model.graph, np.random.default_rng(0)
    shapes = {each.name: numpy_helper.to_array(each) for each in graph.initializer}
    for node in [each for each in graph.node if each.op_type == "ConstantOfShape"]:
        shape = shapes[node.input[0]]
        weight = random.uniform(0.5, 1, shape) / np.prod(shape[1:])
        graph.initializer.append(numpy_helper.from_array(weight.astype(np.float32), node.output[0]))
        graph.node.remove(node)
    model.ir_version = 7
    onnx.save(model, path)
    return path


def step_times(page: Page, view: str) -> list[float]:
    page.get_by_role("tab", name=view).click()
    page.keyboard.press("Home")
    return page.evaluate(STEPPING)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        recording = pl.debug(sys.argv[1] if len(sys.argv) > 1 else resnet50(Path(folder, "resnet50.onnx")))
        print(recording.headline())
        start = time.perf_counter()
        Debugger(recording)
        making = time.perf_counter() - start

        fresh = recording.rerun()  # the widget has warmed the first one's caches
        start = time.perf_counter()
        export = fresh.to_html(Path(folder, "page.html"))
        print(f"export: {export.stat().st_size / 1e6:.1f} MB in {time.perf_counter() - start:.1f} s")

        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(export.as_uri())
        page.wait_for_selector(".stage .line")
        drawing = page.evaluate("performance.now()") / 1000
        print(f"first view: {making + drawing:.2f} s ({making:.2f} in Python, {drawing:.2f} in the browser)")
        for view in VIEWS:
            times = step_times(page, view)
            print(f"a step in {view}: median {statistics.median(times):.0f} ms, slowest {max(times):.0f} ms")


if __name__ == "__main__":
    main()
