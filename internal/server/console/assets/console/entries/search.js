// A Search collects one page of entries. One reply of the broker looks at only a part of a stream, so a page may take many.
import { pageSize, readPage } from "../messages.js";

// A page of large entries ends early, so that the browser does not have to hold them all.
const mostBytes = 4 << 20;

const isTooLarge = (messages) => messages.reduce((sum, message) => sum + (message.body ?? message.body_base64).length, 0) > mostBytes;
export const isFull = (messages) => messages.length >= pageSize || isTooLarge(messages);

export class Search {
  found = []; // in the order of the search
  next; // the offset at which the search would go on, or undefined if it has not begun or has reached its end
  stopped = false;
  #fields;

  // fields are the options of BROWSE.
  constructor(fields) { this.#fields = fields; }

  get reverse() { return Boolean(this.#fields.reverse); }

  // run goes on until the page is full, the stream ends, the signal aborts, or `stopped` is set.
  async run(signal, onProgress) {
    const { count } = this.#fields;
    this.stopped = false;
    for (;;) {
      const place = this.next !== undefined && { [this.reverse ? "until" : "from"]: this.next };
      const { messages, next } = await readPage("browse", { ...this.#fields, ...place, count: count - this.found.length });
      [this.found, this.next] = [[...this.found, ...messages], next];
      const complete = next === undefined || this.found.length >= count || isTooLarge(this.found);
      if (complete) this.stopped = false;
      if (complete || this.stopped || signal.aborted) return;
      onProgress?.();
    }
  }
}
