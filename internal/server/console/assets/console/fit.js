// A table that does not fit its card is stacked: each row becomes a run of labelled values, so that nothing is cut off.

// For each stacked table, the width that it needed. It is tried as a table again when its card has that width.
const needed = new WeakMap();

// The result of a query keeps its columns, and scrolls.
export function fitTables() {
  for (const table of document.querySelectorAll(".scroll > table:not(.result *)")) {
    const room = table.parentElement.clientWidth;
    if (table.classList.contains("stacked") && room < needed.get(table)) continue;
    table.classList.remove("stacked");
    if (table.offsetWidth <= room + 1) continue;
    needed.set(table, table.offsetWidth);
    table.classList.add("stacked");
  }
}
