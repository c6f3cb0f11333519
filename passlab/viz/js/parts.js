// Small pieces that several views use.

import { fill, html } from "./dom.js";

// Each verdict has a sign as well as a colour.
const SIGNS = { same: "=", rounding: "≈", wrong: "✕", unchecked: "?", faster: "▼", slower: "▲", "within noise": "·" };
const TONES = { same: "good", rounding: "good", faster: "good", wrong: "bad", slower: "bad", unchecked: "warn" };

export const toneOf = (verdict) => TONES[verdict] ?? "plain";
export const signOf = (verdict) => SIGNS[verdict] ?? "";

export function verdictBadge(verdict, detail) {
  return html(`span.badge.${toneOf(verdict)}`, { title: detail }, `${signOf(verdict)} ${verdict}`);
}

export function button(label, onclick, attributes = {}) {
  return html("button.button", { type: "button", onclick, ...attributes }, label);
}

/** A row of buttons of which one is pressed. `options` maps each choice to its label. */
export function choice(label, options, current, choose) {
  const buttons = Object.entries(options).map(([name, text]) => {
    const press = () => {
      for (const other of buttons) other.setAttribute("aria-pressed", String(other === element));
      choose(name);
    };
    const element = button(text, press, { "aria-pressed": String(name === current) });
    return element;
  });
  return html("div.choice", { role: "group", "aria-label": label }, buttons);
}

/** A drop-down list of `[value, label]` pairs. */
export function select(label, options, current, choose) {
  const onchange = ({ target }) => choose(options[target.selectedIndex][0]);
  const items = options.map(([value, text]) => html("option", { selected: value === current }, text));
  return html("select", { "aria-label": label, onchange }, items);
}

/** What a view shows in place of content. */
export function notice(title, ...rest) {
  return html(
    "div.notice",
    {},
    html("strong", {}, title),
    rest.map((part) => part && html("div", {}, part)),
  );
}

/** A view's frame that says it is waiting, and why if the wait ends badly. */
export function waitingFrame(selector) {
  const element = html(selector, {}, notice("Waiting for the kernel…"));
  return [element, (error) => fill(element, notice("Not available", error.message))];
}

/** A button that starts a job, if there is a kernel and the recording allows it. */
export function jobButton(app, job, label, attributes) {
  return app.isLive && app.recording.jobs.includes(job) && button(label, () => app.link.run(job), attributes);
}

/** How to get a result that is not there yet: a button, or in an exported page the call. */
export function invitation(app, job, label) {
  const call = ["Call ", html("code", {}, `rec.${job}()`), " before exporting to see it here."];
  return app.isLive ? jobButton(app, job, label, { class: "primary" }) : call;
}

/** A table. The columns for which `numeric` holds are set flush right. */
export function table(columns, rows, { numeric = [], attributes = () => ({}) } = {}) {
  const cell = (tag) => (content, index) => html(tag, { class: numeric[index] && "number" }, content);
  return html(
    "table.table",
    {},
    columns.some(Boolean) && html("thead", {}, html("tr", {}, columns.map(cell("th")))),
    html(
      "tbody",
      {},
      rows.map((row, index) => html("tr", attributes(index), row.map(cell("td")))),
    ),
  );
}

/** A headline number. */
export function figure(amount, label) {
  return html("div.stat", {}, html("strong", {}, amount), html("span.muted", {}, label));
}

export function section(title, ...content) {
  return html("section.section", {}, html("div.heading", { role: "heading", "aria-level": 3 }, title), content);
}

/** Fills an element again, and gives the focus back to the control with the same label. */
export function refill(element, ...children) {
  const labelOf = (control) => control.getAttribute("aria-label") ?? control.textContent;
  const label = element.contains(document.activeElement) ? labelOf(document.activeElement) : null;
  if (label !== null) element.closest(".passlab")?.focus({ preventScroll: true });
  fill(element, children);
  const controls = label === null ? [] : [...element.querySelectorAll("button, select, input, [role=button]")];
  controls.find((control) => labelOf(control) === label)?.focus({ preventScroll: true });
  return element;
}
