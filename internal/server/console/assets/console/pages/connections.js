import { confirm } from "../dialog.js";
import { h } from "../dom.js";
import { count, printable, quoted, time } from "../format.js";
import { brokerList } from "../listing.js";
import { call, session } from "../session.js";
import { badge, button, counter, figure, heading, muted, name } from "../widgets.js";

const protocolNames = { resp: "redis", ws: "websocket" };
const protocolOf = (connection) => protocolNames[connection.protocol] ?? connection.protocol;

function consequences(c) {
  const held = c.unacked - (c.pending ?? 0);
  return [
    `The ${protocolOf(c)} client at ${printable(c.address)}${c.user && `, logged in as ${quoted(c.user)},`} is disconnected. It may connect again.`,
    held > 0 && `It holds ${count(held, "unacknowledged message")}. Those from a queue return to that queue.`,
    c.pending > 0 && `${count(c.pending, "entry stays", "entries stay")} pending in Redis consumer groups, until a client acknowledges or claims them.`,
    c["exclusive-queues"] > 0 && `${count(c["exclusive-queues"], "exclusive queue is", "exclusive queues are")} deleted, with any messages.`,
  ].filter(Boolean).map((text) => h("p", text));
}

export function connectionsPage(page) {
  // Ids are used again after a restart or a change of leader, so the broker also checks when the connection began.
  const close = (c) => confirm(page, `Close connection ${c.id}?`, consequences(c), "Close it",
    () => call("close-connection", { id: c.id, since: c.since }).then(() => `Closed connection ${c.id}.`));
  return () => [heading("Connections", { below: "In all vhosts" }), brokerList(page, {
    verb: "connections",
    columns: [
      { title: "Client", cell: (c) => [name(c.name ?? c.address), h("div.muted.small", `#${c.id}`, c.name && ` · ${c.address}`)] },
      { title: "Protocol", cell: (c) => badge(protocolOf(c)) },
      { title: "User", cell: (c) => (c.user ? name(c.user) : muted("none")) },
      { title: "Vhost", cell: (c) => name(c.vhost) },
      { title: "Since (UTC)", sort: "name", cell: (c) => muted(time(c.since)) },
      counter("Consumers", "consumers"),
      counter("Unacked", "unacked", { cell: (c) => [figure(c.unacked), c.pending > 0 && muted(" in groups")] }),
      counter("Published", "published"), counter("Delivered", "delivered"),
      session.who.admin && { title: "", cell: (c) => button("Close", () => close(c), "quiet danger") },
    ],
  })];
}
