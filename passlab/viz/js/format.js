// Numbers as people read them.

function scaled(amount, units) {
  let power = 0;
  while (power < units.length - 1 && Math.abs(amount) >= 1000 ** (power + 1)) power += 1;
  return `${number(amount / 1000 ** power)}${units[power]}`;
}

/** Three significant digits. JSON has no NaN or infinity, so those arrive as text. */
export function number(amount) {
  if (typeof amount !== "number") return amount ?? "";
  const size = Math.abs(amount);
  if (size !== 0 && (size < 1e-3 || size >= 1e7)) return amount.toExponential(2).replace(/\.?0+e/, "e");
  return String(size >= 1000 ? Math.round(amount) : Number(amount.toPrecision(3)));
}

export const seconds = (amount) => scaled(amount * 1e9, [" ns", " µs", " ms", " s"]);
export const bytes = (amount) => scaled(amount, [" B", " kB", " MB", " GB"]);
export const count = (amount) => amount.toLocaleString("en-US");
export const percent = (share) => `${(100 * share).toFixed(share < 0.1 ? 1 : 0)}%`;
export const plural = (amount, noun) => `${count(amount)} ${noun}${amount === 1 ? "" : "s"}`;
export const signed = (amount) => `${amount < 0 ? "−" : "+"}${count(Math.abs(amount))}`;
export const clipped = (text, most) => (text.length > most ? `${text.slice(0, most - 1)}…` : text);
