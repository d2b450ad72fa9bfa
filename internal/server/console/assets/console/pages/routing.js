// The routing picture: a tree for each exchange, in which the route of a given key is highlighted.
import { create, headersField, publish, remove } from "../actions.js";
import { confirm, dialog, headersOf } from "../dialog.js";
import { h } from "../dom.js";
import { count, number, pairs, printable, quoted } from "../format.js";
import { icon } from "../icons.js";
import { href } from "../route.js";
import { call, mayChange } from "../session.js";
import { badge, button, card, empty, failure, heading, link, loaded, muted, name, pager, search } from "../widgets.js";

const maxBindings = 300;
const maxExchanges = 1000;

const identity = (b) => JSON.stringify([b.exchange, b.destination, b["to-exchange"], b.key, pairs(b.headers), b.via ?? "binding"]);

export function routingPage(page) {
  const bind = (exchange) => dialog(page, {
    title: `Bind to ${quoted(exchange)}`, action: "Bind",
    fields: [
      { name: "destination", label: "Queue, stream or exchange", required: true },
      { name: "to-exchange", label: "It is an exchange", type: "checkbox" },
      { name: "key", label: "Key", placeholder: "such as eu.*.paid or orders.#" }, headersField,
    ],
    submit: (values) => call("bind", { ...values, exchange, headers: headersOf(values.headers) }).then(() => "Bound."),
  });
  const unbind = ({ via, ...binding }) => confirm(page, "Remove this binding?",
    `${quoted(binding.destination)} will no longer get from ${quoted(binding.exchange)} what matches it.`, "Remove",
    () => call("unbind", binding).then(() => "Removed the binding."));

  function tester(exchanges, trace) {
    const { exchange = "", key = "", headers = "" } = page.query;
    const input = (name, value, more) => ({ name, value, autocomplete: "off", spellcheck: "false", oninput: (event) => page.set({ [name]: event.target.value }), ...more });
    const matchesHeaders = exchanges.some((x) => x.type === "headers" && x.bindings > 0);
    return card("Where would a message go?", mayChange() && exchange && button("Publish it", () => publish(page, { exchange, key }), "quiet"),
      h("div.padded.stack",
        h("div.tester",
          h("label.field", h("span", "Exchange"), h("select", input("exchange", exchange, { key: exchanges.length }),
            h("option", { value: "" }, "default, by name"), exchanges.map((x) => h("option", { value: x.name }, printable(x.name))))),
          h("label.field", h("span", "Routing key"), h("input", input("key", key, { placeholder: "such as eu.fr.paid" }))),
          (matchesHeaders || headers) && h("label.field", h("span", "Headers"), h("input", input("headers", headers, { placeholder: "NAME=VALUE, NAME=VALUE" })))),
        h("div.verdict", { role: "status" }, trace ? verdict(trace) : muted("Pick an exchange and type a key. Nothing is published."))));
  }

  function verdict({ value, error }) {
    if (error || !value) return error && failure(error);
    const reached = [...new Set(value.items.filter((hop) => !hop["to-exchange"]).map((hop) => hop.destination))];
    if (reached.length === 0) return [badge("dropped", "warn"), " It would reach no queue or stream."];
    return [badge("routed", "good"), " It would reach ", reached.slice(0, 20).map((to, i) => [i > 0 && ", ", link("queues", to)]),
      reached.length > 20 && ` and ${number(reached.length - 20)} more`, "."];
  }

  function picture(exchanges, bindings, hops, streams, match) {
    const byName = new Map(exchanges.map((x) => [x.name, x]));
    const taken = new Set(hops.map(identity));
    const alternates = exchanges.filter((x) => x.alternate && (!match || x.name.toLowerCase().includes(match.toLowerCase())))
      .map((x) => ({ exchange: x.name, destination: x.alternate, "to-exchange": true, key: "", via: "alternate" }));
    const traced = hops.filter((hop) => hop.via === "binding" || hop.via === "alternate").slice(0, maxBindings);
    const edges = [...new Map([...bindings, ...alternates, ...traced].map((b) => [identity(b), b])).values()];
    const from = Map.groupBy(edges, (b) => b.exchange);
    const origin = page.query.exchange;
    const drawn = new Set();

    function exchangeTree(title, on) {
      const x = byName.get(title);
      const again = drawn.has(title);
      drawn.add(title);
      const tool = (text, run, tone = "") => button(text, run, "link " + tone, { "aria-label": `${text} ${printable(title)}` });
      return h("div.tree",
        h("div.node.exchange", { class: (on || title === origin) && "on" }, icon("exchange"), h("div", name(title),
          h("div.muted.small", again ? "shown above" : x?.type ?? "missing",
            !again && x && mayChange() && [" · ", tool("Bind", () => bind(title)),
              !title.startsWith("amq.") && [" · ", tool("Delete", () => remove(page, "exchange", title, count(x.bindings, "binding")), "danger")]]))),
        !again && from.has(title) && h("ul", from.get(title).map(branch)));
    }

    function branch(b) {
      const on = taken.has(identity(b));
      const text = [b.key, pairs(b.headers)].join(" ").trim();
      const isAlternate = b.via === "alternate";
      const kind = streams.has(b.destination) ? "stream" : "queue";
      return h("li", { class: on && "on" },
        h("div.edge", h("span.label", isAlternate ? muted("otherwise") : text ? name(text) : muted(byName.get(b.exchange)?.type === "fanout" ? "all" : "no key"),
          mayChange() && !isAlternate && button("×", () => unbind(b), "link danger", { "aria-label": `Remove the binding to ${printable(b.destination)}` }))),
        b["to-exchange"] ? exchangeTree(b.destination, on) :
          h("a.node", { class: on && "on", href: href(kind + "s", b.destination), title: kind }, icon(kind), name(b.destination), on && h("span.unseen", " (reached)")));
    }

    const fed = new Set(edges.filter((b) => b["to-exchange"]).map((b) => b.destination));
    const unbound = exchanges.filter((x) => !x.name.startsWith("amq.") && !x.bindings && x.name.toLowerCase().includes(match.toLowerCase())).slice(0, 50);
    // Exchanges that no other exchange is bound to come first. The rest become roots only if they are in a cycle.
    const roots = [...from.keys(), ...unbound.map((x) => x.name)].sort((a, b) => fed.has(a) - fed.has(b));
    const trees = roots.map((title) => !drawn.has(title) && exchangeTree(title));
    if (trees.some(Boolean)) return h("div.scroll", h("div.forest", trees));
    return match ? empty(`Nothing matches ${quoted(match)}`) :
      empty("No bindings", "An exchange copies each message to the queues and streams whose bindings match its key.");
  }

  return () => {
    const { match = "", exchange = "", key = "", headers = "" } = page.query;
    const exchanges = page.ask("exchanges", { count: maxExchanges }, { every: 5000 });
    const bindings = page.ask("bindings", { match, count: maxBindings }, { every: 5000 });
    const streams = page.ask("streams", { count: 1000 }, { every: 0 });
    const run = async () => call("trace", { exchange, key, headers: headersOf(headers.replaceAll(",", "\n")) });
    const trace = (exchange || key) && page.ask("trace", { exchange, key, headers }, { every: 5000, run });
    return [
      heading("Routing", { actions: mayChange() && button("New exchange", () => create(page, "exchange"), "primary") }),
      loaded(exchanges, (all) => [
        tester(all.items, trace),
        card("Exchanges and bindings", search("Search bindings", match, (match) => page.set({ match })), loaded(bindings, ({ items, total }) => [
          picture(all.items, items, (trace && !trace.error && trace.value?.items) || [], new Set(streams.value?.items.map((s) => s.name)), match),
          total > items.length && pager(`The first ${items.length} of ${number(total)} bindings. Search to see others.`),
        ])),
      ]),
    ];
  };
}
