// The vhosts, and the definitions of the whole broker.
import { dialog, filled, openAfter } from "../dialog.js";
import { h } from "../dom.js";
import { counted, printable, quoted } from "../format.js";
import { localList } from "../listing.js";
import { nameChecks } from "../lookup.js";
import { optionChanges, optionFields } from "../options.js";
import { go, href } from "../route.js";
import { call, mayAdminister, session } from "../session.js";
import { badge, button, heading, loaded, name, rowButton } from "../widgets.js";
import { definitionsCard } from "./definitions.js";

const vhosts = nameChecks("vhost", "vhosts", { searchable: false });

const options = [
  { name: "description", label: "Description", type: "textarea", rows: 2 },
  { name: "tag", label: "Tags", type: "textarea", rows: 2, placeholder: "one to a line" },
  {
    name: "default-queue-type", label: "Default type of queue", choices: ["classic", "quorum", "stream"],
    hint: "For a durable queue that is declared without a type. Existing queues keep theirs.",
  },
];

const tagsOf = (text) => text.split("\n").map((tag) => tag.trim()).filter(Boolean);

const createVhost = (page) => dialog(page, {
  title: "New vhost", action: "Create",
  fields: [{ name: "name", label: "Name", required: true }, ...options],
  async submit(values) {
    await vhosts.refuseExisting(values.name);
    await call("create-vhost", { ...filled(values), tag: tagsOf(values.tag) });
    return `Created the vhost ${quoted(values.name)}. Users other than administrators need a permission to enter it.`;
  },
});

function editVhost(page, vhost) {
  const shown = { "default-queue-type": "classic", ...vhost, tag: vhost.tag?.join("\n") };
  dialog(page, {
    title: `Edit the vhost ${quoted(vhost.name)}`, action: "Save", fields: optionFields(options, shown),
    async submit(values) {
      const { reset = [], ...changes } = optionChanges(values, shown) ?? {};
      for (const option of reset) changes[option] = "";
      if (Object.keys(changes).length === 0) return "Nothing was changed.";
      if ("tag" in changes) changes.tag = ["", ...tagsOf(changes.tag)]; // the empty tag lets the list be empty
      await call("update-vhost", { ...changes, name: vhost.name });
      return `Saved the vhost ${quoted(vhost.name)}.`;
    },
  });
}

const contents = (v) => counted(
  [v.queues, "queue"], [v.streams, "stream"], [v.lists, "list"], [v.messages, "message"], [v.exchanges, "exchange"],
  [v.policies, "policy", "policies"], [v.forwards, "forwarding rule"], [v.schedules, "schedule"],
  [v["mqtt-sessions"], "MQTT session"], [v["mqtt-retained"], "retained message"]);

const deleteVhost = (page, { name }) => openAfter(page, call("show-vhost", { name }), (vhost) => dialog(page, {
  title: `Delete the vhost ${quoted(name)}?`, action: "Delete", danger: true,
  text: `${contents(vhost) ? `It holds ${contents(vhost)}, which are deleted with it.` : "It is empty."} ` +
    "Its clients are disconnected, and the users’ permissions in it are removed. This cannot be undone.",
  fields: [{ name: "confirmation", label: `Type ${printable(name)} to confirm`, required: true }],
  async submit({ confirmation }) {
    if (confirmation !== printable(name)) throw new Error("that is not the vhost’s name");
    await call("delete-vhost", { name });
    if (name === session.vhost) go("vhosts", undefined, { vhost: "/" });
    return `Deleted the vhost ${quoted(name)}.`;
  },
}));

const columns = (page) => [
  { title: "Name", cell: (v) => h("a", { href: href("queues", undefined, { vhost: v.name }) }, name(v.name)) },
  { title: "Description", cell: (v) => v.description && h("bdi.description", v.description) },
  { title: "Tags", cell: (v) => v.tag && h("div.badges.settings", v.tag.map((tag) => badge(printable(tag)))) },
  { title: "Default type of queue", cell: (v) => v["default-queue-type"] ?? "classic" },
  mayAdminister() && {
    title: "",
    cell: (v) => [rowButton("Edit", v.name, () => editVhost(page, v)), v.name !== "/" && rowButton("Delete", v.name, () => deleteVhost(page, v), "danger")],
  },
];

export const vhostsPage = (page) => () => [
  heading("Vhosts", { actions: mayAdminister() && button("New vhost", () => createVhost(page), "primary") }),
  loaded(page.ask("vhosts", {}, { every: 5000 }), ({ items }) => localList(page, items, {
    noun: "vhosts", columns: columns(page), text: (v) => [v.name, v.description, v.tag].join("\n"),
  })),
  mayAdminister() && definitionsCard(page),
];
