// MQTT's sessions, and the tab of its retained messages.
import { confirm, openAfter } from "../dialog.js";
import { h } from "../dom.js";
import { count, number, quoted, time } from "../format.js";
import { brokerList, localList } from "../listing.js";
import { current, go, href } from "../route.js";
import { call, mayAdminister, mayChange, mayMonitor } from "../session.js";
import { badge, button, card, counter, empty, facts, heading, link, loaded, moment, muted, name, note, rowButton, stats, tabs } from "../widgets.js";
import { retainedMessages } from "./retained.js";

const deleteSession = (page, id) => openAfter(page, call("show-session", { "client-id": id }), (s) => confirm(page, `Delete the session ${quoted(id)}?`,
  `This drops its ${count(s.subscriptions, "subscription")} and its backlog, ${count(s.ready + s.unacked, "message")} just now. ` +
    `${s.connected ? "Its client is disconnected. " : ""}${s.will ? "Its will is published. " : ""}It cannot be undone.`,
  "Delete", async () => {
    const dropped = await call("delete-session", { "client-id": id });
    if (current().name === id) go("mqtt");
    return `Deleted the session ${quoted(id)} with ${count(dropped.count, "message")}.`;
  }));

// In a file that is only viewed no client is connected, whatever was true when the file was written.
const state = (s) => mayChange() && (s.connected ? badge("connected", "good") : badge("not connected"));
const user = (s) => (s.user ? name(s.user) : muted("none"));

function expiry(s) {
  if (s.expires) return moment(s.expires);
  return s.expiry === "never" ? "never" : parseFloat(s.expiry) === 0 ? "with its connection" : `${s.expiry} after its client leaves`;
}

const sessions = (page) => brokerList(page, {
  verb: "sessions",
  columns: [
    { title: "Client id", sort: "name", cell: (s) => link("mqtt", s["client-id"]) },
    { title: "User", cell: user },
    mayChange() && { title: "State", cell: (s) => [state(s), !s.connected && note("last seen ", moment(s.seen))] },
    counter("Ready", "ready"), counter("Unacked", "unacked"), counter("Subscriptions", "subscriptions"),
    { title: "Expires", cell: expiry },
    mayAdminister() && { title: "", cell: (s) => rowButton("Delete", s["client-id"], () => deleteSession(page, s["client-id"]), "danger") },
  ],
  nothing: ["A session keeps an MQTT client’s subscriptions and backlog.", ["The broker listens for MQTT only with ", h("code", "coney serve --mqtt on"), "."]],
});

export function mqttPage(page) {
  const retained = retainedMessages(page);
  return () => [
    heading("MQTT", { below: !mayMonitor() && "Sessions are shown to administrators, and to users with the tag monitoring." }),
    tabs(page, mayMonitor() && ["sessions", "Sessions", () => sessions(page)], ["retained", "Retained messages", retained]),
  ];
}

const subscriptionColumns = [
  { title: "Filter", cell: (sub) => name(sub.filter) },
  { title: "QoS", numeric: true, cell: (sub) => sub.qos },
  {
    title: "Options",
    cell: (sub) => h("div.badges", sub["no-local"] && badge("no local"), sub["retain-as-published"] && badge("retain as published"),
      sub["subscription-id"] && badge(`id ${sub["subscription-id"]}`)),
  },
];

const sessionDetails = (page, s) => [
  stats(["Ready", number(s.ready)], ["Unacknowledged", number(s.unacked)], ["Subscriptions", number(s.subscriptions)]),
  card(null, null, h("div.padded", facts([
    ["User", user(s)],
    ["Backlog", s.queue ? link("queues", s.queue) : muted("no queue")],
    ["Last seen", s.connected ? "now" : `${time(s.seen)} UTC`],
    ["Expires", expiry(s)],
    ["Will", s.will ? "set" : muted("none")],
  ]))),
  loaded(page.ask("subscriptions", { "client-id": s["client-id"] }, { every: 5000 }), ({ items }) =>
    localList(page, items, { title: "Subscriptions", noun: "subscriptions", columns: subscriptionColumns, text: (sub) => sub.filter })),
];

export const sessionPage = (page, id) => () => {
  const result = page.ask("show-session", { "client-id": id });
  const found = !result.error && result.value;
  return [
    heading(name(id), {
      above: h("a", { href: href("mqtt") }, "MQTT sessions"), below: found && state(found),
      actions: found && mayAdminister() && button("Delete", () => deleteSession(page, id), "danger"),
    }),
    result.error?.code === "not-found" ? card(null, null, empty(`There is no session ${quoted(id)}`, "It may have ended, or be in another vhost.")) :
      loaded(result, (s) => sessionDetails(page, s)),
  ];
};
