// A Picker lets the user mark a span of time on the timeline or the plot, by pointer or keyboard.
import { exactTime, time } from "../format.js";
import { button } from "../widgets.js";
import { sameSpan } from "./scope.js";

export const pickingHint = "Drag, or use the arrow keys and Shift, to pick a span.";

export function spanWords({ since, until }) {
  const stamp = until - since < 60_000 ? exactTime : time;
  return `from ${stamp(since)} to ${stamp(until)}`;
}

// The buttons disappear when they have done their work, so they hand the focus to their card's chart.
export function zoomButtons(scope) {
  const run = (action) => (event) => {
    event.target.closest(".card").querySelector("[role=slider]")?.focus();
    action();
  };
  return [scope.picked && button("Zoom in", run(() => scope.zoomIn()), "quiet"), scope.span && button("Show all", run(() => scope.showAll()), "quiet")];
}

export class Picker {
  #page;
  #scope;
  #anchor; // the cell where the span began
  #cursor; // the cell where it ends
  #marked; // the span of those cells
  #by; // "pointer" or "key" while the user is marking

  constructor(page, scope) { [this.#page, this.#scope] = [page, scope]; }

  get busy() { return Boolean(this.#by); }

  // span is the span to show. The scope gets it only when the button or the key is released, since that starts a search.
  get span() { return this.#by ? this.#marked : this.#scope.picked; }

  #commit(by) {
    if (this.#by !== by) return;
    this.#by = null;
    this.#scope.pick(this.#marked);
  }

  // controls returns the properties of an element that is divided into cells of equal width. edges are the times at
  // their borders. A key or a click picks `stride` cells.
  controls(edges, summary, stride = 1) {
    const last = edges.length - 2;
    const within = (cell) => Math.max(0, Math.min(last, cell));
    const cellAt = (at) => within(edges.findLastIndex((edge) => edge <= at));
    const mark = (by, anchor, cursor) => {
      [this.#by, this.#anchor, this.#cursor] = [by, within(anchor), within(cursor)];
      this.#marked = { since: edges[Math.min(this.#anchor, this.#cursor)], until: edges[Math.max(this.#anchor, this.#cursor) + 1] };
      this.#page.redraw();
    };
    const under = (event) => {
      const box = event.currentTarget.getBoundingClientRect();
      return Math.floor(((event.clientX - box.left) / box.width) * (last + 1));
    };
    const { span } = this;
    if (!sameSpan(span, this.#marked)) [this.#anchor, this.#cursor] = span ? [cellAt(span.since), cellAt(span.until - 1)] : [];
    this.#marked = span;

    const onkeydown = (event) => {
      if (event.key === "Escape") return this.#scope.showAll();
      if (event.key === "Enter") return this.#scope.zoomIn();
      const [anchor, cursor] = [this.#anchor, this.#cursor];
      const extending = event.shiftKey && anchor !== undefined;
      const [low, high] = anchor === undefined ? [last + 1, -1] : extending ? [cursor, cursor] : [Math.min(anchor, cursor), Math.max(anchor, cursor)];
      const to = { ArrowLeft: low - stride, ArrowRight: high + stride, Home: 0, End: last }[event.key];
      if (to === undefined || event.altKey) return;
      event.preventDefault();
      const backward = event.key === "ArrowLeft" || event.key === "Home";
      mark("key", extending ? anchor : within(to) + (backward ? stride - 1 : 1 - stride), to);
    };
    return {
      tabindex: 0, role: "slider", "aria-valuemin": 0, "aria-valuemax": last, "aria-valuenow": this.#cursor ?? 0, "aria-valuetext": summary,
      onkeydown,
      onkeyup: () => this.#commit("key"),
      onblur: () => this.#commit("key"),
      onpointerdown: (event) => {
        if (event.button !== 0) return;
        event.currentTarget.setPointerCapture(event.pointerId);
        mark("pointer", event.shiftKey ? this.#anchor ?? under(event) : under(event), under(event));
      },
      onpointermove: (event) => {
        if (this.#by === "pointer") mark("pointer", this.#anchor, under(event));
      },
      onpointercancel: () => { // the finger is scrolling the page
        this.#by = null;
        this.#page.redraw();
      },
      onpointerup: () => {
        const clicked = this.#by === "pointer" && this.#anchor === this.#cursor;
        if (clicked) mark("pointer", this.#anchor - (stride >> 1), this.#anchor + (stride >> 1));
        this.#commit("pointer");
      },
    };
  }
}
