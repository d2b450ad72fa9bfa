// The list of the stored entries in a scope. The address gives its place: it starts at `from`, or ends at `before`.
import { h } from "../dom.js";
import { number } from "../format.js";
import { messageList } from "../messages.js";
import { button, empty, failure, pager, step } from "../widgets.js";
import { reuse, withoutDropped } from "./changes.js";
import { Excerpt } from "./excerpt.js";
import { isAge } from "./locate.js";
import { noEntries } from "./scanned.js";

// extent finds the extent of a span, and listing returns the options for messageList.
export function storedEntries(page, scope, { extent, listing }) {
  let known; // the extent of a span, which is kept while the user pages through that span
  let current; // { excerpt, place, deadEnd }, where deadEnd is the direction of a step that found nothing
  let stepping; // { direction, origin }, from a click on Earlier or Later until that page starts to load
  let returning; // the page to show again, since a step from it found nothing
  let drawn = []; // the entries on the screen
  let reloads = 0;

  const spanKey = () => JSON.stringify([scope.fields, scope.span, reloads]);
  const placeNow = () => ({ from: page.query.from, before: page.query.before });

  async function boundsOf(span, hasMoved, signal) {
    const key = spanKey();
    if (key === known?.key && hasMoved) return known;
    const found = await extent(span, signal);
    signal.throwIfAborted();
    return (known = { key, ...found });
  }

  async function open(signal) {
    if (returning) {
      [current, returning] = [returning, null];
      current.excerpt.signal = signal;
      return;
    }
    const [place, excerpt, step] = [placeNow(), new Excerpt(scope, signal, page.redraw), stepping];
    const hasMoved = JSON.stringify(place) !== JSON.stringify(current?.place);
    [current, stepping] = [{ excerpt, place }, null];
    await excerpt.load(place, () => boundsOf(scope.span, hasMoved, signal));
    if (step && excerpt.foundNothing && step.origin.excerpt.messages.length > 0 && !signal.aborted) stepBack(step, excerpt);
  }

  // Only a search can tell whether anything lies beyond a page. If nothing does, the user stays on that page.
  function stepBack({ direction, origin }, searched) {
    origin.excerpt.low = Math.min(origin.excerpt.low, searched.low);
    origin.excerpt.high = Math.max(origin.excerpt.high, searched.high);
    returning = { ...origin, deadEnd: direction };
    scope.change(origin.place);
  }

  const stepTo = (direction, place) => () => {
    stepping = { direction, origin: current };
    scope.change(place);
  };

  function showNewest() {
    if (!scope.span) reloads++;
    scope.change({ before: current.excerpt.bounds.ceiling });
  }

  function whyEmpty({ search, bounds }) {
    const { from, before } = page.query;
    if (scope.info.length === 0) return empty("The stream is empty");
    if (search?.stopped) return empty("Nothing found so far");
    const searchedAll = !search || bounds.length === 0 || ((from ?? "first") === "first" && before === undefined);
    if (searchedAll) return noEntries(scope, scope.span);
    const where = search.reverse ? "before here" : "here or later";
    return empty(`No entry ${scope.filtered ? `${where} matches the filter` : `is ${where}`}`,
      ...(isAge(from) ? ["An age counts back from now, and not from the newest entry."] : []));
  }

  function progress(excerpt) {
    const { search, running, error } = excerpt;
    if (search?.next === undefined) return running && h("span.loading.brief", "Searching…");
    const failedMidway = error && excerpt.low === undefined;
    if (!running && !search.stopped && !failedMidway) return null;
    const reached = `${search.reverse ? "back" : "up"} to offset ${number(search.next)}`;
    return running ? [`Searching, ${reached} so far… `, button("Stop", () => (search.stopped = true), "link")] :
      [`Searched only ${reached}. `, button("Go on", () => excerpt.goOn(), "link")];
  }

  function footer({ excerpt, place, deadEnd }) {
    const { messages, hasEarlier, hasLater, low, high } = excerpt;
    const any = scope.info.length > 0;
    const wasNewest = place.from === undefined && place.before === undefined && !scope.span;
    const isOvertaken = wasNewest && hasLater && !excerpt.updating;
    const offsets = messages.length ? `Offsets ${number(messages[0].offset)}–${number(messages.at(-1).offset)}` : "";
    const isAtDeadEnd = deadEnd && !(deadEnd === "earlier" ? hasEarlier : hasLater);
    const remark = isOvertaken ? "Newer entries have arrived." :
      isAtDeadEnd && (scope.filtered ? `No ${deadEnd} entry matches the filter.` : `There is no ${deadEnd} entry.`);
    return pager([offsets, remark].filter(Boolean).join(". "),
      step("Oldest", any && (() => scope.change({ from: "first" }))),
      step("Earlier", hasEarlier && stepTo("earlier", { before: low })),
      step("Later", hasLater && stepTo("later", { from: high })),
      step("Newest", any && showNewest));
  }

  function view() {
    const ask = () => page.ask("browse", [spanKey(), placeNow()], { every: 0, run: open });
    ask();
    if (!current) return h("div.loading", { role: "status" }, "Loading…");
    current.excerpt.keepUp();
    if (current.excerpt.obsolete && !current.excerpt.signal.aborted) {
      reloads++;
      ask();
    }
    const { excerpt } = current;
    const { messages, running, updating, error } = excerpt;
    const waiting = running && messages.length === 0;
    drawn = waiting ? withoutDropped(drawn, scope.info) : reuse(drawn, messages);
    return [
      h("div.progress", { role: "status" }, progress(excerpt)),
      error && failure(error),
      h("div", { class: waiting && "stale", "aria-busy": running },
        drawn.length ? messageList(page, drawn, listing()) : !running && !error && !(updating && !scope.filtered) && whyEmpty(excerpt)),
      footer(current),
    ];
  }

  return {
    view,
    reload: () => void reloads++,
    // spanLength is the number of entries in the scope's span, or undefined while they are being counted.
    get spanLength() { return known?.key === spanKey() ? known.length : undefined; },
  };
}
