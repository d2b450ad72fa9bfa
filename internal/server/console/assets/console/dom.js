// Pages describe their elements with h. render changes only the DOM nodes that differ, so that focus and
// selection survive a refresh. A string always becomes a text node.

const svgTags = new Set(["svg", "path", "line"]);

// h("a.button", { href }, "text") describes an element. If its `key` changes, render replaces the element.
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const first = children[0];
  const props = first?.constructor === Object && !first.tag ? { ...children.shift() } : {};
  props.class = [...classes, props.class].filter(Boolean).join(" ") || null;
  return { tag, props, children };
}

const described = new WeakMap();

export function render(parent, ...children) {
  // A child that is false or null becomes an empty text node, so that its siblings keep their indexes.
  const wanted = children.flat(Infinity).map((child) => (child?.tag ? child : child === false ? "" : String(child ?? "")));
  wanted.forEach((child, i) => {
    const old = parent.childNodes[i];
    const node = child.tag ? element(old, child) : text(old, child);
    if (!old) parent.append(node);
    else if (node !== old) old.replaceWith(node);
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
}

function text(old, data) {
  if (old?.nodeType !== Node.TEXT_NODE) return document.createTextNode(data);
  if (old.data !== data) old.data = data;
  return old;
}

function element(old, { tag, props, children }) {
  const kept = old?.localName === tag && described.get(old).key === props.key;
  const node = kept ? old : svgTags.has(tag) ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  const before = described.get(node) ?? {};
  described.set(node, props);
  render(node, children);
  for (const name of Object.keys({ ...before, ...props })) {
    if (props[name] !== before[name]) set(node, name, props[name]);
  }
  return node;
}

function set(node, name, value) {
  if (name === "key") return;
  if (name.startsWith("on")) {
    node[name] = value || null;
  } else if (name === "value") {
    if (node.value !== value) node.value = value ?? "";
  } else if (name === "style") { // the content security policy forbids the attribute
    node.removeAttribute("style");
    for (const [property, setting] of Object.entries(value ?? {})) node.style.setProperty(property, setting);
  } else if (value == null || (value === false && !name.startsWith("aria-"))) {
    node.removeAttribute(name);
  } else {
    node.setAttribute(name, value === true && !name.startsWith("aria-") ? "" : value);
  }
}
