import { create } from "../actions.js";
import { brokerList } from "../listing.js";
import { mayChange } from "../session.js";
import { button, counter, heading } from "../widgets.js";
import { nameColumn, sizeColumn, traitsColumn } from "./queues.js";

export const streamsPage = (page) => () => [
  heading("Streams", { actions: mayChange() && button("New stream", () => create(page, "stream"), "primary") }),
  brokerList(page, {
    verb: "streams", nothing: "A stream is a log that any number of readers can go through, each from where it likes.",
    columns: [
      nameColumn("streams"), traitsColumn("Retention"), counter("Entries", "length"), counter("Delayed", "delayed"), sizeColumn,
      counter("Groups", "groups"), counter("Consumers", "consumers"),
    ],
  }),
];
