// Scales, axes and the small charts. Each is SVG with a view box, so it fits any width.

import { svg } from "./dom.js";
import { count, number } from "./format.js";

/** A function from 0..most to pixels, with round `ticks`. */
export function linearScale(most, from, to) {
  const rough = (most || 1) / 6;
  const power = 10 ** Math.floor(Math.log10(rough));
  const gap = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
  const scale = (amount) => from + (amount / (most || 1)) * (to - from);
  scale.ticks = Array.from({ length: Math.floor(most / gap) + 1 }, (_, index) => index * gap);
  return scale;
}

/** As `linearScale`, over the whole powers of ten that hold the amounts. */
export function logScale(amounts, from, to) {
  const low = Math.floor(Math.log10(Math.min(...amounts)));
  const high = Math.floor(Math.log10(Math.max(...amounts))) + 1;
  const scale = (amount) => from + ((Math.log10(amount) - low) / (high - low)) * (to - from);
  scale.ticks = Array.from({ length: high - low + 1 }, (_, index) => 10 ** (low + index));
  return scale;
}

export function chart(label, width, height, ...content) {
  const style = `max-width: ${width * 1.25}px`;
  return svg("svg.chart", { viewBox: `0 0 ${width} ${height}`, role: "group", "aria-label": label, style }, content);
}

/** Upright grid lines from `top` to `bottom`, labelled below. */
export function xAxis(scale, top, bottom, format) {
  return scale.ticks.map((tick) => [
    svg("line.grid", { x1: scale(tick), x2: scale(tick), y1: top, y2: bottom }),
    svg("text.tick", { x: scale(tick), y: bottom + 14, "text-anchor": "middle" }, format(tick)),
  ]);
}

/** Level grid lines from `left` to `right`, labelled on the left. */
export function yAxis(scale, left, right, format) {
  return scale.ticks.map((tick) => [
    svg("line.grid", { x1: left, x2: right, y1: scale(tick), y2: scale(tick) }),
    svg("text.tick", { x: left - 6, y: scale(tick) + 4, "text-anchor": "end" }, format(tick)),
  ]);
}

export function histogram(counts, low, high) {
  const edges = [...counts.keys(), counts.length].map(
    (index) => low + (high / counts.length - low / counts.length) * index,
  );
  const [width, height] = [200, 46];
  const bar = width / counts.length;
  const most = Math.max(...counts);
  const bars = counts.map((amount, index) => {
    const tall = amount && Math.max(1.5, (height * amount) / most); // A single outlier still shows.
    const range = `${number(edges[index])} to ${number(edges[index + 1])}: ${count(amount)}`;
    return svg("rect.bar", { x: index * bar, y: height - tall, width: bar - 1, height: tall }, svg("title", {}, range));
  });
  return chart(
    "Histogram",
    width,
    height + 15,
    bars,
    svg("line.grid", { x1: 0, x2: width, y1: height, y2: height }),
    svg("text.tick", { x: 0, y: height + 13 }, number(edges[0])),
    svg("text.tick", { x: width, y: height + 13, "text-anchor": "end" }, number(edges.at(-1))),
  );
}
