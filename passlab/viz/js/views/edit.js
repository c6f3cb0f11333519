// The IR after the current pass as text, which the reader can change and compile from there on.

import { html } from "../dom.js";
import { button } from "../parts.js";
import { INPUT } from "../recording.js";

export function editView(app) {
  const text = html("textarea.editor", { spellcheck: "false", wrap: "off", "aria-label": "IR text" });
  const compile = () => app.link.run("resume", { step: app.state.step, text: text.value });
  const run = button("Compile from here", compile, { class: "primary" });
  app.watch(["step"], () => {
    text.value = app.recording
      .listing(app.step.after)
      .map((line) => `${line.text}\n`)
      .join("");
    run.hidden = app.state.step === INPUT;
  });
  const hint = html(
    "div.tally.muted",
    {},
    "The later passes run on this text, and the result shows beside this recording.",
  );
  return html("div.view", {}, html("div.toolbar", {}, hint, run), text);
}
