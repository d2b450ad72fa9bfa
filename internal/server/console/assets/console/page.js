// A Page polls the broker for the replies that its view asks for, until the view stops asking for them.
import { current, href } from "./route.js";
import { call, session } from "./session.js";

// A reply that takes long is asked for less often, so that an open console does not keep a large broker busy.
const restFactor = 4;
const longestRest = 4000;

export class Page {
  closed = false;
  #slots = new Map();
  #asked = new Set();
  #closers = [];
  #frame;

  // A change that is made on a page may show in the frame around it, so the frame is refreshed with the page.
  constructor(redraw, frame) { [this.redraw, this.#frame] = [redraw, frame]; }

  get query() { return current().query; }

  // set changes the address without adding to the history.
  set(changes) {
    const { section, name, query } = current();
    history.replaceState(null, "", href(section, name, { ...query, ...changes }));
    this.redraw();
  }

  // ask returns a verb's latest { value, error, stale, loading }, and polls every `every` ms. With every: 0, only refresh
  // reloads it. run gets a signal, which aborts when its reply is no longer wanted.
  ask(verb, fields = {}, { every = 2000, slot: name = verb, run = () => call(verb, fields), then } = {}) {
    const slot = this.#slots.get(name) ?? {};
    const key = JSON.stringify(fields);
    const pollingResumes = every > 0 && slot.every === 0;
    this.#slots.set(name, Object.assign(slot, { run, every, then }));
    this.#asked.add(name);
    if (slot.key !== key) {
      Object.assign(slot, { key, stale: true });
      this.#load(slot);
    } else if (pollingResumes) {
      this.#load(slot);
    }
    return slot;
  }

  async #load(slot) {
    this.#cancel(slot);
    if (session.client?.state !== "open" || (document.hidden && !slot.stale)) return; // a reconnection or a visible tab causes a refresh
    const { signal } = (slot.controller = new AbortController());
    const began = performance.now();
    slot.loading = true;
    const result = await slot.run(signal).then((value) => ({ value, error: null }), (error) => ({ error }));
    if (signal.aborted) return;
    slot.loading = false;
    if (session.client?.state !== "open") return;
    Object.assign(slot, result, { stale: false });
    const pause = Math.min(restFactor * (performance.now() - began), longestRest);
    if (slot.every) slot.timer = setTimeout(() => this.#load(slot), Math.max(slot.every, pause));
    if (!result.error) slot.then?.(result.value);
    this.redraw();
  }

  #cancel(slot) {
    slot.controller?.abort();
    slot.loading = false;
    clearTimeout(slot.timer);
  }

  // refresh reloads the replies. With "live", it skips those that are not polled, unless they are stale and not on their way.
  refresh(which = "all") {
    for (const slot of this.#slots.values()) {
      if (which === "all" || slot.every || (slot.stale && !slot.loading)) this.#load(slot);
    }
    if (which === "all") this.#frame?.refresh("live");
    this.redraw();
  }

  // draw runs a view, and stops polling for the replies that the view did not ask for.
  draw(view) {
    this.#asked.clear();
    const drawn = view();
    for (const [name, slot] of this.#slots) {
      if (this.#asked.has(name)) continue;
      this.#cancel(slot);
      this.#slots.delete(name);
    }
    return drawn;
  }

  onClose(closer) { this.#closers.push(closer); }

  close() {
    this.closed = true;
    this.draw(() => null);
    for (const closer of this.#closers) closer();
  }
}
