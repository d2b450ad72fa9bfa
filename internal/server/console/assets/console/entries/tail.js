// The live tail of a stream. Both kinds of tail have the newest entries first in `messages`, and have ended for good
// once they have an `error`.
import { session } from "../session.js";
import { Search } from "./search.js";

const tailLength = 50;
// If the live tail falls further behind than this, it skips ahead. Nobody could read entries that fast anyway.
const maxLag = 1000;

export class Tail {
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
      throw new Error("the broker has stopped the live tail's consumer");
    } catch (error) {
      if (turn === this.#turn) this.fail(error);
    }
  }

  fail(error) {
    this.error = error;
    this.stop();
    this.#draw();
  }

  #draw() {
    this.#due = null;
    this.#page.redraw();
  }

  keepUp(info) {
    if (info["last-offset"] - this.at <= maxLag) return;
    this.skipped = true;
    this.#follow(info);
  }

  stop() {
    this.#turn++;
    this.#reader?.cancel().catch(() => {});
  }
}

// A FilteredTail has the broker search what has arrived, each time that the page reads the stream's counters.
// It asks even if nothing has arrived, to learn whether the user may still read the stream.
export class FilteredTail {
  messages = [];
  skipped = false;
  error;
  #page;
  #fields;
  #from;
  #searching = false;
  #stopped = new AbortController();

  constructor(page, name, info, filter) {
    [this.#page, this.#fields] = [page, { name, ...filter, reverse: true, count: tailLength }];
    this.keepUp(info);
  }

  async keepUp(info) {
    const until = info["last-offset"] + 1;
    if (this.#searching) return;
    const search = new Search({ ...this.#fields, from: this.#from ?? Math.max(0, until - maxLag), until });
    const { signal } = this.#stopped;
    this.#searching = true;
    const error = await search.run(signal).catch((error) => error);
    this.#searching = false;
    if (signal.aborted || session.client?.state !== "open") return; // it goes on after a reconnection
    if (error) return this.fail(error);
    this.skipped ||= this.#from !== undefined && search.next !== undefined;
    this.messages = [...search.found, ...this.messages].slice(0, tailLength);
    this.#from = until;
    this.#page.redraw();
  }

  fail(error) {
    this.error = error;
    this.stop();
    this.#page.redraw();
  }

  stop() { this.#stopped.abort(); }
}
