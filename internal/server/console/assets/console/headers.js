// The editor of typed headers. A row is { name, type, text }. The protocol has an object, `headers`, and where JSON cannot
// tell the types, `header-types`: an AMQP type letter for each value, depth first.
import { h } from "./dom.js";
import { json, printable, quoted } from "./format.js";
import { tokensOf } from "./json.js";
import { button } from "./widgets.js";

// A type is a letter, except that "number" is l or d, and "json" is A or F.
const plainTypes = [["S", "text"], ["number", "number"], ["t", "boolean"]];
const allTypes = [...plainTypes, ["D", "decimal"], ["T", "timestamp"], ["x", "bytes"], ["V", "void"], ["json", "table or array"],
  ["b", "int8"], ["B", "uint8"], ["s", "int16"], ["u", "uint16"], ["I", "int32"], ["i", "uint32"], ["f", "float32"], ["d", "float64"]];
const placeholders = { D: "such as 9.50", T: "Unix seconds", x: "base64", json: "JSON" };

const naturalLetter = (token) => ({ '"': "S", "{": "F", "[": "A", t: "t", f: "t", n: "V" })[token[0]] ?? (/^-?\d+$/.test(token) ? "l" : "d");
const isValue = (token, i, tokens) => !/^[}\],:]$/.test(token) && tokens[i + 1] !== ":";
const naturalLetters = (text) => tokensOf(text).filter(isValue).map(naturalLetter).join("");

// The protocol writes the decimal 9.50 as 950e-2.
function encodeDecimal(text) {
  const [, whole, fraction = "", scale = 0] = text.match(/^(-?\d+)(?:\.(\d+))?(?:e-(\d+))?$/) ?? [];
  return whole && `${BigInt(whole + fraction)}e-${fraction.length + Number(scale)}`;
}

function decodeDecimal(text) {
  const [, sign, digits, scale] = encodeDecimal(text)?.match(/^(-?)(\d+)e-([1-9]\d*)$/) ?? [];
  return scale ? sign + digits.padStart(Number(scale) + 1, "0").replace(new RegExp(`(?=\\d{${scale}}$)`), ".") : text.replace("e-0", "");
}

// members splits the text of a JSON object into [name, the text of its value].
function members(text) {
  const found = [];
  let depth = 0;
  tokensOf(text).slice(1, -1).forEach((token, i, tokens) => {
    if (depth === 0 && tokens[i + 1] === ":") found.push([JSON.parse(token), ""]);
    else if (depth > 0 || (token !== ":" && token !== ",")) found.at(-1)[1] += token;
    depth += (token === "{" || token === "[") - (token === "}" || token === "]");
  });
  return found;
}

// rowsOf reads the headers of a message, a binding or a command.
function rowsOf({ headers, "headers-text": exact, "header-types": types = "" } = {}) {
  let used = 0;
  return members(exact ?? json(headers ?? {})).map(([name, value]) => {
    const letter = types[used] ?? naturalLetter(value);
    const text = value[0] === '"' ? JSON.parse(value) : value;
    const row = { name, given: name, type: letter, text };
    if (letter === "A" || letter === "F") {
      const shape = naturalLetters(text);
      return { ...row, type: "json", shape, letters: types.slice(used, (used += shape.length)) };
    }
    used++;
    if (letter === "l" || (letter === "d" && text === value && naturalLetter(text) === "d")) return { ...row, type: "number" };
    return letter === "D" ? { ...row, text: decodeDecimal(text) } : row;
  });
}

// An edited table or array keeps the types within it, as long as its shape is the same.
function encodeNested({ text, shape, letters }) {
  try {
    if (!(JSON.parse(text) instanceof Object)) return undefined;
  } catch {
    return undefined;
  }
  const types = (naturalLetters(text) === shape && letters) || naturalLetters(text);
  let used = 0;
  const tokens = tokensOf(text).map((token, i, all) => (isValue(token, i, all) && types[used++] === "D" && encodeDecimal(token)) || token);
  return { value: tokens.join(""), types };
}

function encodeNumber(text) {
  if (/^-?\d+$/.test(text)) return { value: Number.isSafeInteger(Number(text)) ? Number(text) : text, types: "l" };
  if (!/^-?\d*\.?\d+(e[+-]?\d+)?$/i.test(text) || !Number.isFinite(Number(text))) return undefined;
  return { value: Number.isInteger(Number(text)) ? text : Number(text), types: "d" };
}

