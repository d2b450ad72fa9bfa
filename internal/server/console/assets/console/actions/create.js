// Creating queues, streams and exchanges, and changing a queue's options.
import { dialog, filled, toast, warning } from "../dialog.js";
import { plain, quoted } from "../format.js";
import { kindOf, showExchange } from "../lookup.js";
import { optionChanges, optionFields } from "../options.js";
import { go } from "../route.js";
import { call } from "../session.js";
import { sentence } from "../widgets.js";

const usualOptions = ["message-ttl", "max-length", "dead-letter-key"];
const otherOptions = [
  "dead-letter-exchange", "dead-letter-strategy", "max-bytes", "overflow", "delivery-limit", "retry-delay", "retry-max-delay", "ack-timeout",
  "max-priority", "single-active", "expires", { name: "auto-delete", label: "Delete it when its last consumer leaves" },
];

const fieldsOf = {
  queue: [
    { name: "type", label: "Type", choices: [["", "the vhost's default"], "classic", "quorum"] },
    ...optionFields(usualOptions), { more: "More options", fields: optionFields([...otherOptions, "transient"]) },
  ],
  stream: optionFields(["max-age", "max-bytes"]),
  exchange: [
    { name: "type", label: "Type", choices: ["topic", "direct", "fanout", "headers"] },
    ...optionFields(["alternate", "delayed", "internal", { name: "auto-delete", label: "Delete it when its last binding is removed" }, "transient"]),
  ],
};

// The broker accepts a target that is yet to be made, as RabbitMQ does. In a form, that is more likely a slip.
async function checkTargets({ name, alternate, "dead-letter-exchange": exchange = alternate, "dead-letter-key": key }) {
  if (exchange) {
    if ((await showExchange(exchange)) === null) throw new Error(`there is no exchange named ${quoted(exchange)}. Create it first`);
  } else if (key && key !== name && [null, "list", "super stream"].includes(await kindOf(key))) {
    throw new Error(`there is no queue or stream named ${quoted(key)} to take the dead letters. Create it first`);
  }
}

// Declaring what exists with the same options succeeds, and would look like a creation.
async function checkIsNew(kind, name) {
  const found = kind === "exchange" ? (await showExchange(name)) && "exchange" : await kindOf(name);
  if (found) throw new Error(`the ${found} ${quoted(name)} exists already`);
}

// create asks for a name and the fields. declare, if given, gets the values that are filled in, and takes the place of the
// kind's verb. It may return the section that shows what it has made.
export const create = (page, kind, { fields = fieldsOf[kind], declare = (values) => call(kind, values) } = {}) => dialog(page, {
  title: `New ${kind}`, action: "Create",
  fields: [!fields.some((one) => one?.name === "name") && { name: "name", label: "Name", required: true }, ...fields],
  async submit(values) {
    await checkIsNew(kind, values.name);
    await checkTargets(values);
    const section = await declare(filled(values));
    go(typeof section === "string" ? section : kind === "exchange" ? "routing" : kind + "s", values.name);
    return `Created the ${kind} ${quoted(values.name)}.`;
  },
});

const describeQueue = (name) => Promise.all([call("declared", { name }), call("show-queue", { name })]);

// byPolicy returns the value that a policy gives an option in place of the declared one, or undefined.
const byPolicy = (option, declared, info) => (info.policy && (info[option] ?? "") !== (declared[option] ?? "") ? info[option] : undefined);

async function updateQueue(name, values, before) {
  const changes = optionChanges(values, before);
  if (!changes) return "Nothing was changed.";
  const changed = [...Object.keys(changes), ...(changes.reset ?? [])];
  if (changed.includes("dead-letter-key") || changed.includes("dead-letter-exchange")) await checkTargets({ ...values, name });
  await call("update-queue", { ...changes, name });
  const [declared, info] = await describeQueue(name);
  const overridden = changed.filter((option) => byPolicy(option, declared, info) !== undefined);
  if (overridden.length === 0) return `Changed the options of ${quoted(name)}.`;
  const inForce = overridden.map((option) => `${option} at ${plain(info[option])}`);
  return warning(`Saved, but the policy ${quoted(info.policy)} puts ${inForce.join(" and ")}.`);
}

function queueOptionsDialog(page, name, declared, info) {
  const withPolicy = (field) => {
    const value = byPolicy(field.name, declared, info);
    return value === undefined ? field : { ...field, hint: `The policy ${quoted(info.policy)} puts this at ${plain(value)}.` };
  };
  dialog(page, {
    title: `Options of ${quoted(name)}`, action: "Save",
    text: "A lower limit or a shorter expiry applies at once, and can drop messages. A client that declares the queue must then use the new options.",
    fields: optionFields([...usualOptions, ...otherOptions], declared).map(withPolicy),
    submit: (values) => updateQueue(name, values, declared),
  });
}

// changeQueue edits the queue's own options, and not those in force, which may come from a policy.
export const changeQueue = (page, name) => describeQueue(name).then(
  ([declared, info]) => queueOptionsDialog(page, name, declared, info), (error) => toast(sentence(error.message), "bad"));
