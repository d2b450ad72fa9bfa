// The boxes that filter a stream, and the choice of its clock.
import { h } from "../dom.js";
import { icon } from "../icons.js";
import { button, segmented } from "../widgets.js";

const boxes = {
  key: { "aria-label": "Filter by key, with * for one word and # for any number of words", placeholder: "Key: pump.#" },
  origin: { "aria-label": "Filter by origin", placeholder: "Origin" },
  text: { "aria-label": "Filter by text in the body", placeholder: "Text in the body", type: "search" },
};

export const filterBox = (name, filter) => h("input", {
  name, ...boxes[name], value: filter[name] ?? "", autocomplete: "off", autocapitalize: "off", spellcheck: "false",
});

// The filter is applied when a box is left or Enter is pressed, and not at each letter, since it may read the whole stream.
export function filterForm(setFilter, isFiltered, inputs, more) {
  const apply = (form) => setFilter(Object.fromEntries(new FormData(form)));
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
  }, inputs, h("button", "Filter"), isFiltered && button("Clear", clear, "quiet"), more);
}

export const filterBar = (scope) => filterForm((values) => scope.setFilter(values), scope.filtered,
  [filterBox("key", scope.filter), filterBox("origin", scope.filter), h("label.search", icon("search"), filterBox("text", scope.filter))],
  segmented("Clock", [["original", "Original time"], ["arrival", "Arrival time"]], scope.original ? "original" : "arrival", (clock) => scope.setClock(clock)));
