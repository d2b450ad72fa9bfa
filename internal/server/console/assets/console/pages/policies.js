// The policies, in the order in which they are tried.
import { confirm, dialog, warning } from "../dialog.js";
import { h } from "../dom.js";
import { fold } from "../field.js";
import { counted, inWords, number, printable, quoted } from "../format.js";
import { brokerList } from "../listing.js";
import { nameChecks } from "../lookup.js";
import { amended, optionFields } from "../options.js";
import { call, hasTag, mayChange, session } from "../session.js";
import { badge, button, editAndDelete, heading, muted, name, note, notice } from "../widgets.js";

const policies = nameChecks("policy", "policies");

const kinds = {
  all: "queues, streams and exchanges", queues: "queues and streams", classic_queues: "classic queues", quorum_queues: "quorum queues",
  streams: "streams", exchanges: "exchanges",
};
const limits = ["message-ttl", "max-length", "max-bytes"];
const moreSettings = {
  "More for queues": ["overflow", "expires", "dead-letter-key", "dead-letter-exchange", "dead-letter-strategy", "delivery-limit", "ack-timeout"],
  "More for streams": ["max-age", "segment-bytes"],
  "For exchanges": ["alternate"],
};
const settings = [limits, Object.values(moreSettings)].flat(2);

const reach = ({ queues, streams, exchanges }) => counted([queues, "queue"], [streams, "stream"], [exchanges, "exchange"]);

function outcome(policy, reached) {
  const saved = `Saved the policy ${quoted(policy)}.`;
  return reach(reached) ? `${saved} It applies to ${reach(reached)}.` : warning(`${saved} It applies to nothing yet. ` +
    "A name must match its pattern and no earlier policy, and the queue or stream must have every one of its settings.");
}

const fields = (policy) => [
  !policy && { name: "name", label: "Name", required: true },
  ...optionFields([
    { name: "pattern", label: "Names that match", required: policy?.pattern !== "", placeholder: "^jobs\\.", hint: "A regular expression." },
    {
      name: "apply-to", label: "Among", choices: Object.entries(kinds),
      hint: "“Most messages” reaches streams, and a delivery limit reaches classic queues, only if you choose just those.",
    },
    { name: "priority", label: "Priority", placeholder: "0", hint: "Of the policies that match a name, only the highest applies." },
    ...limits,
  ], policy),
  ...Object.entries(moreSettings).map(([title, names]) => fold(title, optionFields(names, policy))),
  policy?.["rabbitmq-keys"] && {
    name: "keep-rabbitmq-keys", type: "checkbox", checked: true, label: `Keep RabbitMQ’s ${inWords(policy["rabbitmq-keys"].map(printable))}`,
    hint: "Such a key sets nothing here, but can keep the policy from some types of queue.",
  },
];

// setPolicy creates a policy, or edits the one that is given.
const setPolicy = (page, policy) => dialog(page, {
  title: policy ? `Edit the policy ${quoted(policy.name)}` : "New policy", action: "Save", fields: fields(policy),
  text: notice("info", "A policy takes effect at once. Messages and entries beyond a new or lower limit are dropped or dead-lettered, and do not come back."),
  async submit({ name = policy.name, "keep-rabbitmq-keys": keepsKeys = true, ...values }) {
    const latest = await (policy ? policies.existing(name) : policies.refuseExisting(name));
    const wanted = amended(values, policy, latest);
    // The default exchange has an empty name, so its field cannot be emptied. It goes when the queue for dead letters does.
    const dropsDeadLetters = policy?.["dead-letter-key"] && !wanted["dead-letter-key"];
    if (dropsDeadLetters) wanted["dead-letter-exchange"] ||= undefined;
    return outcome(name, await call("policy", { ...wanted, name, "keep-rabbitmq-keys": keepsKeys }));
  },
});

const deletePolicy = (page, policy) => confirm(page, `Delete the policy ${quoted(policy.name)}?`,
  reach(policy) ? `It applies to ${reach(policy)}. Each goes back to its own options, and gets the next policy that matches. ` +
    "If those have lower limits, messages are dropped at once." : "It applies to nothing just now.",
  "Delete", async () => {
    await call("delete-policy", { name: policy.name });
    return `Deleted the policy ${quoted(policy.name)}.`;
  });

function settingsOf(policy) {
  const badges = [
    ...settings.filter((key) => policy[key] !== undefined).map((key) => badge(`${key} ${printable(String(policy[key]))}`)),
    ...(policy["rabbitmq-keys"] ?? []).map((key) => badge(`RabbitMQ’s ${printable(key)}`)),
  ];
  return badges.length ? h("div.badges.settings", badges) : muted("none");
}

export const policiesPage = (page) => () => [
  heading("Policies", {
    below: "They are tried from the top, and only the first that matches applies.",
    actions: mayChange() && (session.who.admin || hasTag("policymaker")) && button("New policy", () => setPolicy(page), "primary"),
  }),
  brokerList(page, {
    verb: "policies", every: 5000,
    columns: [
      { title: "Name", cell: (policy) => name(policy.name) },
      { title: "Priority", numeric: true, cell: (policy) => number(policy.priority) },
      { title: "Matches", cell: (policy) => [h("code", name(policy.pattern)), note(kinds[policy["apply-to"]])] },
      { title: "Settings", cell: settingsOf },
      { title: "Applies to", cell: (policy) => reach(policy).replace(/(?<=\d) /g, "\u00a0") || muted("nothing") },
      mayChange() && editAndDelete((policy) => setPolicy(page, policy), (policy) => deletePolicy(page, policy)),
    ],
    nothing: "A policy gives settings to the queues, streams and exchanges whose names match a pattern.",
  }),
];
