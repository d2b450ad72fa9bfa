import { Message } from "../../coney.js";
import { hex } from "../body.js";
import { h } from "../dom.js";
import { bytes, count } from "../format.js";
import { call } from "../session.js";
import { button, card, empty, heading, loaded, muted, pager, table } from "../widgets.js";

const views = ["queues", "queue_messages", "delayed_messages", "streams", "stream_entries", "consumer_offsets", "consumer_groups", "pending", "lists", "list_items", "exchanges", "bindings", "policies",
  "mqtt_sessions", "mqtt_subscriptions", "mqtt_packets", "mqtt_retained_messages", "mqtt_wills"];
const maxCellLength = 2000;

// The query is kept outside the page, so that it is still there after a visit to another page.
let sql = "SELECT vhost, name, length, bytes\nFROM streams\nORDER BY bytes DESC";

const cut = (text, size) => [h("bdi", text.slice(0, maxCellLength)), (size || text.length > maxCellLength) && muted(` … ${bytes(size ?? text.length)}`)];

function cell(value) {
  if (value === null) return muted("NULL");
  if (typeof value !== "object") return cut(String(value));
  if (value.base64 === undefined) return value.number ?? cut(value.text, value.bytes);
  const blob = new Message({ body_base64: value.base64 });
  const [raw, text] = [blob.bytes(), blob.text()];
  if (/[\0-\x08\ufffd]/.test(text.slice(0, maxCellLength))) return cut(hex(raw.subarray(0, 64)), value.bytes > 64 ? value.bytes : undefined);
  return cut(text, value.bytes > raw.length ? value.bytes : undefined);
}

function answer({ columns, items, truncated, ms }) {
  const rows = items.map((item) => item.values);
  return [
    rows.length === 0 ? empty("No rows") : h("div.result", table(columns.map((title, i) =>
      ({ title: title || " ", numeric: typeof rows[0][i] === "number", cell: (row) => cell(row[i]) })), rows)),
    pager(`${truncated ? "Only the first " : ""}${count(rows.length, "row")}, in ${Math.round(ms)} ms`),
  ];
}

export function sqlPage(page) {
  let result, drawn;
  async function run(event) {
    event?.preventDefault();
    if (result && !result.value && !result.error) return;
    const began = performance.now();
    [result, drawn] = [{}, null];
    page.redraw();
    result = await call("query", { body: sql }).then((value) => ({ value: { ...value, ms: performance.now() - began } }), (error) => ({ error }));
    page.redraw();
  }
  const sample = (view) => () => {
    sql = `SELECT * FROM ${view} LIMIT 50`;
    run();
  };
  return () => [
    heading("SQL", { below: "One read-only query on the file, for at most 5 seconds and 1,000 rows. Credentials cannot be read." }),
    card(null, null, h("form.padded.stack", { onsubmit: run },
      h("textarea.code", {
        name: "sql", "aria-label": "Query", rows: 5, spellcheck: "false", autocapitalize: "off", value: sql,
        oninput: (event) => {
          sql = event.target.value;
          page.redraw();
        },
        onkeydown: (event) => {
          if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) run(event);
        },
      }),
      h("div.actions", h("button.primary", "Run"), muted("or Ctrl+Enter")),
      h("div.badges", muted("Views"), views.map((view) => button(view, sample(view), "chip"))))),
    result && card(null, null, loaded(result, (value) => (drawn ??= answer(value)))),
  ];
}
