import { reasons } from "../deadletters.js";
import { dialog, filled, warning } from "../dialog.js";
import { count, number, quoted } from "../format.js";
import { headersField } from "../headers.js";
import { call } from "../session.js";

const causes = {
  "no-queue": "their queue no longer exists",
  denied: "you may not write to their queue",
  full: "their queue is full",
  duplicate: "their queue has a job with the same unique key",
  "already-back": "they are in the queue that they died in already",
};

function outcome(result, isDryRun) {
  const staying = Object.entries(causes).filter(([cause]) => result[cause]).map(([cause, text]) => `${number(result[cause])} because ${text}`);
  if (result.moved === 0 && staying.length === 0) return warning("No dead letter here matches, so nothing was sent back.");
  const moved = count(result.moved, "message");
  const text = isDryRun ? `Nothing was moved. A redrive would send back ${result.moved ? "up to " : ""}${moved}.` : `Sent back ${moved}.`;
  return staying.length ? warning(`${text} Some stay: ${staying.join("; ")}.`) : text;
}

export const redrive = (page, name) => dialog(page, {
  title: `Redrive ${quoted(name)}?`, action: "Redrive",
  text: "Each dead letter goes back to the queue that it last died in. Other messages stay.",
  fields: [
    { name: "origin", label: "Only those from the queue", placeholder: "any" },
    { name: "reason", label: "Only those with the reason", choices: [["", "any"], ...Object.entries(reasons)] },
    { name: "count", label: "At most", placeholder: "all", inputmode: "numeric" },
    {
      more: "Select by key or header",
      fields: [
        { name: "key", label: "Only those whose original key matches", placeholder: "any, or a pattern such as eu.#" },
        headersField({}, { label: "Only those with the headers", plain: true }),
      ],
    },
    { name: "dry-run", label: "Only count them", type: "checkbox" },
  ],
  async submit({ headers, ...values }) {
    // The verb takes a count of 0 for no limit.
    if (!/^(0*[1-9]\d*)?$/.test(values.count)) throw new Error("“At most” must be 1 or more, or empty for all");
    return outcome(await call("redrive", { ...filled(values), ...headers, name }), values["dry-run"]);
  },
});
