// The plot of one JSON field of a stream's entries over time.
import { h } from "../dom.js";
import { count, measure, number, printable } from "../format.js";
import { numericFields } from "../json.js";
import { linePlot } from "../plot.js";
import { button, card, empty, muted, name, segmented } from "../widgets.js";
import { Picker, pickingHint, spanWords, zoomButtons } from "./picker.js";
import { askOnce, noEntries, refreshButton, scanned } from "./scanned.js";
import { timesOf } from "./scope.js";

const groupings = [["key", "By key"], ["origin", "By origin"], ["none", "One line"]];
// The pointer picks a span to a thousandth of the plot's width, and a key moves it by a fiftieth.
const [pointerCells, keyCells] = [1000, 50];
const mostSuggestions = 50;

function lineOf({ name: text, others, points }, by, field) {
  if (others) return { id: "others", name: "all others", points, rest: true };
  return { id: `${by} ${text}`, name: by === "none" ? field : text || `no ${by}`, points };
}

function dataOf({ items, since, until, length = 0, skipped = 0 }, by, field, zoom) {
  const order = new Intl.Collator("en", { numeric: true });
  const lines = items.map((item) => lineOf(item, by, field)).sort((a, b) => Boolean(a.rest) - Boolean(b.rest) || order.compare(a.name, b.name));
  const range = zoom ? [zoom.since, zoom.until] : [Date.parse(since), Date.parse(until)];
  const cells = Math.min(pointerCells, range[1] - range[0]);
  const edges = lines.length ? Array.from({ length: cells + 1 }, (_, i) => range[0] + Math.round(((range[1] - range[0]) * i) / cells)) : [];
  return { lines, byTime: true, range, edges, length, skipped, field };
}

// describeSpan gives the keyboard what the read-out gives the pointer.
function describeSpan(lines, span) {
  const values = lines.flatMap((line) => line.points.filter(([at]) => at >= span.since && at < span.until).map(([, value]) => value));
  const drawn = values.length ? `Its points go from ${measure(Math.min(...values))} to ${measure(Math.max(...values))}.` : "No point is drawn in it.";
  return `Picked ${spanWords(span)}. ${drawn}`;
}

function describeAll({ lines, length, skipped, range: [since, until] }) {
  const thinned = lines.reduce((sum, line) => sum + line.points.length, 0) < length;
  return [
    `${count(length, "value")} ${spanWords({ since, until })} UTC${thinned ? ", thinned to the lows and highs" : ""}.`,
    skipped > 0 && `${number(skipped)} other ${skipped === 1 ? "entry has" : "entries have"} no number there.`,
    pickingHint,
  ].filter(Boolean).join(" ");
}

export function fieldPlot(page, scope) {
  const picker = new Picker(page, scope);
  const plot = linePlot(page);
  let suggested = {};

  function grouping() {
    if (groupings.some(([by]) => by === page.query.by)) return page.query.by;
    const manyOrigins = new Set(scope.sample.map((message) => message.origin).filter(Boolean)).size > 1;
    return manyOrigins && !scope.filter.origin ? "origin" : "key";
  }

  function chart(data, stale) {
    if (data.lines.length === 0) {
      return [!stale && (data.skipped === 0 ? noEntries(scope, scope.zoom) :
        empty("Nothing to plot", `${count(data.skipped, "entry was", "entries were")} read, and none has a number at ${printable(data.field)}.`))];
    }
    const { span } = picker;
    const summary = span ? describeSpan(data.lines, span) : describeAll(data);
    const controls = picker.controls(data.edges, summary, Math.ceil((data.edges.length - 1) / keyCells));
    return [plot(data, { label: `Plot of ${printable(data.field)}`, span, controls }), summary];
  }

  function close() {
    page.set({ field: null, by: null });
    document.querySelector("[name=field]").focus();
  }

  function view() {
    const { field } = page.query;
    if (!field) return null;
    const [by, { zoom }] = [grouping(), scope];
    const result = askOnce(page, scope, "plot", { ...scope.fields, ...timesOf(zoom), field, by }, (reply) => dataOf(reply, by, field, zoom));
    return h("div.fieldplot", { tabindex: -1 }, card([muted("Plot of "), name(field)], [
      refreshButton(page, scope, result), zoomButtons(scope),
      segmented("Lines", groupings, by, (chosen) => page.set({ by: chosen })), button("Close", close, "quiet"),
    ], h("div.plot", scanned(result, (data) => chart(data, result.stale)))));
  }

  // show plots a field, and takes the user to the plot.
  function show(field) {
    page.set({ field });
    requestAnimationFrame(() => {
      const shown = document.querySelector(".fieldplot");
      shown?.focus({ preventScroll: true });
      shown?.scrollIntoView({ block: "nearest" });
    });
  }

  // form is the box in which a field can be typed. It suggests those of the entries at the stream's ends.
  function form() {
    if (suggested.sample !== scope.sample) {
      suggested = { sample: scope.sample, fields: [...new Set(scope.sample.flatMap((message) => numericFields(message.body)))].slice(0, mostSuggestions) };
    }
    const onsubmit = (event) => {
      event.preventDefault();
      const typed = event.target.field.value.trim() || suggested.fields[0];
      if (typed) show(typed);
    };
    return h("form.jump", { onsubmit },
      h("input", {
        name: "field", list: "fields", "aria-label": "JSON field to plot", placeholder: suggested.fields[0] ? printable(suggested.fields[0]) : "JSON field",
        value: page.query.field ?? "", autocomplete: "off", autocapitalize: "off", spellcheck: "false",
      }),
      h("datalist", { id: "fields" }, suggested.fields.map((field) => h("option", { value: field }))),
      h("button", "Plot"));
  }

  return { view, show, form };
}
