// The boxes that filter a stream, and the choice of its clock.
import { h } from "../dom.js";
import { icon } from "../icons.js";
import { button, segmented } from "../widgets.js";

// The filter is applied when a box is left or Enter is pressed, and not at each letter, since it reads the whole stream.
export function filterBar(scope) {
  const apply = (form) => scope.setFilter(Object.fromEntries(new FormData(form)));
  const box = (name, label, placeholder, type) => h("input", {
    name, type, placeholder, "aria-label": label, value: scope.filter[name] ?? "", autocomplete: "off", autocapitalize: "off", spellcheck: "false",
  });
  const clear = ({ target: { form } }) => {
    form.reset();
    apply(form);
    form.elements.key.focus();
  };
  return h("form.filter", {
    role: "search",
    onchange: (event) => apply(event.currentTarget),
    oninput: (event) => void (event.target.value || apply(event.currentTarget)),
    onsubmit: (event) => {
      event.preventDefault();
      apply(event.target);
    },
  },
  box("key", "Filter by key, with * for one word and # for any number of words", "Key: pump.#"),
  box("origin", "Filter by origin", "Origin"),
  h("label.search", icon("search"), box("text", "Filter by text in the body", "Text in the body", "search")),
  h("button", "Filter"),
  scope.filtered && button("Clear", clear, "quiet"),
  segmented("Clock", [["original", "Original time"], ["arrival", "Arrival time"]], scope.original ? "original" : "arrival", (clock) => scope.setClock(clock)));
}
