// A Scope is what the user is looking at in a stream: the filter, the clock and the span of time. The page's address
// holds all three, and the list, the timeline, the plot and the downloads share them.
import { inWords, quoted } from "../format.js";
import { pageSize, readPage } from "../messages.js";

const filterNames = ["key", "origin", "text"];

export const iso = (ms) => new Date(ms).toISOString();
export const sameSpan = (a, b) => a?.since === b?.since && a?.until === b?.until;

// timesOf returns a span as the options since and until.
export const timesOf = (span) => span && { since: iso(span.since), until: iso(span.until) };

// A span is { since, until } in Unix milliseconds, without until itself. In the address it is SINCE..UNTIL.
const spanText = (span) => span && `${span.since}..${span.until}`;

function parseSpan(text) {
  const [since, until] = /^(-?\d{1,15})\.\.(-?\d{1,15})$/.exec(text)?.slice(1).map(Number) ?? [];
  return since < until ? { since, until } : undefined;
}

export class Scope {
  info; // the stream's description
  sample = []; // some of the oldest and the newest entries
  turnovers = 0; // how often all the entries that a chart was made from have gone
  #page;
  #imported = false;

  constructor(page, name) { [this.#page, this.name] = [page, name]; }

  // load looks at both ends of the stream, to choose the defaults. It returns a result of Page.ask.
  load(info) {
    this.info = info;
    const ends = () => Promise.all([false, true].map((reverse) => readPage("browse", { name: this.name, reverse, count: pageSize })));
    return this.#page.ask("ends", { empty: info.length === 0 }, {
      every: 0, run: ends,
      then: (pages) => {
        this.sample = pages.flatMap(({ messages }) => messages);
        this.#imported = pages.some(({ messages }) => messages[0]?.["origin-time"]);
      },
    });
  }

  get filter() { return Object.fromEntries(Object.entries(this.#page.query).filter(([name, value]) => filterNames.includes(name) && value)); }
  get filtered() { return Object.keys(this.filter).length > 0; }
  get original() { return this.#page.query.clock === "original" || (this.#imported && this.#page.query.clock !== "arrival"); }

  // scans says whether counting entries by time has to read them.
  get scans() { return this.original || this.filtered; }

  // fields are the options that TIMELINE and PLOT share.
  get fields() { return { name: this.name, ...this.filter, ...(this.original && { "origin-time": true }) }; }

  // zoom is the span that the timeline and the plot cover, and picked is the part that is marked on them.
  get zoom() { return parseSpan(this.#page.query.zoom); }
  get picked() { return parseSpan(this.#page.query.span); }

  // span is the span whose entries are listed and downloaded.
  get span() { return this.picked ?? this.zoom; }

  // conditions says what the filter asks of an entry, in words that follow "has".
  get conditions() {
    const { key, origin, text } = this.filter;
    const all = [key && `a key that matches ${quoted(key)}`, origin && `the origin ${quoted(origin)}`, text && `${quoted(text)} in its body`];
    return inWords(all);
  }

  // change alters the address, and sends the list back to its start unless changes give it a place.
  change(changes) { this.#page.set({ from: null, before: null, ...changes }); }

  setFilter(values) {
    const filter = Object.fromEntries(filterNames.map((name) => [name, values[name] || undefined]));
    if (filterNames.some((name) => filter[name] !== this.filter[name])) this.change(filter);
  }

  setClock(clock) { this.change({ clock, span: null, zoom: null }); }
  pick(span) { this.change({ span: spanText(span) }); }
  zoomIn() { if (this.picked) this.change({ span: null, zoom: spanText(this.picked) }); }
  showAll() { this.change({ span: null, zoom: null }); }
}
