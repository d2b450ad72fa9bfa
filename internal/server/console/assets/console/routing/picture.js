// The routing picture: a tree for each exchange, in which the traced route is highlighted.
import { bind, labelOf, unbind } from "../actions/bind.js";
import { removeExchange } from "../actions/remove.js";
import { h } from "../dom.js";
import { number, printable, quoted } from "../format.js";
import { icon } from "../icons.js";
import { showExchange } from "../lookup.js";
import { href } from "../route.js";
import { call, mayChange } from "../session.js";
import { button, card, empty, link, loaded, muted, name, pager, search, step } from "../widgets.js";

const mostBindings = 300;
const mostExchanges = 50; // of those that are drawn without a binding
const longestChain = 8; // of alternate exchanges

const identity = (b) => JSON.stringify([b.exchange, b.destination, b["to-exchange"], b.key, b["headers-text"], b["header-types"], b.via ?? "binding"]);
const exchangesOf = (edges) => edges.flatMap((b) => (b["to-exchange"] ? [b.exchange, b.destination] : b.exchange));

// read returns a page of the bindings, and a map with each exchange that is drawn. A missing exchange is null in it.
async function read({ match, skip, traced }) {
  const [bindings, listed] = await Promise.all([
    call("bindings", { match, skip, count: mostBindings, details: true }), call("exchanges", { match, count: mostExchanges }),
  ]);
  const extra = skip === 0 ? listed.items.filter((x) => x.bindings === 0 || x.alternate) : [];
  const exchanges = new Map(extra.map((x) => [x.name, x]));
  let wanted = [...exchangesOf(bindings.items), ...traced, ...extra.map((x) => x.alternate)];
  for (let round = 0; round < longestChain && wanted.length > 0; round++) {
    const names = [...new Set(wanted)].filter((title) => title && !exchanges.has(title));
    const found = await Promise.all(names.map(showExchange));
    names.forEach((title, i) => exchanges.set(title, found[i]));
    wanted = found.map((x) => x?.alternate);
  }
  return { ...bindings, exchanges, extra: extra.map((x) => x.name), moreExchanges: listed.total > listed.items.length };
}

function forest(page, { items, exchanges, extra }, hops) {
  const taken = new Set(hops.map(identity));
  const alternates = [...exchanges.values()].filter((x) => x?.alternate)
    .map((x) => ({ exchange: x.name, destination: x.alternate, "to-exchange": true, key: "", via: "alternate" }));
  const edges = [...new Map([...items, ...hops, ...alternates].map((b) => [identity(b), b])).values()];
  const from = Map.groupBy(edges, (b) => b.exchange);
  const drawn = new Set();

  function caption(x) {
    const tool = (text, run, tone = "") => [" · ", button(text, run, "link " + tone, { "aria-label": `${text} ${printable(x.name)}` })];
    const undrawn = x.bindings - (from.get(x.name)?.filter((b) => b.via !== "alternate").length ?? 0);
    return [
      x.type, mayChange() && tool("Bind", () => bind(page, { exchange: x.name })),
      mayChange() && !x.name.startsWith("amq.") && tool("Delete", () => removeExchange(page, x.name), "danger"),
      undrawn > 0 && h("div", `${number(undrawn)} not drawn`),
    ];
  }

  function exchangeTree(title, on) {
    const x = exchanges.get(title);
    const again = drawn.has(title);
    drawn.add(title);
    return h("div.tree",
      h("div.node.exchange", { class: (on || title === page.query.exchange) && "on" }, icon("exchange"),
        h("div", link("routing", title), h("div.muted.small", again ? "shown above" : x ? caption(x) : x === null && "missing"))),
      !again && from.has(title) && h("ul", from.get(title).map(branch)));
  }

  function branch(b) {
    const on = taken.has(identity(b));
    const source = exchanges.get(b.exchange);
    const isAlternate = b.via === "alternate";
    const [text, kind = "queue"] = [labelOf(b), b.kind];
    return h("li", { class: on && "on" },
      h("div.edge", h("span.label", isAlternate ? muted("otherwise") : text ? name(text) : muted(source?.type === "fanout" ? "all" : "no key"),
        mayChange() && !isAlternate &&
          button("×", () => unbind(page, b, source), "link danger",
            { "aria-label": `Remove the binding to ${printable(b.destination)}`, "aria-description": `from ${printable(b.exchange)} ${text}` }))),
      b["to-exchange"] ? exchangeTree(b.destination, on) : h("a.node", { class: on && "on", href: href(kind + "s", b.destination), title: kind },
        icon(kind), name(b.destination), on && h("span.unseen", " (reached)")));
  }

  // Exchanges that no other exchange is bound to come first. The rest become roots only if they are in a cycle.
  const fed = new Set(edges.filter((b) => b["to-exchange"]).map((b) => b.destination));
  const isStandard = (title) => title.startsWith("amq.");
  const roots = [...from.keys(), ...extra.filter((title) => !isStandard(title))].sort((a, b) => fed.has(a) - fed.has(b));
  const trees = roots.map((title) => !drawn.has(title) && exchangeTree(title));
  const unused = extra.filter((title) => !drawn.has(title)).map((title) => exchangeTree(title));
  return [trees.some(Boolean) && h("div.scroll", h("div.forest", trees)), unused.length > 0 && h("div.unused", unused)];
}

function footer(page, skip, { items, total, moreExchanges }) {
  const isPaged = skip > 0 || total > items.length;
  const range = items.length ? `Bindings ${number(skip + 1)}–${number(skip + items.length)} of ${number(total)}. ` : "";
  return (isPaged || moreExchanges) && pager([range, moreExchanges && "The tab Exchanges also has those that are not drawn."], isPaged && [
    step("Previous", skip > 0 && (() => page.set({ skip: Math.max(0, Math.min(skip, total) - mostBindings) }))),
    step("Next", skip + mostBindings < total && (() => page.set({ skip: skip + mostBindings }))),
  ]);
}

// picture draws a page of the bindings. The steps of the traced route are drawn too, whatever the page.
export function picture(page, hops) {
  const { match = "" } = page.query;
  const steps = hops.filter((hop) => hop.via === "binding" || hop.via === "alternate");
  const asked = { match: match.trim(), skip: Math.max(0, parseInt(page.query.skip) || 0), traced: [...new Set(exchangesOf(steps))] };
  const result = page.ask("picture", asked, { every: 5000, run: () => read(asked) });
  return card("Exchanges and bindings", search("Search bindings", match, (match) => page.set({ match, skip: null })), loaded(result, (value) => {
    const [trees, unused] = forest(page, value, steps);
    const whyEmpty = match ? !unused && empty(`Nothing matches ${quoted(match)}`) :
      value.total === 0 && empty("No bindings", "An exchange copies each message to the queues and streams whose bindings match its key.");
    return [trees || whyEmpty, unused, footer(page, asked.skip, value)];
  }));
}
