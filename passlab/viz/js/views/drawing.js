// One section of a graph as SVG. Graphviz gave the positions; the text and colours are added here.

import { pressable, svg } from "../dom.js";

const LINE_HEIGHT = 15; // as in viz/layout.py
const SIGNS = { added: "+", removed: "−", changed: "~" };

function drawNode(app, node, [x, y, width, height], goTo) {
  const isPort = node.kind === "port";
  const top = (height - LINE_HEIGHT * node.lines.length) / 2 + 11;
  const isListing = node.kind === "block";
  const lines = node.lines.map((text, index) =>
    svg(index ? "text.detail" : "text.title", { x: isListing ? 10 : width / 2, y: top + index * LINE_HEIGHT }, text),
  );
  const press = () => {
    if (node.values.length) app.set({ value: node.values[0] });
    if (isPort) goTo(node.key);
    if (node.kind === "closed") app.set({ inside: node.key });
  };
  const sign = SIGNS[node.status];
  return svg(
    `g.node.${node.kind}.${node.status}`,
    { transform: `translate(${x} ${y})`, "data-key": node.key, ...app.standsFor(node.values), ...pressable(press) },
    svg("title", {}, node.tooltip),
    svg("rect", { width, height, rx: isPort || node.kind === "terminal" ? Math.min(height / 2, 16) : 6 }),
    lines,
    sign && [svg("circle", { cx: width - 2, cy: 2, r: 7 }), svg("text.sign", { x: width - 2, y: 6 }, sign)],
  );
}

function drawEdge(status, [points, [tipX, tipY]]) {
  const [x, y] = points.slice(-2);
  const [dx, dy] = [(tipY - y) * 0.45, (x - tipX) * 0.45];
  return svg(
    `g.edge.${status}`,
    {},
    svg("path", { d: `M${points.slice(0, 2)}C${points.slice(2)}` }),
    svg("polygon", { points: [tipX, tipY, x + dx, y + dy, x - dx, y - dy].join(" ") }),
  );
}

function drawCluster(label, [x, y, width, height]) {
  const fitting = label.slice(0, Math.floor((width - 16) / 6.2));
  return svg(
    "g.cluster",
    {},
    svg("title", {}, label),
    svg("rect", { x, y, width, height, rx: 10 }),
    svg("text", { x: x + 8, y: y + 13 }, fitting),
  );
}

export function drawSection(app, section, layout, goTo) {
  const [width, height] = [layout.width + 20, layout.height + 20];
  return svg(
    "svg.drawing",
    { viewBox: `-10 -10 ${width} ${height}`, style: `width: calc(${width}px * var(--zoom, 1))` },
    section.clusters.map((label, index) => drawCluster(label, layout.clusters[index])),
    section.edges.map((status, index) => layout.edges[index] && drawEdge(status, layout.edges[index])),
    section.nodes.map((node, index) => drawNode(app, node, layout.nodes[index], goTo)),
  );
}
