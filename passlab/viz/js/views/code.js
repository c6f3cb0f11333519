// What the back end wrote for each kernel, in each of its languages.

import { fill, html } from "../dom.js";
import { plural } from "../format.js";
import { numbered } from "../listing.js";
import { choice, notice, select, waitingFrame } from "../parts.js";
import { Rows } from "../rows.js";

export function codeView(app) {
  const [element, fail] = waitingFrame("div.view.native");
  const rows = new Rows("Code", app.signal);
  const languages = html("div");
  const size = html("div.tally.muted");
  let chosen;

  const showListings = (listings) => {
    const show = (title) => {
      const listing = listings.find((other) => other.title === title) ?? listings[0];
      const lines = listing.text.trimEnd().split("\n");
      chosen = listing.title;
      rows.show(lines, (text, number) => numbered(app, text, number + 1, listing.language));
      fill(size, plural(lines.length, "line"));
    };
    show(chosen);
    fill(languages, choice("Language", Object.fromEntries(listings.map(({ title }) => [title, title])), chosen, show));
  };
  const showKernels = (kernels) => {
    if (!kernels.length) return fill(element, notice("No code", "This recording has no compiled kernels."));
    const options = kernels.map(({ name }, index) => [index, `${index + 1}. ${name}`]);
    const names = select("Kernel", options, app.state.kernel, (kernel) => app.set({ kernel }));
    fill(element, html("div.toolbar", {}, names, size, languages), rows.element);
    app.watch(["value"], () => {
      const marked = kernels.findIndex(({ values }) => app.markOf(values));
      if (marked >= 0 && !app.markOf(kernels[app.state.kernel].values)) app.set({ kernel: marked });
    });
    const loadListings = async () => {
      names.selectedIndex = app.state.kernel;
      const listings = await app.ask("listings", app.state.kernel);
      return () => showListings(listings);
    };
    app.watchAsync(["kernel"], loadListings, ({ message }) =>
      showListings([{ title: "Not available", text: message }]),
    );
  };
  app.watchAsync([], () => app.ask("kernels").then((kernels) => () => showKernels(kernels)), fail);
  return element;
}
