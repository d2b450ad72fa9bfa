// The notices that stand above every page.
import { confirm, warning } from "./dialog.js";
import { h } from "./dom.js";
import { count, time } from "./format.js";
import { call, isCurrent, mayAdminister, session } from "./session.js";
import { button, name, notice, sentence } from "./widgets.js";

function connection() {
  const { client, silentSince, whyUnavailable } = session;
  if (client?.state !== "open") {
    return notice("warn", h("b", "Disconnected from the broker. "), whyUnavailable && sentence(whyUnavailable) + " ",
      "What you see may be out of date. Reconnecting…");
  }
  return silentSince && notice("warn", h("b", `The broker has not answered since ${time(silentSince).slice(-8)} UTC. `),
    "It may be busy, paused or cut off. What you see may be out of date.");
}

function unreachableNodes() {
  const lost = session.nodes.filter((node) => !node.reachable && node.role !== "expected");
  return lost.length > 0 && notice("warn", h("b", "The cluster’s leader cannot reach "), lost.map((node, i) => [i > 0 && ", ", name(node.name)]), ".");
}

const omissionTexts = {
  path: (path, messages) => ["The field ", h("code", name(path)), ` is redacted in ${count(messages, "message")}. `],
  header: (header, messages) => ["The header ", h("code", name(header)), ` is redacted in ${count(messages, "message")}. `],
  unparsed: (_, messages) => `${count(messages, "message was", "messages were")} left out for not being JSON. `,
  filter: () => "Messages were chosen by their content. ",
  span: () => "Messages were chosen by their age. ",
};

function omissions(frame) {
  const rows = frame.ask("query", { body: "SELECT kind, name, number FROM omission" }, { every: 0 }).value?.items ?? [];
  const texts = rows.map(({ values: [kind, ...rest] }) => Object.hasOwn(omissionTexts, kind) && omissionTexts[kind](...rest)).filter(Boolean);
  return texts.length > 0 && notice("info", h("b", "This file is not complete. "), texts);
}

const thaw = (frame) => confirm(frame, "Thaw this file?",
  "Messages that are past their time expire at once, retention drops old entries, and schedules and forwarding rules start to run.", "Thaw",
  async () => ((await call("thaw")).thawed ? "Thawed the file." : warning("The file had been thawed already.")));

export function banners(frame) {
  const { alarms = {}, view, frozen, file } = session.status ?? {};
  // A thaw needs an administrator who has logged in.
  const thawButton = mayAdminister() && !session.who.open && [" ", button("Thaw", () => thaw(frame), "link")];
  return h("div.banners",
    connection(),
    isCurrent() && unreachableNodes(),
    Object.entries(alarms).map(([alarm, cause]) => notice("bad", h("b", `Alarm: ${alarm}. `), sentence(cause), alarm === "frozen" && thawButton)),
    view && notice("info", h("b", name(file.split(/[\\/]/).at(-1))), " is open read-only, and nothing in it expires."),
    frozen && !view && !alarms.frozen && notice("info", "This file is a frozen snapshot: nothing expires or is forwarded until ", h("code", "coney thaw"), ".", thawButton),
    (view || frozen) && session.who.admin && omissions(frame),
    session.login.whyNoToken && notice("info", `This login will not survive a reload, since no token could be made: ${session.login.whyNoToken}.`));
}
