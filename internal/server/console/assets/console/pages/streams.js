// The lists of streams and of super streams.
import { h } from "../dom.js";
import { brokerList } from "../listing.js";
import { mayChange } from "../session.js";
import { createStream, createSuperStream } from "../streams/declare.js";
import { button, counter, heading, link, tabs } from "../widgets.js";
import { nameColumn, sizeColumn, traitsColumn } from "./queues.js";

const streamName = {
  ...nameColumn("streams"),
  cell: ({ name, "super-stream": superStream }) =>
    [link("streams", name), superStream && h("div.muted.small", "partition of ", link("super-streams", superStream))],
};

const streams = (page) => brokerList(page, {
  verb: "streams", nothing: "A stream is a log that any number of readers can go through, each from where it likes.",
  columns: [
    streamName, traitsColumn("Retention"), counter("Entries", "length"), counter("Delayed", "delayed"), sizeColumn,
    counter("Groups", "groups"), counter("Consumers", "consumers"),
  ],
});

const superStreams = (page) => brokerList(page, {
  verb: "super-streams", noun: "super streams", prefix: "super-",
  nothing: "A super stream spreads messages over several streams, and keeps the order of each key.",
  columns: [
    nameColumn("super-streams"), { title: "Spread by", cell: (row) => (row.hashed ? "hash of the key" : "binding key") },
    counter("Partitions", "partitions"), counter("Entries", "length"), sizeColumn, counter("Consumers", "consumers"),
  ],
});

export const streamsPage = (page) => () => [
  heading("Streams", {
    actions: mayChange() && [button("New stream", () => createStream(page), "primary"), button("New super stream", () => createSuperStream(page))],
  }),
  tabs(page, ["streams", "Streams", () => streams(page)], ["super", "Super streams", () => superStreams(page)]),
];
