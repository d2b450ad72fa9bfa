// Where a queue's dead letters go, whose dead letters arrive somewhere, and what a dead letter says of itself.
import { h } from "./dom.js";
import { count, number, plain, quoted } from "./format.js";
import { kindOf } from "./lookup.js";
import { call } from "./session.js";
import { badge, link, name, notice } from "./widgets.js";

const mostNamed = 5;

export const reasons = { rejected: "rejected", expired: "expired", maxlen: "queue was full", delivery_limit: "delivery limit" };

// deathOf describes a message's latest death and its error for its row, or returns false. here is the queue that has it.
export function deathOf({ headers }, here) {
  const { "x-death": deaths, "x-coney-error": error } = headers;
  const [last, earliest] = Array.isArray(deaths) ? [deaths[0], deaths.at(-1)] : [];
  const first = headers["x-first-death-queue"] ?? earliest?.queue;
  const text = (value) => name(plain(value ?? ""));
  const reason = last?.reason && (Object.hasOwn(reasons, last.reason) ? reasons[last.reason] : text(last.reason));
  return Boolean(reason || error) && h("span.death",
    reason && (last.queue === here ? [badge(["earlier: ", reason]), "back in its queue"] : [badge(reason, "bad"), "in ", text(last.queue)]),
    reason && first !== undefined && first !== last.queue && [", first in ", text(first)],
    error && h("span.error", text(plain(error).slice(0, 300))));
}

const sourceFields = (name, ofExchange) => ({ name, "of-exchange": ofExchange, count: mostNamed + 1 });

// othersAmong leaves out a queue that sends its dead letters to itself.
function othersAmong({ items, total }, own, ofExchange) {
  const others = items.map((item) => item.name).filter((source) => ofExchange || source !== own);
  return { names: others.slice(0, mostNamed), total: total - (items.length - others.length) };
}

const series = (shown, total) => [shown.map((one, i) => [i > 0 && ", ", one]), total > shown.length && ` and ${number(total - shown.length)} more`];

// deadLetterWarning resolves to a sentence for a dialog that deletes a queue, a stream or an exchange. That is "" if no
// other queue sends its dead letters there.
export async function deadLetterWarning(name, { ofExchange } = {}) {
  const reply = await call("dead-letter-sources", sourceFields(name, ofExchange)).catch(() => null);
  if (!reply) return "Whether other queues send their dead letters here could not be checked.";
  const { names, total } = othersAmong(reply, name, ofExchange);
  const listed = series(names.map(quoted), total).flat(2).filter(Boolean).join("");
  return total === 0 ? "" : `${count(total, "queue sends its", "queues send their")} dead letters here: ${listed}. ` +
    "Unless those have another route, they will be dropped, or wait in an at-least-once queue.";
}

// deadLetterSources links to the queues whose dead letters arrive here. Finding them reads every queue, so it is polled rarely.
export function deadLetterSources(page, name, { ofExchange } = {}) {
  const { value, error } = page.ask("dead-letter-sources", sourceFields(name, ofExchange), { every: 30_000 });
  const { names, total } = value && !error ? othersAmong(value, name, ofExchange) : {};
  return total > 0 && h("p.letters", "Gets dead letters from ", series(names.map((source) => link("queues", source)), total), ".");
}

// findTargets returns { items, total } with the bindings that dead letters take. Without a key, it takes all of the exchange's.
async function findTargets({ exchange, key }) {
  if (exchange === "") {
    const kind = await kindOf(key);
    return kind === "queue" || kind === "stream" || kind === undefined ? { items: [{ destination: key, kind }], total: 1 } : { items: [], total: 0 };
  }
  const { type, alternate } = await call("show-exchange", { name: exchange });
  if (key !== undefined && type !== "headers") {
    const { items, reached } = await call("trace", { exchange, key, count: 100, details: true });
    return { items: items.filter((hop) => !hop["to-exchange"]), total: reached };
  }
  const { items, total } = await call("bindings", { exchange, count: 100, details: true });
  return alternate ? { items: [...items, { destination: alternate, kind: "exchange" }], total: total + 1 } : { items, total };
}

export const destinationLink = ({ destination, kind = "queue" }) => link(kind === "exchange" ? "routing" : kind + "s", destination);

// deadLetterTargets links to where a queue's dead letters go, by the settings in force.
export function deadLetterTargets(page, { "dead-letter-exchange": exchange, "dead-letter-key": key }) {
  if (exchange === undefined) return false;
  if (exchange === "" && key === undefined) return h("p.letters", "Each dead letter goes to the queue that its own key names.");
  const { value, error } = page.ask("dead-letter-targets", { exchange, key }, { every: 5000, run: () => findTargets({ exchange, key }) });
  if (error?.code === "not-found") return notice("warn", "Its dead letters have nowhere to go: there is no exchange named ", name(exchange), ".");
  const through = ["the exchange ", link("routing", exchange), key !== undefined && [" with the key ", h("code", name(key))]];
  if (error || !value) return exchange !== "" && h("p.letters", "Dead letters go to ", through, ".");
  if (value.total === 0) {
    return notice("warn", "Its dead letters have nowhere to go: ",
      exchange === "" ? ["there is no queue or stream named ", name(key)] : ["nothing that you may see is bound to ", through], ".");
  }
  const targets = [...new Map(value.items.map((one) => [one.kind + one.destination, one])).values()];
  const links = series(targets.slice(0, mostNamed).map(destinationLink), value.total > value.items.length ? value.total : targets.length);
  return h("p.letters", "Dead letters go ", exchange === "" ? "to " : ["through ", through, ", which leads to "], links, ".");
}
