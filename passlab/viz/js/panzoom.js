// Panning is the browser's own scrolling, which the mouse can also drag. Zooming sets `--zoom`.

const LIMITS = [0.1, 2.5];
const DRAG_PIXELS = 4;

export class PanZoom {
  constructor(pane) {
    this.pane = pane;
    this.zoom = 1;
    pane.addEventListener("wheel", (event) => this.wheel(event), { passive: false });
    pane.addEventListener("pointerdown", (event) => this.drag(event));
  }

  /** Zooms so that the point at `x, y` of the pane stays where it is. */
  zoomTo(zoom, x = this.pane.clientWidth / 2, y = this.pane.clientHeight / 2) {
    const { pane } = this;
    const across = (pane.scrollLeft + x) / pane.scrollWidth;
    const down = (pane.scrollTop + y) / pane.scrollHeight;
    this.zoom = Math.min(LIMITS[1], Math.max(LIMITS[0], zoom));
    pane.style.setProperty("--zoom", this.zoom);
    pane.scrollTo(across * pane.scrollWidth - x, down * pane.scrollHeight - y);
  }

  wheel(event) {
    if (!event.ctrlKey && !event.metaKey) return; // A pinch arrives as a wheel event with ctrlKey.
    event.preventDefault();
    const { left, top } = this.pane.getBoundingClientRect();
    const notch = Math.max(-30, Math.min(30, event.deltaY));
    this.zoomTo(this.zoom * Math.exp(-notch / 150), event.clientX - left, event.clientY - top);
  }

  drag(start) {
    const { pane } = this;
    if (start.button !== 0 || start.pointerType !== "mouse") return;
    const { scrollLeft, scrollTop } = pane;
    const dragging = new AbortController();
    const move = (event) => {
      const [dx, dy] = [event.clientX - start.clientX, event.clientY - start.clientY];
      if (!event.buttons) return dragging.abort();
      if (Math.hypot(dx, dy) < DRAG_PIXELS) return;
      pane.setPointerCapture(event.pointerId); // The click that ends a drag then goes to no node.
      pane.scrollTo(scrollLeft - dx, scrollTop - dy);
    };
    pane.addEventListener("pointermove", move, { signal: dragging.signal });
    pane.addEventListener("pointerup", () => dragging.abort(), { signal: dragging.signal });
  }
}
