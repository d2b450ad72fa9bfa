import { publish, purge, redrive, remove } from "../actions.js";
import { confirm } from "../dialog.js";
import { bytes, count, number } from "../format.js";
import { browser } from "../messages.js";
import { call, mayChange } from "../session.js";
import { button, stats, tabs } from "../widgets.js";
import { activity, consumers, destination, settings } from "./destination.js";

export function queuePage(page, name) {
  const traffic = activity(page, name);
  const ready = browser(page, {
    verb: "browse", name, title: "Ready messages",
    nothing: ["No message is ready", "Those that consumers hold, and delayed ones, are not shown here."],
  });
  const cancel = ({ id }) => confirm(page, "Drop this delayed message?", "This cannot be undone.", "Drop it",
    () => call("cancel-delayed", { name, id }).then(() => "Dropped the message."));
  const delayed = browser(page, {
    verb: "delayed", name, title: "Delayed messages, with the times they are due", when: "due",
    nothing: ["No message is waiting for its time"], tools: (message) => mayChange() && button("Drop", () => cancel(message), "quiet danger"),
  });

  const actions = (info) => [
    button("Publish", () => publish(page, { name }), "primary"),
    button("Redrive", () => redrive(page, name)),
    button("Purge", () => purge(page, name, info.ready), "danger"),
    button("Delete", () => remove(page, "queue", name, count(info.ready + info.unacked + (info.delayed ?? 0) + (info["dead-letters"] ?? 0), "message")), "danger"),
  ];

  function content(info) {
    traffic.sample({ ready: info.ready, unacked: info.unacked });
    return [
      stats(["Ready", number(info.ready)], ["Unacknowledged", number(info.unacked)], ["Size", bytes(info.bytes)],
        info.delayed && ["Delayed", number(info.delayed)], info["dead-letters"] && ["Dead letters waiting", number(info["dead-letters"])],
        mayChange() && traffic.rate("In", "stored"), mayChange() && traffic.rate("Out", "delivered")),
      tabs(page,
        ["messages", "Messages", ready],
        ["delayed", "Delayed", delayed, info.delayed],
        mayChange() && ["consumers", "Consumers", () => consumers(page, name), info.consumers],
        mayChange() && ["activity", "Activity", () => traffic.view("Depth", [["ready", "Ready"], ["unacked", "Unacknowledged"]])],
        ["settings", "Settings", () => settings(page, info, ["ready", "unacked", "bytes", "consumers", "delayed", "dead-letters"])]),
    ];
  }

  return () => destination(page, "queue", name, { actions, content });
}
