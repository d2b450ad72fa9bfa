// The dialogs that declare queues and exchanges. streams/declare.js gives them a stream's fields.
import { dialog, filled } from "../dialog.js";
import { quoted } from "../format.js";
import { kindOf, showExchange } from "../lookup.js";
import { optionFields } from "../options.js";
import { go } from "../route.js";
import { call } from "../session.js";
import { changeOptions } from "./options.js";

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

export const changeQueue = (page, name) => changeOptions(page, "queue", name, {
  text: "A lower limit or a shorter expiry applies at once, and can drop messages. A client that declares the queue must then use the new options.",
  names: () => [...usualOptions, ...otherOptions],
  check: (values, changed) => (changed.includes("dead-letter-key") || changed.includes("dead-letter-exchange")) && checkTargets({ ...values, name }),
});
