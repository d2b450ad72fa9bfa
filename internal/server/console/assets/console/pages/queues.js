// The lists of queues and of Redis's lists.
import { create } from "../actions/declare.js";
import { h } from "../dom.js";
import { bytes } from "../format.js";
import { brokerList } from "../listing.js";
import { mayChange } from "../session.js";
import { button, counter, heading, link, muted } from "../widgets.js";
import { traits } from "./destination.js";

export const nameColumn = (section) => ({ title: "Name", sort: "name", cell: (row) => link(section, row.name) });
export const sizeColumn = { title: "Size", numeric: true, sort: "bytes", cell: (row) => (row.bytes ? bytes(row.bytes) : muted("0 B")) };
export const traitsColumn = (title) => ({ title, cell: (row) => h("div.badges", traits(row)) });

export const queuesPage = (page) => () => [
  heading("Queues", { actions: mayChange() && button("New queue", () => create(page, "queue"), "primary") }),
  brokerList(page, {
    verb: "queues", nothing: "A queue gives each message to one consumer, and keeps it until that acknowledges it.",
    columns: [
      nameColumn("queues"), traitsColumn("Settings"), counter("Ready", "ready"), counter("Unacked", "unacked"), counter("Delayed", "delayed"),
      sizeColumn, counter("Consumers", "consumers"),
    ],
  }),
];

export const listsPage = (page) => () => [
  heading("Lists"),
  brokerList(page, { verb: "lists", nothing: "Redis clients make lists, with LPUSH or RPUSH.", columns: [nameColumn("lists"), counter("Items", "length")] }),
];
