// The tab of a stream's entries: the filter, the timeline, the plot, and either stored entries or the live tail.
import { h } from "../dom.js";
import { downloads } from "../entries/downloads.js";
import { fieldPlot } from "../entries/fieldplot.js";
import { filterBar } from "../entries/filter.js";
import { Scope } from "../entries/scope.js";
import { storedEntries } from "../entries/stored.js";
import { FilteredTail, Tail } from "../entries/tail.js";
import { timeline } from "../entries/timeline.js";
import { count, number } from "../format.js";
import { messageList } from "../messages.js";
import { mayChange } from "../session.js";
import { button, card, empty, failure, loaded, muted, pager } from "../widgets.js";

export function entries(page, name) {
  let tail, tailFilter, following;
  const scope = new Scope(page, name);
  const spans = timeline(page, scope);
  const plot = fieldPlot(page, scope);
  const downloadButtons = downloads(page, scope);
  const listing = () => ({ label: (message) => number(message.offset), when: scope.original ? "origin-time" : "time", onOpen: pause, onField: plot.show });
  const stored = storedEntries(page, scope, { extent: spans.extent, listing });

  function pause() {
    tail?.stop();
    following = false;
    page.redraw();
  }
  page.onClose(pause);

  function endTail() {
    pause();
    tail = null;
  }

  // seek shows the page that starts at from. If from is undefined, it shows the newest page.
  function seek(from, changes) {
    endTail();
    stored.reload();
    scope.change({ from, span: null, zoom: null, ...changes });
  }

  function follow() {
    seek();
    tail = new (scope.filtered ? FilteredTail : Tail)(page, name, scope.info, scope.filter);
    [tailFilter, following] = [JSON.stringify(scope.filter), true];
  }

  // The tail ends when the user picks a place, and starts again when the filter changes.
  function adjustTail() {
    const placed = scope.span || page.query.from !== undefined || page.query.before !== undefined;
    if (placed) endTail();
    else if (tailFilter !== JSON.stringify(scope.filter)) (following ? follow : endTail)();
  }

  const live = () => [
    tail.error && failure(tail.error),
    tail.messages.length ? messageList(page, tail.messages, listing()) : !tail.error && empty(`Waiting for an entry${scope.filtered ? " that matches the filter" : ""}…`),
    pager(`${following ? "Following" : "Paused"}, newest first${scope.filtered ? ", with the filter" : ""}.` +
      (tail.skipped ? " Entries come faster than they can be shown, so some are passed over." : "")),
  ];

  // selection says what the downloads hold.
  function selection() {
    const { spanLength } = stored;
    if (!scope.span) return scope.filtered ? "The entries that match the filter" : "The whole stream";
    if (spanLength === undefined) return "The span";
    return `${scope.filtered ? count(spanLength, "match", "matches") : count(spanLength, "entry", "entries")} in the span`;
  }

  function jump(event) {
    event.preventDefault();
    seek(event.target.from.value.trim().replaceAll(",", "") || undefined);
  }

  function content() {
    if (tail) adjustTail();
    const charts = [spans.view(), plot.view()];
    const list = tail ? live() : stored.view();
    return [filterBar(scope), charts, card("Entries", [
      plot.form(),
      h("form.jump", { onsubmit: jump },
        h("input", { name: "from", "aria-label": "Jump to an offset, an id, a time in UTC or an age", placeholder: "Offset, time, or age: 10m", autocomplete: "off" }),
        h("button", "Jump")),
      mayChange() && button("Live tail", following ? pause : follow, "toggle", { "aria-pressed": Boolean(following) }),
    ],
    !tail && scope.info.length > 0 && h("div.strip", muted(selection()), h("div.actions", downloadButtons())),
    h("div", { key: Boolean(tail) }, list))];
  }

  return {
    view: (info) => loaded(scope.load(info), content),
    watch(info) {
      if (tail && page.query.tab && page.query.tab !== "entries") seek();
      if (following) tail.keepUp(info);
    },
    reset: () => seek(),
    show: (offset) => seek(offset, { tab: null, key: null, origin: null, text: null }),
    showPublished({ offset }) {
      if (!following && offset !== undefined) seek(undefined, { before: offset + 1 });
    },
  };
}
