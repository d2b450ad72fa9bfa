// The list that shows a live tail, and whether that tail is still following its stream.
import { h } from "../dom.js";
import { messageList } from "../messages.js";
import { empty, failure, pager } from "../widgets.js";
import { hasHoles, isReplaced, withoutDropped } from "./changes.js";
import { FilteredTail, Tail } from "./tail.js";

// The rows stay still for this many milliseconds after the pointer is lifted, since the click of a touch comes later.
const clickDelay = 300;

export class LiveList {
  #page;
  #scope;
  #tail;
  #filter;
  #info;
  #shown = []; // the entries on the screen, which the tail may be ahead of
  #paused = false;
  #presses = 0;

  constructor(page, scope) {
    [this.#page, this.#scope, this.#filter, this.#info] = [page, scope, JSON.stringify(scope.filter), scope.info];
    this.#tail = new (scope.filtered ? FilteredTail : Tail)(page, scope.name, scope.info, scope.filter);
  }

  get following() { return !this.#paused && !this.#tail.error; }
  get hasOldFilter() { return this.#filter !== JSON.stringify(this.#scope.filter); }

  pause() {
    this.#paused = true;
    this.#tail.stop();
  }

  keepUp(info) {
    if (isReplaced(this.#info, info)) {
      this.#tail.fail(new Error("the stream was deleted, and another has its name now"));
      [this.#paused, this.#shown] = [true, []];
    }
    this.#info = info;
    if (this.following) this.#tail.keepUp(info);
  }

  // hold keeps the rows still while the pointer is down, so that a click opens the entry that was under it.
  #hold = () => {
    const lifted = new AbortController();
    const release = () => {
      lifted.abort();
      setTimeout(() => {
        this.#presses--;
        this.#page.redraw();
      }, clickDelay);
    };
    this.#presses++;
    for (const type of ["pointerup", "pointercancel", "contextmenu"]) addEventListener(type, release, { signal: lifted.signal });
  };

  #status() {
    const { filtered, info } = this.#scope;
    return [
      `${this.#tail.error ? "Stopped" : this.#paused ? "Paused" : "Following"}, newest first${filtered ? ", with the filter" : ""}.`,
      this.#tail.skipped && "Entries come faster than they can be shown, so some are passed over.",
      hasHoles(info) && this.#shown.length > 0 && "Some of these may have been deleted since they arrived.",
    ].filter(Boolean).join(" ");
  }

  // listing holds the options for messageList.
  view(listing) {
    const { error, messages } = this.#tail;
    if (this.#presses === 0) this.#shown = withoutDropped(this.#paused ? this.#shown : messages, this.#scope.info);
    const waiting = this.following && empty(`Waiting for an entry${this.#scope.filtered ? " that matches the filter" : ""}…`);
    return [
      error && failure(error),
      h("div", { onpointerdown: this.#hold }, this.#shown.length ? messageList(this.#page, this.#shown, listing) : waiting),
      pager(this.#status()),
    ];
  }
}
