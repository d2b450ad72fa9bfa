import { h } from "../dom.js";
import { count, printable, time } from "../format.js";
import { brokerList } from "../listing.js";
import { session } from "../session.js";
import { addUser, createToken, deleteUser, editUser, isOwnLogin, revokeToken } from "../users/accounts.js";
import { grant, limitTopics, revoke, unlimitTopics } from "../users/rights.js";
import { badge, button, card, empty, heading, muted, name, tabs } from "../widgets.js";

const named = (title, key) => ({ title, cell: (row) => name(row[key]) });
const pattern = (title, key) => ({ title, cell: (p) => (p[key] ? h("code", name(p[key])) : muted("nothing")) });

export function usersPage(page) {
  // All the tabs share one search, so that a user who was searched for can be followed from tab to tab.
  const list = (verb, columns, more) => () => brokerList(page, { verb, columns, every: 5000, ...more });

  const users = list("users", [
    named("Name", "name"),
    { title: "Role", cell: (u) => h("div.badges", u.admin && badge("administrator", "good"), u.tag?.map((tag) => badge(printable(tag))),
      u.origin && badge(`device ${printable(u.origin)}`)) },
    { title: "Logs in by", cell: (u) => muted([u.password && "password", u.tokens && count(u.tokens, "token")].filter(Boolean).join(", ") || "certificate only") },
    { title: "", cell: (u) => [
      button("Edit", () => editUser(page, u), "quiet"), !u.admin && button("Grant", () => grant(page, u.name), "quiet"),
      button("Token", () => createToken(page, u.name), "quiet"), button("Delete", () => deleteUser(page, u), "quiet danger"),
    ] },
  ]);

  const permissions = list("permissions", [
    named("User", "user"), named("Vhost", "vhost"), pattern("Configure", "configure"), pattern("Write", "write"), pattern("Read", "read"),
    { title: "", cell: (p) => [button("Edit", () => grant(page, p.user, p.vhost), "quiet"), button("Revoke", () => revoke(page, p), "quiet danger")] },
  ], { nothing: "Administrators need none. Use Grant to give another user some." });

  const topics = list("topic-permissions", [
    named("User", "user"), named("Vhost", "vhost"), named("Exchange", "exchange"), pattern("Write", "write"), pattern("Read", "read"),
    { title: "", cell: (p) => [button("Edit", () => limitTopics(page, p), "quiet"), button("Delete", () => unlimitTopics(page, p), "quiet danger")] },
  ], {
    noun: "topic permissions", tools: button("New topic permission", () => limitTopics(page)),
    nothing: "A topic permission limits the routing keys or MQTT topics that a user may use on an exchange.",
  });

  const tokens = list("tokens", [
    named("User", "user"),
    { title: "Name", cell: (t) => [name(t.name), isOwnLogin(t) && [" ", badge("this tab")]] },
    { title: "Created (UTC)", cell: (t) => muted(time(t.created)) },
    { title: "Expires", cell: (t) => muted([t.expires && time(t.expires), t["ends-with-password"] && "with the password"].filter(Boolean).join(", or ") || "never") },
    { title: "", cell: (t) => button("Revoke", () => revokeToken(page, t), "quiet danger") },
  ]);

  return () => [
    heading("Users", { actions: session.who.admin && button("New user", () => addUser(page), "primary") }),
    session.who.open ?
      card(null, null, empty("No users", "Until there is one, clients on this machine may do everything without a login, and no others are let in.")) :
      tabs(page, ["users", "Users", users], ["permissions", "Permissions", permissions], ["topics", "Topic permissions", topics], ["tokens", "Tokens", tokens]),
  ];
}
