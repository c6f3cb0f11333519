// What the benchmark found: the run time after each pass, each kernel's share, and the roofline.

import { chart, linearScale, logScale, xAxis, yAxis } from "../charts.js";
import { html, pressable, svg } from "../dom.js";
import { bytes, clipped, number, percent, seconds } from "../format.js";
import { figure, invitation, jobButton, notice, refill, section, signOf, table, toneOf } from "../parts.js";
import { INPUT } from "../recording.js";

const ROW = 20;

function timesByPass(app, { input, steps, baseline }) {
  const timed = [input, ...steps]
    .map((timing, position) => timing && { ...timing, step: position + INPUT })
    .filter((row) => row && (row.step === INPUT || app.recording.step(row.step).changed))
    .map((row) => ({ ...row, name: app.recording.step(row.step).name }));
  const rows = baseline ? [baseline, ...timed] : timed;
  const [width, left] = [640, 170];
  // A very noisy time must not squeeze the bars, so its whisker stops at the edge.
  const most = Math.max(...rows.map((row) => Math.min(row.high, 1.3 * row.seconds)));
  const x = linearScale(most, left, width - 120);
  const bars = rows.map((row, index) => {
    const [y, end] = [index * ROW, x(Math.min(row.high, most))];
    const isDifference = toneOf(row.verdict) !== "plain";
    const label = `${seconds(row.seconds)}${isDifference ? ` ${signOf(row.verdict)} ${row.verdict}` : ""}`;
    const action = row === baseline ? {} : pressable(() => app.set({ step: row.step }));
    return svg(
      `g.timing-row.${row === baseline ? "baseline" : toneOf(row.verdict)}`,
      { ...action, "data-step": row.step, "aria-label": `${row.name}: ${label}` },
      svg("title", {}, `${row.name}: ${seconds(row.low)} to ${seconds(row.high)}`),
      svg("rect.band", { x: 0, y, width, height: ROW, rx: 4 }),
      svg("text", { x: left - 8, y: y + 14, "text-anchor": "end" }, clipped(row.name, 26)),
      svg("rect.bar", { x: left, y: y + 4, width: Math.max(1, x(row.seconds) - left), height: ROW - 8, rx: 2 }),
      svg("path.whisker", { d: `M${x(row.low)} ${y + 7}v6m0 -3H${end}${row.high > most ? "" : "m0 -3v6"}` }),
      svg("text.amount", { x: end + 6, y: y + 14 }, label),
    );
  });
  const bottom = rows.length * ROW;
  return chart("Run time after each pass", width, bottom + 20, xAxis(x, 0, bottom, seconds), bars);
}

function kernelTable(app, kernels) {
  const total = kernels.reduce((sum, kernel) => sum + kernel.seconds, 0) || 1;
  const slowest = kernels.toSorted((a, b) => b.seconds - a.seconds);
  const rows = slowest.map((kernel) => [
    html("code", {}, kernel.name),
    seconds(kernel.seconds),
    html("span.share", { style: `--share: ${(100 * kernel.seconds) / total}%` }, percent(kernel.seconds / total)),
    bytes(kernel.bytes),
    number(kernel.flops / (kernel.seconds || Infinity) / 1e9),
    percent(kernel.roofline),
  ]);
  const columns = ["Kernel", "Time", "Share", "Moves", "GFLOP/s", "Of roofline"];
  const attributes = (index) => pressable(() => app.set({ view: "code", kernel: kernels.indexOf(slowest[index]) }));
  return table(columns, rows, { numeric: columns.map((_, index) => index > 0), attributes });
}

function roofline(kernels, flops) {
  // Data that fit in a cache move faster, so the slope is that of the kernel that has it best.
  const roof = { flops, bandwidth: Math.max(...kernels.map((kernel) => kernel.bandwidth)) };
  const [width, height, left, right, bottom] = [640, 250, 56, 620, 214];
  const points = kernels.map((kernel) => [kernel.flops / kernel.bytes, kernel.flops / kernel.seconds]);
  const ridge = roof.flops / roof.bandwidth;
  const x = logScale([ridge / 4, ridge * 2, ...points.map(([intensity]) => intensity)], left, right);
  const start = x.ticks[0];
  const y = logScale([start * roof.bandwidth, roof.flops * 1.5, ...points.map(([, speed]) => speed)], bottom, 10);
  const dots = kernels.map(({ name }, index) => {
    const [intensity, speed] = points[index];
    const title = svg("title", {}, `${name}: ${number(speed / 1e9)} GFLOP/s at ${number(intensity)} FLOP a byte`);
    return svg("circle.dot", { cx: x(intensity), cy: y(speed), r: 5 }, title);
  });
  const limits = `${number(roof.flops / 1e9)} GFLOP/s, ${number(roof.bandwidth / 1e9)} GB/s`;
  return chart(
    "Roofline",
    width,
    height,
    xAxis(x, 10, bottom, number),
    yAxis(y, left, right, (speed) => number(speed / 1e9)),
    svg("path.roof", { d: `M${left} ${y(start * roof.bandwidth)}L${x(ridge)} ${y(roof.flops)}H${right}` }),
    svg("text", { x: right - 4, y: y(roof.flops) - 6, "text-anchor": "end" }, limits),
    svg("text.tick", { x: (left + right) / 2, y: height - 4, "text-anchor": "middle" }, "FLOP for each byte moved"),
    svg("text.tick", { transform: `translate(12 ${bottom / 2}) rotate(-90)`, "text-anchor": "middle" }, "GFLOP/s"),
    dots,
  );
}

function timing(app, benchmark) {
  const { baseline, kernels } = benchmark;
  const compiling = app.recording.steps.reduce((sum, step) => sum + (step.seconds ?? 0), 0);
  const ratio = baseline && baseline.seconds / benchmark.seconds;
  const working = kernels.filter((kernel) => kernel.flops > 0 && kernel.bytes > 0 && kernel.seconds > 0);
  return [
    html(
      "div.stats",
      {},
      figure(seconds(benchmark.seconds), "compiled"),
      baseline && figure(seconds(baseline.seconds), baseline.name),
      ratio &&
        figure(`${number(Math.max(ratio, 1 / ratio))}×`, `${ratio < 1 ? "slower" : "faster"} than ${baseline.name}`),
      compiling > 0 && figure(seconds(compiling), "spent in passes"),
      benchmark.peakBytes > 0 && figure(bytes(benchmark.peakBytes), "peak memory"),
    ),
    benchmark.steps.length > 0 &&
      section(
        ["Run time after each pass, with its noise", jobButton(app, "slowdown", "Which rewrite cost most?")],
        timesByPass(app, benchmark),
      ),
    kernels.length > 0 && section("Kernels", kernelTable(app, kernels)),
    working.length > 0 && section("Roofline", roofline(working, benchmark.peakFlops)),
  ];
}

export function timingView(app) {
  const element = html("div.page.scroll.timing", { tabindex: 0 });
  app.watch(["results"], () => {
    const { benchmark } = app.state.results;
    const about = "A benchmark times the program after each pass, each kernel, and NumPy beside them.";
    refill(
      element,
      benchmark ? timing(app, benchmark) : notice("Not timed yet", about, invitation(app, "benchmark", "Time it")),
    );
  });
  app.watch(["results", "step"], () => {
    for (const row of element.querySelectorAll("[data-step]")) {
      row.setAttribute("aria-current", String(Number(row.dataset.step) === app.state.step));
    }
  });
  return element;
}
