// A histogram of a stream's entries over time. The user picks a span of it by pointer or keyboard.
import { h } from "./dom.js";
import { compact, count, duration, exactTime, time } from "./format.js";
import { button, card, empty, loaded } from "./widgets.js";

// onPick is called with { since, until, from, to, length }, or with null when the selection is cleared.
export function timeline(page, name, onPick) {
  let range = {}; // the time range that is shown; empty for the whole stream
  let held; // the bars as they were when picking began, so that they do not move meanwhile
  let anchor, cursor, dragging;

  const chosen = () => (anchor === undefined ? null : [Math.min(anchor, cursor), Math.max(anchor, cursor)]);
  const spanOf = (bars, [low, high]) => ({
    since: bars[low].since, until: bars[high].until, from: bars[low].offset,
    to: bars[high + 1]?.offset, length: bars.slice(low, high + 1).reduce((sum, bar) => sum + bar.length, 0),
  });
  const clear = () => {
    held = anchor = cursor = undefined;
    page.redraw();
  };
  const show = (wanted) => {
    range = wanted;
    clear();
  };
  const showAll = () => {
    show({});
    onPick(null);
  };

  function plot(bars) {
    const top = Math.max(1, ...bars.map((bar) => bar.length));
    const picked = chosen();
    const within = (i) => Math.max(0, Math.min(bars.length - 1, i));
    const under = (event) => {
      const box = event.currentTarget.getBoundingClientRect();
      return within(Math.floor(((event.clientX - box.left) / box.width) * bars.length));
    };
    const moveTo = (i, extend) => {
      [held, cursor, anchor] = [bars, i, extend ? anchor ?? i : i];
      page.redraw();
    };
    const onkeydown = (event) => {
      const to = { ArrowLeft: (cursor ?? bars.length) - 1, ArrowRight: (cursor ?? -1) + 1, Home: 0, End: Infinity }[event.key];
      if (event.key === "Escape") return showAll();
      if (to === undefined) return;
      event.preventDefault();
      moveTo(within(to), event.shiftKey);
      onPick(spanOf(bars, chosen()));
    };
    const span = picked && spanOf(bars, picked);
    const step = new Date(bars[0].until) - new Date(bars[0].since);
    const stamp = step < 1000 ? exactTime : time;
    const summary = span ? `${count(span.length, "entry", "entries")} from ${stamp(span.since)} to ${stamp(span.until)}` :
      `Each bar is ${duration(step)}. Drag across them, or use the arrow keys and Shift, to pick a span.`;
    return [
      h("div.chart.timeline",
        h("div.y", { "aria-hidden": true }, h("span", compact(top)), h("span", "0")),
        h("div.bars", {
          tabindex: 0, role: "slider", "aria-label": "Span of time", "aria-valuemin": 0, "aria-valuemax": bars.length - 1,
          "aria-valuenow": cursor ?? 0, "aria-valuetext": summary, class: picked && "picking", onkeydown,
          onpointerdown: (event) => {
            dragging = true;
            event.currentTarget.setPointerCapture(event.pointerId);
            moveTo(under(event), event.shiftKey);
          },
          onpointermove: (event) => dragging && moveTo(under(event), true),
          onpointercancel: () => (dragging = false),
          onpointerup: () => {
            if (dragging && chosen()) onPick(spanOf(bars, chosen()));
            dragging = false;
          },
        }, bars.map((bar, i) => h("div", {
          class: picked && i >= picked[0] && i <= picked[1] && "picked", title: `${stamp(bar.since)}: ${count(bar.length, "entry", "entries")}`,
          style: { "--height": bar.length ? `max(2px, ${(bar.length * 100) / top}%)` : "0" },
        }))),
        h("div.x", h("span", stamp(bars[0].since)), h("span", stamp(bars.at(-1).until) + " UTC"))),
      h("p.caption", summary),
    ];
  }

  function view() {
    const result = page.ask("timeline", { name, ...range, count: innerWidth < 700 ? 40 : 96 }, { every: held || range.since ? 0 : 5000 });
    const span = chosen() && spanOf(held, chosen());
    return card("Timeline", [
      span && button("Zoom in", () => show({ since: span.since, until: span.until }), "quiet"),
      (span || range.since) && button("Show all", () => (showAll(), page.refresh("live")), "quiet"),
    ], h("div.plot", loaded(result, ({ items }) => (held ?? items).length ? plot(held ?? items) : empty("No entries yet"))));
  }

  return { view, clear };
}
