import { create } from "../actions/declare.js";
import { chart } from "../chart.js";
import { toast } from "../dialog.js";
import { h } from "../dom.js";
import { downloadFrom } from "../download.js";
import { bytes, count, duration, number, rate } from "../format.js";
import { href } from "../route.js";
import { mayChange, mayMonitor, session } from "../session.js";
import { badge, button, card, counter, empty, facts, failure, heading, link, loaded, muted, name, stats, table } from "../widgets.js";
import { forwardColumns } from "./forwarding.js";

const shellWord = (text) => (/^[\w./:%-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`);

function firstSteps(page) {
  const file = session.status ? `export CONEY_DB=${shellWord(session.status.file)}\n` : "";
  const vhost = session.vhost === "/" ? "" : `export CONEY_VHOST=${shellWord(session.vhost)}\n`;
  const [curl, inPath] = [session.who.open ? "curl" : `curl -u ${shellWord(session.who.user)}`, encodeURIComponent(session.vhost)];
  const api = (path) => shellWord(new URL("api/" + path, location.href).href);
  const way = (title, code) => h("div", h("h3", title), h("pre.body", { tabindex: 0 }, code));
  return card("Send a first message", button("New queue", () => create(page, "queue"), "primary"),
    h("p.caption", "Nothing is in this vhost yet. Make a queue and publish to it on this page, or in one of these ways. It shows up at once."),
    h("div.columns.padded",
      way("From a terminal", `${file}${vhost}coney queue create jobs\nconey publish jobs hello\nconey consume jobs`),
      way("Over HTTP", `${curl} -X PUT ${api(`queues/${inPath}/jobs`)}\n${curl} -d hello ${api(`publish/jobs${vhost && "?vhost=" + inPath}`)}`)));
}

function storage(status) {
  const used = status["file-bytes"] + status["wal-bytes"];
  const room = Math.min(status["max-bytes"] ?? Infinity, used + (status["disk-free"] ?? Infinity));
  const alarms = Object.keys(status.alarms);
  return card("Disk", alarms.length ? badge(count(alarms.length, "alarm"), "bad") : badge("no alarms", "good"), h("div.padded",
    h("p", h("b.large", bytes(used)), room < Infinity && muted(` of ${bytes(room)} ${room === status["max-bytes"] ? "allowed" : "available"}`)),
    room < Infinity && h("div.meter", { class: status.alarms.disk && "bad", style: { "--part": `${Math.min(100, (used * 100) / room)}%` } }),
    facts([
      ["File", bytes(status["file-bytes"])], ["Unused in it", bytes(status["unused-bytes"])], ["WAL", bytes(status["wal-bytes"])],
      status["disk-free"] !== undefined && ["Free on the disk", bytes(status["disk-free"])],
    ])));
}

const named = (section) => ({ title: "Name", cell: (row) => link(section, row.name) });

function largest(title, section, result, columns) {
  return card(title, result.value?.total > 0 && h("a.small", { href: href(section) }, `All ${number(result.value.total)}`),
    loaded(result, ({ items }) => (items.length ? table(columns, items) : empty(`No ${section}`))));
}

export function overviewPage(page) {
  const { totals } = session;
  let downloading = false;
  async function snapshot() {
    if (downloading) return;
    downloading = true;
    page.redraw();
    try {
      await downloadFrom("snapshot", {}, "coney-snapshot.db");
    } catch (error) {
      toast(`No snapshot was made: ${error.message}`, "bad");
    }
    downloading = false;
    page.redraw();
  }

  const wholeBroker = (status) => [
    h("h2.section", status.vhosts > 1 ? `All ${number(status.vhosts)} vhosts together` : "The whole broker"),
    figures(status),
    mayChange() && h("div.columns.narrow",
      chart(page, "Message rates", "per second", totals, [["published", "Published"], ["delivered", "Delivered"], ["acked", "Acknowledged"]]),
      chart(page, "Queue depth", "messages", totals, [["ready", "Ready"], ["unacked", "Unacknowledged"]]),
      storage(status)),
  ];

  function contents(status) {
    const vhostHeading = h("h2.section", "In the vhost ", name(session.vhost));
    if (session.vhostError) return [status && wholeBroker(status), vhostHeading, failure(session.vhostError)];
    const queues = page.ask("queues", { sort: "ready", count: 5 });
    const streams = page.ask("streams", { sort: "length", count: 5 });
    const lists = page.ask("lists", { count: 1 }, { every: 5000 });
    const rules = session.who.admin && page.ask("forwards", { sort: "lag", count: 5 }, { every: 5000 });
    const bare = mayChange() && (session.who.admin || !mayMonitor()) && [queues, streams, lists].every((result) => result.value?.total === 0);
    return [
      bare && firstSteps(page),
      h("div.stack", status && wholeBroker(status)),
      vhostHeading,
      h("div.columns",
        largest("Deepest queues", "queues", queues, [named("queues"), counter("Ready", "ready")]),
        largest("Longest streams", "streams", streams, [named("streams"), counter("Entries", "length")])),
      rules?.value?.total > 0 && largest("Forwarding rules with the most lag", "forwarding", rules, forwardColumns),
    ];
  }

  const figures = (status) => stats(
    mayChange() && ["Published", [rate(totals.latest("published")), muted(" /s")], `${number(status.published)} since the start`],
    ["Ready", number(status.ready), `in ${count(status.queues, "queue")}`],
    ["Stream entries", number(status.entries), `in ${count(status.streams, "stream")}`],
    ["Greatest lag", number(status.lag), "of a stream’s readers"],
    mayChange() ? ["Connections", number(status.connections), `with ${count(status.consumers, "consumer")}`] :
      ["File", bytes(status["file-bytes"]), `with ${count(status.vhosts, "vhost")}`]);

  return () => {
    const status = mayMonitor() ? session.status : null;
    return [
      heading("Overview", {
        below: status ? [name(status.file), mayChange() && ` · up ${duration(Date.parse(status.time) - Date.parse(status.started))}`] :
          "The whole broker’s rates and disk are shown to administrators, and to users with the tag monitoring.",
        actions: session.who.admin && mayChange() && button(downloading ? "Making a snapshot…" : "Download a snapshot", snapshot, null, { "aria-disabled": downloading }),
      }),
      contents(status),
    ];
  };
}
