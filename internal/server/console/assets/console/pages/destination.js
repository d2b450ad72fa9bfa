// What the pages of a queue, a stream and a list share.
import { bind, labelOf, unbind } from "../actions/bind.js";
import { History, chart } from "../chart.js";
import { deadLetterSources } from "../deadletters.js";
import { confirm } from "../dialog.js";
import { h } from "../dom.js";
import { bytes, compact, number, plain, printable, quoted, rate } from "../format.js";
import { actualKind } from "../lookup.js";
import { href } from "../route.js";
import { call, mayChange, session } from "../session.js";
import { badge, button, card, counter, empty, facts, heading, link, loaded, muted, name, pager, table } from "../widgets.js";

const traitTexts = {
  type: (type) => type,
  transient: () => "transient",
  exclusive: () => "exclusive",
  "auto-delete": () => "auto-delete",
  record: () => "recorder",
  "message-ttl": (ttl) => `ttl ${ttl}`,
  "max-age": (age) => `keeps ${age}`,
  "max-length": (n) => `max ${compact(n)}`,
  "max-bytes": (n) => `max ${bytes(n)}`,
  "dead-letter-exchange": () => "dead-letters",
  "retry-delay": (delay) => `retry ${delay}`,
  "max-priority": () => "priorities",
  "single-active": () => "single active",
  policy: (policy) => `policy ${printable(policy)}`,
};

export const traits = (info) => Object.entries(traitTexts).map(([key, text]) => info[key] !== undefined && badge(text(info[key])));

// destination draws the heading, and draws the content once the queue, stream or list is known to exist.
export function destination(page, kind, title, { actions, content, then }) {
  const result = page.ask("show-" + kind, { name: title }, { every: 1000, then });
  const { value, error } = result;
  const actual = actualKind(error);
  if (actual) location.replace(href(actual.replace(" ", "-") + "s", title));
  const above = h("a", { href: href(kind + "s") }, kind[0].toUpperCase() + kind.slice(1) + "s");
  const known = value && !error;
  const sources = known && kind !== "list" && deadLetterSources(page, title);
  return [
    heading(name(title), { above, below: known && [h("div.badges", traits(value)), sources], actions: known && mayChange() && actions(value) }),
    error?.code === "not-found" ?
      card(null, null, empty(`There is no ${kind} named ${quoted(title)}`, "It may have been deleted, or be in another vhost.")) : loaded(result, content),
  ];
}

// activity samples a destination's traffic. It charts the rates, and the levels that are passed to sample.
export function activity(page, title) {
  const history = new History();
  return {
    rate: (label, key) => [label, [rate(history.latest(key)), muted(" /s")]],
    sample(levels) {
      if (mayChange()) page.ask("traffic", { name: title }, { every: 1000, then: (counters) => history.add(performance.now(), levels, counters) });
    },
    view: (depth, series) => h("div.columns",
      chart(page, "Message rates", "per second", history, [["stored", "Stored"], ["delivered", "Delivered"], ["acked", "Acknowledged"]]),
      chart(page, depth, "messages", history, series)),
  };
}

const maxConsumers = 200;
const consumerTraits = (c) => [c.group && badge(["group ", name(c.group)]), c.standby && badge("standby"), c.exclusive && badge("exclusive")];

export function consumers(page, source, isStream) {
  const stop = (c) => confirm(page, `Stop the consumer ${quoted(c.tag)}?`,
    "It gets no more messages. Its client can still settle those that it holds.", "Stop it",
    () => call("close-consumer", { id: c.id, since: c.since }).then(() => "Stopped the consumer."));
  return card("Connected consumers", null, loaded(page.ask("consumers", { source }), ({ items }) => {
    const own = items.filter((c) => c.kind !== "exchange");
    return own.length === 0 ? empty("No consumer is connected") : [table([
      { title: "Consumer", cell: (c) => [name(c.consumer ?? c.tag), " ", consumerTraits(c)] },
      { title: "Client", cell: (c) => [badge(c.protocol), " ", muted(c.user && name(c.user + "@"), c.address)] },
      { title: "Prefetch", numeric: true, cell: (c) => (c.prefetch ? number(c.prefetch) : muted("none")) },
      counter("Unacked", "unacked"), counter("Delivered", "delivered"), isStream && counter("Lag", "lag"),
      session.who.admin && { title: "", cell: (c) => button("Stop", () => stop(c), "quiet danger") },
    ], own.slice(0, maxConsumers)), own.length > maxConsumers && pager(`The first ${maxConsumers} of ${number(own.length)}`)];
  }));
}

const settingText = (key, value) => (key.endsWith("bytes") ? bytes(value) : typeof value === "number" ? number(value) : name(plain(value)));

function inboundBindings(page, title) {
  const result = page.ask("bindings", { destination: title, count: 200, details: true }, { every: 5000 });
  return card("Bindings", mayChange() && button("Bind", () => bind(page, { destination: title }), "quiet"), loaded(result, ({ items, total }) => {
    const own = items.filter((b) => !b["to-exchange"]);
    return own.length === 0 ? empty("No exchange leads here", "It gets what is published to its name.") : [table([
      { title: "Exchange", cell: (b) => link("routing", b.exchange) },
      { title: "Matches", cell: (b) => (labelOf(b) ? h("code.matches", name(labelOf(b))) : muted("no key")) },
      mayChange() && { title: "", cell: (b) => button("Remove", () => unbind(page, b), "quiet danger") },
    ], own), total > items.length && pager(`The first ${items.length} of ${number(total)}. The routing page has them all.`)];
  }));
}

// settings lists the options in force. Every member of info that is not one of the counters is an option.
export function settings(page, info, counters) {
  const options = Object.entries(info).filter(([key]) => key !== "name" && !counters.includes(key))
    .map(([key, value]) => [key, settingText(key, value)]);
  return h("div.columns",
    card("Options in force", null, options.length ? h("div.padded", facts(options)) : empty("All options have their defaults")),
    inboundBindings(page, info.name));
}
