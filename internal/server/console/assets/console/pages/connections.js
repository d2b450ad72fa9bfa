import { confirm } from "../dialog.js";
import { h } from "../dom.js";
import { time } from "../format.js";
import { brokerList } from "../listing.js";
import { call, session } from "../session.js";
import { badge, button, counter, heading, muted, name } from "../widgets.js";

export function connectionsPage(page) {
  const close = ({ id, address }) => confirm(page, `Close connection ${id}?`,
    `The client at ${address} is disconnected, and the messages that it has not acknowledged return.`, "Close it",
    () => call("close-connection", { id }).then(() => `Closed connection ${id}.`));
  return () => [heading("Connections"), brokerList(page, {
    verb: "connections",
    columns: [
      { title: "Client", cell: (c) => [name(c.name ?? c.address), h("div.muted.small", `#${c.id}`, c.name && ` · ${c.address}`)] },
      { title: "Protocol", cell: (c) => badge(c.protocol) },
      { title: "User", cell: (c) => (c.user ? name(c.user) : muted("none")) },
      { title: "Vhost", cell: (c) => name(c.vhost) },
      { title: "Since (UTC)", sort: "name", cell: (c) => muted(time(c.since)) },
      ...[["Consumers", "consumers"], ["Unacked", "unacked"], ["Published", "published"], ["Delivered", "delivered"]].map((c) => counter(...c)),
      session.who.admin && { title: "", cell: (c) => button("Close", () => close(c), "quiet danger") },
    ],
  })];
}
