import { dialog, filled, warning } from "../dialog.js";
import { quoted } from "../format.js";
import { headersField } from "../headers.js";
import { session } from "../session.js";

const queueFields = [
  { name: "unique", label: "Unique key", hint: "The message is dropped if a job with this key waits or runs in the queue." },
  { name: "ttl", label: "Expires after", placeholder: "never, or such as 1h" },
  { name: "priority", label: "Priority", placeholder: "0", inputmode: "numeric" },
  { name: "transient", label: "A classic queue may drop it at a restart", type: "checkbox" },
];

const propertyFields = [["correlation-id", "Correlation id"], ["reply-to", "Reply to"], ["message-id", "Message id"], ["type", "Type"],
  ["content-encoding", "Content encoding"], ["app-id", "App id"]].map(([name, label]) => ({ name, label }));

function outcome({ routed, duplicate, offset }, { delay, at, dedup, unique, headers }) {
  if (routed === false) return warning("No binding matched, so the message was dropped.");
  if (duplicate) {
    const causes = [dedup && "its deduplication id was used lately", (unique || !dedup) && "a job with its unique key waits or runs"];
    return warning(`Not published: the message is a duplicate, since ${causes.filter(Boolean).join(" or ")}.`);
  }
  if (offset !== undefined) return `Published at offset ${offset}.`;
  if (headers?.["x-delay"] >= 1) return `Published with a delay of ${headers["x-delay"]} ms.`;
  if (at) return `Published, to be delivered no sooner than ${at}.`;
  return /[1-9]/.test(delay ?? "") ? `Published with a delay of ${delay}.` : "Published.";
}

// publish sends to a queue or a stream by name, or to an exchange with a key. withKey is for a stream, whose entries have
// keys of their own. headers is { headers, "header-types" }. then is called with the receipt.
export function publish(page, { name, exchange, key, withKey, headers }, then) {
  const keyField = { name: "key", label: "Routing key", value: key, placeholder: exchange ? null : name };
  const keyIsUsual = exchange || withKey;
  dialog(page, {
    title: `Publish to ${quoted(exchange ?? name)}`, action: "Publish",
    fields: [
      keyIsUsual && keyField,
      { name: "body", label: "Body", type: "textarea", rows: 6 },
      headersField(headers),
      { name: "content-type", label: "Content type", placeholder: "none, or such as application/json" },
      { name: "delay", label: "Delay", placeholder: "none, or such as 10m" },
      {
        more: "More options",
        fields: [
          !keyIsUsual && keyField,
          { name: "at", label: "Hold it until", placeholder: "such as 2027-03-01 09:00", hint: "In UTC, unless the time has a zone." },
          { name: "dedup", label: "Deduplication id", hint: "The message is dropped if one with this id was published lately." },
          ...(withKey ? [] : queueFields), ...propertyFields,
        ],
      },
    ],
    async submit({ key, body, headers, ...rest }) {
      const options = { ...filled(rest), ...headers, ...(exchange ? { exchange } : filled({ key })) };
      const receipt = await session.client.publish(exchange ? key : name, body, options);
      then?.(receipt);
      return outcome(receipt, options);
    },
  });
}
