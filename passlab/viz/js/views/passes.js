// The list of passes, grouped by the level of IR that each leaves.

import { isIdle } from "../app.js";
import { fill, html, scrollTo } from "../dom.js";
import { count, plural, seconds, signed } from "../format.js";
import { signOf, toneOf } from "../parts.js";
import { INPUT } from "../recording.js";

function passRow(app, index) {
  const { recording, state } = app;
  const step = recording.step(index);
  const [before, after] = [step.before, step.after].map((snapshot) => recording.snapshots[snapshot].nodes);
  const verdict =
    step.error || state.results.blame?.step === index ? "wrong" : state.results.check?.steps[index]?.verdict;
  const { benchmark } = state.results;
  const timing = index === INPUT ? benchmark?.input : benchmark?.steps[index];
  const isOff = state.edits.without.includes(step.name);
  const isQuiet = index !== INPUT && isIdle(step);
  const growth = after === before ? "" : ` (${signed(after - before)})`;
  return html(
    "div.pass",
    {
      role: "option",
      class: `${isQuiet ? "idle" : ""} ${isOff ? "off" : ""}`,
      title: `${step.name}: ${plural(after, "node")}${growth}\n${step.help.split("\n")[0]}`,
      "data-step": index,
      onclick: () => app.set({ step: index }),
    },
    html(`span.sign.${toneOf(verdict)}`, { title: verdict, "aria-label": verdict }, signOf(verdict)),
    html("span.name", {}, step.name),
    html("span.figure", {}, isQuiet ? "" : count(after)),
    html("span.figure.time", {}, typeof step.seconds === "number" && seconds(step.seconds)),
    benchmark &&
      html(
        `span.figure.time.${toneOf(timing?.verdict)}`,
        { title: timing?.verdict },
        timing && !isQuiet && seconds(timing.seconds),
        timing && !isQuiet && html("span.trend", {}, signOf(timing.verdict)),
      ),
  );
}

export function passesView(app) {
  const { recording } = app;
  const head = html("div.pass.head", { "aria-hidden": "true" });
  const list = html("div.scroll", { role: "listbox", tabindex: 0, "aria-label": "Passes", "data-arrows": "steps" });
  const hide = html("input", {
    type: "checkbox",
    checked: app.state.hideIdle,
    onchange: () => app.set({ hideIdle: hide.checked }),
  });
  const idle = recording.steps.filter(isIdle).length;
  const element = html(
    "div.passes",
    {},
    head,
    list,
    html("label.foot", {}, hide, `Hide ${count(idle)} that changed nothing`),
  );

  const showCurrent = () => {
    const touched = new Set(app.lineage.history.map(({ step }) => step));
    for (const row of list.querySelectorAll(".pass")) {
      const index = Number(row.dataset.step);
      row.setAttribute("aria-selected", String(index === app.state.step));
      row.hidden = app.state.hideIdle && row.classList.contains("idle") && index !== app.state.step;
      row.classList.toggle("touched", touched.has(index));
    }
    scrollTo(list, list.querySelector("[aria-selected=true]"));
  };
  app.watch(["results", "edits"], () => {
    const isTimed = Boolean(app.state.results.benchmark);
    element.classList.toggle("timed", isTimed);
    const figures = [html("span.figure", {}, "Nodes"), html("span.figure.time", {}, "Compile")];
    fill(
      head,
      html("span.sign"),
      html("span.name", {}, "Pass"),
      figures,
      isTimed && html("span.figure.time", {}, "Run"),
    );
    const rows = [recording.input, ...recording.steps].map((step, position, all) => [
      step.level !== all[position - 1]?.level && html("div.level", { role: "presentation" }, step.level),
      passRow(app, position + INPUT),
    ]);
    fill(list, rows);
    showCurrent();
  });
  app.watch(["step", "value", "hideIdle"], showCurrent);
  new ResizeObserver(showCurrent).observe(list);
  return element;
}
