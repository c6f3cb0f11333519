// The user's own code, with the values that each line has become at the current step.

import { fill, html } from "../dom.js";
import { code, numbered } from "../listing.js";
import { notice } from "../parts.js";
import { placeLabel } from "../recording.js";
import { Rows } from "../rows.js";

const MOST_VALUES = 12;

/** Where something came from: the file and line, and the line's text. */
export function origin(app, place) {
  const text = app.recording.sourceLine(place)?.trim();
  const language = app.recording.files[place.file]?.language;
  return html("div.origin", {}, html("span.muted", {}, placeLabel(place)), text && code(app, text, language));
}

/** The values of the current snapshot, by their file and line, or by their name in a model. */
function valuesByPlace(app) {
  const found = new Map();
  for (const { place, values } of app.recording.listing(app.step.after)) {
    if (!place || !values.length) continue;
    const key = app.recording.sourceLine(place) === undefined ? placeLabel(place) : `${place.file}\n${place.line}`;
    if (!found.has(key)) found.set(key, []);
    found.get(key).push(...values);
  }
  return found;
}

function valueChips(app, values) {
  const more = values.length - MOST_VALUES;
  return html("span.chips", {}, code(app, values.slice(-MOST_VALUES).join(" "), "values"), more > 0 && ` and ${more} more`);
}

function sourceRow(app, { heading, text, number, language, values }) {
  if (heading) return html("div.level", {}, heading);
  // A line's last value is its result, so that is the one that a click marks.
  const row = numbered(app, text, number, language, app.standsFor(values.toReversed()));
  if (values.length) row.append(valueChips(app, values));
  return row;
}

export function sourceView(app) {
  const rows = new Rows("Source", app.signal);
  const element = html("div.view.source");
  let items = [];
  const revealMarked = () => rows.reveal(items.findIndex(({ values }) => values && app.markOf(values)));

  app.watch(["step"], () => {
    const found = valuesByPlace(app);
    const take = (key) => {
      const values = found.get(key) ?? [];
      found.delete(key);
      return values;
    };
    items = Object.entries(app.recording.files).flatMap(([file, { label, first, lines, language }]) => [
      { heading: label },
      ...lines.map((text, index) => ({ text, language, number: first + index, values: take(`${file}\n${first + index}`) })),
    ]);
    if (found.size) items.push({ heading: "Named in the program" });
    for (const [text, values] of found) items.push({ text, language: "text", number: "", values });
    const { scrollTop } = rows.element;
    if (rows.element.parentNode !== element || !items.length) {
      fill(element, items.length ? rows.element : notice("No source", "This program records no source lines."));
    }
    rows.show(items, (item) => sourceRow(app, item));
    rows.element.scrollTop = scrollTop;
  });
  app.watch(["value"], () => requestAnimationFrame(revealMarked));
  return element;
}
