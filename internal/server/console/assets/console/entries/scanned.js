// What the timeline and the plot share: a reply that may take a read of the whole stream.
import { h } from "../dom.js";
import { count, number } from "../format.js";
import { Lane } from "../lane.js";
import { call } from "../session.js";
import { button, empty, failure } from "../widgets.js";
import { endOf, removedFrom } from "./changes.js";

const lanes = { timeline: new Lane(), plot: new Lane() };

// askOnce is Page.ask for such a reply. It is not polled, so its value has the stream's description from then in `info`.
// It is asked for again when none of the entries that it covers is left, or when an empty stream gets its first entries.
export function askOnce(page, scope, verb, fields, prepare) {
  const ask = () => page.ask(verb, [fields, scope.turnovers], {
    every: 0, slot: "scanned " + verb,
    async run(signal) {
      const info = await call("show-stream", { name: scope.name });
      return { ...prepare(await lanes[verb].call(verb, fields, signal)), info };
    },
  });
  const result = ask();
  const was = !result.loading && !result.stale && !result.error && result.value.info;
  const isObsolete = was && scope.info["first-offset"] >= endOf(was) && (was.length > 0 || endOf(scope.info) > endOf(was));
  if (isObsolete) scope.turnovers++;
  return isObsolete ? ask() : result;
}

// refreshButton offers to read again once entries have come or gone since a reply of askOnce.
export function refreshButton(page, scope, { value, error, loading }) {
  const [arrived, removed] = [endOf, removedFrom].map((counter) => (value?.info ? counter(scope.info) - counter(value.info) : 0));
  const changes = [arrived > 0 && count(arrived, "new entry", "new entries"), removed > 0 && `${number(removed)} dropped`].filter(Boolean);
  return !loading && (error || changes.length > 0) && button(error ? "Try again" : `Refresh (${changes.join(", ")})`, () => page.refresh(), "quiet");
}

// scanned shows a chart and its caption. While the next chart is being made, the last one is dimmed.
export function scanned({ value, error, stale, loading }, draw) {
  const reading = stale || (loading && value?.info);
  if (error && !stale) return failure(error);
  if (!value) return h("div.loading", { role: "status" }, "Reading the stream…");
  const [chart, caption] = draw(value);
  return [h("div", { class: reading && "stale", "aria-busy": Boolean(reading) }, chart), h("p.caption", reading ? "Reading the stream…" : caption)];
}

// noEntries says why a scope has no entries.
export function noEntries(scope, span) {
  if (scope.info.length === 0) return empty(removedFrom(scope.info) > 0 ? "No entries are left" : "No entries yet");
  if (scope.filtered) return empty("Nothing matches the filter", `No entry ${span ? "in this span " : ""}has ${scope.conditions}.`);
  return Boolean(span) && empty("No entry is in this span"); // without a span, the reply and the counters are about to agree again
}
