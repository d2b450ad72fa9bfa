// The dialogs that create a stream or a super stream, and that change a stream's options.
import { create } from "../actions.js";
import { dialog, toast, warning } from "../dialog.js";
import { plain, quoted } from "../format.js";
import { optionChanges, optionFields } from "../options.js";
import { call } from "../session.js";
import { sentence } from "../widgets.js";

const retention = ["max-age", "max-bytes", { name: "max-length", label: "Most entries", hint: "Up to a segment more may be kept." }];
const others = ["segment-bytes", "latest", "record"];
const newOptions = [...optionFields(retention), { more: "More options", fields: optionFields(others) }];

export const createStream = (page) => create(page, "stream", { fields: newOptions });

function bindingKeysIn(text = "") {
  const keys = text.split("\n").map((line) => line.trim()).filter(Boolean);
  if (keys.length === 0) throw new Error("give at least one binding key");
  return keys;
}

export const createSuperStream = (page) => create(page, "super stream", {
  fields: [
    {
      name: "by", label: "Choose a message's partition by", choices: [["hash", "the hash of its key"], ["key", "a list of binding keys"]],
      hint: "Each partition is a stream, with the options below.",
    },
    { name: "partitions", label: "Partitions", value: "3", inputmode: "numeric", required: true, when: ({ by }) => by === "hash" },
    { name: "keys", label: "Binding keys", type: "textarea", rows: 3, placeholder: "one to a line, such as eu", when: ({ by }) => by === "key" },
    ...newOptions,
  ],
  async declare({ by, keys, ...options }) {
    await call("stream", { ...options, ...(by === "key" && { "binding-key": bindingKeysIn(keys) }) });
    return "super-streams";
  },
});

// describe returns the stream's own options, and byPolicy, which gives the value that a policy puts in an option's place.
async function describe(name) {
  const [declared, info] = await Promise.all([call("declared", { name }), call("show-stream", { name })]);
  return { declared, policy: info.policy, byPolicy: (option) => (info[option] === declared[option] ? undefined : info[option]) };
}

async function update(name, changes) {
  if (!changes) return "Nothing was changed.";
  await call("update-stream", { ...changes, name });
  const { policy, byPolicy } = await describe(name);
  const overridden = [...Object.keys(changes), ...(changes.reset ?? [])].filter(byPolicy);
  if (overridden.length === 0) return `Changed the options of ${quoted(name)}.`;
  const settings = overridden.map((option) => `${option} at ${plain(byPolicy(option))}`);
  return warning(`Saved, but the policy ${quoted(policy)} puts ${settings.join(" and ")}.`);
}

function optionsDialog(page, name, { declared, policy, byPolicy }) {
  const changeable = others.filter((option) => option !== "latest" || !declared.latest); // latest cannot be turned off
  const withPolicy = (field) =>
    (byPolicy(field.name) ? { ...field, hint: `The policy ${quoted(policy)} puts this at ${plain(byPolicy(field.name))}.` } : field);
  dialog(page, {
    title: `Options of ${quoted(name)}`, action: "Save", text: "A lower limit drops the oldest entries at once, which cannot be undone.",
    fields: optionFields([...retention, ...changeable], declared).map(withPolicy),
    submit: (values) => update(name, optionChanges(values, declared)),
  });
}

export const changeOptions = (page, name) =>
  describe(name).then((found) => optionsDialog(page, name, found), (error) => toast(sentence(error.message), "bad"));
