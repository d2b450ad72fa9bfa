// A Page polls the broker for the replies that its view asks for, until the view stops asking for them.
import { current, href } from "./route.js";
import { call, session } from "./session.js";

export class Page {
  #slots = new Map();
  #asked = new Set();
  #closers = [];

  constructor(redraw) { this.redraw = redraw; }

  get query() { return current().query; }

  // set changes the address without adding to the history.
  set(changes) {
    const { section, name, query } = current();
    history.replaceState(null, "", href(section, name, { ...query, ...changes }));
    this.redraw();
  }

  // ask returns a verb's latest { value, error, stale }, and polls every `every` ms. With every: 0, only refresh reloads it.
  ask(verb, fields = {}, { every = 2000, slot: name = verb, run = () => call(verb, fields), then } = {}) {
    const slot = this.#slots.get(name) ?? { turn: 0 };
    const key = JSON.stringify(fields);
    this.#slots.set(name, Object.assign(slot, { run, every, then }));
    this.#asked.add(name);
    if (slot.key !== key) {
      Object.assign(slot, { key, stale: true });
      this.#load(slot);
    }
    return slot;
  }

  async #load(slot) {
    const turn = ++slot.turn;
    clearTimeout(slot.timer);
    if (session.client?.state !== "open" || (document.hidden && !slot.stale)) return; // a reconnection or a visible tab causes a refresh
    const result = await slot.run().then((value) => ({ value, error: null }), (error) => ({ error }));
    if (turn !== slot.turn || session.client?.state !== "open") return;
    Object.assign(slot, result, { stale: false });
    if (slot.every) slot.timer = setTimeout(() => this.#load(slot), slot.every);
    if (!result.error) slot.then?.(result.value);
    this.redraw();
  }

  // refresh reloads the replies. With "live", it skips those that are not polled, unless they are stale.
  refresh(which = "all") {
    for (const slot of this.#slots.values()) {
      if (which === "all" || slot.every || slot.stale) this.#load(slot);
    }
  }

  // draw runs a view, and stops polling for the replies that the view did not ask for.
  draw(view) {
    this.#asked.clear();
    const drawn = view();
    for (const [name, slot] of this.#slots) {
      if (this.#asked.has(name)) continue;
      slot.turn++;
      clearTimeout(slot.timer);
      this.#slots.delete(name);
    }
    return drawn;
  }

  onClose(closer) { this.#closers.push(closer); }

  close() {
    this.draw(() => null);
    for (const closer of this.#closers) closer();
  }
}
