// The chart of a query's result.
import { h } from "../dom.js";
import { count, number, printable } from "../format.js";
import { linePlot } from "../plot.js";
import { empty } from "../widgets.js";

const mostLines = 20;
const [every, none] = [-1, -1];

// timeOf reads a time as the views write it, in UTC. It may end after the date, the hour or the minute.
function timeOf(value) {
  const [, date, hour = "00", rest = ":00"] = /^(\d{4}-\d\d-\d\d)(?:[ T](\d\d)(:\d\d(?::\d\d(?:\.\d+)?)?)?Z?)?$/.exec(value) ?? [];
  return date ? Date.parse(`${date}T${hour}${rest}Z`) : NaN;
}

// Redis fields hold their numbers as text.
const numberOf = (value) => (typeof value === "number" ? value : /^-?\d+(\.\d+)?([eE][+-]?\d+)?$/.test(value) ? Number(value) : NaN);

// describe says what a column holds: times, numbers or text. A column of numbers may have other values among them.
function describe(title, index, rows) {
  const values = rows.map((row) => row[index]).filter((value) => value !== null);
  const column = { title, index, distinct: new Set(values).size };
  const most = (read) => values.filter((value) => Number.isFinite(read(value))).length > values.length / 2;
  if (most(timeOf)) return { ...column, kind: "time", read: timeOf };
  const unixMilliseconds = /(time|heard)_ms\b/.test(title) && values.every((value) => Number.isInteger(value) && Math.abs(value) < 1e15);
  if (most(numberOf)) return { ...column, kind: unixMilliseconds ? "time" : "number", read: numberOf };
  return { ...column, kind: values.length > 0 && values.every((value) => typeof value === "string") ? "text" : "other" };
}

function linesOf(rows, x, ys, by) {
  const lines = new Map();
  for (const row of rows) {
    for (const y of ys) {
      const point = [x.read(row[x.index]), y.read(row[y.index])];
      if (!point.every(Number.isFinite)) continue;
      const group = by && String(row[by.index] ?? "NULL");
      const id = JSON.stringify([group, y.index]);
      if (!lines.has(id)) lines.set(id, { id, name: !by ? y.title : ys.length > 1 ? `${group} ${y.title}` : group, points: [] });
      lines.get(id).points.push(point);
    }
  }
  for (const line of lines.values()) line.points.sort((a, b) => a[0] - b[0]);
  return [...lines.values()];
}

export function resultChart(page, { columns: titles, rows, truncated }) {
  const columns = titles.map((title, i) => describe(title, i, rows));
  const ofKind = (...kinds) => columns.filter((column) => kinds.includes(column.kind));
  const chosen = {
    x: (ofKind("time")[0] ?? ofKind("number")[0])?.index, y: every,
    by: ofKind("text").find((column) => column.distinct > 1 && column.distinct <= Math.min(mostLines, rows.length / 2))?.index ?? none,
  };
  const values = () => ofKind("number").filter((column) => column.index !== chosen.x);
  if (values().length === 0) return () => empty("Nothing to chart", "A chart needs a column of times or numbers, and another column of numbers.");
  const plot = linePlot(page);
  let data;

  function prepare() {
    const x = columns[chosen.x];
    if (chosen.y === chosen.x) chosen.y = every;
    const all = linesOf(rows, x, chosen.y === every ? values() : [columns[chosen.y]], columns[chosen.by]);
    return { lines: all.slice(0, mostLines), byTime: x.kind === "time", total: all.length };
  }

  const choice = (label, which, options) => h("label.choice", label, h("select", {
    name: which, value: String(chosen[which]),
    onchange: (event) => {
      [chosen[which], data] = [Number(event.target.value), null];
      page.redraw();
    },
  }, options.map(({ index, title }) => h("option", { value: String(index) }, printable(title)))));

  return () => {
    data ??= prepare();
    const notes = [
      truncated && `The result was cut, so the chart has only its first ${count(rows.length, "row")}. GROUP BY a minute or an hour to cover them all.`,
      data.total > mostLines && `Only the first ${mostLines} of ${number(data.total)} lines are drawn.`,
    ].filter(Boolean);
    return [
      h("div.picks",
        choice("X", "x", ofKind("time", "number")),
        choice("Y", "y", [{ index: every, title: "every number" }, ...values()]),
        choice("A line for each", "by", [{ index: none, title: "column" }, ...ofKind("text", "number")])),
      data.lines.length ? plot(data, { label: "Chart of the result" }) : empty("No row has both values"),
      notes.map((note) => h("p.caption", note)),
    ];
  };
}
