// The dialogs that create, change and delete users and their tokens.
import { confirm, dialog, filled, warning } from "../dialog.js";
import { h } from "../dom.js";
import { fold } from "../field.js";
import { quoted } from "../format.js";
import { nameChecks } from "../lookup.js";
import { amended, optionFields } from "../options.js";
import { call, session } from "../session.js";
import { notice } from "../widgets.js";

const tagLabels = {
  monitoring: "May see the names and counters of the whole broker",
  policymaker: "May set policies",
  impersonator: "May publish with any user-id",
};
const hasNoBox = (tag) => !Object.hasOwn(tagLabels, tag) && tag !== "administrator";

const users = nameChecks("user", "users");

const passwordField = { name: "password", type: "password", autocomplete: "new-password", when: (values) => !values["no-password"] };

// settingsOf returns a user as the values of accountFields.
const settingsOf = (user) => ({
  "no-password": user.password === false, admin: user.admin, origin: user.origin, tags: user.tag?.filter(hasNoBox).join(" "),
  ...Object.fromEntries(Object.keys(tagLabels).map((tag) => [tag, user.tag?.includes(tag)])),
});

const accountFields = (user) => [
  ...optionFields([
    { name: "no-password", label: "No password: it logs in by token or certificate", type: "checkbox" },
    { name: "admin", label: "Administrator, who may do everything", type: "checkbox" },
    ...Object.entries(tagLabels).map(([name, label]) => ({ name, label, type: "checkbox" })),
  ], settingsOf(user)),
  fold("More", optionFields([
    { name: "origin", label: "Device that it writes as", placeholder: "any", hint: "A user that is tied to a device cannot write as another." },
    { name: "tags", label: "Other tags", placeholder: "none; separate them with spaces" },
  ], settingsOf(user))),
];

const tagsOf = (values) => [...Object.keys(tagLabels).filter((tag) => values[tag]), ...(values.tags ?? "").split(/\s+/).filter(Boolean)];
const roleOf = (values) => ({ admin: Boolean(values.admin), tag: tagsOf(values).length ? tagsOf(values) : undefined });

export const addUser = (page) => dialog(page, {
  title: "New user", action: "Create",
  text: session.who.open && "Once there is a user, every client must log in, and so must this console.",
  fields: [{ name: "name", label: "Name", required: true }, { ...passwordField, label: "Password", required: true }, ...accountFields({ admin: session.who.open })],
  async submit(values) {
    const { name, password, admin, origin } = values;
    if (session.who.open && !(admin && password)) throw new Error("make the first user an administrator with a password, or nobody could log in here");
    await call("user", { name, password, ...roleOf(values), ...filled({ origin }) });
    return `Created ${quoted(name)}.` + (admin ? "" : " It can use no vhost until you grant it rights.");
  },
});

// requireOtherAdmin refuses a change that could leave the broker without an administrator who can log in. It asks the broker
// at that moment, since the other administrators may have gone while the dialog was open.
async function requireOtherAdmin(user, values) {
  if (values.certain) return;
  const { items } = await call("users", { match: "administrator" });
  if (items.some((other) => other.admin && other.name !== user.name && (other.password || other.tokens))) return;
  const error = new Error(`${quoted(user.name)} is the only administrator with a password or a token. After this, only someone with access ` +
    "to the broker’s file could make another, with coney user add. Tick the box to do it anyway");
  throw Object.assign(error, { isLastAdmin: true });
}

// guarded is dialog for a change that may take away an administrator. The box that overrides the refusal appears with the refusal.
function guarded(page, { fields = [], submit, ...rest }) {
  let refused = false;
  dialog(page, {
    ...rest,
    fields: [...fields, { name: "certain", label: "Leave the broker without an administrator", type: "checkbox", when: () => refused }],
    submit: (values) => submit(values).catch((error) => {
      refused ||= Boolean(error.isLastAdmin);
      throw error;
    }),
  });
}

const isSelf = (user) => user.name === session.who.user;

// changesOf returns the verbs that make a user what the dialog says, each with the word for what it changes. The password is
// last, since a change of one's own password ends the console's login.
function changesOf(user, values) {
  const { name } = user;
  const sameTags = tagsOf(values).sort().join(" ") === (user.tag ?? []).filter((tag) => tag !== "administrator").sort().join(" ");
  return [
    values.origin !== user.origin && ["device", values.origin ? "tie" : "untie", { user: name, origin: values.origin }],
    (Boolean(values.admin) !== user.admin || !sameTags) && ["role", "role", { name, ...roleOf(values) }],
    values.password && ["password", "password", { name, password: values.password }],
    values["no-password"] && user.password && ["password", "password", { name, "no-password": true }],
  ].filter(Boolean);
}

export const editUser = (page, shown) => guarded(page, {
  title: `Edit ${quoted(shown.name)}`, action: "Save",
  fields: [
    { ...passwordField, label: "New password", placeholder: "unchanged", required: !shown.password,
      hint: "A new password ends the user’s logins to the console. Its other connections and its tokens stay." },
    ...accountFields(shown),
    { name: "self", view: () => notice("warn", "This is you. You will lose the pages for administrators at once."), when: (values) => isSelf(shown) && !values.admin },
  ],
  async submit(typed) {
    const user = await users.existing(shown.name);
    const values = amended(typed, settingsOf(shown), settingsOf(user));
    const changes = changesOf(user, values);
    if (changes.length === 0) return warning("Nothing was changed.");
    if (user.admin && (!values.admin || (values["no-password"] && user.password))) await requireOtherAdmin(user, values);
    if (isSelf(user) && !values.admin && changes.at(-1)[0] === "password") throw new Error("change your own password first, and then your role");
    const done = [];
    for (const [what, verb, fields] of changes) {
      await call(verb, fields).catch((error) => {
        throw done.length ? new Error(`only the ${done.join(" and ")} changed: ${error.message}`) : error;
      });
      done.push(what);
    }
    return `Changed the ${done.join(" and ")} of ${quoted(user.name)}.`;
  },
});

export const deleteUser = (page, user) => guarded(page, {
  title: `Delete the user ${quoted(user.name)}?`, action: "Delete", danger: true,
  text: [h("p", "Its connections are closed, and its permissions and tokens are deleted."), isSelf(user) && notice("warn", "This is you. You will be logged out.")],
  async submit(values) {
    if (user.admin) await requireOtherAdmin(user, values);
    await call("delete-user", { name: user.name });
    return `Deleted ${quoted(user.name)}.`;
  },
});

export const createToken = (page, user) => dialog(page, {
  title: `New token for ${quoted(user)}`, action: "Create",
  fields: [
    { name: "name", label: "Name", placeholder: "a number" },
    { name: "expires", label: "Lasts for", placeholder: "ever, or such as 30d" },
    { name: "ends-with-password", label: "Revoke it when the user’s password changes", type: "checkbox" },
  ],
  async submit(values) {
    const { token } = await call("token", { ...filled(values), user });
    dialog(page, { title: "Copy the token now", text: "It is not shown again.", fields: [{ name: "token", label: "Token", value: token, readonly: true }] });
  },
});

export const isOwnLogin = (token) => token.user === session.who.user && token.name === session.who.token;

export const revokeToken = (page, token) => confirm(page, `Revoke the token ${quoted(token.name)} of ${quoted(token.user)}?`,
  isOwnLogin(token) ? "This tab uses it, so you will be logged out." : "The connections that use it are closed.", "Revoke",
  () => call("delete-token", { user: token.user, name: token.name }).then(() => `Revoked ${quoted(token.name)}.`));
