// A stream's entries: a page from a given position, a span picked on the timeline, or the live tail.
import { h } from "../dom.js";
import { count, number } from "../format.js";
import { messageList, pageSize, readPage } from "../messages.js";
import { mayChange, session } from "../session.js";
import { timeline } from "../timeline.js";
import { button, card, empty, failure, loaded, pager, step } from "../widgets.js";

const tailLength = 50;
// If the live tail falls further behind than this, it skips ahead. Nobody could read entries that fast anyway.
const maxLag = 1000;

class Tail {
  messages = [];
  skipped = false;
  error;
  #page;
  #name;
  #reader;
  #due;
  #turn = 0;

  constructor(page, name, info) {
    [this.#page, this.#name] = [page, name];
    this.#follow(info);
  }

  async #follow(info) {
    this.stop();
    const turn = this.#turn;
    this.at = Math.max(0, info["last-offset"] - 9);
    try {
      const reader = await session.client.consume(this.#name, { from: this.at, prefetch: tailLength });
      if (turn !== this.#turn) return await reader.cancel();
      for await (const message of (this.#reader = reader)) {
        this.messages = [message, ...this.messages.slice(0, tailLength - 1)];
        this.at = message.offset;
        // After a screenful of entries, wait for the page to be drawn before taking more.
        this.#due ??= { left: tailLength, drawn: new Promise((resolve) => setTimeout(resolve, 100)).then(() => this.#draw()) };
        if (--this.#due.left <= 0) await this.#due.drawn;
      }
    } catch (error) {
      this.error = error;
      this.#draw();
    }
  }

  #draw() {
    this.#due = null;
    this.#page.redraw();
  }

  keepUp(info) {
    if (this.error || info["last-offset"] - this.at <= maxLag) return;
    this.skipped = true;
    this.#follow(info);
  }

  stop() {
    this.#turn++;
    this.#reader?.cancel().catch(() => {});
  }
}

export function entries(page, name) {
  let span, tail, following, latest;

  const pause = () => {
    tail?.stop();
    following = false;
    page.redraw();
  };
  // seek shows the page that starts at from. If from is undefined, it shows the newest page.
  const seek = (from, within) => {
    pause();
    [span, tail, latest] = [within, null, undefined];
    if (!within) spans.clear();
    page.set({ from });
  };
  const spans = timeline(page, name, (picked) => seek(picked?.from, picked));
  const listing = { label: (message) => number(message.offset), onOpen: pause };
  page.onClose(pause);

  function stored(info) {
    latest ??= Math.max(0, info["last-offset"] + 1 - pageSize);
    const fields = { name, from: page.query.from ?? latest, count: pageSize };
    const result = page.ask("browse", fields, { every: 0, run: () => readPage("browse", fields) });
    return loaded(result, ({ messages, next }) => {
      const inSpan = (m) => !span || (span.to === undefined ? m.time < span.until : m.offset < span.to);
      const shown = messages.filter(inSpan);
      const [floor, start] = [span?.from ?? info["first-offset"], Math.min(messages[0]?.offset ?? Infinity, parseOffset(fields.from), info["last-offset"] + 1)];
      const after = next ?? (messages.at(-1)?.offset ?? Infinity) + 1;
      const more = shown.length === messages.length && after <= info["last-offset"] && !(after >= span?.to);
      return [
        shown.length ? messageList(page, shown, listing) : empty(info.length === 0 ? "The stream is empty" : span ? "No entry is in this span" : "No entry is here or later"),
        pager(span ? `${count(span.length, "entry", "entries")} in the span` : shown.length ? `Offsets ${number(shown[0].offset)}–${number(shown.at(-1).offset)}` : "",
          step("Oldest", info.length > 0 && (() => seek("first"))),
          step("Earlier", start > floor && (() => seek(Math.max(floor, start - pageSize), span))),
          step("Later", more && (() => seek(after, span))),
          step("Newest", info.length > 0 && (() => seek()))),
      ];
    });
  }

  const live = () => [
    tail.error && failure(tail.error),
    tail.messages.length ? messageList(page, tail.messages, listing) : !tail.error && empty("Waiting for an entry…"),
    pager(`${following ? "Following" : "Paused"}, newest first.${tail.skipped ? " Entries come faster than they can be shown, so some are passed over." : ""}`),
  ];

  function view(info) {
    const jump = (event) => {
      event.preventDefault();
      seek(event.target.from.value.trim().replaceAll(",", "") || undefined);
    };
    const follow = () => {
      seek();
      [tail, following] = [new Tail(page, name, info), true];
    };
    return [spans.view(), card("Entries", [
      h("form.jump", { onsubmit: jump },
        h("input", { name: "from", "aria-label": "Jump to an offset, an id, a time in UTC or an age", placeholder: "Offset, time, or age: 10m", autocomplete: "off" }),
        h("button", "Jump")),
      mayChange() && button("Live tail", following ? pause : follow, "toggle", { "aria-pressed": Boolean(following) }),
    ], h("div", { key: Boolean(tail) }, tail ? live() : stored(info)))];
  }

  return {
    view,
    watch(info) {
      if (tail && page.query.tab && page.query.tab !== "entries") seek();
      if (following) tail.keepUp(info);
    },
    reset: () => seek(),
    show(offset) {
      seek(offset);
      page.set({ tab: null });
    },
    showPublished({ offset }) {
      if (!following && offset !== undefined) seek(Math.max(0, offset + 1 - pageSize));
    },
  };
}

const parseOffset = (from) => (/^\d+$/.test(from) ? Number(from) : Infinity);
