// What every view works with: the recording, the state, and the link to Python or to stored answers.

import { INPUT } from "./recording.js";
import { Store } from "./store.js";

const NOTHING = { names: new Set(), relatives: new Set(), history: [] };

export class App {
  /** `link` has `ask(topic, ...args)`, and `run(job, settings)` and `cancel()` if a kernel is behind it. */
  constructor(recording, link, state, signal) {
    Object.assign(this, { recording, link, signal });
    this.answers = new Map();
    this.lineages = new Map();
    this.store = new Store({
      step: INPUT,
      rewrite: 0,
      view: "diff",
      value: null, // the marked value
      base: null, // the step to compare with, where that is not the one before
      layout: null, // "split" or "unified", once the reader has chosen
      plainGraph: false, // whether the graph leaves out what the step removed
      inside: null, // the node whose inside the graph shows
      kernel: 0, // the one whose code is shown
      hideIdle: true,
      results: {},
      job: {},
      edits: { without: [], options: {} },
      ...state,
    });
  }

  /** The same app for a part of the page that is taken down when `signal` aborts. */
  until(signal) {
    return Object.assign(Object.create(this), { signal: AbortSignal.any([this.signal, signal]) });
  }

  get state() {
    return this.store.state;
  }

  get step() {
    return this.recording.step(this.state.step);
  }

  get isLive() {
    return Boolean(this.link.run);
  }

  set(changes) {
    const isAnotherStep = "step" in changes && changes.step !== this.state.step;
    this.store.set(isAnotherStep ? { rewrite: 0, ...changes } : changes);
  }

  watch(keys, run) {
    this.store.watch(keys, run, this.signal);
  }

  /** As `watch`, for work that waits: `load` gives a function that draws, and only the latest is called. */
  watchAsync(keys, load, fail) {
    let latest;
    this.watch(keys, async () => {
      const turn = (latest = {});
      const draw = await load().catch((error) => () => fail(error));
      if (turn === latest && !this.signal.aborted) draw();
    });
  }

  /** Each question goes to the link once, unless it fails. */
  ask(...question) {
    const key = JSON.stringify(question);
    if (!this.answers.has(key)) {
      this.answers.set(key, this.link.ask(...question));
      this.answers.get(key).catch(() => this.answers.delete(key));
    }
    return this.answers.get(key);
  }

  /** The step that lies one further in a direction, passing over idle ones if they are hidden. */
  neighbour(direction) {
    const { steps } = this.recording;
    let index = this.state.step + direction;
    while (this.state.hideIdle && steps[index] && isIdle(steps[index])) index += direction;
    return index >= INPUT && index < steps.length ? index : this.state.step;
  }

  stepBy(direction) {
    this.set({ step: this.neighbour(direction) });
  }

  rewriteBy(direction) {
    const rewrite = this.state.view === "rewrites" ? this.state.rewrite + direction : this.state.rewrite;
    this.set({ view: "rewrites", rewrite: Math.max(0, Math.min(this.step.rewrites.length - 1, rewrite)) });
  }

  get lineage() {
    const { value } = this.state;
    if (value === null) return NOTHING;
    if (!this.lineages.has(value)) this.lineages.set(value, this.recording.lineage(value));
    return this.lineages.get(value);
  }

  /** How an element that stands for these values is marked. */
  markOf(values) {
    const { names, relatives } = this.lineage;
    if (values.some((value) => names.has(value))) return "marked";
    return values.some((value) => relatives.has(value)) ? "related" : null;
  }

  /** The attributes that make an element stand for values: a click marks the first, and marks show on it. */
  standsFor(values) {
    return values.length ? { "data-values": JSON.stringify(values), "data-mark": this.markOf(values) } : {};
  }

  /** Marks values under `root` when they are clicked, and keeps the marks there up to date. */
  followMarks(root) {
    root.addEventListener("click", ({ target }) => {
      const element = target.closest("[data-values]");
      if (element && document.getSelection().isCollapsed) this.set({ value: valuesOf(element)[0] });
    });
    this.watch(["value"], () => {
      for (const element of root.querySelectorAll("[data-values]")) {
        const mark = this.markOf(valuesOf(element));
        if (mark) element.dataset.mark = mark;
        else delete element.dataset.mark;
      }
    });
  }
}

export const valuesOf = (element) => JSON.parse(element.dataset.values);
export const isIdle = (step) => !step.changed && !step.error && !step.isOwn && !step.hasRemarks;
