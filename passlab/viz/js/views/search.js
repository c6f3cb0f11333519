// Finds passes, rules, ops and values in every step.

import { fill, html, scrollTo } from "../dom.js";
import { clipped, plural } from "../format.js";
import { INPUT, placeLabel } from "../recording.js";

const MOST_OF_A_KIND = 20;

/** The matching lines: first those of the current step, then those that only other steps have. */
function matchingLines(app, query) {
  const { recording } = app;
  const found = new Map();
  const searched = new Set();
  const steps = [app.state.step, INPUT, ...recording.steps.keys()];
  const defines = (line) => line.values.some((value) => value.toLowerCase() === query);
  const isValue = recording.origins.has(query);
  const matches = (line) => `${line.text} ${placeLabel(line.place)}`.toLowerCase().includes(query);
  const wanted = new Set(recording.lines.filter(isValue ? defines : matches));
  for (const step of steps) {
    const { name, after } = recording.step(step);
    if (searched.has(after)) continue;
    searched.add(after);
    for (const line of recording.listing(after)) {
      if (found.size === MOST_OF_A_KIND) return [...found.values()];
      if (!wanted.has(line) || found.has(line)) continue;
      const change = { step, value: line.values[0] ?? null };
      found.set(line, { kind: "value", text: clipped(line.text.trim(), 200), note: name, change });
    }
  }
  return [...found.values()];
}

function search(app, query) {
  const has = (text) => text.toLowerCase().includes(query);
  const passes = [];
  const rules = [];
  app.recording.steps.forEach(({ name, level, rewrites, declines }, step) => {
    if (has(name)) passes.push({ kind: "pass", text: name, note: level, change: { step } });
    for (const rule of new Set([...rewrites, ...declines].map((event) => event.rule).filter(has))) {
      const isOfRule = (event) => event.rule === rule;
      const note = `${plural(rewrites.filter(isOfRule).length, "rewrite")} in ${name}`;
      const rewrite = Math.max(0, rewrites.findIndex(isOfRule));
      rules.push({ kind: "rule", text: rule, note, change: { step, rewrite, view: "rewrites" } });
    }
  });
  return [...passes.slice(0, MOST_OF_A_KIND), ...rules.slice(0, MOST_OF_A_KIND), ...matchingLines(app, query)];
}

export function searchBox(app) {
  const list = html("div.found.scroll", {
    role: "listbox",
    hidden: true,
    onmousedown: (event) => event.preventDefault(),
  });
  let found = [];
  let current = 0;

  const leave = () => input.closest(".passlab").focus({ preventScroll: true });
  const take = ({ change }) => {
    app.set(change);
    leave();
  };
  const draw = () => {
    const rows = found.map((item, index) =>
      html(
        "div.match",
        { role: "option", "aria-selected": String(index === current), onclick: () => take(item) },
        html("span.badge", {}, item.kind),
        html("code.name", {}, item.text),
        html("span.muted", {}, item.note),
      ),
    );
    fill(list, rows.length ? rows : html("div.match.muted", {}, "Nothing found")).hidden = !input.value.trim();
    scrollTo(list, rows[current]);
  };
  const update = () => {
    const query = input.value.trim().toLowerCase();
    [found, current] = [query ? search(app, query) : [], 0];
    draw();
  };
  const onkeydown = (event) => {
    const direction = { ArrowUp: -1, ArrowDown: 1 }[event.key];
    if (direction && found.length) {
      current = (current + direction + found.length) % found.length;
      draw();
    } else if (event.key === "Enter" && found.length) take(found[current]);
    else if (event.key === "Escape") leave();
    else return;
    event.preventDefault();
  };
  const input = html("input", {
    type: "search",
    placeholder: "Search ops, values, rules  /",
    "aria-label": "Search",
    spellcheck: "false",
    oninput: update,
    onfocus: update,
    onblur: () => (list.hidden = true),
    onkeydown,
  });
  return html("div.search", {}, input, list);
}
