// A plot of lines, with a legend that hides them and a read-out of the point nearest to the pointer.
import { fraction, numberAxis, timeAxis } from "./axis.js";
import { h } from "./dom.js";
import { exactTime, measure, printable } from "./format.js";

const colours = 8;
const dashes = ["none", "7 4", "2 4"]; // for the lines that have to use a colour again
const mostDots = 60; // a line with more points than this marks only its lone points
const size = 1000; // the width and the height of the drawing, in its own units

const percent = (part) => `${(part * 100).toFixed(2)}%`;

function extremes(lines, coordinate) {
  const all = lines.flatMap((line) => line.points.map((point) => point[coordinate]));
  return all.length ? [all.reduce((a, b) => Math.min(a, b)), all.reduce((a, b) => Math.max(a, b))] : [0, 1];
}

// runsOf splits a line where it is silent for much longer than usual, so that no values are drawn where there were none.
function runsOf(points) {
  const gaps = points.slice(1).map((point, i) => point.x - points[i].x);
  const usual = gaps.toSorted((a, b) => a - b)[Math.floor((gaps.length - 1) * 0.75)];
  const longest = Math.max(8 * usual, 0.02);
  const runs = [];
  points.forEach((point, i) => (i === 0 || gaps[i - 1] > longest ? runs.push([point]) : runs.at(-1).push(point)));
  return runs;
}

function pathsOf(points) {
  const place = ({ x, y }) => `${(x * size).toFixed(1)},${((1 - y) * size).toFixed(1)}`;
  const runs = runsOf(points);
  const dotted = points.length <= mostDots ? points : runs.filter((run) => run.at(-1).x - run[0].x < 0.002).flat();
  return { stroke: runs.map((run) => "M" + run.map(place).join("L")).join(""), dots: dotted.map((point) => `M${place(point)}h0`).join("") };
}

// layOut gives each point its place, as fractions of the width and the height.
function layOut({ lines, byTime, range }, hidden) {
  const shown = lines.filter((line) => !hidden.has(line.id));
  const x = (byTime ? timeAxis : numberAxis)(...(range ?? extremes(lines, 0)), innerWidth < 700 ? 4 : 10);
  const y = numberAxis(...extremes(shown, 1), 6);
  return {
    x, y,
    traces: shown.map((line) => {
      const points = line.points.map(([at, value]) => ({ line, at, value, x: fraction(x, at), y: fraction(y, value) }));
      return { line, points, ...pathsOf(points) };
    }),
  };
}

function nearest(traces, event) {
  const box = event.currentTarget.getBoundingClientRect();
  const distance = ({ x, y }) => Math.hypot(box.left + x * box.width - event.clientX, box.bottom - y * box.height - event.clientY);
  return traces.flatMap((trace) => trace.points).reduce((best, point) => (best && distance(best) <= distance(point) ? best : point), null);
}

export function linePlot(page) {
  const hidden = new Set();
  let order = []; // the ids of the lines, by colour
  let data, layout, pointed;

  // A line keeps its colour when the data changes, as long as there are colours enough.
  function adopt(given) {
    const ids = given.lines.filter((line) => !line.rest).map((line) => line.id);
    order = [...new Set([...order, ...ids])];
    if (order.length > colours) order = ids;
    if (given.lines.every((line) => hidden.has(line.id))) hidden.clear();
    [data, layout, pointed] = [given, null, null];
  }

  function styleOf(line) {
    const i = order.indexOf(line.id);
    return line.rest ? { "--series": "var(--muted)" } : { "--series": `var(--line${i % colours})`, "--dashes": dashes[Math.floor(i / colours) % dashes.length] };
  }

  const point = (at) => {
    if (at !== pointed) page.redraw();
    pointed = at;
  };

  const toggle = (line) => () => {
    if (!hidden.delete(line.id)) hidden.add(line.id);
    layout = pointed = null;
    page.redraw();
  };

  const legend = () => h("ul.lines", { "aria-label": "Lines" }, data.lines.map((line) => {
    const [least, most] = (line.extremes ??= extremes([line], 1));
    return h("li", h("button", { type: "button", style: styleOf(line), "aria-pressed": !hidden.has(line.id), onclick: toggle(line) },
      h("svg", { viewBox: "0 0 18 4", "aria-hidden": true }, h("path.trace", { d: "M0,2H18" })),
      h("bdi", printable(line.name)), h("span.muted", least === most ? measure(least) : `${measure(least)} to ${measure(most)}`)));
  }));

  const readOut = ({ line, at, value, x, y }) => h("div.pointed", { style: { ...styleOf(line), left: percent(x), bottom: percent(y) } },
    h("div.readout", { class: x > 0.5 && "left", style: { translate: `0 ${percent(y - 1)}` } },
      h("b", measure(value)), h("bdi", printable(line.name)), h("span.muted", data.byTime ? exactTime(at) : measure(at))));

  const band = ({ since, until }) => {
    const [left, right] = [since, until].map((at) => Math.max(0, Math.min(1, fraction(layout.x, at))));
    return right > left && h("div.band", { style: { left: percent(left), width: percent(right - left) } });
  };

  // given is { lines, byTime, range }, and is laid out again only when it is another object. A line is
  // { id, name, points, rest }, with its points as [x, y] in order of x. rest marks a line that stands for many.
  // span is a part of the x axis to shade, and controls are further properties of the plot's area.
  return function view(given, { label, span, controls = {} }) {
    if (given !== data) adopt(given);
    const { x, y, traces } = (layout ??= layOut(data, hidden));
    const follow = (handler) => (event) => {
      point(nearest(traces, event));
      handler?.(event);
    };
    return [
      legend(),
      h("div.graph",
        h("div.y", { "aria-hidden": true }, y.ticks.toReversed().map((tick) => h("span", tick.label))),
        h("div.area", {
          role: "img", "aria-label": label, ...controls,
          onpointerdown: follow(controls.onpointerdown), onpointermove: follow(controls.onpointermove),
          onpointerleave: (event) => void (event.pointerType === "touch" || point(null)),
        },
        span && band(span),
        h("svg", { viewBox: `0 0 ${size} ${size}`, preserveAspectRatio: "none", "aria-hidden": true },
          h("path.grid", { d: y.ticks.map(({ at }) => `M0,${(1 - fraction(y, at)) * size}h${size}`).join("") + x.ticks.map(({ at }) => `M${fraction(x, at) * size},0v${size}`).join("") }),
          traces.toReversed().map(({ line, stroke, dots }) => [h("path.trace", { d: stroke, style: styleOf(line) }), h("path.dots", { d: dots, style: styleOf(line) })])),
        pointed && readOut(pointed)),
        h("div.x", { "aria-hidden": true }, x.ticks.map(({ at, label: text }) => {
          const along = fraction(x, at);
          return h("span", { style: { left: percent(along), translate: along > 0.95 ? "-100%" : "-50%" } }, text);
        }))),
    ];
  };
}
