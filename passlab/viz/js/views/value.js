// The marked value: where it came from, what became of it, and its numbers at the current step.

import { histogram } from "../charts.js";
import { fill, html } from "../dom.js";
import { count, number } from "../format.js";
import { code } from "../listing.js";
import { button, notice, refill } from "../parts.js";
import { origin } from "./source.js";

/** The value's line at this step, or else at the nearest step that has it. */
function locate(app) {
  const { recording, step, state } = app;
  for (const name of app.lineage.names) {
    const line = recording.definition(name, step.after);
    if (line) return { name, line, snapshot: step.after };
  }
  const distance = (snapshot) => Math.abs(snapshot - step.before);
  const nearest = [...recording.snapshots.keys()].sort((a, b) => distance(a) - distance(b));
  const snapshot = nearest.find((index) => recording.definition(state.value, index));
  return {
    name: state.value,
    line: snapshot === undefined ? null : recording.definition(state.value, snapshot),
    snapshot,
  };
}

function history(app) {
  const firstInEachPass = app.lineage.history.filter((entry, index, all) => entry.step !== all[index - 1]?.step);
  const links = firstInEachPass.map(({ step, rewrite, rule }) =>
    button(app.recording.step(step).name, () => app.set({ step, rewrite }), {
      title: rule,
      "aria-pressed": String(step === app.state.step),
    }),
  );
  return html("div.history", {}, html("span.muted", {}, links.length ? "Rewritten by" : "No pass rewrites it."), links);
}

/** Why rules that were offered the value left it alone. */
function declines(app) {
  const { names } = app.lineage;
  return app.recording.steps.flatMap(({ declines }) =>
    declines
      .filter(({ values }) => values.some((value) => names.has(value)))
      .map(({ rule, reason }) => html("div.why-not", {}, html("span.muted", {}, `${rule} declined: `), reason)),
  );
}

function statistics({ shape, dtype, minimum, maximum, mean, nans, infinities, histogram: counts, step }) {
  const facts = [
    step && ["as in", step],
    ["shape", `${dtype} [${shape.join(", ")}]`],
    ["range", minimum === null ? "no finite values" : `${number(minimum)} to ${number(maximum)}`],
    mean !== null && !step && ["mean", number(mean)],
    [
      "NaN",
      html(
        nans || infinities ? "span.bad" : "span",
        {},
        count(nans),
        infinities > 0 && `, and ${count(infinities)} infinite`,
      ),
    ],
  ];
  const cells = facts.filter(Boolean).map(([name, text]) => [html("span.muted", {}, name), html("span", {}, text)]);
  return [html("div.facts", {}, cells), minimum < maximum && histogram(counts, minimum, maximum)];
}

export function valueView(app) {
  const about = html("div.about.scroll");
  const numbers = html("div.numbers");
  const close = button("✕", () => app.set({ value: null }), { class: "quiet", "aria-label": "Clear the mark" });
  const explain = (text) => fill(numbers, html("span.muted", {}, text));

  const load = async () => {
    if (app.state.value === null) return () => [fill(about, notice("Click a value in any view")), fill(numbers)];
    const { name, line, snapshot } = locate(app);
    const where = snapshot < app.step.after ? "gone by this step" : "not made yet";
    refill(
      about,
      html(
        "div.definition",
        {},
        snapshot !== app.step.after && html("span.badge", {}, where),
        code(app, line?.text.trim() ?? name),
      ),
      line?.place && origin(app, line.place),
      history(app),
      declines(app),
    );
    explain("Evaluating…");
    if (!line) return () => explain("");
    // Not through the app's store of answers: the kernel drops this question when the next one comes.
    const ask = (number) => app.link.ask("value", number, name);
    const isFromInput = () => !app.isLive && snapshot > 0 && app.recording.definition(name, 0);
    const found = await ask(snapshot).catch(async (error) => {
      if (!isFromInput()) throw error;
      return { ...(await ask(0)), step: "the input" };
    });
    return () => fill(numbers, statistics(found));
  };
  app.watchAsync(["value", "step"], load, (error) => explain(error.message));
  return html("div.inspector", { role: "region", "aria-label": "The marked value" }, about, numbers, close);
}
