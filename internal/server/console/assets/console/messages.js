// Lists of messages. A row expands to show the message's properties, headers and body.
import { Message } from "../coney.js";
import { body, formatsOf, hex, shownBytes } from "./body.js";
import { deathOf } from "./deadletters.js";
import { h } from "./dom.js";
import { download } from "./download.js";
import { bytes, exactTime, plain, printable } from "./format.js";
import { icon } from "./icons.js";
import { call } from "./session.js";
import { badge, button, facts, muted, name, segmented } from "./widgets.js";

export const pageSize = 25;
const widestSource = 36; // a longer origin and key wrap
const longestKey = 255; // an MQTT topic can be far longer

// Each message's display state: its bytes, its preview and format, and whether its row is expanded.
const displays = new WeakMap();

function displayOf(message) {
  if (!displays.has(message)) {
    const [raw, formats] = [message.bytes(), formatsOf(message)];
    const preview = formats[0] === "Hex" ? hex(raw.subarray(0, 48)) : message.body.slice(0, 200).replace(/\s+/g, " ").trim().toWellFormed();
    displays.set(message, { raw, formats, format: formats[0], preview, open: false });
  }
  return displays.get(message);
}

const keyText = (key) => printable(key.slice(0, longestKey)) + (key.length > longestKey ? "…" : "");

export const isOpen = (message) => displayOf(message).open;

const shownElsewhere = new Set(["body", "body_base64", "headers", "header-types", "position"]);

function details(page, message, display, { tools, onField }) {
  const change = (format) => {
    display.format = format;
    page.redraw();
  };
  const save = () => download(new Blob([display.raw], { type: "application/octet-stream" }), "body");
  const properties = Object.entries(message).filter(([key, value]) => !shownElsewhere.has(key) && value !== "");
  const headers = Object.entries(message.headers);
  const list = (all) => facts(all.map(([key, value]) => [name(key), name(plain(value))]));
  if (display.drawn?.format !== display.format) display.drawn = { format: display.format, body: body(message, display.raw, display.format, onField) };
  return h("div.details",
    h("div", h("h3", "Properties"), list(properties), headers.length > 0 && [h("h3", "Headers"), list(headers)]),
    h("div",
      h("div.actions.spread",
        segmented("Format", display.formats.map((format) => [format, format]), display.format, change),
        h("div.actions", tools?.(message), button("Download", save, "quiet"))),
      display.raw.length ? display.drawn.body : h("p.muted", "The body is empty."),
      onField && h("p.muted.small.hint", "Click an underlined value to plot it over time."),
      display.raw.length > shownBytes[display.format] && h("p.muted.small", `This is the first ${bytes(shownBytes[display.format])}. The download has it all.`)));
}

// label returns the number to show for a message. when names the time to show, if the message has it.
// tools returns extra buttons for a message, and onField is called with the path of a number that is clicked in a body.
// note returns a further line for a row, and hasLeft says whether to dim it. here names the queue that has the messages.
export function messageList(page, messages, { label, when = "time", onOpen, note, hasLeft, here, ...extras }) {
  const sourceWidth = Math.max(0, ...messages.map(({ origin, key }) => (origin ? origin.length + 1 : 0) + key.length));
  return h("ol.messages", { style: { "--source": `${Math.min(sourceWidth + 1, widestSource)}ch` } }, messages.map((message, i) => {
    const display = displayOf(message);
    const at = message[when] ?? message.time;
    const toggle = () => {
      if ((display.open = !display.open)) onOpen?.();
      page.redraw();
    };
    return h("li", { class: hasLeft?.(message) && "left" }, h("button.row", { type: "button", "aria-expanded": display.open, onclick: toggle },
      icon("chevron"), h("span.place", label(message, i)), h("span.when", at ? exactTime(at) : ""),
      h("span.source", message.origin && h("bdi.origin", printable(message.origin)), message.key && h("bdi.key", keyText(message.key))),
      h("span.preview", message.redelivered && badge("redelivered", "warn"), display.formats[0] === "Hex" && badge("binary"),
        display.preview ? h("bdi", printable(display.preview)) : muted("empty")),
      h("span.size", bytes(display.raw.length)), note && h("span.note", note(message)), deathOf(message, here)),
    display.open && details(page, message, display, extras));
  }));
}

export async function readPage(verb, fields) {
  const { items, next } = await call(verb, fields);
  return { messages: items.map((item) => new Message(item)), next };
}
