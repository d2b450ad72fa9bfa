// The long lists. The broker searches, sorts and pages them, so their length does not matter here.
import { create } from "../actions.js";
import { confirm } from "../dialog.js";
import { h } from "../dom.js";
import { bytes, number, quoted, time } from "../format.js";
import { call, mayChange, session } from "../session.js";
import { badge, button, card, counter, empty, heading, link, loaded, muted, name, pager, search, step, table } from "../widgets.js";
import { traits } from "./destination.js";

const rows = 50;

function listing(page, { verb, title, columns, nothing, kind }) {
  const actions = () => kind && mayChange() && button(`New ${kind}`, () => create(page, kind), "primary");
  return () => {
    const { match = "", sort = "name" } = page.query;
    const skip = Math.max(0, parseInt(page.query.skip) || 0);
    const result = page.ask(verb, { match, sort, skip, count: rows });
    return [heading(title, { actions: actions() }), card(null, search(`Search ${verb}`, match, (match) => page.set({ match, skip: null })),
      loaded(result, ({ items, total }) => total === 0 ? (match ? empty(`No ${verb} match ${quoted(match)}`) : empty(`No ${verb}`, nothing)) : [
        table(columns, items, { by: sort, choose: (sort) => page.set({ sort, skip: null }) }),
        pager(items.length ? `${number(skip + 1)}–${number(skip + items.length)} of ${number(total)}` : `There are only ${number(total)}`,
          step("Previous", skip > 0 && (() => page.set({ skip: Math.max(0, Math.min(skip, total) - rows) }))),
          step("Next", skip + rows < total && (() => page.set({ skip: skip + rows })))),
      ]))];
  };
}

const named = (section) => ({ title: "Name", sort: "name", cell: (row) => link(section, row.name) });
const size = { title: "Size", numeric: true, sort: "bytes", wide: true, cell: (row) => (row.bytes ? bytes(row.bytes) : muted("0 B")) };
const delayed = counter("Delayed", "delayed", { wide: true });
const settings = (title) => ({ title, wide: true, cell: (row) => h("div.badges", traits(row)) });

export const queuesPage = (page) => listing(page, {
  verb: "queues", title: "Queues", kind: "queue", nothing: "A queue gives each message to one consumer, and keeps it until that acknowledges it.",
  columns: [named("queues"), settings("Settings"), counter("Ready", "ready"), counter("Unacked", "unacked"), delayed, size, counter("Consumers", "consumers", { wide: true })],
});

export const streamsPage = (page) => listing(page, {
  verb: "streams", title: "Streams", kind: "stream", nothing: "A stream is a log that any number of readers can go through, each from where it likes.",
  columns: [named("streams"), settings("Retention"), counter("Entries", "length"), delayed, size, counter("Groups", "groups", { wide: true }), counter("Consumers", "consumers")],
});

export const listsPage = (page) => listing(page, {
  verb: "lists", title: "Lists", nothing: "Redis clients make lists, with LPUSH or RPUSH.", columns: [named("lists"), counter("Items", "length")],
});

export function connectionsPage(page) {
  const close = ({ id, address }) => confirm(page, `Close connection ${id}?`,
    `The client at ${address} is disconnected, and the messages that it has not acknowledged return.`, "Close it",
    () => call("close-connection", { id }).then(() => `Closed connection ${id}.`));
  return listing(page, {
    verb: "connections", title: "Connections",
    columns: [
      { title: "Client", cell: (c) => [name(c.name ?? c.address), h("div.muted.small", `#${c.id}`, c.name && ` · ${c.address}`)] },
      { title: "Protocol", cell: (c) => badge(c.protocol) },
      { title: "User", wide: true, cell: (c) => (c.user ? name(c.user) : muted("none")) },
      { title: "Vhost", wide: true, cell: (c) => name(c.vhost) },
      { title: "Since (UTC)", sort: "name", wide: true, cell: (c) => muted(time(c.since)) },
      ...[["Consumers", "consumers"], ["Unacked", "unacked"], ["Published", "published"], ["Delivered", "delivered"]].map((c) => counter(...c, { wide: true })),
      session.who.admin && { title: "", cell: (c) => button("Close", () => close(c), "quiet danger") },
    ],
  });
}
