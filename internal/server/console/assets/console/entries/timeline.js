// A histogram of a stream's entries over time.
import { h } from "../dom.js";
import { compact, count, duration, exactTime, time } from "../format.js";
import { call } from "../session.js";
import { card } from "../widgets.js";
import { endOf, removedFrom } from "./changes.js";
import { extentOf, findExtent } from "./locate.js";
import { Picker, pickingHint, spanWords, zoomButtons } from "./picker.js";
import { askOnce, noEntries, refreshButton, scanned } from "./scanned.js";
import { timesOf } from "./scope.js";

const barsOf = ({ items }) => items.map((item) => ({ ...item, since: Date.parse(item.since), until: Date.parse(item.until) }));
const total = (bars) => bars.reduce((sum, bar) => sum + bar.length, 0);

export function timeline(page, scope) {
  const picker = new Picker(page, scope);
  let result, indexed, bars;
  let counted; // the stream's counters when the bars were last asked for

  function chart(value) {
    if (!picker.busy) bars = value.bars; // the bars must not move under the pointer
    if (total(bars) === 0) return [!result.stale && noEntries(scope, scope.zoom)];
    const { span } = picker;
    const top = Math.max(...bars.map((bar) => bar.length));
    const step = bars[0].until - bars[0].since;
    const stamp = step < 1000 ? exactTime : time;
    const summary = span ? `Picked ${spanWords(span)}.` :
      `${count(total(bars), scope.filtered ? "match" : "entry", scope.filtered ? "matches" : "entries")}. Each bar is ${duration(step)}. ${pickingHint}`;
    return [
      h("div.chart.timeline",
        h("div.y", { "aria-hidden": true }, h("span", compact(top)), h("span", "0")),
        h("div.bars", { "aria-label": "Span of time", class: span && "picking", ...picker.controls([...bars.map((bar) => bar.since), bars.at(-1).until], summary) },
          bars.map((bar) => h("div", {
            class: span && bar.since < span.until && bar.until > span.since && "picked", title: `${stamp(bar.since)}: ${count(bar.length, "entry", "entries")}`,
            style: { "--height": bar.length ? `max(2px, ${(bar.length * 100) / top}%)` : "0" },
          }))),
        h("div.x", h("span", stamp(bars[0].since)), h("span", stamp(bars.at(-1).until) + " UTC"))),
      summary,
    ];
  }

  // askIndexed asks for the bars again whenever entries come or go. While a span is picked, new entries do not move them.
  function askIndexed(fields, prepare) {
    const now = { end: endOf(scope.info), removed: removedFrom(scope.info) };
    const isOutdated = now.removed !== counted?.removed || !scope.span;
    if (!counted || (isOutdated && !indexed.loading)) counted = now;
    const key = JSON.stringify(fields);
    const run = async () => ({ ...prepare(await call("timeline", fields)), key });
    indexed = page.ask("timeline", [fields, counted], { every: 0, run });
    return { ...indexed, stale: indexed.stale && indexed.value?.key !== key }; // the same bars are not dimmed while they are counted again
  }

  function view() {
    const fields = { ...scope.fields, ...timesOf(scope.zoom), count: innerWidth < 700 ? 40 : 96 };
    const prepare = (reply) => ({ bars: barsOf(reply) });
    result = scope.scans ? askOnce(page, scope, "timeline", fields, prepare) : askIndexed(fields, prepare);
    return card("Timeline", [refreshButton(page, scope, result), zoomButtons(scope)],
      h("div.plot", { class: page.query.field && "low" }, scanned(result, chart)));
  }

  // extent returns the extent of a span. If the span is made of whole bars, it need not read the stream again.
  async function extent(span, signal) {
    const was = !result.loading && !result.stale && !result.error && result.value.info;
    const current = was && endOf(was) === endOf(scope.info) && was.length === scope.info.length;
    const inside = current ? result.value.bars.filter((bar) => bar.since >= span.since && bar.until <= span.until) : [];
    const aligned = inside[0]?.since === span.since && inside.at(-1).until === span.until;
    return aligned ? extentOf(inside) : findExtent(scope, span, signal);
  }

  return { view, extent };
}
