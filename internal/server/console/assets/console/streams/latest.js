// The tab of a stream's latest values: its copy of the newest entry of each key and origin.
import { dialog, filled, warning } from "../dialog.js";
import { reuse } from "../entries/changes.js";
import { filterBox, filterForm } from "../entries/filter.js";
import { count, number, quoted } from "../format.js";
import { cursor } from "../listing.js";
import { isOpen, messageList, pageSize, readPage } from "../messages.js";
import { call, mayChange } from "../session.js";
import { button, card, empty, loaded } from "../widgets.js";

const look = { label: (message) => number(message.offset), when: "origin-time" };

const forget = (page, name, { key, origin }, then) => dialog(page, {
  title: `Delete latest values of ${quoted(name)}?`, action: "Delete", danger: true,
  text: "This deletes every copy that matches, and cannot be undone. The stream's entries stay. A key gets a copy again with its next entry.",
  fields: [
    { name: "key", label: "Keys", value: key, placeholder: "any", hint: "A topic pattern: * is one word, and # is any number of words." },
    { name: "origin", label: "Origin", value: origin, placeholder: "any" },
  ],
  async submit(filter) {
    const deleted = await call("delete-latest", { ...filled(filter), name });
    then();
    return deleted.count > 0 ? `Deleted ${count(deleted.count, "latest value")}.` : warning("No latest value matches, so nothing was deleted.");
  },
});

export function latestValues(page, name) {
  const place = cursor(page);
  let shown = [];
  let shownFor; // the options that shown was read with

  function setFilter({ key, origin }) {
    place.reset();
    page.set({ "latest-key": key.trim(), "latest-origin": origin.trim() });
  }

  function list(result, filter) {
    const { messages, key } = result.value;
    const paused = key === shownFor && shown.some(isOpen); // a newer entry would take the open row's place
    if (!paused) [shown, shownFor] = [reuse(shown, messages), key];
    const nothing = filter.key || filter.origin ? "No latest value matches the filter" : "No latest values";
    if (shown.length === 0 && place.atStart) return empty(nothing);
    const range = `${number(place.before + 1)}–${number(place.before + shown.length)}, by key.${paused ? " Paused while a row is open." : ""}`;
    return [
      shown.length ? messageList(page, shown, look) : empty("There are no further values"),
      place.pager(shown.length ? range : "", result, shown.length),
    ];
  }

  return () => {
    const filter = { key: page.query["latest-key"], origin: page.query["latest-origin"] };
    const fields = { name, ...filter, from: place.from, count: pageSize };
    const result = page.ask("latest", fields, { run: async () => ({ ...(await readPage("latest", fields)), key: JSON.stringify(fields) }) });
    return [
      filterForm(setFilter, filter.key || filter.origin, [filterBox("key", filter), filterBox("origin", filter)]),
      card("Latest values", mayChange() && button("Delete values", () => forget(page, name, filter, () => (shown = [])), "quiet danger"),
        loaded(result, () => list(result, filter))),
    ];
  };
}
