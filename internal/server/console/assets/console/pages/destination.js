// What the pages of a queue, a stream and a list share.
import { History, chart } from "../chart.js";
import { confirm } from "../dialog.js";
import { h } from "../dom.js";
import { bytes, compact, number, pairs, plain, printable, quoted, rate } from "../format.js";
import { href } from "../route.js";
import { call, mayChange, session } from "../session.js";
import { badge, button, card, counter, empty, facts, heading, loaded, muted, name, pager, table } from "../widgets.js";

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
  const actual = error?.code === "wrong-type" && error.message.match(/ is a (queue|stream|list), not a \w+$/)?.[1];
  if (actual) location.replace(href(actual + "s", title));
  const above = h("a", { href: href(kind + "s") }, kind[0].toUpperCase() + kind.slice(1) + "s");
  const known = value && !error;
  return [
    heading(name(title), { above, below: known && h("div.badges", traits(value)), actions: known && mayChange() && actions(value) }),
    error?.code === "not-found" ? card(null, null, empty(`There is no ${kind} named ${quoted(title)}`, "It may have been deleted, or be in another vhost.")) :
      loaded(result, content),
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

export function consumers(page, source, isStream) {
  const stop = (c) => confirm(page, `Stop the consumer ${quoted(c.tag)}?`, "It gets no more messages. Its client can still settle those that it holds.", "Stop it",
    () => call("close-consumer", { id: c.id }).then(() => "Stopped the consumer."));
  return card("Connected consumers", null, loaded(page.ask("consumers", { source }), ({ items }) => {
    const own = items.filter((c) => c.kind !== "exchange");
    return own.length === 0 ? empty("No consumer is connected") : [table([
      { title: "Consumer", cell: (c) => [name(c.consumer ?? c.tag), " ", c.group && badge(["group ", name(c.group)]), c.standby && badge("standby"), c.exclusive && badge("exclusive")] },
      { title: "Client", wide: true, cell: (c) => [badge(c.protocol), " ", muted(c.user && name(c.user + "@"), c.address)] },
      { title: "Prefetch", numeric: true, wide: true, cell: (c) => (c.prefetch ? number(c.prefetch) : muted("none")) },
      counter("Unacked", "unacked"), counter("Delivered", "delivered", { wide: true }), isStream && counter("Lag", "lag"),
      session.who.admin && { title: "", cell: (c) => button("Stop", () => stop(c), "quiet danger") },
    ], own.slice(0, maxConsumers)), own.length > maxConsumers && pager(`The first ${maxConsumers} of ${number(own.length)}`)];
  }));
}

const settingText = (key, value) => (key.endsWith("bytes") ? bytes(value) : typeof value === "number" ? number(value) : name(plain(value)));

// settings lists the options that are set. Every member of info that is not one of the counters is an option.
export function settings(page, info, counters) {
  const options = Object.entries(info).filter(([key]) => key !== "name" && !counters.includes(key));
  const bindings = page.ask("bindings", { destination: info.name, count: 200 }, { every: 5000 });
  return h("div.columns",
    card("Options", null, options.length ? h("div.padded", facts(options.map(([key, value]) => [key, settingText(key, value)]))) : empty("All options have their defaults")),
    card("Bindings", null, loaded(bindings, ({ items, total }) => {
      const own = items.filter((b) => !b["to-exchange"]);
      return own.length === 0 ? empty("No exchange leads here", "It gets what is published to its name.") : [table([
        { title: "Exchange", cell: (b) => h("a", { href: href("routing", undefined, { match: b.exchange }) }, name(b.exchange)) },
        { title: "Key", cell: (b) => h("code", b.key || b.headers ? name([b.key, pairs(b.headers)].join(" ").trim()) : muted("none")) },
      ], own), total > items.length && pager(`The first ${items.length} of ${number(total)}`)];
    })));
}
