// The dialogs that several pages share.
import { confirm, dialog, filled, headersOf } from "./dialog.js";
import { count, quoted } from "./format.js";
import { go } from "./route.js";
import { call, session } from "./session.js";

export const headersField = { name: "headers", label: "Headers", type: "textarea", rows: 2, placeholder: "NAME=VALUE, one to a line" };

// publish sends to a queue or a stream by name, or to an exchange with a key.
export const publish = (page, { name, exchange, key }, then) => dialog(page, {
  title: `Publish to ${quoted(exchange ?? name)}`, action: "Publish",
  fields: [
    exchange && { name: "key", label: "Routing key", value: key },
    { name: "body", label: "Body", type: "textarea", rows: 6 },
    headersField,
    { name: "content-type", label: "Content type", placeholder: "application/json" },
    { name: "delay", label: "Delay", placeholder: "none, or such as 10m" },
  ],
  async submit({ key, body, headers, ...options }) {
    const receipt = await session.client.publish(name ?? key, body, { ...filled(options), exchange, headers: headersOf(headers) });
    then?.(receipt);
    if (receipt.routed === false) return "No binding matched, so the message was dropped.";
    return receipt.offset === undefined ? "Published." : `Published at offset ${receipt.offset}.`;
  },
});

const optionFields = {
  queue: [
    { name: "type", label: "Type", choices: ["classic", "quorum"] },
    { name: "message-ttl", label: "Messages expire after", placeholder: "never, or such as 1h" },
    { name: "max-length", label: "Most messages", placeholder: "no limit", inputmode: "numeric" },
    { name: "dead-letter-key", label: "Queue for dead letters", placeholder: "none" },
  ],
  stream: [
    { name: "max-age", label: "Keep entries for", placeholder: "ever, or such as 7d" },
    { name: "max-bytes", label: "Keep at most", placeholder: "any size, or such as 500MB" },
  ],
  exchange: [
    { name: "type", label: "Type", choices: ["topic", "direct", "fanout", "headers"] },
    { name: "alternate", label: "Exchange for what matches no binding", placeholder: "none" },
  ],
};

export const create = (page, kind) => dialog(page, {
  title: `New ${kind}`, action: "Create",
  fields: [{ name: "name", label: "Name", required: true }, ...optionFields[kind]],
  async submit(values) {
    await call(kind, filled(values));
    if (kind !== "exchange") go(kind + "s", values.name);
    return `The ${kind} ${quoted(values.name)} is ready.`;
  },
});

export const remove = (page, kind, name, holds) => confirm(page, `Delete the ${kind} ${quoted(name)}?`,
  `This cannot be undone. It holds ${holds}.`, "Delete", async () => {
    await call("delete-" + kind, { name });
    if (kind !== "exchange") go(kind + "s");
    return `Deleted ${quoted(name)}.`;
  });

export const purge = (page, name, ready) => confirm(page, `Purge ${quoted(name)}?`,
  `This drops every ready message, ${count(ready, "message")} just now, and all retries and dead letters that wait. It cannot be undone. Those that consumers hold stay.`, "Purge",
  async () => `Dropped ${count((await call("purge", { name })).count, "message")}.`);

export const redrive = (page, name) => dialog(page, {
  title: `Redrive ${quoted(name)}?`, action: "Redrive",
  text: "Each dead letter goes back to the queue that it died in. Other messages stay.",
  fields: [
    { name: "origin", label: "Only those from the queue", placeholder: "any" },
    { name: "count", label: "At most", placeholder: "all", inputmode: "numeric" },
    { name: "dry-run", label: "Only count them", type: "checkbox" },
  ],
  async submit(values) {
    const { moved, stuck } = await call("redrive", { ...filled(values), name });
    return `${values["dry-run"] ? "Would send" : "Sent"} back ${count(moved, "message")}.` +
      (stuck ? ` ${count(stuck, "message")} cannot go: the queue is gone, full or not yours to write to.` : "");
  },
});
