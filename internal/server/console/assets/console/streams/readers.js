// The tab of a stream's groups, named consumers and connected consumers.
import { confirm, dialog, filled } from "../dialog.js";
import { count, number, quoted } from "../format.js";
import { brokerList } from "../listing.js";
import { nameChecks } from "../lookup.js";
import { consumers } from "../pages/destination.js";
import { call, mayChange } from "../session.js";
import { button, counter, muted, name } from "../widgets.js";
import { groupLink, groupView } from "./group.js";

const positionField = (label, value) => ({
  name: "from", label, value, required: true, hint: "first, last, next, an offset, an id, a time of arrival in UTC, or an age such as 10m",
});

const createGroup = (page, stream) => dialog(page, {
  title: "New group", action: "Create", text: "A group gives each entry to one of its consumers.",
  fields: [{ name: "group", label: "Name", required: true }, positionField("Start at", "next")],
  async submit(values) {
    await nameChecks("group", "groups", { fields: { name: stream } }).refuseExisting(values.group);
    await call("group", { ...filled(values), name: stream });
    return `Created the group ${quoted(values.group)}.`;
  },
});

const deleteGroup = (page, stream, group) => confirm(page, `Delete the group ${quoted(group.name)}?`,
  `This forgets its place in the stream, its ${count(group.consumers, "consumer")} and its ` +
  `${count(group.pending, "pending entry", "pending entries")}, and stops the consumers that are connected. The entries stay in the stream.`, "Delete",
  () => call("delete-group", { name: stream, group: group.name }).then(() => `Deleted ${quoted(group.name)}.`));

async function setOffset(stream, consumer, from) {
  const { offset, lag } = await call("offset", { name: stream, consumer, from });
  return `${quoted(consumer)} resumes at offset ${number(offset)}, with ${count(lag, "entry", "entries")} to read.`;
}

const createConsumer = (page, stream) => dialog(page, {
  title: "New named consumer", action: "Create",
  text: "A client that consumes under this name starts at this place, and the broker stores its progress.",
  fields: [{ name: "consumer", label: "Name", required: true }, positionField("Start at", "next")],
  async submit({ consumer, from }) {
    await nameChecks("consumer", "offsets", { fields: { name: stream }, key: "consumer" }).refuseExisting(consumer);
    return setOffset(stream, consumer, from);
  },
});

const ruleNote = (consumer) => (consumer.startsWith("forward:") ? " A forwarding rule keeps its place under this name." : "");

const moveConsumer = (page, stream, { consumer, offset }) => dialog(page, {
  title: `Move ${quoted(consumer)}`, action: "Move",
  text: `From an earlier place it gets entries again, and from a later one it misses some. It must not be connected.${ruleNote(consumer)}`,
  fields: [positionField("Resume at", String(offset))],
  submit: ({ from }) => setOffset(stream, consumer, from),
});

const deleteConsumer = (page, stream, { consumer }) => confirm(page, `Delete the named consumer ${quoted(consumer)}?`,
  `This forgets its place in the stream. The entries stay.${ruleNote(consumer)}`, "Delete",
  () => call("delete-offset", { name: stream, consumer }).then(() => `Deleted ${quoted(consumer)}.`));

// entryLink returns a button that shows the entry at an offset.
export function readers(page, stream, entryLink) {
  const oneGroup = groupView(page, stream, entryLink);
  const tool = (text, act, row, tone) => button(text, () => act(page, stream, row), tone);

  const groups = () => brokerList(page, {
    verb: "groups", fields: { name: stream }, title: "Groups", prefix: "groups-", tools: mayChange() && tool("New group", createGroup),
    columns: [
      { title: "Group", sort: "name", cell: (group) => groupLink(page, group.name) },
      { title: "Last delivered id", cell: (group) => muted(group["last-id"]) },
      counter("Consumers", "consumers"), counter("Pending", "pending"), counter("Lag", "lag"),
      mayChange() && { title: "", cell: (group) => tool("Delete", deleteGroup, group, "quiet danger") },
    ],
  });

  const offsets = () => brokerList(page, {
    verb: "offsets", fields: { name: stream }, title: "Named consumers", noun: "named consumers", prefix: "offsets-",
    tools: mayChange() && tool("New named consumer", createConsumer),
    columns: [
      { title: "Consumer", sort: "name", cell: (row) => name(row.consumer) },
      { title: "Resumes at", numeric: true, cell: (row) => entryLink(row.offset) },
      counter("Lag", "lag"),
      mayChange() && { title: "", cell: (row) => [tool("Move", moveConsumer, row, "quiet"), tool("Delete", deleteConsumer, row, "quiet danger")] },
    ],
  });

  return (info) => (page.query.group === undefined ? [groups(), offsets(), mayChange() && consumers(page, stream, true)] : oneGroup(info));
}
