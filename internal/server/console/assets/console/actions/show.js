import { Message } from "../../coney.js";
import { body, formatsOf, shownBytes } from "../body.js";
import { dialog } from "../dialog.js";
import { h } from "../dom.js";
import { download } from "../download.js";
import { bytes, plain } from "../format.js";
import { button, facts, muted, name, note } from "../widgets.js";

const shownElsewhere = new Set(["body", "body_base64", "headers", "headers-text", "header-types"]);

// showMessage shows a reply that has a message in it.
export function showMessage(page, title, reply) {
  const message = new Message({ body: reply.body, body_base64: reply.body_base64 });
  const [raw, [format]] = [message.bytes(), formatsOf(message)];
  const list = (all) => facts(all.map(([key, value]) => [name(key), name(plain(value))]));
  const save = () => download(new Blob([raw], { type: "application/octet-stream" }), "body");
  dialog(page, {
    title,
    text: h("div.stack.shown-message",
      raw.length ? body(message, raw, format) : muted("The body is empty."),
      raw.length > shownBytes[format] && note(`This is the first ${bytes(shownBytes[format])}. The download has it all.`),
      raw.length > 0 && h("div", button("Download the body", save)),
      list(Object.entries(reply).filter(([key]) => !shownElsewhere.has(key))),
      reply.headers && h("div", h("h3", "Headers"), list(Object.entries(reply.headers)))),
  });
}
