// Lines up two listings. Lines are paired by key (a value's id), so a line whose operands
// changed is still the same line, and the words that differ can be marked inside it.

/** The longest run of pairs that rises in both listings, by patience sorting. */
function longestRising(pairs) {
  const tails = [];
  const previous = [];
  pairs.forEach(([, position], index) => {
    let low = 0;
    let high = tails.length;
    while (low < high) {
      const middle = (low + high) >> 1;
      if (pairs[tails[middle]][1] < position) low = middle + 1;
      else high = middle;
    }
    previous[index] = tails[low - 1];
    tails[low] = index;
  });
  const run = [];
  for (let index = tails.at(-1); index !== undefined; index = previous[index]) run.push(pairs[index]);
  return run.reverse();
}

/** Positions `[i, j]` of equal keys, in order. The n-th use of a key goes with its n-th use. */
function matching(left, right) {
  let start = 0;
  let end = 0;
  const shorter = Math.min(left.length, right.length);
  while (start < shorter && left[start] === right[start]) start += 1;
  while (start + end < shorter && left.at(-1 - end) === right.at(-1 - end)) end += 1;

  const positions = new Map();
  for (let j = right.length - end - 1; j >= start; j -= 1) {
    if (!positions.has(right[j])) positions.set(right[j], []);
    positions.get(right[j]).push(j);
  }
  const candidates = [];
  for (let i = start; i < left.length - end; i += 1) {
    const j = positions.get(left[i])?.pop();
    if (j !== undefined) candidates.push([i, j]);
  }
  return [
    ...Array.from({ length: start }, (_, i) => [i, i]),
    ...longestRising(candidates),
    ...Array.from({ length: end }, (_, i) => [left.length - end + i, right.length - end + i]),
  ];
}

/** Rows `{ status, before, after }`, where the status is same, changed, removed or added. */
export function align(before, after) {
  const keys = (lines) => lines.map((line) => line.key);
  const rows = [];
  let i = 0;
  let j = 0;
  for (const [left, right] of [...matching(keys(before), keys(after)), [before.length, after.length]]) {
    while (i < left) rows.push({ status: "removed", before: before[i++] });
    while (j < right) rows.push({ status: "added", after: after[j++] });
    if (i < before.length) {
      const same = before[i].text.trim() === after[j].text.trim();
      rows.push({ status: same ? "same" : "changed", before: before[i++], after: after[j++] });
    }
  }
  return rows;
}

/** For each of two lists of words, the set of positions that the other does not have. */
export function differingWords(left, right) {
  const isBlank = (word) => !word.trim();
  // Words repeat within a line, so every equal pair is a candidate, as long as there are few.
  const everyPair = () =>
    left.flatMap((word, i) =>
      right.flatMap((other, j) => (word === other && !isBlank(word) ? [[i, j]] : [])).reverse(),
    );
  const pairs = left.length * right.length < 40_000 ? longestRising(everyPair()) : matching(left, right);
  return [left, right].map((words, side) => {
    const shared = new Set(pairs.map((pair) => pair[side]));
    const differs = (index) => index in words && !shared.has(index) && !isBlank(words[index]);
    return new Set(
      [...words.keys()].filter((at) => differs(at) || (!shared.has(at) && differs(at - 1) && differs(at + 1))),
    );
  });
}

/** Puts each run of removed lines beside the run of added lines that follows it. */
export function sideBySide(rows) {
  const packed = [];
  let free = 0;
  for (const row of rows) {
    if (row.status === "added" && packed[free]?.status === "removed") {
      packed[free] = { ...packed[free], status: "replaced", after: row.after };
      free += 1;
    } else {
      packed.push(row);
      if (row.status !== "removed") free = packed.length;
    }
  }
  return packed;
}

/** Replaces each long stretch of rows that are far from any wanted one by `{ status: "folded", rows }`. */
export function fold(rows, wanted, context = 3) {
  const near = new Uint8Array(rows.length);
  rows.forEach((row, index) => {
    if (wanted(row)) near.fill(1, Math.max(0, index - context), index + context + 1);
  });
  const shown = [];
  for (let start = 0; start < rows.length;) {
    let end = start;
    while (end < rows.length && !near[end]) end += 1;
    if (end - start > context) shown.push({ status: "folded", rows: rows.slice(start, end) });
    else shown.push(...rows.slice(start, (end = Math.max(end, start + 1))));
    start = end;
  }
  return shown;
}
