// An Excerpt is one page of the stored entries in a scope. It has every match from the offset `low` up to, but not
// including, `high`. So the earlier page ends before low, the later page starts at high, and paging skips nothing.
import { pageSize } from "../messages.js";
import { endOf, hasHoles, isReplaced, removedFrom, withoutDropped } from "./changes.js";
import { isTime, offsetAt } from "./locate.js";
import { iso } from "./scope.js";
import { Search, isFull } from "./search.js";

const offsetOf = (position) => (/^\d+$/.test(position) ? Number(position) : undefined);

export class Excerpt {
  messages = []; // in order of offset
  bounds = {}; // the extent of the scope's span
  low; // low and high are undefined until the search has ended
  high;
  search;
  running = false; // the search is running
  updating = false; // changes to the stream are being taken in
  obsolete = false; // the stream has changed so much that the page must be loaded again
  error;
  signal;
  #scope;
  #redraw;
  #fields; // the options of BROWSE that choose the scope's entries
  #start; // the offset at which the search began, if that is known
  #until; // the offset that the page never passes, if any
  #seen; // the description of the stream that the page agrees with
  #tried; // the last description for which an update was started

  constructor(scope, signal, redraw) {
    const { span, original, filter, name, info } = scope;
    const times = span && original && { "origin-since": iso(span.since), "origin-until": iso(span.until) };
    [this.#scope, this.signal, this.#redraw, this.#seen] = [scope, signal, redraw, info];
    this.#fields = { name, ...filter, ...times };
  }

  get #floor() { return Math.max(this.bounds.floor ?? 0, this.#scope.info["first-offset"]); }
  get #ceiling() { return this.bounds.ceiling ?? endOf(this.#scope.info); }
  get hasEarlier() { return !this.running && this.low > this.#floor && this.#scope.info.length > 0; }
  get hasLater() { return !this.running && Math.max(this.high, this.#floor) < this.#ceiling; }
  get foundNothing() { return this.messages.length === 0 && this.low !== undefined && !this.search.stopped; }

  // load finds the page that starts at from or ends at before. With neither, that is the first page of the span, or the
  // last page of the stream. findBounds returns the extent of the span.
  load({ from, before }, findBounds) {
    const { span, original } = this.#scope;
    return this.#run(async () => {
      if (span) this.bounds = await findBounds();
      if (original && isTime(from)) from = (await offsetAt(this.#scope, from, this.signal)) ?? endOf(this.#seen);
      if (this.bounds.length === 0) return;
      const { floor, ceiling } = this.bounds;
      const reverse = from === undefined && (before !== undefined || !span);
      const until = (reverse ? before : undefined) ?? ceiling;
      if (from === "first") from = floor ?? 0;
      this.#start = offsetOf(reverse ? before : from ?? floor);
      this.#until = reverse && this.#start < endOf(this.#seen) ? this.#start : ceiling;
      this.search = new Search({ ...this.#fields, reverse, count: pageSize, from: from ?? floor, until });
    });
  }

  goOn() { return this.#run(); }

  async #run(prepare) {
    [this.running, this.error] = [true, null];
    this.#redraw();
    try {
      await prepare?.();
      await this.search?.run(this.signal, () => this.#takeFound());
      if (this.search) this.#settle();
    } catch (error) {
      this.error = error;
    }
    this.running = false;
    this.#redraw();
  }

  #takeFound() {
    const { reverse, found } = this.search;
    this.messages = reverse ? found.toReversed() : found;
    this.#redraw();
  }

  // pastAll returns where a search has got to that has reached its end.
  #pastAll(info) { return Math.max(this.#until ?? endOf(info), (this.messages.at(-1)?.offset ?? -1) + 1); }

  #settle() {
    this.#takeFound();
    const { reverse, next } = this.search;
    const past = this.#pastAll(this.#seen);
    const first = this.#start ?? this.messages[0]?.offset ?? next ?? past;
    [this.low, this.high] = reverse ? [next ?? 0, past] : [Math.min(first, past), next ?? past];
  }

  // keepUp makes the page agree with the stream's counters. Entries that are gone leave it, and new ones join it while
  // it has room. A full page stays where it is, so that it can be read.
  keepUp() {
    const { info, span } = this.#scope;
    this.#keep(withoutDropped(this.messages, info));
    if (this.running || this.updating || this.signal.aborted || info === this.#tried) return;
    const someWent = removedFrom(info) !== removedFrom(this.#seen);
    const holesMayBeNew = someWent && hasHoles(info);
    const spanChanged = span && (holesMayBeNew || (someWent && info["first-offset"] > this.bounds.floor));
    if (spanChanged || isReplaced(this.#seen, info)) this.obsolete = true;
    if (this.obsolete || this.low === undefined || this.search.stopped) return;
    const canGrow = !isFull(this.messages) && this.high < (this.#until ?? endOf(info));
    if (holesMayBeNew && this.messages.length > 0) this.#update([], this.messages[0].offset, info);
    else if (canGrow) this.#update(this.messages, this.high, info);
    else this.#seen = info;
  }

  #keep(messages) {
    if (messages.length === 0 && this.messages.length > 0) this.obsolete = true;
    this.messages = messages;
  }

  // update replaces the page with kept, and the entries from an offset on.
  async #update(kept, from, info) {
    const search = new Search({ ...this.#fields, from, until: this.#until, count: pageSize - kept.length });
    [this.updating, this.#tried] = [true, info];
    this.error = await search.run(this.signal).catch((error) => error);
    if (!this.error) {
      this.#keep([...kept, ...search.found]);
      [this.high, this.#seen] = [search.next ?? this.#pastAll(info), info];
    }
    this.updating = false;
    this.#redraw();
  }
}
