// The entry point in a notebook: joins the page's state to the traits of `viz/widget.py`.

import { App } from "./app.js";
import { unpack } from "./packing.js";
import { INPUT, Recording } from "./recording.js";
import { debuggerShell, singleView } from "./shell.js";
import { outcome } from "./views/jobs.js";

const SYNC_MILLISECONDS = 60;

function on(model, event, handler, signal) {
  model.on(event, handler);
  signal.addEventListener("abort", () => model.off(event, handler));
}

function kernelLink(model, signal) {
  const waiting = new Map();
  const caller = Math.random(); // Every view of a widget hears every answer.
  let asked = 0;
  const hear = ({ id, error }, buffers) => {
    if (error) waiting.get(id)?.reject(new Error(error));
    else waiting.get(id)?.resolve(unpack(buffers[0]));
    waiting.delete(id);
  };
  on(model, "msg:custom", hear, signal);
  return {
    ask: (...question) =>
      new Promise((resolve, reject) => {
        const id = `${caller} ${asked++}`;
        waiting.set(id, { resolve, reject });
        model.send({ id, question });
      }),
    run: (job, settings = {}) => model.send({ job, settings }),
    cancel: () => model.send({ cancel: true }),
  };
}

const traitsOf = (model) => ({
  step: model.get("step") ?? INPUT,
  rewrite: model.get("rewrite"),
  view: model.get("view"),
  value: model.get("value"),
});

/** The page never waits for the kernel: it steps at once, and tells Python when the keys pause. */
function syncTraits(app, model) {
  let timer;
  let isSending = false;
  const send = () => {
    isSending = true;
    const { step, rewrite, view, value } = app.state;
    const traits = { step: step === INPUT ? null : step, rewrite, value, ...(model.get("_whole") && { view }) };
    for (const [name, content] of Object.entries(traits)) model.set(name, content);
    model.save_changes();
    isSending = false;
  };
  app.watch(["step", "rewrite", "view", "value"], () => {
    clearTimeout(timer);
    timer = setTimeout(send, SYNC_MILLISECONDS);
  });
  app.signal.addEventListener("abort", () => clearTimeout(timer));
  for (const name of Object.keys(traitsOf(model))) {
    on(model, `change:${name}`, () => isSending || app.store.set({ [name]: traitsOf(model)[name] }), app.signal);
  }
}

function syncResults(app, model) {
  // A job's last report comes after its results, and must wait until they are unpacked.
  let unpacked = Promise.resolve();
  const readResults = () => {
    const results = unpack(model.get("_results"));
    unpacked = unpacked.then(async () => app.set({ results: await results }));
  };
  const readJob = async () => {
    const job = model.get("_job");
    await unpacked;
    app.set({ job, ...(job.status === "done" && outcome(job.name, app.state.results)) });
  };
  on(model, "change:_results", readResults, app.signal);
  on(model, "change:_job", readJob, app.signal);
}

/** The static summary above the widget is for readers who have no kernel. */
function hideSummary(model, signal) {
  const sheet = new CSSStyleSheet();
  sheet.replaceSync(`.${model.get("_summary")} { display: none; }`);
  document.adoptedStyleSheets.push(sheet);
  signal.addEventListener("abort", () => {
    document.adoptedStyleSheets = document.adoptedStyleSheets.filter((other) => other !== sheet);
  });
}

async function render({ model, el }) {
  const showing = new AbortController();
  const [data, results] = await Promise.all(["_data", "_results"].map((name) => unpack(model.get(name))));
  const app = new App(
    new Recording(data),
    kernelLink(model, showing.signal),
    { ...traitsOf(model), results },
    showing.signal,
  );
  const root = model.get("_whole") ? debuggerShell(app) : singleView(app);
  const resize = () => (root.style.height = `${model.get("height")}px`);
  resize();
  on(model, "change:height", resize, app.signal);
  el.classList.add("passlab-host");
  el.append(root);
  syncTraits(app, model);
  syncResults(app, model);
  if (model.get("_summary")) hideSummary(model, app.signal);
  return () => showing.abort();
}

export default { render };
