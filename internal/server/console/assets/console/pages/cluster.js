import { confirm, dialog } from "../dialog.js";
import { h } from "../dom.js";
import { quoted } from "../format.js";
import { call, isCurrent, mayMonitor, session } from "../session.js";
import { badge, button, card, empty, figure, heading, muted, name, stats, table } from "../widgets.js";

const nodeColumns = [{ title: "Node", cell: (n) => name(n.name) }, { title: "Address", cell: (n) => muted(n.address) }];

// While the broker does not answer, the last roles that it gave are the ones least likely to be true.
const unknown = (items) => [
  stats(["Leader", "unknown"], ["Voters reachable", "unknown"]),
  card("Nodes", null, table([...nodeColumns, { title: "Role", cell: () => badge("unknown", "warn") }], items)),
];

export function clusterPage(page) {
  const add = () => dialog(page, {
    title: "Add a node", action: "Add", text: "The node may join once it is started. It gets a vote when it has caught up.",
    fields: [{ name: "name", label: "Name", required: true }, { name: "address", label: "Cluster address", placeholder: "host:port", required: true }],
    submit: (values) => call("add-node", values).then(() => `Added ${quoted(values.name)}.`),
  });
  const transfer = (node) => confirm(page, `Make ${quoted(node)} the leader?`, "Every client’s connection ends, and this console’s too.", "Make it the leader",
    () => call("transfer-leader", { name: node }).then(() => `Handing over to ${quoted(node)}.`));
  const remove = (node) => confirm(page, `Remove ${quoted(node)} from the cluster?`, "It is out for good, and its file cannot rejoin.", "Remove",
    () => call("remove-node", { name: node }).then(() => `Removed ${quoted(node)}.`));

  function nodes(items) {
    if (!mayMonitor()) return card(null, null, empty("The cluster is shown to administrators, and to users with the tag monitoring"));
    if (items.length === 0) return card(null, null, empty("This broker is not in a cluster"));
    if (!isCurrent()) return unknown(items);
    const voters = items.filter((n) => n.role === "leader" || n.role === "follower");
    const reachable = voters.filter((n) => n.reachable).length;
    return [
      stats(["Leader", name(items.find((n) => n.role === "leader")?.name ?? "none")], ["Voters reachable", `${reachable} of ${voters.length}`],
        ["More that may fail", Math.max(0, reachable - Math.floor(voters.length / 2) - 1)]),
      card("Nodes", null, table([
        ...nodeColumns,
        { title: "Role", cell: (n) => [badge(n.role, n.role === "leader" && "good"), " ", !n.reachable && badge("unreachable", "bad"),
          n.trouble && h("div.muted.small", n.trouble)] },
        { title: "Lag", numeric: true, cell: (n) => (n.lag === undefined ? muted("–") : figure(n.lag)) },
        session.who.admin && { title: "", cell: (n) => n.role !== "leader" && [
          n.role === "follower" && n.reachable && button("Make leader", () => transfer(n.name), "quiet"), button("Remove", () => remove(n.name), "quiet danger")] },
      ], items)),
    ];
  }

  return () => [heading("Cluster", { actions: session.who.admin && isCurrent() && button("Add a node", add, "primary") }), nodes(session.nodes)];
}
