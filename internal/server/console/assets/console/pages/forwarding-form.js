// The dialogs that add and change a forwarding rule.
import { dialog, filled } from "../dialog.js";
import { fold } from "../field.js";
import { quoted } from "../format.js";
import { nameChecks } from "../lookup.js";
import { optionChanges, optionFields } from "../options.js";
import { call } from "../session.js";

const rules = nameChecks("rule", "forwards");

export const isMQTT = (url) => /^mqtts?:/i.test(url);

// partsOf splits a URL. The class URL would change parts that the broker compares as they are written.
function partsOf(url) {
  const [, scheme, user = "", password, host, rest] = url.match(/^(\w+:\/\/)(?:([^:/?#]*)(?::([^/?#]*))?@)?([^/?#]*)(.*)$/) ?? [];
  return { scheme, user, password, host, rest };
}

// withPassword leaves a malformed URL for the broker to refuse. An empty password removes the stored one.
function withPassword(url, password) {
  const { scheme, user, host, rest } = partsOf(url);
  return scheme ? `${scheme}${user}:${encodeURIComponent(password)}@${host}${rest}` : url;
}

// changedURL refuses to lose a stored password, which the broker keeps only for the same scheme, user and host.
function changedURL(rule, url, password, dropsPassword) {
  if (password) return withPassword(url, password);
  const [before, after] = [partsOf(rule.url), partsOf(url)];
  if (!rule["has-password"] || !after.scheme || after.password) return url;
  const isSameLogin = after.password === undefined && ["scheme", "user", "host"].every((part) => before[part] === after[part]);
  if (dropsPassword) return isSameLogin ? withPassword(url, "") : url;
  if (isSameLogin) return url;
  throw new Error("the stored password is not sent to another host or user. Type the password again, or choose to remove it");
}

const urlField = {
  name: "url", label: "Remote broker", required: true, placeholder: "coney://user@host:5680/vhost",
  hint: "Also amqp:// and mqtt://. For TLS, write coneys://, amqps:// or mqtts://, and perhaps ?cacertfile=/full/path.",
};
const passwordField = { name: "password", label: "Password or token", type: "password", autocomplete: "new-password" };
const pushes = (values) => values.direction !== "pull";

const settings = (rule) => [
  { name: "key", label: "Only the entries whose key matches", placeholder: "all, or such as alarms.#", hint: "For a stream." },
  { name: "prefix", label: "Put before each key or topic", placeholder: "nothing, or such as site-3." },
  { name: "batch", label: "Let a message wait for others", placeholder: "no, or such as 5s", when: (values) => pushes(rule ?? values) },
  { name: "max-rate", label: "Most bytes a second", placeholder: "no limit, or such as 10kB" },
  { name: "origin", label: "Origin that a remote coney shows", placeholder: "the user’s tie, or this machine’s name" },
  { name: "timeout", label: "Count a silent link as down after", placeholder: "30s" },
  { name: "client-id", label: "MQTT client id", placeholder: "made from the origin, or random", when: ({ url }) => isMQTT(url) || rule?.["client-id"] },
];

// FORWARD keeps an option that is left out, so an emptied one is sent as its zero.
const zeros = { batch: "0s", timeout: "0s", "max-rate": 0 };

const saved = (name) => `Saved the rule ${quoted(name)}. Its state in the list says whether it connects.`;

export const addRule = (page) => dialog(page, {
  title: "New forwarding rule", action: "Save",
  fields: [
    { name: "direction", label: "Direction", choices: [["push", "Push to the remote broker"], ["pull", "Pull from the remote broker"]] },
    { name: "source", label: "Queue or stream here", required: true, hint: "A rule that pulls can also name an exchange." },
    urlField,
    { ...passwordField, hint: "It is stored unencrypted in the broker’s file, and is never shown again." },
    { name: "as", label: "Queue, stream or MQTT topic there", placeholder: "the same name" },
    { name: "name", label: "Name of the rule", placeholder: "that of the queue or stream here" },
    fold("More options", [
      { name: "exchange", label: "Push to this exchange instead", placeholder: "none", when: pushes },
      { name: "from", label: "Start in the stream at", placeholder: "first, or next, an offset, a time or an age" },
      ...settings(),
    ]),
  ],
  async submit({ direction, url, password, ...values }) {
    const name = values.name || values.source;
    await rules.refuseExisting(name);
    await call("forward", { ...filled(values), url: password ? withPassword(url, password) : url, pull: direction === "pull" });
    return saved(name);
  },
});

export function editRule(page, rule) {
  const { name, source, "has-password": hasPassword } = rule;
  const pull = rule.direction === "pull";
  const hasFilter = pull && isMQTT(rule.url);
  dialog(page, {
    title: `Edit the rule ${quoted(name)}`, action: "Save",
    text: `It ${pull ? "pulls into" : "pushes"} the ${rule.kind} ${quoted(source)}. ` +
      (pull ? "" : "It keeps its position, so another remote broker gets only what has not been sent yet. ") +
      `To use another ${hasFilter ? "one" : "queue, stream or exchange, here or on the remote broker"}, delete the rule and add a new one.`,
    fields: [
      { ...urlField, value: rule.url },
      { ...passwordField, placeholder: hasPassword ? "the stored one is kept" : "none", when: (values) => !values["drop-password"] },
      hasPassword && { name: "drop-password", label: "Remove the stored password", type: "checkbox" },
      hasFilter && { name: "as", label: "Topic filter to pull", value: rule.as },
      fold("More options", optionFields(settings(rule), rule)),
    ],
    async submit({ url, password, "drop-password": dropsPassword, as, ...values }) {
      if (rule.as && as === "" && !values.key) throw new Error("give a topic filter, or a key to match");
      const latest = await rules.existing(name);
      const { reset = [], ...changes } = optionChanges(values, rule) ?? {};
      const emptied = Object.fromEntries(reset.map((option) => [option, zeros[option] ?? ""]));
      await call("forward", { ...changes, ...emptied, name, source, pull, as, url: changedURL(latest, url, password, dropsPassword) });
      return saved(name);
    },
  });
}
