// What check, blame and reduce found, as the reports that `viz/results.py` writes.

import { html } from "../dom.js";
import { codeBlock } from "../listing.js";
import { button, invitation, jobButton, notice, refill, section, table, verdictBadge } from "../parts.js";

/** The state that shows the rewrite to blame. */
export function blamed({ step, rewrite, value }) {
  return rewrite === null ? { step, view: "diff", value } : { step, rewrite, view: "rewrites", value };
}

function reportTable({ columns, rows, numeric }) {
  const cell = (text, index) => (columns[index] === "verdict" && text ? verdictBadge(text) : text);
  return table(
    columns,
    rows.map((row) => row.map(cell)),
    { numeric },
  );
}

function listing(app, { title, text, language }) {
  const copy = navigator.clipboard && button("Copy", () => navigator.clipboard.writeText(text));
  return section([title, copy], codeBlock(app, text, language));
}

export function report(app, { title, tone, tables = [], listings = [] }, ...actions) {
  return html(
    `div.report.${tone}`,
    {},
    html("div.report-title", {}, html("strong", {}, title), actions),
    tables.map(reportTable),
    listings.map((item) => listing(app, item)),
  );
}

export function findingsView(app) {
  const element = html("div.page.scroll.findings", { tabindex: 0 });
  app.watch(["results"], () => {
    const jump = (place) => place && button("Show it", () => app.set(blamed(place)));
    const reports = app.state.results.reports.map((found) => report(app, found, jump(found.place)));
    const about = "A check runs the program after each pass, and says whether it still gives the same numbers.";
    const nan = jobButton(app, "first_nan", "Find the first NaN");
    const nothing = notice("Not checked yet", about, invitation(app, "check", "Check it"), nan);
    refill(element, reports.length ? [reports, nan && html("div", {}, nan)] : nothing);
  });
  return element;
}
