// MQTT's retained messages.
import { showMessage } from "../actions/show.js";
import { confirm, dialog, openAfter, warning } from "../dialog.js";
import { h } from "../dom.js";
import { bytes, count, printable, quoted, time } from "../format.js";
import { cursor } from "../listing.js";
import { call, mayChange } from "../session.js";
import { badge, button, card, empty, loaded, moment, muted, name, note, rowButton, search, table } from "../widgets.js";

const rows = 50;
const unannounced = "Subscribers are not told, and it cannot be undone.";

async function deleteRetained(filter) {
  const deleted = (await call("delete-retained", { filter })).count;
  return deleted ? `Deleted ${count(deleted, "retained message")}.` : warning("Nothing was deleted, since no such message is retained any more.");
}

// A topic has neither + nor #, so as a filter it matches only itself.
const deleteOne = (page, { topic }) => confirm(page, `Delete the retained message of ${quoted(topic)}?`, unannounced, "Delete", () => deleteRetained(topic));

const deleteMatching = (page, filter) => openAfter(page, call("delete-retained", { filter, "dry-run": true }), (found) => {
  const leftOut = /^[#+]/.test(filter) ? " As in MQTT, this filter leaves out the topics that start with $." : "";
  if (found.count === 0) return dialog(page, { title: "Nothing to delete", text: `No topic that you may write to matches ${quoted(filter)}.${leftOut}` });
  confirm(page, `Delete ${count(found.count, "retained message")}?`,
    `That many match ${quoted(filter)} just now, on the topics that you may write to.${leftOut} ${unannounced}`, "Delete", () => deleteRetained(filter));
});

const preview = ({ body }) => (body === undefined ? badge("binary") : h("bdi.payload", printable(body.slice(0, 80).replace(/\s+/g, " ").trim() || " ")));

const columns = (page) => [
  { title: "Topic", cell: (m) => name(m.topic) },
  { title: "Body", cell: preview },
  { title: "QoS", numeric: true, cell: (m) => m.qos },
  { title: "Size", numeric: true, cell: (m) => bytes(m.bytes) },
  { title: "Stored (UTC)", cell: (m) => [muted(time(m.time)), m.expires && note("expires ", moment(m.expires))] },
  {
    title: "",
    cell: (m) => [
      rowButton("View", m.topic, () => showMessage(page, printable(m.topic), m)),
      mayChange() && rowButton("Delete", m.topic, () => deleteOne(page, m), "danger"),
    ],
  },
];

const nothing = (filter) => filter ? empty(`No retained message matches ${quoted(filter)}`, "A filter is a whole topic, or has wildcards, as in shop/+/status or shop/#.") :
  empty("No retained messages", "The broker keeps the last message of a topic if an MQTT client publishes it with the retain flag.");

export function retainedMessages(page) {
  const place = cursor(page);
  let placeIsFor;
  return () => {
    const { filter = "" } = page.query;
    if (filter !== placeIsFor) place.reset();
    placeIsFor = filter;
    const result = page.ask("retained", { filter, from: place.from, count: rows }, { every: 0 });
    const hasAny = !result.error && result.value?.items.length > 0;
    const tools = [
      search("Topic filter, such as shop/#", filter, (filter) => page.set({ filter })),
      button("Refresh", () => page.refresh(), "quiet"),
      mayChange() && hasAny && button(filter ? "Delete all that match" : "Delete all", () => deleteMatching(page, filter || "#"), "danger"),
    ];
    return card(null, tools, loaded(result, ({ items }) => items.length === 0 && place.atStart ? nothing(filter) : [
      items.length ? table(columns(page), items) : empty("Nothing is on this page"),
      place.pager(`${count(items.length, "message")} shown`, result, items.length),
    ]));
  };
}
