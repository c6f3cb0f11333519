// The whole debugger, or one of its views alone.

import { fill, html } from "./dom.js";
import { plural } from "./format.js";
import { keyHelp, listenToKeys } from "./keys.js";
import { codeView } from "./views/code.js";
import { compareView } from "./views/compare.js";
import { diffView } from "./views/diff.js";
import { editView } from "./views/edit.js";
import { findingsView } from "./views/findings.js";
import { graphView } from "./views/graph.js";
import { jobButtons, jobStrip } from "./views/jobs.js";
import { memoryView } from "./views/memory.js";
import { passesView } from "./views/passes.js";
import { rewritesView } from "./views/rewrites.js";
import { searchBox } from "./views/search.js";
import { sourceView } from "./views/source.js";
import { stepper } from "./views/stepper.js";
import { timingView } from "./views/timing.js";
import { valueView } from "./views/value.js";

const TABS = {
  diff: diffView,
  graph: graphView,
  rewrites: rewritesView,
  source: sourceView,
  code: codeView,
  memory: memoryView,
  timing: timingView,
  findings: findingsView,
  compare: compareView,
};
const VIEWS = { ...TABS, edit: editView, passes: passesView, value: valueView };
const ABOUT_ONE_STEP = ["diff", "graph", "rewrites", "source"];

function tabs(app) {
  const buttons = Object.keys(TABS).map((view) => {
    const attributes = { type: "button", role: "tab", "data-view": view, onclick: () => app.set({ view }) };
    return html("button.tab", attributes, view[0].toUpperCase() + view.slice(1));
  });
  app.watch(["view", "results"], () => {
    for (const tab of buttons) {
      const isCurrent = tab.dataset.view === app.state.view;
      tab.setAttribute("aria-selected", String(isCurrent));
      tab.hidden = tab.dataset.view === "compare" && !app.state.results.vary && !isCurrent;
    }
  });
  return html("div.tabs", { role: "tablist" }, buttons);
}

/** Holds the chosen view. A view that is not shown does not exist, so it costs nothing at a step. */
function stage(app) {
  const element = html("div.stage", { role: "tabpanel" });
  let showing = new AbortController();
  app.watch(["view"], () => {
    showing.abort();
    showing = new AbortController();
    if (element.contains(document.activeElement)) element.closest(".passlab").focus({ preventScroll: true });
    fill(element, VIEWS[app.state.view](app.until(showing.signal)));
  });
  return element;
}

function header(app, extras) {
  const { title, target, steps } = app.recording;
  const changed = steps.filter((step) => step.changed).length;
  return html(
    "div.header",
    {},
    html("strong.name", { title }, title),
    target && html("span.badge", {}, target),
    html("span.muted.name.digest", {}, `${changed} of ${plural(steps.length, "step")} changed it`),
    searchBox(app),
    jobButtons(app),
    extras,
    keyHelp(),
  );
}

function frame(app, classes, ...content) {
  const attributes = { class: classes, tabindex: 0, role: "group", "aria-label": "passlab debugger" };
  const root = html("div.passlab", { ...attributes, "data-lm-suppress-shortcuts": "true" }, content);
  app.followMarks(root);
  listenToKeys(app, root);
  return root;
}

export function debuggerShell(app, ...extras) {
  const inspector = valueView(app);
  app.watch(["value"], () => (inspector.hidden = app.state.value === null));
  const main = html("div.main", {}, stepper(app, true), tabs(app), stage(app));
  return frame(
    app,
    "whole",
    header(app, extras),
    jobStrip(app),
    html("div.body", {}, passesView(app), main),
    inspector,
  );
}

export function singleView(app) {
  const { view } = app.state;
  const element = html("div.stage", {}, VIEWS[view](app));
  return frame(
    app,
    `single single-${view}`,
    jobStrip(app),
    ABOUT_ONE_STEP.includes(view) && stepper(app, false),
    element,
  );
}
