import { publish, remove } from "../actions.js";
import { confirm } from "../dialog.js";
import { h } from "../dom.js";
import { bytes, count, number, quoted, time } from "../format.js";
import { call, mayChange } from "../session.js";
import { button, card, counter, empty, loaded, muted, name, pager, stats, step, table, tabs } from "../widgets.js";
import { activity, consumers, destination, settings } from "./destination.js";
import { entries } from "./entries.js";

const counters = ["length", "bytes", "first-offset", "last-offset", "last-id", "segments", "consumers", "groups", "delayed"];

function retention(info) {
  const limits = [
    info["max-age"] && `its newest entry is ${info["max-age"]} old`,
    info["max-bytes"] && `the bodies add up to more than ${bytes(info["max-bytes"])}`,
    info["max-length"] && `${number(info["max-length"])} entries would remain`,
  ].filter(Boolean);
  return limits.length ? `The oldest segment is dropped when ${limits.join(", or ")}.` : "The stream has no limit, so no segment is ever dropped.";
}

export function streamPage(page, stream) {
  const traffic = activity(page, stream);
  const browser = entries(page, stream);
  const at = (offset) => button(number(offset), () => browser.show(offset), "link");
  let segmentStarts = [0];

  const forget = (what, verb, field, text) => mayChange() && {
    title: "",
    cell: (row) => {
      const doomed = row.consumer ?? row.name;
      return button("Delete", () => confirm(page, `Delete the ${what} ${quoted(doomed)}?`, text, "Delete",
        () => call(verb, { name: stream, [field]: doomed }).then(() => `Deleted ${quoted(doomed)}.`)), "quiet danger");
    },
  };

  const pending = (group) => card(["Pending in ", name(group)], button("Hide", () => page.set({ group: null }), "quiet"),
    loaded(page.ask("pending", { name: stream, group, count: 100 }), ({ items }) => items.length === 0 ? empty("Nothing is pending") : [table([
      { title: "Offset", cell: (p) => at(p.offset) },
      { title: "Id", wide: true, cell: (p) => muted(p.id) },
      { title: "Consumer", cell: (p) => (p.consumer ? name(p.consumer) : muted("unnamed")) },
      { title: "Idle", numeric: true, cell: (p) => p.idle.replace(/^(\d{4,})ms$/, (_, ms) => `${number(Math.round(ms / 1000))}s`) },
      counter("Deliveries", "deliveries", { wide: true }),
    ], items), items.length === 100 && pager("The oldest 100")]));

  const readers = () => [
    card("Groups", null, loaded(page.ask("groups", { name: stream }), ({ items }) => items.length === 0 ? empty("No groups") : table([
      { title: "Group", cell: (g) => name(g.name) },
      { title: "Last delivered id", wide: true, cell: (g) => muted(g["last-id"]) },
      counter("Consumers", "consumers", { wide: true }),
      { title: "Pending", numeric: true, cell: (g) => (g.pending ? button(number(g.pending), () => page.set({ group: g.name }), "link") : muted("0")) },
      counter("Lag", "lag"),
      forget("group", "delete-group", "group", "Its place in the stream and its pending entries are forgotten."),
    ], items))),
    page.query.group !== undefined && pending(page.query.group),
    card("Named consumers", null, loaded(page.ask("offsets", { name: stream }), ({ items }) => items.length === 0 ? empty("No stored offsets") : table([
      { title: "Consumer", cell: (o) => name(o.consumer) },
      { title: "Resumes at", numeric: true, cell: (o) => at(o.offset) },
      counter("Lag", "lag"),
      forget("named consumer", "delete-offset", "consumer", "Its place in the stream is forgotten."),
    ], items))),
    mayChange() && consumers(page, stream, true),
  ];

  function segments(info) {
    const move = (starts) => () => {
      segmentStarts = starts;
      page.redraw();
    };
    return card("Segments", null, h("p.caption", retention(info)),
      loaded(page.ask("segments", { name: stream, from: segmentStarts.at(-1), count: 50 }), ({ items, next }) => [
        items.length === 0 ? empty("No segments") : table([
          { title: "Offsets", cell: (s) => [at(s["first-offset"]), "–" + number(s["last-offset"])] },
          counter("Entries", "length"),
          { title: "Size", numeric: true, cell: (s) => bytes(s.bytes) },
          { title: "From (UTC)", wide: true, cell: (s) => time(s["first-time"]) },
          { title: "To", wide: true, cell: (s) => time(s["last-time"]) },
          info["max-age"] && { title: "Expires", wide: true, cell: (s) => (s.expires ? time(s.expires) : muted("frozen")) },
        ], items),
        pager(count(info.segments, "segment"),
          step("Previous", segmentStarts.length > 1 && move(segmentStarts.slice(0, -1))), step("Next", next !== undefined && move([...segmentStarts, next]))),
      ]));
  }

  function content(info) {
    traffic.sample({ length: info.length });
    return [
      stats(["Entries", number(info.length)], info.delayed && ["Delayed", number(info.delayed)], ["Size", bytes(info.bytes)],
        ["First offset", info.length ? number(info["first-offset"]) : "–"], ["Last offset", info.length ? number(info["last-offset"]) : "–"],
        mayChange() && traffic.rate("In", "stored")),
      tabs(page,
        ["entries", "Entries", () => browser.view(info)],
        ["consumers", "Consumers", readers],
        ["segments", "Segments", () => segments(info), info.segments],
        mayChange() && ["activity", "Activity", () => traffic.view("Length", [["length", "Entries"]])],
        ["settings", "Settings", () => settings(page, info, counters)]),
    ];
  }

  const purge = ({ length }) => confirm(page, `Purge ${quoted(stream)}?`,
    `This drops every entry, ${number(length)} just now, also those that no one has read, and cannot be undone.`, "Purge",
    async () => {
      const dropped = await call("purge-stream", { name: stream });
      browser.reset();
      return `Dropped ${count(dropped.count, "entry", "entries")}.`;
    });
  const actions = (info) => [
    button("Publish", () => publish(page, { name: stream }, browser.showPublished), "primary"),
    button("Purge", () => purge(info), "danger"),
    button("Delete", () => remove(page, "stream", stream, count(info.length, "entry", "entries")), "danger"),
  ];
  return () => destination(page, "stream", stream, { actions, content, then: browser.watch });
}
