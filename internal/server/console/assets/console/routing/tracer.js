// The box that traces a route. Its exchange, key and headers are in the address.
import { publish } from "../actions/publish.js";
import { destinationLink } from "../deadletters.js";
import { h } from "../dom.js";
import { field } from "../field.js";
import { number } from "../format.js";
import { headerEditor, headersOf } from "../headers.js";
import { call, mayChange, mayMonitor } from "../session.js";
import { badge, button, card, failure, muted } from "../widgets.js";

const mostHops = 300;
const mostNamed = 20;

// The address has a JSON array with [name, type, text] for each header.
function rowsIn(text = "[]") {
  try {
    return JSON.parse(text).map(([name, type, text]) => ({ name: String(name), type: String(type), text: String(text) }));
  } catch {
    return [];
  }
}

async function trace(exchange, key, rows) {
  const headers = headersOf(rows);
  const [reply, source] = await Promise.all([
    call("trace", { exchange, key, ...headers, count: mostHops, details: true }), exchange && call("show-exchange", { name: exchange }),
  ]);
  return { ...reply, source };
}

function verdict({ value, error }) {
  if (error || !value) return error && failure(error);
  const { items, reached, source } = value;
  const note = source.internal && " The exchange is internal, so only other exchanges can publish to it.";
  if (reached === 0) return [badge("no route", "warn"), ` It would reach no queue or stream${mayMonitor() ? "" : " that you may see"}.`, note];
  const named = [...new Map(items.filter((hop) => !hop["to-exchange"]).map((hop) => [hop.destination, hop])).values()].slice(0, mostNamed);
  return [badge("routed", "good"), " It would reach ", named.map((hop, i) => [i > 0 && ", ", destinationLink(hop)]),
    reached > named.length && (named.length ? ` and ${number(reached - named.length)} more` : `${number(reached)} queues and streams`), ".", note];
}

// tracer returns { box, hops }: the card, and the steps of the traced route.
export function tracer(page) {
  const { exchange = "", key = "", headers } = page.query;
  const rows = rowsIn(headers);
  // A trace costs the broker as much as routing a message, which is a lot if it reaches many queues. So it is repeated rarely.
  const result = (exchange || key) && page.ask("trace", { exchange, key, headers }, { every: 15_000, run: () => trace(exchange, key, rows) });
  const traced = result && !result.error && result.value;
  const known = page.ask("exchanges", { match: exchange, count: 50 }, { every: 0, slot: "suggestions" }).value?.items ?? [];
  const input = (name, value, more) => field({ name, value, oninput: (event) => page.set({ [name]: event.target.value }), ...more });
  const setRows = (rows) => page.set({ headers: JSON.stringify(rows.map(({ name, type, text }) => [name, type, text])) });
  const publishIt = () => publish(page, { ...(exchange ? { exchange, key } : { name: key }), headers: headersOf(rows) });
  const box = card("Where would a message go?", mayChange() && traced && !traced.source.internal && button("Publish it", publishIt, "quiet"),
    h("div.padded.stack",
      h("div.tester",
        input("exchange", exchange, { label: "Exchange", list: "exchanges", placeholder: "the default, which routes by name" }),
        h("datalist", { id: "exchanges" }, known.map((x) => h("option", { value: x.name }))),
        input("key", key, { label: "Routing key", placeholder: "such as eu.fr.paid" }),
        headerEditor(rows, setRows)),
      h("div.verdict", { role: "status" }, result ? verdict(result) : muted("Pick an exchange and type a key. Nothing is published."))));
  return { box, hops: traced ? traced.items : [] };
}
