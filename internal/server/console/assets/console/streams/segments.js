// The tab of a stream's segments, and when retention drops them.
import { h } from "../dom.js";
import { bytes, count, number, time } from "../format.js";
import { cursor } from "../listing.js";
import { card, counter, empty, loaded, muted, table } from "../widgets.js";

function retention(info) {
  const limits = [
    info["max-age"] && `its newest entry is ${info["max-age"]} old`,
    info["max-bytes"] && `the bodies add up to more than ${bytes(info["max-bytes"])}`,
    info["max-length"] && `${number(info["max-length"])} entries would remain`,
  ].filter(Boolean);
  return limits.length ? `The oldest segment is dropped when ${limits.join(", or ")}.` : "The stream has no limit, so no segment is ever dropped.";
}

export function segments(page, name, entryLink) {
  const place = cursor(page);
  return (info) => {
    const result = page.ask("segments", { name, from: place.from, count: 50 }, { every: 1000 });
    return card("Segments", null, h("p.caption", retention(info)), loaded(result, ({ items }) => [
      items.length === 0 ? empty("No segments") : table([
        { title: "Offsets", cell: (s) => [entryLink(s["first-offset"]), "–" + number(s["last-offset"])] },
        counter("Entries", "length"),
        { title: "Size", numeric: true, cell: (s) => bytes(s.bytes) },
        { title: "From (UTC)", cell: (s) => time(s["first-time"]) },
        { title: "To", cell: (s) => time(s["last-time"]) },
        info["max-age"] && { title: "Expires", cell: (s) => (s.expires ? time(s.expires) : muted("frozen")) },
      ], items),
      place.pager(count(info.segments, "segment"), result, items.length),
    ]));
  };
}
