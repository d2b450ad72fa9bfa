// The fields of a form.
//
// A field is { name, label, hint, type, choices, value, exact, when }, and any attributes of its input. A choice is a text,
// or [value, text]. when(values) says whether the field is shown. There are two other kinds of field:
//   - { more, fields } folds fields away under the title `more`.
//   - { name, view(redraw), read() } draws itself, and gives its own value.
import { h } from "./dom.js";
import { printable } from "./format.js";

const option = (choice) => (Array.isArray(choice) ? h("option", { value: choice[0] }, choice[1]) : h("option", { value: choice }, printable(choice)));

export function field({ label, hint, choices, type = "text", exact, when, ...props }) {
  const help = hint && h("small.muted", hint);
  if (type === "checkbox") return h("label.check", h("input", { type, ...props }), h("span", label, help));
  const input = choices ? h("select", props, choices.map(option)) :
    h(type === "textarea" ? "textarea" : "input", { type, autocomplete: "off", autocapitalize: "off", spellcheck: "false", ...props });
  return h("label.field", h("span", label), input, help);
}

const isShown = (one, values) => !one.when || Boolean(one.when(values));

// drawFields keeps a field that is not shown in the page, so that it still has its text when it is shown again.
export const drawFields = (fields, values, redraw) => h("div.stack", fields.filter(Boolean).map((one) => {
  const hidden = !isShown(one, values);
  return h("fieldset", { hidden, disabled: hidden },
    one.fields ? h("details", { open: one.open }, h("summary", one.more), drawFields(one.fields, values, redraw)) : one.view ? one.view(redraw) : field(one));
}));

// An input drops the line ends of its value, and a textarea writes them all as \n.
const asShown = ({ type, value }) => String(value).replace(/\r\n?|\n/g, type === "textarea" ? "\n" : "");

// A space at either end of a line is almost always a slip, so it is dropped. An exact field and an unchanged value keep it.
function valueOf(one, form) {
  const input = form?.querySelector(`[name="${one.name}"]`);
  if (one.type === "checkbox") return Boolean(input ? input.checked : one.checked);
  if (!input) return String(one.value ?? [one.choices?.[0]].flat()[0] ?? "");
  if (one.type === "file") return input.files[0];
  if (one.value != null && input.value === asShown(one)) return String(one.value);
  const isExact = one.exact || one.choices || ["password", "textarea"].includes(one.type);
  return isExact ? input.value : input.value.trim();
}

const flatten = (fields, keep) => fields.filter((one) => one && keep(one)).flatMap((one) => (one.fields ? flatten(one.fields, keep) : one));

// inputValues returns what is in the inputs, shown or not. Without a form, it returns their first values.
export const inputValues = (fields, form) => Object.fromEntries(flatten(fields, (one) => !one.view).map((one) => [one.name, valueOf(one, form)]));

// readFields returns the values of the fields that are shown.
export function readFields(fields, form) {
  const values = inputValues(fields, form);
  const shown = flatten(fields, (one) => isShown(one, values));
  const blank = shown.find((one) => one.required && values[one.name] === "");
  if (blank) throw new Error(`the field “${blank.label}” is empty`);
  return Object.fromEntries(shown.map((one) => [one.name, one.view ? one.read?.() : values[one.name]]));
}

// fold folds fields away, unless one of them is set.
export const fold = (more, fields) => ({ more, fields, open: fields.some((field) => field?.value || field?.checked) });