// encode returns a row's { value, types }, or undefined if its text is not of its type. The broker checks the rarer types.
function encode(row) {
  const text = row.text.trim();
  switch (row.type) {
    case "S": return { value: row.text, types: "S" };
    case "t": return { value: text !== "false", types: "t" };
    case "V": return { value: null, types: "V" };
    case "D": return encodeDecimal(text) && { value: encodeDecimal(text), types: "D" };
    case "number": return encodeNumber(text);
    case "json": return encodeNested(row);
    default: return { value: text, types: row.type };
  }
}

const isBlank = (row) => row.name === "" && row.text === "" && row.given === undefined;

// headersOf returns the fields of a command. It throws if a row is wrong.
export function headersOf(rows) {
  const encoded = Object.create(null);
  for (const row of rows.filter((row) => !isBlank(row))) {
    const name = row.name === row.given ? row.name : row.name.trim();
    if (name === "" && row.given !== "") throw new Error("a header has no name");
    if (name in encoded) throw new Error(`the header ${quoted(name)} is given twice`);
    encoded[name] = encode(row);
    if (!encoded[name]) throw new Error(`the header ${quoted(name)} is not a ${new Map(allTypes).get(row.type)}`);
  }
  const all = Object.entries(encoded);
  if (all.length === 0) return {};
  const headers = Object.fromEntries(all.map(([name, { value }]) => [name, value]));
  const types = all.map(([, one]) => one.types).join("");
  return types === naturalLetters(json(headers)).slice(1) ? { headers } : { headers, "header-types": types };
}

// headersText shows headers on one line. It quotes a text that would pass for another type, and names the rarer types.
export const headersText = (source) => rowsOf(source).map(({ name, type, text }) => {
  if (type === "S") return `${name}=${/^(true|false|null|-?[\d.]+|)$|[\s"]/.test(text) ? json(text) : text}`;
  return ["number", "t", "json", "V"].includes(type) ? `${name}=${text}` : `${name}=${text} (${new Map(allTypes).get(type)})`;
}).join(" ");

function rowEditor(row, i, types, change) {
  const input = (part, label, more) => ({
    name: `header-${part}-${i}`, "aria-label": `${label} of header ${i + 1}`, value: row[part], autocomplete: "off", autocapitalize: "off",
    spellcheck: "false", oninput: (event) => change({ ...row, [part]: event.target.value }), ...more,
  });
  const remove = (event) => {
    event.target.parentElement.firstChild.focus();
    change(null);
  };
  return h("div.header",
    h("input", input("name", "Name", { placeholder: "name" })),
    h("select", input("type", "Type"), types.map(([value, text]) => h("option", { value }, text))),
    row.type === "t" ? h("select", input("text", "Value", { value: String(row.text !== "false") }), h("option", "true"), h("option", "false")) :
      h("input", input("text", "Value", { placeholder: placeholders[row.type] ?? "value", disabled: row.type === "V" })),
    !isBlank(row) && button("×", remove, "quiet danger", { "aria-label": `Remove the header ${printable(row.name)}` }));
}

// headerEditor draws rows, and a blank one for the next header. It calls change with the new rows.
// With plain, it offers only the types that need no `header-types`.
export function headerEditor(rows, change, { label = "Headers", hint, plain } = {}) {
  const shown = rows.length && isBlank(rows.at(-1)) ? rows : [...rows, { name: "", type: "S", text: "" }];
  const replace = (i) => (row) => change(row ? shown.with(i, row) : shown.toSpliced(i, 1));
  return h("div.field.headers", { role: "group", "aria-label": label },
    h("span", label), shown.map((row, i) => rowEditor(row, i, plain ? plainTypes : allTypes, replace(i))), hint && h("small.muted", hint));
}

// headersField is the editor as a dialog's field. Both initial and its value are { headers, "header-types" }.
export function headersField(initial, look) {
  let rows = rowsOf(initial);
  const view = (redraw) => headerEditor(rows, (changed) => {
    rows = changed;
    redraw();
  }, look);
  return { name: "headers", view, read: () => headersOf(rows) };
}
