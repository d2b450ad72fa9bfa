// Live charts. The broker keeps only counters, so a chart's history starts when the console is opened.
import { h } from "./dom.js";
import { compact, duration, number, rate } from "./format.js";
import { card } from "./widgets.js";

const kept = 300_000;
const shortest = 30_000;
const longestGap = 5000;

export class History {
  samples = [];
  hover = null; // the time under the pointer

  // add adds a sample. Levels are charted as they are, and counters as rates.
  add(at, levels, counters) {
    const last = this.samples.at(-1);
    if (last && at < last.at) this.samples = []; // the clock was set back
    else if (last && at - last.at < 500) return;
    const joined = last && at > last.at && at - last.at <= longestGap && Object.keys(counters).every((key) => counters[key] >= last.counters[key]);
    const rates = joined ? Object.entries(counters).map(([key, n]) => [key, ((n - last.counters[key]) * 1000) / (at - last.at)]) : [];
    this.samples = [...this.samples.filter((s) => s.at >= at - kept), { at, joined, counters, values: { ...levels, ...Object.fromEntries(rates) } }];
  }

  latest(key) { return this.samples.at(-1)?.values[key]; }
}

// ceiling returns the top of a chart's axis: a round number of at least n, whose half is a whole number.
function ceiling(n) {
  const unit = 10 ** Math.floor(Math.log10(Math.max(n, 1)));
  return [2, 4, 6, 8, 10].map((m) => m * unit).find((top) => top >= n);
}

// series is a list of [key, label]. A line has a gap where samples are missing.
export function chart(page, title, unit, history, series) {
  const { samples } = history;
  const now = samples.at(-1)?.at ?? 0;
  const span = Math.max(now - (samples[0]?.at ?? 0), shortest);
  const top = ceiling(Math.max(0, ...samples.flatMap((s) => series.map(([key]) => s.values[key] ?? 0))));
  const x = (at) => (100 - ((now - at) * 100) / span).toFixed(2);
  const pointed = history.hover && samples.findLast((s) => s.at <= history.hover);
  const lines = series.map(([key], i) => {
    const runs = [];
    for (const s of samples) {
      if (!s.joined || !runs.length) runs.push([]);
      if (s.values[key] !== undefined) runs.at(-1).push([x(s.at), (100 - (s.values[key] * 100) / top).toFixed(2)]);
    }
    const drawn = runs.filter((run) => run.length > 1);
    return [
      i === 0 && h("path.area.series0", { d: drawn.map((run) => `M${run[0][0]},100L${run.join("L")}V100Z`).join("") }),
      h("path.stroke", { class: "series" + i, d: drawn.map((run) => "M" + run.join("L")).join("") }),
    ];
  });
  const point = (at) => {
    history.hover = at;
    page.redraw();
  };
  const values = (pointed ?? samples.at(-1))?.values ?? {};
  return card(title, h("span.muted.small", unit),
    h("ul.legend", series.map(([key, label], i) => h("li", { class: "series" + i }, h("span", label),
      h("b", Number.isInteger(values[key]) ? number(values[key]) : rate(values[key]))))),
    h("div.chart",
      h("div.y", { "aria-hidden": true }, [top, top / 2, 0].map((n) => h("span", compact(n)))),
      h("svg", {
        viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": `${title} in the last ${duration(span)}`,
        onpointerleave: () => point(null),
        onpointermove: (event) => {
          const box = event.currentTarget.getBoundingClientRect();
          point(now - ((box.right - event.clientX) / box.width) * span + 500);
        },
      },
      [0, 50, 100].map((y) => h("line.grid", { x1: 0, x2: 100, y1: y, y2: y })), lines,
      pointed && h("line.cursor", { x1: x(pointed.at), x2: x(pointed.at), y1: 0, y2: 100 })),
      h("div.x", { "aria-hidden": true }, h("span", duration(span) + " ago"), h("span", "now"))));
}
