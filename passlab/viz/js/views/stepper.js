// The current pass: back and forward, its help, and the controls that try the pipeline another way.

import { fill, html } from "../dom.js";
import { plural } from "../format.js";
import { button, refill, verdictBadge } from "../parts.js";
import { INPUT } from "../recording.js";

function vary(app, changes) {
  app.set({ edits: { ...app.state.edits, ...changes } });
  app.link.run("vary", app.state.edits);
}

const prose = (text) => text.split("`").map((part, index) => (index % 2 ? html("code", {}, part) : part));

/** Prose flows. An indented paragraph is an example, and keeps its lines. */
function paragraph(text) {
  return /^\s/.test(text) ? html("div.example", {}, text) : html("div", {}, prose(text));
}

function optionsForm(app) {
  const { name, options } = app.step;
  const current = { ...options, ...app.state.edits.options[name] };
  const inputs = Object.entries(current).map(([option, value]) =>
    html("input", { name: option, value, size: Math.max(6, value.length), "aria-label": option }),
  );
  const onsubmit = (event) => {
    event.preventDefault();
    const edited = inputs.filter((input) => input.value !== options[input.name]);
    const chosen = Object.fromEntries(edited.map((input) => [input.name, input.value]));
    vary(app, { options: { ...app.state.edits.options, [name]: chosen } });
  };
  const fields = inputs.map((input) => html("label", {}, html("code", {}, input.name), input));
  return html("form.options", { onsubmit }, fields, html("button.button", {}, "Compile with these"));
}

function offSwitch(app) {
  const { name, required } = app.step;
  if (required) return html("span.badge", { title: "The program cannot be compiled without this pass" }, "required");
  const { without } = app.state.edits;
  const isOff = without.includes(name);
  const toggle = () => vary(app, { without: isOff ? without.filter((other) => other !== name) : [...without, name] });
  const title = "Compile again, and compare the two recordings";
  return button(isOff ? "Switch on" : "Switch off", toggle, { title, "aria-label": "Switch this pass off or on" });
}

/** `hasTabs` says whether there is a place to show a second recording. */
export function stepper(app, hasTabs) {
  const back = button("‹", () => app.stepBy(-1), { "aria-label": "Previous pass", title: "Previous pass (←)" });
  const next = button("›", () => app.stepBy(1), { "aria-label": "Next pass", title: "Next pass (→)" });
  const title = html("div.step-title", { "aria-live": "polite" });
  const controls = html("div.step-controls");
  const summary = html("summary");
  const more = html("div.help-body.scroll");
  const failure = html("div.failure.scroll", { role: "alert" });

  app.watch(["step", "results", "edits"], () => {
    const { step, state, recording } = app;
    const checked = state.results.check?.steps[state.step];
    const isBlamed = state.results.blame?.step === state.step; // perhaps for what only the machine code shows
    const canVary = hasTabs && app.isLive && recording.jobs.includes("vary") && state.step !== INPUT;
    const hasOptions = canVary && Object.keys(step.options).length > 0;
    const [first, ...rest] = step.help.split("\n\n");
    fill(
      title,
      html("span.step-name", {}, step.name),
      state.step !== INPUT && recording.steps.length > 1 && html("code.muted", {}, `steps[${state.step}]`),
      step.rewrites.length > 0 && html("span.badge", {}, plural(step.rewrites.length, "rewrite")),
      checked && verdictBadge(isBlamed ? "wrong" : checked.verdict, checked.message),
    );
    const edit = button("Edit IR", () => app.set({ view: "edit" }), {
      title: "Change this pass's result, and go on from there",
    });
    refill(controls, canVary && [offSwitch(app), !step.error && edit]);
    fill(summary, prose(first || "This pass has no docstring."), hasOptions && html("span.link", {}, " Options"));
    summary.classList.toggle("leaf", !rest.length && !hasOptions);
    refill(more, rest.length > 0 && html("div.docstring", {}, rest.map(paragraph)), hasOptions && optionsForm(app));
    const problem = step.error ?? (checked?.verdict === "wrong" ? checked.message : null);
    fill(failure, problem).hidden = !problem;
  });
  const bar = html("div.step-bar", {}, html("div.choice", {}, back, next), title, controls);
  return html("div.stepper", {}, bar, html("details.help", {}, summary, more), failure);
}
