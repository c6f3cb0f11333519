// Lines of code on the page: alone, or two listings as a diff.

import { align, differingWords, fold, sideBySide } from "./align.js";
import { html, pressable } from "./dom.js";
import { clipped, plural } from "./format.js";
import { placeLabel } from "./recording.js";
import { Rows } from "./rows.js";
import { tokens } from "./syntax.js";

const LONGEST_LINE = 4000;
const SIGNS = { before: "−", after: "+" };

const indentOf = (text) => `--indent: ${Math.min(24, text.length - text.trimStart().length)}`;

function tokensOf(app, text, language) {
  const hasValues = language === app.recording.language || language === "values";
  return tokens(clipped(text, LONGEST_LINE), language, (word) => hasValues && app.recording.origins.has(word));
}

/** Elements are what a step's time goes into, so neighbours that look alike share one, and plain text has none. */
function painted(app, words, differing = new Set()) {
  const runs = [];
  words.forEach(({ text, kind }, index) => {
    const classes = `${kind ? `token-${kind}` : ""} ${differing.has(index) ? "differs" : ""}`.trim();
    if (kind !== "value" && runs.at(-1)?.classes === classes) runs.at(-1).text += text;
    else runs.push({ text, kind, classes });
  });
  return runs.map(({ text, kind, classes }) =>
    classes ? html("span", { class: classes, ...app.standsFor(kind === "value" ? [text] : []) }, text) : text,
  );
}

/** Coloured text, in which each value can be clicked. */
export function code(app, text, language = app.recording.language) {
  return html("span.code", {}, painted(app, tokensOf(app, text, language)));
}

/** A line with its number. */
export function numbered(app, text, number, language, attributes = {}) {
  return html(
    "div.line.numbered",
    { ...attributes, style: indentOf(text) },
    html("span.gutter", {}, number),
    code(app, text, language),
  );
}

/** A short file, whole. */
export function codeBlock(app, text, language) {
  let isInDocstring = false;
  const lines = text
    .trimEnd()
    .split("\n")
    .map((line, index) => {
      const row = numbered(app, line, index + 1, isInDocstring ? "docstring" : language);
      if (line.split('"""').length % 2 === 0) isInDocstring = !isInDocstring;
      return row;
    });
  return html("div.block", {}, lines);
}

function side(app, row, which, [words, differing] = []) {
  const line = row[which];
  if (!line) return html("div.line.absent");
  const isSame = row.status === "same";
  return html(
    `div.line.${isSame ? "same" : which}`,
    { title: placeLabel(line.place) || null, style: indentOf(line.text), ...app.standsFor(line.values) },
    html("span.gutter", {}, isSame ? "" : SIGNS[which]),
    html("span.code", {}, painted(app, words ?? tokensOf(app, line.text, app.recording.language), differing)),
  );
}

/** One aligned row, as two columns or as one. */
export function diffRow(app, row, layout) {
  let marks = [];
  if (row.status === "changed") {
    const words = [row.before, row.after].map((line) => tokensOf(app, line.text, app.recording.language));
    const differing = differingWords(...words.map((list) => list.map(({ text }) => text)));
    marks = [0, 1].map((index) => [words[index], differing[index]]);
  }
  const isSplit = layout === "split";
  const left = (isSplit || (row.before && row.status !== "same")) && side(app, row, "before", marks[0]);
  const right = (isSplit || row.after) && side(app, row, "after", marks[1]);
  return html(`div.row.${layout}`, { "data-status": row.status }, left, right);
}

/** A scrolling diff, with unchanged stretches folded. */
export class DiffPane {
  constructor(app) {
    this.app = app;
    this.rows = new Rows("Diff", app.signal);
    this.element = this.rows.element;
  }

  /** Shows two listings, and returns how many lines were added, removed and changed. */
  show(before, after, layout) {
    const rows = align(before, after);
    const counts = { added: 0, removed: 0, changed: 0, same: 0 };
    for (const { status } of rows) counts[status] += 1;
    const isChange = (row) => row.status !== "same";
    const isSame = counts.same === rows.length;
    this.layout = isSame ? "unified" : layout;
    this.draw(
      isSame ? rows : fold(layout === "split" ? sideBySide(rows) : rows, (row) => isChange(row) || this.isMarked(row)),
    );
    if (!this.revealMarked()) this.rows.reveal(Math.max(0, this.shown.findIndex(isChange)));
    return counts;
  }

  isMarked(row) {
    return (
      this.app.state.value !== null && [row.before, row.after].some((line) => line && this.app.markOf(line.values))
    );
  }

  revealMarked() {
    if (this.app.state.value === null) return undefined;
    const index = this.shown.findIndex((row) => (row.rows ?? [row]).some((inner) => this.isMarked(inner)));
    if (this.shown[index]?.rows) {
      this.unfold(index);
      return this.revealMarked();
    }
    return this.rows.reveal(index);
  }

  draw(shown) {
    this.shown = shown;
    const render = (row, index) => {
      if (row.status !== "folded") return diffRow(this.app, row, this.layout);
      return html(
        "div.fold",
        pressable(() => this.unfold(index)),
        `⋯ ${plural(row.rows.length, "unchanged line")}`,
      );
    };
    this.rows.show(shown, render, { startsAtTop: false });
  }

  unfold(index) {
    if (this.element.contains(document.activeElement)) this.element.focus({ preventScroll: true });
    this.draw([...this.shown.slice(0, index), ...this.shown[index].rows, ...this.shown.slice(index + 1)]);
    this.rows.reveal(index);
  }
}

/** The sizes of a diff in a few characters. */
export function tally({ added, removed, changed }) {
  if (!added && !removed && !changed) return html("span.muted", {}, "No change");
  return [
    added > 0 && html("span.badge.added", {}, `+${added} added`),
    removed > 0 && html("span.badge.removed", {}, `−${removed} removed`),
    changed > 0 && html("span.badge.changed", {}, `~${changed} changed`),
  ];
}
