// What the timeline and the plot share: a reply that may take a read of the whole stream.
import { h } from "../dom.js";
import { count } from "../format.js";
import { Lane } from "../lane.js";
import { button, empty, failure } from "../widgets.js";

const lanes = { timeline: new Lane(), plot: new Lane() };

// askOnce is Page.ask for such a reply. It is not polled, so its value notes where the stream ended.
export const askOnce = (page, scope, verb, fields, prepare) => page.ask(verb, fields, {
  every: 0, slot: "scanned " + verb,
  async run(signal) {
    const lastOffset = scope.info["last-offset"];
    return { ...prepare(await lanes[verb].call(verb, fields, signal)), lastOffset };
  },
});

// refreshButton offers to read again once entries have arrived that a reply of askOnce may not cover.
export function refreshButton(page, scope, { value, error, loading }) {
  const arrived = scope.info["last-offset"] - value?.lastOffset;
  return !loading && (error || arrived > 0) && button(error ? "Try again" : `Refresh (${count(arrived, "new entry", "new entries")})`, () => page.refresh(), "quiet");
}

// scanned shows a chart and its caption. While the next chart is being made, the last one is dimmed.
export function scanned({ value, error, stale, loading }, draw) {
  const reading = stale || (loading && value?.lastOffset !== undefined);
  if (error && !stale) return failure(error);
  if (!value) return h("div.loading", { role: "status" }, "Reading the stream…");
  const [chart, caption] = draw(value);
  return [h("div", { class: reading && "stale", "aria-busy": Boolean(reading) }, chart), h("p.caption", reading ? "Reading the stream…" : caption)];
}

// noEntries says why a scope has no entries.
export function noEntries(scope, span) {
  if (scope.filtered) return empty("Nothing matches the filter", `No entry ${span ? "in this span " : ""}has ${scope.conditions}.`);
  return empty(span ? "No entry is in this span" : "No entries yet");
}
