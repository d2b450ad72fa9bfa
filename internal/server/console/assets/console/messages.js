// Lists of messages. A row expands to show the message's properties, headers and body.
import { Message } from "../coney.js";
import { body, formatsOf, hex, shownBytes } from "./body.js";
import { h } from "./dom.js";
import { bytes, count, exactTime, number, plain, printable } from "./format.js";
import { icon } from "./icons.js";
import { call } from "./session.js";
import { badge, button, card, download, empty, facts, loaded, muted, name, pager, step } from "./widgets.js";

export const pageSize = 25;

// Each message's display state: its bytes, its preview and format, and whether its row is expanded.
const displays = new WeakMap();

function displayOf(message) {
  if (!displays.has(message)) {
    const [raw, formats] = [message.bytes(), formatsOf(message)];
    const preview = formats[0] === "Hex" ? hex(raw.subarray(0, 48)) : message.body.slice(0, 200).replace(/\s+/g, " ").toWellFormed();
    displays.set(message, { raw, formats, format: formats[0], preview, open: false });
  }
  return displays.get(message);
}

const shownElsewhere = new Set(["body", "body_base64", "headers", "header-types", "position"]);

function details(page, message, display, tools) {
  const change = (format) => () => {
    display.format = format;
    page.redraw();
  };
  const properties = Object.entries(message).filter(([key, value]) => !shownElsewhere.has(key) && value !== "");
  const headers = Object.entries(message.headers);
  const list = (all) => facts(all.map(([key, value]) => [name(key), name(plain(value))]));
  if (display.drawn?.format !== display.format) display.drawn = { format: display.format, body: body(message, display.raw, display.format) };
  return h("div.details",
    h("div", h("h3", "Properties"), list(properties), headers.length > 0 && [h("h3", "Headers"), list(headers)]),
    h("div",
      h("div.actions.spread",
        h("div.segmented", display.formats.map((format) => button(format, change(format), null, { "aria-pressed": format === display.format }))),
        h("div.actions", tools?.(message), button("Download", () => download(new Blob([display.raw], { type: "application/octet-stream" }), "body"), "quiet"))),
      display.raw.length ? display.drawn.body : h("p.muted", "The body is empty."),
      display.raw.length > shownBytes[display.format] && h("p.muted.small", `This is the first ${bytes(shownBytes[display.format])}. The download has it all.`)));
}

// label returns the number to show for a message. tools returns extra buttons for it.
export function messageList(page, messages, { label, when = "time", onOpen, tools }) {
  return h("ol.messages", messages.map((message, i) => {
    const display = displayOf(message);
    const toggle = () => {
      if ((display.open = !display.open)) onOpen?.();
      page.redraw();
    };
    return h("li", h("button.row", { type: "button", "aria-expanded": display.open, onclick: toggle },
      icon("chevron"), h("span.place", label(message, i)), h("span.when", message[when] ? exactTime(message[when]) : ""),
      h("bdi.key", message.key && printable(message.key)),
      h("span.preview", message.redelivered && badge("redelivered", "warn"), display.formats[0] === "Hex" && badge("binary"),
        display.preview ? h("bdi", printable(display.preview)) : muted("empty")),
      h("span.size", bytes(display.raw.length))), display.open && details(page, message, display, tools));
  }));
}

export async function readPage(verb, fields) {
  const { items, next } = await call(verb, fields);
  return { messages: items.map((item) => new Message(item)), next };
}

// browser pages through a queue, a list or delayed messages. It remembers the earlier pages for the Previous button.
export function browser(page, { verb, name, title, nothing, firstNumber = 1, ...listing }) {
  let trail = [{ from: undefined, before: 0 }];
  const move = (to) => () => {
    trail = to;
    page.redraw();
  };
  return () => {
    const { from, before } = trail.at(-1);
    const fields = { name, from, count: pageSize };
    const result = page.ask(verb, fields, { every: 0, run: () => readPage(verb, fields) });
    return card(title, button("Refresh", () => page.refresh(), "quiet"), loaded(result, ({ messages, next }) => {
      if (!messages.length && next === undefined && trail.length === 1) return empty(...nothing);
      return [
        messages.length ? messageList(page, messages, { label: (_, i) => number(before + i + firstNumber), ...listing }) : empty("Nothing is on this page"),
        pager(`${count(messages.length, "message")} shown. Looking consumes nothing.`,
          step("Previous", trail.length > 1 && move(trail.slice(0, -1))),
          step("Next", next !== undefined && !result.stale && move([...trail, { from: next, before: before + messages.length }]))),
      ];
    }));
  };
}
