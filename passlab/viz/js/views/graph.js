// The program as a graph. `viz/graphs.py` cuts a large one into sections, each laid out on its own,
// so opening one moves nothing in the others.

import { fill, html, scrollTo } from "../dom.js";
import { plural } from "../format.js";
import { tally } from "../listing.js";
import { PanZoom } from "../panzoom.js";
import { button, choice, notice } from "../parts.js";
import { drawSection } from "./drawing.js";

const ALWAYS_OPEN = 2;
const SMALLEST_READABLE = 0.75;
const STATUSES = ["added", "removed", "changed"];

const countsOf = (nodes) =>
  Object.fromEntries(STATUSES.map((status) => [status, nodes.filter((node) => node.status === status).length]));
const ownNodes = (section) => section.nodes.filter((node) => node.kind !== "port");
const isChange = (node) => STATUSES.includes(node.status);

/** A test for the nodes that are the marked value, or compute it. */
function isMarkedIn(app) {
  const holders = app.state.value === null ? new Set() : app.recording.holders(app.step.after, app.lineage.relatives);
  return (node) => app.markOf(node.values) || (node.kind === "closed" && holders.has(node.key));
}

/** The sections to open at first: the one with the marked value, or else with the first change. */
function firstOpen(app, sections) {
  if (sections.length <= ALWAYS_OPEN) return sections;
  const holding = (test) => sections.find((section) => ownNodes(section).some(test));
  return [holding(isMarkedIn(app)) ?? holding(isChange) ?? sections[0]];
}

/** The graph of a step, or of the inside of one of its closed nodes if it still has that node. */
async function load(app, step) {
  const { before, after } = app.recording.step(step);
  const question = ["graph", app.state.plainGraph ? after : before, after];
  let sections = await app.ask(...question, null);
  const isOpened = (node) => node.kind === "closed" && node.key === app.state.inside;
  const inside = sections.flatMap(ownNodes).find(isOpened);
  if (inside) sections = await app.ask(...question, inside.key);
  const open = firstOpen(app, sections);
  const layouts = await Promise.all(open.map((section) => app.ask("layout", section.layout)));
  return { sections, inside, layouts: new Map(open.map((section, index) => [section, layouts[index]])) };
}

function sectionElement(app, section, layout, isAlone, goTo) {
  const body = html("div.section-body", {}, layout && drawSection(app, section, layout, goTo));
  if (isAlone) return { element: body, open: async () => {} };
  const nodes = ownNodes(section);
  const summary = html(
    "summary",
    {},
    html("strong", {}, plural(nodes.length, "node")),
    html("span.muted.name", {}, section.summary),
    nodes.some(isChange) && tally(countsOf(nodes)),
  );
  const element = html("details.graph-section", { open: Boolean(layout) }, summary, body);
  const open = async () => {
    element.open = true;
    if (body.firstChild) return;
    const draw = (found) => drawSection(app, section, found, goTo);
    const drawn = await app.ask("layout", section.layout).then(draw, ({ message }) => notice("Not available", message));
    if (!body.firstChild) fill(body, drawn);
  };
  summary.addEventListener("click", (event) => {
    if (element.open) return;
    event.preventDefault();
    goTo((nodes.find(isChange) ?? nodes[0]).key);
  });
  return { element, open };
}

export function graphView(app) {
  const canvas = html("div.canvas", {}, notice("Waiting for the kernel…"));
  const pane = html("div.graph-pane.scroll", { tabindex: 0, role: "group", "aria-label": "Graph" }, canvas);
  const view = new PanZoom(pane);
  const counts = html("div.tally");
  const leave = button("‹ Whole graph", () => app.set({ inside: null }), { hidden: true });
  let shown = [];

  const fit = (smallest) => {
    const boxes = [...canvas.querySelectorAll("svg")].map((drawing) => drawing.viewBox.baseVal);
    const width = Math.max(...boxes.map((box) => box.width));
    const height = boxes.reduce((sum, box) => sum + box.height, 0);
    const zoom = Math.min((pane.clientWidth - 24) / width, (pane.clientHeight - 24) / height);
    view.zoomTo(Math.min(1.1, Math.max(smallest, zoom)));
  };
  const reveal = async (test, options) => {
    const holder = shown.find(({ section }) => ownNodes(section).some(test));
    if (!holder) return;
    await holder.open();
    const { key } = ownNodes(holder.section).find(test);
    scrollTo(pane, holder.element.querySelector(`.node:not(.port)[data-key="${CSS.escape(key)}"]`), options);
  };
  const showMarks = () => {
    const isMarked = isMarkedIn(app);
    for (const { section, element } of shown) {
      const keys = new Set(
        ownNodes(section)
          .filter(isMarked)
          .map(({ key }) => key),
      );
      element.querySelector("summary")?.classList.toggle("holds", keys.size > 0);
      for (const node of element.querySelectorAll(".closed"))
        node.classList.toggle("holds", keys.has(node.dataset.key));
    }
  };
  const goTo = (key) => reveal((node) => node.key === key, { always: true });
  const draw = ({ sections, inside, layouts }) => {
    leave.hidden = !inside;
    if (pane.contains(document.activeElement)) pane.focus({ preventScroll: true });
    const isAlone = sections.length === 1;
    shown = sections.map((section) => ({
      section,
      ...sectionElement(app, section, layouts.get(section), isAlone, goTo),
    }));
    fill(
      canvas,
      shown.length ? shown.map(({ element }) => element) : notice("No graph", "This snapshot has no nodes."),
    );
    fill(counts, app.state.plainGraph ? null : tally(countsOf(sections.flatMap(ownNodes))));
    showMarks();
    fit(SMALLEST_READABLE);
    const focus = [".node[data-mark]:not(.port), .node.holds", ".node.added, .node.removed, .node.changed", ".node"];
    scrollTo(pane, focus.map((selector) => canvas.querySelector(selector)).find(Boolean), { always: true });
  };

  app.watchAsync(
    ["step", "plainGraph", "inside"],
    async () => {
      canvas.classList.add("stale");
      const graph = await load(app, app.state.step).finally(() => canvas.classList.remove("stale"));
      return () => {
        draw(graph);
        // The next press of an arrow key then needs no round trip.
        for (const direction of [1, -1]) load(app, app.neighbour(direction)).catch(() => {});
      };
    },
    (error) => {
      leave.hidden = app.state.inside === null;
      fill(canvas, notice("Not available", error.message));
    },
  );
  app.watch(["value"], () => {
    showMarks();
    if (!pane.matches(":hover")) reveal(isMarkedIn(app));
  });

  const zoomBy = (factor) => view.zoomTo(view.zoom * factor);
  pane.addEventListener("keydown", ({ key }) => {
    if (key === "+" || key === "=") zoomBy(1.25);
    if (key === "-") zoomBy(0.8);
    if (key === "0") fit(0);
  });
  const zoom = html(
    "div.choice",
    {},
    button("−", () => zoomBy(0.8), { "aria-label": "Zoom out" }),
    button("Fit", () => fit(0)),
    button("+", () => zoomBy(1.25), { "aria-label": "Zoom in" }),
  );
  const modes = { changes: "Changes", result: "Result" };
  const setMode = (mode) => app.set({ plainGraph: mode === "result" });
  const mode = choice("What to draw", modes, app.state.plainGraph ? "result" : "changes", setMode);
  return html("div.view.graph", {}, html("div.toolbar", {}, leave, counts, mode, zoom), pane);
}
