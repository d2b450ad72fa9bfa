// The dialogs for permissions and topic permissions.
import { confirm, dialog, openAfter } from "../dialog.js";
import { h } from "../dom.js";
import { field } from "../field.js";
import { quoted } from "../format.js";
import { amended } from "../options.js";
import { call, callIn, session } from "../session.js";

const patternHint = "Each right is a regular expression over names. Write .* to allow every name, or nothing to allow none.";
const rightLabels = { configure: "Configure: create and delete", write: "Write to", read: "Read from" };

const patternField = (name, label, value = "") => ({ name, label, value, placeholder: "nothing", exact: true });

// rightsOf returns a user's permissions or topic permissions as they are now.
const rightsOf = async (verb, user) => (await call(verb, { match: user })).items.filter((one) => one.user === user);

const rightsIn = (permissions, vhost) => permissions.find((p) => p.vhost === vhost);

// rightsField has a choice of vhost, and three boxes that start with the rights which the user has there.
function rightsField(permissions, firstVhost, vhostIsFixed) {
  let chosen;
  function choose(vhost) {
    const { configure = "", write = "", read = "" } = rightsIn(permissions, vhost) ?? {};
    chosen = { vhost, configure, write, read };
  }
  choose(firstVhost);
  const hint = () => (rightsIn(permissions, chosen.vhost) ? "These are its rights there now." : "It has no rights there yet.");
  return {
    name: "rights", read: () => chosen,
    view: () => h("div.stack",
      !vhostIsFixed && field({ name: "vhost", label: "Vhost", choices: session.vhosts, value: chosen.vhost, hint: hint(), oninput: (event) => choose(event.target.value) }),
      Object.entries(rightLabels).map(([name, label]) =>
        field({ ...patternField(name, label, chosen[name]), oninput: (event) => (chosen[name] = event.target.value) }))),
  };
}

// grant edits a user's rights in a vhost. Without a vhost, the dialog offers a choice.
export const grant = (page, user, vhost) => openAfter(page, rightsOf("permissions", user), (permissions) => {
  const likely = rightsIn(permissions, session.vhost) ?? permissions[0];
  const first = vhost ?? likely?.vhost ?? (session.vhosts.includes(session.vhost) ? session.vhost : session.vhosts[0]);
  dialog(page, {
    title: `What ${quoted(user)} may do${vhost === undefined ? "" : ` in ${quoted(vhost)}`}`, action: "Save", text: patternHint,
    fields: [rightsField(permissions, first, vhost !== undefined)],
    async submit({ rights: { vhost, ...rights } }) {
      const [shown, latest] = [rightsIn(permissions, vhost), rightsIn(await rightsOf("permissions", user), vhost)];
      if (shown && !latest) throw new Error("these rights have been revoked meanwhile, so nothing was saved");
      await callIn(vhost, "grant", { ...amended(rights, shown, latest), user });
      return `Saved the rights of ${quoted(user)} in ${quoted(vhost)}.`;
    },
  });
});

export const revoke = (page, { user, vhost }) => confirm(page, `Take away the rights of ${quoted(user)} in ${quoted(vhost)}?`,
  "Unless the user is an administrator, its connections there are closed.", "Revoke",
  () => callIn(vhost, "revoke", { user }).then(() => `Took away the rights of ${quoted(user)} in ${quoted(vhost)}.`));

// limitTopics makes a topic permission, or edits the given one.
export const limitTopics = (page, old) => dialog(page, {
  title: old ? `Keys that ${quoted(old.user)} may use on ${quoted(old.exchange)} in ${quoted(old.vhost)}` : "New topic permission", action: "Save",
  text: "Each right is a regular expression over routing keys, and an empty one allows none. " +
    "It may use {username}, {client_id} and {vhost}. In the key of an MQTT topic, / and . are swapped.",
  fields: [
    !old && { name: "user", label: "User", required: true },
    !old && { name: "vhost", label: "Vhost", choices: session.vhosts, value: session.vhost },
    !old && { name: "exchange", label: "Exchange", value: "amq.topic", required: true },
    { ...patternField("write", "Publish with", old?.write), hint: "Such as ^devices\\.{username}\\." },
    patternField("read", "Bind and subscribe to", old?.read),
  ],
  async submit(values) {
    const { user, vhost, exchange } = old ?? values;
    const latest = rightsIn((await rightsOf("topic-permissions", user)).filter((p) => p.exchange === exchange), vhost);
    if (latest && !old) throw new Error(`${quoted(user)} has a topic permission on that exchange already: edit it in the list`);
    if (old && !latest) throw new Error("this topic permission has been deleted meanwhile, so nothing was saved");
    if (!old) await callIn(vhost, "show-exchange", { name: exchange }); // the broker would accept a misspelt one, which limits nothing
    await callIn(vhost, "topic-permission", { ...amended({ write: values.write, read: values.read }, old, latest), user, exchange });
    return `Limited the keys of ${quoted(user)} on ${quoted(exchange)}.`;
  },
});

export const unlimitTopics = (page, { user, vhost, exchange }) => confirm(page, `Let ${quoted(user)} use every key on ${quoted(exchange)}?`,
  "Deleting a topic permission widens the user’s rights: only its permissions then limit it.", "Delete",
  () => callIn(vhost, "delete-topic-permission", { user, exchange }).then(() => `${quoted(user)} may use every key on ${quoted(exchange)}.`));
