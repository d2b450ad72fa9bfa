// Exports and imports definitions, in the format of RabbitMQ's definitions.json.
import { dialog, toast, warning } from "../dialog.js";
import { h } from "../dom.js";
import { download } from "../download.js";
import { count, counted, number, printable, quoted } from "../format.js";
import { call, session } from "../session.js";
import { base64Of } from "../upload.js";
import { button, card, notice, sentence } from "../widgets.js";

const mostSkippedShown = 1000;

// indented leaves the text on one line in a browser that would change its numbers.
function indented(text) {
  if (!JSON.rawJSON) return text;
  return JSON.stringify(JSON.parse(text, (_, value, { source }) => (typeof value === "number" ? JSON.rawJSON(source) : value)), null, 2);
}

async function exportDefinitions() {
  try {
    const { body } = await call("definitions");
    download(new Blob([indented(body), "\n"], { type: "application/json" }), "definitions.json");
    const caution = JSON.parse(body).coney_warning;
    if (caution) toast(sentence(caution), "warn");
  } catch (error) {
    toast(`Nothing was exported: ${error.message}`, "bad");
  }
}

const contents = (s) => counted(
  [s.vhosts, "vhost"], [s.users, "user"], [s.permissions, "permission"], [s["topic-permissions"], "topic permission"],
  [s.policies, "policy", "policies"], [s.exchanges, "exchange"], [s.queues, "queue or stream", "queues and streams"], [s.bindings, "binding"],
  [s.forwards, "forwarding rule"]);

const skippedList = (skipped) => skipped.length > 0 && [
  h("p", `The import skips ${count(skipped.length, "thing")}`, skipped.length > mostSkippedShown && `, of which these are the first ${number(mostSkippedShown)}`, ":"),
  h("ul.skipped", { tabindex: 0, "aria-label": "Skipped" }, skipped.slice(0, mostSkippedShown).map((text) => h("li", printable(text)))),
];

async function importDefinitions(fields) {
  const summary = await call("import-definitions", fields);
  const imported = `Imported ${contents(summary)}.`;
  return summary.skipped.length ? warning(`${imported} Skipped ${count(summary.skipped.length, "thing")}.`) : imported;
}

// review shows the result of the dry run, and offers the import.
const review = (page, file, fields, summary) => dialog(page, {
  title: `Import ${quoted(file.name)}?`, action: "Import", submit: contents(summary) && (() => importDefinitions(fields)),
  text: [
    h("p", contents(summary) ? `It has ${contents(summary)}. Nothing has been changed yet.` : "It has nothing to import."),
    skippedList(summary.skipped),
    summary.users > 0 && notice("warn", "Its users replace those of the same name, with their passwords and tags. ",
      session.who.open ? "Once the broker has users, you must log in as one of them." : "That can end your own login."),
    summary.permissions + summary.policies + (summary.forwards ?? 0) > 0 &&
      notice("info", "Its permissions, policies and rules replace those of the same name. A policy with a lower limit drops messages at once."),
  ],
});

const chooseFile = (page) => dialog(page, {
  title: "Import definitions", action: "Check the file",
  text: `An import is all or nothing, and deletes nothing. Definitions that name no vhost go into ${quoted(session.vhost)}.`,
  fields: [{ name: "file", label: "File", type: "file", required: true }],
  async submit({ file }) {
    const fields = { body_base64: await base64Of(file) }; // the broker works out the encoding, as it does for the command line
    const summary = await call("import-definitions", { ...fields, "dry-run": true });
    const wasCancelled = !document.querySelector("dialog[open] [name=file]");
    if (!wasCancelled) setTimeout(() => review(page, file, fields, summary)); // after this dialog has closed, and given back the focus
  },
});

export const definitionsCard = (page) => card("Definitions", [button("Export", exportDefinitions), button("Import", () => chooseFile(page))],
  h("p.caption", "The vhosts, users, permissions, policies, exchanges, queues, bindings and forwarding rules of the whole broker, as RabbitMQ’s " +
    "definitions.json. An export has the hashes of the users’ passwords. It has no messages, schedules or passwords of rules."));
