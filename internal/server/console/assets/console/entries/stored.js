// A page of the stored entries in a scope. The address gives its place: it starts at `from`, or ends at `before`.
// With neither, it is the first page of the span, or the last page of the stream.
import { h } from "../dom.js";
import { number } from "../format.js";
import { messageList, pageSize } from "../messages.js";
import { button, empty, failure, pager, step } from "../widgets.js";
import { isAge, isTime, offsetAt } from "./locate.js";
import { noEntries } from "./scanned.js";
import { iso } from "./scope.js";
import { Search } from "./search.js";

const offsetOf = (position) => (/^\d+$/.test(position) ? Number(position) : undefined);

// extent finds the extent of a span, and listing returns the options for messageList.
export function storedEntries(page, scope, { extent, listing }) {
  let known; // the extent of a span, which is kept while the user pages through that span
  // current is the latest load of a page: { search, bounds, start, end, running, error, … }. bounds is the span's extent,
  // start is the offset that the search began at, if that is known, and end is where the stream ended then.
  let current;
  let drawn = []; // the entries on the screen
  let reloads = 0;

  const spanKey = () => JSON.stringify([scope.fields, scope.span, reloads]);

  async function boundsOf(span, { place, previousPlace, signal }) {
    if (!span) return {};
    const key = spanKey();
    if (key === known?.key && place !== previousPlace) return known;
    const found = await extent(span, signal);
    signal.throwIfAborted();
    return (known = { key, ...found });
  }

  // begin finds where the search starts and ends.
  async function begin(load) {
    const { span, original, filter, name } = scope;
    const { signal } = load;
    let { from, before } = page.query;
    load.bounds = await boundsOf(span, load);
    if (original && isTime(from)) from = (await offsetAt(scope, from, signal)) ?? load.end;
    if (load.bounds.length === 0) return;
    const { floor, ceiling } = load.bounds;
    const reverse = from === undefined && (before !== undefined || !span);
    const times = span && original && { "origin-since": iso(span.since), "origin-until": iso(span.until) };
    load.start = reverse ? offsetOf(before) : offsetOf(from ?? floor);
    load.search = new Search({
      name, ...filter, ...times, reverse, count: pageSize,
      from: from === "first" ? floor : from ?? floor, until: (reverse ? before : undefined) ?? ceiling,
    });
  }

  async function advance(load, work) {
    [load.running, load.error] = [true, null];
    page.redraw();
    try {
      await work?.();
      await load.search?.run(load.signal, page.redraw);
    } catch (error) {
      load.error = error;
    }
    load.running = false;
    page.redraw();
  }

  function open(signal, place) {
    const load = (current = { signal, place, previousPlace: current?.place, end: scope.info["last-offset"] + 1 });
    return advance(load, () => begin(load));
  }

  // neighbours returns the offset before which the earlier page ends, and the one at which the later page starts.
  // Either is undefined if there is no such page.
  function neighbours({ search, bounds, start, end }, messages) {
    const { info } = scope;
    const floor = Math.max(bounds.floor ?? 0, info["first-offset"]);
    const ceiling = bounds.ceiling ?? info["last-offset"] + 1;
    const past = Math.max(bounds.ceiling ?? end, (messages.at(-1)?.offset ?? -1) + 1);
    const first = page.query.from === "first" ? floor : start ?? messages[0]?.offset;
    const [low, high] = search.reverse ? [search.next ?? floor, start ?? past] : [Math.min(first ?? search.next ?? past, ceiling), search.next ?? past];
    return [low > floor ? low : undefined, high < ceiling ? high : undefined];
  }

  function whyEmpty({ search, bounds }) {
    const { from, before } = page.query;
    if (scope.info.length === 0) return empty("The stream is empty");
    if (search?.stopped) return empty("Nothing found so far");
    const searchedAll = bounds.length === 0 || ((from ?? "first") === "first" && before === undefined);
    if (searchedAll) return noEntries(scope, scope.span);
    const where = search.reverse ? "before here" : "here or later";
    return empty(`No entry ${scope.filtered ? `${where} matches the filter` : `is ${where}`}`, ...(isAge(from) ? ["An age counts back from now, and not from the newest entry."] : []));
  }

  function progress(load) {
    const { search, running } = load;
    if (search?.next === undefined) return running && h("span.loading.brief", "Searching…");
    if (!running && !search.stopped && !load.error) return null;
    const reached = `${search.reverse ? "back" : "up"} to offset ${number(search.next)}`;
    return running ? [`Searching, ${reached} so far… `, button("Stop", () => (search.stopped = true), "link")] :
      [`Searched only ${reached}. `, button("Go on", () => advance(load), "link")];
  }

  function showNewest() {
    if (!scope.span) reloads++;
    scope.change({ before: current.bounds?.ceiling });
  }

  function view() {
    const { from, before } = page.query;
    const place = JSON.stringify([from, before]);
    page.ask("browse", [spanKey(), place], { every: 0, run: (signal) => open(signal, place) });
    if (!current) return h("div.loading", { role: "status" }, "Loading…");
    const { search, running, error } = current;
    const messages = (search?.reverse ? search.found.toReversed() : search?.found) ?? [];
    const waiting = running && messages.length === 0;
    if (!waiting) drawn = messages;
    const [earlier, later] = search && !running && !error ? neighbours(current, messages) : [];
    const move = (changes) => () => scope.change(changes);
    const any = scope.info.length > 0;
    return [
      h("div.progress", { role: "status" }, progress(current)),
      error && failure(error),
      h("div", { class: waiting && "stale", "aria-busy": running }, drawn.length ? messageList(page, drawn, listing()) : !running && !error && whyEmpty(current)),
      pager(messages.length ? `Offsets ${number(messages[0].offset)}–${number(messages.at(-1).offset)}` : "",
        step("Oldest", any && move({ from: "first" })),
        step("Earlier", earlier !== undefined && move({ before: earlier })),
        step("Later", later !== undefined && move({ from: later })),
        step("Newest", any && showNewest)),
    ];
  }

  return {
    view,
    reload: () => void reloads++,
    // spanLength is the number of entries in the scope's span, or undefined while they are being counted.
    get spanLength() { return known?.key === spanKey() ? known.length : undefined; },
  };
}
