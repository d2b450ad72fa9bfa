// The dialogs that destroy entries. Each says what goes and what stays, from figures that it keeps fresh.
import { figures } from "../actions/remove.js";
import { bindingsOf, rulesOf, sendersWarning } from "../dependants.js";
import { dialog, filled, warning } from "../dialog.js";
import { count, inWords, quoted } from "../format.js";
import { go } from "../route.js";
import { call } from "../session.js";

const entries = (n) => count(n, "entry", "entries");
const some = (n, ...nouns) => n > 0 && count(n, ...nouns);

// namedConsumersOf resolves to a phrase, or to false if there are none.
const namedConsumersOf = (name) => call("offsets", { name, count: 1 }).then(({ total }) => some(total, "named consumer"), () => "any named consumers");

const latestCopies = "the copies of the latest values";
const countedParts = (info) => [some(info.delayed, "delayed entry", "delayed entries"), some(info.groups, "group"), info.latest && latestCopies];

// contents is a field that calls describe with the reply of a verb, and with phrases for all that there is besides
// entries. survey gives the phrases that the reply has no counter for.
function contents(verb, name, { survey, describe, warn }) {
  let surveyed;
  return figures(verb, name, (info) => describe(info, [...countedParts(info), ...surveyed].filter(Boolean)), async () => {
    surveyed = await survey();
    return (await warn?.()) ?? "";
  });
}

// dropping is that field for a purge or a trim. what(info) says which entries are dropped.
const dropping = (name, what) => contents("show-stream", name, {
  survey: () => Promise.all([namedConsumersOf(name), rulesOf([name])]),
  describe: (info, parts) => [
    `${what(info)} Entries are dropped even if no one has read or forwarded them. This cannot be undone.`,
    parts.length > 0 && `The stream keeps ${inWords(parts)}.`,
    info.groups > 0 && "A dropped entry that is pending stays in its group's list for now, and is not delivered again.",
  ],
});

export const purge = (page, name, then) => dialog(page, {
  title: `Purge ${quoted(name)}?`, action: "Purge", danger: true,
  fields: [dropping(name, (info) => `This drops all that the stream holds: ${entries(info.length)}.`)],
  async submit() {
    const dropped = await call("purge-stream", { name });
    then();
    return `Dropped ${entries(dropped.count)}.`;
  },
});

export const trim = (page, name) => dialog(page, {
  title: `Trim ${quoted(name)}?`, action: "Trim", danger: true,
  fields: [
    dropping(name, (info) => `The stream has ${entries(info.length)}. This drops the oldest, until every limit that you give is met.`),
    { name: "max-length", label: "Keep at most this many entries", inputmode: "numeric" },
    { name: "max-bytes", label: "Keep at most this many bytes of bodies", placeholder: "such as 20MB" },
    { name: "max-age", label: "Drop the entries that arrived longer ago than", placeholder: "such as 7d" },
    { name: "before", label: "Drop the entries before", hint: "An offset, an id, or a time of arrival in UTC." },
  ],
  async submit({ shown, ...limits }) {
    const dropped = await call("trim", { ...filled(limits), name });
    return dropped.count > 0 ? `Dropped ${entries(dropped.count)}.` : warning("The stream is within these limits, so nothing was dropped.");
  },
});

// DELETE-STREAM deletes whichever kind has the name, so the verb checks that it is still the kind that the user meant.
const deletion = (page, kind, verb, name, about) => dialog(page, {
  title: `Delete the ${kind} ${quoted(name)}?`, action: "Delete", danger: true, fields: [contents(verb, name, about)],
  async submit({ shown }) {
    const { shadowed } = await call(verb, { name });
    if (shadowed) throw new Error("a queue, a stream or a list has the same name now, so nothing was deleted");
    const deleted = await call("delete-stream", { name, "if-empty": shown?.length === 0 && !shown.delayed });
    go("streams");
    return `Deleted ${quoted(name)} with ${entries(deleted.count)}.`;
  },
});

const consumersEnd = ({ consumers }) => consumers > 0 && `${count(consumers, "connected consumer")} will be stopped.`;

export const deleteStream = (page, name) => deletion(page, "stream", "show-stream", name, {
  survey: () => Promise.all([namedConsumersOf(name), bindingsOf(name), rulesOf([name])]),
  describe: (info, parts) => [
    `This destroys ${inWords([entries(info.length), ...parts])}. It cannot be undone.`, consumersEnd(info),
    info["super-stream"] && `It is a partition of ${quoted(info["super-stream"])}. Without it, keys go to other partitions or are refused.`,
  ],
  warn: () => sendersWarning(name),
});

export const deleteSuperStream = (page, name) => deletion(page, "super stream", "show-super-stream", name, {
  async survey() {
    const { items } = await call("partitions", { name }).catch(() => ({ items: [] }));
    const rules = await Promise.all([rulesOf([name], { ofExchange: true }), rulesOf(items.map((partition) => partition.name))]);
    return [items.some((partition) => partition.latest) && latestCopies, "any named consumers", ...new Set(rules)];
  },
  describe: (info, parts) => [
    `This destroys ${count(info.partitions, "partition")} with ${inWords([entries(info.length), ...parts])}. It cannot be undone.`, consumersEnd(info),
  ],
  warn: () => sendersWarning(name, { ofExchange: true }),
});
