import { Message } from "../../coney.js";
import { hex } from "../body.js";
import { h } from "../dom.js";
import { bytes, count } from "../format.js";
import { Lane } from "../lane.js";
import { session } from "../session.js";
import { resultChart } from "../sql/chart.js";
import { starters, subjectQuery } from "../sql/starters.js";
import { button, card, empty, heading, loaded, muted, pager, segmented, table } from "../widgets.js";

const views = ["queues", "queue_messages", "delayed_messages", "streams", "stream_entries", "stream_latest", "stream_origins", "consumer_offsets", "consumer_groups",
  "pending", "lists", "list_items", "exchanges", "bindings", "policies", "schedules", "redactions",
  "mqtt_sessions", "mqtt_subscriptions", "mqtt_packets", "mqtt_retained_messages", "mqtt_wills"];
const maxCellLength = 2000;
const lane = new Lane();
const firstQuery = "SELECT vhost, name, length, bytes\nFROM streams\nORDER BY bytes DESC";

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

// SQLite never finds a blob equal to text, or like it.
const comparesBody = (query) => /\bbody["`\]]?\s*(==?|(NOT\s+)?(LIKE|GLOB)\b|IN\b)/i.test(query);

const noRows = (query) => empty("No rows", ...(comparesBody(query) ?
  [["The column ", h("code", "body"), " is a blob, so it matches no text. Search the column ", h("code", "text"), " instead."]] : []));

const rowsTable = ({ columns, rows }) => h("div.result", table(columns.map((title, i) =>
  ({ title: title || " ", numeric: typeof rows[0][i] === "number", cell: (row) => cell(row[i]) })), rows));

async function query(body) {
  const began = performance.now();
  const { columns, items, truncated } = await lane.call("query", { body });
  return { query: body, columns, rows: items.map((item) => item.values), truncated, ms: performance.now() - began };
}

export function sqlPage(page) {
  const { drafts } = session;
  drafts.sql ??= firstQuery;
  let result;
  let shownAs = "table";

  // run runs the query in the box. If write is given, it first puts the query that write returns into the box.
  async function run(write) {
    if (result && !result.value && !result.error) return;
    result = {};
    page.redraw();
    if (write) drafts.sql = await write();
    page.redraw();
    result = await query(drafts.sql).then((value) => ({ value }), (error) => ({ error }));
    page.redraw();
  }
  const submit = (event) => {
    event.preventDefault();
    run();
  };
  const showAs = (form) => {
    shownAs = form;
    page.redraw();
  };
  const start = (starter) => () => {
    showAs(starter.charted ? "chart" : "table");
    run(async () => starter.sql ?? starter.sqlFor(await query(subjectQuery).then(({ rows }) => rows[0], () => undefined)));
  };

  function answer(value) {
    const { rows, truncated, ms } = value;
    return [
      rows.length === 0 ? noRows(value.query) : [
        h("header", h("h2", "Result"), segmented("Show as", [["table", "Table"], ["chart", "Chart"]], shownAs, showAs)),
        h("div", { key: shownAs }, shownAs === "chart" ? (value.chart ??= resultChart(page, value))() : (value.table ??= rowsTable(value))),
      ],
      pager(`${truncated ? "Only the first " : ""}${count(rows.length, "row")}, in ${Math.round(ms)} ms`),
    ];
  }

  return () => [
    heading("SQL", { below: "One read-only query on the file, for at most 5 seconds and 1,000 rows. Credentials cannot be read." }),
    card(null, null, h("form.padded.stack", { onsubmit: submit },
      h("div.badges", muted("Start with"), starters.map((starter) => button(starter.title, start(starter), "chip starter"))),
      h("textarea.code", {
        name: "sql", "aria-label": "Query", rows: 6, spellcheck: "false", autocapitalize: "off", value: drafts.sql,
        oninput: (event) => {
          drafts.sql = event.target.value;
          page.redraw();
        },
        onkeydown: (event) => {
          if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) submit(event);
        },
      }),
      h("div.actions", h("button.primary", "Run"), muted("or Ctrl+Enter")),
      h("div.badges", muted("Views"), views.map((view) => button(view, start({ sql: `SELECT * FROM ${view} LIMIT 50` }), "chip"))))),
    result && card(null, null, loaded(result, answer)),
  ];
}
