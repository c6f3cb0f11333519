// A scrolling list that builds its rows only as they come near the screen,
// so that a listing of 20,000 lines opens as fast as one of 20.

import { fill, html, scrollTo } from "./dom.js";

const PAGE = 12;
const ROW_HEIGHT = 19;

export class Rows {
  constructor(label, signal) {
    this.element = html("div.rows.scroll", { tabindex: 0, role: "group", "aria-label": label });
    const buildVisible = (entries) => {
      for (const { isIntersecting, target } of entries) if (isIntersecting) this.build(this.pages.indexOf(target));
    };
    this.observer = new IntersectionObserver(buildVisible, { root: this.element, rootMargin: "200px" });
    signal.addEventListener("abort", () => this.observer.disconnect());
    this.show([]);
  }

  show(items, render, { startsAtTop = true } = {}) {
    Object.assign(this, { items, render, built: new Set() });
    this.observer.disconnect();
    this.pages = Array.from({ length: Math.ceil(items.length / PAGE) }, (_, page) => {
      const height = ROW_HEIGHT * Math.min(PAGE, items.length - page * PAGE);
      return html("div", { style: `height: ${height}px` });
    });
    fill(this.element, this.pages).scrollTop = 0;
    for (const page of this.pages) this.observer.observe(page);
    for (const page of startsAtTop ? [0, 1] : []) this.build(page);
  }

  build(page) {
    if (!this.pages[page] || this.built.has(page)) return;
    this.built.add(page);
    const rows = this.items.slice(page * PAGE, (page + 1) * PAGE);
    fill(
      this.pages[page],
      rows.map((item, index) => this.render(item, page * PAGE + index)),
    ).removeAttribute("style");
  }

  /** Scrolls to a row, and returns its element. */
  reveal(index, options) {
    if (index < 0 || index >= this.items.length) return undefined;
    for (const near of [-PAGE / 2, 0, PAGE]) this.build(Math.floor((index + near) / PAGE));
    const row = this.pages[Math.floor(index / PAGE)].children[index % PAGE];
    scrollTo(this.element, row, options);
    return row;
  }
}
