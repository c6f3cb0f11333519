// The keyboard. It acts only on the debugger that has the focus.

import { valuesOf } from "./app.js";
import { html, scrollTo } from "./dom.js";
import { INPUT } from "./recording.js";

const HELP = [
  ["← →", "Previous and next pass"],
  ["Home End", "The input, and the last pass"],
  ["Shift ← →", "Previous and next rewrite"],
  ["1 to 9", "Choose a view"],
  ["n p", "Mark the next or previous value in the view"],
  ["/", "Search"],
  ["+ − 0", "Zoom the graph, or fit it (also Ctrl and the wheel)"],
  ["Esc", "Clear the mark"],
  ["Tab", "Go to any other control"],
];

export function keyHelp() {
  const rows = HELP.map(([keys, action]) => [html("kbd", {}, keys), html("span", {}, action)]);
  const summary = html("summary.button", { "aria-label": "Keyboard help", title: "Keyboard help (?)" }, "?");
  return html("details.keys", {}, summary, html("div.facts.popup", {}, rows));
}

function markNext(app, root, direction) {
  const elements = [...root.querySelectorAll(".stage :is(.line, .node:not(.port), .buffer, tr)[data-values]")];
  const values = [...new Set(elements.map((element) => valuesOf(element)[0]))];
  const value = values.at((values.indexOf(app.state.value) + direction) % values.length);
  if (value === undefined) return;
  const element = elements.find((candidate) => valuesOf(candidate)[0] === value);
  scrollTo(element.closest(".scroll"), element);
  app.set({ value });
}

export function listenToKeys(app, root) {
  const help = () => root.querySelector(".keys");
  const actions = {
    ArrowLeft: () => app.stepBy(-1),
    ArrowRight: () => app.stepBy(1),
    ArrowUp: () => app.stepBy(-1),
    ArrowDown: () => app.stepBy(1),
    "Shift ArrowLeft": () => app.rewriteBy(-1),
    "Shift ArrowRight": () => app.rewriteBy(1),
    Home: () => app.set({ step: INPUT }),
    End: () => app.set({ step: app.recording.steps.length - 1 }),
    n: () => markNext(app, root, 1),
    p: () => markNext(app, root, -1),
    "/": () => root.querySelector(".search input")?.focus(),
    "?": () => help()?.toggleAttribute("open"),
    Escape: () => (help()?.open ? help().removeAttribute("open") : app.set({ value: null })),
  };
  root.addEventListener("pointerdown", ({ target }) => target.closest(".keys") || help()?.removeAttribute("open"));
  root.addEventListener("keydown", (event) => {
    const { key, target } = event;
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    event.stopPropagation(); // Or the notebook would move to another cell, or change this one.
    if (event.defaultPrevented || target.matches("input:not([type=checkbox]), select, textarea")) return;
    const isScrolling = /Up|Down/.test(key) && target.closest(".scroll:not([data-arrows])");
    const tab = /^[1-9]$/.test(key) && root.querySelectorAll("[role=tab]:not([hidden])")[key - 1];
    const action = tab ? () => tab.click() : actions[event.shiftKey && key.startsWith("Arrow") ? `Shift ${key}` : key];
    if (!action || isScrolling) return;
    event.preventDefault();
    action();
    // The focused element may have been drawn again, and the next key must still come here.
    if (!root.contains(document.activeElement)) root.focus({ preventScroll: true });
  });
}
