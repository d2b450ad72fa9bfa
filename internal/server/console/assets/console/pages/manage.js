// What the pages of devices, rules, policies, vhosts, MQTT and schedules share.
import { Message } from "../../coney.js";
import { body, formatsOf, shownBytes } from "../body.js";
import { dialog, toast } from "../dialog.js";
import { h } from "../dom.js";
import { download } from "../download.js";
import { ago, bytes, count, plain, quoted, time } from "../format.js";
import { call } from "../session.js";
import { button, facts, muted, name, sentence } from "../widgets.js";

// rowButton names its row for a screen reader, since every row has the same buttons.
export const rowButton = (text, subject, onclick, tone = "") => button(text, onclick, `quiet ${tone}`, { "aria-label": `${text} ${subject}` });

export const editAndDelete = (edit, remove) => ({
  title: "",
  cell: (row) => [rowButton("Edit", row.name, () => edit(row)), rowButton("Delete", row.name, () => remove(row), "danger")],
});

export const note = (...text) => h("div.muted.small", text);
export const moment = (at) => h("time", { datetime: at, title: `${time(at)} UTC` }, ago(at));
export const inWords = (parts) => new Intl.ListFormat("en-GB").format(parts);

// counted takes [n, one, many] for each kind of thing, and names those of which there are any.
export const counted = (...kinds) => inWords(kinds.filter(([n]) => n > 0).map((kind) => count(...kind)));

// askThen opens a dialog that needs a reply first. It opens none if the user has moved on meanwhile.
export async function askThen(verb, fields, open) {
  const address = location.hash;
  try {
    const reply = await call(verb, fields);
    if (location.hash === address && !document.querySelector("dialog[open]")) open(reply);
  } catch (error) {
    toast(sentence(error.message), "bad");
  }
}

// The verbs that set an object create it or replace it. So a form first checks which of the two it would do.
export function lookUp(noun, verb, { searchable = true } = {}) {
  const find = async (name) => (await call(verb, searchable ? { match: name } : {})).items.find((item) => item.name === name);
  return {
    async refuseExisting(name) {
      if (await find(name)) throw new Error(`a ${noun} named ${quoted(name)} exists already, and was not changed`);
    },
    async existing(name) {
      const found = await find(name);
      if (!found) throw new Error(`the ${noun} ${quoted(name)} has been deleted meanwhile`);
      return found;
    },
  };
}

// amended returns the settings that a form has fields for. Those that differ from what it showed come from its values, and
// the others from latest. So a setting that is present and empty stays, and so does another client's change.
export function amended(values, shown = {}, latest = shown) {
  const isSame = (key, value) => value === (typeof value === "boolean" ? Boolean(shown[key]) : String(shown[key] ?? ""));
  return Object.fromEntries(Object.entries(values).map(([key, value]) => [key, isSame(key, value) ? latest[key] : value || undefined]));
}

// fold folds fields away, unless one of them is set.
export const fold = (more, fields) => ({ more, fields, open: fields.some((field) => field?.value || field?.checked) });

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
