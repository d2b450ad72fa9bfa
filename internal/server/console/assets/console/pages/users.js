import { confirm, dialog, filled } from "../dialog.js";
import { h } from "../dom.js";
import { count, printable, quoted, time } from "../format.js";
import { call, callIn, session } from "../session.js";
import { badge, button, card, empty, heading, loaded, muted, name, table } from "../widgets.js";

const password = { name: "password", label: "Password", type: "password", autocomplete: "new-password" };
const roleFields = (user) => [
  { name: "admin", label: "Administrator, who may do everything", type: "checkbox", checked: user.admin },
  { name: "monitoring", label: "May watch the whole broker", type: "checkbox", checked: user.tag?.includes("monitoring") },
];
const role = ({ admin, monitoring }, user) => {
  const tag = [...(user.tag ?? []).filter((t) => t !== "monitoring" && t !== "administrator"), ...(monitoring ? ["monitoring"] : [])];
  return { admin, tag: tag.length ? tag : undefined };
};

export function usersPage(page) {
  const add = () => dialog(page, {
    title: "New user", action: "Create",
    text: session.who.open && "Once there is a user, every client must log in, and so must this console.",
    fields: [{ name: "name", label: "Name", required: true }, { ...password, required: true }, ...roleFields({ admin: session.who.open })],
    async submit(values) {
      if (session.who.open && !values.admin) throw new Error("make the first user an administrator, or nobody could manage the broker from here");
      await call("user", { name: values.name, password: values.password, ...role(values, {}) });
      if (session.who.open) location.reload();
      return `Created ${quoted(values.name)}.`;
    },
  });
  const edit = (user) => dialog(page, {
    title: `Edit ${quoted(user.name)}`, action: "Save",
    fields: [{ ...password, label: "New password", placeholder: "unchanged" }, ...roleFields(user)],
    async submit(values) {
      if (values.password) await call("password", { name: user.name, password: values.password });
      if (values.password && user.name === session.login.user) session.login.password = values.password;
      await call("role", { name: user.name, ...role(values, user) });
      return "Saved.";
    },
  });
  const grant = (user, old = { vhost: session.vhost, configure: ".*", write: ".*", read: ".*" }) => dialog(page, {
    title: `What ${quoted(user)} may do`, action: "Save", text: "Each right is a regular expression over names. An empty one allows nothing.",
    fields: [
      { name: "vhost", label: "Vhost", choices: session.vhosts, value: old.vhost },
      { name: "configure", label: "Create and delete", value: old.configure },
      { name: "write", label: "Write to", value: old.write },
      { name: "read", label: "Read from", value: old.read },
    ],
    submit: ({ vhost, ...rights }) => callIn(vhost, "grant", { user, ...rights }).then(() => "Saved."),
  });
  const mint = (user) => dialog(page, {
    title: `New token for ${quoted(user)}`, action: "Create",
    fields: [{ name: "name", label: "Name", placeholder: "a number" }, { name: "expires", label: "Lasts for", placeholder: "ever, or such as 30d" }],
    async submit(values) {
      const { token } = await call("token", { ...filled(values), user });
      dialog(page, { title: "Copy the token now", text: "It is not shown again.", fields: [{ name: "token", label: "Token", value: token, readonly: true }] });
    },
  });
  const doom = (label, title, text, run) => button(label, () => confirm(page, title, text, label, () => run().then(() => "Done.")), "quiet danger");
  const pattern = (title, key) => ({ title, cell: (p) => (p[key] ? h("code", name(p[key])) : muted("nothing")) });

  const users = (items) => table([
    { title: "Name", cell: (u) => name(u.name) },
    { title: "Role", cell: (u) => h("div.badges", u.admin && badge("administrator", "good"), u.tag?.map((tag) => badge(printable(tag)))) },
    { title: "Logs in by", wide: true, cell: (u) => muted([u.password && "password", u.tokens && count(u.tokens, "token")].filter(Boolean).join(", ") || "certificate only") },
    { title: "", cell: (u) => [
      button("Edit", () => edit(u), "quiet"), !u.admin && button("Grant", () => grant(u.name), "quiet"), button("Token", () => mint(u.name), "quiet"),
      doom("Delete", `Delete the user ${quoted(u.name)}?`, "Its connections are closed, and its tokens stop working.", () => call("delete-user", { name: u.name })),
    ] },
  ], items);

  const permissions = ({ items }) => items.length === 0 ? empty("No permissions", "Administrators need none.") : table([
    { title: "User", cell: (p) => name(p.user) }, { title: "Vhost", cell: (p) => name(p.vhost) },
    pattern("Configure", "configure"), pattern("Write", "write"), pattern("Read", "read"),
    { title: "", cell: (p) => [button("Edit", () => grant(p.user, p), "quiet"),
      doom("Revoke", `Keep ${quoted(p.user)} out of ${quoted(p.vhost)}?`, "Its connections there are closed.", () => callIn(p.vhost, "revoke", { user: p.user }))] },
  ], items);

  const tokens = ({ items }) => items.length === 0 ? empty("No tokens") : table([
    { title: "User", cell: (t) => name(t.user) }, { title: "Name", cell: (t) => name(t.name) },
    { title: "Created (UTC)", wide: true, cell: (t) => muted(time(t.created)) },
    { title: "Expires", wide: true, cell: (t) => muted(t.expires ? time(t.expires) : "never") },
    { title: "", cell: (t) => doom("Revoke", `Revoke the token ${quoted(t.name)}?`, "The connections that use it are closed.", () => call("delete-token", { user: t.user, name: t.name })) },
  ], items);

  return () => [
    heading("Users", { actions: button("New user", add, "primary") }),
    loaded(page.ask("users", {}, { every: 5000 }), ({ items }) => items.length === 0 ?
      card(null, null, empty("No users", "Until there is one, clients on this machine may do everything without a login, and no others are let in.")) : [
        card(null, null, users(items)),
        card("Permissions", null, loaded(page.ask("permissions", {}, { every: 5000 }), permissions)),
        card("Tokens", null, loaded(page.ask("tokens", {}, { every: 5000 }), tokens)),
      ]),
  ];
}
