// The pages of all exchanges, and of one.
import { bind, labelOf, unbind } from "../actions/bind.js";
import { create } from "../actions/declare.js";
import { publish } from "../actions/publish.js";
import { removeExchange } from "../actions/remove.js";
import { delayedMessages } from "../browser.js";
import { deadLetterSources, destinationLink } from "../deadletters.js";
import { h } from "../dom.js";
import { number, printable, quoted } from "../format.js";
import { brokerList } from "../listing.js";
import { go, href } from "../route.js";
import { picture } from "../routing/picture.js";
import { tracer } from "../routing/tracer.js";
import { mayChange } from "../session.js";
import { badge, button, card, counter, empty, heading, link, loaded, muted, name, stats, tabs } from "../widgets.js";

const traits = (x) => h("div.badges", badge(x.type), ["delayed", "internal", "auto-delete", "transient"].map((flag) => x[flag] && badge(flag)),
  x.alternate && badge(["otherwise ", link("routing", x.alternate)]), x.policy && badge(`policy ${printable(x.policy)}`));

const exchangeList = (page) => brokerList(page, {
  verb: "exchanges", prefix: "x-", every: 5000,
  columns: [
    { title: "Name", sort: "name", cell: (x) => link("routing", x.name) }, { title: "Settings", cell: traits },
    counter("Bindings", "bindings"), counter("Delayed", "waiting", { sort: null }),
    mayChange() && {
      title: "", cell: (x) => button("Bind", () => bind(page, { exchange: x.name }), "quiet", { "aria-label": `Bind ${printable(x.name)}` }),
    },
  ],
});

function routes(page) {
  const { box, hops } = tracer(page);
  return [box, picture(page, hops)];
}

export const routingPage = (page) => () => [
  heading("Routing", {
    actions: mayChange() && [button("New exchange", () => create(page, "exchange"), "primary"), button("New binding", () => bind(page))],
  }),
  tabs(page, ["routes", "Routes", () => routes(page)], ["exchanges", "Exchanges", () => exchangeList(page)]),
];

const bindingList = (page, x) => brokerList(page, {
  verb: "bindings", fields: { exchange: x.name, details: true }, every: 5000,
  columns: [
    { title: "Destination", cell: destinationLink }, { title: "Kind", cell: (b) => muted(b.kind) },
    { title: "Matches", cell: (b) => (labelOf(b) ? h("code.matches", name(labelOf(b))) : muted(x.type === "fanout" ? "all" : "no key")) },
    mayChange() && {
      title: "",
      cell: (b) => button("Remove", () => unbind(page, b, x), "quiet danger", { "aria-label": `Remove the binding to ${printable(b.destination)}` }),
    },
  ],
});

export function exchangePage(page, title) {
  const delayed = delayedMessages(page, title, { ofExchange: true });
  const actions = (x) => [
    mayChange() && !x.internal && button("Publish", () => publish(page, { exchange: title }), "primary"),
    mayChange() && button("Bind", () => bind(page, { exchange: title })),
    button("Trace a route", () => go("routing", undefined, { exchange: title })),
    mayChange() && !title.startsWith("amq.") && button("Delete", () => removeExchange(page, title, () => go("routing")), "danger"),
  ];
  const content = (x) => [
    stats(["Bindings", number(x.bindings)], x.delayed && ["Delayed", number(x.waiting ?? 0)]),
    deadLetterSources(page, title, { ofExchange: true }),
    tabs(page, ["bindings", "Bindings", () => bindingList(page, x)], x.delayed && ["delayed", "Delayed", () => delayed(x.waiting ?? 0), x.waiting]),
  ];
  return () => {
    const result = page.ask("show-exchange", { name: title }, { every: 1000 });
    const x = !result.error && result.value;
    return [
      heading(name(title), { above: h("a", { href: href("routing") }, "Routing"), below: x && traits(x), actions: x && actions(x) }),
      result.error?.code === "not-found" ?
        card(null, null, empty(`There is no exchange named ${quoted(title)}`, "It may have been deleted, or be in another vhost.")) :
        loaded(result, content),
    ];
  };
}
