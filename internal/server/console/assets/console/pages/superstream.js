import { publish } from "../actions/publish.js";
import { h } from "../dom.js";
import { bytes, number, quoted } from "../format.js";
import { brokerList } from "../listing.js";
import { href } from "../route.js";
import { mayChange } from "../session.js";
import { deleteSuperStream } from "../streams/destroy.js";
import { button, card, counter, empty, heading, loaded, name, notice, stats } from "../widgets.js";
import { nameColumn, sizeColumn, traitsColumn } from "./queues.js";

const partitions = (page, info) => brokerList(page, {
  verb: "partitions", fields: { name: info.name }, title: "Partitions", every: 1000,
  above: () => h("p.caption", info.hashed ? "The hash of a message's key chooses its partition." : "A message's key must be one of the binding keys."),
  columns: [
    nameColumn("streams"), { title: "Binding key", cell: (partition) => h("code", name(partition.key)) }, traitsColumn("Retention"),
    counter("Entries", "length"), sizeColumn, counter("Consumers", "consumers"),
  ],
});

const content = (page, info) => [
  info.shadowed && notice("warn", "A queue, a stream or a list has the same name, and gets what is published to that name. " +
    "Delete it before you publish to this super stream or delete it here."),
  stats(["Partitions", number(info.partitions)], ["Entries", number(info.length)], info.delayed && ["Delayed", number(info.delayed)],
    ["Size", bytes(info.bytes)], ["Consumers", number(info.consumers)]),
  partitions(page, info),
];

export const superStreamPage = (page, title) => () => {
  const result = page.ask("show-super-stream", { name: title }, { every: 1000 });
  const { value, error } = result;
  const canAct = value && !error && !value.shadowed && mayChange();
  return [
    heading(name(title), {
      above: h("a", { href: href("streams", undefined, { tab: "super" }) }, "Super streams"),
      actions: canAct && [
        button("Publish", () => publish(page, { name: title, withKey: true }), "primary"),
        button("Delete", () => deleteSuperStream(page, title), "danger"),
      ],
    }),
    error?.code === "not-found" ?
      card(null, null, empty(`There is no super stream named ${quoted(title)}`, "It may have been deleted, or be in another vhost.")) :
      loaded(result, (info) => content(page, info)),
  ];
};
