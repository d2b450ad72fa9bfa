import { changeQueue } from "../actions/declare.js";
import { publish } from "../actions/publish.js";
import { redrive } from "../actions/redrive.js";
import { purgeQueue, removeQueue } from "../actions/remove.js";
import { browser, delayedMessages } from "../browser.js";
import { deadLetterTargets } from "../deadletters.js";
import { ago, bytes, number } from "../format.js";
import { mayChange } from "../session.js";
import { badge, button, name, stats, tabs } from "../widgets.js";
import { activity, consumers, destination, settings } from "./destination.js";
import { jobFinder } from "./job.js";

const counters = ["ready", "unacked", "bytes", "consumers", "delayed", "dead-letters"];

const holderOf = ({ holder, protocol, user, address, connection, since }) => [
  holder && [badge(protocol), holder === "get" ? "fetched by " : ["held by the consumer ", name(holder), " of "],
    user && name(user + "@"), address, connection && ` (#${connection})`, ", "],
  `delivered ${ago(since)}`,
];

export function queuePage(page, title) {
  const traffic = activity(page, title);
  const messages = (verb, look) => browser(page, { verb, fields: { name: title }, here: title, ...look });
  const ready = messages("browse", {
    title: "Ready messages", nothing: ["No message is ready", "Delayed messages, and those that consumers hold, are not shown here."],
  });
  const unacked = messages("unacked", {
    title: "Unacknowledged messages, with the times they were delivered", when: "since", note: holderOf, nothing: ["No consumer holds a message"],
  });
  const delayed = delayedMessages(page, title);
  const job = jobFinder(page, title);

  const actions = () => [
    button("Publish", () => publish(page, { name: title }), "primary"),
    button("Change options", () => changeQueue(page, title)),
    button("Redrive", () => redrive(page, title)),
    button("Purge", () => purgeQueue(page, title), "danger"),
    button("Delete", () => removeQueue(page, title), "danger"),
  ];

  function content(info) {
    traffic.sample({ ready: info.ready, unacked: info.unacked });
    return [
      stats(["Ready", number(info.ready), bytes(info.bytes)], ["Unacknowledged", number(info.unacked)], ["Delayed", number(info.delayed ?? 0)],
        info["dead-letters"] && ["Dead letters waiting", number(info["dead-letters"])],
        mayChange() && traffic.rate("In", "stored"), mayChange() && traffic.rate("Out", "delivered")),
      deadLetterTargets(page, info),
      tabs(page,
        ["messages", "Messages", () => ready(info.ready)],
        mayChange() && ["unacked", "Unacknowledged", () => unacked(info.unacked), info.unacked],
        ["delayed", "Delayed", () => delayed(info.delayed ?? 0), info.delayed],
        ["job", "Find a job", job],
        mayChange() && ["consumers", "Consumers", () => consumers(page, title), info.consumers],
        mayChange() && ["activity", "Activity", () => traffic.view("Depth", [["ready", "Ready"], ["unacked", "Unacknowledged"]])],
        ["settings", "Settings", () => settings(page, info, counters)]),
    ];
  }

  return () => destination(page, "queue", title, { actions, content });
}
