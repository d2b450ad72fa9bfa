// The tab of a stream's entries: the filter, the timeline, the plot, and either stored entries or the live tail.
import { h } from "../dom.js";
import { downloads } from "../entries/downloads.js";
import { fieldPlot } from "../entries/fieldplot.js";
import { filterBar } from "../entries/filter.js";
import { LiveList } from "../entries/live.js";
import { Scope } from "../entries/scope.js";
import { storedEntries } from "../entries/stored.js";
import { timeline } from "../entries/timeline.js";
import { count, number } from "../format.js";
import { current } from "../route.js";
import { call, mayChange } from "../session.js";
import { button, card, failure, loaded, muted } from "../widgets.js";

export function entries(page, name) {
  let live; // the live tail, while that is shown instead of the stored entries
  let badJump; // the error of the last jump, and the address at which it was made
  const scope = new Scope(page, name);
  const spans = timeline(page, scope);
  const plot = fieldPlot(page, scope);
  const downloadButtons = downloads(page, scope);
  const listing = () => ({ label: (message) => number(message.offset), when: scope.original ? "origin-time" : "time", onOpen: pause, onField: plot.show });
  const stored = storedEntries(page, scope, { extent: spans.extent, listing });

  function pause() {
    live?.pause();
    page.redraw();
  }
  page.onClose(pause);

  function endTail() {
    if (live) pause();
    live = null;
  }

  // seek shows the page that starts at from. If from is undefined, it shows the newest page.
  function seek(from, changes) {
    endTail();
    badJump = null;
    stored.reload();
    scope.change({ from, span: null, zoom: null, ...changes });
  }

  function follow() {
    seek();
    live = new LiveList(page, scope);
  }

  // The tail ends when the user picks a place, and starts again when the filter changes.
  function adjustTail() {
    const placed = scope.span || page.query.from !== undefined || page.query.before !== undefined;
    if (placed) endTail();
    else if (live.hasOldFilter) (live.following ? follow : endTail)();
  }

  // selection says what the downloads hold.
  function selection() {
    const { spanLength } = stored;
    if (!scope.span) return scope.filtered ? "The entries that match the filter" : "The whole stream";
    if (spanLength === undefined) return "The span";
    return `${scope.filtered ? count(spanLength, "match", "matches") : count(spanLength, "entry", "entries")} in the span`;
  }

  // The broker checks the position first, so that a bad one leaves the list as it is.
  async function jump(event) {
    event.preventDefault();
    const from = event.target.from.value.trim().replaceAll(",", "") || undefined;
    const error = await call("browse", { name, from, until: "first" }).then(() => null, (error) => error);
    if (current().name !== name) return; // the user has left the page meanwhile
    if (!error) return seek(from);
    badJump = { error, address: location.hash };
    page.redraw();
  }

  function content() {
    if (live) adjustTail();
    const charts = [spans.view(), plot.view()];
    const list = live ? live.view(listing()) : stored.view();
    const following = Boolean(live?.following);
    return [filterBar(scope), charts, card("Entries", [
      plot.form(),
      h("form.jump", { onsubmit: jump },
        h("input", {
          name: "from", "aria-label": "Jump to an offset, an id, a time in UTC or an age",
          placeholder: "Offset, time, or age: 10m", autocomplete: "off",
        }),
        h("button", "Jump")),
      mayChange() && button("Live tail", following ? pause : follow, "toggle", { "aria-pressed": following }),
    ],
    badJump?.address === location.hash && failure(badJump.error),
    !live && scope.info.length > 0 && h("div.strip", muted(selection()), h("div.actions", downloadButtons())),
    h("div", { key: Boolean(live) }, list))];
  }

  return {
    view: (info) => loaded(scope.load(info), content),
    watch(info) {
      if (page.query.tab && page.query.tab !== "entries") endTail();
      live?.keepUp(info);
    },
    endTail,
    reset: () => seek(),
    show: (offset) => seek(offset, { tab: null, key: null, origin: null, text: null }),
    showPublished({ offset }) {
      if (!live?.following && offset !== undefined) seek(undefined, { before: offset + 1 });
    },
  };
}
