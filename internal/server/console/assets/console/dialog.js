import { h, render } from "./dom.js";
import { button, failure } from "./widgets.js";

export function toast(text, tone) {
  const node = Object.assign(document.createElement("div"), { className: `toast ${tone ?? ""}`, textContent: text });
  document.getElementById("toasts").append(node);
  setTimeout(() => node.remove(), 6000);
}

// A field is { name, label, hint, type, choices, value, required, ... }.
export function field({ label, hint, choices, type = "text", ...props }) {
  if (type === "checkbox") return h("label.check", h("input", { type, ...props }), label);
  const input = choices ? h("select", props, choices.map((choice) => h("option", { value: choice }, choice))) :
    h(type === "textarea" ? "textarea" : "input", { type, autocomplete: "off", autocapitalize: "off", spellcheck: "false", ...props });
  return h("label.field", h("span", label), input, hint && h("small.muted", hint));
}

// filled returns the values without the fields that were left empty.
export const filled = (values) => Object.fromEntries(Object.entries(values).filter(([, value]) => value !== ""));

// headersOf parses NAME=VALUE headers, one on each line.
export function headersOf(text = "") {
  const lines = text.split("\n").filter((line) => line.trim());
  return lines.length === 0 ? undefined : Object.fromEntries(lines.map((line) => {
    const at = line.indexOf("=");
    if (at < 1) throw new Error(`the header “${line}” is not NAME=VALUE`);
    return [line.slice(0, at).trim(), line.slice(at + 1)];
  }));
}

// dialog calls submit with the fields' values. If submit fails, the dialog stays open and shows the error.
// Otherwise the text that submit returns is announced.
export function dialog(page, { title, text, fields = [], action, danger, submit }) {
  const node = document.body.appendChild(document.createElement("dialog"));
  let error, busy;
  const onsubmit = async (event) => {
    event.preventDefault();
    if (busy) return;
    const inputs = [...event.target.querySelectorAll("[name]")];
    [error, busy] = [null, true];
    draw();
    try {
      const outcome = await submit(Object.fromEntries(inputs.map((input) => [input.name, input.type === "checkbox" ? input.checked : input.value])));
      node.close();
      if (outcome) toast(outcome);
      page.refresh();
    } catch (cause) {
      [error, busy] = [cause, false];
      if (node.open) draw();
      else toast(cause.message, "bad");
    }
  };
  const draw = () => render(node, h("form", { onsubmit },
    h("h2", { id: "dialog-title" }, title), text && h("p", text), h("div.stack", fields.filter(Boolean).map(field)), error && failure(error),
    h("div.actions",
      button(submit ? "Cancel" : "Close", () => node.close(), null, { autofocus: danger && !fields.length }),
      submit && h("button", { class: danger ? "destructive" : "primary", "aria-disabled": Boolean(busy) }, action))));
  node.setAttribute("aria-labelledby", "dialog-title");
  node.onclose = () => node.remove();
  page.onClose(() => node.close());
  draw();
  node.showModal();
}

export const confirm = (page, title, text, action, submit) => dialog(page, { title, text, action, submit, danger: true });
