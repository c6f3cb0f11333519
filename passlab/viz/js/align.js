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
  const sides = [left, right].map((words) => new Set(words.keys()));
  for (const [i, j] of matching(left, right)) {
    sides[0].delete(i);
    sides[1].delete(j);
  }
  return sides;
}

/** Replaces each long stretch of rows that are far from any wanted one by `{ status: "folded", rows }`. */
export function fold(rows, wanted, context = 3) {
  const near = new Uint8Array(rows.length);
  rows.forEach((row, index) => {
    if (wanted(row)) near.fill(1, Math.max(0, index - context), index + context + 1);
  });
  const shown = [];
  for (let start = 0; start < rows.length; ) {
    let end = start;
    while (end < rows.length && !near[end]) end += 1;
    if (end - start > context) shown.push({ status: "folded", rows: rows.slice(start, end) });
    else shown.push(...rows.slice(start, (end = Math.max(end, start + 1))));
    start = end;
  }
  return shown;
}
