// Long lists, shown a page at a time. The search, the order and the place are in the address.
import { h } from "./dom.js";
import { number, quoted } from "./format.js";
import { card, empty, loaded, pager, search, step, table } from "./widgets.js";

const rows = 50;

// placeOf reads a list's part of the address. A prefix keeps several lists on one page apart.
function placeOf(page, prefix = "", firstSort = "name") {
  const query = (name) => page.query[prefix + name];
  return {
    match: query("match") ?? "", sort: query("sort") ?? firstSort, skip: Math.max(0, parseInt(query("skip")) || 0),
    set: (changes) => page.set(Object.fromEntries(Object.entries({ skip: null, ...changes }).map(([name, value]) => [prefix + name, value]))),
  };
}

function onePage({ match, sort, skip, set }, { items, total }, { noun, columns, nothing }, isSortable) {
  if (total === 0) return match ? empty(`No ${noun} match ${quoted(match)}`) : empty(`No ${noun}`, ...[nothing ?? []].flat());
  return [
    table(columns, items, isSortable && { by: sort, choose: (sort) => set({ sort }) }),
    (isSortable || total > rows || skip > 0) &&
      pager(items.length ? `${number(skip + 1)}–${number(skip + items.length)} of ${number(total)}` : `There are only ${number(total)}`,
        step("Previous", skip > 0 && (() => set({ skip: Math.max(0, Math.min(skip, total) - rows) }))),
        step("Next", skip + rows < total && (() => set({ skip: skip + rows })))),
  ];
}

// brokerList is a card for a verb that takes match, sort, skip and count, so the list's length does not matter here.
// above(reply) draws something between the search box and the table.
export function brokerList(page, { verb, fields, title, tools, prefix, sort, every, then, above, noun = verb, ...look }) {
  const place = placeOf(page, prefix, sort);
  const result = page.ask(verb, { ...fields, match: place.match.trim(), sort: place.sort, skip: place.skip, count: rows }, { every, then });
  return card(title, [tools, search(`Search ${noun}`, place.match, (match) => place.set({ match }))],
    loaded(result, (reply) => [above && h("div", above(reply)), onePage(place, reply, { noun, ...look }, true)]));
}

// localList is a card for an array, which keeps its order. text(item) returns what the search looks at.
export function localList(page, all, { title, tools, prefix, text = (item) => item.name, ...look }) {
  const place = placeOf(page, prefix);
  const wanted = place.match.trim().toLowerCase();
  const found = wanted ? all.filter((item) => text(item).toLowerCase().includes(wanted)) : all;
  const box = (all.length > 0 || place.match) && search(`Search ${look.noun}`, place.match, (match) => place.set({ match }));
  return card(title, (tools || box) && [tools, box], onePage(place, { items: found.slice(place.skip, place.skip + rows), total: found.length }, look, false));
}

// cursor keeps the place in a list that is paged by `from` and `next`. Make it once, outside the view.
export function cursor(page) {
  let trail = [{ from: undefined, before: 0 }];
  const move = (to) => () => {
    trail = to;
    page.redraw();
  };
  return {
    get from() { return trail.at(-1).from; },
    // before is the number of items on the earlier pages.
    get before() { return trail.at(-1).before; },
    get atStart() { return trail.length === 1; },
    reset() { trail = trail.slice(0, 1); },
    // pager takes the result of Page.ask, and the number of items that are shown.
    pager(text, { value, stale }, shown) {
      return pager(text,
        step("Previous", !this.atStart && move(trail.slice(0, -1))),
        step("Next", value.next !== undefined && !stale && move([...trail, { from: value.next, before: this.before + shown }])));
    },
  };
}
