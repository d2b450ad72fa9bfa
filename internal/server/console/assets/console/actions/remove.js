// Deleting and purging. Each dialog says what would be lost, from figures that it keeps fresh.
import { bindingsOf, rulesOf, sendersWarning } from "../dependants.js";
import { dialog } from "../dialog.js";
import { h } from "../dom.js";
import { count, inWords, number, quoted } from "../format.js";
import { go } from "../route.js";
import { call } from "../session.js";
import { loaded, notice } from "../widgets.js";

let lastId = 0;

// figures is a field that draws a verb's reply, and asks again each second while its dialog is open. Its value is the
// reply that was drawn last. warn gives a sentence to show below, and is called only once.
export function figures(verb, name, describe, warn) {
  const id = `figures-${++lastId}`;
  let result, warning;
  async function poll(redraw) {
    warning ??= await warn?.();
    result = await call(verb, { name }).then((value) => ({ value }), (error) => ({ error }));
    if (!document.getElementById(id)) return;
    redraw();
    setTimeout(poll, 1000, redraw);
  }
  function view(redraw) {
    if (!result) {
      result = {};
      poll(redraw);
    }
    return h("div.text", { id }, loaded(result, (info) => describe(info).map((text) => text && h("p", text))), warning && notice("warn", warning));
  }
  return { name: "shown", view, read: () => result.value };
}

const total = (parts) => parts.reduce((sum, [n = 0]) => sum + n, 0);

// messages turns [[2, "ready"], [1, "delayed"]] into "3 messages: 2 ready and 1 delayed".
function messages(parts, none = "no messages") {
  const present = parts.filter(([n]) => n > 0);
  if (present.length === 0) return none;
  return `${count(total(parts), "message")}: ${inWords(present.map(([n, state]) => `${number(n)} ${state}`))}`;
}

const readyIn = (queue) => [queue.ready, "ready"];
const lettersIn = (queue) => [queue["dead-letters"], "waiting to leave as dead letters"];
const contentsOf = (queue) => [readyIn(queue), [queue.unacked, "unacknowledged"], [queue.delayed, "delayed or waiting for a retry"], lettersIn(queue)];

const deletion = (page, kind, name, field, submit) => dialog(page, {
  title: `Delete the ${kind} ${quoted(name)}?`, action: "Delete", danger: true, fields: [field], submit,
});

// The queue of an MQTT session is named after its client.
const sessionOf = (name) => name.startsWith("amq.mqtt.") && `the MQTT session ${quoted(name.slice("amq.mqtt.".length))}`;

async function dependantsWarning(name, options, ...others) {
  const [senders, ...parts] = await Promise.all([sendersWarning(name, options), ...others, rulesOf([name], options)]);
  return [inWords(parts) && `This also deletes ${inWords(parts)}.`, senders].filter(Boolean).join(" ");
}

export function removeQueue(page, name) {
  const describe = (queue) => [
    `This cannot be undone. It holds ${messages(contentsOf(queue))}.`,
    queue.consumers > 0 && `Its ${count(queue.consumers, "consumer")} will be cancelled.`,
  ];
  const warn = () => dependantsWarning(name, {}, sessionOf(name), bindingsOf(name));
  deletion(page, "queue", name, figures("show-queue", name, describe, warn), async ({ shown }) => {
    const lookedEmpty = shown !== undefined && total(contentsOf(shown)) === 0;
    const deleted = await call("delete-queue", { name, "if-empty": lookedEmpty });
    go("queues");
    return `Deleted ${quoted(name)} with ${messages(contentsOf({ ...deleted, ready: deleted.count }))}.`;
  });
}

export function removeList(page, name) {
  const describe = ({ length }) => [`This cannot be undone. It holds ${count(length, "item")}.`];
  deletion(page, "list", name, figures("show-list", name, describe), async () => {
    const deleted = await call("delete-list", { name });
    go("lists");
    return `Deleted ${quoted(name)} with ${count(deleted.count, "item")}.`;
  });
}

const partsOf = ({ bindings, waiting }) => count(bindings, "binding") + (waiting ? ` and ${count(waiting, "delayed message")}` : "");

export function removeExchange(page, name, then) {
  const describe = (exchange) => [`This cannot be undone. It has ${partsOf(exchange)}.`];
  deletion(page, "exchange", name, figures("show-exchange", name, describe, () => dependantsWarning(name, { ofExchange: true })), async () => {
    const [last] = await Promise.all([call("show-exchange", { name }), call("delete-exchange", { name })]);
    then?.();
    return `Deleted ${quoted(name)} with ${partsOf(last)}.`;
  });
}

export function purgeQueue(page, name) {
  const describe = (queue) => [
    `This cannot be undone. It drops ${messages([readyIn(queue), lettersIn(queue)], "no ready messages")}.`,
    queue.delayed > 0 &&
      `Of the ${count(queue.delayed, "delayed message")}, it also drops those that wait for a retry. Those published with a delay stay.`,
    queue.unacked > 0 && `It leaves the ${count(queue.unacked, "unacknowledged message")}.`,
  ];
  dialog(page, {
    title: `Purge ${quoted(name)}?`, action: "Purge", danger: true, fields: [figures("show-queue", name, describe)],
    submit: async () => `Dropped ${count((await call("purge", { name })).count, "message")}.`,
  });
}
