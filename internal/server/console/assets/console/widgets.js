import { h } from "./dom.js";
import { ago, number, printable, time } from "./format.js";
import { icon } from "./icons.js";
import { href } from "./route.js";

export const name = (text) => h("bdi.name", printable(text));
export const link = (section, text) => h("a", { href: href(section, text) }, name(text));
export const badge = (text, tone) => h("span.badge", { class: tone }, text);
export const muted = (...text) => h("span.muted", text);
export const figure = (n) => (n ? number(n) : muted("0"));
export const button = (text, onclick, tone, more) => h("button", { type: "button", class: tone, onclick, ...more }, text);

// rowButton names its row for a screen reader, since every row has the same buttons.
export const rowButton = (text, subject, onclick, tone = "") => button(text, onclick, `quiet ${tone}`, { "aria-label": `${text} ${subject}` });

export const editAndDelete = (edit, remove) => ({
  title: "",
  cell: (row) => [rowButton("Edit", row.name, () => edit(row)), rowButton("Delete", row.name, () => remove(row), "danger")],
});

export const note = (...text) => h("div.muted.small", text);
export const moment = (at) => h("time", { datetime: at, title: `${time(at)} UTC` }, ago(at));

export const brand = () => [h("img", { src: "console/icon.svg", alt: "", width: 26, height: 26 }), "coney"];

// The manual is the only thing outside the broker that the console links to.
export const manualLink = (page) => h("a.manual", {
  href: "https://github.com/coney/coney/blob/main/docs/" + page, target: "_blank", rel: "noreferrer", title: `docs/${page}, in a new tab`,
}, icon("manual"), "Manual");

export const heading = (title, { above, below, actions } = {}) => h("header.heading",
  h("div", above && h("div.crumb", above), h("h1", { tabindex: -1 }, title), below && h("div.below", below)),
  h("div.actions", actions));

export const card = (title, tools, ...content) => h("section.card",
  (title || tools) && h("header", title && h("h2", title), h("div.actions", tools)), content);

export const stats = (...all) => h("dl.stats", all.filter(Boolean).map(([label, value, note]) =>
  h("div", h("dt", label), h("dd.value", value), note && h("dd.note", note))));

export const facts = (all) => h("dl.facts", all.filter(Boolean).map(([label, value]) => h("div", h("dt", label), h("dd", value))));

export const empty = (title, ...more) => h("div.empty", h("p.title", title), more.map((part) => h("p", part)));

export const sentence = (text) => text[0].toUpperCase() + text.slice(1) + (/[.?]$/.test(text) ? "" : ".");

export const notice = (tone, ...text) => h("div.notice", { class: tone, role: tone === "info" ? "note" : "alert" },
  tone !== "info" && icon("alert"), h("div", text));

export const failure = (error) => notice("bad", sentence(error.message));

// loaded shows a result of Page.ask: its value, a loading indicator, or its error.
export function loaded({ value, error }, show) {
  if (error) return failure(error);
  return value ? show(value) : h("div.loading", { role: "status" }, "Loading…");
}

// A column is { title, cell, numeric, sort }. The column of buttons has the title "". fit.js stacks a table that is too wide.
export function table(columns, rows, sorting) {
  const shown = columns.filter(Boolean);
  const classOf = (column) => (column.numeric ? "numeric" : column.title === "" && "tools");
  const head = (column) => h("th", {
    scope: "col", class: classOf(column), "aria-label": column.title === "" ? "Actions" : null,
    "aria-sort": sorting && column.sort === sorting.by ? (column.numeric ? "descending" : "ascending") : null,
  }, sorting && column.sort ? button(column.title, () => sorting.choose(column.sort), "sort") : column.title);
  const cell = (column, row) => h("td", { class: classOf(column), "data-label": column.title }, column.cell(row));
  return h("div.scroll", h("table",
    h("thead", h("tr", shown.map(head))),
    h("tbody", rows.map((row) => h("tr", shown.map((column) => cell(column, row)))))));
}

export const counter = (title, field, more) => ({ title, numeric: true, sort: field, cell: (row) => figure(row[field]), ...more });

export const search = (label, value, oninput) => h("label.search", icon("search"),
  h("input", { type: "search", placeholder: label, "aria-label": label, value, spellcheck: "false", oninput: (event) => oninput(event.target.value) }));

// segmented is a row of buttons of which one is chosen. choices is a list of [value, text].
export const segmented = (label, choices, chosen, choose) => h("div.segmented", { role: "group", "aria-label": label },
  choices.map(([value, text]) => button(text, () => value === chosen || choose(value), null, { "aria-pressed": value === chosen })));

export const pager = (text, ...buttons) => h("footer.pager", muted(text), h("div.actions", buttons));

// A disabled paging button stays focusable. Otherwise the keyboard's focus would be lost on the last page.
export const step = (text, onclick) => button(text, onclick || null, null, { "aria-disabled": !onclick });

// tabs takes [id, title, view, count] for each tab, and shows the tab that the address names.
export function tabs(page, ...given) {
  const all = given.filter(Boolean);
  const chosen = all.find(([id]) => id === page.query.tab) ?? all[0];
  return [
    h("nav.tabs", { "aria-label": "Sections" }, all.map(([id, title, , count]) =>
      button([title, count > 0 && badge(number(count))], () => page.set({ tab: id, skip: null }), null, { "aria-current": id === chosen[0] }))),
    h("div.stack", { key: chosen[0] }, chosen[2]()),
  ];
}
