// The devices that send to the vhost's streams and queues. A device has a row for each of them.
import { confirm, dialog, openAfter } from "../dialog.js";
import { h } from "../dom.js";
import { brokerTime, count, duration, number, quoted, time } from "../format.js";
import { brokerList } from "../listing.js";
import { href } from "../route.js";
import { call, mayChange } from "../session.js";
import { badge, figure, heading, link, moment, muted, name, note, rowButton, stats, table } from "../widgets.js";

const mostGaps = 1000; // GAPS lists no more

const states = {
  connected: (d) => [badge("connected", "good"), note("heard ", moment(d["last-heard"]))],
  silent: (d) => [
    badge(`silent for ${duration(Math.max(1000, brokerTime() - new Date(d["last-heard"])))}`, "bad"),
    note(`since ${time(d["last-heard"])} UTC`),
  ],
  "never-connected": () => [badge("never connected"), note("merged, imported, pulled or passed on")],
  unknown: (d) => [badge("device"), note(`last heard ${time(d["last-heard"])} UTC`)],
};

const showGaps = (page, d) => openAfter(page, call("gaps", { name: d.source, origin: d.origin }), ({ items }) => dialog(page, {
  title: `Gaps of ${quoted(d.origin)} in ${quoted(d.source)}`,
  text: items.length === 0 ? "Nothing is missing any more." : [
    h("p", "These offsets of the device have not arrived, although a later one has.",
      items.length === mostGaps && ` Only the first ${number(mostGaps)} gaps are listed.`),
    h("div.gaps", { tabindex: 0, role: "group", "aria-label": "Gaps" }, table([
      { title: "From offset", numeric: true, cell: (gap) => number(gap.first) },
      { title: "To offset", numeric: true, cell: (gap) => number(gap.last) },
      { title: "Missing", numeric: true, cell: (gap) => number(BigInt(gap.last) - BigInt(gap.first) + 1n) },
    ], items)),
  ],
}));

const retire = (page, d) => confirm(page, `Retire ${quoted(d.origin)} from ${quoted(d.source)}?`,
  `It leaves this ${d.kind}’s list until it connects or sends again. Its messages stay, and its repeats are still dropped.`, "Retire",
  async () => {
    await call("delete-origin", { name: d.source, origin: d.origin });
    return `Retired ${quoted(d.origin)} from ${quoted(d.source)}.`;
  });

function links(d) {
  const to = (text, query) => h("a", { href: href("streams", d.source, query), "aria-label": `${text} of ${d.origin}` }, text);
  return d.kind === "stream" && d.origin !== "" &&
    h("div.small.links", to("Entries", { origin: d.origin }), d.latest && [" · ", to("Latest values", { tab: "latest", "latest-origin": d.origin })]);
}

const lag = (d) => (d.lag === undefined ? muted("unknown") : d.lag > 0 ? badge(number(d.lag), "warn") : figure(0));

const columns = (page) => [
  { title: "Device", cell: (d) => [name(d.origin), links(d)] },
  { title: "Sends to", sort: "name", cell: (d) => link(d.kind + "s", d.source) },
  { title: "State", sort: "attention", cell: (d) => states[d.state](d) },
  { title: "Lag", numeric: true, sort: "lag", cell: (d) => (d.state === "never-connected" ? muted("–") : lag(d)) },
  { title: "Last offset", numeric: true, cell: (d) => (d["last-offset"] === undefined ? muted("–") : number(d["last-offset"])) },
  { title: "Missing", numeric: true, sort: "missing", cell: (d) => [figure(d.missing), d.gaps > 0 && note(`in ${count(d.gaps, "gap")}`)] },
  {
    title: "",
    cell: (d) => [
      d.gaps > 0 && rowButton("Gaps", `of ${d.origin}`, () => showGaps(page, d)),
      mayChange() && !d.connected && rowButton("Retire", d.origin, () => retire(page, d), "danger"),
    ],
  },
];

const summary = (totals) => totals.origins > 0 && h("div.summary", stats(
  ["Devices", number(totals.devices), totals.origins > totals.devices && `and ${number(totals.origins - totals.devices)} never connected`],
  mayChange() && ["Connected", number(totals.connected)],
  mayChange() && ["Silent", number(totals.silent)],
  ["Lagging", number(totals.lagging), "when last heard"],
  ["With gaps", number(totals["with-gaps"])]));

export const devicesPage = (page) => () => {
  const { source } = page.query;
  return [
    heading(source ? ["Devices of ", name(source)] : "Devices", {
      above: source && h("a", { href: href("devices") }, "All devices"),
      below: mayChange() ? "Silent devices come first, then those that lag or have gaps." :
        "No device can connect to a file that is only viewed. This is what the file last recorded.",
    }),
    brokerList(page, {
      verb: "devices", fields: { source }, sort: "attention", columns: columns(page), above: summary,
      nothing: "A device is listed once it forwards to a stream or a queue here, or publishes as a user who is tied to an origin.",
    }),
  ];
};
