// Inside one pass: each rewrite with its rule's source, and each offer that a rule declined.

import { align, fold } from "../align.js";
import { fill, html } from "../dom.js";
import { count, plural } from "../format.js";
import { code, codeBlock, diffRow } from "../listing.js";
import { choice, notice, refill, section } from "../parts.js";
import { Rows } from "../rows.js";
import { origin } from "./source.js";

const EFFECTS_A_PAGE = 20; // as in viz/answers.py
const MOST_UNFOLDED = 24;
const MOST_LINES = 300;

function effect(app, { aliases }, listings) {
  const rows = align(...listings.map((lines) => lines.map((line) => app.recording.line(line))));
  const shown = rows.length > MOST_UNFOLDED ? fold(rows, (row) => row.status !== "same", 2) : rows;
  const draw = (row) =>
    row.rows ? html("div.fold", {}, `⋯ ${plural(row.rows.length, "unchanged line")}`) : diffRow(app, row, "unified");
  return html(
    "div.block",
    {},
    shown.slice(0, MOST_LINES).map(draw),
    shown.length > MOST_LINES && html("div.fold", {}, `${plural(shown.length - MOST_LINES, "more line")} in the diff`),
    aliases.map(([old, now]) => html("div.line.note.muted", {}, code(app, `uses of ${old} now read ${now}`, "values"))),
  );
}

function offered(app, { values }) {
  const line = app.recording.definition(values[0], app.step.before, app.step.after);
  return (
    line &&
    html("div.block", {}, diffRow(app, { status: "same", after: { ...line, text: line.text.trim() } }, "unified"))
  );
}

/** What happened at one event, and beside it the code that did it. */
async function details(app, event, index) {
  const { step } = app.state;
  const loadEffect = () =>
    app.ask("effects", step, Math.floor(index / EFFECTS_A_PAGE)).then(
      (page) => effect(app, event, page[index % EFFECTS_A_PAGE]),
      ({ message }) => html("div.muted", {}, message),
    );
  const isDecline = "reason" in event;
  const [lines, source] = await Promise.all([
    isDecline ? offered(app, event) : loadEffect(),
    app.ask("rule", step, event.rule),
  ]);
  const remark = event.reason ?? event.note;
  const place = app.recording.places[event.place];
  const title = ["Rule", html("code", {}, event.rule), event.kind && html("span.badge", {}, event.kind)];
  return [
    section(
      isDecline ? "Declined" : "Effect",
      remark && html("div.reason", {}, remark),
      lines,
      place && origin(app, place),
    ),
    section(title, source ? codeBlock(app, source, "python") : html("div.muted", {}, "Its source is not at hand.")),
  ];
}

/** Asks for a step's first rewrite ahead of time, so that an arrow key needs no round trip. */
function prefetch(app, step) {
  const [first] = app.recording.step(step).rewrites;
  if (first) Promise.allSettled([app.ask("effects", step, 0), app.ask("rule", step, first.rule)]);
}

export function rewritesView(app) {
  const rows = new Rows("Rewrites", app.signal);
  const kinds = html("div.toolbar");
  const detail = html("div.detail.scroll", { tabindex: 0, role: "group", "aria-label": "The chosen rewrite" });
  let kind = "rewrites";
  let decline = 0;

  const events = () => app.step[kind];
  const current = () => (kind === "rewrites" ? app.state.rewrite : decline);
  const choose = (index) => {
    if (!events()[index]) return;
    if (kind === "rewrites") return app.set({ rewrite: index });
    decline = index;
    showCurrent();
  };
  const row = (event, index) => {
    const { blame } = app.state.results;
    const isBlamed = kind === "rewrites" && blame?.step === app.state.step && blame.rewrite === index;
    return html(
      "div.event",
      { onclick: () => choose(index), title: event.reason ?? event.rule, "aria-current": String(index === current()) },
      html("span.gutter", {}, index),
      html("span.name", {}, event.reason ?? (event.rule === app.step.name ? event.op : event.rule)),
      isBlamed && html("span.badge.bad", {}, "✕ to blame"),
      event.values.length > 0 && code(app, event.values[0]),
    );
  };
  const showCurrent = async () => {
    rows.element.querySelector("[aria-current=true]")?.setAttribute("aria-current", "false");
    rows.reveal(current())?.setAttribute("aria-current", "true");
    const event = events()[current()];
    const nothing = notice(
      `No ${kind}`,
      app.step.changed && kind === "rewrites" && "The diff shows what this pass did.",
    );
    detail.classList.add("stale");
    const content = event
      ? await details(app, event, current()).catch(({ message }) => notice("Not available", message))
      : nothing;
    if (event !== events()[current()]) return;
    fill(detail, content).scrollTop = 0;
    detail.classList.remove("stale");
    for (const direction of [1, -1]) prefetch(app, app.neighbour(direction));
  };
  const showKind = (chosen) => {
    [kind, decline] = [chosen, 0];
    const { rewrites, declines } = app.step;
    const labels = { rewrites: `Applied ${count(rewrites.length)}`, declines: `Declined ${count(declines.length)}` };
    refill(kinds, choice("Events", labels, kind, showKind));
    rows.show(events(), row);
    showCurrent();
  };

  rows.element.addEventListener("keydown", (event) => {
    const direction = { ArrowUp: -1, ArrowDown: 1 }[event.key];
    if (!direction) return;
    event.preventDefault();
    choose(current() + direction);
  });
  app.watch(["step", "results"], () => {
    showKind(app.step.declines.length && !app.step.rewrites.length ? "declines" : "rewrites");
  });
  app.watch(["rewrite"], () =>
    kind === "declines" && app.step.rewrites.length ? showKind("rewrites") : showCurrent(),
  );
  requestAnimationFrame(() => rows.reveal(current()));
  return html("div.view.rewrites", {}, html("div.events", {}, kinds, rows.element), detail);
}
