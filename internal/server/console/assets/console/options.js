// The fields for the options of queues, streams, exchanges and policies, under the protocol's names.

const flag = (label) => ({ label, type: "checkbox" });
const whole = (label, placeholder) => ({ label, placeholder, inputmode: "numeric" });

const options = {
  expires: { label: "Delete the queue when unused for", placeholder: "never, or such as 30m" },
  "message-ttl": { label: "Messages expire after", placeholder: "never, or such as 1h" },
  "max-length": whole("Most messages", "no limit"),
  "max-bytes": { label: "Most bytes of bodies", placeholder: "no limit, or such as 500MB" },
  overflow: {
    label: "At a limit",
    choices: [["", "the default"], ["drop-head", "drop the oldest message"], ["reject-publish", "refuse new messages"],
      ["reject-publish-dlx", "refuse new messages, and dead-letter them"]],
  },
  "dead-letter-key": { label: "Queue for dead letters", placeholder: "none", hint: "With an exchange for dead letters, this is their routing key." },
  "dead-letter-exchange": { label: "Exchange for dead letters", placeholder: "none" },
  "dead-letter-strategy": {
    label: "A dead letter whose queue is missing or full",
    choices: [["", "the default"], ["at-most-once", "is dropped"], ["at-least-once", "waits until it can go"]],
  },
  "delivery-limit": whole("Dead-letter a message that comes back more often than", "the default"),
  "retry-delay": { label: "Wait before a retry", placeholder: "none, or such as 10s", hint: "The wait doubles with each retry." },
  "retry-max-delay": { label: "Longest wait before a retry", placeholder: "1h" },
  "ack-timeout": { label: "Cancel a consumer that holds a message for", placeholder: "the default, or such as 5m" },
  "max-priority": whole("Highest priority", "no priorities"),
  "single-active": flag("Deliver to one consumer while the others stand by"),
  transient: flag("Delete it when the broker restarts"),
  "auto-delete": flag("Delete it when it is no longer used"),
  "max-age": { label: "Keep entries for", placeholder: "ever, or such as 7d" },
  "segment-bytes": { label: "Size of a segment", placeholder: "the default, or such as 1MB", hint: "Retention drops whole segments." },
  record: flag("Record everything that is published in the vhost"),
  latest: flag("Keep the newest entry of each key and origin"),
  alternate: { label: "Exchange for what matches no binding", placeholder: "none" },
  internal: flag("Take messages only from other exchanges"),
  delayed: flag("Route a delayed message when it is due"),
};

// optionFields returns the fields of the named options, filled in from current. Instead of a name, give an object with
// the name to change a field, or to add one.
export const optionFields = (names, current = {}) => names.map((one) => {
  const field = typeof one === "string" ? { name: one, ...options[one] } : { ...options[one.name], ...one };
  const value = current[field.name];
  return field.type === "checkbox" ? { ...field, checked: Boolean(value) } : { ...field, value: value === undefined ? field.value : String(value) };
});

const isSame = (value, shown) => value === (typeof value === "boolean" ? Boolean(shown) : String(shown ?? ""));

// optionChanges returns the values that differ from current, and in `reset` the options that were emptied.
// It returns null if nothing differs.
export function optionChanges(values, current) {
  const changed = Object.entries(values).filter(([name, value]) => !isSame(value, current[name]));
  const reset = changed.filter(([, value]) => value === "").map(([name]) => name);
  return changed.length ? { ...Object.fromEntries(changed.filter(([, value]) => value !== "")), reset: reset.length ? reset : undefined } : null;
}

// amended returns the settings that a form has fields for. Those that differ from what it showed come from its values, and
// the others from latest. So a setting that is present and empty stays, and so does another client's change.
export function amended(values, shown = {}, latest = shown) {
  return Object.fromEntries(Object.entries(values).map(([key, value]) => [key, isSame(value, shown[key]) ? latest[key] : value || undefined]));
}
