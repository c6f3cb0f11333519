// A recording as the page sees it. `viz/describe.py` writes the data.

/** The position before the first pass, where the program is as it was given. */
export const INPUT = -1;

export class Recording {
  constructor(data) {
    Object.assign(this, data);
    // Snapshots share most of their lines, so each distinct line is sent once.
    this.lines = data.lines.map((line) => this.line(line));
    this.origins = new Map(); // the place of each value
    for (const { values, place } of this.lines) {
      for (const value of values) if (!this.origins.has(value)) this.origins.set(value, place);
    }
    this.listings = new Map();
    const { level, help } = data.input;
    this.input = { name: "input", level, help, before: 0, after: 0, rewrites: [], declines: [], options: {} };
  }

  line([text, key, values, place]) {
    return { text, key, values, place: this.places[place] };
  }

  step(index) {
    return this.steps[index] ?? this.input;
  }

  /** A snapshot's lines. They are stored as runs: a first line and a count. */
  listing(snapshot) {
    if (!this.listings.has(snapshot)) {
      const runs = this.snapshots[snapshot].runs;
      this.listings.set(
        snapshot,
        runs.flatMap(([first, length]) => this.lines.slice(first, first + length)),
      );
    }
    return this.listings.get(snapshot);
  }

  /** The line that defines a value, in the first of these snapshots that has one. */
  definition(value, ...snapshots) {
    for (const snapshot of snapshots) {
      const line = this.listing(snapshot).find(({ values }) => values.includes(value));
      if (line) return line;
    }
    return undefined;
  }

  /** The keys of the outermost nodes of a snapshot that have one of these values inside them. */
  holders(snapshot, values) {
    const keys = new Set();
    let outermost;
    for (const line of this.listing(snapshot)) {
      if (!/^[\s}]/.test(line.text)) outermost = line.key;
      else if (line.values.some((value) => values.has(value))) keys.add(outermost);
    }
    return keys;
  }

  /** The text of the user's own line at a place. */
  sourceLine(place) {
    const file = this.files[place?.file];
    return file?.lines[place.line - file.first];
  }

  /** What became of a value: its own names at other steps, and the values that were made to compute it. */
  lineage(value) {
    const names = new Set([value]);
    const relatives = new Set([value]);
    const history = [];
    const isFromHere = (other) => this.origins.get(other) === this.origins.get(value);
    this.steps.forEach((step, index) => {
      step.rewrites.forEach((rewrite, position) => {
        const isMadeHere = [rewrite.made, rewrite.moved].some((news) => news.some((made) => names.has(made)));
        const isRewritten = [rewrite.values, rewrite.gone].some((olds) => olds.some((old) => relatives.has(old)));
        if (isMadeHere || isRewritten) history.push({ step: index, rewrite: position, rule: rewrite.rule });
        // A rewrite of a whole kernel makes values for many lines of the source, and only this line's count.
        if (isRewritten) for (const made of rewrite.made.filter(isFromHere)) relatives.add(made);
        for (const [old, existing] of rewrite.aliases) {
          if (names.has(old)) names.add(existing);
          if (relatives.has(old)) relatives.add(existing);
        }
      });
    });
    return { names, relatives, history };
  }
}

/** A place in a few characters: `model.py:12`, or a node's name in a model. */
export function placeLabel(place) {
  if (!place) return "";
  return [place.label && [place.label, place.line].filter(Boolean).join(":"), place.name].filter(Boolean).join(" ");
}
