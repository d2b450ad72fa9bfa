// The schedules, which publish a message at the times of a cron expression.
import { Message } from "../../coney.js";
import { showMessage } from "../actions/show.js";
import { confirm, dialog, openAfter } from "../dialog.js";
import { h } from "../dom.js";
import { fold } from "../field.js";
import { ago, bytes, printable, quoted, time } from "../format.js";
import { headersField } from "../headers.js";
import { localList } from "../listing.js";
import { nameChecks } from "../lookup.js";
import { amended, optionFields } from "../options.js";
import { call, mayChange, session } from "../session.js";
import { base64Of } from "../upload.js";
import { button, heading, loaded, muted, name, note, rowButton } from "../widgets.js";

const schedules = nameChecks("schedule", "schedules", { searchable: false });
const longestEdited = 256 << 10;

const timing = [
  { name: "cron", label: "When", required: true, placeholder: "0 3 * * *", hint: "The five fields of a crontab, or such as @daily or @every 90m." },
  { name: "zone", label: "Time zone", placeholder: "the broker’s, or such as Europe/Berlin" },
  { name: "missed", label: "Runs missed while the broker was stopped", choices: [["once", "make up one"], ["skip", "make up none"], ["all", "make up each"]] },
  { name: "target", label: "Queue or stream", hint: "With an exchange, this is the routing key." },
  { name: "exchange", label: "Exchange", placeholder: "none" },
];

const properties = [
  { name: "content-type", label: "Content type", placeholder: "application/json" },
  { name: "unique", label: "Unique key", placeholder: "none", hint: "A run is left out while a job with this key waits or runs. It is stored as a header." },
  { name: "ttl", label: "The message expires after", placeholder: "never, or such as 1h" },
  { name: "priority", label: "Priority", inputmode: "numeric" },
  { name: "transient", label: "Let a classic queue drop it at a restart", type: "checkbox" },
  { name: "fields", label: "Show the JSON body to Redis clients as fields", type: "checkbox" },
  { name: "timestamp", label: "Timestamp", placeholder: "the time of the run, or Unix seconds", inputmode: "numeric" },
  ...["Content encoding", "Correlation id", "Reply to", "Message id", "Type", "User id", "App id", "Cluster id"]
    .map((label) => ({ name: label.toLowerCase().replace(" ", "-"), label })),
];

// A text box would change a body that is binary or has carriage returns, so such a body can only be kept or replaced.
const isEditable = ({ body }) => body !== undefined && body.length <= longestEdited && !/[\0-\x08\x0b-\x1f]/.test(body);

function bodyFields(schedule) {
  const keeps = schedule && !isEditable(schedule);
  const keep = keeps && ["keep", `Keep the present one, of ${bytes(new Message(schedule).bytes().length)}`];
  return [
    { name: "body-from", label: "Body", choices: [keep, ["text", "Type it"], ["file", "Take it from a file"]].filter(Boolean) },
    { name: "body", label: "Text", type: "textarea", rows: 3, value: keeps ? undefined : schedule?.body, when: (values) => values["body-from"] === "text" },
    { name: "file", label: "File", type: "file", required: true, when: (values) => values["body-from"] === "file" },
  ];
}

// setSchedule creates a schedule, or edits one that SHOW-SCHEDULE has described.
const setSchedule = (page, schedule) => dialog(page, {
  title: schedule ? `Edit the schedule ${quoted(schedule.name)}` : "New schedule", action: "Save",
  fields: [
    !schedule && { name: "name", label: "Name", required: true },
    ...optionFields(timing, schedule), ...bodyFields(schedule), headersField(schedule),
    fold("Properties", optionFields(properties, schedule)),
  ],
  async submit({ name = schedule.name, "body-from": from, body, file, headers, target, ...values }) {
    if (!target && !values.exchange) throw new Error("name a queue, a stream or an exchange");
    const content = from === "text" ? { body } : from === "file" ? { body_base64: await base64Of(file) } :
      { body: schedule.body, body_base64: schedule.body_base64 };
    await (schedule ? schedules.existing(name) : schedules.refuseExisting(name));
    const { next } = await call("schedule", { ...amended(values, schedule), ...headers, ...content, name, target });
    return `Saved the schedule ${quoted(name)}.` + (session.status?.frozen ? "" : ` Its next run is at ${time(next)} UTC.`);
  },
});

const deleteSchedule = (page, { name }) => confirm(page, `Delete the schedule ${quoted(name)}?`, "The messages that it has published stay.", "Delete",
  async () => {
    await call("delete-schedule", { name });
    return `Deleted the schedule ${quoted(name)}.`;
  });

const run = (at) => [time(at), note(ago(at))];

function nextRun({ next }) {
  if (!mayChange() || session.status?.frozen) return muted("not running");
  return next ? run(next) : muted("none");
}

function tools(page, schedule) {
  const withMessage = (open) => () => openAfter(page, call("show-schedule", { name: schedule.name }), open);
  if (!mayChange()) return rowButton("View", schedule.name, withMessage((whole) => showMessage(page, printable(schedule.name), whole)));
  return [
    rowButton("Edit", schedule.name, withMessage((whole) => setSchedule(page, whole))),
    rowButton("Delete", schedule.name, () => deleteSchedule(page, schedule), "danger"),
  ];
}

const columns = (page) => [
  { title: "Name", cell: (s) => name(s.name) },
  { title: "When", cell: (s) => [h("code", name(s.cron)), note(s.zone ?? "the broker’s zone")] },
  { title: "Publishes to", cell: (s) => (s.exchange ? [name(s.exchange), note("with the key ", name(s.target))] : name(s.target)) },
  { title: "Next run (UTC)", cell: nextRun },
  { title: "Last run (UTC)", cell: (s) => (s.last ? run(s.last) : muted("never")) },
  { title: "Error", cell: (s) => s.error && h("div.error", printable(s.error)) },
  { title: "", cell: (s) => tools(page, s) },
];

// A vhost has at most 1,000 schedules, so they are fetched at once.
export const schedulesPage = (page) => () => [
  heading("Schedules", { actions: mayChange() && button("New schedule", () => setSchedule(page), "primary") }),
  loaded(page.ask("schedules"), ({ items }) => localList(page, items, {
    noun: "schedules", columns: columns(page), text: (s) => [s.name, s.target, s.exchange].join("\n"),
    nothing: "A schedule publishes a message again and again, at the times of a cron expression.",
  })),
];
