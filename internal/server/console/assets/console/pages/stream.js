import { publish } from "../actions/publish.js";
import { delayedMessages } from "../browser.js";
import { h } from "../dom.js";
import { bytes, count, number } from "../format.js";
import { href } from "../route.js";
import { mayChange } from "../session.js";
import { changeStream } from "../streams/declare.js";
import { deleteStream, purge, trim } from "../streams/destroy.js";
import { latestValues } from "../streams/latest.js";
import { readers } from "../streams/readers.js";
import { segments } from "../streams/segments.js";
import { button, link, stats, tabs } from "../widgets.js";
import { activity, destination, settings } from "./destination.js";
import { entries } from "./entries.js";

const notOptions = ["length", "bytes", "first-offset", "last-offset", "last-id", "segments", "consumers", "groups", "delayed", "super-stream"];

// related links to the stream's super stream, and to the devices that its entries came from.
function related(page, { name, "super-stream": superStream }) {
  const origins = page.ask("origins", { name, count: 1 }, { every: 10_000 }).value?.total;
  return Boolean(superStream || origins) && h("p.muted",
    superStream && ["This is a partition of the super stream ", link("super-streams", superStream), ". "],
    origins > 0 && ["Entries have come from ", h("a", { href: href("devices", undefined, { source: name }) }, count(origins, "origin")), "."]);
}

export function streamPage(page, stream) {
  const traffic = activity(page, stream);
  const browser = entries(page, stream);
  const entryLink = (offset) => button(number(offset), () => browser.show(offset), "link");
  const views = {
    latest: latestValues(page, stream), readers: readers(page, stream, entryLink), segments: segments(page, stream, entryLink),
    delayed: delayedMessages(page, stream),
  };
  let isShown; // the stream exists, and the user may see it

  function content(info) {
    isShown = true;
    traffic.sample({ length: info.length });
    return [
      related(page, info),
      stats(["Entries", number(info.length)], info.delayed && ["Delayed", number(info.delayed)], ["Size", bytes(info.bytes)],
        ["First offset", info.length ? number(info["first-offset"]) : "–"], ["Last offset", info.length ? number(info["last-offset"]) : "–"],
        mayChange() && traffic.rate("In", "stored")),
      tabs(page,
        ["entries", "Entries", () => browser.view(info)],
        info.latest && ["latest", "Latest values", views.latest],
        (info.delayed || page.query.tab === "delayed") && ["delayed", "Delayed", () => views.delayed(info.delayed ?? 0), info.delayed],
        ["consumers", "Consumers", () => views.readers(info)],
        ["segments", "Segments", () => views.segments(info), info.segments],
        mayChange() && ["activity", "Activity", () => traffic.view("Length", [["length", "Entries"]])],
        ["settings", "Settings", () => settings(page, info, notOptions)]),
    ];
  }

  const actions = () => [
    button("Publish", () => publish(page, { name: stream, withKey: true }, browser.showPublished), "primary"),
    button("Change options", () => changeStream(page, stream)),
    button("Trim", () => trim(page, stream), "danger"),
    button("Purge", () => purge(page, stream, browser.reset), "danger"),
    button("Delete", () => deleteStream(page, stream), "danger"),
  ];

  return () => {
    isShown = false;
    const drawn = destination(page, "stream", stream, { actions, content, then: browser.watch });
    if (!isShown) browser.endTail();
    return drawn;
  };
}
