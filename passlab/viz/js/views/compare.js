// This recording beside the one that was compiled with a pass switched off or an option changed.

import { fill, html } from "../dom.js";
import { plural } from "../format.js";
import { DiffPane, tally } from "../listing.js";
import { choice, notice } from "../parts.js";
import { INPUT, Recording } from "../recording.js";
import { report } from "./findings.js";

function listings(app, variant) {
  const other = new Recording(variant.recording);
  const pane = new DiffPane(app);
  const counts = html("div.tally");
  const heads = html("div.row.split.column-heads");
  const head = (title, recording, index) => {
    const { name, after } = recording.step(index);
    const size = plural(recording.snapshots[after].nodes, "node");
    return html(
      "div",
      {},
      html("strong", {}, title),
      html("span.muted", {}, ` ${index === INPUT ? "" : "after "}${name}, ${size}`),
    );
  };
  app.watch(["step"], () => {
    // Where the other pipeline lacks this pass, its program is as the last shared pass left it.
    const twin = variant.twins.slice(0, app.state.step + 1).findLast(Number.isInteger) ?? INPUT;
    fill(heads, head("This recording", app.recording, app.state.step), head(variant.title, other, twin));
    fill(
      counts,
      tally(pane.show(app.recording.listing(app.step.after), other.listing(other.step(twin).after), "split")),
    );
  });
  return [counts, [heads, pane.element]];
}

export function compareView(app) {
  const element = html("div.view.compare");
  let showing = new AbortController();
  app.watch(["results"], () => {
    showing.abort();
    showing = new AbortController();
    const { vary } = app.state.results;
    if (!vary)
      return fill(
        element,
        notice("Nothing to compare", "Switch a pass off, change one of its options, or edit its IR."),
      );
    const [counts, code] = listings(app.until(showing.signal), vary);
    const pages = { code, steps: html("div.page.scroll", { tabindex: 0 }, report(app, vary.report)) };
    const body = html("div.view", {}, code);
    const pick = choice("Comparison", { code: "At this step", steps: "All steps" }, "code", (page) =>
      fill(body, pages[page]),
    );
    fill(element, html("div.toolbar", {}, counts, pick), body);
  });
  return element;
}
