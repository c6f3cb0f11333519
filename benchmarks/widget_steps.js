// For benchmarks/widget.py: presses the right arrow through every step, and gives the milliseconds
// from each press until the view has been drawn and laid out.
async () => {
  const root = document.querySelector(".passlab");
  const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));
  const current = () => root.querySelector(".pass[aria-selected=true]").dataset.step;
  const times = [];
  for (;;) {
    await pause(300);
    const [before, start] = [current(), performance.now()];
    let end;
    const drawn = new MutationObserver(() => {
      root.getBoundingClientRect();
      end = performance.now();
    });
    drawn.observe(root.querySelector(".stage"), { childList: true, subtree: true });
    root.dispatchEvent(new KeyboardEvent("keydown", { key: "ArrowRight" }));
    if (current() === before) return times;
    do await pause(0);
    while (end === undefined || root.querySelector(".stale"));
    drawn.disconnect();
    times.push(end - start);
  }
}
