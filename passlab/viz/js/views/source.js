// The user's own code, with the values that each line has become at the current step.

import { html } from "../dom.js";
import { code, numbered } from "../listing.js";
import { notice } from "../parts.js";
import { placeLabel } from "../recording.js";
import { Rows } from "../rows.js";

const MOST_VALUES = 5;

/** Where something came from: the file and line, and the line's text. */
export function origin(app, place) {
  const text = app.recording.sourceLine(place)?.trim();
  const language = app.recording.files[place.file]?.language;
  return html("div.origin", {}, html("span.muted", {}, placeLabel(place)), text && code(app, text, language));
}

/** What a place is listed under: its line where the source is at hand, and otherwise its name. */
const keyOf = (app, place) =>
  app.recording.sourceLine(place) === undefined ? placeLabel(place) : `${place.file}\n${place.line}`;

/** The rows: each file's lines, then the nodes that the input names, as a model does. */
function outline(app) {
  const { recording } = app;
  const files = Object.entries(recording.files).flatMap(([file, { label, first, lines, language }]) => [
    { heading: label },
    ...lines.map((text, index) => ({ key: `${file}\n${first + index}`, text, language, number: first + index })),
  ]);
  const named = new Map();
  for (const { place, text } of recording.listing(0)) {
    if (!place || recording.sourceLine(place) !== undefined) continue;
    const op = text.match(/ = ([\w-]+)/)?.[1] ?? "";
    const key = keyOf(app, place);
    named.set(key, { key, text: `${place.name ?? key}  ${op}`, language: "text", number: "" });
  }
  return [...files, ...(named.size ? [{ heading: recording.title }, ...named.values()] : [])];
}

function sourceRow(app, { heading, text, number, language, values }) {
  if (heading) return html("div.level", {}, heading);
  // A line's last value is its result, so that is the one that a click marks.
  const row = numbered(app, text, number, language, app.standsFor(values.toReversed()));
  const more = values.length - MOST_VALUES;
  const chips = code(app, values.slice(-MOST_VALUES).join(" "), "values");
  if (values.length) row.append(html("span.chips", {}, more > 0 && `${more} more, `, chips));
  return row;
}

export function sourceView(app) {
  const items = outline(app);
  if (!items.length) return notice("No source", "This program does not say where its nodes came from.");
  const rows = new Rows("Source", app.signal);
  app.watch(["step"], () => {
    const values = new Map(items.map((item) => [item.key, (item.values = [])]));
    for (const line of app.recording.listing(app.step.after)) {
      if (line.place) values.get(keyOf(app, line.place))?.push(...line.values);
    }
    const { scrollTop } = rows.element;
    rows.show(items, (item) => sourceRow(app, item));
    rows.element.scrollTop = scrollTop;
  });
  app.watch(["value"], () =>
    requestAnimationFrame(() => rows.reveal(items.findIndex(({ values }) => app.markOf(values)))),
  );
  return html("div.view.source", {}, rows.element);
}
