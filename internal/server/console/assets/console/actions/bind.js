import { confirm, dialog } from "../dialog.js";
import { h } from "../dom.js";
import { quoted } from "../format.js";
import { headersField, headersText } from "../headers.js";
import { call } from "../session.js";
import { name } from "../widgets.js";

// labelOf returns what a binding matches, or "" if it has neither a key nor headers.
export const labelOf = (binding) => [binding.key, binding.headers && headersText(binding)].filter(Boolean).join(" ");

// bind asks for whichever of the exchange and the destination is not given.
export const bind = (page, { exchange, destination } = {}) => dialog(page, {
  title: exchange ? `Bind to ${quoted(exchange)}` : destination ? `Bind ${quoted(destination)} to an exchange` : "New binding", action: "Bind",
  fields: [
    !exchange && { name: "exchange", label: "Exchange", placeholder: "such as amq.topic", required: true },
    !destination && { name: "destination", label: "Queue, stream or exchange that gets its messages", required: true },
    !destination && { name: "to-exchange", label: "That is an exchange", type: "checkbox" },
    { name: "key", label: "Key", placeholder: "such as eu.*.paid or orders.#" },
    headersField({}, { hint: "Only a headers exchange matches these. With x-match set to any, one of them is enough." }),
  ],
  async submit({ headers, ...values }) {
    const binding = { exchange, destination, ...values };
    await call("bind", { ...binding, ...headers, "if-new": true });
    return `Bound ${quoted(binding.destination)} to ${quoted(binding.exchange)}.`;
  },
});

// unbind takes an item of BINDINGS or TRACE, with its details. source describes its exchange, if that is known.
export function unbind(page, binding, source) {
  const { exchange, destination, key, "to-exchange": toExchange, "headers-text": headers, "header-types": types } = binding;
  confirm(page, "Remove this binding?", [
    h("p", `${quoted(destination)} will no longer get from ${quoted(exchange)} what matches it.`),
    labelOf(binding) && h("p", h("code", name(labelOf(binding)))),
    source?.["auto-delete"] && source.bindings === 1 && h("p", "It is the last binding of an auto-delete exchange, which is deleted with it."),
  ], "Remove", async () => {
    await call("unbind", { exchange, destination, key, "to-exchange": toExchange, headers, "header-types": types });
    return "Removed the binding.";
  });
}
