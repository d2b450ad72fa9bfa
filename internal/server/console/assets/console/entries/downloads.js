// Downloads of the entries in a scope.
import { toast } from "../dialog.js";
import { downloadFrom } from "../download.js";
import { session } from "../session.js";
import { button } from "../widgets.js";
import { iso, timesOf } from "./scope.js";

// The routes' since and until go by original time. byArrival gives the options for a span of arrival times.
const formats = [
  {
    title: "Download CSV", route: "export", option: "csv", extension: "csv",
    byArrival: (span) => ({ ...timesOf(span), arrival: true }),
  },
  {
    title: "Download snapshot", route: "snapshot", option: "zstd", extension: "db.zst", forAdmins: true,
    byArrival: (span) => ({ where: `time_ms >= ${span.since} AND time_ms < ${span.until}` }),
  },
];

function optionsOf(format, { name, filter, span, original }) {
  const times = span && (original ? timesOf(span) : format.byArrival(span));
  return { vhost: session.vhost, stream: name, ...filter, ...times, [format.option]: true };
}

const filename = ({ name, span }) => (name.replace(/[^\p{L}\p{N}_-]+/gu, "_").slice(0, 80) || "stream") + (span ? "-" + iso(span.since).replace(/[-:]|\.\d+/g, "") : "");

export function downloads(page, scope) {
  const busy = new Set();
  async function start(format) {
    if (busy.has(format)) return;
    busy.add(format);
    page.redraw();
    try {
      await downloadFrom(format.route, optionsOf(format, scope), `${filename(scope)}.${format.extension}`);
    } catch (error) {
      toast(`Nothing was downloaded: ${error.message}`, "bad");
    }
    busy.delete(format);
    page.redraw();
  }
  return () => formats.filter((format) => session.who.admin || !format.forAdmins).map((format) =>
    button(busy.has(format) ? "Downloading…" : format.title, () => start(format), "quiet", { "aria-disabled": busy.has(format) }));
}
