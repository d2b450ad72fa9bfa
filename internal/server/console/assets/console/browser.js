// A card that pages through a queue, a list, or delayed or unacknowledged messages, and follows their changes.
import { confirm } from "./dialog.js";
import { h } from "./dom.js";
import { count, number } from "./format.js";
import { cursor } from "./listing.js";
import { isOpen, messageList, pageSize, readPage } from "./messages.js";
import { call, mayChange } from "./session.js";
import { badge, button, card, empty, loaded, sentence } from "./widgets.js";

const heavyPage = 256 << 10; // a page with more characters of bodies is read again less often

const bodyOf = (message) => message.body ?? message.body_base64;
const isSame = (a, b) => ["position", "id", "time", "since", "deliveries"].every((part) => a[part] === b[part]) && bodyOf(a) === bodyOf(b);

// Rows holds what is on the screen. The rows that the user is reading or pointing at, and those above them, stay where
// they are even after their messages have left. The other rows follow the broker.
class Rows {
  shown = [];
  places = new Map(); // for each shown message that is still there, its index in the latest page
  pointedAt = -1;
  focused = -1;
  #dropped; // the latest page may have been read before the user dropped this message

  update(latest) {
    const unmatched = [...this.shown];
    const current = latest.filter((message) => !(this.#dropped && isSame(this.#dropped, message))).map((message) => {
      const at = unmatched.findIndex((old) => isSame(old, message));
      return at < 0 ? message : unmatched.splice(at, 1)[0]; // the old object has the row's display state
    });
    const lastHeld = Math.max(this.shown.findLastIndex(isOpen), this.focused, this.pointedAt, this.pointedAt >= 0 ? pageSize - 1 : -1);
    const held = this.shown.slice(0, lastHeld + 1);
    this.shown = [...held, ...current.filter((message) => !held.includes(message))];
    this.places = new Map(current.map((message, i) => [message, i]));
  }

  forget(message) {
    this.#dropped = message;
    this.shown = this.shown.filter((other) => other !== message);
  }

  // listeners returns the handlers that find out which rows are in use.
  listeners() {
    const indexOf = ({ target, currentTarget }) => [...currentTarget.querySelectorAll(".messages > li")].findIndex((row) => row.contains(target));
    return {
      onpointerover: (event) => (this.pointedAt = indexOf(event)),
      onpointerleave: () => (this.pointedAt = -1),
      onkeyup: (event) => (this.focused = indexOf(event)),
    };
  }
}

// browser returns the card's view, which takes the broker's count of the messages if that is known. A new count reloads
// the page at once. tools gets a message, and a function that removes its row. The other options are those of messageList.
export function browser(page, { verb, fields: given, title, nothing, firstNumber = 1, tools, ...listing }) {
  const place = cursor(page);
  let rows = new Rows(), drawnFrom, isHeavy;
  const refresh = () => {
    rows = new Rows();
    page.refresh();
  };

  function list() {
    if (!document.activeElement.closest(".messages")) rows.focused = -1;
    const label = (message) => (rows.places.has(message) ? number(place.before + rows.places.get(message) + firstNumber) : badge("left", "warn"));
    return h("div", rows.listeners(), messageList(page, rows.shown, {
      ...listing, label, hasLeft: (message) => !rows.places.has(message), tools: (message) => tools?.(message, () => rows.forget(message)),
    }));
  }

  function content(result, total) {
    const { messages, next, from } = result.value;
    if (from !== place.from) return h("div.loading", { role: "status" }, "Loading…");
    if (from !== drawnFrom) [rows, drawnFrom] = [new Rows(), from];
    rows.update(messages);
    const isAll = place.atStart && (next === undefined || (messages.length >= total && messages.length < pageSize));
    const whyEmpty = !isAll ? ["Nothing is on this page"] : total > 0 ? ["Nothing to show at this moment"] : nothing;
    return [
      rows.shown.length > 0 && list(),
      messages.length === 0 && empty(...whyEmpty),
      (messages.length > 0 || !isAll) &&
        place.pager(`${count(messages.length, "message")} shown. Looking consumes nothing.`, { value: isAll ? {} : result.value }, messages.length),
    ];
  }

  return (total) => {
    const fields = { ...given, from: place.from, count: pageSize };
    const result = page.ask(verb, { ...fields, total: isHeavy ? total > 0 : total }, {
      every: isHeavy ? 15_000 : 2000,
      run: async () => ({ ...(await readPage(verb, fields)), from: fields.from }),
      then: ({ messages }) => (isHeavy = messages.reduce((sum, message) => sum + bodyOf(message).length, 0) > heavyPage),
    });
    return card(title, button("Refresh", refresh, "quiet"),
      result.error?.code === "denied" ? empty("You may not read these messages", sentence(result.error.message)) :
        loaded(result, () => content(result, total)));
  };
}

// delayedMessages returns the view of the tab that lists and drops the delayed messages of a queue, a stream or an exchange.
export function delayedMessages(page, name, { ofExchange } = {}) {
  const fields = { name, "of-exchange": ofExchange };
  const drop = ({ id }, forget) => confirm(page, "Drop this delayed message?", "This cannot be undone.", "Drop it", async () => {
    await call("cancel-delayed", { ...fields, id });
    forget();
    return "Dropped the message.";
  });
  return browser(page, {
    verb: "delayed", fields, title: "Delayed messages, with the times they are due", when: "due", here: name,
    nothing: ["No message is waiting for its time"],
    tools: (message, forget) => mayChange() && button("Drop", () => drop(message, forget), "quiet danger"),
  });
}
