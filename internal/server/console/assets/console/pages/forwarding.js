// The rules that push to a remote broker, or pull from one.
import { confirm } from "../dialog.js";
import { h } from "../dom.js";
import { bytes, count, printable, quoted } from "../format.js";
import { brokerList } from "../listing.js";
import { href } from "../route.js";
import { call, mayChange, session } from "../session.js";
import { badge, button, editAndDelete, figure, heading, link, moment, muted, name, note, notice } from "../widgets.js";
import { addRule, editRule, isMQTT } from "./forwarding-form.js";

const tones = { up: "good", down: "bad", stopped: "warn" };
const causes = { stopped: "no server runs the rules", frozen: "the file is a snapshot" };

function state(rule) {
  if (!mayChange()) return badge("not running");
  if (rule.state === "down" && !rule.error) return badge("connecting", "warn");
  return [badge(rule.state, tones[rule.state]), causes[rule.state] && note(causes[rule.state])];
}

const localEnd = (rule) => rule.kind === "exchange" ?
  h("a", { href: href("routing", undefined, { exchange: rule.source }) }, name(rule.source)) : link(rule.kind + "s", rule.source);

const remoteEnd = (rule) => [
  name(rule.url),
  ["as", "exchange", "key", "prefix"].map((option) => rule[option] && note(`${option} `, name(rule[option]))),
];

// The broker keeps a rule's last error after the link is up again.
const lastError = (rule) => rule.error &&
  h("div.error", { class: rule.state !== "down" && "muted" }, printable(rule.error), note(moment(rule["error-time"])));

export const forwardColumns = [
  { title: "Rule", sort: "name", cell: (rule) => [name(rule.name), note(rule.direction === "pull" ? "pulls into " : "pushes ", localEnd(rule))] },
  { title: "Remote broker", cell: remoteEnd },
  { title: "State", cell: state },
  { title: "Lag", numeric: true, sort: "lag", cell: (rule) => (rule["lag-unknown"] ? muted("unknown") : figure(rule.lag)) },
  { title: "Last error", cell: lastError },
];

const traffic = { title: "Traffic", numeric: true, cell: (rule) => [`${bytes(rule["bytes-sent"])} out`, note(`${bytes(rule["bytes-received"])} in`)] };

function whatStays(rule) {
  if (rule.direction === "pull") {
    return "What has not been pulled stays on the remote broker, and what has arrived stays here. " +
      (isMQTT(rule.url) ? "The rule’s session stays there too, and goes on collecting messages." : "The rule’s position in a remote stream is forgotten.");
  }
  if (rule.kind === "queue") return `What has not been sent stays in the queue ${quoted(rule.source)}: ${count(rule.lag, "message")} just now.`;
  return `The stream ${quoted(rule.source)} keeps its entries, but the rule’s position is forgotten. ` +
    `What has not been sent will not be: ${count(rule.lag, "entry", "entries")} just now.`;
}

const deleteRule = (page, rule) => confirm(page, `Delete the rule ${quoted(rule.name)}?`, whatStays(rule), "Delete", async () => {
  await call("delete-forward", { name: rule.name });
  return `Deleted the rule ${quoted(rule.name)}.`;
});

export const forwardingPage = (page) => () => {
  const maySet = mayChange() && session.who.admin && !session.who.open;
  return [
    heading("Forwarding", { actions: maySet && button("New rule", () => addRule(page), "primary") }),
    mayChange() && session.who.open && notice("info", "A rule sends messages out of this broker, so only an administrator who has logged in may set one. ",
      h("a", { href: href("users") }, "Add a user"), " first, or use ", h("code", "coney forward add"), "."),
    brokerList(page, {
      verb: "forwards", noun: "rules",
      columns: [...forwardColumns, mayChange() && traffic, maySet && editAndDelete((rule) => editRule(page, rule), (rule) => deleteRule(page, rule))],
      nothing: "A rule pushes a queue or a stream to another coney, to RabbitMQ or to an MQTT broker, or pulls from one.",
    }),
  ];
};
