// The buttons that start long work in the kernel, and the strip that shows how it goes.

import { fill, html } from "../dom.js";
import { button, refill } from "../parts.js";
import { blamed } from "./findings.js";

const JOBS = {
  check: ["Check", "Run the program after every pass, and compare the numbers"],
  blame: ["Blame", "Find the first rewrite that made the program wrong"],
  reduce: ["Reduce", "Shrink the program while the same rule is to blame"],
  benchmark: ["Benchmark", "Time the program after every pass"],
};

export function jobButtons(app) {
  const offered = Object.keys(JOBS).filter((job) => app.isLive && app.recording.jobs.includes(job));
  const edges = html("input", { type: "checkbox" });
  const buttons = offered.map((job) =>
    button(JOBS[job][0], () => app.link.run(job, { edges: edges.checked }), { title: JOBS[job][1] }),
  );
  const title = "Check and blame also on NaN, infinite, signed-zero, tiny and huge inputs";
  app.watch(["job"], () => {
    for (const element of buttons) element.setAttribute("aria-disabled", String(app.state.job.status === "running"));
  });
  return html(
    "div.jobs",
    {},
    offered.includes("check") && html("label.muted", { title }, edges, "edge inputs"),
    buttons,
  );
}

/** The state that shows what a finished job found. */
export function outcome(job, results) {
  if (["blame", "slowdown"].includes(job) && results[job]) return blamed(results[job]);
  return { view: { benchmark: "timing", vary: "compare", resume: "compare" }[job] ?? "findings" };
}

export function jobStrip(app) {
  const element = html("div.job", { role: "status" });
  const label = html("span.name");
  const bar = html("progress");
  const cancel = button("Cancel", () => app.link.cancel());
  app.watch(["job"], () => {
    const { status, message, tone, done, total } = app.state.job;
    element.hidden = !status;
    element.className = `job ${tone ?? ""}`;
    fill(label, message);
    if (total) Object.assign(bar, { max: total, value: done });
    else bar.removeAttribute("value");
    if (status !== "running") {
      refill(
        element,
        label,
        button("✕", () => app.set({ job: {} }), { class: "quiet", "aria-label": "Dismiss" }),
      );
    } else if (cancel.parentNode !== element) fill(element, label, bar, cancel);
  });
  return element;
}
