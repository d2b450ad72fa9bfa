// One group of a stream: its consumers with their totals, and its pending entries.
import { dialog, filled, warning } from "../dialog.js";
import { h } from "../dom.js";
import { millisecondsOf } from "../entries/locate.js";
import { count, duration, number, quoted } from "../format.js";
import { brokerList, cursor } from "../listing.js";
import { call, mayChange } from "../session.js";
import { badge, button, card, counter, empty, loaded, muted, name, table } from "../widgets.js";

const rows = 50;
const idleColumn = { title: "Idle", numeric: true, cell: (row) => duration(millisecondsOf(row.idle)) };

// Redis allows an empty name, which an address cannot hold.
const nameButton = (text, onclick) => (text === "" ? name(text) : button(name(text), onclick, "link"));

const showGroup = (page, group) => page.set({ group, consumer: null, "members-match": null, "members-skip": null });
export const groupLink = (page, group) => nameButton(group, () => showGroup(page, group));

const claim = (page, stream, group, consumer) => dialog(page, {
  title: `Claim entries in ${quoted(group)}`, action: "Claim",
  text: "The consumer takes over the pending entries of the others, the longest idle first. It gets them at once if it is connected, " +
    "and otherwise when it next reads its pending entries.",
  fields: [
    { name: "consumer", label: "Give them to", value: consumer, required: true, hint: "A name that is new to the group is added to it." },
    { name: "idle", label: "Only those idle for at least", placeholder: "any time, or such as 5m" },
    { name: "count", label: "At most", type: "number", min: 1, max: 1000, value: "100", required: true },
  ],
  async submit(values) {
    const { items } = await call("claim", { ...filled(values), name: stream, group });
    return items.length ? `Gave ${count(items.length, "entry", "entries")} to ${quoted(values.consumer)}.` : warning("No entry was claimed.");
  },
});

// readPending asks for one entry more than a page, whose id is where the next page starts.
async function readPending(fields) {
  const { items } = await call("pending", { ...fields, count: rows + 1 });
  return { items: items.slice(0, rows), next: items[rows]?.id };
}

export function groupView(page, stream, entryLink) {
  const place = cursor(page);
  let paged; // the group and the consumer whose entries place goes through

  const consumerCell = ({ consumer, reading }) =>
    [nameButton(consumer, () => page.set({ consumer })), " ", reading && badge("connected", "good")];

  const members = (group) => brokerList(page, {
    verb: "group-consumers", fields: { name: stream, group }, title: ["Consumers of ", name(group)],
    noun: "consumers", prefix: "members-", sort: "pending",
    columns: [
      { title: "Consumer", sort: "name", cell: consumerCell },
      counter("Pending", "pending"), { ...idleColumn, sort: "idle" },
      mayChange() && { title: "", cell: (row) => button("Claim for it", () => claim(page, stream, group, row.consumer), "quiet") },
    ],
  });

  const pendingTable = (items, info) => table([
    { title: "Offset", cell: ({ offset }) => (offset < info["first-offset"] ? [number(offset), " ", badge("dropped")] : entryLink(offset)) },
    { title: "Id", cell: (entry) => muted(entry.id) },
    { title: "Consumer", cell: (entry) => (entry.consumer ? name(entry.consumer) : muted("released")) },
    idleColumn, counter("Deliveries", "deliveries"),
  ], items);

  function pending(group, consumer, info) {
    const key = JSON.stringify([group, consumer]);
    if (key !== paged) place.reset();
    paged = key;
    const fields = { name: stream, group, consumer, from: place.from };
    const result = page.ask("pending", fields, { run: async () => ({ ...(await readPending(fields)), key }) });
    return card(["Pending in ", name(group), consumer && [" for ", name(consumer)]], [
      consumer && button("All consumers", () => page.set({ consumer: null }), "quiet"),
      mayChange() && button("Claim", () => claim(page, stream, group)),
    ], loaded(result.stale && result.value?.key !== key ? {} : result, ({ items }) => (items.length === 0 && place.atStart ? empty("Nothing is pending") : [
      items.length ? pendingTable(items, info) : empty("Nothing further is pending"),
      place.pager(items.length ? `${number(place.before + 1)}–${number(place.before + items.length)}, oldest first` : "",
        result, items.length),
    ])));
  }

  return (info) => {
    const { group, consumer } = page.query;
    return [h("div", button("← All groups", () => showGroup(page, null), "link")), members(group), pending(group, consumer, info)];
  };
}
