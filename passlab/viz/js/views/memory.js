// When each buffer is alive, and where in the arena it lies.

import { chart, linearScale, xAxis, yAxis } from "../charts.js";
import { fill, html, svg } from "../dom.js";
import { bytes, clipped, count, percent } from "../format.js";
import { code } from "../listing.js";
import { figure, notice, section, table, waitingFrame } from "../parts.js";

const MOST_ROWS = 200;

function lifetimes(app, buffers, arena) {
  const [width, height, left, bottom] = [640, 270, 64, 234];
  const end = buffers.reduce((last, buffer) => Math.max(last, buffer.end + 1), 1);
  const x = linearScale(end, left, width - 12);
  const y = linearScale(arena, bottom, 10);
  x.ticks = x.ticks.filter(Number.isInteger);
  const boxes = buffers.map((buffer) => {
    const box = { x: x(buffer.start), y: y(buffer.offset + buffer.bytes) };
    const wide = Math.max(1, x(buffer.end + 1) - box.x - 1);
    const tall = Math.max(1.5, y(buffer.offset) - box.y - 1);
    const label = tall > 14 && wide > 34 && clipped(`${buffer.name} ${bytes(buffer.bytes)}`, Math.floor(wide / 7));
    return svg(
      "g.buffer",
      app.standsFor([buffer.name]),
      svg("title", {}, `${buffer.name} ${buffer.type}: ${bytes(buffer.bytes)} at offset ${count(buffer.offset)}`),
      svg("rect", { ...box, width: wide, height: tall, rx: 2 }),
      label && svg("text", { x: box.x + wide / 2, y: box.y + tall / 2 + 4 }, label),
    );
  });
  const caption = svg(
    "text.tick",
    { x: (left + width) / 2, y: height - 4, "text-anchor": "middle" },
    "position in the program",
  );
  return chart(
    "Buffer lifetimes",
    width,
    height,
    xAxis(x, 10, bottom, count),
    yAxis(y, left, width - 12, bytes),
    boxes,
    caption,
  );
}

function bufferTable(app, buffers) {
  const largest = buffers.toSorted((a, b) => b.bytes - a.bytes).slice(0, MOST_ROWS);
  const rows = largest.map((buffer) => [
    code(app, buffer.name),
    code(app, buffer.type),
    bytes(buffer.bytes),
    buffer.offset === null ? "result" : count(buffer.offset),
    `${buffer.start} to ${buffer.end}`,
  ]);
  const attributes = (index) => app.standsFor([largest[index].name]);
  return table(["Buffer", "Type", "Size", "Offset", "Alive"], rows, {
    numeric: [false, false, true, true, true],
    attributes,
  });
}

function memory(app, buffers) {
  if (!buffers.length) return notice("No buffers", "This recording assigns none.");
  const placed = buffers.filter(({ offset }) => offset !== null);
  const total = (some) => some.reduce((sum, buffer) => sum + buffer.bytes, 0);
  const arena = placed.reduce((top, buffer) => Math.max(top, buffer.offset + buffer.bytes), 0);
  const stats = html(
    "div.stats",
    {},
    figure(bytes(arena), "arena"),
    arena > 0 && figure(bytes(total(placed)), `in ${count(placed.length)} temporaries`),
    arena < total(placed) && figure(percent(1 - arena / total(placed)), "saved by sharing"),
    figure(bytes(total(buffers) - total(placed)), "in results"),
  );
  const none = html("div.muted", {}, "Nothing lies in the arena: no kernel leaves a temporary for another.");
  return [
    stats,
    section("Lifetimes over arena offsets", arena > 0 ? lifetimes(app, placed, arena) : none),
    section(buffers.length > MOST_ROWS ? `The ${MOST_ROWS} largest buffers` : "Buffers", bufferTable(app, buffers)),
  ];
}

export function memoryView(app) {
  const [element, fail] = waitingFrame("div.page.scroll.memory");
  const load = async () => {
    const buffers = await app.ask("memory");
    return () => fill(element, memory(app, buffers));
  };
  app.watchAsync([], load, fail);
  return element;
}
