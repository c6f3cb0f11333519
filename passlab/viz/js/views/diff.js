// The IR before and after the current pass, or after any two passes.

import { fill, html } from "../dom.js";
import { DiffPane, tally } from "../listing.js";
import { choice, select } from "../parts.js";
import { INPUT } from "../recording.js";

const ROOM_FOR_TWO_COLUMNS = 760;

export function diffView(app) {
  const { recording } = app;
  const pane = new DiffPane(app);
  const counts = html("div.tally");
  const layouts = html("div");
  const bases = [
    [null, "from the step before"],
    [INPUT, "from the input"],
    ...recording.steps.map(({ name }, index) => [index, `from ${name} [${index}]`]),
  ];
  const base = select("Compare with", bases, app.state.base, (step) => app.set({ base: step }));
  const bar = html("div.toolbar", {}, counts, base, layouts);
  const element = html("div.view.diff", {}, bar, pane.element);

  // The layout depends on the width, which is known once the view is on the page.
  const start = () => {
    const layout = () => app.state.layout ?? (element.clientWidth >= ROOM_FOR_TWO_COLUMNS ? "split" : "unified");
    const names = { split: "Side by side", unified: "Unified" };
    fill(
      layouts,
      choice("Layout", names, layout(), (chosen) => app.set({ layout: chosen })),
    );
    app.watch(["step", "base", "layout"], () => {
      const before = app.state.base === null ? app.step.before : recording.step(app.state.base).after;
      fill(counts, tally(pane.show(recording.listing(before), recording.listing(app.step.after), layout())));
    });
    app.watch(["value"], () => pane.element.matches(":hover") || pane.revealMarked());
  };
  const observer = new ResizeObserver(() => {
    if (!element.clientWidth) return;
    observer.disconnect();
    requestAnimationFrame(start);
  });
  observer.observe(element);
  return element;
}
